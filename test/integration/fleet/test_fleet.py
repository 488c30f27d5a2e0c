"""Several servers that share their edits through a healthy etcd."""
import json
import os
import pathlib

import pytest

from rig.ctl import COUNTED, NOTE, STICKY, hold_request, holds, outlasts_polls
from rig.etcd import edits_of, fleet_line, settle, states_of
from rig.httpd import MANAGER, balancer, load
from rig.net import HOST, Load, free_port, later, wait_for
from rig.spawning import make_site, php_pool
from rig.waiting import UPGRADE, Client, streams

KEY = "/ballast/shop/balancers/main/app"


def become_alike(*servers, name="app"):
    wait_for(lambda: all(edits_of(server, name) == edits_of(servers[0], name) for server in servers), "all alike")
    return edits_of(servers[0], name)


def problems_of(server):
    settle(server)
    servers = server.call("GET", "fleet")["servers"]
    return {each["name"]: [one["detail"] for one in each["problems"]] for each in servers}


def test_a_single_server_shows_and_loads_nothing_of_fleets(httpd, backends):
    server = httpd(balancer(backends("a")))
    assert "fleet" not in server.get(f"{MANAGER}/metrics").text + json.dumps(server.balancer())
    assert server.api("GET", "fleet").status == 404
    assert "libcurl" not in pathlib.Path(f"/proc/{min(server.children)}/maps").read_text()
    server.call("PATCH", "balancers/app/members/a?local=1", {"loadfactor": 2})
    assert server.member("a")["overrides"] == {"loadfactor": {"configured": 1}}


def test_every_kind_of_edit_through_any_manager_reaches_all(etcd, fleet, backends, mpm):
    a, b, c, d = backends("abcd")
    servers = one, two, three = fleet(etcd().urls, balancer([a, b]), "ABC", mpm=mpm, sizing=None)
    one.call("POST", "balancers/app/members?reason=more", {"url": c.url, "route": "c"})
    two.patch("c", loadfactor=2)
    three.call("PATCH", "balancers/app", {"lbmethod": "bybusyness"})
    one.call("DELETE", "balancers/app/members/b")
    two.edit(a, w_status_D="1")
    members = {a.url: {"disabled": True}, c.url: {"route": "c", "loadfactor": 2}}
    assert become_alike(*servers) == ({"lbmethod": "bybusyness"}, members, [b.url])
    assert (
        three.served(3) == "ccc" and three.events()[0]["who"].endswith(" via A") and three.events()[0]["why"] == "more"
    )

    three.call("PUT", "balancers/app/members", {"members": [{"url": d.url, "route": "d", "lbset": 1}]})
    one.call("POST", "batch", [{"balancer": "app", "op": "add", "url": b.url}])
    assert sorted(become_alike(*servers)[1]) == sorted([a.url, b.url, d.url])
    assert two.member("d")["settings"]["lbset"] == 1
    two.call("POST", "balancers/app/reset", {})
    assert become_alike(*servers) == ({}, {a.url: {}, b.url: {}}, [])


def test_an_affinity_cookie_holds_on_every_server(etcd, fleet, backends):
    one, two = fleet(etcd().urls, balancer(backends("abc"), ballast="affinitycookie=pin"), "AB")
    one.get()
    first = one.get()
    assert two.served(6, cookie=first.headers["Set-Cookie"].partition(";")[0]) == first.member * 6


def test_racing_edits_cannot_take_out_the_last_member_and_a_stale_tag_is_refused(etcd, fleet, backends):
    servers = fleet(etcd().urls, balancer(backends("abc")), "ABC")
    for _ in range(5):
        races = [
            later(server.api, "PATCH", f"balancers/app/members/{name}", {"disabled": True})
            for server, name in zip(servers, "abc")
        ]
        assert sorted(race.result().status for race in races) == [200, 200, 409]
        tag = servers[1].api("GET", "balancers/app").headers["ETag"]
        servers[0].call("POST", "balancers/app/reset", {})
        assert servers[1].api("PATCH", "balancers/app", {"retrymax": 3}, {"If-Match": tag}).status == 412


