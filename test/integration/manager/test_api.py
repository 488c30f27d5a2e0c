"""The JSON API. The rig checks every response against docs/openapi.json."""
import base64
import hashlib
import json
import socket

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import MANAGER, balancer
from rig.net import HOST, later, wait_for

A = "balancers/app/members/a"
MEMBERS = "balancers/app/members"
REMOTE = {"X-Forwarded-For": "192.0.2.1"}
AUTH = ["auth_basic", "authn_core", "authn_file", "authz_user"]
ALICE = {"Authorization": "Basic " + base64.b64encode(b"alice:secret").decode()}


@pytest.fixture
def site(httpd, backends):
    server = httpd(balancer([(member, "loadfactor=2") for member in backends("ab")]))
    server.untouched = server.balancer()
    return server


@pytest.fixture
def guarded(httpd, backends, directory):
    """A manager whose <Location> has Basic authentication and the given rule."""

    def start(rule):
        (directory / "users").write_text("alice:{SHA}" + base64.b64encode(hashlib.sha1(b"secret").digest()).decode())
        section = (
            f"<Location {MANAGER}>\nAuthType Basic\nAuthName ops\nAuthUserFile {directory}/users\n{rule}\n</Location>\n"
        )
        return httpd(section + balancer(backends("ab")), modules=AUTH).expect_log("AH01630", "AH01617")

    return start


def refused(response, status, field=None, *words):
    assert response.status == status, response
    assert response.json().get("field") == field and all(word in response.json()["detail"] for word in words), response
    return True


def test_a_member_reads_as_designed_under_each_of_its_names(site):
    site.get()
    member = site.patch("a", loadfactor=3, slowstart="1.5s")
    assert (member["state"], member["reason"], member["share"]) == ("up", "", 0.6)
    assert {
        "route": "a",
        "loadfactor": 3,
        "lbset": 0,
        "draining": False,
        "slowstart": 1.5,
        "retry": "auto",
    }.items() <= member["settings"].items()
    assert member["overrides"] == {"loadfactor": {"configured": 2}, "slowstart": {"configured": 0}}
    assert member["counters"]["elected"] == 1
    for name in (member["id"], member["url"].removeprefix("http://"), "a/"):
        assert site.member(name)["url"] == member["url"]
    assert site.call("GET", MEMBERS)["members"] == site.call("GET", "balancers")["balancers"][0]["members"]


def test_null_or_the_configured_value_drops_an_override(site):
    site.patch("a", loadfactor=5, lbset=1, draining=True)
    assert list(site.patch("a", loadfactor=None, lbset=0)["overrides"]) == ["draining"]


def test_every_setting_can_be_sent_back_as_it_was_read(site):
    found = site.balancer()
    site.call("PATCH", "balancers/app", found["settings"])
    site.call("PATCH", A, found["members"][0]["settings"])
    assert site.balancer() == found and site.events() == []
    fields = site.call("GET", "fields")
    assert [field["name"] for field in fields["member"]] == list(found["members"][0]["settings"])


def test_a_one_percent_canary_is_one_edit(httpd, backends):
    server = httpd(balancer(backends("ab")))
    assert server.patch("b", loadfactor=0.01)["settings"]["loadfactor"] == 0.01
    assert server.served(202).count("b") == 2


@pytest.mark.parametrize(
    "body, status, field, words",
    [
        ({"loadfactor": 0}, 422, "loadfactor", "from 0.01 to 100"),
        ({"loadfactor": 1e300}, 422, "loadfactor", "from 0.01 to 100"),
        ({"loadfactor": "1,5"}, 422, "loadfactor", '"1,5"'),
        ({"loadfactor": True}, 422, "loadfactor", "a number"),
        ({"maxbusy": 1.5}, 422, "maxbusy", "a whole number"),
        ({"maxbusy": -1}, 422, "maxbusy", "from 0"),
        ({"disabled": 1}, 422, "disabled", "true or false"),
        ({"route": 7}, 422, "route", "a string"),
        ({"route": ["a"]}, 422, "route", "a string"),
        ({"route": "a\r\nb"}, 422, "route", "printable"),
        ({"slowstart": "soon"}, 422, "slowstart", "ms, s, m or h"),
        ({"hcmethod": "GET"}, 422, "hcmethod", "mod_proxy_hcheck"),
        ({"weight": 1}, 422, "weight", "loadfactor, lbset"),
        ({"state": "up"}, 422, "state", "no setting of a member"),
        (b"[]", 422, "settings", "JSON object"),
        (b'{"draining": true,}', 400, None, "line 1, column"),
        (b'{"lbset": 1, "lbset": 2}', 400, None, "duplicate"),
        (b"", 400, None, "not valid JSON"),
        ('{"lbset": 1}'.encode("utf-16"), 400, None, "UTF-8"),
        (b"[" * 100000, 400, None, "depth"),
    ],
)
def test_a_bad_change_names_the_field_and_applies_nothing(site, body, status, field, words):
    body = {"draining": True, **body} if isinstance(body, dict) else body
    assert refused(site.api("PATCH", A, body), status, field, words)
    assert site.balancer() == site.untouched


