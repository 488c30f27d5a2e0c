"""A member is judged by what it did, and retries go where they help."""
import contextlib
import http.client
import socket
import ssl
import time

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import THREADED, balancer
from rig.net import HOST, Load, later, wait_for
from rig.programs import certificate, server_tls
from rig.protocols import Reply

MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "proxy_scgi", "proxy_uwsgi", "proxy_hcheck", "ssl"]
PRESERVED = "SSLProxyEngine On\nProxyPreserveHost On\n"


@pytest.fixture
def site(httpd):
    def start(members, settings="", ballast="", extra="", **options):
        server = httpd(extra + balancer(members, settings, ballast=ballast), modules=MODULES, **options)
        server.expect_log(r"\[(proxy|ssl)\w*:(error|warn)\]", "MaxRequestWorkers")
        return server.expect_log('to "(down|ejected)"', "request refused")

    return start


def with_tls(keep, directory, name, scheme="https", site_name="shop.example"):
    context = server_tls(directory, site_name)
    context.set_alpn_protocols(["h2"] if scheme == "h2" else ["http/1.1"])
    member = keep(Backend(name, "h2c" if scheme == "h2" else "http", tls=context))
    member.url = member.url.replace("https", scheme)
    return member


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("scheme", ["https", "h2"])
def test_a_host_that_no_certificate_has_blames_no_one(site, keep, directory, scheme, method):
    members = [with_tls(keep, directory, name, scheme) for name in "abc"]
    server = site(members, "failonstatus=500,502,503", "ejectafter=1", PRESERVED)
    for host in ["other.example", members[0].host] * 2:
        assert server.request(method, "/", headers={"Host": host}).status == 503
    assert not server.events()
    assert sorted(server.served(3, headers={"Host": "shop.example"})) == list("abc")


def test_a_server_name_that_members_refuse_blames_no_one(site, keep, directory):
    members = [with_tls(keep, directory, name) for name in "ab"]
    for member in members:
        member.tls.sni_callback = lambda *_: ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
    server = site(members, ballast="ejectafter=1", extra=PRESERVED)
    assert server.get(headers={"Host": "other.example"}).status == 503 and not server.events()


@pytest.mark.parametrize("scheme", ["https", "h2"])
def test_a_member_whose_certificate_alone_lacks_the_name_is_passed_over_and_taken_down(site, keep, directory, scheme):
    a, b = with_tls(keep, directory, "a", scheme, "old.example"), with_tls(keep, directory, "b", scheme)
    server = site([a, b], ballast="ejecttime=1h", extra=PRESERVED)
    assert [server.request("POST", "/", b"x", {"Host": "shop.example"}).member for _ in range(12)] == ["b"] * 12
    assert len(b.requests) == 12
    assert server.member("a")["reason"] == "the TLS handshake failed"


def test_a_certificate_that_lacks_the_members_own_name_takes_it_down(site, keep, directory):
    a, b = with_tls(keep, directory, "a"), keep(Backend("b"))
    trust = f"SSLProxyEngine On\nSSLProxyCACertificateFile {certificate(directory, 'shop.example')}\n"
    server = site([a, b], extra=trust)
    assert server.get().member == "b" and server.states() == ["down", "up"]


def test_a_failed_handshake_for_a_name_that_the_balancer_serves_takes_the_member_down(site, keep, directory):
    a, b = (with_tls(keep, directory, name) for name in "ab")
    b.tls.sni_callback = lambda *_: ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
    server = site([a, b], "maxattempts=0", "ejecttime=1h", PRESERVED)
    assert server.served(6, headers={"Host": "shop.example"}) == "a!aaaa"


def test_headers_that_uwsgi_cannot_carry_blame_no_one(site, backends):
    server = site(backends("ab", "uwsgi"), "stickysession=ID", "ejectafter=1").expect_log("AH10259")
    headers = {"Cookie": "ID=x.a", **{f"X-{n}": "y" * 8000 for n in range(10)}}
    assert [server.request("POST", "/", b"x", headers).status for _ in range(3)] == [500] * 3
    assert not server.events()


