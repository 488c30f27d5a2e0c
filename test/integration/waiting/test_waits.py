"""With async=On, no kind of wait holds a thread."""
import gzip
import os
import socket
import threading
import types

import pytest

from rig.backend import Backend
from rig.net import HOST, free_port, later, wait_for
from rig.programs import server_tls
from rig.protocols import Reply
from rig.waiting import (
    MEMBER_FAILED,
    SWITCHING,
    UPGRADE,
    await_few_threads,
    counter,
    descriptor_count,
    head_of,
    streams,
)

MANY = 60
MEGABYTE = 1 << 20


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request):
    return request.param


@pytest.fixture
def member(keep, directory, tls):
    return streams(keep(Backend("a", tls=server_tls(directory) if tls else None)))


def assert_holds_no_threads(server, busy=MANY):
    wait_for(lambda: sum(counter(server, "busy")) == busy, f"{busy} requests in flight")
    assert server.get("/static").text == "static"
    await_few_threads(server)


def test_the_first_byte(site, member, tls):
    server = site([member])
    clients = [server.open(f"/?hold=1&size={n}", tls=tls) for n in range(MANY)]
    member.wait_held(MANY)
    assert_holds_no_threads(server)
    member.release()
    assert [len(client.answer().body) for client in clients] == list(range(MANY))


def test_the_next_bytes(site, member, tls):
    server = site([member])
    clients = [server.open("/events", tls=tls) for _ in range(MANY)]
    for client in clients:
        client.until(b"first\n\r\n")
    assert_holds_no_threads(server)
    member.release()
    for client in clients:
        assert b"last" in client.until(b"0\r\n\r\n")


@pytest.mark.parametrize("wait", ["connect", "unix connect", "handshake"])
def test_a_member_that_never_accepts(site, backends, directory, wait):
    (standby,) = backends("s")
    address = str(directory / "deaf") if "unix" in wait else (HOST, free_port())
    family = socket.AF_UNIX if "unix" in wait else socket.AF_INET
    with socket.create_server(address, family=family, backlog=MANY * 2 if wait == "handshake" else 0) as listener:
        if "unix" in wait:
            os.chmod(address, 0o777)
            url = f"unix:{address}|http://deaf"
        else:
            url = f"{'https' if wait == 'handshake' else 'http'}://{HOST}:{address[1]}"
        deaf = types.SimpleNamespace(name="d", url=url)
        server = site([(deaf, "timeout=60"), (standby, "status=+H")], "retrybudget=100%")
        server.expect_log(MEMBER_FAILED, "ssl:", "changed from")
        with socket.socket(family) as filler:
            filler.connect(address)
            clients = [server.open("/", method="POST", headers={"Content-Length": "0"}) for _ in range(MANY)]
            assert_holds_no_threads(server)
            listener.close()
    assert {client.answer().member for client in clients} == {"s"}


def test_a_connect_ends_at_connectiontimeout(site, backends):
    (b,) = backends("b")
    with socket.create_server((HOST, free_port()), backlog=0) as listener, socket.socket() as filler:
        filler.connect(listener.getsockname())
        deaf = types.SimpleNamespace(name="d", url=f"http://{HOST}:{listener.getsockname()[1]}")
        server = site([(deaf, "connectiontimeout=200ms"), b]).expect_log(MEMBER_FAILED, 'to "down"')
        assert server.served(2) == "bb" and server.log_lines("timeout specified has expired.*The connect to")


@pytest.mark.parametrize("framing", ["length", "chunked", "continue"])
def test_a_slow_upload(site, member, tls, framing):
    member.behaviour = lambda request: Reply(body=request.body)
    server = site([member], more="Proxy100Continue Off")
    headers = {"Transfer-Encoding": "chunked"} if framing == "chunked" else {"Content-Length": 40000}
    headers |= {"Expect": "100-continue"} if framing == "continue" else {}
    bodies = [os.urandom(40000) for _ in range(MANY)]
    wire = [b"9c40\r\n%s\r\n0\r\n\r\n" % body if framing == "chunked" else body for body in bodies]
    clients = [server.open("/", headers, "POST", tls) for _ in bodies]
    for client in clients * (framing == "continue"):
        assert b" 100 " in client.until(b"\r\n\r\n")
    for part in (slice(0, 2), slice(2, 30000), slice(30000, None)):
        assert_holds_no_threads(server)
        for client, data in zip(clients, wire):
            client.send(data[part])
    assert [client.answer().body for client in clients] == bodies


def test_a_member_that_reads_slowly(site, member, tls):
    body = os.urandom(12 * MEGABYTE)
    member.early = lambda request: member.hold()
    member.behaviour = lambda request: Reply(body=b"%d" % (request.body == body))
    server = site([member])
    answers = [later(server.request, "PUT", "/", body, timeout=90) for _ in range(24)]
    member.wait_held(24)
    assert_holds_no_threads(server, 24)
    member.release()
    assert {answer.result().text for answer in answers} == {"1"}


@pytest.mark.parametrize("filtered", ["", "DEFLATE", "SUBSTITUTE"])
def test_a_slow_download(site, member, tls, filtered):
    body = os.urandom(5 * MEGABYTE).replace(b"\n", b"_").replace(b"q", b"\n")
    member.answers(body=body)
    more = f"SetOutputFilter {filtered}\n" * bool(filtered) + "<Location />\nSubstitute s/zzzzzz/y/n\n</Location>"
    server = site([member], more=more, modules=["deflate", "substitute", "filter"])
    headers = {"Accept-Encoding": "gzip"}
    clients = [server.open("/", headers, tls=tls, small_window=True) for _ in range(16)]
    wait_for(lambda: len(member.requests) == 16)
    assert_holds_no_threads(server, 16)
    for client in clients:
        answer = client.answer()
        assert (gzip.decompress(answer.body) if filtered == "DEFLATE" else answer.body) == body


