"""The gate and the replay filter beside httpd's own, mostly with a first member that fails."""
import contextlib
import gzip
import http.client
import random
import socket

import pytest

from rig.httpd import balancer
from rig.net import HOST, wait_for
from rig.protocols import Reply, Reset

MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "deflate", "include", "cache", "cache_disk"]
TEXT = "".join(random.Random(1).choices("ballast \n", k=50000)).encode()
GZIP = {"Accept-Encoding": "gzip"}
DEFLATE = "SetOutputFilter DEFLATE\n"
CACHE = "CacheEnable disk /\nCacheHeader On\n"
INCLUDES = "<Location /page>\nOptions +Includes\nSetOutputFilter INCLUDES\n</Location>\n"
FRESH = {"Cache-Control": "max-age=600"}

STALE = {"ETag": '"1"', "Cache-Control": "max-age=0"}

FAILURES = {
    "503": lambda member: member.answers(503, b"maintenance", headers={**FRESH, "Content-Language": "xx"}),
    "reset": lambda member: member.resets(),
    "dead": lambda member: member.stop(),
}


@pytest.fixture
def site(httpd, directory):
    (directory / "cache").mkdir()
    (directory / "cache").chmod(0o777)

    def start(conf):
        server = httpd(f"CacheRoot {directory}/cache\n{conf}", modules=MODULES)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"', "request refused")

    return start


@pytest.fixture(params=["http", "fcgi", "ajp", "h2c"])
def protocol(request):
    return request.param


@pytest.fixture(params=FAILURES)
def pair(request, backends, protocol):
    """A failing member, and one that answers with TEXT."""
    a, b = backends("ab", protocol)
    FAILURES[request.param](a)
    b.answers(200, TEXT, headers=FRESH)
    return a, b


def local_file(server, name, content):
    (server.directory / name).write_bytes(content)
    return server


# ---- mod_deflate ----


def test_only_the_second_answer_is_compressed(site, pair):
    response = site(DEFLATE + balancer(pair)).get(headers=GZIP)
    assert response.headers.get_all("Content-Encoding") == ["gzip"] and gzip.decompress(response.body) == TEXT
    assert "Content-Language" not in response.headers


def test_an_inflated_request_reaches_the_second_member_whole(site, backends):
    for protocol in ["http", "h2c"]:
        a, b = backends("ab", protocol)
        a.answers(503)
        server = site("SetInputFilter DEFLATE\n" + balancer([a, b]))
        assert server.request("PUT", "/", gzip.compress(TEXT), {"Content-Encoding": "gzip"}).member == "b"
        assert b.requests[0].body == TEXT and "content-encoding" not in b.requests[0].headers


def test_a_kept_maintenance_page_is_compressed_once(site, backends, protocol):
    a, b = backends("ab", protocol)
    a.answers(503, TEXT[:5000])
    b.stop()
    response = site(DEFLATE + balancer([a, b])).get(headers=GZIP)
    assert response.status == 503 and gzip.decompress(response.body) == TEXT[:5000]


def test_a_compressed_answer_that_is_cut_off_does_not_look_whole(site, backends, protocol):
    (a,) = backends("a", protocol)
    a.answers(200, random.Random(1).randbytes(50000), cut_short=lambda: None)
    with pytest.raises((http.client.IncompleteRead, OSError)):
        site(DEFLATE + balancer([a])).get(headers=GZIP)


# ---- mod_cache ----


def once_stored(server):
    """A client can have the whole answer before mod_cache has put its files in place."""
    wait_for(lambda: list((server.directory.parent / "cache").rglob("*.data")))
    return server


@pytest.mark.parametrize("quick", ["On", "Off"])
def test_the_cache_keeps_the_second_answer_and_nothing_of_the_first(site, pair, quick):
    server = site(f"{CACHE}CacheQuickHandler {quick}\n" + balancer(pair))
    assert server.get().body == TEXT
    cached = once_stored(server).get()
    assert cached.body == TEXT and cached.headers["X-Cache"].startswith("HIT")
    assert len(pair[1].requests) == 1 and "Content-Language" not in cached.headers


def test_a_revalidation_is_retried_with_its_conditions(site, backends, protocol):
    def conditional(request):
        headers = {**STALE, "Content-Length": str(len(TEXT))}
        return Reply(304, b"", headers) if "if-none-match" in request.headers else Reply(200, TEXT, headers)

    a, b = backends("ab", protocol)
    a.behaviour = b.behaviour = conditional
    server = site(CACHE + balancer([a, b]))
    assert server.get().member == "a"
    b.answers(503)
    response = once_stored(server).get(headers={"Cache-Control": "max-age=0"})
    assert (response.status, response.body) == (200, TEXT) and response.headers["X-Cache"].startswith("REVALIDATE")
    assert [request.headers["if-none-match"] for request in (b.requests[0], a.requests[1])] == ['"1"'] * 2


