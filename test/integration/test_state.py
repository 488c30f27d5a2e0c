"""What survives reloads, restarts and kills."""
import os
import pathlib
import shutil
import signal
import subprocess

import pytest

from rig import net
from rig.httpd import OUT, ROOT, SANITIZED, balancer, load, load_ballast, memory_of
from rig.net import HOST, Load, later, wait_for
from rig.programs import build_module
from rig.variants import build_variant

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
PERSIST = "BalancerPersist On\n"
FAILURES = ["proxy.*error", '"down"']
KILLS = ["killed successively"]


def restart(server, how, conf=None):
    if how in ("graceful", "hard"):
        server.reload(conf, hard=how == "hard")
        return
    server.kill() if how == "kill" else server.stop()
    server.configure(server.conf if conf is None else conf)
    server.start()


def edits_of(server, name="app"):
    """The overrides of the balancer, under "", and of each member, by URL."""
    found = server.balancer(name)
    return {
        item.get("url", ""): {key: item["settings"][key] for key in item["overrides"]}
        for item in [found, *found["members"]]
    }


def state_file(server):
    return server.directory / "ballast/state.xml"


# ---- Each of stock's faults, shown on stock and absent here ----


@pytest.fixture(params=[False, True], ids=["ours", "stock"])
def stock(request):
    return request.param


def test_a_log_rotation_does_not_enable_a_drained_member(httpd, backends, stock):
    a, b = backends("ab")
    server = httpd(balancer([a, b]), stock=stock)
    server.edit(a, w_status_N=1)
    server.reload()
    assert server.served(2) == ("ab" if stock else "bb")


def test_saved_state_does_not_override_a_later_edit_of_the_configuration(httpd, backends, stock):
    a, b = backends("ab")
    server = httpd(PERSIST + balancer([a, b]), stock=stock)
    server.reload(PERSIST + balancer([(a, "loadfactor=7"), b]))
    assert server.column("loadfactor")[0] == ("1.00" if stock else "7.00")


def test_dropping_one_member_keeps_the_edits_of_the_others(httpd, backends, stock):
    a, b, c = backends("abc")
    server = httpd(PERSIST + balancer([a, b, c]), stock=stock)
    server.edit(a, w_status_D=1)
    server.reload(PERSIST + balancer([a, b]))
    assert server.column("status")[0] == ("Init Ok " if stock else "Init Dis ")


def test_a_request_in_flight_during_a_reload_is_counted_until_it_ends(httpd, backends, stock):
    (a,) = backends("a")
    server = httpd(PERSIST + balancer([a]), stock=stock)
    old = server.children
    held = later(server.get, "/?hold=1")
    a.wait_held()
    server.reload(wait_for_old=False)
    wait_for(lambda: len(old & server.children) == 1)
    assert server.column("busy") == [1]
    a.release()
    assert held.result().status == 200
    wait_for(lambda: not old & server.children)
    assert server.column("busy") == [1 if stock else 0]


# ---- Reloads ----


@pytest.mark.parametrize("how", ["graceful", "hard"])
def test_everything_survives_a_restart(httpd, backends, how, mpm):
    a, b, c, d = backends("abcd")
    server = httpd(balancer([a, (b, "retry=600"), c]), mpm=mpm).expect_log(*FAILURES)
    b.stop()
    server.served(6)
    server.patch("a", loadfactor=0.5, draining=True)
    server.call("PATCH", "balancers/app", {"lbmethod": "bybusyness", "stickysession": "ID"})
    server.call("POST", "balancers/app/members", {"url": d.url, "route": "d"})
    server.call("DELETE", "balancers/app/members/c")
    wait_for(lambda: server.column("busy") == [0, 0, 0])
    before = server.balancer(), server.nonce(), server.events()

    restart(server, how)
    assert (server.balancer(), server.nonce(), server.events()) == before
    assert server.served(2) + server.served(2, cookie="ID=.a") == "ddaa"
    for kept in [
        f"{a.url} kept draining=On",
        "kept lbmethod=bybusyness",
        f"{d.url} kept its addition",
        f"{c.url} kept its removal",
    ]:
        assert len(server.log_lines(kept)) == 1


