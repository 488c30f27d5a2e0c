"""Connections that close or stay silent: reused ones, new ones, and those that wait for 100 Continue."""
import contextlib
import socket

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import ONE_CHILD, balancer
from rig.net import HOST, later, wait_for
from rig.programs import server_tls
from rig.protocols import Reply, Reset

POOLED = ["http", "https", "fcgi", "ajp", "h2c"]
EVERY = [*POOLED, "scgi", "uwsgi"]
MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "proxy_scgi", "proxy_uwsgi", "ssl", "env"]
TLS = "SSLProxyEngine On\nSSLProxyCheckPeerName Off\nSSLProxyCheckPeerCN Off\n"
SESSION = {"Cookie": "ID=x.a"}


@pytest.fixture
def members(keep, directory):
    def start(names, protocol):
        options = {"tls": server_tls(directory)} if protocol == "https" else {"protocol": protocol}
        return [keep(Backend(name, **options)) for name in names]

    return start


@pytest.fixture
def site(httpd):
    def start(members, settings="", ballast="", extra="", parameters=""):
        lines = [(m, parameters + " enablereuse=On" * (m.protocol == "fcgi")) for m in members]
        conf = TLS + extra + balancer(lines, f"stickysession=ID {settings}", ballast=ballast)
        server = httpd(conf, modules=MODULES, sizing=ONE_CHILD)
        return server.expect_log(r"\[(proxy|ssl)\w*:error\]", 'to "(down|ejected)"', "request refused")

    return start


@pytest.fixture
def client():
    """client(server) gives a function that sends requests on one kept-alive connection."""
    with contextlib.ExitStack() as stack:

        def connect(server):
            connection = stack.enter_context(contextlib.closing(net.connect(server.port)))
            return lambda method, body=None: net.send(connection, method, "/", body, SESSION)

        yield connect


@pytest.mark.parametrize("protocol", POOLED)
def test_a_reused_connection_that_closes_is_no_ones_fault_and_no_limit_applies(site, members, client, protocol):
    a, b = members("ab", protocol)
    a.closes_reused_connections()
    server = site([a, b], "nofailover=On failonstatus=500,502,503", "retrymax=0 retryon=none ejectafter=1")
    send = client(server)
    for method, body in [("GET", None), ("PUT", b"x" * 30000), ("DELETE", None)] * 3:
        assert (send(method, body).member, a.requests[-1].body) == ("a", body or b"")
    assert len(a.requests) == 17 and not b.requests and not server.events()
    counters = server.balancer()["counters"]
    assert counters["reconnects"] >= 6 and counters["retries"] == 0
    assert server.column("elected") == [9, 0]


@pytest.mark.parametrize("protocol", POOLED)
def test_a_post_on_a_closing_connection_is_not_repeated_and_the_next_get_new_ones(site, members, client, protocol):
    a, b = members("ab", protocol)
    a.closes_reused_connections()
    server = site([a, b], ballast="ejectafter=1")
    send = client(server)
    assert [send("POST", b"%d" % n).status for n in range(6)] == [200, 502, 200, 200, 200, 200]
    assert [request.body for request in a.requests] == [b"%d" % n for n in range(6)]
    assert not b.requests and not server.events()


@pytest.mark.parametrize("protocol", POOLED)
def test_proxy_initial_not_pooled_gives_a_clients_first_request_a_new_connection(site, members, protocol):
    (a,) = members("a", protocol)
    a.closes_reused_connections()
    server = site([a], extra="SetEnv proxy-initial-not-pooled 1\n")
    assert [server.request("POST", "/", b"x").status for _ in range(5)] == [200] * 5


