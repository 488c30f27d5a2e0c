"""Input to the API, the form and ballastctl as people type and save it, and the manager's limits."""
import json
import socket
import urllib.parse

import bs4
import pytest

from rig.httpd import MANAGER, balancer

MEMBERS = "balancers/app/members"
A = f"{MEMBERS}/a"

# No ProxyPass leads to this balancer, so nothing is ever sent to its members.
WEB, SIX, LOCAL = "http://web.example/shop", "http://[2001:db8::a]:81", "unix:/run/App.sock|http://localhost"
CONF = f"""
<Proxy balancer://app>
BalancerMember {WEB} route=a status=+D
BalancerMember {SIX} route=b status=+D
BalancerMember {LOCAL} route=c status=+D
</Proxy>
"""
URLS = {
    WEB: ["HTTP://Web.Example/shop", "http://web.example:80/shop/", f' "{WEB}//"\r\n'],
    SIX: ["http://[2001:DB8::A]:81/", "http://[2001:0db8:0:0:0:0:0:a]:81"],
    LOCAL: ["UNIX:///run/App.sock|HTTP://localhost/"],
}
NAMES = {
    WEB: [" a ", "'a'", "a\r", "WEB.example", "web.example:80", "web.example:80/"],
    SIX: ["[2001:db8::a]:81", "[2001:DB8:0::A]:81"],
}
STRANGERS = ["A", "http://web.example/Shop", "http://web.example", "https://web.example/shop", "web.example:81"]
BALANCERS = ["APP", " app\r\n", '"app"', "app/", "balancer://app", "Balancer://App/", "\ufeffapp"]


def spellings(*tables):
    return [(url, name) for table in tables for url, names in table.items() for name in names]


@pytest.fixture
def site(ctl_site):
    return ctl_site(CONF)


def refusal(response, status):
    """The reason that the API, the page or a plain answer gives."""
    assert response.status == status, response
    kind = response.headers["Content-Type"]
    if "html" in kind:
        return bs4.BeautifulSoup(response.body, "lxml").find(role="alert").text
    return response.json()["detail"] if "json" in kind else response.text


def batch(site, **change):
    return site.api("POST", "batch", {"changes": [{"balancer": "app", **change}]})


def edited(site):
    """The URL of the member that the last event is about, and the new value."""
    event = site.events()[-1]
    return event["member"], event["new"]


# ---- Names ----


def test_a_balancer_is_found_however_its_name_is_typed(site, ctl):
    for number, name in enumerate(BALANCERS):
        assert batch(site, balancer=name, settings={"retrymax": number}).status == 200
        assert site.post_form({"b": name, "nonce": site.nonce(), "b_tmo": number}).status == 200
        found = json.loads(ctl("status --json", name).out)["settings"]
        assert (found["retrymax"], found["timeout"]) == (number, number)
    assert site.call("GET", "balancers/APP/?vhost=MAIN+") == site.call("GET", "balancers/app?vhost=")


def test_a_member_is_found_however_its_name_is_typed(site, ctl):
    for url, name in [*spellings(URLS, NAMES), (WEB, site.member("a")["id"].upper())]:
        assert batch(site, member=name, settings={"lbset": 1}).status == 200
        assert edited(site) == (url, "1")
        ctl("set app", name, "lbset=2")
        assert edited(site) == (url, "2")
    for url, name in spellings(NAMES):
        assert site.member(urllib.parse.quote(name, safe="[]:/"))["url"] == url
    for number, (url, name) in enumerate(spellings(URLS), 3):
        site.edit(w=name, w_ls=number)
        assert edited(site) == (url, str(number))


def test_a_name_that_differs_in_more_than_spelling_finds_no_member(site, ctl):
    for name in [*STRANGERS, "unix:/run/app.sock|http://localhost", "[2001:db8::b]:81", "[2001:db8::a]"]:
        assert "no member" in refusal(batch(site, member=name, settings={}), 404)
        assert "no such member" in refusal(site.form(w=name), 404)
        assert "no member" in ctl("enable app", name, code=1).err


