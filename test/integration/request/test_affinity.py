"""Keeping keys and clients with a member: byhash and affinitycookie."""
import http.cookies
import re
import socket

import pytest

from rig import net
from rig.httpd import balancer
from rig.net import HOST, later, wait_for
from rig.programs import certificate
from rig.protocols import Reply

FAILURES = ["proxy.*error", '"down"', "request refused"]
PATHS = [f"/item/{number}" for number in range(150)]


def homes(server, **options):
    return [server.get(path, headers={"Host": "shop.example"}, **options).member for path in PATHS]


def test_byhash_agrees_between_servers_and_moves_only_a_lost_members_keys(httpd, backends, mpm):
    members = backends("abcd")
    one, two = (httpd(balancer(order, "lbmethod=byhash"), mpm=mpm) for order in (members, members[::-1]))
    before = homes(one)
    assert before == homes(one) == homes(two) and set(before) == set("abcd")

    members[1].stop()
    two.patch("b", disabled=True)
    after = homes(one.expect_log(*FAILURES))
    assert after == homes(two) and "b" not in after
    assert all(new == old for old, new in zip(before, after) if old != "b")


def test_the_default_key_is_host_and_path_without_the_query(httpd, backends):
    server = httpd(balancer(backends("abcd"), "lbmethod=byhash"))
    assert len({server.get(f"/p?{n}", headers={"Host": f"Shop.Example:{n + 1}"}).member for n in range(30)}) == 1
    assert len({server.get("/p", headers={"Host": f"h{n}.example"}).member for n in range(30)}) > 1


@pytest.mark.parametrize(
    "hashkey, options",
    [
        ("%{REMOTE_ADDR}", lambda n: {"source": f"127.0.1.{n + 1}"}),
        ("%{req:X-Tenant}", lambda n: {"headers": {"X-Tenant": f"t{n}"}}),
        ("%{reqenv:CART}", lambda n: {"cookie": f"other=1; cart=c{n}"}),
    ],
    ids=["address", "header", "cookie"],
)
def test_hashkey_chooses_what_is_hashed(httpd, backends, hashkey, options):
    conf = 'SetEnvIf Cookie "(?:^|; *)cart=([^;]+)" CART=$1\n' + balancer(
        backends("abcd"), "lbmethod=byhash", ballast=f'hashkey="{hashkey}"'
    )
    server = httpd(conf, modules=["setenvif"])
    seen = [{server.get(path, **options(n)).member for path in PATHS[:4]} for n in range(30)]
    assert all(len(members) == 1 for members in seen) and len(set.union(*seen)) > 1
    assert server.get(**options(0)).headers["Vary"] is None


def test_requests_without_a_key_take_turns(httpd, backends):
    assert httpd(balancer(backends("abc"), "lbmethod=byhash", ballast="hashkey=%{req:X-Tenant}")).served(6) == "abcabc"


@pytest.mark.parametrize("hashbound, most", [("1.25", 13), ("0", 40)])
def test_a_hot_key_spills_over_at_hashbound(httpd, backends, hashbound, most):
    members = backends("abcd")
    server = httpd(balancer(members, "lbmethod=byhash", ballast=f"hashbound={hashbound}"), mpm="prefork")
    server.expect_log("server seems busy")

    def hold(count):
        answers = [later(server.get, "/hot?hold=1") for _ in range(count)]
        wait_for(lambda: sum(member.held for member in members) == count)
        peak = max(member.held for member in members)
        for member in members:
            member.release()
        assert {answer.result().status for answer in answers} == {200}
        wait_for(lambda: not any(server.column("busy")))
        return peak

    assert (hold(5), hold(40)) == (5, most)


@pytest.mark.parametrize(
    "setting, said",
    [("hashkey=%{NO_SUCH}", "does not exist"),
     ("hashkey=REMOTE_ADDR", "all requests would have one key"),
     ("hashbound=0.5", "0, or a number from 1"),
     ("affinitycookie=a;b", "letters, digits"),
     ("affinitykeyfile=absent", "cannot be read"),
     ("affinitykeyfile=/dev/null", "openssl rand")],
)  # fmt: skip
def test_a_bad_setting_fails_the_configuration_test(configured, setting, said):
    result = configured(f"BallastSet {setting}").check()
    assert result.returncode == 1 and said in result.stdout