def test_a_client_that_stops_reading_is_dropped_after_timeout(site, member):
    server = site([member], more="Timeout 1\nProxyTimeout 30")
    client = server.open(f"/?size={30 * MEGABYTE}", small_window=True)
    wait_for(lambda: counter(server, "2xx") == [1] and counter(server, "busy") == [0])
    assert len(client.rest()) < 30 * MEGABYTE and server.states() == ["up"]


def test_a_tunnel(site, member, tls):
    server = site([member])
    before = descriptor_count(server)
    clients = [server.open("/socket?greeting=hello", UPGRADE, tls=tls) for _ in range(MANY)]
    for client in clients:
        assert client.until(b"hello").startswith(SWITCHING[:12])
    assert_holds_no_threads(server)
    assert descriptor_count(server) < before + 2 * MANY + 10
    for number, client in enumerate(clients):
        assert client.send(b"%d." % number).until(b".") == b"%d." % number
        client.stop()
    wait_for(lambda: counter(server, "busy") == [0] and descriptor_count(server) < before + 10)


@pytest.mark.parametrize("parameters", ["", "max=2"])
def test_a_tunnel_carries_much_both_ways_and_passes_on_a_half_close(site, member, tls, parameters):
    server = site([(member, parameters)])
    data = os.urandom(20 * MEGABYTE)
    client = server.open(small_window=True).send(head_of("/socket?farewell=bye", UPGRADE) + data[:100])
    client.until(b"\r\n\r\n")
    sender = threading.Thread(target=client.send, args=(data[100:],))
    sender.start()
    assert client.exactly(len(data)) == data
    sender.join()
    client.sock.shutdown(socket.SHUT_WR)
    assert client.rest() == b"bye" or tls
    wait_for(lambda: counter(server, "busy") == [0])
    assert 0 < counter(server, "sent")[0] - len(data) < 500 and 0 < counter(server, "received")[0] - len(data) < 500


def test_the_queue_is_served_in_order_and_not_bound_by_threads(site, backends):
    (a,) = backends("a")
    server = site([a], "maxbusy=1 queuetimeout=60")
    clients = [server.open("/?hold=1")]
    a.wait_held()
    for number in range(MANY):
        clients.append(server.open(f"/{number}"))
        wait_for(lambda: server.balancer()["counters"]["waiting"] == number + 1)
    assert_holds_no_threads(server, 1)
    a.release()
    assert {client.answer().status for client in clients} == {200} and a.most_active == 1
    assert [request.target for request in a.requests[1:]] == [f"/{number}" for number in range(MANY)]


def test_maxqueue_and_queuetimeout_still_hold(site, backends):
    (a,) = backends("a")
    server = site([a], "maxbusy=1 maxqueue=10 queuetimeout=3").expect_log("request refused")
    server.open("/?hold=1")
    a.wait_held()
    clients = [server.open("/") for _ in range(15)]
    assert {client.answer().status for client in clients} == {503}
    assert server.balancer()["counters"]["queued"] == 10


def test_a_turn_under_max(site, backends):
    (a,) = backends("a")
    server = site([(a, "max=2")])
    clients = [server.open("/?hold=1") for _ in range(MANY)]
    a.wait_held(2)
    assert_holds_no_threads(server)
    a.answers()
    a.release()
    assert {client.answer().status for client in clients} == {200} and a.most_active == a.accepted == 2


def test_a_turn_under_max_is_awaited_only_for_acquire(site, backends):
    (a,) = backends("a")
    server = site([(a, "max=1 acquire=100")]).expect_log("came free in time")
    first = server.open("/?hold=1")
    a.wait_held()
    assert server.get().status == 503
    a.release()
    assert first.answer().status == 200 and server.served(2) == "aa"


def test_connections_left_over_from_a_burst_are_closed(site, backends):
    (a,) = backends("a")
    server = site([a])
    clients = [server.open("/?hold=1") for _ in range(MANY)]
    a.wait_held(MANY)
    a.release()
    assert {client.answer().status for client in clients} == {200}
    wait_for(lambda: len(a.connections) == 4, "one for each thread to be left")


def test_a_unix_socket_is_connected_to_again_and_again(site, keep, directory):
    a = keep(Backend("a", socket_path=directory / "a.sock"))
    a.answers(body=b"a", headers={"Connection": "close"})
    assert site([a]).served(4) == "aaaa" and a.accepted == 4


def test_an_upload_in_pieces_passes_a_filter_that_must_block(site, backends):
    (a,) = backends("a")
    server = site([a], more="<Location />\nKeptBodySize 1000\n</Location>", modules=["request"])
    client = server.open("/", {"Content-Length": 10}, "POST").send(b"first")
    wait_for(lambda: counter(server, "busy") == [1])
    assert client.send(b"later").answer().status == 200 and a.requests[0].body == b"firstlater"


def test_a_body_that_does_not_wait_for_100_continue_keeps_the_connection(site, backends):
    client = site(backends("a"), more="Proxy100Continue Off").open()
    client.send(head_of("/", {"Content-Length": 4, "Expect": "100-continue"}, "POST") + b"body")
    assert client.answer().status == client.ask().answer().status == 200