def test_ipv6_without_brackets_is_told_to_have_them(site, ctl):
    bare = "2001:db8::a:81"
    for message in [
        refusal(site.api("GET", f"{MEMBERS}/{bare}"), 404),
        refusal(site.api("POST", MEMBERS, {"url": "http://::1:81"}), 422),
        refusal(site.form(w=f"http://{bare}"), 404),
        refusal(site.form(b_nwrkr=f"http://{bare}", b_wyes=1), 400),
        ctl(f"enable app {bare}", code=1).err,
        ctl(f"enable app http://{bare}", code=1).err,
        ctl(f"status --url http://::1:{site.port}{MANAGER}", code=2).err,
    ]:
        assert "goes in brackets" in message


def test_a_client_on_ipv6_loopback_may_add_a_member(httpd, ctl):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
        address = f"[::1]:{probe.getsockname()[1]}"
    server = httpd(f"Listen {address}\n{CONF}")
    ctl.aim(f"http://{address}")
    ctl("add app HTTP://[2001:DB8::B]:81 disabled=on")
    assert [(event["who"], event["member"]) for event in server.events()][0] == ("::1", "http://[2001:db8::b]:81")


# ---- Adding ----


def test_another_spelling_of_a_members_url_adds_no_second_member(site):
    for url, name in spellings(URLS):
        assert f"{url} is a member already" in refusal(site.api("POST", MEMBERS, {"url": name}), 409)
        assert "a member already" in refusal(site.form(b_nwrkr=name, b_wyes=1), 400)
    twice = [{"op": "add", "balancer": "app", "url": url} for url in ("http://[::1]:81", "http://[0::1]:81/")]
    assert "a member already" in refusal(site.api("POST", "batch", twice), 409)
    assert site.events() == []


def test_another_spelling_of_its_url_brings_a_configured_member_back(site):
    site.call("DELETE", f"{MEMBERS}/b")
    member = site.call("POST", MEMBERS, {"url": URLS[SIX][1]})
    assert (member["url"], member["added"], member["settings"]["route"]) == (SIX, False, "b")


@pytest.mark.parametrize("slash", ["", "/"], ids=["others have none", "others have one"])
def test_a_member_added_with_a_last_slash_is_asked_for_the_same_path_as_the_others(httpd, backends, slash):
    a, b = backends("ab")
    server = httpd(f"BalancerMember balancer://app {a.url}{slash}\nProxyPass / balancer://app/")
    server.call("POST", MEMBERS, {"url": f"{b.url}/"})
    assert server.served(2, "/page") == "ab"
    assert [backend.requests[0].target for backend in (a, b)] == [f"{slash}/page"] * 2


# ---- Keys and values ----


def test_spaces_and_quotes_around_a_value_are_not_part_of_it(site, ctl):
    for route in [" blue ", '"blue"', "'blue'", "blue\r\n", "\u00a0blue\t"]:
        for send in [
            lambda: site.patch(WEB.split("/")[2], route=route, loadfactor=route.replace("blue", "2.5")),
            lambda: site.edit(w=WEB, w_wr=route, w_lf=route.replace("blue", "2.5")),
            lambda: ctl(f"set app {WEB}", f"route={route}", "loadfactor=" + route.replace("blue", "2.5")),
        ]:
            send()
            assert site.member("blue")["settings"]["loadfactor"] == 2.5
            site.patch("blue", route=None, loadfactor=None)
    assert site.patch("a", route='"x" or "y"')["settings"]["route"] == '"x" or "y"'


def test_keys_and_words_ignore_case_but_may_not_come_twice(site):
    site.call("POST", f"{MEMBERS}?Force=True", {"URL": "http://new.example", " Disabled ": "YES"})
    change = {"Op": "SET", "Balancer": "app", "Member": "new.example", "Settings": {"LBSet": 3}}
    site.call("POST", "batch", {"Changes": [change]})
    assert edited(site) == ("http://new.example", "3")
    assert '"lbset" is there twice' in refusal(site.api("PATCH", A, {"lbset": 1, "LBSET": 2}), 400)


