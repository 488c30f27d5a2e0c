"""A second member is asked while the first is silent."""
import gzip
import socket
import subprocess
import time
import types

import pytest

from rig.backend import Backend
from rig.groups import STAFF, STAFF_RULE, start_rollout
from rig.httpd import MANAGER, balancer
from rig.net import HOST, free_port, later, wait_for
from rig.programs import find, server_tls
from rig.protocols import Reply, Reset
from rig.waiting import MEMBER_FAILED, UPGRADE, counter

ALWAYS = "hedge=100% hedgeafter=100ms"
LOG = 'CustomLog access.log "%>s %{BALLAST_REASON}e %{BALLAST_ATTEMPTS}e %{BALANCER_WORKER_ROUTE}e" env=BALANCER_NAME'


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def pair(request, keep, directory):
    return [keep(Backend(name, tls=server_tls(directory) if request.param else None)) for name in "ab"]


def when_released(backend, ending=200):
    """`ending` is a status, or what else to do."""

    def behaviour(request):
        backend.hold()
        if ending == "garbage":
            request.peer.sendall(b"nonsense, and a good deal of it\r\n\r\n")
        if isinstance(ending, str):
            raise Reset
        return Reply(ending, backend.name.encode(), {"Set-Cookie": f"from={backend.name}"})

    backend.behaviour = behaviour


def hedges(server):
    counters = server.balancer()["counters"]
    return counters["hedges"], counters["hedgeswon"]


def last_logged(server):
    return wait_for(lambda: (server.directory / "access.log").read_text().splitlines())[-1]


def race(server, a, b, **options):
    answer = later(server.get, **options)
    a.wait_held()
    b.wait_held()
    return answer


@pytest.mark.parametrize("winner", [0, 1], ids=["first", "hedge"])
def test_the_first_answer_wins_and_losing_is_no_fault(site, pair, winner):
    for member in pair:
        when_released(member)
    server = site(pair, f"{ALWAYS} ejectafter=1", LOG + "\nProxyVia On")
    answer = race(server, *pair)
    assert (
        counter(server, "busy") == [1, 1] and pair[0].requests[0].headers["via"] == pair[1].requests[0].headers["via"]
    )
    pair[winner].release()
    name = pair[winner].name
    assert answer.result().text == name and answer.result().headers.get_all("Set-Cookie") == [f"from={name}"]
    wait_for(lambda: counter(server, "busy") == [0, 0])
    assert last_logged(server) == f"200 {'hedge' if winner else 'method'} 2 {name}" and hedges(server) == (1, winner)
    assert server.states() == ["up", "up"] and counter(server, "failed") == [0, 0] and not server.events()
    assert server.balancer()["counters"]["retries"] == server.balancer()["counters"]["failovers"] == 0

    pair[1 - winner].release()
    for member in pair:
        member.recovers()
    server.call("PATCH", "balancers/app", {"hedgeafter": 30})
    assert [len(server.get(f"/?size={n}").body) for n in range(2, 8)] == list(range(2, 8))


@pytest.mark.parametrize("ending", [503, 500, "reset", "garbage"])
@pytest.mark.parametrize("failing", [0, 1], ids=["first", "hedge"])
def test_a_fast_error_does_not_beat_a_slower_success(site, pair, failing, ending):
    bad, good = pair[failing], pair[1 - failing]
    when_released(bad, ending)
    when_released(good)
    server = site(pair, f"{ALWAYS} ejectafter=1").expect_log('to "(ejected|down)"')
    answer = race(server, *pair)
    bad.release()
    wait_for(lambda: not bad.active)
    time.sleep(0.1)
    assert not answer.done()
    good.release()
    assert (answer.result().status, answer.result().text) == (200, good.name)
    wait_for(lambda: counter(server, "busy") == [0, 0])
    assert counter(server, "5xx" if isinstance(ending, int) else "failed")[failing] == 1
    assert server.states()[failing] == ("up" if ending == 500 else "ejected")


