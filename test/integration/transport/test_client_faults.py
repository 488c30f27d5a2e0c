"""What a client does wrong with a body, or with its pace, reaches no member and counts against none."""
import re
import socket
import time

import pytest

from rig.ctl import STICKY
from rig.findings import findings_of
from rig.httpd import balancer
from rig.net import Load, wait_for
from rig.protocols import Reply
from rig.waiting import Client, counter, head_of

MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "deflate"]
TRANSPORT_FAILED = r"\[(proxy(_\w+)?|deflate):(error|warn)\]"
CHUNKED = {"Transfer-Encoding": "chunked"}
ON_A = {"Cookie": "S=x.a"}


def chunk(size):
    return b"%x\r\n%s\r\n" % (size, b"x" * size)


# The later fault comes after the part that mod_proxy reads before it connects.
REFUSED = [
    (CHUNKED, chunk(5) + b"zz\r\n" + chunk(5) + chunk(0), b"400"),
    (CHUNKED, chunk(20000) + b"zz\r\n" + chunk(0), b"400"),
    (CHUNKED, chunk(5)[:-2] + b"more\r\n" + chunk(0), b"400"),
    (CHUNKED, chunk(5) + b"f" * 20 + b"\r\n", b"413"),
    ({"Content-Length": 20, "Content-Encoding": "gzip"}, b"x" * 20, b"400"),
]


def statuses_for(client):
    return re.findall(rb"HTTP/1.1 (\d+)", client.rest())


@pytest.mark.parametrize("protocol", ["stock", "http", "fcgi", "ajp", "h2c"])
def test_a_body_that_httpd_refuses_reaches_no_member(httpd, backends, keep, protocol):
    stock = protocol == "stock"
    members = backends("ab", "http" if stock else protocol)
    conf = balancer(members, ballast="ejectafter=1" * (not stock)) + "SetInputFilter DEFLATE\n"
    server = httpd(conf, stock=stock, modules=MODULES).expect_log(TRANSPORT_FAILED)
    for method in "POST", "PUT":
        for headers, body, status in REFUSED:
            assert statuses_for(keep(Client(server)).send(head_of("/", headers, method) + body)) == [status]
    assert sorted(server.served(2)) == ["a", "b"]
    assert [[each.method for each in member.requests] for member in members] == [["GET"], ["GET"]]


@pytest.mark.parametrize("protocol", ["http", "fcgi", "ajp", "h2c"])
def test_a_bad_chunk_that_comes_after_a_pause_reaches_no_member(httpd, backends, keep, protocol):
    (a,) = backends("a", protocol)
    server = httpd(balancer([a]), modules=MODULES).expect_log(TRANSPORT_FAILED)
    client = keep(Client(server, "/", CHUNKED, "POST")).send(chunk(5))
    time.sleep(0.2)
    assert statuses_for(client.send(b"zz\r\n" + chunk(0))) == [b"400"]
    assert server.served(1) == "a" and [each.method for each in a.requests] == ["GET"]


@pytest.mark.parametrize("protocol", ["http", "ajp"])
def test_a_coding_that_the_transport_lacks_counts_against_no_member(httpd, backends, keep, protocol):
    server = httpd(balancer(backends("a", protocol)), modules=MODULES).expect_log(TRANSPORT_FAILED)
    for _ in range(3):
        client = keep(Client(server)).send(head_of("/", {"Transfer-Encoding": "gzip, chunked"}, "POST") + chunk(0))
        assert client.answer().status >= 400
    assert counter(server, "failed") == [0] and server.states() == ["up"]


def test_a_refused_body_gets_an_error_page_from_the_same_balancer(httpd, backends, keep):
    (a,) = backends("a")
    a.answers(400, b"sorry")
    server = httpd(balancer([a]) + "ErrorDocument 400 /sorry\n").expect_log(TRANSPORT_FAILED)
    answer = keep(Client(server)).send(head_of("/", CHUNKED, "PUT") + REFUSED[0][1]).rest()
    assert answer.startswith(b"HTTP/1.1 400") and answer.endswith(b"\r\n\r\nsorry")
    wait_for(lambda: counter(server, "busy") == [0])
    assert [each.target for each in a.requests] == ["/sorry"] and counter(server, "failed") == [0]


