"""How the dashboard reaches the browser, and what confines it there."""
import re
import urllib.parse

import pytest
from browsers import address, labelled, row
from selenium.webdriver.common.keys import Keys

from rig.httpd import MANAGER, ROOT, balancer, load
from rig.net import HOST, free_port
from rig.programs import certificate

MARKUP = "<img/src=x><b>&amp;"


def can_edit(page, server, member):
    page.type(f"{row(member)} .factor input", "2", Keys.ENTER)
    page.sees(f"{row(member)} .factor", "configured 1")
    return server.member(member.name)["settings"]["loadfactor"] == 2


def assets_of(server):
    script = re.search(r'<script type="module" src="([^"]+)main\.js">', server.get(MANAGER).text)
    return urllib.parse.urljoin(MANAGER, script[1])


def test_assets_are_served_from_the_module_with_their_types_and_for_good(server):
    types = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".LICENSE": "text/plain"}
    assets = assets_of(server)
    files = [path for path in (ROOT / "htdocs").rglob("*") if path.suffix in types]
    assert files
    for path in files:
        response = server.get(assets + path.relative_to(ROOT / "htdocs").as_posix())
        assert response.body == path.read_bytes()
        assert response.headers.get_content_type() == types[path.suffix]
        assert "immutable" in response.headers["Cache-Control"]
    assert server.get(MANAGER).headers["Cache-Control"] == "no-store"


def test_another_versions_address_never_gets_this_versions_file(server):
    assets = assets_of(server)
    for path in [re.sub("[0-9a-f]{16}", "0" * 16, assets) + "main.js", assets + "absent.js", assets, assets[:-1]]:
        response = server.get(path)
        assert (response.status, response.headers["Cache-Control"]) == (404, "no-store")
    assert server.request("POST", assets + "main.js", b"").status == 405


def test_the_policy_stops_inline_scripts_and_markup_from_text(app, server):
    policy = server.get(MANAGER).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    app.expect_console("Trusted")
    for attempt in ["document.body.innerHTML = '<p>'", "document.createElement('script').text = '1'"]:
        assert app.run(f"try {{ {attempt} }} catch (error) {{ return error.name }}") == "TypeError"


def test_the_page_cannot_be_framed(page, httpd, members):
    server = httpd(balancer(members, path="/app"))
    (server.directory / "outer.html").write_text(
        f'<!DOCTYPE html><link rel="icon" href="data:,"><iframe src="{MANAGER}"></iframe>'
    )
    page.expect_console("frame-ancestors")
    page.driver.get(f"{server.url}/outer.html")
    assert page.run("return document.querySelector('iframe').contentDocument") is None
    assert server.get(MANAGER).headers["X-Frame-Options"] == "DENY"


@pytest.mark.firefox_too
def test_names_with_markup_are_shown_as_text(page, httpd, backends):
    (a,) = backends("a")
    name = "a<i>&b"
    server = httpd(f'<Proxy "balancer://{name}">\nBalancerMember "{a.url}/<u>" "route={MARKUP}"\n</Proxy>\n')
    change = {"balancer": name, "member": MARKUP, "settings": {"route": "plain"}}
    server.call("POST", "batch?" + urllib.parse.urlencode({"reason": MARKUP}), [change])
    page.open(server)
    page.click(".balancer h2 a", name)
    page.lists("h1", [name])
    page.sees("tbody .route", f"configured {MARKUP}")
    page.sees(".events li", f"route {MARKUP} → plain {MARKUP}")
    page.click("tbody .route button", "configured")
    page.until(lambda: page.value("tbody .route input") == MARKUP, "the configured route")
    assert not page.run("return document.querySelector('img, h1 i, .member u, .route b')")


@pytest.mark.parametrize("path", ["/ops/lb tools/", "/a:b", "/"])
def test_it_works_at_any_path(page, httpd, members, path):
    server = httpd(f'<Location "{path}">\nSetHandler balancer-manager\n</Location>\n' + balancer(members, path="/app"))
    page.visit(f"{server.url}{path}#balancer=app")
    assert can_edit(page, server, members[0])


def test_it_works_behind_a_tls_terminator_that_adds_a_prefix(page, httpd, members, directory):
    port = free_port()
    public = f"https://{HOST}:{port}"
    server = httpd(balancer(members) + f"<Location {MANAGER}>\nBallastManager origin={public}\n</Location>\n")
    front = httpd(
        f"""
        Listen {HOST}:{port} https
        <VirtualHost {HOST}:{port}>
            ServerName {HOST}
            SSLEngine On
            SSLCertificateFile {certificate(directory)}
            ProxyPass /inner/ {server.url}/
        </VirtualHost>
        """,
        loading=load("proxy"),
        modules=["ssl"],
    )
    front.expect_log(r"\[ssl:warn\]")
    page.visit(f"{public}/inner{MANAGER}#balancer=app")
    assert can_edit(page, server, members[0])


def test_it_works_behind_a_password_and_names_the_user(page, httpd, members, directory):
    users = directory / "users"
    users.write_text("ada:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n")
    guard = f"AuthType Basic\nAuthName ops\nAuthUserFile {users}\nRequire valid-user"
    server = httpd(
        balancer(members) + f"<Location {MANAGER}>\n{guard}\n</Location>\n",
        modules=["auth_basic", "authn_core", "authn_file", "authz_user"],
    )
    page.visit(f"http://ada:secret@{HOST}:{server.port}{MANAGER}#balancer=app")
    page.click(labelled(f"Drain {address(members[0])}"))
    page.sees(".events li", "was drained", "ada at")


def test_balancers_of_one_name_in_two_virtual_hosts_are_told_apart(page, httpd, backends):
    a, b = backends("ab")
    hosts = "".join(
        f"<VirtualHost {HOST}:{free_port()}>\nServerName {member.name}.example\n{balancer([member])}</VirtualHost>\n"
        for member in (a, b)
    )
    server = httpd(hosts + f"<Location {MANAGER}>\nBallastManager scope=all\n</Location>\n")
    page.open(server)
    page.click('.balancer h2 a[href*="b.example"]')
    page.type(f"{row(b)} .factor input", "2", Keys.ENTER)
    page.sees(f"{row(b)} .factor", "configured 1")
    listed = server.call("GET", "balancers")["balancers"]
    assert {each["members"][0]["url"]: each["members"][0]["settings"]["loadfactor"] for each in listed} == {
        a.url: 1,
        b.url: 2,
    }


def test_the_list_to_watch_has_history_and_leaves_out_repeated_settings(server):
    server.patch("c", loadfactor=2)
    (full,) = server.call("GET", "balancers")["balancers"]
    (brief,) = server.call("GET", "balancers?watch=5")["balancers"]
    assert [member["settings"] for member in brief["members"]] == [
        full["members"][0]["settings"],
        {"route": "b"},
        {"route": "c", "loadfactor": 2},
    ]
    assert brief["history"]["requests"] == [0] * 5
    for seconds in ["0", "301", "-1", "soon", ""]:
        response = server.get(f"{MANAGER}/api/v1/balancers?watch={seconds}")
        assert (response.status, response.json()["field"]) == (400, "watch")