def test_a_key_that_would_have_no_effect_is_named(site, ctl):
    assert "go in the query" in refusal(site.api("POST", "batch", {"changes": [], "reason": "deploy"}), 422)
    assert '"draining" is none of' in refusal(batch(site, member="a", draining=True), 422)
    assert '"max_queue" is no setting' in ctl("set app max_queue=3", code=1).err


def test_a_decimal_comma_is_refused_not_misread(site, ctl):
    assert '"1,5"' in refusal(site.api("PATCH", A, {"loadfactor": "1,5"}), 422)
    assert "near '5'" in refusal(site.api("PATCH", A, b'{"loadfactor": 1,5}'), 400)
    assert '"1,5"' in refusal(site.form(w=WEB, w_lf="1,5"), 400)
    assert '"1,5s"' in ctl("set app a slowstart=1,5s", code=1).err
    assert '"1,5s"' in ctl("drain app a --idle 1,5s", code=2).err
    assert site.events() == []


# ---- Files and scripts ----


def test_a_form_is_read_as_people_save_it(site):
    form = f"w_ls=7&\r\n  b=app&\r\n  W={WEB}&\r\n  nonce={site.nonce()}\r\n"
    assert "UTF-8" in refusal(site.post_form(form.encode("utf-16")), 400)
    typed = {"Content-Type": "Application/X-WWW-Form-URLEncoded; charset=UTF-8"}
    assert site.post_form(form.encode("utf-8-sig"), typed).status == 200
    assert edited(site) == (WEB, "7")


def test_a_value_that_has_quotes_can_be_sent_back_as_it_was_read(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([(a, "route='a' redirect='b'")], "stickysession='S'")).expect_log("takes the quotes")
    before = server.balancer()
    assert server.member("'a'")["settings"]["route"] == "'a'"
    server.call("PATCH", "balancers/app", before["settings"])
    server.patch("'a'", **before["members"][0]["settings"])
    server.edit(a, w_wr="'a'", b_ss="'S'")
    assert server.balancer()["revision"] == before["revision"] and not server.events()

    assert server.patch("'a'", route="a")["overrides"]
    assert not server.patch("a", route="'a'")["overrides"]


def test_a_form_in_another_format_is_told_which_to_use(site):
    parts = '--x\r\nContent-Disposition: form-data; name="b"\r\n\r\napp\r\n--x--\r\n'
    for body, kind in [(parts, "multipart/form-data; boundary=x"), ('{"b": "app"}', "application/json")]:
        assert "must be URL-encoded" in refusal(site.post_form(body, {"Content-Type": kind}), 400)


def test_json_in_utf_16_is_told_to_be_utf_8(site):
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        assert "UTF-8" in refusal(site.api("PATCH", A, '{"lbset": 1}'.encode(encoding)), 400)


def test_ballastctl_reads_a_script_or_environment_file_from_windows(site, ctl):
    url = site.url + MANAGER
    for typed in [f"{url}/", f"{url}//\r", f' "{url}" ', f"\ufeff{url}", url.replace("http", "HTTP")]:
        assert "balancer://app" in ctl("status", BALLAST_URL=typed).out
        assert "balancer://app" in ctl("status --url", typed).out
    ctl("drain app a --timeout", "1M\r", "--reason", "new kernel\r", "--wait\r")
    assert site.events()[-1]["why"] == "new kernel"


# ---- Addresses ----


def test_a_slash_may_end_any_route(site):
    for route in ["balancers", "balancers/app", MEMBERS, A, "balancers/app/history", "events", "fields"]:
        assert site.api("GET", f"{route}/").status == 200
    assert site.api("POST", "batch/", []).status == 200


