"""The classic manager: the same page, forms and XML as mod_proxy_balancer's, without its faults."""
import re
import socket
import time
import urllib.parse

import bs4
import lxml.etree
import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import MANAGER, ROOT, balancer
from rig.net import HOST

MODULES = ["proxy_ajp", "proxy_hcheck"]
MARKUP = "<b a='\">&amp;"
EVERYTHING = (
    "redirect=b loadfactor=2.5 lbset=0 status=+I min=1 smax=3 max=7 ttl=30 timeout=20 "
    "acquire=900 retry=45 keepalive=On "
    "receivebuffersize=4096 iobuffersize=16384 disablereuse=Off connectiontimeout=700ms "
    "flushpackets=auto flushwait=20 ping=800ms"
)


def soup(response):
    assert response.status == 200, response
    return bs4.BeautifulSoup(response.body, "lxml")


def validate(server):
    schema = lxml.etree.XMLSchema(file=str(ROOT / "docs/status.xsd"))
    document = lxml.etree.fromstring(server.get(f"{MANAGER}?xml=1").body)
    schema.assertValid(document)
    return document


def state_of(server):
    """Everything that an edit can change, as both modules show it."""
    body = soup(server.get(MANAGER)).body
    return [[cell.text for index, cell in enumerate(row("td")) if index != 8] for row in body("tr")]


@pytest.fixture
def pair(httpd, backends, keep, directory):
    """Stock and ours, with one rich configuration."""

    def start(modules=MODULES):
        members = [
            (keep(Backend("a", "ajp")), EVERYTHING),
            (keep(Backend("b")), "status=+H"),
            keep(Backend("c", socket_path=directory / "c")),
        ]
        conf = "ProxyHCExpr fine {%{REQUEST_STATUS} =~ /^2/}\n" * ("proxy_hcheck" in modules)
        conf += balancer(
            members, "stickysession=A|b nofailover=On timeout=3 maxattempts=2 growth=2 nonce=fixed", path="/app/"
        )
        conf += balancer(backends("d"), "nonce=other", name="second", path="/second")
        return [httpd(conf, stock=stock, modules=modules) for stock in (True, False)], members[1][0]

    return start


@pytest.mark.parametrize("modules", [MODULES, MODULES[:1]], ids=["hcheck", "plain"])
def test_the_body_is_stocks_byte_for_byte(pair, modules):
    def body(server):
        server.served(3, "/app/", cookie="A=.b")
        net.wait_for(lambda: server.column("busy") == [0, 0, 0])
        text = server.get(MANAGER).text.partition("<body>")[2]
        text = re.sub(r"\[p[0-9a-f]+_", "[", text)
        return re.sub(r"(</td><td>\d+</td><td>\d+</td>)<td>-?\d+</td>", r"\1", text)  # sticky hits move stock's Load

    stock, ours = pair(modules)[0]
    assert body(ours) == body(stock)


@pytest.mark.parametrize("member", [False, True], ids=["balancer", "member"])
def test_the_forms_have_stocks_fields_and_values(pair, member):
    (stock, ours), b = pair()

    def fields(server):
        query = urllib.parse.urlencode({"b": "app", **({"w": b.url} if member else {}), "nonce": "fixed"})
        form = soup(server.get(f"{MANAGER}?{query}", headers={"Referer": server.url})).form
        inputs = [
            (tag.get("name"), tag["type"], tag.get("value", ""), tag.has_attr("checked")) for tag in form("input")
        ]
        return inputs, [
            (tag["name"], [option["value"] for option in tag("option", selected=True)]) for tag in form("select")
        ]

    assert fields(ours) == fields(stock) and len(fields(ours)[0]) >= 10


def test_the_xml_has_stocks_elements_in_stocks_order(pair):
    stock, ours = pair()[0]

    def elements(server):
        return [
            (node.tag, (node.text or "").strip("\n"))
            for node in server.xml().iter()
            if "apache.org" in node.tag and not len(node)
        ]

    assert elements(ours) == elements(stock)
    assert validate(ours).prefix == "httpd"


@pytest.mark.parametrize(
    "fields",
    [
        {
            "w_lf": "3.5",
            "w_ls": "2",
            "w_wr": "new",
            "w_rr": "a",
            **{f"w_status_{flag}": "1" for flag in "INDRSC"},
            "w_status_H": "0",
        },
        {"w_hm": "head", "w_he": "fine", "w_hi": "7000", "w_hp": "2", "w_hf": "3", "w_hu": "/hc?x=1"},
        {"w_hm": "TCP", "w_hi": "9s"},
        dict.fromkeys(
            ["w_lf", "w_ls", "w_wr", "w_rr", "w_status_H", "w_hm", "w_he", "w_hi", "w_hp", "w_hf", "w_hu"], ""
        ),
        {"b_lbm": "bytraffic", "b_tmo": "9", "b_max": "5", "b_sforce": "0", "b_ss": "NEW|new"},
        dict.fromkeys(["b_lbm", "b_tmo", "b_max", "b_sforce", "b_ss", "b_nwrkr"], ""),
        {"b_ss": "-"},
        {"b_nwrkr": "http://NEW.example:80/path", "b_wyes": "1"},
    ],
)
def test_a_form_changes_what_it_changes_on_stock(pair, fields):
    (stock, ours), b = pair()
    ours.expect_log('"down"')
    before = state_of(ours)
    for server in (stock, ours):
        server.edit(b if "w_" in str(fields) else None, **fields)
    assert state_of(ours) == state_of(stock) != before


