"""Which failed requests go to another member, and what that member and the client then see."""
import contextlib
import http.client
import random
import socket

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import balancer
from rig.net import HOST, Load, later, wait_for
from rig.programs import server_tls
from rig.protocols import Reply

PROTOCOLS = ["http", "fcgi", "ajp", "h2c"]
MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "headers", "env"]
ATTEMPTS = 'Header always set X-Attempts "%{BALLAST_ATTEMPTS}e %{BALLAST_REASON}e"\n'
FAULTS = {
    "killed": Backend.stop,
    "503": lambda member: member.answers(503, b"closed for maintenance"),
    "reset": Backend.resets,
    "hang": Backend.hangs,
}


@pytest.fixture
def site(httpd):
    """The transports log each failure themselves, and so do changes of state."""

    def start(members, settings="", ballast="", extra="", **options):
        server = httpd(extra + ATTEMPTS + balancer(members, settings, ballast=ballast), modules=MODULES, **options)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"', "request refused")

    return start


def noise(size):
    return random.Random(size).randbytes(size)


def in_chunks(data):
    return (data[start : start + 3000] for start in range(0, len(data), 3000))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_client_sees_one_of_four_members_fail(site, backends, protocol, fault):
    members = backends("abcd", protocol)
    for member in members:
        member.answers(delay=0.02)
    server = site([(members[0], "timeout=1"), *members[1:]])
    with Load(server.get, threads=12) as traffic:
        traffic.more(40)
        FAULTS[fault](members[0])
        wait_for(lambda: server.states()[0] != "up", "the member to be taken out")
        traffic.more(40)
    assert traffic.failures == []
    assert server.states()[1:] == ["up"] * 3
    wait_for(lambda: server.column("busy") == [0] * 4)


@pytest.mark.parametrize("fault", ["503", "reset"])
@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_retried_body_arrives_byte_for_byte(site, backends, protocol, framing, fault):
    a, b = backends("ab", protocol)
    FAULTS[fault](a)
    server = site([(a, "status=+I"), b], "lbmethod=byrequests")
    for size in (1, 9000, 65536):
        body = noise(size)
        while True:
            response = server.request("PUT", "/", in_chunks(body) if framing == "chunked" else body)
            assert (response.status, response.member, b.requests[-1].body) == (200, "b", body)
            if response.headers["X-Attempts"] == "2 retry":
                break
        assert a.requests[-1].body == body