@pytest.mark.parametrize("how", ["graceful", "hard", "stop", "kill"])
def test_the_configuration_wins_for_the_value_that_it_changed_alone(httpd, backends, how):
    a, b, c, d = backends("abcd")
    server = httpd(PERSIST + balancer([a, b, c], "timeout=1"))
    server.patch("a", loadfactor=3, draining=True)
    server.patch("b", disabled=True)
    server.patch("c", lbset=2)
    server.call("PATCH", "balancers/app", {"timeout": 5, "nofailover": True})

    restart(server, how, PERSIST + balancer([d, c, (a, "loadfactor=2")], "timeout=2"))
    wanted = {"": {"nofailover": True}, d.url: {}, c.url: {"lbset": 2}, a.url: {"draining": True}}
    assert list(edits_of(server).items()) == list(wanted.items())
    assert server.member("a")["settings"]["loadfactor"] == 2
    assert server.log_lines(f'{a.url} loadfactor changed from "3" to "2" by configuration')

    restart(server, "kill", PERSIST + balancer([a, b, c], "timeout=1"))
    assert edits_of(server) == {"": {"nofailover": True}, a.url: {"draining": True}, b.url: {}, c.url: {"lbset": 2}}


def test_an_added_member_that_becomes_configured_keeps_its_place(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a]))
    server.call("POST", "balancers/app/members", {"url": b.url, "route": "x", "draining": True})
    server.reload(balancer([b, a]))
    assert edits_of(server)[b.url] == {"draining": True} and not server.member("b")["added"]
    server.reload(balancer([a]))
    assert server.column("name") == [a.url]


def test_a_removed_member_returns_with_its_configured_parameters(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "loadfactor=3 timeout=7"), b]))
    server.call("DELETE", "balancers/app/members/a")
    server.reload()
    assert server.call("POST", "balancers/app/members", {"url": a.url})["settings"]["loadfactor"] == 3
    assert server.served(4).count("a") == 3 and server.workers()[0]["timeout"] == "7"


def test_state_follows_its_virtual_host_when_they_are_reordered(httpd, backends):
    (a,) = backends("a")
    hosts = [
        f"<VirtualHost *:1>\nServerName {name}.example\n{balancer([a])}</VirtualHost>\n" for name in ("one", "two")
    ]
    server = httpd("BallastManager scope=all\n" + "".join(hosts))
    server.call("PATCH", "balancers/app/members/a?vhost=two.example", {"loadfactor": 9})
    server.reload("BallastManager scope=all\n" + "".join(reversed(hosts)))
    found = server.call("GET", "balancers")["balancers"]
    assert [(each["vhost"], each["members"][0]["settings"]["loadfactor"]) for each in found] == [
        ("two.example:1", 9),
        ("one.example:1", 1),
    ]


@pytest.mark.parametrize("address", [HOST, "127.0.0.2", "*"], ids=["same", "other", "any"])
def test_a_drain_survives_a_new_virtual_host_of_the_same_name(httpd, backends, address):
    first = f"<VirtualHost {HOST}:*>\nServerName shop\n{balancer(backends('ab'), path='/app')}</VirtualHost>\n"
    server = httpd(first)
    server.patch("a", draining=True)
    server.reload(first + f"<VirtualHost {address}:*>\nServerName shop\n</VirtualHost>\n")
    assert server.member("a")["settings"]["draining"]


def test_edits_that_were_dropped_do_not_return_with_persistence(httpd, backends):
    conf = balancer(backends("ab"))
    server = httpd(PERSIST + conf)
    server.patch("a", disabled=True)
    server.reload("BalancerPersist Off\n" + conf)
    restart(server, "stop", PERSIST + conf)
    assert server.served(2) == "ab" and "disabled" in state_file(server).with_suffix(".xml.unused").read_text()


@pytest.mark.parametrize("name", ["link", "link/"])
def test_a_state_directory_that_is_a_link_is_not_followed(httpd, backends, directory, name):
    target = directory / "elsewhere"
    target.mkdir()
    target.chmod(0o777)
    (directory / "link").symlink_to(target)
    server = httpd(f"{PERSIST}BallastStateDir {directory}/{name}\n" + balancer(backends("ab")))
    response = server.expect_log("is a link or a file", "not a link").api(
        "PATCH", "balancers/app/members/a", {"draining": True}
    )
    assert response.status == 507 and not list(target.iterdir())