def test_json_is_read_as_people_save_it(site):
    body = b'\xef\xbb\xbf{\r\n  "LoadFactor": " 1.13 ",\r\n  "maxbusy": 4.0, "draining": "yes"\r\n}\r\n'
    settings = site.call("PATCH", A, body, headers={"Content-Type": "Application/JSON; charset=utf-8"})["settings"]
    assert (settings["loadfactor"], settings["maxbusy"], settings["draining"]) == (1.13, 4, True)


@pytest.mark.parametrize(
    "url, words",
    [("htp://h", '"htp"'),
     ("h:80", "scheme://host"),
     ("http://", "scheme://host"),
     ("http://h:99999", "port"),
     ("http://h/a b", "space"),
     ("http://h/?q", "query"),
     ("http://u:p@h", "password"),
     ("http://h/" + "x" * 400, "longer than"),
     ("unix:/" + "s" * 200 + "|http://h", "longer than 95 bytes"),
     (7, "needs a url")],
)  # fmt: skip
def test_a_bad_url_is_refused(site, url, words):
    assert refused(site.api("POST", MEMBERS, {"url": url}), 422, "url", words)


def test_an_added_member_is_enabled_and_found_at_its_location(site, backends):
    (c,) = backends("c")
    response = site.api("POST", MEMBERS, {"url": c.url.upper(), "loadfactor": 4})
    assert response.status == 201 and site.get(response.headers["Location"]).json()["url"] == c.url
    assert site.served(4).count("c") == 2
    assert refused(site.api("POST", MEMBERS, {"url": c.url}), 409, "url", "already")
    for url, name in [("http://[::1]:81", "[::1]:81"), ("http://h.example:80", "h.example:80")]:
        assert site.call("POST", MEMBERS, {"url": url, "disabled": True})["id"] == site.member(name)["id"]


def test_two_sockets_with_one_name_after_the_bar_stay_apart(site, keep, directory):
    for name in "xy":
        keep(Backend(name, socket_path=directory / name))
        site.call("POST", MEMBERS, {"url": f"unix:{directory}/{name}|http://localhost", "loadfactor": 2})
    assert site.served(4) == "abxy"


def test_unknown_and_ambiguous_names_are_told_apart(site):
    assert refused(site.api("GET", "balancers/nope"), 404, "balancer", "nope")
    assert refused(site.api("DELETE", f"{MEMBERS}/nope"), 404, "member", "nope")
    assert refused(site.api("GET", "nonsense"), 404)
    assert site.api("PUT", A, {}).headers["Allow"] == "GET, PATCH, DELETE"
    site.patch("b", route="a")
    assert refused(site.api("PATCH", A, {"draining": True}), 409, "member", "2 members")