def test_a_server_that_starts_or_returns_catches_up(etcd, fleet, backends):
    cluster, conf = etcd(), balancer(backends("abc"))
    one, two = fleet(cluster.urls, conf, "AB")
    one.patch("a", draining=True)
    become_alike(one, two)
    two.stop()
    assert states_of(one) == {"A": "current"}
    one.patch("a", draining=False)
    one.patch("b", disabled=True)
    (three,) = fleet(cluster.urls, conf, "C")
    settle(two.start())
    assert [holds(server) for server in (one, two, three)] == [["", "D", ""]] * 3


def test_edits_from_before_the_fleet_are_kept(etcd, httpd, backends):
    cluster, (a, b, c) = etcd(), backends("abc")
    one, two = (httpd(balancer([a, b]) + "BalancerPersist On\n") for _ in "AB")
    for server in one, two:
        server.patch("a", draining=True)
    two.patch("b", loadfactor=4)
    two.call("POST", "balancers/app/members", {"url": c.url})
    for server, name in [(one, "A"), (two, "B")]:
        server.name = name
        server.reload(fleet_line(cluster.urls, name) + server.conf)
        settle(server)
    members = two.balancer()["members"]
    assert [(each["overrides"], each.get("local")) for each in members] == [
        ({"draining": {"configured": False}}, None),
        ({"loadfactor": {"configured": 1, "local": True}}, None),
        ({}, True),
    ]
    one.patch("a", draining=False)
    wait_for(lambda: holds(two) == ["", "", ""])


def test_a_local_edit_stays_on_one_server_until_it_is_reset(etcd, fleet, backends, ctl):
    a, b, c, d = backends("abcd")
    one, two = fleet(etcd().urls, balancer([a, b, c]), "AB")
    ctl.aim(two.url)
    for words in ["drain app a", "remove app c", "enable app a --local", "restore app c --local"]:
        ctl(words)
    for words in ["remove app b", f"add app {d.url} route=d", "set app retrymax=3"]:
        ctl(f"{words} --local")
    two.edit(a, w_status_N="0", w_lf="2")
    one.call("PATCH", "balancers/app", {"retrymax": 5})
    local = ({"retrymax": 3}, {a.url: {"draining": False, "loadfactor": 2}})
    for _ in range(2):
        settle(one, two)
        assert edits_of(two) == (local[0], {**local[1], c.url: {}, d.url: {"route": "d"}}, [b.url])
        assert edits_of(one) == ({"retrymax": 5}, {a.url: {"draining": True, "loadfactor": 2}, b.url: {}}, [c.url])
        assert ctl("diff", code=7).out.count("on this server alone") == 6
        wait_for(lambda: [each["localedits"] for each in one.call("GET", "fleet")["servers"]] == [0, 6])
        two.stop()
        two.start()
    ctl.aim(one.url)
    assert "B, where a local edit keeps it in service" in ctl("drain app a --timeout 500ms", code=5).err
    ctl.aim(two.url)
    ctl("reset app a draining --local")
    assert holds(two)[0] == "N"
    ctl("reset app --all --local")
    assert edits_of(two) == edits_of(one) and edits_of(one)[0] == {"retrymax": 5}


def test_what_one_server_cannot_do_alone_is_refused(etcd, fleet, backends):
    a, b = backends("ab")
    (server,) = fleet(etcd().urls, balancer([a]), "A")
    server.call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    assert "Disable it here" in server.api("DELETE", "balancers/app/members/b?local=1").json()["detail"]
    assert server.api("PUT", "balancers/app/members?local=1", {"members": []}).status == 409
    assert server.api("PATCH", "balancers/app?local=maybe", {}).status == 400


def test_a_server_with_another_configuration_applies_what_it_can_and_says_the_rest(etcd, fleet, backends):
    cluster, (a, b, c) = etcd(), backends("abc")
    extra = balancer([a], name="extra", path="")
    (one,) = fleet(cluster.urls, balancer([a, b]) + extra, "A", modules=["proxy_ajp", "proxy_hcheck"])
    (two,) = fleet(cluster.urls, balancer([(a, "loadfactor=7"), c]).replace(f'{a.url}"', f'{a.url}/"'), "B")
    two.expect_log("is not applied")
    one.patch("a", loadfactor=2, draining=True, hcfails=3)
    one.patch("b", loadfactor=5)
    one.call("POST", "balancers/app/members", {"url": f"ajp://{HOST}:1"})
    two.patch("a", lbset=1)
    settle(one, two)
    assert edits_of(two)[1] == {f"{a.url}/": {"loadfactor": 2, "draining": True, "lbset": 1}, c.url: {}}
    kept = {a.url: {"loadfactor": 2, "draining": True, "hcfails": 3, "lbset": 1}, b.url: {"loadfactor": 5}}
    assert edits_of(one)[1] == {**kept, f"ajp://{HOST}:1": {}}
    wait_for(lambda: len(problems_of(one)["B"]) == 4)
    said = " ".join(problems_of(one)["B"])
    assert all(word in said for word in ["mod_proxy_ajp", "mod_proxy_hcheck", f"no member {b.url}", "no such balancer"])
    assert problems_of(one)["A"] == []