def test_the_manager_cannot_change_what_only_the_parent_may_read(httpd, backends):
    server = httpd(balancer(backends("a")))
    for key in ("hashkey", "affinitykeyfile"):
        assert "only in the configuration" in server.api("PATCH", "balancers/app", {key: "%{file:x}"}).json()["detail"]


def cookie_of(response):
    """As the client would send it back, or None if the response sets none."""
    return (response.headers["Set-Cookie"] or "").partition(";")[0] or None


def without_routes(members, ballast="", **options):
    return balancer([(member, "route=") for member in members], ballast=f"affinitycookie=LB {ballast}", **options)


def test_a_cookie_keeps_a_client_with_its_member_through_drain_and_restarts(httpd, backends, mpm):
    a, b, c = backends("abc")
    server = httpd("BalancerPersist On\n" + without_routes([a, b, c]), mpm=mpm)
    server.get()
    first = server.get()
    cookie = cookie_of(first)
    assert first.member == "b" and re.fullmatch("LB=[0-9a-f]{36}", cookie)
    assert server.member(b.address)["id"] not in cookie and 'no-cache="Set-Cookie"' in first.headers["Cache-Control"]

    server.patch(b.address, draining=True)
    server.reload("BalancerPersist On\n" + without_routes([c, b, a]))
    server.kill()
    server.start()
    assert server.served(4, cookie=f"x=1; {cookie}; y=2") == "bbbb" and cookie_of(server.get(cookie=cookie)) is None


def test_the_cookie_is_httponly_samesite_and_secure_as_fits(httpd, backends, directory):
    def attributes(response):
        morsel = http.cookies.SimpleCookie(response.headers["Set-Cookie"])["LB"]
        return morsel["path"], morsel["httponly"], morsel["samesite"], bool(morsel["secure"])

    conf = without_routes(backends("a"))
    plain = httpd(conf)
    secure = httpd(f"SSLEngine On\nSSLCertificateFile {certificate(directory)}\n{conf}", modules=["ssl"]).expect_log(
        "AH01906", "AH01909"
    )
    assert attributes(plain.get()) == ("/", True, "Lax", False)
    assert (
        attributes(secure.get(tls=True))
        == attributes(plain.get(headers={"X-Forwarded-Proto": "https"}))
        == ("/", True, "Lax", True)
    )


def test_servers_that_share_a_key_file_honour_each_others_cookies(httpd, backends, directory):
    members = backends("abc")
    (directory / "one").write_bytes(b"0123456789abcdef0123456789abcdef")
    (directory / "two").write_bytes(b"\xef\xbb\xbf0123456789abcdef0123456789abcdef\r\n")
    (directory / "one").chmod(0o600)
    one, two = (
        httpd(without_routes(order, f"affinitykeyfile={directory / name}"))
        for order, name in [(members, "one"), (members[::-1], "two")]
    )
    cookie = cookie_of(one.get())
    assert two.served(3, cookie=cookie) == "aaa"
    assert httpd(without_routes(members)).served(3, cookie=cookie) == "abc"


