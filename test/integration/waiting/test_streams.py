"""What async=On knows: streams, connect times, and clients that have left."""
import socket
import struct
import subprocess
import time

import pytest

from rig.httpd import MANAGER, balancer
from rig.net import HOST, later, wait_for
from rig.programs import find
from rig.protocols import Reply
from rig.waiting import MEMBER_FAILED, UPGRADE, counter, head_of, streams

ASKS = {"/socket": UPGRADE, "/events": {"Accept": "text/event-stream"}}
LOG = 'CustomLog access.log "%U %>s %{BALLAST_REASON}e %{BALLAST_CONNECT_US}e"'


@pytest.fixture
def pool(backends):
    return [streams(backend) for backend in backends("ab")]


def opened(server, path, **options):
    client = server.open(path, ASKS[path], **options)
    client.until(b"\r\n\r\n")
    return client


def logged(server, path):
    def lines():
        return [line.split()[1:] for line in (server.directory / "access.log").read_text().splitlines() if path in line]

    return wait_for(lines)


@pytest.mark.parametrize("path", ASKS)
def test_streams_are_counted_apart_and_use_up_maxbusy_by_default(site, pool, path):
    server = site(pool[:1], "maxbusy=2 queuetimeout=0").expect_log("request refused")
    clients = [opened(server, path) for _ in range(2)]
    assert counter(server, "streams") == counter(server, "busy") == [2] and server.get().status == 503
    for client in clients:
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.stop()
    wait_for(lambda: counter(server, "streams") == counter(server, "busy") == [0])


@pytest.mark.parametrize("lbmethod", ["byrequests", "byhash", "least-load"])
@pytest.mark.parametrize("path", ASKS)
def test_maxstreams_limits_them_and_frees_maxbusy(site, pool, path, lbmethod):
    server = site(pool, "maxbusy=1 maxstreams=3", settings=f"lbmethod={lbmethod}")
    clients = [opened(server, path) for _ in range(6)]
    surplus = server.open(path, ASKS[path])
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    assert counter(server, "streams") == counter(server, "busy") == [3, 3] and "!" not in server.served(4)
    time.sleep(0.05)  # or the close would count as that of a client that only half closes
    clients[0].stop()
    assert surplus.until(b"\r\n")[9:12] in (b"101", b"200") and counter(server, "streams") == [3, 3]
    server.patch("a", maxstreams=4)
    opened(server, path)
    assert counter(server, "streams") == [4, 3]


def test_a_stream_that_was_not_asked_for_counts_towards_maxbusy_beyond_maxstreams(site, pool):
    server = site(pool[:1], "maxbusy=1 maxstreams=1 queuetimeout=0").expect_log("request refused")
    for status in (200, 503):
        server.open("/events").until(b"first")
        assert server.get().status == status


def test_a_request_for_a_stream_that_gets_none_gives_its_place_back(site, pool):
    server = site(pool[:1], "maxstreams=1 queuetimeout=0")
    assert [server.get("/", headers=UPGRADE).status for _ in range(3)] == [200] * 3


def test_the_streams_of_a_killed_child_are_taken_off_the_count(site, pool):
    server = site(pool[:1], "maxstreams=1").expect_log("exit signal Killed")
    opened(server, "/socket")
    server.kill_children()
    opened(server, "/socket")
    assert counter(server, "streams") == counter(server, "busy") == [1]


@pytest.mark.parametrize("path", ASKS)
def test_streamtimeout_replaces_the_members_timeout(site, pool, path):
    a, b = pool
    server = site([(a, "timeout=1"), (b, "timeout=60")], more="Timeout 1").expect_log(MEMBER_FAILED)
    server.patch("a", streamtimeout=60)
    server.patch("b", streamtimeout=2)
    patient, brief = opened(server, path), opened(server, path)
    brief.rest()
    wait_for(lambda: counter(server, "streams") == [1, 0])
    a.release()
    patient.send(b"last" * (path == "/socket")).until(b"last")
    assert server.states() == ["up", "up"] and counter(server, "failed") == [0, 0]


def test_streamtimeout_and_the_count_apply_to_http2_clients(site, pool):
    server = site([(pool[0], "timeout=60")], "streamtimeout=2").expect_log(MEMBER_FAILED)
    command = [find("curl"), "-sk", "--noproxy", "*", "--http2", "-m", "30", f"https://{HOST}:{server.tls_port}/events"]
    curl = later(subprocess.run, command, capture_output=True)
    wait_for(lambda: counter(server, "streams") == [1])
    assert curl.result().stdout == b"first\n" and curl.result().returncode != 28


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("path", ["/poll?hold=1", "/events"])
def test_a_departed_client_frees_its_member_and_blames_no_one(site, pool, path, tls):
    a, b = pool
    server = site(pool, "ejectafter=1", LOG)
    client = server.open(tls=tls)
    assert server.served(1) == "a" and client.taken_over()
    client.ask(path)
    a.wait_held()
    time.sleep(0.05)
    client.stop()
    wait_for(lambda: counter(server, "busy") == [0, 0])
    assert a.requests[-1].peer.recv(1) == b"" and len(b.requests) == 1
    assert server.states() == ["up", "up"] and counter(server, "failed") == [0, 0]
    assert logged(server, path[:5])[0][:2] == (["200", "method"] if path == "/events" else ["499", "client-left"])