@pytest.mark.parametrize("third", [False, True])
def test_when_both_fail_the_usual_retry_follows(site, backends, third):
    a, b, c = backends("abc")
    when_released(a, 503)
    when_released(b, 503)
    server = site([a, b] + [c] * third, ALWAYS)
    answer = race(server, a, b)
    b.release()
    a.release()
    assert (answer.result().status, answer.result().text) == ((200, "c") if third else (503, "a"))
    assert hedges(server) == (1, 0) and len(a.requests) == len(b.requests) == 1


def in_two_parts(backend, first, rest):
    def answer(request):
        request.peer.sendall(first)
        backend.hold()
        request.peer.sendall(rest)
        raise EOFError

    backend.behaviour = answer


def test_two_silent_members_end_in_the_timeout(site, backends):
    a, b = backends("ab")
    a.hangs()
    b.hangs()
    server = site([(a, "timeout=1"), (b, "timeout=1")], ALWAYS).expect_log(MEMBER_FAILED)
    assert server.get().status == 504
    wait_for(lambda: counter(server, "failed") == [1, 1] and counter(server, "busy") == [0, 0])


@pytest.mark.parametrize("trouble", ["refuses", "never accepts", "never shakes hands"])
def test_a_hedge_that_cannot_connect_does_not_hold_the_first_up(site, backends, trouble):
    (a,) = backends("a")
    when_released(a)
    with socket.create_server(
        (HOST, free_port()), backlog=8 * ("hands" in trouble)
    ) as listener, socket.socket() as filler:
        filler.connect(listener.getsockname())
        url = f"{'https' if 'hands' in trouble else 'http'}://{HOST}:{listener.getsockname()[1]}"
        server = site([a, (types.SimpleNamespace(name="d", url=url), "timeout=600")], ALWAYS)
        if trouble == "refuses":
            server.expect_log(MEMBER_FAILED, 'to "down"')
            listener.close()
        answer = later(server.get)
        wait_for(lambda: hedges(server) == (1, 0))
        a.release()
        assert answer.result().text == "a"
        wait_for(lambda: counter(server, "busy") == [0, 0])
        assert server.states() == ["up", "down" if trouble == "refuses" else "up"]


