"""Members from files, and what the operator sees of a source."""
import json
import os
import subprocess

import pytest

from rig.dns import await_error, await_members, discovering, outlast_failures, replace, source, urls
from rig.httpd import MANAGER
from rig.net import HOST, Load, wait_for
from rig.programs import find

FAILING = 'discovery changed from "ok" to "failing"'
A, B, SIX = f"http://{HOST}:1", f"http://{HOST}:2", "http://[::1]:3"


@pytest.fixture
def listing(directory):
    return directory / "members"


@pytest.fixture
def site(httpd, listing):
    def start(content, settings="", more="", outside="", **options):
        conf = discovering(f"file {replace(listing, content)} refresh=100ms {settings}", more=more)
        server = httpd(conf + outside, **options).expect_log(FAILING)
        wait_for(lambda: source(server)["lastsuccess"] or source(server)["error"])
        return server

    return start


def routes(server):
    return {member["url"]: member["settings"]["route"] for member in server.balancer()["members"]}


GROUPS = [
    {"targets": [f"{HOST}:1", f"{HOST}:1"], "labels": {"route": "a b", "job": "web", "__meta_zone": "x", "ttl": "?"}},
    {"targets": [f"{HOST}:2", "[::1]:3"], "labels": None},
    {"targets": []},
]
LINES = f'{A} route="a b"\n{B}\n{SIX}\n'
CLEAN = {
    "plain": LINES,
    "no last line break": LINES.strip(),
    "mark and CRLF": "\ufeff" + LINES.replace("\n", "\r\n"),
    "CR": LINES.replace("\n", "\r"),
    "comments": f"# r\xe9sum\xe9 \"\n\n  {A}\t'route=a b' # it's one\n#{A}9\n \t\n{B} #\n{SIX}".encode("latin-1"),
    "duplicates": LINES + f"HTTP://{HOST}:2/\nhttp://[0:0::1]:3\n{A} ROUTE='a b'",
    "bare addresses": f"[::1]:3\n{HOST}:2\u00a0\n\"{HOST}:1\" route='a b'\n",
    "joined files": f'\ufeff{A} route="a b"\r\n\ufeff{B}\r\n{SIX}',
    "file_sd": json.dumps(GROUPS),
    "file_sd from Windows": "\ufeff\r\n" + json.dumps(GROUPS, indent=2).replace("\n", "\r\n"),
    "the API's JSON": json.dumps({"members": [{"url": A, "route": "a b"}, B, SIX]}),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_a_file_as_people_save_it_gives_the_clean_result(site, kind):
    server = site(CLEAN[kind])
    assert source(server)["error"] == "" and routes(server) == {A: "a b", B: "", SIX: ""}


def test_a_sockets_label_and_a_probes_punctuation_are_no_mistakes(site):
    server = site(f"unix:/run/app.sock|http://8.2\n{A} probebody=ok; probe=/?skip=db,group=x stopped=On")
    assert source(server)["error"] == "" and len(routes(server)) == 2


BROKEN = [
    (f"{B}\r\n\r\n{SIX} loadfactor=1,5\r\n", "Line 3: loadfactor must be"),
    (f"{B} weight=2", 'Line 1: "weight" is no setting'),
    (f"{B} timeout=2", 'Line 1: "timeout" is no setting of a member, but a connection parameter'),
    (f"{B} {SIX}", "Give each member a line of its own"),
    (f'#\n{B} route="b', "Line 2: A quote is never closed"),
    (f"{B} route=1\n{B} route=2", f"Line 2: {B} is listed twice"),
    (f"{B}\n::1:3", "Line 2"),
    ("null\n", 'Line 1: "null" is only a word'),
    ('["None"]', '"None" is only a word'),
    (f"http://user:hunter2@{HOST}:2", f'"http://...@{HOST}:2" cannot be a member: it may not hold a user name'),
    (f"{B}\n{HOST}:99999", "Line 2"),
    (f"{B}\nhttps://{HOST}", "mod_ssl"),
    (f"{B} hcmethod=GET", "Line 1: hcmethod needs mod_proxy_hcheck"),
    (f"{B}\n<html>\x1b[2J", "Line 2"),
    (f"{B}\n".encode("utf-16"), "Save the list as UTF-8"),
    ("- targets:\n  - a:1\n", "Line 1"),
    ('[\n{"targets": ["a:1",]}\n]', "line 2"),
    ('[{"targets": ["a:1"', "not valid JSON"),
    ('[\n{"targets": ["a:1"]},\n{"targets": ["b c"]}]', "Line 3"),
    ('[\n{"targets": ["a:1"], "labels": {"lbset": "x"}}]', "Line 2: Entry 1: lbset must be"),
    ('[\n{"targets": ["a:1"], "group": "next"}]', 'Line 2: Entry 1: Only "labels" may stand beside'),
    (f"{B} route=a,loadfactor=2", 'Only spaces separate settings, so route would be "a,loadfactor=2"'),
    (f"{B} route=a; loadfactor=2", "Only spaces separate settings"),
    (f"{B} route=a route=b", "Line 1: route is given twice"),
    (f"{B}\n127.0.0", 'Line 2: "127.0.0" is no whole address'),
    ('["http://127.0.0.256:1"]', "is no whole address"),
    (f"{HOST}:", "is no whole address"),
    ('[{"targets": "a:1"}]', '"targets" must be an array'),
    ('{"targets": ["a:1"]}', "must be an array"),
    ("".join(f"{HOST}:{n + 1}\n" for n in range(4097)), "It lists 4097 members, and there can be at most 4096"),
    ("#" * ((8 << 20) + 1), "larger than 8 MB"),
]


def test_a_broken_file_changes_nothing_and_names_its_fault(site, listing):
    server = site(A, "emptyhold=0")
    for content, error in BROKEN:
        replace(listing, content)
        await_error(server, error)
        assert urls(server) == [A], error
        replace(listing, A)
        wait_for(lambda: not source(server)["error"])


def test_a_file_that_cannot_be_read_changes_nothing(site, listing):
    server = site(A, "emptyhold=0")
    listing.chmod(0)
    await_error(server, "by httpd's User: Permission denied")
    listing.unlink()
    await_error(server, "No such file")
    os.mkfifo(listing)
    await_error(server, "not a regular file")
    assert urls(server) == [A]
    replace(listing, B)
    await_members(server, B)


@pytest.mark.parametrize("empty", ["", "# none\n", "[]"])
def test_an_empty_file_is_believed_only_after_emptyhold(site, listing, empty):
    server = site(A)
    replace(listing, empty)
    await_error(server, "It lists no members")
    outlast_failures(server)
    assert urls(server) == [A]
    server.reload(server.conf.replace("refresh=", "emptyhold=300ms refresh="))
    await_members(server)
    wait_for(lambda: not source(server)["error"])


def test_a_link_that_is_switched_is_followed(site, listing, directory):
    """As Kubernetes updates a ConfigMap."""
    server = site(A)
    (directory / "link").symlink_to(replace(directory / "second", B))
    (directory / "link").rename(listing)
    await_members(server, B)


def test_the_limit_over_all_sources_keeps_the_last_good_set(site, listing):
    server = site(A)
    server.call("PUT", "balancers/app/members", [f"{HOST}:{n}" for n in range(10, 4010)])
    replace(listing, "".join(f"{HOST}:{n}\n" for n in range(5000, 5100)))
    assert await_error(server, "At most 4096 members")["members"] == 1
    server.call("PUT", "balancers/app/members", [])
    wait_for(lambda: source(server)["members"] == 100)


def test_a_pool_of_the_largest_size_can_be_replaced_again_and_again_under_linger(site, listing):
    def pool(first):
        return "".join(f"{HOST}:{first + n}\n" for n in range(3000))

    def ports():
        return {
            int(member["url"].rpartition(":")[2])
            for member in server.get(f"{MANAGER}/api/v1/balancers/app").json()["members"]
        }

    server = site(pool(10000), "linger=2s")
    for first in (20000, 30000):
        replace(listing, pool(first))
        wait_for(lambda: first in ports())
    wait_for(lambda: ports() == set(range(30000, 33000)), timeout=60)


def test_a_slash_at_the_end_of_a_url_is_not_doubled(site, backends):
    (a,) = backends("a")
    assert site(f"{a.url}/").get("/x").status == 200 and a.requests[0].target == "/x"


@pytest.mark.parametrize("restart", [False, True])
def test_a_drain_outlasts_one_that_the_file_asks_for(site, listing, restart):
    server = site(f"{A} draining=On\n{B}", outside="BalancerPersist On")
    server.patch(f"{HOST}:1", draining=True)
    if restart:
        server.stop()
        server.start()
    replace(listing, f"{A}\n{B}\n{SIX}")
    await_members(server, A, B, SIX)
    assert server.member(f"{HOST}:1")["settings"]["draining"]


def test_settings_come_from_the_entry_the_line_and_the_defaults_in_that_order(site, listing):
    def settings(url):
        member = server.member(url.partition("//")[2])
        return [member["settings"][name] for name in ("loadfactor", "maxbusy", "retry")], member["connection"]

    defaults = "BallastMemberDefaults loadfactor=2 maxbusy=2 retry=2 timeout=2 ttl=2"
    server = site(f"{A} loadfactor=4\n{B}", "loadfactor=3 maxbusy=3 timeout=3", defaults)
    assert [settings(A), settings(B)] == [([n, 3, 2], {"timeout": 3, "ttl": 2}) for n in (4, 3)]
    listing.unlink()
    server.reload(server.conf.replace("=3", "=5"))
    assert [settings(A), settings(B)] == [([n, 5, 2], {"timeout": 5, "ttl": 2}) for n in (4, 5)]
    replace(listing, f"{A}\n{B}")
    wait_for(lambda: settings(A)[0] == [5, 5, 2])


def test_old_members_stay_until_a_replacement_has_passed_its_probe(site, listing, backends):
    a, b = backends("ab")
    server = site(a.url, "probe=/health probeinterval=100ms").expect_log("probing changed")
    wait_for(lambda: server.states() == ["up"])
    b.answers(503)
    with Load(lambda: server.request("POST", "/work")) as load:
        replace(listing, b.url)
        wait_for(lambda: len(b.requests) > 25)
        assert {request.target for request in b.requests} == {"/health"} and server.states() == ["up", "down"]
        b.recovers()
        await_members(server, b)
        load.more(20)
    assert not load.failures


@pytest.mark.parametrize("obstacle", ["a sibling is down", "the replacement drains"])
def test_the_last_working_member_waits_for_a_usable_replacement(site, listing, backends, obstacle):
    a, b = backends("ab")
    dead = f"{A} probe=none retry=60" if "sibling" in obstacle else ""
    server = site(f"{a.url}\n{dead}", "probe=/health probeinterval=100ms probedrain=429")
    server.expect_log("probing changed", r"proxy(_http)?:error", 'to "down"')
    wait_for(lambda: server.states()[0] == "up")
    wait_for(lambda: server.served(2) == "aa" and sorted(server.states()) == ["down"] * bool(dead) + ["up"])
    b.answers(503 if dead else 429)
    replace(listing, f"{b.url}\n{dead}")
    wait_for(lambda: len(b.requests) > 35)
    assert server.served(2) == "aa"
    b.recovers()
    wait_for(lambda: a.url not in urls(server))


def test_a_member_that_never_passed_its_probe_gets_no_request_after_a_restart(site, backends):
    a, b = backends("ab")
    b.answers(503)
    server = site(f"{a.url}\n{b.url}", "probe=/health probeinterval=2s", outside="BalancerPersist On")
    server.expect_log("probing changed")
    wait_for(lambda: server.states() == ["up", "down"])
    wait_for(lambda: (server.directory / "ballast/state.xml").read_text().count("untested") == 1)
    server.stop()
    assert server.start().served(6, "/work") == "aaaaaa" and "/work" not in [each.target for each in b.requests]


def test_a_stalled_disk_delays_no_change(configured, faults, listing):
    conf = discovering(f"file {replace(listing, A)} refresh=100ms") + "BalancerPersist On"
    server = faults.start(configured(conf))
    state = server.directory / "ballast/state.xml"
    wait_for(lambda: A in state.read_text())
    with faults.during("stall-fsync"):
        for url in (B, SIX):
            replace(listing, url)
            await_members(server, url)
            faults.wait_stalled()
    wait_for(lambda: SIX in state.read_text())


def test_metrics_and_ballastctl_show_a_source_and_its_error_as_text(site, listing, ctl):
    def metrics():
        page = server.get(f"{MANAGER}/metrics")
        assert subprocess.run([find("promtool"), "check", "metrics"], input=page.body).returncode == 0
        lines = [line for line in page.text.splitlines() if line.startswith("ballast_discovery_")]
        assert all(f'source="file",target="{listing}"' in line for line in lines)
        return {line.partition("{")[0].removeprefix("ballast_discovery_"): int(line.split()[-1]) for line in lines}

    server = site(f"{A}\n{B}")
    ctl.aim(server.url)
    good = metrics()
    assert good.pop("last_success_timestamp_seconds") > 1e9 and good == {
        "members": 2,
        "failing": 0,
        "failures_total": 0,
    }
    shown = ctl("status").out
    assert f"discovery file {listing}: 2 members, last success 2" in shown and "*" not in shown
    replace(listing, 'a\\"\x1b[2J')
    await_error(server, "Line 1")
    assert {"failing": 1, "error_info": 1, "members": 2}.items() <= metrics().items()
    shown = ctl("status").out + ctl("events").out
    assert "failing: Line 1" in shown and "discovery ok -> failing" in shown and "\x1b" not in shown


def test_without_discovery_nothing_shows(httpd):
    server = httpd(f"BalancerMember balancer://app {A}")
    assert "discovery" not in server.get(f"{MANAGER}/metrics").text + json.dumps(server.balancer())


@pytest.mark.parametrize(
    "line, error",
    [
        ("BallastDiscover", "takes dns URL, srv URL or file PATH"),
        ("BallastDiscover consul http://app.test", "takes dns URL"),
        ("BallastDiscover dns app.test:80", "must be scheme://name"),
        ("BallastDiscover dns http://127.0.0.1", "Use BalancerMember"),
        ("BallastDiscover dns http://a..test", "no name that DNS can have"),
        ("BallastDiscover dns http://app.test:70000", "port must be"),
        ("BallastDiscover srv http://_w._tcp.test:80", "SRV records give the port"),
        ("BallastDiscover dns ajp://app.test", "mod_proxy_ajp"),
        ("BallastDiscover dns https://app.test", "mod_ssl"),
        ("BallastDiscover dns http://app.test scheme=http", "only for a file"),
        ("BallastDiscover file members scheme=htp", '"htp" is unknown'),
        ("BallastDiscover file members refresh=0", "refresh must be"),
        ("BallastDiscover file members lingr=1", "refresh, hold, linger"),
        ("BallastDiscover file members timeout=0", "Timeout must be"),
        ("BallastDiscover file members\nBallastDiscover FILE ./members", "has this source already"),
        ("".join(f"BallastDiscover file {n}\n" for n in range(17)), "at most 16"),
        ("BallastMemberDefaults", "at least one key=value"),
        ("BallastMemberDefaults probe=health", "probe must be"),
        ("BallastMemberDefaults retrymax=2", "set with BallastSet"),
        ("</Proxy>\nBallastDiscover file members\n<Proxy *>", "belongs inside"),
        ("</Proxy>\nBallastResolver dns.test\n<Proxy *>", "is no IP address"),
        ("</Proxy>\nBallastResolver 127.0.0.1:65536\n<Proxy *>", "is no IP address"),
    ],
)
def test_a_mistake_in_a_line_fails_the_check_and_is_named(configured, line, error):
    checked = configured(discovering(more=line)).check()
    assert checked.returncode and error in checked.stdout and "line " in checked.stdout
