"""Retries where a transport, a filter or another directive has ideas of its own."""
import gzip
import random
import socket

import pytest

from rig.httpd import ONE_CHILD, balancer
from rig.net import HOST, later, read_raw
from rig.protocols import Reply

MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "proxy_scgi", "proxy_uwsgi", "deflate", "include"]
OVERRIDE = "ProxyErrorOverride On\n"
LIKE_A_REQUEST = b"GET /from-the-body HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def site(httpd):
    def start(conf, **options):
        server = httpd(conf, modules=MODULES, **options)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"', "request refused")

    return start


def put_expecting(server, framing, framed):
    """Sends the body only if asked to, and returns all that the server says."""
    with socket.create_connection((HOST, server.port), 20) as client, client.makefile("rb") as stream:
        client.sendall(f"PUT / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n{framing}\r\n\r\n".encode())
        head = stream.readline()
        if b" 100 " in head:
            client.sendall(framed + b"GET /next HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        return head + stream.read()


FRAMINGS = [
    (f"Content-Length: {len(LIKE_A_REQUEST)}", LIKE_A_REQUEST),
    ("Transfer-Encoding: chunked", b"%x\r\n%s\r\n0\r\n\r\n" % (len(LIKE_A_REQUEST), LIKE_A_REQUEST)),
]


@pytest.mark.parametrize("framing, framed", FRAMINGS, ids=["length", "chunked"])
def test_a_body_that_one_member_declined_reaches_the_next_whole(site, backends, framing, framed):
    a, b = backends("ab")
    a.protocol = "declining"
    said = put_expecting(site(balancer([a, b], "failonstatus=503")), framing, framed)
    assert [(request.target, request.body) for request in b.requests] == [("/", LIKE_A_REQUEST), ("/next", b"")]
    assert said.count(b"HTTP/1.1 200") == 2


@pytest.mark.parametrize("framing, framed", FRAMINGS, ids=["length", "chunked"])
def test_a_declined_body_that_no_one_takes_ends_the_connection(site, backends, framing, framed):
    (a,) = backends("a")
    a.protocol = "declining"
    said = put_expecting(site(balancer([a])), framing, framed)
    assert said.startswith(b"HTTP/1.1 503") and b"Connection: close" in said


@pytest.mark.parametrize("protocol", ["scgi", "uwsgi"])
def test_a_body_is_replayed_to_transports_that_read_it_in_blocks(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.answers(503)
    assert site(balancer([a, b])).request("PUT", "/", b"hello").status == 200
    assert [request.body for request in a.requests + b.requests] == [b"hello"] * 2


def test_an_inflated_body_is_not_called_gzip_after_a_failover(site, backends):
    a, b = backends("ab", "fcgi")
    a.stop()
    body = bytes(random.Random(1).choices(b"ab", k=40000))
    server = site("SetInputFilter DEFLATE\n" + balancer([a, b]))
    server.request("POST", "/", gzip.compress(body), {"Content-Encoding": "gzip"})
    assert [(request.headers.get("content-encoding"), request.body) for request in b.requests] == [(None, body)]


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 0\r\nExpect: 100-continue\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"],
    ids=["length of 0", "no chunk"],
)
def test_a_post_without_a_body_is_not_taken_for_an_unanswered_ping(site, backends, rest):
    members = backends("ab")
    seen = []
    for member in members:
        member.early = lambda request: seen.append(request) or request.peer.recv(1) or Reply(200)
    server = site(balancer([(member, "ping=300ms") for member in members]))
    with socket.create_connection((HOST, server.port), 20) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: x\r\n" + rest)
        assert read_raw(client).status >= 502
    assert [request.headers["content-length"] for request in seen] == ["0"]


def test_an_ajp_reset_is_not_taken_for_an_unanswered_ping(site, backends):
    members = backends("abcd", "ajp")
    for member in members:
        member.resets()
    server = site(balancer([(member, "ping=5") for member in members]))
    assert server.request("DELETE", "/").status == 502
    assert [request.target for member in members for request in member.requests] == ["/", "/"]
    assert server.states() == ["up"] * 4


def test_h2c_does_not_repeat_a_delete_after_a_timeout(site, backends):
    a, b = backends("ab", "h2c")
    a.hangs()
    assert site(balancer([(a, "timeout=1"), b])).request("DELETE", "/").status >= 502
    assert len(a.requests + b.requests) == 1


def test_one_bad_request_takes_down_only_one_member_under_failonstatus(site, backends):
    server = site(balancer(backends("ab"), "failonstatus=500 forcerecovery=Off"))
    assert server.get("/?status=500").status == 500
    assert server.states() == ["down", "up"]


def test_a_dropped_answer_is_given_after_all_if_no_other_comes(site, backends):
    a, b = backends("ab")
    page = b"HTTP/1.1 503 Closed\r\nRetry-After: 99\r\nContent-Length: 11\r\n\r\nmaintenance"
    a.early = lambda request: request.peer.sendall(page) or request.peer.recv(1) or Reply(200)
    b.stop()
    response = site(balancer([a, b])).get()
    assert (response.status, response.headers["Retry-After"], response.body) == (503, "99", b"maintenance")


def test_a_standby_replaces_a_lone_failing_member_if_ejectmax_allows(site, backends):
    a, b = backends("ab")
    a.resets()
    server = site(balancer([a, (b, "status=+H")], ballast="ejectmax=100% ejectafter=2 ejecttime=1h"))
    assert server.served(5) == "!!bbb"


@pytest.mark.parametrize("protocol", ["http", "fcgi", "ajp", "h2c", "uwsgi"])
def test_proxyerroroverride_does_not_stop_a_retry(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.answers(503, b"no")
    assert site(OVERRIDE + balancer([a, b])).get().body == b"b"


@pytest.mark.parametrize("protocol", ["http", "fcgi", "uwsgi"])
def test_an_overridden_500_is_the_members_answer(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.answers(500, b"stack trace")
    response = site(OVERRIDE + "ErrorDocument 500 sorry\n" + balancer([a, b])).get()
    assert (response.status, response.body, b.requests) == (500, b"sorry", [])


def test_an_error_document_may_come_from_the_same_balancer_under_clientlimit(site, backends):
    (a,) = backends("a", "fcgi")
    a.behaviour = lambda request: Reply(200, b"sorry") if "sorry" in request.headers["SCRIPT_NAME"] else Reply(404)
    server = site(OVERRIDE + "ErrorDocument 404 /sorry\n" + balancer([a], ballast="clientlimit=1"))
    assert server.get("/x").body == b"sorry"


def test_an_include_does_not_wait_for_the_connection_of_its_own_page(site, backends):
    (a,) = backends("a")
    page = b'[<!--#include virtual="/part" -->]'
    a.behaviour = lambda request: Reply(200, b"part" if "part" in request.target else page)
    conf = "<Location /page>\nOptions +Includes\nSetOutputFilter INCLUDES\n</Location>\n"
    assert site(conf + balancer([(a, "max=1 acquire=2000")])).get("/page").body == b"[part]"


def test_a_session_does_not_move_because_acquire_has_passed(site, backends):
    a, b = backends("ab")
    server = site(balancer([(a, "max=1 acquire=100"), b], "stickysession=S"), sizing=ONE_CHILD)
    held = later(server.get, "/?hold=1", cookie="S=x.a")
    a.wait_held()
    assert server.expect_log("no connection to").get(cookie="S=x.a").status == 503
    a.release()
    assert held.result().status == 200 and not b.requests


@pytest.mark.parametrize("override", ["", OVERRIDE])
def test_phps_answer_without_a_body_is_retried_and_pins_its_client(site, backends, override):
    a, b = backends("ab", "fcgi")
    b.behaviour = lambda request: Reply(302, headers={"Location": "/home"}, ends_output=False)
    a.behaviour = lambda request: Reply(503, ends_output=False)
    answer = site(balancer([a, b], ballast="affinitycookie=pin") + override).get()
    assert (answer.status, answer.member) == (302, "b") and answer.headers["Set-Cookie"].startswith("pin=")


def test_phps_error_without_a_body_gets_the_error_document(site, backends):
    (a,) = backends("a", "fcgi")
    a.behaviour = lambda request: Reply(404, ends_output=False)
    answer = site(balancer([a]) + OVERRIDE + 'ErrorDocument 404 "sorry"\n').get()
    assert (answer.status, answer.text) == (404, "sorry")
