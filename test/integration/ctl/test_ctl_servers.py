"""ballastctl with several servers that share nothing, and rolls that stop and go on."""
import json

import pytest

from rig.ctl import COUNTED, FAILS_AT_B, NOTE, STICKY, hold_request, holds, outlasts_polls
from rig.etcd import Relay
from rig.httpd import MANAGER, balancer
from rig.net import HOST, Load, free_port


def urls(*servers):
    return " ".join(f"--url {server.url}{MANAGER}" for server in servers)


def test_a_rerun_refuses_a_stopped_roll_and_resume_finishes_it(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("abcd")) + "BalancerPersist On\n")
    server.patch("d", draining=True)
    assert "no unfinished roll" in ctl("roll app --resume --ready true", *NOTE, code=1).err
    assert "--resume" in ctl("roll app --ready true", *FAILS_AT_B, code=6).err
    server.stop()
    server.start()
    ctl("set app retrymax=3")
    ctl("reset app")
    assert "stopped at b" in ctl("roll app --ready true", *NOTE, code=1).err
    assert ctl.rolled == "ab" and holds(server) == ["", "ND", "", "N"]
    result = json.loads(ctl("roll app --resume --ready true --json", *NOTE).out)
    assert [len(result[key]) for key in ("earlier", "rolled", "skipped")] == [1, 2, 1]
    assert ctl.rolled == "abbc" and holds(server) == ["", "", "", "N"] and server.balancer()["overrides"] == {}


def test_a_roll_that_was_killed_or_timed_out_while_draining_resumes(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], STICKY))
    answer = hold_request(server, b)
    run = ctl.start("roll app --ready true", *NOTE).says("b: 1 in flight")
    assert "still running" in ctl("roll app --ready true", *NOTE, code=1).err
    run.process.kill()
    ctl("roll app --resume --ready true --timeout 300ms", *NOTE, code=5)
    b.release()
    assert "other 1 had had its turn" in ctl("roll app --resume --ready true", *NOTE).out
    assert ctl.rolled == "ab" and holds(server) == ["", ""] and answer.result().status == 200


def test_enabling_the_member_by_hand_makes_the_next_roll_start_over(ctl_site, backends, ctl):
    ctl_site(balancer(backends("abc")))
    ctl("roll app --ready true", *FAILS_AT_B, code=6)
    ctl("enable app b")
    assert "Rolled 3 of 3" in ctl("roll app --ready true", *NOTE).out and ctl.rolled == "ababc"


def test_the_mark_cannot_be_configured(configured, backends):
    assert "rolling is set by ballastctl" in configured(balancer(backends("a"), ballast="rolling=x")).check().stdout


@pytest.fixture
def pair(httpd, backends):
    members = backends("abc")
    return [httpd(balancer(members, STICKY) + COUNTED) for _ in "AB"], members


def test_every_edit_reaches_every_server(pair, ctl, directory):
    servers, _ = pair
    both = urls(*servers)
    (directory / "list").write_text(f"http://{HOST}:2 route=y\n")
    for words in [
        "set app a loadfactor=3",
        "disable app b",
        "remove app c",
        "sync app list",
        f"add app http://{HOST}:1",
    ]:
        assert ctl(f"{both} {words}").out.count("# http://") == 2
    results = [json.loads(line) for line in ctl(f"{both} diff --json", code=7).out.splitlines()]
    assert [result["url"] for result in results] == [server.url + MANAGER for server in servers]
    assert results[0]["result"] == results[1]["result"] and len(results[0]["result"]["differences"]) == 5
    ctl("reset app --all", BALLAST_URL=" ".join(server.url + MANAGER for server in servers))
    assert ctl(f"{both} diff").out == ""


def test_a_drain_waits_for_every_server(pair, ctl):
    servers, (a, *_) = pair
    answer = hold_request(servers[0], a)
    run = ctl.start(f"{urls(*servers)} drain app a --wait").says(f"1 in flight on {servers[0].url}")
    assert outlasts_polls(servers[1], run) and [holds(server)[0] for server in servers] == ["N", "N"]
    a.release()
    assert run.ends().out.count("draining, 0 in flight") == 2 and answer.result().status == 200