@pytest.mark.parametrize("failure", FAILURES)
def test_a_stale_copy_stands_in_when_every_member_fails(site, backends, protocol, failure):
    members = backends("ab", protocol)
    members[0].answers(200, TEXT, headers=STALE)
    server = site(CACHE + balancer(members))
    server.get()
    once_stored(server)
    for member in members:
        FAILURES[failure](member)
    response = server.get(headers={"Cache-Control": "max-age=0"})
    assert (response.status, response.body) == (200, TEXT)


def test_an_answer_that_is_cut_off_is_not_cached(site, backends, protocol):
    (a,) = backends("a", protocol)
    a.answers(200, TEXT[:20000], headers=FRESH, cut_short=lambda: None)
    server = site(CACHE + balancer([a]))
    with pytest.raises((http.client.IncompleteRead, OSError)):
        server.get()
    a.answers(200, TEXT)
    assert server.get().body == TEXT


def test_the_cache_hands_nobody_anothers_affinity_cookie(site, backends):
    members = backends("ab")
    for member in members:
        member.answers(200, TEXT, headers=FRESH)
    server = site(CACHE + balancer(members, ballast="affinitycookie=lb"))
    first, second = server.get(), once_stored(server).get()
    assert first.headers["Set-Cookie"].startswith("lb=") and second.headers["X-Cache"].startswith("HIT")
    assert "Set-Cookie" not in second.headers


# ---- mod_include ----


def test_an_included_part_is_retried_within_its_page(site, pair):
    server = site(INCLUDES + "ProxyPass /page !\n" + balancer(pair))
    response = local_file(server, "page", b'[<!--#include virtual="/part" -->]').get("/page")
    assert (response.status, response.body) == (200, b"[" + TEXT + b"]")
    assert "Content-Language" not in response.headers


def test_a_retried_page_has_its_parts_included_once(site, pair, backends):
    (part,) = backends("p")
    pair[1].answers(200, b'[<!--#include virtual="/part/" -->]')
    server = site(INCLUDES + balancer([part], name="parts", path="/part/") + balancer(pair))
    assert server.get("/page").body == b"[p]" and len(part.requests) == 1


def test_a_part_that_no_member_serves_leaves_the_rest_of_the_page(site, pair):
    pair[1].resets()
    server = site(INCLUDES + "SSIErrorMsg failed\nProxyPass /page !\n" + balancer(pair)).expect_log("unable to include")
    response = local_file(server, "page", b'[<!--#include virtual="/part" -->]').get("/page")
    assert response.status == 200 and response.body in (b"[failed]", b"[maintenance]")
    wait_for(lambda: server.column("busy") == [0, 0])


def test_a_part_that_needs_the_place_of_its_own_page_gives_up_after_queuetimeout(site, backends):
    (a,) = backends("a")
    a.behaviour = lambda request: Reply(
        200, b"part" if "part" in request.target else b'[<!--#include virtual="/part" -->]'
    )
    server = site(INCLUDES + "SSIErrorMsg failed\n" + balancer([a], ballast="maxbusy=1 queuetimeout=100ms"))
    assert server.expect_log("unable to include").get("/page").body == b"[failed]"
    server.patch("a", maxbusy=2)
    wait_for(lambda: server.column("busy") == [0])
    assert server.get("/page").body == b"[part]"


# ---- ErrorDocument and ProxyErrorOverride ----


@pytest.mark.parametrize("document", ["/sorry", "/spare/sorry"], ids=["local", "balanced"])
def test_an_error_document_follows_the_last_failure(site, pair, backends, document):
    broken, spare = backends("cs")
    broken.answers(503)
    spare.answers(200, TEXT)
    pair[1].answers(503, b"stack trace")
    conf = f"{DEFLATE}ProxyErrorOverride On\nErrorDocument 503 {document}\nProxyPass /sorry !\n"
    server = site(conf + balancer([broken, spare], name="spare", path="/spare/") + balancer(pair))
    response = local_file(server, "sorry", TEXT).get(headers=GZIP)
    body = gzip.decompress(response.body) if "Content-Encoding" in response.headers else response.body
    assert body == TEXT and "Content-Language" not in response.headers
    assert response.status == 503 or document != "/sorry", "mod_proxy may pass on a proxied document's own status"
    wait_for(lambda: server.column("busy") + server.column("busy", "spare") == [0] * 4)