@pytest.mark.parametrize("is_spooled", [False, True])
def test_a_member_that_refuses_a_large_body_by_closing_stays_up(httpd, backends, keep, is_spooled):
    a, b = backends("ab")
    a.early = lambda request: Reply(413) if request.method == "POST" else None
    conf = balancer([a, b], STICKY, ballast="ejectafter=1") + "SetEnv proxy-sendcl 1\n" * is_spooled
    server = httpd(conf, modules=["env"]).expect_log(TRANSPORT_FAILED)
    for _ in range(3):
        client = keep(Client(server, "/", {**CHUNKED, **ON_A}, "POST"))
        assert client.send(chunk(32 << 20) + chunk(0)).answer().status == 502
    assert counter(server, "failed") == [3, 0] and server.states() == ["up", "up"]


def test_failonstatus_applies_to_a_close_in_the_middle_of_a_body(httpd, backends):
    a, b = backends("ab")
    a.early = lambda request: Reply(413)
    server = httpd(balancer([a, b], f"{STICKY} failonstatus=502")).expect_log(TRANSPORT_FAILED, 'to "down"')
    assert [server.request("POST", "/", bytes(32 << 20), ON_A).status for _ in range(2)] == [502, 200]


@pytest.mark.parametrize("protocol, sent", [("http", 30000), ("h2c", 2000)])
def test_a_member_that_gives_up_on_a_stalled_upload_is_not_blamed(httpd, backends, keep, protocol, sent):
    a, b = backends("ab", protocol)
    conf = balancer([a, b], ballast="ejectafter=1 ejectmax=100%")
    server = httpd(conf, modules=MODULES).expect_log(TRANSPORT_FAILED)
    client = keep(Client(server, "/", {"Content-Length": 2 * sent}, "PUT")).send(bytes(sent))
    wait_for(lambda: a.connections)
    time.sleep(1.5)
    for connection in list(a.connections):
        connection.shutdown(socket.SHUT_RDWR)
    for _ in range(10):
        time.sleep(0.02)
        client.send(bytes(sent // 10))
    assert client.answer().member == "b" and server.states() == ["up", "up"]


def test_headers_that_http2_cannot_carry_count_against_no_member(httpd, backends):
    server = httpd(balancer(backends("ab", "h2c"), ballast="ejectafter=1"), modules=MODULES)
    server.expect_log(TRANSPORT_FAILED)
    headers = {f"X-{n}": "y" * 7000 for n in range(12)}
    assert {server.request("POST", "/", b"x", headers).status // 100 for _ in range(4)} == {5}
    assert counter(server, "failed") == [0, 0] and server.states() == ["up", "up"]


@pytest.mark.parametrize("has_other_traffic", [True, False])
def test_slow_uploads_are_no_hang(httpd, backends, keep, has_other_traffic):
    server = httpd(balancer(backends("ab"), f"{STICKY} lbmethod=bybusyness"))
    server.served(20)
    clients = [keep(Client(server, "/", {"Content-Length": 400000, **ON_A}, "POST")) for _ in range(3)]
    with Load(server.get, threads=int(has_other_traffic), pause=0.05):
        for _ in range(40):
            assert server.states() == ["up", "up"] and not findings_of(server)
            for client in clients:
                client.send(bytes(10000))
            time.sleep(0.1)
    assert [client.answer().status for client in clients] == [200] * 3


def test_a_member_that_gives_up_on_a_stalled_download_is_not_blamed(httpd, backends, keep):
    a, b = backends("ab")

    def impatiently(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
        request.peer.settimeout(1.5)
        while request.peer.send(bytes(65536)):
            pass

    a.behaviour = impatiently
    server = httpd(balancer([a, b], STICKY, ballast="ejectafter=1")).expect_log(TRANSPORT_FAILED)
    client = keep(Client(server, "/", ON_A, small_window=True))
    wait_for(lambda: a.requests and not a.active)
    assert client.rest().startswith(b"HTTP/1.1 200")
    wait_for(lambda: counter(server, "busy") == [0, 0])
    assert server.states() == ["up", "up"]