def has_a_sorry_page(member, status):
    def behaviour(request):
        is_page = "sorry" in request.headers.get("SCRIPT_NAME", "") + request.headers.get("PATH_INFO", request.target)
        return Reply(200, b"sorry") if is_page else Reply(status, member.name.encode())

    member.behaviour = behaviour


@pytest.mark.parametrize("protocol", ["http", "ajp", "fcgi", "h2c", "uwsgi"])
def test_an_error_documents_status_is_not_its_members_answer(site, backends, protocol):
    members = backends("abc", protocol)
    for member in members:
        has_a_sorry_page(member, 200)
    members[0].answers(500)
    server = site(members, ballast="ejecttime=1h", extra="ProxyErrorOverride On\nErrorDocument 500 /sorry\n")
    pages = [response.text for response in (server.get() for _ in range(120)) if response.text not in "bc"]
    assert "sorry" in pages and server.states() == ["ejected", "up", "up"]
    assert [server.member(name)["counters"]["5xx"] for name in "bc"] == [0, 0]


@pytest.mark.parametrize("protocol", ["http", "ajp", "fcgi"])
def test_an_error_document_for_503_is_fetched_once_and_condemns_no_one(site, backends, protocol):
    a, b = backends("ab", protocol)
    for member in (a, b):
        member.behaviour = lambda request: Reply(200, b"sorry" * 5000, states_200=False)
    conf = "ProxyErrorOverride On\nErrorDocument 503 /sorry\nProxyPass /closed balancer://none/\n"
    server = site([a, b], "failonstatus=503", extra=conf + "<Proxy balancer://none>\nProxySet growth=1\n</Proxy>\n")
    response = server.expect_log("has no members").get("/closed")
    assert (response.status, response.text) == (503, "sorry" * 5000)
    assert len(a.requests + b.requests) == 1 and not server.events()


def read_all(server, path="/", headers=None):
    with contextlib.suppress(http.client.HTTPException, ConnectionError):
        return server.get(path, headers=headers).status


@pytest.mark.parametrize("first", [b"data: 1\n\n", b""], ids=["one event", "no event"])
@pytest.mark.parametrize("protocol", ["http", "ajp", "fcgi", "h2c"])
def test_event_streams_that_go_quiet_until_the_timeout_eject_no_one(site, backends, protocol, first):
    a, b = backends("ab", protocol)
    a.behaviour = lambda request: Reply(200, first, {"Content-Type": "text/event-stream"}, cut_short=a.hold)
    server = site([(a, "timeout=1 flushpackets=On"), b], "stickysession=ID failontimeout=On", "ejectafter=2")
    for stream in [later(read_all, server, headers={"Cookie": "ID=x.a"}) for _ in range(4)]:
        stream.result()
    wait_for(lambda: server.column("busy") == [0, 0])
    assert len(a.requests) == 4 and not server.events()


@pytest.mark.parametrize("how", ["closes", "stalls"])
def test_answers_of_a_promised_length_that_a_member_breaks_off_still_eject_it(site, backends, how):
    a, b = backends("ab")
    a.behaviour = lambda request: Reply(200, b"half", cut_short=a.hold if how == "stalls" else lambda: None)
    server = site([(a, "timeout=1"), b], ballast="ejectafter=2 ejecttime=1h")
    for _ in range(4):
        read_all(server)
    wait_for(lambda: server.member("a")["reason"] == "2 failures in a row, the last: it cut its answer short")


def attempts(members):
    return sum(len(member.requests) for member in members)


@pytest.mark.parametrize(
    "fault, protocol", [("slow", "http"), ("slow", "h2c"), ("503", "http"), ("reset", "http"), ("reset", "h2c")]
)
def test_retries_stop_while_they_do_not_help(site, backends, fault, protocol):
    members = backends("abc", protocol)
    for member in members:
        {"slow": member.hangs, "503": lambda: member.answers(503), "reset": member.resets}[fault]()
    server = site([(member, "timeout=1") for member in members])
    requests = [time.sleep(0.1 if fault == "slow" else 0.01) or later(server.get) for _ in range(60)]
    assert {request.result().status for request in requests} <= {502, 503, 504}
    assert attempts(members) <= 1.35 * 60 and not server.events()
    assert server.balancer()["counters"]["retriesfutile"] > 0