def test_only_listed_statuses_are_overridden_after_a_retry(site, pair):
    pair[1].recovers()
    server = site('ProxyErrorOverride On 404\nErrorDocument 404 "ours"\n' + balancer(pair))
    assert [server.get(f"/?status={status}").body for status in (404, 403)] == [b"ours", b"b"]


def test_the_body_of_a_failed_post_does_not_reach_its_error_document(site, backends, protocol):
    a, spare = backends("a", protocol) + backends("s")
    a.resets()
    conf = "ErrorDocument 502 /spare/sorry\n" + balancer([spare], name="spare", path="/spare/") + balancer([a])
    response = site(conf).request("POST", "/", b"pay=1")
    assert response.body == b"s" and len(a.requests) == 1
    assert [(request.method, request.body) for request in spare.requests] == [("GET", b"")]


# ---- ProxyRemote ----


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_behind_one_remote_is_retried_through_another(site, backends, failure):
    a, b, first, second = backends("abrs")
    FAILURES[failure](first)
    server = site(f"ProxyRemote {a.url} {first.url}\nProxyRemote {b.url} {second.url}\n" + balancer([a, b]))
    assert server.request("PUT", "/x", TEXT).member == "s"
    assert [(request.target, request.body) for request in second.requests] == [(f"{b.url}/x", TEXT)]
    assert not a.requests and not b.requests


@pytest.mark.parametrize("failure", ["503", "reset"])
@pytest.mark.parametrize("scope", ["*", "balancer://app"])
def test_a_post_goes_through_a_remote_at_most_once(site, backends, scope, failure):
    a, b, first, second = backends("abrs")
    for member in (a, b, first, second):
        FAILURES[failure](member)
    server = site(f"ProxyRemote {scope} {first.url}\nProxyRemote {scope} {second.url}\n" + balancer([a, b]))
    assert server.request("POST", "/x", b"pay=1").status in (502, 503)
    assert sum(len(member.requests) for member in (a, b, first, second)) == 1


# ---- Server-sent events ----


class Stream:
    """An HTTP member's endless answer, into which the test puts events."""

    def __init__(self, member):
        self.socket = None
        self.member = member
        member.behaviour = self._begin

    def _begin(self, request):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        request.peer.sendall(head + b"3\r\n:\n\n\r\n")
        self.socket = request.peer
        self.member.hold()
        raise Reset

    def send(self, event):
        self.socket.sendall(b"%x\r\n%s\r\n" % (len(event), event))


def listen(server):
    client = socket.create_connection((HOST, server.port), 20)
    client.sendall(b"GET /events HTTP/1.1\r\nHost: x\r\n\r\n")
    response = http.client.HTTPResponse(client)
    response.begin()
    client.close()
    return response


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("conf", ["", CACHE], ids=["plain", "cache"])
def test_each_event_arrives_before_the_next_is_sent(site, backends, failure, conf):
    a, b = backends("ab")
    FAILURES[failure](a)
    stream = Stream(b)
    server = site(conf + balancer([a, b]))
    with listen(server) as events:
        b.wait_held()
        assert events.read(3) == b":\n\n"
        for number in range(5):
            stream.send(b"data: %d\n\n" % number)
            assert events.read(9) == b"data: %d\n\n" % number
        assert server.column("busy") == [0, 1]
        stream.send(b"")
        assert events.read() == b""
    wait_for(lambda: server.column("busy") == [0, 0])


def test_a_stream_outlives_a_drain_and_a_reload_and_is_not_retried_when_it_breaks(site, backends):
    a, b = backends("ab")
    stream = Stream(a)
    server = site(balancer([a, b]))
    with listen(server) as events:
        a.wait_held()
        server.patch("a", draining=True)
        server.reload(wait_for_old=False)
        stream.send(b"data: 1\n\n")
        assert events.read(12) == b":\n\ndata: 1\n\n" and server.column("busy") == [1, 0]
        a.release()
        with pytest.raises((http.client.IncompleteRead, OSError)):
            events.read()
    wait_for(lambda: server.column("busy") == [0, 0])
    assert not b.requests


def test_a_listener_that_leaves_frees_its_place_and_is_no_fault_of_the_member(site, backends):
    (a,) = backends("a")
    stream = Stream(a)
    server = site(balancer([a], ballast="ejectafter=1 ejectmax=100%"))
    listen(server).close()
    a.wait_held()

    def is_freed():
        with contextlib.suppress(OSError):
            stream.send(b":\n\n")
        return server.column("busy") == [0]

    wait_for(is_freed)
    assert server.states() == ["up"]