def test_no_post_through_either_server_reaches_a_member_during_its_restart(pair, ctl):
    servers, members = pair
    script = 'ballastctl --json status app >"$BALLAST_MEMBER_ROUTE.json"'
    held = hold_request(servers[1], members[1])
    with Load(lambda: servers[1].request("POST", "/?delay=0.02", b"x")) as load:
        run = ctl.start(f"{urls(*servers)} roll app -- sh -c", script).says("b: ")
        assert outlasts_polls(servers[0], run) and not (servers[0].directory.parent / "b.json").exists()
        members[1].release()
        run.ends()
    for index, name in enumerate("abc"):
        lines = (servers[0].directory.parent / f"{name}.json").read_text().splitlines()
        seen = [json.loads(line)["result"]["members"][index] for line in lines]
        assert [(each["settings"]["disabled"], each["counters"]["busy"]) for each in seen] == [(True, 0)] * 2
    assert not load.failures and held.result().status == 200


def test_a_roll_that_could_mark_only_one_server_resumes_where_that_one_is(httpd, backends, ctl):
    conf = balancer(backends("abc"))
    one, two = httpd(conf), httpd(conf)
    for server, name in [(one, "b"), (two, "a")]:
        server.call("PATCH", "balancers/app", {"rolling": server.member(name)["id"]})
    one.patch("b", draining=True)
    ctl(f"--url {one.url}{MANAGER} --url {two.url}{MANAGER} roll app --resume --ready true", *NOTE)
    assert ctl.rolled == "bc" and holds(one) == holds(two) == ["", "", ""]


def test_a_failure_says_exactly_which_servers_were_changed(httpd, backends, ctl, keep):
    members = backends("ab")
    first, second, third = (httpd(balancer(members)) for _ in range(3))
    nowhere = f"http://{HOST}:{free_port()}{MANAGER}"
    assert "Nothing was changed" in ctl(f"{urls(first)} --url {nowhere} disable app a", code=3).err
    shown = ctl(f"--url {nowhere} {urls(first)} status", code=3)
    assert members[0].url in shown.out and nowhere in shown.err and first.events() == []

    second.patch("b", disabled=True)
    refusal = ctl(f"{urls(first, second, third)} disable app a", code=1).err
    assert f"Changed: {first.url}{MANAGER}. Not changed: {second.url}{MANAGER} {third.url}{MANAGER}." in refusal
    assert [holds(server)[0] for server in (first, second, third)] == ["D", "", ""]

    relay = keep(Relay(third.port))
    relay.on_request = lambda data: "lose answer" * data.startswith(b"POST")
    lost = ctl(f"{urls(first, relay, second)} add app http://{HOST}:1", code=3).err
    assert f"Perhaps changed: {relay.url}{MANAGER}. Not changed: {second.url}{MANAGER}." in lost


def test_servers_that_disagree_about_the_members_are_refused(httpd, backends, ctl):
    a, b, c = backends("abc")
    servers = httpd(balancer([a, b])), httpd(balancer([(c, "route=a"), b]))
    assert "Name it by its URL" in ctl(f"{urls(*servers)} drain app a", code=1).err
    assert "has not" in ctl(f"{urls(*servers)} roll app --ready true", *NOTE, code=1).err
    assert [server.events() for server in servers] == [[], []]


@pytest.mark.parametrize("command", ["set app a disabled=On", "reset app a"])
def test_no_edit_goes_to_a_route_that_means_two_members(httpd, backends, ctl, command):
    servers = [httpd(balancer(backends("ab"))) for _ in range(2)]
    assert "Name it by its URL" in ctl(f"{urls(*servers)} {command}", code=1).err
    assert [holds(server) for server in servers] == [["", ""]] * 2