def test_retries_that_help_go_on_beside_those_that_do_not(site, backends):
    a, b, c = backends("abc")
    a.answers(503)
    server = site([a, b, c], ballast="ejectafter=0")
    assert "!" not in server.served(6)
    for _ in range(40):
        assert server.get("/?status=503").status == 503
        assert "!" not in server.served(2)
    assert server.balancer()["counters"]["retriesfutile"] > 0


def test_a_request_is_not_retried_for_a_client_that_has_left(site, backends):
    a, b = backends("ab")
    a.hangs()
    server = site([(a, "timeout=1"), b])
    with socket.create_connection((HOST, server.port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        a.wait_held()
    wait_for(lambda: server.column("busy") == [0, 0])
    assert not b.requests


@pytest.mark.parametrize("protocol", ["http", "fcgi"])
def test_gets_are_served_while_two_members_of_three_answer_503(site, backends, protocol):
    a, b, c = backends("abc", protocol)
    a.answers(503)
    b.answers(503)
    server = site([a, b, c])
    with contextlib.closing(net.connect(server.port)) as connection:
        statuses = [net.send(connection, "GET", "/").status for _ in range(900)]
    assert statuses.count(200) >= 898 and server.states().count("ejected") == 1


def test_a_client_that_has_only_shut_its_sending_side_gets_its_retry(site, backends):
    a, b = backends("ab")
    a.resets()
    with socket.create_connection((HOST, site([a, b]).port), 20) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        assert net.read_raw(client).member == "b"


def test_long_polls_that_time_out_together_eject_no_one(site, backends):
    members = backends("abc")
    server = site([(member, "timeout=1") for member in members], "stickysession=ID")
    polls = [later(server.get, "/?hold=1", cookie=f"ID=x.{name}") for name in "aaaaaabbbbbbcccccc"]
    assert {poll.result().status for poll in polls} == {504} and not server.events()


def test_two_members_of_three_that_hang_are_both_ejected(site, backends):
    members = backends("abc")
    for member in members[:2]:
        member.hangs()
    server = site(members, sizing=THREADED.replace("MaxRequestWorkers 64", "MaxRequestWorkers 192"))
    for _ in range(200):
        if server.states() == ["ejected", "ejected", "up"]:
            break
        later(server.get)
        time.sleep(0.06)
    assert server.served(4) == "cccc"
    for member in members:
        member.release()


@pytest.mark.parametrize("protocol, check", [("http", ""), ("ajp", ""), ("http", "hcmethod=TCP hcinterval=100ms")])
def test_a_member_that_hangs_with_no_timeout_gets_no_new_requests_until_it_answers(site, backends, protocol, check):
    a, b, c = backends("abc", protocol)
    a.hangs()
    server = site([(a, check), b, c])
    requests = []
    while server.states()[0] == "up":
        assert len(requests) < 90
        requests.append(later(server.get))
        time.sleep(0.1)
    assert "unanswered while the other members answer" in server.member("a")["reason"]
    checked = a.accepted
    wait_for(lambda: not check or a.accepted > checked + 2)
    assert set(server.served(6)) == set("bc")
    a.recovers()
    a.release()
    assert {request.result().status for request in requests} == {200}
    wait_for(lambda: server.states() == ["up"] * 3)


@pytest.mark.parametrize("lbmethod", ["byrequests", "bybusyness"])
def test_long_polls_on_all_members_eject_no_one(site, backends, lbmethod):
    members = backends("abc")
    server = site(members, f"lbmethod={lbmethod} stickysession=ID")
    polls = [later(server.get, "/?hold=1") for _ in range(13)]
    wait_for(lambda: sum(member.held for member in members) == 13)
    with Load(lambda: server.get(cookie="ID=x.b"), threads=1, pause=0.05) as traffic:
        traffic.more(50)
    for member in members:
        member.release()
    assert {poll.result().status for poll in polls} == {200} and not server.events()