def test_an_address_that_is_nearly_right_says_what_is_wrong(site, ctl):
    for path, cure in [
        ("/api", "/api/v1/balancers"),
        ("/api/v1", "/api/v1/balancers"),
        ("/api/v2/balancers", "/api/v1/balancers"),
        ("/api/v1/balancers/balancer://app", "without balancer://"),
        (f"/api/v1/{MEMBERS}/{WEB}", "id, route or host:port"),
        ("/metrics/", "no slash"),
    ]:
        assert cure in refusal(site.get(MANAGER + path), 404)
    assert "without /api/v1" in ctl(f"status --url {site.url}{MANAGER}/api/v1/", code=3).err


# ---- Limits ----


def test_a_batch_may_have_ten_thousand_changes(site):
    change = {"balancer": "app", "member": "a", "settings": {"lbset": 1}}
    assert "at most 10000 changes" in refusal(site.api("POST", "batch", [change] * 10001), 413)
    assert site.events() == [] and site.api("POST", "batch", [change] * 10000).status == 200


def test_a_form_or_query_may_have_two_hundred_fields(site):
    fields = {"xml": 1, **{f"f{number}": "" for number in range(199)}}
    full = urllib.parse.urlencode(fields)
    assert site.post_form(full).status == site.get(f"{MANAGER}?{full}").status == 200
    assert "at most 200 fields" in refusal(site.post_form(f"{full}&more"), 400)
    for path in ("", "/metrics", "/api/v1/balancers"):
        assert "at most 200 fields" in refusal(site.get(f"{MANAGER}{path}?{full}&more"), 400)


def test_a_reason_is_kept_whole_or_refused(site, ctl):
    assert "at most 159 bytes" in ctl("drain app a --reason", "é" * 80, code=1).err
    assert "too long" in ctl("drain app a --reason", "x" * 9000, code=1).err
    ctl("drain app a --reason", "x" * 159)
    assert [event["why"] for event in site.events()] == ["x" * 159]


def test_a_members_url_and_its_parts_have_a_longest_length(site):
    for pattern, room, cause in [
        ("http://h/{}", 383 - len("http://h/"), "longer than 383 bytes"),
        ("http://{}", 255, "longer than 255 bytes"),
        ("unix:/{}|http://h", 95 - len("/"), "longer than 95 bytes"),
    ]:
        longest, longer = ({"url": pattern.format("x" * size), "disabled": True} for size in (room, room + 1))
        assert site.call("POST", MEMBERS, longest)["url"] == longest["url"]
        assert cause in refusal(site.api("POST", MEMBERS, longer), 422)


def test_a_members_setting_on_its_balancer_is_told_where_it_belongs(site):
    assert "a setting of each member" in refusal(site.api("PATCH", "balancers/app", {"maxbusy": 3}), 422)


def test_brackets_must_hold_an_ipv6_address(site):
    assert "no IPv6 address" in refusal(site.api("POST", MEMBERS, {"url": "http://[zz]:1"}), 422)


def test_a_name_longer_than_any_members_or_balancers_is_not_found(site):
    name = "x" * 100000
    assert len(refusal(batch(site, balancer=name, settings={}), 404)) < 400
    assert len(refusal(batch(site, member=name, settings={}), 404)) < 400


def test_4096_members_may_be_added_over_all_balancers(httpd, backends):
    server = httpd(CONF + balancer(backends("a"), name="other", path=None))
    changes = [{"op": "add", "balancer": "app", "url": f"http://h{number}.example"} for number in range(4097)]
    assert "4096 members" in refusal(server.api("POST", "batch", changes), 409)
    server.call("POST", "batch", changes[:4096])
    assert "4096 members" in refusal(server.api("POST", "balancers/other/members", {"url": "http://h"}), 409)
    server.call("DELETE", f"{MEMBERS}/h0.example")
    server.call("POST", "balancers/other/members", {"url": "http://h"})