@pytest.mark.parametrize("method, lost", [("GET", 1), ("POST", 2)])
@pytest.mark.parametrize("protocol", EVERY)
def test_a_member_that_drops_every_connection_loses_its_sessions(site, members, client, protocol, method, lost):
    a, b = members("ab", protocol)
    server = site([a, b], ballast="ejecttime=1h")
    pooled = [later(server.get, "/?hold=1", headers=SESSION) for _ in range(1 if protocol == "uwsgi" else 5)]
    a.wait_held(len(pooled))
    a.release()
    assert {request.result().status for request in pooled} == {200}
    a.resets()
    send = client(server)
    statuses = [send(method, b"x" if method == "POST" else None).status for _ in range(10)]
    assert statuses == [502] * lost + [200] * (10 - lost)
    assert (server.states(), server.member("a")["reason"]) == (["down", "up"], "it closes every connection")


@pytest.mark.parametrize("protocol", ["http", "ajp", "fcgi"])
def test_a_session_that_uploads_leaves_a_member_that_drops_it_midway(site, members, protocol):
    a, b = members("ab", protocol)
    a.protocol = "dropping"
    server = site([a, b], ballast="ejecttime=1h")
    for _ in range(2):
        with contextlib.suppress(ConnectionError):
            server.request("POST", "/", b"x" * 300000, SESSION)
    assert server.request("POST", "/", b"x" * 300000, SESSION).member == "b"


def test_under_nofailover_a_session_stays_with_a_member_that_drops_every_connection(site, members, client):
    a, b = members("ab", "http")
    a.resets()
    send = client(site([a, b], "nofailover=On", "ejecttime=1h"))
    assert [send("GET").status for _ in range(8)] == [502] * 8
    a.recovers()
    assert send("GET").member == "a" and not b.requests


@pytest.mark.parametrize("fault, status, count", [("503", 503, 8), ("slow", 504, 3)])
def test_a_member_that_is_slow_or_answers_503_keeps_its_sessions(site, members, client, fault, status, count):
    a, b = members("ab", "http")
    a.answers(503) if fault == "503" else a.hangs()
    send = client(site([a, b], ballast="ejectafter=2", parameters="timeout=1"))
    assert [send("GET").status for _ in range(count)] == [status] * count and not b.requests


def test_requests_that_one_crash_drops_together_move_no_session(site, members):
    a, b = members("ab", "http")
    server = site([a, b])

    def crash(request):
        a.hold()
        raise Reset

    a.behaviour = crash
    dropped = [later(server.get, headers=SESSION) for _ in range(4)]
    a.wait_held(4)
    a.recovers()
    a.release()
    assert [request.result().status for request in dropped] == [502] * 4
    assert server.get(headers=SESSION).member == "a" and not server.events()


def test_a_request_that_every_member_drops_takes_none_down(site, members):
    pool = members("abc", "http")
    for member in pool:
        member.resets()
    server = site(pool)
    assert server.served(12) == "!" * 12 and not server.events()


def test_a_standby_takes_over_from_a_lone_member_that_drops_every_connection(httpd, backends):
    a, b = backends("ab")
    a.resets()
    server = httpd(balancer([a, (b, "status=+H")], ballast="ejecttime=1h")).expect_log("proxy", '"down"')
    assert server.served(5) == "!!bbb"


def post_expecting(server, body):
    with socket.create_connection((HOST, server.port), 20) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n" % len(body))
        client.sendall(b"Expect: 100-continue\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        return net.read_raw(client)


def test_a_post_whose_body_was_never_asked_for_fails_over(site, members):
    a, b = members("ab", "http")
    arrived = []
    a.early = lambda request: arrived.append(request.peer.recv(1)) or Reply(200)
    body = b"x" * 200000
    assert post_expecting(site([a, b], parameters="timeout=1"), body).member == "b"
    assert [request.body for request in b.requests] == [body] and wait_for(lambda: arrived) == [b""]


def test_a_post_whose_body_was_sent_after_100_continue_is_not_repeated(site, members):
    a, b = members("ab", "http")
    a.hangs()
    assert post_expecting(site([a, b], parameters="timeout=1"), b"once").status == 504
    assert not b.requests