def test_a_batch_is_applied_whole_or_not_at_all(site, backends):
    (c,) = backends("c")
    changes = [
        {"balancer": "app", "member": "a", "settings": {"draining": True}},
        {"op": "remove", "balancer": "app", "member": "b"},
        {"op": "add", "balancer": "app", "url": c.url, "settings": {"route": "c"}},
        {"op": "set", "balancer": "app", "settings": {"lbmethod": "bybusyness"}},
    ]
    for bad, status, field in [
        ({"balancer": "app", "settings": {"lbmethod": "fastest"}}, 422, "lbmethod"),
        ({"balancer": "app", "member": "b", "settings": {"lbset": 1}}, 404, "member"),
        ({"balancer": "app", "member": "a", "draining": True}, 422, "draining"),
        ({"op": "remove", "balancer": "app"}, 422, "op"),
        ({"balancer": "app", "member": "a", "revision": "1", "settings": {}}, 412, "If-Match"),
        ("drain", 422, "balancer"),
    ]:
        assert refused(site.api("POST", "batch", {"changes": [*changes, bad]}), status, field)
        assert site.balancer() == site.untouched and site.events() == []
    (after,) = site.call("POST", "batch", {"changes": changes})["balancers"]
    assert after["settings"]["lbmethod"] == "bybusyness" and site.served(2) == "cc"


def test_no_request_sees_half_of_a_batch(site):
    def swap(on, off):
        changes = [
            {"balancer": "app", "member": member, "settings": {"disabled": member == off}} for member in (off, on)
        ]
        site.call("POST", "batch", {"changes": changes})

    with net.Load(site.get, pause=0) as traffic:
        for _ in range(40):
            swap("a", "b")
            swap("b", "a")
    assert traffic.failures == []


@pytest.mark.parametrize(
    "read, method, route, body",
    [(A, "PATCH", A, {"lbset": 1}), (A, "DELETE", A, None), ("balancers/app", "PATCH", "balancers/app", {"timeout": 1}),
     (MEMBERS, "POST", MEMBERS, {"url": "http://h"}), ("balancers", "POST", "batch", {"changes": []})],
)  # fmt: skip
def test_if_match_guards_against_a_concurrent_edit(site, read, method, route, body):
    stale = site.api("GET", read).headers["ETag"]
    site.served(2)
    assert site.api("GET", read).headers["ETag"] == stale
    site.patch("a", loadfactor=5)
    assert refused(site.api(method, route, body, {"If-Match": stale}), 412, "If-Match")
    assert (
        site.api(method, route, body, {"If-Match": f"{stale}, W/{site.api('GET', read).headers['ETag']}"}).status < 300
    )


def test_of_simultaneous_edits_with_one_tag_just_one_wins(site):
    tag = site.api("GET", A).headers["ETag"]
    answers = [later(site.api, "PATCH", A, {"lbset": number}, {"If-Match": tag}) for number in range(1, 17)]
    assert sorted(answer.result().status for answer in answers) == [200] + [412] * 15


@pytest.mark.parametrize(
    "method, body",
    [("PATCH", {"draining": True}), ("PATCH", {"disabled": True}), ("PATCH", {"stopped": True}), ("DELETE", None)],
)
@pytest.mark.parametrize("other", ["disabled", "dead"])
def test_taking_out_the_last_usable_member_must_be_forced(httpd, backends, method, body, other):
    b, a = backends("ba")
    server = httpd(balancer([(b, "status=+D" if other == "disabled" else "retry=600"), a])).expect_log(
        "proxy.*error", '"down"'
    )
    b.stop()
    server.get()
    assert refused(server.api(method, A, body), 409, "force", "no usable member")
    assert server.served(1) == "a" and server.api(method, f"{A}?force=1", body).status < 300
    assert server.api("PATCH", f"{MEMBERS}/b", {"loadfactor": 2}).status == 200


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_a_body_over_a_megabyte_gets_413(site, framing):
    def padded(size):
        return b'{"lbset": 1}'.ljust(size)

    head = f"PATCH {MANAGER}/api/v1/{A} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    with socket.create_connection((HOST, site.port), 20) as client:
        if framing == "length":
            client.sendall(f"{head}Content-Length: {2**20 + 1}\r\n\r\n".encode())
        else:
            client.sendall(
                f"{head}Transfer-Encoding: chunked\r\n\r\n100001\r\n".encode() + padded(2**20 + 1) + b"\r\n"
            )
        assert refused(net.read_raw(client), 413, None, "1024 KB")
    assert site.balancer() == site.untouched and site.api("PATCH", A, padded(2**20)).status == 200