@pytest.mark.parametrize("refusal", ["before the body", "after the body"])
def test_a_request_that_expects_100_continue_is_retried_whole(site, backends, refusal):
    a, b = backends("ab")
    a.answers(503)
    if refusal == "before the body":
        a.early = lambda request: Reply(503)
    server = site([a, b])
    body = noise(30000)
    with socket.create_connection((HOST, server.port), 20) as client:
        client.sendall(b"PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 30000\r\nExpect: 100-continue\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        assert net.read_raw(client).member == "b"
    assert b.requests[0].body == body


def test_trailers_do_not_get_into_a_replayed_body(site, backends):
    a, b = backends("ab")
    a.answers(503)
    with socket.create_connection((HOST, site([a, b]).port), 20) as client:
        client.sendall(
            b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nX-Sum: 1\r\n\r\n"
        )
        assert net.read_raw(client).member == "b"
    assert b.requests[0].body == b"abc"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_of_a_dropped_answer_reaches_the_client(site, backends, protocol):
    a, b = backends("ab", protocol)
    secrets = {"Set-Cookie": "leak=1", "X-Leak": "1", "Retry-After": "9", "Content-Type": "text/leak"}
    a.answers(503, b"leak" * 4000, headers=secrets)
    response = site([a, b], extra="Header always set X-Own kept\n").get()
    assert (response.status, response.text, response.headers["X-Own"]) == (200, "b", "kept")
    assert "leak" not in str(response.headers).lower() and "Retry-After" not in response.headers
    assert response.headers.get_all("X-Member") == ["b"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_retry_carries_the_same_headers_as_the_first_attempt(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.answers(503)
    site([a, b]).get("/p?q=1", headers={"X-Forwarded-For": "192.0.2.1", "X-Kept": "yes"})
    for name in ("x-forwarded-for", "x-kept"):
        assert a.requests[0].headers[name] == b.requests[0].headers[name]
    assert b.requests[0].target == "/p?q=1"


@pytest.mark.parametrize("body", [b"", b"order=1"], ids=["empty", "body"])
@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_post_or_patch_that_a_member_received_is_never_sent_again(site, backends, protocol, method, body):
    a, b = backends("ab", protocol)
    server = site(
        [
            (a, "timeout=1"),
            b,
        ],
        "failonstatus=599",
        ballast="ejectafter=0",
    )
    for fault, status in [("503", 503), ("reset", 502), ("hang", 504)]:
        FAULTS[fault](a)
        assert server.request(method, f"/{fault}", body).status == status
        assert server.get().member == "b"
    a.behaviour = lambda request: a.stop() or Reply()
    assert server.request(method, "/killed", body).status == 502
    assert [request.target for request in a.requests] == ["/503", "/reset", "/hang", "/killed"]
    assert {request.method for request in b.requests} == {"GET"}


def test_a_post_is_not_repeated_on_a_reused_h2c_connection(site, backends):
    (a,) = backends("a", "h2c")
    server = site([a], mpm="prefork")
    with contextlib.closing(net.connect(server.port)) as connection:
        assert net.send(connection, "GET", "/").status == 200
        a.resets()
        assert net.send(connection, "POST", "/", b"").status == 502
    assert [request.method for request in a.requests] == ["GET", "POST"]


def test_a_reset_on_a_kept_alive_connection_gets_an_answer(site, backends):
    """mod_proxy would close the client's connection, and a browser would then repeat the POST."""
    (a,) = backends("a")
    with contextlib.closing(net.connect(site([a]).port)) as connection:
        assert net.send(connection, "GET", "/").status == 200
        a.resets()
        assert net.send(connection, "POST", "/", b"x").status == 502
        a.recovers()
        assert net.send(connection, "GET", "/").status == 200


@pytest.mark.parametrize(
    "method, retried", [("GET", True), ("HEAD", True), ("OPTIONS", True), ("PUT", False), ("DELETE", False)]
)
def test_after_a_timeout_only_safe_methods_are_retried(site, backends, method, retried):
    a, b = backends("ab")
    a.hangs()
    assert site([(a, "timeout=1"), b]).request(method, "/").status == (200 if retried else 504)
    assert len(b.requests) == retried


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("first, second", [(p, p) for p in PROTOCOLS] + [("http", "fcgi"), ("fcgi", "ajp")])
def test_a_failed_connect_fails_over_at_any_method_and_size(site, keep, first, second, framing):
    dead = [keep(Backend(name, first)) for name in "ab"]
    live = keep(Backend("c", second))
    for member in dead:
        member.stop()
    body = noise(700000)
    server = site([*dead, live], ballast="replaylimit=0", extra="SetEnv proxy-sendcl 1\n" * (framing == "chunked"))
    response = server.request("POST", "/", in_chunks(body) if framing == "chunked" else body)
    assert (response.member, response.headers["X-Attempts"]) == ("c", "3 failover")
    assert live.requests[0].body == body


def test_a_name_that_does_not_resolve_and_a_failed_handshake_fail_over(httpd, keep, directory):
    a, b, c = keep(Backend("a")), keep(Backend("b", tls=server_tls(directory))), keep(Backend("c"))
    a.url = "http://no..such.invalid"
    server = httpd("SSLProxyEngine On\nSSLProxyVerify require\n" + balancer([a, b, c]), modules=["ssl"])
    server.expect_log(r"\[(proxy|ssl)\w*:(error|warn)", 'to "down"')
    assert server.request("POST", "/", b"once").member == "c"
    assert [request.body for request in c.requests] == [b"once"] and not b.requests
    assert [member["reason"] for member in server.balancer()["members"]] == [
        "its name does not resolve",
        "the TLS handshake failed",
        "",
    ]


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_body_over_replaylimit_is_not_sent_on(site, backends, protocol, framing):
    a, b = backends("ab", protocol)
    FAULTS["503"](a)
    body = noise(65537)
    response = site([a, b]).request("PUT", "/", in_chunks(body) if framing == "chunked" else body)
    assert (response.status, response.text, b.requests) == (503, "closed for maintenance", [])


@pytest.mark.parametrize("retrymax, attempts", [(0, 1), (1, 2), (3, 4)])
def test_a_request_is_sent_again_at_most_retrymax_times(site, backends, retrymax, attempts):
    members = backends("abcde")
    response = site(members, ballast=f"retrymax={retrymax}").get("/?status=503")
    assert response.status == 503 and response.text == response.member
    assert sorted(len(member.requests) for member in members) == [0] * (5 - attempts) + [1] * attempts


@pytest.mark.parametrize("reserve", ["status=+H", "status=+R", "lbset=1", "status=+N"])
def test_a_retry_stays_among_the_active_members_of_its_set(site, backends, reserve):
    a, b = backends("ab")
    server = site([a, (b, reserve)])
    FAULTS["503"](a)
    assert server.get().text == "closed for maintenance"
    a.resets()
    assert (server.get().status, b.requests) == (502, [])


@pytest.mark.parametrize("fault, status", [("503", 503), ("reset", 502), ("hang", 504)])
def test_a_session_stays_with_a_member_that_can_be_reached(site, backends, fault, status):
    a, b = backends("ab")
    FAULTS[fault](a)
    assert site([(a, "timeout=1"), b], "stickysession=ID").get(cookie="ID=x.a").status == status
    assert not b.requests


@pytest.mark.parametrize("nofailover, member", [("Off", "b"), ("On", None)])
def test_a_session_leaves_an_unreachable_member_unless_nofailover(site, backends, nofailover, member):
    a, b = backends("ab")
    a.stop()
    assert site([a, b], f"stickysession=ID nofailover={nofailover}").get(cookie="ID=x.a").member == member


@pytest.mark.parametrize("nofailover, member", [("Off", "b"), ("On", "a")])
def test_a_session_leaves_a_member_that_failonstatus_takes_down(site, backends, nofailover, member):
    a, b = backends("ab")
    a.answers(500)
    server = site([a, b], f"stickysession=ID nofailover={nofailover} failonstatus=500")
    assert server.get(cookie="ID=x.a").member == member


def test_the_budget_stops_a_retry_storm(site, backends):
    members = backends("abc")
    server = site(members, ballast="retrybudget=10%")
    with contextlib.closing(net.connect(server.port)) as connection:

        def spent():
            assert {net.send(connection, "GET", "/?status=503").text for _ in range(100)} <= set("abc")
            return server.balancer()["counters"]["retriesdenied"] > 100

        wait_for(spent, timeout=60)
    counters = server.balancer()["counters"]
    assert sum(len(member.requests) for member in members) == counters["requests"] + counters["retries"]
    history = server.call("GET", "balancers/app/history")
    assert sum(history["retries"][-9:]) <= 101 + counters["requests"] // 10 and counters["retries"] >= 100


@pytest.mark.parametrize(
    "retryon, statuses", [("none", [503, 503, 500]), ("connect", [200, 503, 500]), ("500,CONNECT", [200, 503, 200])]
)
def test_retryon_chooses_what_is_retried(site, backends, retryon, statuses):
    seen = []
    for fault in (Backend.stop, FAULTS["503"], lambda member: member.answers(500)):
        a, b = backends("ab")
        fault(a)
        seen.append(site([a, b], ballast=f"retryon={retryon}").get().status)
    assert seen == statuses


@pytest.mark.parametrize("fault, status", [("killed", 503), ("reset", 502), ("hang", 504)])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_our_own_answers_fit_and_honour_errordocument(site, backends, protocol, fault, status):
    (a,) = backends("a", protocol)
    FAULTS[fault](a)
    server = site([(a, "timeout=1")], extra=f"ProxyPass /sorry !\nErrorDocument {status} /sorry\n")
    (server.directory / "sorry").write_text("our own page")
    response = server.get()
    assert (response.status, response.text) == (status, "our own page")


@pytest.mark.parametrize("protocol", ["http", "ajp", "h2c"])
def test_proxyerroroverride_retries_first_and_then_overrides(site, backends, protocol):
    a, b = backends("ab", protocol)
    FAULTS["503"](a)
    server = site([a, b], extra='ProxyErrorOverride On\nErrorDocument 503 "our own page"\n')
    assert server.get().text == "b"
    FAULTS["503"](b)
    assert server.get().text == "our own page"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_answer_that_breaks_off_is_neither_retried_nor_passed_as_whole(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.behaviour = lambda request: Reply(200, b"x" * 30000, cut_short=a.hold)
    with contextlib.closing(net.connect(site([(a, "flushpackets=On"), b]).port)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        a.wait_held()
        a.release()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
    assert not b.requests


def test_the_client_gets_the_members_page_when_the_others_are_full(site, backends):
    a, b = backends("ab")
    server = site([a, (b, "maxbusy=1")], "stickysession=ID")
    held = later(server.get, "/?hold=1", cookie="ID=.b")
    b.wait_held()
    FAULTS["503"](a)
    assert server.get().text == "closed for maintenance"
    a.resets()
    waiting = later(server.get)
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    b.release()
    assert [held.result().member, waiting.result().member] == ["b", "b"]