def test_an_override_outlasts_a_new_configured_value_and_goes_with_its_member(etcd, fleet, backends):
    cluster, (a, b) = etcd(), backends("ab")
    servers = fleet(cluster.urls, balancer([a, b]), "AB")
    servers[0].patch("a", loadfactor=2)
    servers[0].patch("b", draining=True)
    for server in servers:
        server.reload(server.line + balancer([(a, "loadfactor=3")]))
    assert become_alike(*servers)[1] == {a.url: {"loadfactor": 2}}
    wait_for(lambda: problems_of(servers[0]) == {"A": [], "B": []})

    def is_pruned():
        servers[1].patch("a", lbset=1)
        return b.url not in json.loads(cluster.get(KEY))["members"]

    wait_for(is_pruned)


def test_a_hold_that_only_one_server_has_configured_reaches_the_others(etcd, fleet, backends):
    cluster, (a, b) = etcd(), backends("ab")
    (one,) = fleet(cluster.urls, balancer([(a, "status=+D"), b]), "A")
    (two,) = fleet(cluster.urls, balancer([a, b]), "B")
    one.patch("a", disabled=True)
    wait_for(lambda: holds(two) == ["D", ""])


def test_an_added_member_that_all_have_come_to_configure_goes_with_its_line(etcd, fleet, backends):
    cluster, (a, b) = etcd(), backends("ab")
    servers = one, two = fleet(cluster.urls, balancer([a]), "AB")
    one.call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    for server in servers:
        server.reload(server.line + balancer([a, b]))

    def is_no_addition():
        one.patch("b", draining=True)
        return list(json.loads(cluster.get(KEY))["members"][b.url]) == ["overrides"]

    wait_for(is_no_addition)
    for server in servers:
        server.reload(server.line + balancer([a]))
    one.patch("a", loadfactor=2)
    assert list(become_alike(one, two)[1]) == [a.url]


def test_a_discovered_member_gets_its_edits_when_it_appears(etcd, fleet, backends, directory):
    a, b, c = backends("abc")
    conf = balancer([a]).replace("</Proxy>", "BallastDiscover file ../found-${NAME} refresh=100ms\n</Proxy>")
    (directory / "found-A").write_text(f"{b.url} route=b\n{c.url} route=c\n")
    (directory / "found-B").write_text(f"{a.url}\n")
    urls = etcd().urls
    one, two = (fleet(urls, f"Define NAME {name}\n{conf}", name)[0] for name in "AB")
    wait_for(lambda: len(one.balancer()["members"]) == 3)
    one.patch("b", disabled=True)
    one.call("DELETE", "balancers/app/members/c")
    settle(one, two)
    (directory / "found-B").write_text((directory / "found-A").read_text())
    assert become_alike(one, two) == ({}, {a.url: {}, b.url: {"disabled": True}}, [c.url])


def test_spawned_members_and_their_edits_stay_each_servers_own(etcd, fleet, directory):
    cluster = etcd()
    one, two = fleet(cluster.urls, load("proxy_fcgi") + php_pool(make_site(directory), "minprocs=1"), "AB")
    member = wait_for(lambda: one.balancer()["members"])[0]["id"]
    assert one.patch(member, loadfactor=3)["settings"]["loadfactor"] == 3
    two.call("PATCH", "balancers/app", {"retrymax": 2})
    settle(one, two)
    assert one.member(member)["settings"]["loadfactor"] == 3 and json.loads(cluster.get(KEY))["members"] == {}