def test_the_loser_is_free_and_can_be_removed_while_the_winner_still_answers(site, backends):
    a, b = backends("ab")
    a.hangs()
    in_two_parts(b, b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\nha", b"lf")
    server = site([a, b], ALWAYS)
    client = server.open("/")
    client.until(b"\r\n\r\nha")
    assert counter(server, "busy") == [0, 1] and a.requests[0].peer.recv(1) == b""
    server.call("DELETE", "balancers/app/members/a")
    time.sleep(1.5)  # upkeep frees the member's lanes within a second
    b.release()
    assert client.exactly(2) == b"lf"


def test_a_client_that_leaves_frees_both(site, pair):
    for member in pair:
        member.hangs()
    server = site(pair, ALWAYS, LOG)
    client = server.open("/")
    pair[1].wait_held()
    client.stop()
    wait_for(lambda: counter(server, "busy") == [0, 0])
    assert last_logged(server).startswith("499 client-left") and server.states() == ["up", "up"]


@pytest.mark.parametrize(
    "method, body, headers, hedged",
    [
        ("HEAD", None, {}, True),
        ("OPTIONS", None, {}, True),
        ("POST", None, {}, False),
        ("PUT", None, {}, False),
        ("DELETE", None, {}, False),
        ("GET", b"body", {}, False),
        ("GET", None, UPGRADE, False),
        ("GET", None, {"Accept": "text/event-stream"}, False),
        ("GET", None, {"Cookie": "ID=1.a"}, False),
        ("GET", None, {"Cookie": "ID=1.gone"}, False),
    ],
)
def test_only_safe_requests_without_a_session_are_hedged(site, backends, method, body, headers, hedged):
    a, b = backends("ab")
    server = site([a, b], ALWAYS, settings="stickysession=ID")
    if hedged:
        a.hangs()
    assert server.request(method, "/?delay=0.5", body, headers).status == 200
    assert len(a.requests) + len(b.requests) == 1 + hedged


def test_the_affinity_cookie_names_the_winner_and_ends_hedging(site, backends):
    a, b = backends("ab")
    a.hangs()
    server = site([a, b], f"{ALWAYS} affinitycookie=pin")
    (cookie,) = server.get().headers.get_all("Set-Cookie")
    assert server.served(2, "/?delay=0.3", cookie=cookie.partition(";")[0]) == "bb" and hedges(server) == (1, 1)


@pytest.mark.parametrize("other", ["status=+H", "lbset=1", "status=+N", "maxbusy=1", "max=1", "fcgi"])
def test_it_goes_only_to_an_active_member_with_room_and_never_waits(site, backends, other):
    (a,), (b,) = backends("a"), backends("b", "fcgi" if other == "fcgi" else "http")
    members = [(a, "loadfactor=9"), (b, other * (other != "fcgi"))]
    server = site(members, ALWAYS, settings="stickysession=ID", modules=["proxy_fcgi"])
    if "max" in other:
        server.open("/?hold=1", {"Cookie": "ID=1.b"})
        b.wait_held()
    assert server.served(1, "/?delay=0.5") == "a"
    assert len(b.requests) == ("max" in other) and server.balancer()["counters"]["queued"] == 0
    assert hedges(server) == (0, 0)


def test_a_member_that_could_not_take_the_hedge_takes_the_retry(site, backends):
    (a,), (b,) = backends("a"), backends("b", "fcgi")
    a.answers(503, delay=0.5)
    assert site([(a, "loadfactor=9"), b], ALWAYS, modules=["proxy_fcgi"]).served(1) == "b"


def test_a_hedge_that_wins_and_then_fails_has_the_usual_retry(site, backends):
    def garbled(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n")
        raise EOFError

    (a, b), (c,) = backends("ab"), backends("c", "fcgi")
    a.hangs()
    b.behaviour = garbled
    server = site([(a, "loadfactor=9"), (b, "loadfactor=5"), c], ALWAYS, modules=["proxy_fcgi"])
    assert server.expect_log(MEMBER_FAILED).served(1) == "c" and hedges(server) == (1, 1)


def test_a_hedge_stays_in_the_group_that_a_rule_chose(site, backends):
    a, b = backends("ab")
    rule = f'<Proxy "balancer://app">\n{STAFF_RULE % "next"}</Proxy>'
    server = site([a, (b, "group=next")], f"{ALWAYS} closedgroups=next", rule)
    assert server.served(1, "/?delay=0.5", headers=STAFF) == "b" and not a.requests


def test_what_a_rollout_measures_is_not_hedged(site, backends):
    a, b = backends("ab")
    server = site([a, (b, "group=canary")], ALWAYS)
    start_rollout(server, interval="1h")
    assert "!" not in server.served(2, "/?delay=0.3") and hedges(server) == (0, 0)


def test_no_request_is_hedged_while_others_queue(site, backends):
    a, b, c = backends("abc")
    server = site([a, b, (c, "maxbusy=1")], ALWAYS, settings="stickysession=ID")
    for _ in range(2):
        server.open("/?hold=1", {"Cookie": "ID=1.c"})
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    assert server.get("/?delay=0.4").status == 200 and hedges(server) == (0, 0)


def test_hedge_is_the_most_extra_load(site, backends):
    members = backends("ab")
    server = site(members, "hedge=10% hedgeafter=1ms")
    assert "!" not in server.served(40, "/?delay=0.03")
    assert 1 <= hedges(server)[0] <= 4 and sum(len(member.requests) for member in members) <= 44


def test_the_delay_follows_from_recent_requests(site, backends):
    a, b = backends("ab")
    server = site([a, b], "hedge=20%")
    assert server.balancer()["hedgedelay"] == 0
    server.served(40, "/?delay=0.02")
    assert 0.02 < server.balancer()["hedgedelay"] < 5
    for _ in range(40):
        server.request("POST", "/")
    a.hangs()
    assert server.served(2) == "bb" and hedges(server)[1]


def test_least_load_learns_that_the_loser_was_slow(site, backends):
    a, b = backends("ab")
    server = site([a, b], "hedge=100% hedgeafter=400ms", settings="lbmethod=least-load")
    a.hangs()
    wait_for(lambda: server.served(1) == "b" and len(a.requests) >= 2, timeout=40)
    before = len(a.requests)
    assert server.served(20) == "b" * 20 and len(a.requests) - before <= 4


def test_filters_and_proxypassreverse_apply_once_to_a_hedges_answer(site, backends):
    a, b = backends("ab")
    a.hangs()
    more = "ProxyPassReverse / balancer://app/\nHeader add X-Once 1\nRequestHeader append X-Mark 1\n"
    more += "SetOutputFilter DEFLATE"
    server = site([a, b], ALWAYS, more, modules=["headers", "deflate"])
    answer = server.get(f"/?status=302&size=9999&location={b.url}/next", headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(answer.body) == b"x" * 9999 and answer.headers.get_all("X-Once") == ["1"]
    assert answer.headers["Location"] == f"{server.url}/next"
    assert {**b.requests[0].headers, "host": a.address} == a.requests[0].headers


def test_hedges_show_only_where_they_are_set(site, configured, backends):
    members = backends("ab")
    members[0].hangs()
    server = site(members)
    assert "hedge" not in server.get(f"{MANAGER}/metrics").text and "hedges" not in server.balancer()["counters"]
    server.call("PATCH", "balancers/app", {"hedge": "100%", "hedgeafter": "50ms"})
    assert server.served(1) == "b"
    metrics = server.get(f"{MANAGER}/metrics").text
    subprocess.run([find("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    assert [line[-1] for line in metrics.splitlines() if line.startswith("ballast_hedges_")] == ["1", "1"]
    assert "no effect without async=On" in configured(balancer(members, ballast="hedge=5% async=Off")).check().stdout


HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </style>\r\n\r\n"


@pytest.mark.parametrize("ending", [200, 500, "reset"])
@pytest.mark.parametrize("hinting", [0, 1], ids=["first", "hedge"])
def test_early_hints_do_not_decide_a_race(site, pair, hinting, ending):
    early, other = pair[hinting], pair[1 - hinting]
    when_released(other)
    when_released(early, ending)
    then = early.behaviour

    def with_hints(request):
        early.hold()
        request.peer.sendall(HINTS * 2)
        return then(request)

    early.behaviour = with_hints
    server = site(pair, ALWAYS)
    answer = race(server, *pair)
    early.release(1)
    time.sleep(0.1)
    assert counter(server, "busy") == [1, 1]
    early.wait_held()
    early.release()
    if ending != 200:
        wait_for(lambda: not early.active)
        other.release()
    assert (answer.result().status, answer.result().text) == (200, (early if ending == 200 else other).name)


def test_half_a_status_line_does_not_win_for_the_hedge(site, pair):
    a, b = pair
    when_released(a)
    in_two_parts(b, b"HTTP/1.1 ", b"500 Error\r\nContent-Length: 0\r\n\r\n")
    server = site(pair, ALWAYS)
    answer = race(server, a, b)
    wait_for(lambda: sum(counter(server, "busy")) == 1)
    b.release()
    a.release()
    assert (answer.result().status, answer.result().text) == (200, "a")


def test_interim_answers_renew_the_timeout_in_a_race(site, pair):
    def patiently(request):
        for _ in range(30):
            time.sleep(0.1)
            request.peer.sendall(b"HTTP/1.1 102 Processing\r\n\r\n" * all(member.requests for member in pair))
        return Reply(200)

    for member in pair:
        member.behaviour = patiently
    server = site([(member, "timeout=2") for member in pair], ALWAYS)
    assert server.get().status == 200 and counter(server, "failed") == [0, 0]