@pytest.mark.parametrize(
    "headers, status",
    [({"Content-Type": "text/plain"}, 415),
     ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
     ({"Content-Type": "application/jsonp"}, 415),
     ({"Origin": "http://evil.example"}, 403), ({"Origin": f"http://{HOST}:1"}, 403), ({"Origin": "null"}, 403)],
)  # fmt: skip
def test_a_write_that_another_site_could_forge_is_refused(site, headers, status):
    for method, route in [("PATCH", A), ("POST", MEMBERS), ("POST", "batch"), ("DELETE", A)]:
        assert refused(site.api(method, route, {"url": "http://h"}, headers), status, next(iter(headers)))
    assert site.balancer() == site.untouched


def test_the_managers_own_origin_is_accepted_behind_a_tls_terminator(site):
    assert site.api("PATCH", A, {"lbset": 1}, {"Origin": site.url}).status == 200
    assert site.api("PATCH", A, {"lbset": 2}, {"Origin": "https://ops.example", "Host": "ops.example"}).status == 200


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_an_anonymous_client_behind_a_proxy_may_edit_but_not_add_or_remove(site, header):
    headers = {header: "192.0.2.1"}
    removal = {"changes": [{"op": "remove", "balancer": "app", "member": "a"}]}
    for method, route, body in [
        ("POST", MEMBERS, {"url": "http://h"}),
        ("DELETE", A, None),
        ("POST", "batch", removal),
    ]:
        assert refused(site.api(method, route, body, headers), 403, None, "authenticated user", "loopback", "growth=")
    assert site.api("PATCH", A, {"draining": True}, headers).status == 200


def test_mod_remoteip_does_not_make_a_remote_client_look_local(httpd, backends):
    server = httpd("RemoteIPHeader X-Forwarded-For\n" + balancer(backends("ab")), modules=["remoteip"])
    assert server.api("DELETE", A, headers=REMOTE).status == 403


def test_growth_lets_an_anonymous_client_add_and_remove(httpd, backends):
    server = httpd(balancer(backends("ab"), "growth=1"))
    assert [server.api("POST", MEMBERS, {"url": f"http://{name}"}, REMOTE).status for name in "xy"] == [201, 409]
    assert server.api("DELETE", A, headers=REMOTE).status == 204


def test_basic_authentication_names_the_user_who_may_then_add(guarded):
    server = guarded("Require valid-user")
    assert server.api("GET", "balancers").status == server.get(f"{MANAGER}/metrics").status == 401
    url = f"http://{HOST}:1"
    assert server.api("POST", f"{MEMBERS}?reason=more+room", {"url": url}, {**ALICE, **REMOTE}).status == 201
    (event,) = server.call("GET", "events", headers=ALICE)["events"]
    assert (event["who"], event["what"], event["why"]) == ("alice at 127.0.0.1", "added", "more room")


@pytest.mark.parametrize("rule, status", [("Require valid-user", 401), ("Require all denied", 403)])
def test_an_old_limit_post_guards_every_write(guarded, rule, status):
    server = guarded(f"<Limit POST>\n{rule}\n</Limit>")
    for method, route in [("PATCH", A), ("DELETE", A), ("PATCH", "balancers/app"), ("POST", MEMBERS)]:
        response = server.api(method, route, {})
        assert response.status == status and ("WWW-Authenticate" in response.headers) == (status == 401)
    assert server.events() == []
    assert server.api("DELETE", A, headers={**ALICE, **REMOTE}).status == (204 if status == 401 else 403)


def test_a_read_only_manager_refuses_every_write_and_shows_no_form(httpd, backends):
    a, b = backends("ab")
    conf = "<Location /look>\nSetHandler balancer-manager\n</Location>\nProxyPass /look !\nBallastManager readonly=On\n"
    server = httpd(conf + f"<Location {MANAGER}>\nBallastManager ReadOnly=off\n</Location>\n" + balancer([a, b]))
    body, typed = json.dumps({"draining": True}), {"Content-Type": "application/json"}
    assert refused(server.request("PATCH", f"/look/api/v1/{A}", body, typed), 403, None, "read-only")
    form = f"b=app&w={a.url}&nonce={server.nonce()}&w_status_N=1"
    assert server.request("POST", "/look", form, {"Referer": server.url}).status == 403
    assert "<form" not in server.get(f"/look?{form}").text and server.served(2) == "ab"
    assert server.patch("a", draining=True)["overrides"]