def test_a_drain_waits_for_every_server_and_grace_closes_on_every_server(etcd, fleet, backends, ctl, keep):
    a, b = map(streams, backends("ab"))
    conf = balancer([(a, "upgrade=websocket"), b], STICKY) + COUNTED
    one, two = fleet(etcd().urls, conf, "AB")
    ctl.aim(one.url)
    answer = hold_request(two, a)
    run = ctl.start("drain app a --wait").says("1 in flight on B")
    assert outlasts_polls(one, run) and f"B: balancer://app {a.url}: draining, 1 in flight" in ctl("fleet").out
    a.release()
    run.ends()
    assert answer.result().status == 200
    with Load(lambda: two.get(cookie="S=x.a"), threads=1, pause=0.02):
        assert "no sticky request for 0s" in ctl("drain app a --idle 3s --timeout 5s", code=5).err
    client = keep(Client(two, "/socket", {**UPGRADE, "Cookie": "S=x.a"}))
    client.until(b"\r\n\r\n")
    ctl("drain app a --grace 200ms")
    assert client.rest() == b"" and two.member("a")["counters"]["failed"] == 0


def test_a_roll_stopped_through_one_server_resumes_through_another(etcd, fleet, backends, ctl):
    one, two = fleet(etcd().urls, balancer(backends("abc"), ballast="probe=/ probeinterval=50ms"), "AB")
    ctl.aim(one.url)
    ctl("roll app -- sh -c", '[ "$BALLAST_MEMBER_ROUTE" = a ]', code=6)
    ctl.aim(two.url)
    assert "stopped at b" in ctl("roll app", *NOTE, code=1).err
    ctl("roll app --resume", *NOTE)
    assert ctl.rolled == "bc" and not any(become_alike(one, two)[1].values())


def test_naming_two_servers_of_one_fleet_makes_the_edit_once(etcd, fleet, backends, ctl):
    one, two = fleet(etcd().urls, balancer(backends("ab")), "AB")
    for words in [f"add app http://{HOST}:1", "remove app b"]:
        ctl(f"--url {one.url}{MANAGER} --url {two.url}{MANAGER} {words}")
    assert len(become_alike(one, two)[2]) == 1


def test_naming_two_virtual_hosts_of_one_fleet_edits_both(etcd, fleet, backends, ctl):
    pool, ports = balancer(backends("ab")), [free_port(), free_port()]
    host = "Listen {0}:{1}\n<VirtualHost {0}:{1}>\nServerName s{1}.example\n{2}</VirtualHost>\n"
    hosts = [host.format(HOST, port, pool) for port in ports]
    fleet(etcd().urls, "".join(hosts) + balancer(backends("c"), name="other", path=""), "A")
    urls = [f"--url http://{HOST}:{port}{MANAGER}" for port in ports]
    ctl(f"{' '.join(urls)} drain app a")
    assert all("draining" in ctl(f"{url} status app").out for url in urls)


def test_ten_thousand_changes_apply_whole_and_too_much_is_refused_whole(etcd, fleet, backends):
    conf = balancer(backends("a")) + "".join(f"BalancerMember balancer://b{n} http://{HOST}:1\n" for n in range(101))
    one, two = fleet(etcd().urls, conf + "LogLevel error\n" + "LogLevel mpm_event:notice\n", "AB")
    urls = [f"http://{HOST}:{20000 + number}" for number in range(2500)]
    one.call("POST", "batch", [{"balancer": "app", "op": "add", "url": url} for url in urls])
    ids = [member["id"] for member in one.balancer()["members"][1:]]

    def batch(*settings):
        changes = [{"balancer": "app", "member": each, "settings": values} for values in settings for each in ids]
        return one.api("POST", "batch", json.dumps(changes, separators=(",", ":")).encode())

    assert batch({"lbset": 1}, {"maxbusy": 2}, {"draining": True}, {"loadfactor": 4}).status == 200
    wanted = become_alike(one, two)
    assert wanted[1][urls[-1]] == {"lbset": 1, "maxbusy": 2, "draining": True, "loadfactor": 4}
    refusal = batch({"probebody": "x" * 120, "probehost": "h" * 60 + ".h" * 80})
    assert refusal.status == 413 and "1024 KB" in refusal.text
    wide = [{"balancer": f"b{number}", "settings": {"retrymax": 2}} for number in range(101)]
    assert "at most 100 balancers" in one.api("POST", "batch", wide).text and edits_of(one) == wanted
    one.call("POST", "batch", wide[:100])
    wait_for(lambda: edits_of(two, "b99")[0])


