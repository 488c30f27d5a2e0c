"""Rollouts on one server and in a fleet. test/unit/test_rollouts.c measures the verdicts."""
import json
import time

import pytest

from rig.ctl import STICKY
from rig.etcd import frozen, settle
from rig.groups import ROLLOUT, STAFF, STAFF_RULE, grouped, rollout_of, start_rollout, verdict_of
from rig.httpd import MANAGER
from rig.net import Load, wait_for
from rig.programs import server_tls
from rig.waiting import Client

IDLE = "split=stable:100,canary:0"


@pytest.fixture
def members(backends):
    return backends("abc")


@pytest.fixture
def conf(members):
    return grouped({"stable": members[:2], "canary": members[2:]}, IDLE, STICKY, STAFF_RULE % "canary")


def split_of(server):
    return server.balancer()["settings"]["split"]


def steps_of(server):
    return [event for event in server.events() if event["what"] == "rollout"]


def test_a_good_version_is_promoted_step_by_step(httpd, conf, mpm):
    server = httpd(conf, mpm=mpm)
    started = start_rollout(server)
    assert (started["state"], started["step"], split_of(server)) == ("running", 1, "stable:75,canary:25")
    with Load(server.get) as traffic:
        verdict = verdict_of(server)
    assert (verdict["state"], verdict["share"], traffic.failures) == ("promoted", 100, [])
    assert verdict["canary"]["requests"] >= 100 and verdict["rest"]["p50"] > 0
    assert (split_of(server), server.served(3), server.served(1, cookie="S=x.a")) == ("stable:0,canary:100", "ccc", "a")
    assert [event["new"] for event in steps_of(server)] == ["canary at 25%", "canary at 50%", "canary promoted"]
    assert all("requests, 0 errors, median" in event["why"] for event in steps_of(server)[1:])
    assert 'group="canary",state="promoted"} 1' in server.get(f"{MANAGER}/metrics").text


@pytest.mark.parametrize("fault", ["500", "503", "reset", "dead", "cut"])
def test_a_version_that_always_fails_is_taken_back_at_once_with_its_sessions(httpd, conf, members, fault):
    server = httpd(conf).expect_log(".")
    canary = members[2]
    {
        "500": lambda: canary.answers(500),
        "503": lambda: canary.answers(503),
        "reset": canary.resets,
        "dead": canary.stop,
        "cut": lambda: canary.answers(200, b"x" * 100000, cut_short=lambda: None),
    }[fault]()
    start_rollout(server, [5, 100], "1h")
    with Load(server.get, pause=0) as traffic:
        verdict = verdict_of(server)
    assert verdict["state"] == "rolled-back" and "errors" in verdict["reason"] and verdict["canary"]["errors"] >= 3
    assert len(canary.requests) <= 50 and (fault in ("500", "cut") or not traffic.failures)
    assert split_of(server) == "stable:100,canary:0" and "c" not in server.served(4, cookie="S=x.c")


def test_a_slow_version_is_taken_back_and_staff_still_reach_it(httpd, conf, members):
    server = httpd(conf)
    members[2].answers(delay=0.1)
    start_rollout(server, [50, 100], "1h")
    with Load(server.get):
        verdict = verdict_of(server)
    assert (verdict["state"], verdict["reason"]) == ("rolled-back", "it is slower than the rest")
    assert verdict["canary"]["p50"] > 0.08 and server.served(1, headers=STAFF) == "c"
    server.call("PATCH", "balancers/app", {"split": "stable:0,canary:100"})
    server.call("PATCH", "balancers/app", {"split": "stable:100,canary:0"})
    assert server.served(1, cookie="S=x.c") == "c"


def test_a_version_that_hangs_gets_few_requests(httpd, conf, members):
    server = httpd(conf + "ProxyTimeout 2\n").expect_log(".")
    members[2].hangs()
    start_rollout(server, [50, 100], "1h")
    with Load(server.get, threads=24) as traffic:
        assert verdict_of(server)["state"] == "rolled-back"
    assert len(members[2].requests) <= 50 and not traffic.failures