def test_submitting_a_form_as_shown_overrides_nothing(pair):
    (_, ours), b = pair()
    for link in soup(ours.get(MANAGER))("a"):
        form = soup(ours.get(link["href"])).form
        fields = {
            tag["name"]: tag.get("value", "")
            for tag in form("input")
            if tag["type"] in ("text", "hidden") or tag.has_attr("checked")
        }
        fields.update(
            {tag["name"]: (tag.find("option", selected=True) or tag.option)["value"] for tag in form("select")}
        )
        assert form["action"] == MANAGER and ours.post_form(fields).status == 200
    assert ours.events() == []


def test_looking_needs_no_referer_logs_nothing_and_never_edits(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a]))
    log = server.log
    assert server.get(f"{MANAGER}?xml=1").headers["Content-Type"].startswith("text/xml")
    for address in (MANAGER, f"{MANAGER}/"):
        query = f"b=app&w={a.url}&nonce={server.nonce()}&w_status_D=1"
        assert soup(server.get(f"{address}?{query}", headers={"Referer": server.url})).form["action"] == address
    assert server.column("status") == ["Init Ok "] and server.log == log


@pytest.mark.parametrize(
    "fields, headers, status, cause",
    [
        ({"nonce": "stale"}, {}, 403, "nonce is missing or stale"),
        ({}, {"Referer": None}, 403, "needs a Referer or Origin"),
        ({}, {"Referer": "http://evil.example/"}, 403, "evil.example"),
        ({}, {"Origin": "http://evil.example"}, 403, "evil.example"),
        ({}, {"Referer": None, "Origin": "null"}, 403, "needs a Referer or Origin"),
        ({"b": "nope"}, {}, 404, "no such balancer"),
        ({"b": ""}, {}, 400, "needs a b field"),
        ({"w": "http://h/app/other"}, {}, 404, "no such member"),
        ({"w": ""}, {}, 400, "no w field"),
        ({"w_lf": "101"}, {}, 400, "from 1 to 100"),
        ({"w_lf": "0.5"}, {}, 400, "from 1 to 100"),
        ({"w_lf": "1,5"}, {}, 400, '"1,5"'),
        ({"w_ls": "-1"}, {}, 400, "from 0 to 99"),
        ({"w_status_D": "maybe"}, {}, 400, "On or Off"),
        ({"w_wr": "r" * 64}, {}, 400, "at most 63 bytes"),
        ({"w_wr": "line\nbreak"}, {}, 400, "printable"),
        ({"w_wr": b"\xff"}, {}, 400, "printable"),
        ({"w_wr": "nul\0"}, {}, 400, "NUL"),
        ({"w_hm": "PING"}, {}, 400, "one of NONE, TCP"),
        ({"w_he": "absent"}, {}, 400, "ProxyHCExpr"),
        ({"w_hi": "5"}, {}, 400, "from 100ms"),
        ({"w_hu": "/a HTTP/1.0"}, {}, 400, "without spaces"),
        ({"b_lbm": "fastest"}, {}, 400, "bybusyness"),
        ({"b_tmo": "7201"}, {}, 400, "to 2h"),
        ({"b_max": "100"}, {}, 400, "from 0 to 99"),
        ({"b_ss": "s" * 64}, {}, 400, "at most 63 bytes"),
        ({"b_nwrkr": "htp://h", "b_wyes": "1"}, {}, 400, 'the scheme "htp"'),
        ({"b_nwrkr": "fcgi://h", "b_wyes": "1"}, {}, 400, "mod_proxy_fcgi"),
        ({"b_nwrkr": "http://h/app", "b_wyes": "1"}, {}, 400, "a member already"),
        ({"b_nwrkr": "http://other"}, {}, 400, "Are you sure?"),
        ({"b_nwrkr": "http://other", "b_wyes": "1"}, {"X-Forwarded-For": "192.0.2.1"}, 403, "growth="),
        ({"padding": "x" * 65536}, {}, 413, "64 KB"),
    ],
)
def test_a_refused_form_says_why_and_changes_nothing(httpd, fields, headers, status, cause):
    server = httpd("BalancerMember balancer://app http://h/app route=kept", modules=MODULES)
    before = state_of(server)
    response = server.form(headers=headers, **{"w": "http://h/app", "w_status_N": 1, **fields})
    assert response.status == status
    assert cause in bs4.BeautifulSoup(response.body, "lxml").find(role="alert").text
    assert state_of(server) == before and server.events() == []