def test_a_manager_sees_only_its_own_hosts_part_of_the_fleet(etcd, fleet, backends):
    (a,) = backends("a")
    hidden = balancer([a], STICKY, name="hidden")
    conf = f"<VirtualHost *:*>\nServerName {HOST}\n</VirtualHost>\n"
    conf += f"<VirtualHost *:*>\nServerName other\n{hidden}</VirtualHost>\n"
    (server,) = fleet(etcd().urls, balancer([a], path="") + conf, "A")
    other = {"Host": "other"}
    server.get(cookie="S=x.a", headers=other)
    server.call("PATCH", "balancers/hidden/members/a?force=1", {"draining": True}, headers=other)
    wait_for(lambda: server.call("GET", "fleet", headers=other)["servers"][0]["members"])
    assert "hidden" not in server.api("GET", "fleet").text


def test_root_has_no_connection_to_etcd_and_short_lived_children_do_not_matter(etcd, fleet, backends):
    one, two = fleet(etcd().urls, balancer(backends("ab")) + "MaxConnectionsPerChild 3\n", "AB")
    for weight in range(2, 8):
        one.patch("a", loadfactor=weight)
        become_alike(one, two)
    descriptors = pathlib.Path(f"/proc/{two.process.pid}/fd").iterdir()
    sockets = {os.readlink(each).removeprefix("socket:[").rstrip("]") for each in descriptors}
    rows = [line.split() for line in pathlib.Path("/proc/net/tcp").read_text().splitlines()[1:]]
    assert [row[3] for row in rows if row[9] in sockets] == ["0A"]


ETCD = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    "line, message",
    [
        (f"{ETCD}", "and then a name"),
        ("name=shop", "addresses of etcd"),
        ("etcd1:2379 name=shop", "not an address of etcd"),
        (f"{ETCD},{ETCD} name=shop", "Separate several with spaces"),
        (f"{ETCD}/v3 name=shop", "not an address of etcd"),
        ("http://me:hunter2@127.0.0.1:1 name=shop", "may not hold credentials"),
        (f"{ETCD} name=a/b", "name must be"),
        (f"{ETCD} name=shop server=", "server must be"),
        (f"{ETCD} name=shop password=hunter2", 'unknown key "password"'),
        (f"{ETCD} name=shop user=me", "go together"),
        (f"{ETCD} name=shop user=me passwordfile=missing", "cannot be read"),
        (f"{ETCD} name=shop user=me passwordfile=../wide", "must be UTF-8"),
        (f"{ETCD} name=shop ca=httpd.conf", "in PEM form"),
        (f"{ETCD} name=shop\nBallastFleet {ETCD} name=shop", "only once"),
        (f"{ETCD} name=shop\nBalancerPersist Off", "Remove one of the two"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(configured, backends, directory, line, message):
    (directory / "wide").write_text("secret", encoding="utf-16")
    done = configured(f"BallastFleet {line}\n" + balancer(backends("a"))).check()
    assert done.returncode and message in done.stdout and "hunter2" not in done.stdout


@pytest.mark.parametrize("undo", ["enable app a", "reset app a", "reset app --all"])
def test_an_edit_with_every_servers_url_ends_all_their_local_edits(etcd, fleet, backends, ctl, undo):
    servers = fleet(etcd().urls, balancer(backends("ab")), "AB")
    both = " ".join(f"--url {server.url}{MANAGER}" for server in servers)
    ctl(f"{both} --local disable app a")
    ctl(f"{both} {undo}")
    assert [holds(server) for server in servers] == [["", ""]] * 2


def test_a_second_url_of_the_fleet_does_not_repeat_the_edit(etcd, fleet, backends, ctl):
    (a, b), urls = backends("ab"), etcd().urls
    servers = fleet(urls, balancer([(a, "status=+D"), b]), "A") + fleet(urls, balancer([a, b]), "B")
    both = " ".join(f"--url {server.url}{MANAGER}" for server in servers)
    ctl(f"{both} enable app a")
    ctl(f"{both} set app a route=x")
    assert holds(servers[0]) == ["", ""]


def test_a_local_enable_keeps_no_later_drain_away(etcd, fleet, backends, ctl):
    one, two = fleet(etcd().urls, balancer(backends("ab")), "AB")
    ctl.aim(two.url)
    ctl("--local disable app a")
    for _ in range(2):
        ctl("--local enable app a")
    one.patch("a", draining=True)
    wait_for(lambda: holds(two) == ["N", ""])