def test_a_virtual_hosts_new_value_beats_an_override_too(httpd, backends):
    def conf(cookie):
        return (
            balancer(members)
            + f"<VirtualHost *:1>\nServerName v\nProxyPass /v balancer://app stickysession={cookie}\n</VirtualHost>"
        )

    members = backends("a")
    server = httpd(conf("ONE"))
    server.call("PATCH", "balancers/app", {"stickysession": "LIVE"})
    server.reload()
    assert edits_of(server)[""] == {"stickysession": "LIVE"}
    server.reload(conf("TWO"))
    assert edits_of(server)[""] == {}


@pytest.mark.parametrize(
    "check, state", [("hcmethod=GET hcuri=/a", "down"), ("hcmethod=GET hcuri=/b", "up"), ("", "up")]
)
def test_a_verdict_goes_when_its_check_is_changed_or_removed(httpd, backends, check, state):
    (a,) = backends("a")
    a.answers(500)
    server = httpd(balancer([(a, "hcmethod=GET hcuri=/a hcinterval=100ms")]), modules=["proxy_hcheck"]).expect_log(
        '"down"'
    )
    wait_for(lambda: server.states() == ["down"])
    server.reload(balancer([(a, f"{check} hcinterval=600")]), hard=True)
    assert server.states() == [state] and ("HcFl" in server.column("status")[0]) == (state == "down")


def test_an_explicit_persist_off_makes_a_reload_drop_every_edit(httpd, backends):
    a, b, c = backends("abc")
    server = httpd("BalancerPersist Off\n" + balancer([a, b]))
    server.patch("a", draining=True)
    server.call("POST", "balancers/app/members", {"url": c.url})
    server.call("DELETE", "balancers/app/members/b")
    server.reload()
    assert edits_of(server) == {"": {}, a.url: {}, b.url: {}} and server.served(4) == "abab"


def test_a_balancer_that_was_dropped_starts_afresh(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a]))
    server.patch("a", disabled=True)
    server.reload("")
    assert server.call("GET", "balancers") == {"balancers": []}
    server.reload(balancer([a]))
    assert server.served(1) == "a"


def test_state_is_carried_over_when_the_configuration_outgrows_the_scoreboard(httpd, backends):
    def segments():
        maps = pathlib.Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
        return {line.split()[4] for line in maps if "/dev/zero" in line}

    a, b, c = backends("abc")
    server = httpd(balancer([a, b]))
    server.patch("b", draining=True)
    server.call("POST", "balancers/app/members", {"url": c.url, "route": "c", "lbset": 1})
    held = [later(server.get, "/?hold=1") for _ in range(6)]
    a.wait_held(6)
    before, nonce, old_segments = edits_of(server), server.nonce(), segments()

    many = "".join(f"BalancerMember balancer://b{n // 12} http://m{n}.example\n" for n in range(5400))
    server.reload(many + balancer([a, b]), wait_for_old=False)
    wait_for(lambda: server.api("GET", "balancers/b449").status == 200)
    assert (edits_of(server), server.nonce(), server.member("a")["counters"]["busy"]) == (before, nonce, 6)
    a.release(5)
    wait_for(lambda: server.member("a")["counters"]["busy"] == 1)
    a.release()
    assert [call.result().status for call in held] == [200] * 6
    wait_for(lambda: server.member("a")["counters"]["busy"] == 0)
    assert server.served(2) == "aa" and server.member("a")["counters"]["elected"] == 8
    server.reload()
    assert len(segments()) == len(old_segments) and segments() != old_segments


def changed_tree(directory, name, old, new):
    """The source, with one change in a header of core."""
    tree = directory / "tree"
    for part in ("build", "htdocs", "include", "modules"):
        shutil.copytree(ROOT / part, tree / part)
    shutil.copy(ROOT / "Makefile", tree)
    header = tree / "modules/ballast/core" / name
    original = header.read_text()
    assert old in original
    header.write_text(original.replace(old, new))
    subprocess.run(["make", "-s", "out/made/checksum.h"], cwd=tree, check=True)
    return tree


@pytest.mark.parametrize(
    "name, old, new, differs",
    [
        ("scoreboard.h", "/* The scoreboard:", "void more(void);\n/* Our scoreboard:", False),
        ("scoreboard.h", "apr_uint32_t attempts, errors;", "apr_uint32_t errors, attempts;", True),
        ("scoreboard.h", "apr_uint32_t clear_fault;", "apr_int32_t clear_fault;", True),
        ("scoreboard.h", "{ BALLAST_NO_FAULT,", "{ BALLAST_NO_FAULT, BALLAST_NEW_FAULT,", True),
        ("fields.h", "BALLAST_ROUTE_SIZE 64", "BALLAST_ROUTE_SIZE 63", True),
    ],
)
def test_the_layout_is_derived_from_the_structures(directory, name, old, new, differs):
    checksum = (changed_tree(directory, name, old, new) / "out/made/checksum.h").read_text()
    assert (checksum != (OUT / "made/checksum.h").read_text()) == differs