def test_a_forged_or_stale_cookie_is_replaced(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(without_routes([a, b, c])).expect_log(*FAILURES)
    cookie = cookie_of(server.get())
    flipped = [cookie[:at] + ("0" if cookie[at] != "0" else "1") + cookie[at + 1 :] for at in range(3, len(cookie))]
    for forged in [*flipped, "LB=", "LB=a", f"LB={HOST}", cookie[:-1], cookie + "0", "LB=" + "." * 5000]:
        assert cookie_of(server.get(cookie=forged)), forged

    a.stop()
    moved = server.get(cookie=cookie)
    assert moved.headers.get_all("Set-Cookie") == [moved.headers["Set-Cookie"]]
    assert server.served(3, cookie=cookie_of(moved)) == moved.member * 3
    server.call("DELETE", f"balancers/app/members/{moved.member == 'b' and b.address or c.address}")
    assert cookie_of(server.get(cookie=cookie_of(moved))) not in (None, cookie_of(moved))


def test_balancers_on_one_host_can_share_the_cookie_name(httpd, backends):
    server = httpd(without_routes(backends("ab"), name="api", path="/api/") + without_routes(backends("cd")))
    cookie = cookie_of(server.get("/", cookie=cookie_of(server.get("/api/"))))
    assert server.served(2, "/api/", cookie=cookie) + server.served(2, "/", cookie=cookie) == "aacc"


def test_the_applications_own_route_comes_before_the_cookie(httpd, backends):
    server = httpd(balancer(backends("ab"), "stickysession=ID", ballast="affinitycookie=LB"))
    assert server.served(2, cookie=f"{cookie_of(server.get())}; ID=x.b") == "bb"


@pytest.mark.parametrize("status, pinned", [(200, True), (404, True), (429, False), (500, False), (503, False)])
@pytest.mark.parametrize("protocol", ["http", "fcgi", "ajp"])
def test_a_failed_answer_sets_no_cookie(httpd, backends, protocol, status, pinned):
    server = httpd(without_routes(backends("ab", protocol), "retryon=429"), modules=["proxy_fcgi", "proxy_ajp"])
    response = server.request("POST", f"/?status={status}", b"x")
    assert (response.status, bool(cookie_of(response))) == (status, pinned)


def test_an_error_document_from_the_balancer_sets_no_cookie(httpd, backends):
    (a,) = backends("a")
    a.behaviour = lambda request: Reply(200 if request.target == "/sorry" else 503, b"sorry")
    response = httpd("ProxyErrorOverride On\nErrorDocument 503 /sorry\n" + without_routes([a])).get()
    assert (response.status, response.text, cookie_of(response)) == (503, "sorry", None)


def test_a_101_sets_the_cookie_beside_the_members_own(httpd, backends):
    a, b = backends("ab")
    head = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSet-Cookie: own=1\r\n\r\n"

    def switch(request):
        if "upgrade" in request.headers:
            request.peer.sendall(head)
            request.peer.recv(1)

    a.early = switch
    server = httpd(balancer([(a, "upgrade=websocket"), b], ballast="affinitycookie=LB"))
    with socket.create_connection((HOST, server.port), 20) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        response = net.read_raw(client)
    ours, own = response.headers.get_all("Set-Cookie")
    assert (response.status, own, response.headers["Upgrade"]) == (101, "own=1", "websocket")
    assert server.served(3, cookie=ours.partition(";")[0]) == "aaa"


@pytest.mark.parametrize("header", ["Header set", "Header always set"])
@pytest.mark.parametrize(
    "place",
    ["", "CacheQuickHandler Off\n", "CacheQuickHandler Off\nSetOutputFilter CACHE\n"],
    ids=["quick", "late", "first"],
)
def test_mod_cache_keeps_the_page_but_never_the_cookie(configured, backends, directory, header, place):
    a, b = backends("ab")
    a.answers(body=b"page", headers={"Cache-Control": "max-age=60"})
    (directory / "cache").mkdir()
    (directory / "cache").chmod(0o777)
    conf = f'{place}CacheRoot {directory}/cache\nCacheEnable disk /\n{header} Cache-Control "public, max-age=600"\n'
    server = configured(conf + without_routes([a, b]), modules=["cache", "cache_disk", "headers"]).start()
    first = server.get()
    assert cookie_of(first) and 'no-cache="Set-Cookie"' in ", ".join(first.headers.get_all("Cache-Control"))
    (stored,) = wait_for(lambda: list(directory.glob("cache/**/*.header")))
    second = server.get()
    assert (second.text, cookie_of(second), b.requests) == ("page", None, []) and b"LB=" not in stored.read_bytes()


def test_mod_headers_can_edit_the_cookie(httpd, backends):
    conf = 'Header always edit Set-Cookie ^(LB=.*) "$1; Domain=shop.example"\nHeader always add Set-Cookie own=1\n'
    cookies = httpd(conf + without_routes(backends("a")), modules=["headers"]).get().headers.get_all("Set-Cookie")
    ours, own = sorted(cookies)
    assert re.fullmatch("LB=.*; Domain=shop.example", ours) and own == "own=1"


def test_affinitysamesite_sets_the_attribute_and_none_implies_secure(httpd, backends):
    server = httpd(without_routes(backends("a"), "affinitysamesite=strict"))
    assert server.get().headers["Set-Cookie"].endswith("; SameSite=Strict")
    server.call("PATCH", "balancers/app", {"affinitysamesite": "None"})
    assert server.get().headers["Set-Cookie"].endswith("; SameSite=None; Secure")
    refusal = server.api("PATCH", "balancers/app", {"affinitysamesite": "Loose"})
    assert refusal.status == 422 and "Lax, Strict or None" in refusal.text
