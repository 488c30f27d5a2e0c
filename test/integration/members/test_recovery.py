"""How members come back: trials, probes, and the end of a total outage."""
import time

import pytest

from rig.httpd import balancer
from rig.net import Load, later, wait_for
from rig.protocols import Reply


@pytest.fixture
def site(httpd):
    def start(members, settings="", ballast="", **options):
        server = httpd(balancer(members, settings, ballast=ballast), **options)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"', "request refused")

    return start


@pytest.mark.parametrize("parameters", ["", "retry=3600"])
def test_when_one_member_returns_from_a_total_outage_all_are_tried(site, backends, parameters):
    members = backends("abcd")
    server = site([(member, parameters) for member in members], ballast="ejecttime=1h")
    for member in members:
        member.stop()
    assert server.served(3) == "!!!" and server.states() == ["down"] * 4
    for member in members:
        member.start()
    assert set(server.served(6)) == set("abcd") and server.states() == ["up"] * 4


def test_sessions_go_home_at_once_when_a_total_outage_ends(site, backends):
    a, b = backends("ab")
    server = site([a, b], "stickysession=ID", "ejecttime=1h")
    for member in (a, b):
        member.stop()
    server.get()
    for member in (a, b):
        member.start()
    assert server.get(cookie="ID=x.a").member == "a"
    held = [later(server.get, "/?hold=1", cookie="ID=x.b") for _ in range(4)]
    b.wait_held(4)
    b.release()
    assert {request.result().member for request in held} == {"b"}


def test_the_return_of_one_member_among_healthy_ones_cuts_no_time_out_short(site, backends):
    a, b, c = backends("abc")
    server = site([(a, "retry=0"), (b, "retry=3600"), c])
    for member in (a, b):
        member.stop()
    server.served(3)
    for member in (a, b):
        member.start()
    assert set(server.served(8)) == set("ac")


@pytest.mark.parametrize("probe", ["/health", "tcp"])
def test_a_probe_that_began_after_a_failed_connect_restores_the_member(site, backends, probe):
    a, b = backends("ab")
    server = site([(a, f"retry=3600 probe={probe} probeinterval=200ms probefails=1000"), b])
    a.stop()
    assert server.served(2) == "bb" and server.states() == ["down", "up"]
    a.start()
    wait_for(lambda: server.states() == ["up", "up"])
    assert server.events()[-1]["why"] == "its probe passed"


def test_a_probe_that_began_before_the_fault_restores_nothing(site, backends):
    a, b = backends("ab")
    server = site([(a, "probe=/?hold=1 probeinterval=1h probetimeout=60s"), b], "failonstatus=500 stickysession=ID")
    a.wait_held()
    server.get("/?status=500", cookie="ID=x.a")
    a.release()
    wait_for(lambda: server.member("a")["counters"]["probespassed"])
    assert server.states()[0] == "down"


def test_a_probe_gets_an_ejected_member_its_trial_and_no_more(site, backends):
    a, b = backends("ab")
    a.answers(503)
    server = site([(a, "retry=3600 probe=tcp probeinterval=100ms"), b])
    wait_for(lambda: server.get() and server.states()[0] == "ejected")
    passed = server.member("a")["counters"]["probespassed"]
    wait_for(lambda: server.member("a")["counters"]["probespassed"] > passed + 2)
    assert server.states()[0] == "ejected"
    a.recovers()
    wait_for(lambda: server.get().member == "a")


def test_a_trial_that_is_a_long_poll_does_not_keep_other_requests_away(site, backends):
    a, b = backends("ab")
    server = site([a, b], "stickysession=ID", "ejecttime=1ms")
    a.stop()
    server.get()
    a.start()
    time.sleep(0.01)
    poll = later(server.get, "/?hold=1", cookie="ID=x.a")
    a.wait_held()
    wait_for(lambda: server.get().member == "a")
    assert a.held == 1 and server.states() == ["up", "up"]
    a.release()
    assert poll.result().member == "a"


def test_sessions_do_not_pile_up_behind_a_trial(site, backends):
    a, b = backends("ab")
    server = site([a, b], "stickysession=ID", "ejecttime=1ms")
    a.stop()
    server.get()
    a.hangs()
    a.start()
    with Load(lambda: server.get(cookie="ID=x.a"), threads=8) as traffic:
        traffic.more(100)
        assert 1 <= a.held <= 3
        a.recovers()
        a.release()
    assert traffic.failures == []


def test_a_retry_with_nowhere_else_to_go_is_the_trial_of_a_member_that_was_out(site, backends):
    a, b = backends("ab")
    server = site([a, b], ballast="ejecttime=1ms")
    a.stop()
    server.get()

    def give_way(request):
        a.start()
        time.sleep(0.1)
        return Reply(503)

    server.patch("b", loadfactor=100)
    b.behaviour = give_way
    assert server.get().member == "a"


def test_with_retry_0_no_session_leaves_a_member_that_is_back(site, backends):
    a, b = backends("ab")
    server = site([(a, "retry=0"), b], "stickysession=S")
    a.stop()
    assert server.served(2) == "bb"
    a.start()
    answers = [later(server.get, "/?hold=1", cookie="S=x.a") for _ in range(4)]
    wait_for(lambda: a.held + b.held == 4)
    a.release()
    b.release()
    assert [answer.result().member for answer in answers] == ["a"] * 4