def test_a_manager_sees_its_own_virtual_host_unless_scope_is_all(httpd, backends):
    a, b, c = backends("abc")
    hosts = {"one": balancer([a]), "two": balancer([b]), "admin": "BallastManager scope=all\n"}
    conf = "".join(
        f"<VirtualHost *:*>\nServerName {name}.example\n{body}</VirtualHost>\n" for name, body in hosts.items()
    )
    server = httpd(conf + balancer([c], name="common", path=None))
    one, admin = {"Host": "one.example"}, {"Host": "admin.example"}

    def seen(headers):
        return sorted(
            (each["vhost"], each["name"]) for each in server.call("GET", "balancers", headers=headers)["balancers"]
        )

    assert seen(one) == [("main", "common"), ("one.example:*", "app")]
    assert seen(admin) == [*seen(one), ("two.example:*", "app")]
    change = {"loadfactor": 3}
    assert refused(server.api("PATCH", f"{MEMBERS}/b?vhost=two.example", change, one), 404, "balancer")
    assert refused(server.api("PATCH", f"{MEMBERS}/b", change, admin), 409, "vhost", "one.example:*, two.example:*")
    server.call("PATCH", f"{MEMBERS}/b?vhost=two.example", change, headers=admin)
    assert [len(server.call("GET", "events", headers=headers)["events"]) for headers in (one, admin)] == [0, 1]
    assert server.call("GET", "events?vhost=one.example", headers=admin)["events"] == []
    assert "two.example" not in server.get(f"{MANAGER}/metrics", headers=one).text


@pytest.mark.parametrize("section", [f"Location {MANAGER}", "LocationMatch ^/lb"])
def test_opening_the_metrics_opens_nothing_else(httpd, backends, section):
    base = section.split()[1].lstrip("^")
    conf = f"<{section}>\nSetHandler balancer-manager\nRequire all denied\n</{section.split()[0]}>\n"
    conf += f"<Location {base}/metrics>\nRequire all granted\n</Location>\n"
    server = httpd(conf + balancer(backends("ab"), path="/app")).expect_log("AH01630")
    edit = json.dumps({"disabled": True}), {"Content-Type": "application/json"}
    assert server.get(f"{base}/metrics").status == 200
    assert server.request("PATCH", f"{base}/api/v1/{A}", *edit).status == 403
    assert server.request("PATCH", f"{base}/metrics/api/v1/{A}", *edit).status == 404
    assert server.get(f"{base}/metrics/").status == 404


def test_a_closed_api_has_no_other_address(httpd, backends):
    server = httpd(f"<Location {MANAGER}/api>\nRequire all denied\n</Location>\n" + balancer(backends("ab")))
    edit = json.dumps({"disabled": True}), {"Content-Type": "application/json"}
    server.request("PATCH", f"{MANAGER}/x/api/v1/{A}", *edit)
    assert server.served(2) == "ab"


def test_a_manager_of_all_hosts_knows_each_hosts_check_expressions(httpd, backends):
    site = "ProxyHCExpr fine {%{REQUEST_STATUS} =~ /^2/}\n" + balancer(backends("a"))
    conf = f"BallastManager scope=all\n<VirtualHost *:1>\nServerName shop.example\n{site}</VirtualHost>\n"
    server = httpd(conf, modules=["proxy_hcheck"])
    assert server.patch("a", hcexpr="fine")["settings"]["hcexpr"] == "fine"
    assert server.api("PATCH", "balancers/app/members/a", {"hcexpr": "absent"}).status == 422


def test_recheck_takes_a_member_down_until_its_check_passes(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "hcmethod=GET hcuri=/ hcinterval=100ms"), b]), modules=["proxy_hcheck"])
    server.expect_log('to "down"')
    a.hangs()
    a.wait_held()
    assert server.call("POST", "balancers/app/members/a/recheck", {})["state"] == "down"
    a.recovers()
    a.release()
    wait_for(lambda: server.states() == ["up", "up"])
    assert server.api("POST", "balancers/app/members/b/recheck", {}).status == 409


def test_a_member_shows_its_source(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a]))
    server.call("POST", "balancers/app/members", {"url": b.url})
    assert [member["source"] for member in server.balancer()["members"]] == ["config", "api"]
    server.reload(balancer([b]))
    assert [member["source"] for member in server.balancer()["members"]] == ["config"]