@pytest.mark.parametrize("parameters, headers", [("ping=5", {}), ("", {"Expect": "100-continue"})])
def test_a_departed_client_is_noticed_after_a_body_that_was_held_back(site, pool, parameters, headers):
    server = site([(pool[0], parameters)])
    client = server.open("/?hold=1", {"Content-Length": 4, **headers}, "POST").send(b"body")
    pool[0].wait_held()
    time.sleep(0.05)
    client.stop()
    wait_for(lambda: counter(server, "busy") == [0])


@pytest.mark.parametrize("hanging, states", [("a", ["ejected", "up"]), ("ab", ["up", "up"])])
def test_a_member_is_ejected_if_clients_give_up_on_it_alone(site, pool, hanging, states):
    server = site(pool, "ejecttime=1h").expect_log("clients give up waiting")
    for member in pool[: len(hanging)]:
        member.hangs()
    for number in range(1, 21):
        client = server.open("/")
        wait_for(lambda: sum(len(member.requests) for member in pool) == number)
        time.sleep(0.05)
        client.stop()
        wait_for(lambda: counter(server, "busy") == [0, 0])
    assert server.states() == states and len(pool[0].requests) == (7 if hanging == "a" else 10)


def test_a_departed_client_leaves_the_queue(site, pool):
    server = site(pool[:1], "maxbusy=1 queuetimeout=60")
    opened(server, "/socket")
    client = server.open("/")
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    client.stop()
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 0)


@pytest.mark.parametrize("count", [1, 3])
def test_a_client_that_shuts_its_side_after_its_requests_gets_the_answers(site, pool, count):
    client = site(pool).open()
    client.sock.send(head_of("/?delay=0.3") * count, socket.MSG_MORE)
    client.sock.shutdown(socket.SHUT_WR)
    assert client.rest().count(b"HTTP/1.1 200") == count


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_post_is_delivered_though_its_client_closes_at_once(site, pool, tls):
    server = site(pool[:1])
    client = server.open(tls=tls).taken_over()
    client.send(head_of("/", {"Content-Length": 4}, "POST") + b"note").stop()
    wait_for(lambda: pool[0].requests[-1].body == b"note")


def test_connect_times_and_streams_show_only_under_async(site, httpd, pool):
    server = site(pool[:1], more=LOG)
    assert server.served(3, "/page") == "aaa"
    wait_for(lambda: len(logged(server, "/page")) == 3)
    assert sorted(time == "-" for *_, time in logged(server, "/page")) == [False, True, True]
    opened(server, "/socket")
    member = server.member("a")
    assert member["counters"]["connects"] == 1 and 0 < member["connecttime"] < 5
    metrics = server.get(f"{MANAGER}/metrics").text
    subprocess.run([find("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    values = {line.partition("{")[0]: line.split()[-1] for line in metrics.splitlines()}
    assert values["ballast_member_streams"] == values["ballast_member_connect_seconds_count"] == "1"

    plain = httpd(balancer(pool, ballast="async=Off"))
    plain.served(2)
    assert "connecttime" not in plain.member("a") and "streams" not in plain.member("a")["counters"]
    assert "ballast_member_streams" not in plain.get(f"{MANAGER}/metrics").text and "async" not in plain.log


def test_async_is_set_only_in_the_configuration(site, pool):
    response = site(pool).api("PATCH", "balancers/app", {"async": False})
    assert response.status == 422 and "only in the configuration" in response.text


def test_an_offer_of_tls_asks_for_no_stream(site, pool):
    server = site(pool[:1], "maxstreams=1 maxqueue=0")
    opened(server, "/socket")
    assert server.get(headers={"Connection": "Upgrade", "Upgrade": "TLS/1.2"}).status == 200


@pytest.mark.parametrize("protocol", ["fcgi", "ajp", "h2c"])
def test_streamtimeout_applies_on_every_transport(site, backends, protocol):
    class Events(Reply):
        def head(self):
            return self.headers

    (a,) = backends("a", protocol)
    a.behaviour = lambda request: Events(200, b"first\n", {"Content-Type": "text/event-stream"}, cut_short=a.hold)
    modules = ["proxy_fcgi", "proxy_ajp", "proxy_http2"]
    server = site([(a, "timeout=1 flushpackets=on")], "streamtimeout=60", modules=modules).expect_log(r"\[proxy")
    server.open("/").until(b"first\n")
    time.sleep(2)
    assert counter(server, "busy") == [1]
    a.release()


@pytest.mark.parametrize("tls", [False, True])
def test_a_client_that_pipelines_and_later_shuts_its_side_gets_the_answers(site, pool, tls):
    client = site(pool[:1]).open(tls=tls).send(head_of("/?hold=1") + head_of("/", {"Content-Length": 1}, "POST") + b"x")
    pool[0].wait_held()
    time.sleep(0.1)
    socket.socket.shutdown(client.sock, socket.SHUT_WR)
    time.sleep(0.1)
    pool[0].release()
    assert client.rest().count(b"HTTP/1.1 200") == 2
