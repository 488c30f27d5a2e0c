"""Closing what is still open: the route, and --grace."""
import contextlib
import http.client
import socket
import ssl
import time

import h2.connection
import pytest

from rig.ctl import COUNTED, NOTE, STICKY, hold_request, holds, outlasts_polls
from rig.httpd import balancer
from rig.net import HOST, Load, later, wait_for
from rig.programs import server_tls
from rig.protocols import Reply
from rig.waiting import MEMBER_FAILED, UPGRADE, Client, Site, counter, head_of, streams

MODULES = {"http": [], "fcgi": ["proxy_fcgi"], "ajp": ["proxy_ajp"], "scgi": ["proxy_scgi"]}
MODULES |= {"uwsgi": ["proxy_uwsgi"], "h2c": ["http2", "proxy_http2"]}
ON_A = {"Cookie": "S=x.a"}
BOTH = pytest.mark.parametrize("mode", ["async=Off", "async=On"])


def close(server, member="a", **body):
    assert server.api("POST", f"balancers/app/members/{member}/close", body).status == 202


def is_blameless(server, member="a"):
    wait_for(lambda: not server.member(member)["counters"]["busy"], "its leases to end")
    seen = server.member(member)
    return (seen["state"], seen["counters"]["failed"], seen["counters"]["ejections"]) == ("up", 0, 0)


def open_socket(keep, server, headers=ON_A):
    client = keep(Client(server, "/socket", {**UPGRADE, **headers}))
    client.until(b"\r\n\r\n")
    assert client.send(b"hi").exactly(2) == b"hi"
    return client


@pytest.mark.parametrize("protocol", MODULES)
def test_a_closed_get_goes_to_another_member_and_a_post_is_not_repeated(httpd, backends, protocol):
    a, b = backends("ab", protocol)
    server = httpd(balancer([a, b], f"{STICKY} failonstatus=502", ballast="ejectafter=1"), modules=MODULES[protocol])
    server.expect_log(*{"h2c": [r"\[proxy_http2:", "AH00940"], "ajp": ["AH01030"]}.get(protocol, []))
    a.hangs()
    get = later(server.get, headers=ON_A)
    post = later(server.request, "POST", "/", b"once", ON_A)
    a.wait_held(2)
    close(server)
    assert (get.result().status, get.result().text, post.result().status) == (200, "b", 502)
    assert [request.method for request in b.requests] == ["GET"] and is_blameless(server)
    assert [event["what"] for event in server.events()] == ["closed"]


@BOTH
@pytest.mark.parametrize("kind", ["tls", "unix", "disablereuse=On", "max=5"])
def test_tunnels_close_on_every_kind_of_connection(httpd, backends, directory, keep, mode, kind):
    options = {"tls": {"tls": server_tls(directory)}, "unix": {"socket_path": directory / "a.sock"}}.get(kind, {})
    a, b = streams(backends("a", **options)[0]), streams(backends("b")[0])
    members = [(a, f"upgrade=websocket {kind * ('=' in kind)}"), (b, "upgrade=websocket")]
    server = httpd("SSLProxyEngine On\n" + balancer(members, STICKY, ballast=f"{mode} ejectafter=1"), modules=["ssl"])
    ours, other = open_socket(keep, server), open_socket(keep, server, {"Cookie": "S=x.b"})
    close(server)
    assert ours.rest() == b"" and is_blameless(server)
    assert other.send(b"on").exactly(2) == b"on" and server.get(headers=ON_A).member == "a"


@BOTH
@pytest.mark.parametrize("client", ["", "with a bad ending"])
def test_an_answer_that_ends_with_its_connection_is_seen_to_be_cut(httpd, backends, keep, mode, client):
    a = streams(backends("a")[0])
    server = httpd(balancer([a], ballast=mode) + "ErrorDocument 502 oops\n" * bool(client))
    answer = http.client.HTTPResponse(keep(Client(server, "/events")).sock)
    answer.begin()
    assert answer.read(6) == b"first\n"
    close(server)
    with pytest.raises(http.client.IncompleteRead) as cut:
        answer.read()
    assert cut.value.partial == b"" and is_blameless(server)


@BOTH
def test_clients_that_neither_read_nor_send_are_closed_too(httpd, backends, keep, mode, mpm):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast=f"{mode} ejectafter=1"), mpm).expect_log("async")
    keep(Client(server, "/?size=30000000", small_window=True))
    keep(Client(server, "/", {"Content-Length": "100000"}, "POST")).send(b"x" * 30000)
    keep(Client(server, "/", {"Content-Length": "10"}, "POST"))
    wait_for(lambda: counter(server, "busy") == [3])
    close(server)
    assert is_blameless(server)