def test_edits_are_carried_over_to_a_release_with_another_layout(httpd, backends, directory):
    (directory / "checksum.h").write_text("#define BALLAST_TYPES_CHECKSUM 1\n")
    other = build_variant(directory / "out", "httpd/layout.o", f"CPPFLAGS=-iquote {directory}")
    a, b, c = backends("abc")
    server = httpd(balancer([a, b]))
    server.patch("a", draining=True)
    server.call("POST", "balancers/app/members", {"url": c.url, "loadfactor": 2})
    before = edits_of(server), server.nonce()
    server.loading = load("proxy") + load_ballast(directory=other)
    server.reload(server.conf)
    assert (edits_of(server), server.nonce()) == before and server.log_lines("kept from the previous release")
    assert sorted(server.served(3)) == list("bcc")


def test_reloads_under_load_lose_no_request_and_no_count(httpd, backends, mpm):
    a, b = backends("ab")
    server = httpd(balancer([a, b]), mpm=mpm)
    with Load(server.get) as traffic:
        for _ in range(4):
            traffic.more(50)
            server.reload()
    assert traffic.failures == []
    wait_for(lambda: server.column("busy") == [0, 0])
    assert server.column("elected") == [len(a.requests), len(b.requests)] and len(a.requests) - len(b.requests) in (
        0,
        1,
    )


# ---- Killed children ----


def test_a_killed_childs_leases_come_back(httpd, backends, mpm):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="maxbusy=2 clientlimit=3 queuetimeout=60s"), mpm=mpm).expect_log(*KILLS)
    for _ in range(3):
        later(server.get, "/?hold=1")
    a.wait_held(2)
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    server.kill_children()
    assert wait_for(lambda: server.column("busy") == [0] and server.balancer())["counters"]["waiting"] == 0
    assert server.served(3) == "aaa"


def test_a_child_killed_while_it_holds_the_lock_wedges_nothing(httpd, backends, directory, mpm):
    a, b = backends("ab")
    module = build_module(directory, ROOT / "test/integration/modules/mod_faulty.c", f"-I{ROOT}/include")
    server = httpd(module + balancer([a, b], "lbmethod=faulty"), mpm=mpm).expect_log(*KILLS)
    with pytest.raises(ConnectionError):
        server.get("/?die")
    assert server.served(3) == "aaa"
    server.patch("a", disabled=True)
    assert server.served(1) == "b"
    wait_for(lambda: server.column("busy") == [0, 0])


def test_restarts_and_kills_leak_nothing(httpd, backends):
    def holdings():
        process = pathlib.Path(f"/proc/{server.process.pid}")
        shared = [line for line in (process / "maps").read_text().splitlines() if " rw-s " in line]
        files = sorted(path.name for path in server.directory.rglob("*"))
        return len(shared), len(list((process / "fd").iterdir())), files

    server = httpd(PERSIST + balancer(backends("ab"))).expect_log(*KILLS)
    server.reload()
    before = holdings()
    assert not [
        line
        for line in pathlib.Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
        if "SYSV" in line or "/dev/shm" in line
    ]
    for how in ["graceful", "hard", "graceful", "kill", "hard"]:
        server.patch("a", lbset=len(how))
        restart(server, how)
    assert holdings() == before


# ---- Members that come and go ----


def test_members_are_added_and_removed_under_load(httpd, backends, mpm):
    a, b, c = backends("abc")
    server = httpd(balancer([a], ballast="retryon=none"), mpm=mpm)
    with Load(lambda: server.request("POST", "/?delay=0.005", b"x"), threads=6) as traffic:
        for member in [b, c] * 8:
            seen = len(member.requests)
            server.call("POST", "balancers/app/members", {"url": member.url})
            wait_for(lambda: len(member.requests) > seen + 3)
            server.call("DELETE", f"balancers/app/members/{member.address}")
    assert traffic.failures == []
    wait_for(lambda: not b.connections and not c.connections, "their connections to be closed")