def test_a_version_whose_pages_stall_midway_is_taken_back(httpd, conf, members):
    def stall(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nha\r\n")
        members[2].hold()
        raise EOFError

    server = httpd(conf + "ProxyTimeout 2\n").expect_log(".")
    members[2].behaviour = stall
    start_rollout(server, [50, 100])
    with Load(server.get, threads=24):
        assert verdict_of(server)["state"] == "rolled-back"
    assert len(members[2].requests) <= 50


def test_long_downloads_do_not_use_up_what_the_canary_is_allowed(httpd, conf, members, keep):
    def trickle(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        for _ in range(600):
            request.peer.sendall(b"x")
            time.sleep(0.1)
        raise EOFError

    server = httpd(conf).expect_log(".")
    members[2].behaviour = trickle
    start_rollout(server, [99, 100], "1h")
    wait_for(lambda: keep(Client(server, "/")) and len(members[2].requests) > 20)


def test_what_an_aborted_rollout_left_hanging_does_not_count_for_the_next(httpd, conf, members, keep):
    server = httpd(conf).expect_log(".")
    members[2].hangs()
    server.call("PATCH", "balancers/app", {"ejectafter": 0})
    start_rollout(server, [99, 100], "1h")
    wait_for(lambda: keep(Client(server, "/")) and members[2].held == 16)
    server.call("DELETE", ROLLOUT)
    members[2].behaviour = members[2].usual
    start_rollout(server, [99, 100], "1h")
    assert "c" in server.served(3)


def test_it_waits_for_traffic_and_does_not_count_staff(httpd, conf):
    server = httpd(conf)
    start_rollout(server, interval="100ms")
    server.served(8)
    server.served(150, headers=STAFF)
    wait_for(lambda: rollout_of(server)["elapsed"] > 0.6)
    rollout = rollout_of(server)
    assert (rollout["state"], rollout["step"], rollout["reason"]) == ("running", 1, "waiting for more requests")
    assert (rollout["canary"]["requests"], rollout["rest"]["requests"]) == (2, 6)


def test_it_neither_fails_nor_passes_while_the_whole_site_fails(httpd, conf, members):
    server = httpd(conf).expect_log(".")
    for member in members:
        member.answers(500)
    start_rollout(server)
    with Load(server.get) as traffic:
        traffic.more(1000)
    assert (rollout_of(server)["state"], rollout_of(server)["step"]) == ("running", 1)


def test_it_survives_a_reload_killed_children_and_a_restart(httpd, conf):
    server = httpd(conf + "BalancerPersist On\n").expect_log("AH10392")
    start_rollout(server)
    server.served(8)
    server.reload()
    assert rollout_of(server)["rest"]["requests"] == 6
    server.kill()
    server.start()
    server.kill_children()
    assert (rollout_of(server)["state"], split_of(server)) == ("running", "stable:75,canary:25")
    with Load(server.get):
        verdict = verdict_of(server)
    server.stop()
    assert verdict["state"] == "promoted" and rollout_of(server.start()) == verdict


def test_an_abort_closes_the_group_again(httpd, members):
    server = httpd(grouped({"": members[:2], "canary": members[2:]}, "closedgroups=canary", STICKY))
    start_rollout(server, interval="1h")
    assert split_of(server) == "*:75,canary:25" and server.served(4).count("c") == 1
    assert server.api("POST", ROLLOUT, {"group": "canary"}).status == 409
    aborted = server.call("DELETE", f"{ROLLOUT}?reason=doubts")
    assert aborted["state"] == "aborted" and aborted["reason"].endswith(": doubts") and aborted["rest"]["requests"] == 3
    assert server.balancer()["settings"]["closedgroups"] == "canary" and "c" not in server.served(4, cookie="S=x.c")
    assert server.api("DELETE", ROLLOUT).status == 409


@pytest.mark.parametrize("split, closed", [("*:100,canary:0", "canary"), (None, "canary"), ("*:90,canary:10", "")])
def test_an_operators_split_leaves_the_group_open_only_with_a_share(httpd, members, split, closed):
    server = httpd(grouped({"": members[:2], "canary": members[2:]}, "closedgroups=canary", STICKY))
    start_rollout(server, interval="1h")
    assert server.call("PATCH", "balancers/app", {"split": split})["settings"]["closedgroups"] == closed
    assert (server.served(1, cookie="S=x.c") == "c") == (not closed)


def test_a_group_that_was_taken_back_stays_closed_in_the_next_rollout(httpd, members):
    server = httpd(grouped({"stable": members[:1], "next": members[1:2], "canary": members[2:]}, IDLE, STICKY))
    start_rollout(server, interval="1h")
    server.call("DELETE", ROLLOUT)
    start_rollout(server, interval="1h", group="next")
    assert "c" not in server.served(4, cookie="S=x.c")


def test_a_group_that_the_configuration_has_opened_since_stays_open_in_the_next_rollout(httpd, conf):
    server = httpd(conf)
    start_rollout(server, interval="1h")
    server.call("DELETE", ROLLOUT)
    server.reload(conf.replace(IDLE, "split=canary:100"))
    start_rollout(server, interval="1h", group="stable")
    assert server.served(4).count("c") == 3


def test_a_reset_during_a_rollout_brings_back_all_closed_groups(httpd, members):
    server = httpd(grouped({"": members[:1], "old": members[1:2], "canary": members[2:]}, "closedgroups=canary,old"))
    start_rollout(server, interval="1h")
    server.call("PATCH", "balancers/app", {"split": None, "closedgroups": None})
    assert server.served(4) == "aaaa" and server.balancer()["overrides"] == {}


def test_an_abort_needs_no_member_in_the_other_groups(httpd, members):
    server = httpd(grouped({"x": members[:1], "y": members[1:2], "canary": members[2:]}, "split=x:75,y:25"))
    start_rollout(server, interval="1h")
    server.call("DELETE", "balancers/app/members/b")
    assert server.call("DELETE", ROLLOUT)["state"] == "aborted" and server.served(4) == "aaaa"


def test_an_operators_own_split_or_a_new_configured_one_ends_it(httpd, conf):
    server = httpd(conf)
    start_rollout(server, interval="1h")
    server.call("PATCH", "balancers/app", {"split": "stable:75, canary:25", "retrymax": 2})
    assert rollout_of(server)["state"] == "running"
    server.call("PATCH", "balancers/app", {"split": "stable:90,canary:10"})
    assert (rollout_of(server)["state"], split_of(server)) == ("aborted", "stable:90,canary:10")
    start_rollout(server, interval="1h")
    server.reload(conf.replace(IDLE, "split=stable:99,canary:1"))
    assert (verdict_of(server)["state"], split_of(server)) == ("aborted", "stable:99,canary:1")


def test_the_other_groups_keep_their_proportions(httpd, members):
    groups = {"x": members[:1], "y": members[1:2], "canary": members[2:]}
    server = httpd(grouped(groups, "split=x:75,y:25"))
    start_rollout(server, [0.5, 100], "1h")
    assert split_of(server) == "x:74.63,y:24.87,canary:0.5"
    server.call("DELETE", ROLLOUT)
    assert split_of(server) == "x:75,y:25,canary:0"


def test_a_wrong_rollout_is_refused_and_names_its_fault(httpd, conf):
    server = httpd(conf)
    for body, words in [
        ({"group": "canry"}, '"canry"'),
        ({"group": None}, "name of a group"),
        ({"steps": [25, 5]}, "step 5 is no larger"),
        ({"steps": [5, 150]}, '"150"'),
        ({"steps": [0, 100]}, '"0"'),
        ({"steps": [5, None]}, '"null"'),
        ({"steps": [100]}, "below 100"),
        ({"steps": []}, "at least one"),
        ({"steps": list(range(1, 40))}, "at most 20"),
        ({"interval": "soon"}, '"soon"'),
        ({"interval": 0}, "interval"),
        ({"step": [5]}, '"step"'),
    ]:
        response = server.api("POST", ROLLOUT, {"group": "canary", **body})
        assert response.status == 422 and words in response.json()["detail"], response
    assert server.balancer()["overrides"] == {} and "rollout" not in server.balancer()


def test_ballastctl_starts_awaits_and_aborts(ctl_site, ctl, conf, members):
    server = ctl_site(conf).expect_log(".")
    assert "no rollout" in ctl("rollout app", code=1).err
    assert '"x"' in ctl("rollout app canary --steps 5,x", code=1).err
    run = ctl.start("rollout app canary --wait").says("canary at 5%")
    assert "goes on in the server" in run.interrupt().ends(130).err
    assert "rollout of canary: running, step 1 of 3 (5%)" in ctl("status").out
    assert json.loads(ctl("rollout app --abort --json").out)["state"] == "aborted"
    with Load(server.get):
        members[2].answers(500)
        assert "not promoted" in ctl("rollout app canary --wait", code=8).err
        members[2].recovers()
        assert "promoted" in ctl("rollout app canary --steps 50,100 --interval 200ms --wait").out
    assert "BallastSet split=stable:0,canary:100" in ctl("export").out and "rollout" not in ctl("diff", code=7).out


def test_versions_that_have_gone_make_room_in_the_split(httpd, backends):
    a, b = backends("ab")
    server = httpd(grouped({"v0": [a], "v1": [b]}, "split=v0:100"))
    for number in range(1, 12):
        server.patch("ab"[number % 2], group=f"v{number}")
        start_rollout(server, [50, 100], group=f"v{number}")
        with Load(server.get, pause=0):
            assert verdict_of(server)["state"] == "promoted"
    assert split_of(server).endswith("v10:0,v11:100")


@pytest.mark.parametrize("mode", ["Off", "On"])
def test_handshakes_do_not_make_a_group_look_slow(httpd, backends, directory, mode):
    slow = server_tls(directory)
    slow.sni_callback = lambda *_: time.sleep(0.5)
    a, c = backends("ac", tls=slow)
    groups = {"stable": [a], "canary": [(c, "disablereuse=On")]}
    server = httpd("SSLProxyEngine On\n" + grouped(groups, f"{IDLE} async={mode}"), modules=["ssl"])
    start_rollout(server, [50, 100], "1h")
    assert server.served(10).count("c") == c.accepted == 5
    wait_for(lambda: rollout_of(server)["canary"]["requests"] == 5)
    assert 0 < rollout_of(server)["canary"]["p50"] < 0.25


def test_a_rollback_holds_on_a_server_with_another_configured_split(etcd, fleet, conf):
    urls = etcd().urls
    (one,), (two,) = fleet(urls, conf, "A"), fleet(urls, conf.replace(IDLE, "split=stable:50,canary:50"), "B")
    start_rollout(one, interval="1h")
    one.call("DELETE", ROLLOUT)
    settle(one, two)
    assert "c" not in two.served(10) + two.served(1, cookie="S=x.c")


def test_a_fleets_leader_judges_by_everyones_figures(etcd, fleet, conf):
    one, two, three = fleet(etcd().urls, conf, "ABC")
    assert start_rollout(one, [50, 100])["leader"] == "A"
    settle(one, two, three)
    two.served(40)
    three.served(20)
    wait_for(lambda: rollout_of(two)["canary"]["requests"] == 30 == rollout_of(one)["rest"]["requests"])
    assert two.api("DELETE", f"{ROLLOUT}?local=1").status == 409
    with Load(two.get):
        assert verdict_of(three)["state"] == "promoted"
    assert three.served(2) == "cc"


def test_figures_in_a_key_without_a_lease_do_not_count(etcd, fleet, conf):
    cluster = etcd()
    one, two = fleet(cluster.urls, conf, "AB")
    start_rollout(one, [50, 100], "1h")
    settle(one, two)
    two.served(20)
    wait_for(lambda: rollout_of(one)["canary"]["requests"] == 10 == rollout_of(one)["rest"]["requests"])
    report = cluster.ctl("get", "--prefix", "--print-value-only", "/ballast/shop/reports/B/").stdout
    assert json.loads(report)["rollouts"]
    cluster.put("/ballast/shop/reports/stray/1", report)
    two.served(2)
    wait_for(lambda: rollout_of(one)["canary"]["requests"] == 11)


@pytest.mark.parametrize("delay, verdict", [(0.1, "rolled-back"), (0, "promoted")])
def test_a_local_split_on_the_leader_leaves_the_others_a_judge(etcd, fleet, conf, members, delay, verdict):
    one, two = (server.expect_log(".") for server in fleet(etcd().urls, conf, "AB"))
    start_rollout(one, [50, 100])
    settle(one, two)
    one.call("PATCH", "balancers/app?local=1", {"split": "stable:100,canary:0"})
    members[2].answers(delay=delay)
    with Load(two.get):
        assert verdict_of(two)["state"] == verdict


def test_another_server_takes_over_from_a_leader_that_has_stopped(etcd, fleet, conf):
    one, two = fleet(etcd().urls, conf, "AB")
    start_rollout(one, [50, 100])
    settle(one, two)
    one.stop()
    with Load(two.get):
        verdict = verdict_of(two)
    assert (verdict["state"], verdict["leader"]) == ("promoted", "B")


def test_a_server_spares_its_clients_while_etcd_is_away_and_tells_the_fleet_later(etcd, fleet, conf, members):
    cluster = etcd()
    one, two = (server.expect_log(".") for server in fleet(cluster.urls, conf, "AB"))
    start_rollout(one, [25, 100], "1h")
    settle(one, two)
    members[2].answers(500)
    with frozen(*cluster.nodes):
        assert two.served(300).count("!") <= 20 and "!" not in two.served(20, cookie="S=x.c")
    assert verdict_of(one)["state"] == "rolled-back" and "!" not in one.served(20)
