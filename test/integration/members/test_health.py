"""Taking members out on the evidence of their own traffic, and bringing them back."""
import itertools
import socket

import pytest

from rig.httpd import balancer
from rig.net import HOST, Load, later, wait_for
from rig.protocols import Reply


@pytest.fixture
def site(httpd):
    def start(members, settings="", ballast="", extra="", **options):
        server = httpd(extra + balancer(members, settings, ballast=ballast), **options)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"', "request refused")

    return start


def test_failures_in_a_row_eject_a_member_with_a_reason(site, backends, mpm):
    a, b = backends("ab")
    a.answers(503)
    server = site([a, b], ballast="ejecttime=1h", mpm=mpm)
    assert server.served(30) == "b" * 30
    member = server.member("a")
    assert (len(a.requests), member["state"]) == (5, "ejected")
    assert member["reason"] == "5 failures in a row, the last: it answered 503"
    assert server.column("status") == ["Init Err ", "Init Ok "]
    assert len(server.log_lines(f'{a.url} state changed from "up" to "ejected"')) == 1


def test_failed_posts_count_too(site, backends):
    a, b = backends("ab")
    a.resets()
    server = site([a, b], ballast="ejecttime=1h ejectafter=2")
    assert [server.request("POST", "/", b"x").status for _ in range(6)] == [502, 200, 502, 200, 200, 200]


def test_a_success_ends_the_row(site, backends):
    a, b = backends("ab")
    statuses = itertools.cycle([503, 503, 200])
    a.behaviour = lambda request: Reply(next(statuses))
    server = site([a, b], ballast="ejectafter=3")
    server.served(18)
    assert len(a.requests) >= 9 and server.states() == ["up", "up"]


def test_an_error_rate_far_above_the_others_ejects(site, backends):
    a, b, c = backends("abc")
    statuses = itertools.cycle([500, 200])
    a.behaviour = lambda request: Reply(next(statuses))
    server = site([a, b, c], ballast="ejecttime=1h")
    server.served(150)
    assert server.states() == ["ejected", "up", "up"]
    assert "far above the other members" in server.member("a")["reason"]


def test_an_error_rate_that_all_members_share_ejects_none(site, backends):
    server = site(backends("abc"))
    server.served(150, "/?status=500")
    assert server.states() == ["up"] * 3 and not server.events()


def test_a_request_that_fails_everywhere_counts_against_no_member(site, backends):
    server = site(backends("abcd"))
    assert server.served(60, "/?status=503") == "!" * 60
    assert not server.events()


def test_an_ejected_member_keeps_its_sessions(site, backends):
    a, b = backends("ab")
    a.answers(503)
    server = site([a, b], "stickysession=ID", ballast="ejecttime=1h")
    server.served(12)
    a.recovers()
    assert server.served(3, cookie="ID=x.a") == "aaa"
    assert server.served(4) == "bbbb" and server.states()[0] == "ejected"


def test_a_member_returns_through_one_trial_and_then_slow_start(site, backends):
    a, b = backends("ab")
    a.answers(503)
    server = site([a, b], ballast="ejecttime=200ms slowstart=1h")
    assert server.states() == ["up", "up"]
    wait_for(lambda: server.get() and server.states()[0] == "ejected")
    a.hangs()
    with Load(server.get, threads=6) as traffic:
        a.wait_held(1)
        traffic.more(100)
        assert (a.held, server.states()[0]) == (1, "ejected")
        a.recovers()
        a.release()
        wait_for(lambda: server.states()[0] == "warming")
    assert 1 <= server.served(105).count("a") <= 7
    server.patch("a", slowstart=0)
    assert server.states()[0] == "up" and server.served(40).count("a") >= 18


def test_an_enabled_or_added_member_starts_slowly(site, backends):
    a, b, c = backends("abc")
    server = site([a, (b, "status=+D")], ballast="slowstart=1h")
    server.edit(b, w_status_D=0)
    server.call("POST", "balancers/app/members", {"url": c.url})
    assert server.states() == ["up", "warming", "warming"]
    assert server.served(110).count("a") == 100