def test_an_http2_client_that_stops_reading_keeps_its_connection_and_holds_up_no_drain(
    configured, backends, directory, keep, ctl
):
    a, b = backends("ab")
    a.behaviour = lambda request: Reply(200, b"x" * 20000000)
    server = Site(configured, directory, keep).configure([a, b], "async=Off", settings=STICKY).start()
    ctl.aim(server.url)
    context = ssl._create_unverified_context()
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection((HOST, server.tls_port), 30)) as sock:
        session = h2.connection.H2Connection()
        session.initiate_connection()
        head = [(":method", "GET"), (":path", "/"), (":scheme", "https"), (":authority", HOST)]
        session.send_headers(1, [*head, ("cookie", "S=x.a")], end_stream=True)
        sock.sendall(session.data_to_send())
        wait_for(lambda: a.requests)
        assert "0 in flight" in ctl("drain app a --grace 100ms").out
        assert server.member("a")["counters"]["closed"] == 1
        session.ping(b"stillyou")
        sock.sendall(session.data_to_send())
        wait_for(lambda: b"stillyou" in sock.recv(1 << 20))
    assert is_blameless(server)


@BOTH
@pytest.mark.parametrize("more", [0, 5000], ids=["same scoreboard", "larger scoreboard"])
def test_old_children_close_theirs_and_then_leave(httpd, backends, keep, mode, more):
    a = streams(backends("a")[0])
    server = httpd(balancer([(a, "upgrade=websocket")], ballast=mode))
    client, old = open_socket(keep, server), server.children
    crowd = "".join(f"BalancerMember balancer://crowd http://{HOST}:{port + 20000}\n" for port in range(more))
    server.reload(server.conf + crowd, wait_for_old=False)
    wait_for(lambda: len(old & server.children) == 1, "the idle children to leave")
    assert client.send(b"on").exactly(2) == b"on"
    close(server)
    assert client.rest() == b"" and is_blameless(server)
    wait_for(lambda: not old & server.children, "the old child to leave")


def test_closings_are_spread_out_and_spare_what_began_later(httpd, backends, keep):
    a = streams(backends("a")[0])
    server = httpd(balancer([(a, "upgrade=websocket")], ballast="async=On"))
    for _ in range(6):
        open_socket(keep, server)
    close(server, over="1h")
    wait_for(lambda: counter(server, "busy") == [5])
    late = open_socket(keep, server)
    time.sleep(0.5)
    assert counter(server, "busy") == [6] and late.send(b"on").exactly(2) == b"on"
    close(server, over=0)
    assert is_blameless(server)


@pytest.mark.parametrize("body", [{"over": "soon"}, {"over": 3601}, {"over": -1}, {"after": 1}, []])
def test_a_bad_body_closes_nothing(httpd, backends, body):
    server = httpd(balancer(backends("a")))
    refusal = server.api("POST", "balancers/app/members/a/close", body)
    assert (refusal.status, refusal.json()["field"], server.events()) == (422, "over", [])


@BOTH
def test_a_roll_with_grace_finishes_beside_websockets_and_polling_browsers(ctl_site, backends, ctl, keep, mode):
    members = [(streams(backend), "upgrade=websocket") for backend in backends("abc")]
    server = ctl_site(balancer(members, STICKY, ballast=mode))
    sockets = [open_socket(keep, server, {"Cookie": f"S=x.{name}"}) for name in "abc"]
    with Load(lambda: server.get(headers=ON_A), threads=2, pause=0.02) as load:
        run = ctl("roll app --ready true --idle 1m --grace 300ms", *NOTE)
    assert ctl.rolled == "abc" and run.err.count("the grace is over") == 3 and holds(server) == ["", "", ""]
    assert [each.rest() for each in sockets] == [b""] * 3 and not load.failures
    assert all(is_blameless(server, name) for name in "abc")


def test_grace_closes_nothing_that_ends_in_time(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], STICKY) + COUNTED)
    answer = hold_request(server, a)
    run = ctl.start("drain app a --grace 5m").says("1 in flight")
    assert outlasts_polls(server, run)
    a.release()
    assert "draining" in run.ends().out and answer.result().member == "a" and holds(server) == ["N", ""]
    assert "longer than --grace" in ctl("drain app a --grace 1m --timeout 10s", code=2).err


def test_after_the_grace_a_drained_members_sessions_do_not_come_back(ctl_site, backends, ctl, keep):
    a, b = map(streams, backends("ab"))
    server = ctl_site(balancer([(a, "upgrade=websocket"), (b, "upgrade=websocket")], STICKY))
    client = open_socket(keep, server)
    assert "disabled, 0 in flight" in ctl("drain app a --grace 0").out and client.rest() == b""
    with contextlib.closing(socket.create_connection((HOST, server.port))) as again:
        again.sendall(head_of("/socket", {**UPGRADE, **ON_A}))
        wait_for(lambda: counter(server, "busy") == [0, 1])


@BOTH
def test_a_request_that_is_still_connecting_is_awaited_and_goes_to_another_member(ctl_site, ctl, backends, mode):
    a, b = backends("ab")
    a.stop()
    server = ctl_site(balancer([a, b], STICKY, ballast=mode) + COUNTED).expect_log(MEMBER_FAILED, 'to "down"')
    with socket.create_server((HOST, a.port), backlog=0) as full, socket.create_connection(full.getsockname()):
        post = later(server.request, "POST", "/", b"once", ON_A)
        wait_for(lambda: counter(server, "busy") == [1, 0])
        run = ctl.start("drain app a --grace 100ms").says("the grace is over")
        time.sleep(1.5)
        assert outlasts_polls(server, run)
    run.ends()
    assert post.result().member == "b"