def test_growth_bounds_what_an_anonymous_remote_client_may_add(httpd, backends):
    server = httpd(balancer(backends("a"), "growth=1"))
    remote = {"X-Forwarded-For": "192.0.2.1"}
    answers = [server.form(headers=remote, b_nwrkr=f"http://{name}.example", b_wyes=1) for name in "bc"]
    assert [answer.status for answer in answers] == [200, 400] and "growth=" in answers[1].text


@pytest.mark.parametrize("framing", ["segments", "chunked"])
def test_a_form_that_arrives_in_pieces_applies_whole(httpd, backends, framing):
    (a,) = backends("a")
    server = httpd(balancer([a]))
    pieces = [f"b=app&w={a.url}&nonce={server.nonce()}&pad={'x' * 3000}&w_l".encode(), b"f=1.13&w_status_N=1\r\n"]
    length = f"Content-Length: {len(b''.join(pieces))}"
    if framing == "chunked":
        length, pieces = "Transfer-Encoding: chunked", [
            b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""]
        ]
    with socket.create_connection((HOST, server.port)) as client:
        client.sendall(f"POST {MANAGER} HTTP/1.1\r\nHost: {HOST}\r\nOrigin: {server.url}\r\n{length}\r\n\r\n".encode())
        for piece in pieces:
            time.sleep(0.1)  # so that httpd reads each piece by itself
            client.sendall(piece)
        assert net.read_raw(client).status == 200
    assert (server.column("loadfactor"), server.column("status")) == (["1.13"], ["Init Drn Ok "])


def test_edits_apply_under_nonce_none(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a], "nonce=None")).expect_log("nonce=None")
    assert server.post_form({"b": "app", "w": a.url, "w_status_D": 1}).status == 200
    assert server.column("status") == ["Init Dis "]


def test_origin_names_the_public_address_behind_another_proxy(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a]) + "BallastManager origin=https://ops.example")
    assert server.form(a, headers={"Referer": "https://ops.example/lb"}, w_lf=2).status == 200
    assert server.api("PATCH", "balancers/app", {}, {"Origin": "https://ops.example:443"}).status == 200


def test_enabling_a_member_clears_its_error(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "retry=600"), b])).expect_log("proxy.*error", '"down"')
    a.stop()
    server.get()
    a.start()
    assert server.column("status")[0] == "Init Err "
    server.edit(a, w_status_D=0)
    assert sorted(server.served(2)) == ["a", "b"]


@pytest.mark.parametrize("name", ["HTTP://H/a%20b+c", "http://h/a%2520b+c", "http://h/a%20b+c/"])
def test_a_member_is_found_however_a_script_encodes_its_name(httpd, name):
    server = httpd("BalancerMember balancer://app http://h/a%20b+c")
    for sent in (urllib.parse.quote_plus(name), name.replace("%", "%25")):
        assert server.post_form(f"b=APP&w={sent}&nonce={server.nonce()}&w_lf=2").status == 200


def test_users_text_stays_text_in_every_format(httpd):
    conf = "ProxyStatus On\n<Location /status>\nSetHandler server-status\n</Location>\n"
    conf += 'BalancerMember balancer://app "http://h/<i>&x" route=caf\udce9\nBalancerMember "balancer://<u>&" http://h'
    server = httpd(conf, modules=[*MODULES, "status"])
    assert server.column("route") == ["caf\ufffd"]
    server.edit(w="http://h/<i>&x", w_wr=MARKUP, w_rr="\u00e9", w_hu="/<b>", b_ss=MARKUP)

    links = soup(server.get(MANAGER))("a")
    pages = [soup(server.get(link["href"])) for link in links]
    pages.append(bs4.BeautifulSoup(server.form(w=MARKUP).body, "lxml"))
    assert all(not page.body(["b", "i", "u"]) for page in pages)
    assert [link.text for link in links] == ["balancer://app", "http://h/<i>&x", "balancer://<u>&", "http://h"]
    assert pages[1].find(id="w_wr")["value"] == MARKUP and pages[1].find(id="w_rr")["value"] == "\u00e9"
    assert (
        validate(server).findtext(".//{*}route") == server.member(server.column("id")[0])["settings"]["route"] == MARKUP
    )
    assert "<b a=" not in server.get("/status").text
    assert soup(server.get(f"{MANAGER}/%22%3E%3Cb%3E")).a["href"].startswith(f"{MANAGER}/%22%3e%3cb%3e?b=")


def test_other_methods_are_not_allowed(httpd):
    response = httpd().request("PUT", MANAGER, b"")
    assert response.status == 405 and "POST" in response.headers["Allow"]