def test_the_start_and_the_end_of_a_slow_start_are_events(site, backends):
    a, b = backends("ab")
    server = site([a, (b, "status=+D")], ballast="slowstart=2s")
    server.edit(b, w_status_D=0)
    wait_for(lambda: len(server.events()) == 3)
    began, ended = server.events()[1:]
    assert [(event["old"], event["new"]) for event in (began, ended)] == [("up", "warming"), ("warming", "up")]
    assert server.member("b")["since"] > began["when"]


def test_an_ejected_member_has_no_share_and_shows_its_real_latency(site, backends):
    a, b = backends("ab")
    a.answers(503)
    server = site([a, b], ballast="ejectafter=1 ejecttime=1ms")
    server.served(10)
    server.patch("b", loadfactor=2)
    member = server.member("a")
    assert (member["state"], member["reason"], member["share"]) == ("ejected", "it answered 503", 0)
    assert 0 < member["latency"] < 1


def test_no_more_than_ejectmax_are_ejected(site, backends):
    members = backends("abcd")
    for member in members[:3]:
        member.answers(503)
    server = site(members, ballast="ejecttime=1h retrymax=0")
    server.served(80)
    assert server.states().count("ejected") == 2


@pytest.mark.parametrize("parameters, ballast", [("status=+I", ""), ("", "ejectafter=0"), ("", "ejectmax=0%")])
def test_ejection_can_be_turned_off(site, backends, parameters, ballast):
    a, b = backends("ab")
    a.answers(503)
    server = site([(a, parameters), b], ballast=ballast)
    assert server.served(80) == "b" * 80
    assert len(a.requests) >= 40 and not server.events()


def test_the_only_member_is_never_ejected(site, backends):
    server = site(backends("a"))
    assert server.served(20, "/?status=503") == "!" * 20 and not server.events()


def test_a_dead_member_returns_by_itself_unless_retry_says_otherwise(site, backends):
    a, b, c = backends("abc")
    server = site([a, (b, "retry=3600"), c], ballast="ejecttime=50ms")
    a.stop()
    b.stop()
    assert server.served(4) == "cccc" and server.states() == ["down", "down", "up"]
    a.start()
    b.start()
    wait_for(lambda: server.get().member == "a")
    assert "b" not in server.served(12) and server.states() == ["up", "down", "up"]


def test_clients_that_hang_up_are_not_the_members_fault(site, backends):
    a, b = backends("ab")
    server = site([a, b], ballast="ejectafter=1")
    for request in [
        b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n" + b"x" * 20000,
        b"GET /?size=9000000 HTTP/1.1\r\nHost: x\r\n\r\n",
    ] * 4:
        before = sum(server.column("elected"))
        with socket.create_connection((HOST, server.port)) as client:
            client.sendall(request)
            wait_for(lambda: sum(server.column("elected")) > before)
    wait_for(lambda: server.column("busy") == [0, 0])
    assert not server.events()


@pytest.mark.parametrize("who_gives_up", ["httpd", "the member"])
def test_a_stalled_upload_is_not_the_members_fault(site, backends, who_gives_up):
    a, b = backends("ab")
    server = site([a, b], "failontimeout=On", ballast="ejectafter=1", extra="Timeout 1\n" * (who_gives_up == "httpd"))
    if who_gives_up == "the member":
        a.early = lambda request: request.peer.settimeout(1)
    with socket.create_connection((HOST, server.port), 20) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 40000\r\n\r\n" + b"x" * 20000)
        if who_gives_up == "the member":
            wait_for(lambda: a.accepted and not a.connections)
            client.sendall(b"x" * 20000)
        assert int(client.recv(1000).split()[1]) in (408, 502)
    wait_for(lambda: server.column("busy") == [0, 0])
    assert not server.events()


def test_a_long_answer_passes_its_trial_at_the_first_byte(site, backends):
    a, b = backends("ab")
    server = site([a, b], "stickysession=ID", ballast="ejecttime=1ms")
    a.stop()
    server.get()
    a.start()
    a.early = lambda request: request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nx") or a.hold()
    later(server.get, cookie="ID=.a")
    a.wait_held()
    wait_for(lambda: server.states() == ["up", "up"])
    assert server.column("busy") == [1, 0]
    a.stop()