def test_removal_lets_requests_in_flight_finish(httpd, backends):
    a, b = backends("ab")
    status = "ProxyStatus On\n<Location /status>\nSetHandler server-status\n</Location>\nProxyPass /status !\n"
    server = httpd(
        status + balancer([a, b], "stickysession=ID") + "ProxyPassReverse / balancer://app/", modules=["status"]
    )
    held = later(server.get, f"/?hold=1&status=302&location={a.url}/next")
    a.wait_held()
    server.call("DELETE", "balancers/app/members/a")
    assert server.served(2, cookie="ID=x.a") == "bb" and server.column("name") == [b.url]
    a.release()
    assert held.result().headers["Location"] == f"{server.url}/next"
    wait_for(lambda: not a.connections and a.url not in server.get("/status?auto").text)


@pytest.mark.parametrize("modules", [[], ["proxy_hcheck"]], ids=["plain", "hcheck"])
def test_ten_thousand_cycles_exhaust_nothing(httpd, backends, modules):
    def cycle(numbers):
        headers = {"Content-Type": "application/json"}
        for number in numbers:
            body = b'{"url": "%s/%d", "route": "x"}' % (b.url.encode(), number)
            added = net.send(connection, "POST", "/balancer-manager/api/v1/balancers/app/members", body, headers)
            assert added.status == 201, added
            if number % 20 == 0:
                assert net.send(connection, "GET", "/?id=.x").member == "b"
            assert net.send(connection, "DELETE", added.headers["Location"]).status == 204
        wait_for(lambda: not b.connections)
        return sum(memory_of(child) for child in server.children)

    a, b = backends("ab")
    sizing = (
        "ServerLimit 1\nStartServers 1\nThreadsPerChild 4\nMaxRequestWorkers 4\nMinSpareThreads 1\nKeepAliveTimeout 60"
    )
    server = httpd(balancer([a], "stickysession=id"), modules=modules, sizing=sizing)
    connection = net.connect(server.port)
    warm = cycle(range(500))
    assert cycle(range(10000)) - warm < (6144 if SANITIZED else 3072)


# ---- The state file ----


def test_an_acknowledged_edit_survives_kill_9(httpd, backends, mpm):
    a, b, c = backends("abc")
    conf = f"{PERSIST}<VirtualHost *:*>\nServerName {HOST}\n{balancer([a, b])}</VirtualHost>"
    server = httpd(conf, mpm=mpm)
    server.call("POST", "balancers/app/members", {"url": c.url, "loadfactor": 0.01})
    server.call("DELETE", "balancers/app/members/b")
    server.edit(a, w_status_N=1, w_wr='<"&\u00e9>', b_lbm="least-load")
    before = edits_of(server), server.nonce()
    assert "changes will be persisted" in server.get("/balancer-manager").text
    restart(server, "kill")
    assert (edits_of(server), server.nonce()) == before and server.served(2) == "cc"
    assert state_file(server).stat().st_mode & 0o077 == 0


def test_without_persist_nothing_is_written_and_a_stop_forgets(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a]))
    server.patch("a", disabled=True)
    restart(server, "stop")
    assert server.served(1) == "a" and not state_file(server).parent.exists()


def test_the_file_is_synced_and_replaced_before_the_answer(configured, backends, directory):
    (a,) = backends("a")
    server = configured(f"{PERSIST}BallastStateDir {directory}/deep/state\n" + balancer([a]))
    trace = directory / "trace"
    server.wrapper = ["strace", "-f", "-y", "-qq", "-e", "trace=fsync,renameat,renameat2,writev", "-o", trace]
    server.start().patch("a", lbset=1)
    os.kill(int((server.directory / "httpd.pid").read_text()), signal.SIGTERM)
    server.process.wait(30)
    calls = [
        line.split(None, 1)[1] for line in trace.read_text().splitlines() if "state" in line or "HTTP/1.1 200" in line
    ]
    assert [call.partition("(")[0].rstrip("2") for call in calls[-4:]] == ["fsync", "renameat", "fsync", "writev"]
    assert "state.xml.new" in calls[-4] and "state.xml" not in calls[-2]


def test_an_edit_that_cannot_be_stored_is_refused(httpd, backends):
    a, b = backends("ab")
    server = httpd(PERSIST + balancer([a, b])).expect_log("cannot be written")
    stored = state_file(server).read_bytes()
    state_file(server).parent.chmod(0o500)
    answers = [server.api("PATCH", "balancers/app/members/a", {"draining": True}), server.form(a, w_status_N=1)]
    state_file(server).parent.chmod(0o700)
    assert all(answer.status == 507 and "BallastStateDir" in answer.text for answer in answers)
    assert server.served(2) == "ab" and not server.events() and state_file(server).read_bytes() == stored


V1 = (FIXTURES / "state-v1.xml").read_bytes()
V1_CONF = f"""{PERSIST}BallastManager scope=all
BalancerMember balancer://app http://app1.example:8080 route=a loadfactor=2
BalancerMember balancer://app http://app2.example:8080
BalancerMember balancer://app http://app3.example:8080
<VirtualHost *:80>
    ServerName www.example
    BallastSet queuetimeout=5s
</VirtualHost>
<VirtualHost *:443>
    ServerName shop.example
    BalancerInherit Off
    ProxyPassInherit Off
    BalancerMember balancer://app http://shop1.example
</VirtualHost>
"""


def start_with(configured, make_file):
    server = configured(V1_CONF)
    state_file(server).parent.mkdir()
    if os.geteuid() == 0:
        shutil.chown(state_file(server).parent, "nobody")
    make_file(state_file(server))
    return server.start()


@pytest.mark.parametrize(
    "content", [V1, b"\xef\xbb\xbf" + V1.replace(b"\n", b"\r\n")], ids=["as written", "from an editor"]
)
def test_a_version_1_file_opens_whole(configured, content):
    server = start_with(configured, lambda path: path.write_bytes(content))
    assert edits_of(server, "app?vhost=main") == {
        "": {"lbmethod": "bybusyness", "maxattempts": 4, "replaylimit": 1 << 20, "queuetimeout": 0.25},
        "http://app1.example:8080": {"route": "a & <b> \u00e9", "loadfactor": 0.25, "draining": True},
        "http://app3.example:8080": {},
        "unix:/run/app4.sock|http://app4": {"disabled": True, "maxbusy": 8},
    }
    assert edits_of(server, "app?vhost=shop.example") == {"": {}, "http://shop1.example": {"standby": True}}
    assert server.nonce() == "3f1c2a9e-7b44-4d0a-9c55-0e6d8b1a2f70"


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "not well-formed"),
        (V1[:700], "not well-formed"),
        (bytes(range(256)) * 40, "not well-formed"),
        (V1.replace(b'version="1">', b'version="2">'), "a newer release wrote it"),
        (V1.replace(b'value="0.25"', b'value="heavy"'), "line 10: <override>: loadfactor must be"),
        (V1.replace(b'name="standby"', b'name="sleepy"'), "no such setting"),
        (
            V1.replace(b"<ballast-state", b'<!DOCTYPE x [<!ENTITY e SYSTEM "file:///etc/passwd">]><ballast-state'),
            "without a DTD",
        ),
        (b"<html/>", "not a state file"),
    ],
    ids=["empty", "cut off", "garbage", "newer", "bad value", "unknown setting", "entities", "foreign"],
)
def test_a_damaged_or_newer_file_is_set_aside(configured, content, cause):
    def make(path):
        path.write_bytes(content)
        path.with_name("state.xml.rejected.1").write_text("an earlier one")

    server = start_with(configured, make).expect_log("are not restored")
    (line,) = server.log_lines("are not restored")
    assert cause in line and "is set aside as state.xml.rejected.2" in line
    assert not any(edits_of(server, "app?vhost=main").values())
    server.call("PATCH", "balancers/app?vhost=main", {"retrymax": 2})
    assert state_file(server).with_name("state.xml.rejected.2").read_bytes() == content
    assert state_file(server).with_name("state.xml.rejected.1").read_text() == "an earlier one"


@pytest.mark.parametrize("name", ["state.xml", "state.xml.new"])
def test_the_parent_follows_no_link_in_the_state_directory(configured, directory, name):
    (directory / "precious").write_bytes(V1)
    server = start_with(configured, lambda path: path.with_name(name).symlink_to(directory / "precious"))
    assert not any(edits_of(server.expect_log("are not restored"), "app?vhost=main").values())
    assert (directory / "precious").read_bytes() == V1


def test_stocks_persisted_files_get_a_warning(httpd, backends):
    server = httpd(PERSIST + balancer(backends("a")), stock=True)
    server.stop()
    server.loading = load("proxy") + load_ballast()
    server.configure(server.conf)
    assert server.start().log_lines("that mod_proxy_balancer persisted .* edits are not read")
