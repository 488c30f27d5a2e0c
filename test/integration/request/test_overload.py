"""maxbusy, the queue and clientlimit."""
import socket
import subprocess

import pytest

from rig.httpd import balancer
from rig.net import HOST, Load, later, wait_for
from rig.programs import find

REFUSED = "request refused"


def await_waiting(server, count, name="app"):
    wait_for(lambda: server.balancer(name)["counters"]["waiting"] == count, f"{count} waiting requests")


def enqueue(server, paths, already=0, **options):
    answers = []
    for path in paths:
        answers.append(later(server.get, path, **options))
        await_waiting(server, already + len(answers))
    return answers


def test_maxbusy_holds_over_all_processes(httpd, backends, mpm):
    a, b = backends("ab")
    server = httpd(balancer([(a, "maxbusy=2"), b], ballast="maxbusy=3") + "CustomLog pids.log %P", mpm=mpm)
    with Load(lambda: server.get("/?delay=0.01"), threads=18, pause=0) as traffic:
        traffic.more(400)
    assert (a.most_active, b.most_active, traffic.failures) == (2, 3, [])
    assert server.balancer()["counters"]["queued"] > 0
    assert len(set((server.directory / "pids.log").read_text().split())) > 1


def test_waiters_are_served_in_the_order_they_came(httpd, backends, mpm):
    (a,) = backends("a")
    server = httpd(
        balancer([a], ballast="maxbusy=1 queuetimeout=60s")
        + 'CustomLog waits.log "%{BALLAST_REASON}e %{BALLAST_QUEUE_MS}e" "expr=%{REQUEST_URI} == \'/3\'"',
        mpm=mpm,
    )
    first = later(server.get, "/?hold=1")
    a.wait_held()
    paths = [f"/{number}" for number in range(10)]
    answers = enqueue(server, paths)
    a.release()
    assert [answer.result().status for answer in [first, *answers]] == [200] * 11
    assert [request.target for request in a.requests[1:]] == paths
    reason, waited = wait_for((server.directory / "waits.log").read_text).split()
    assert reason == "queue" and int(waited) > 0


def test_a_waiter_takes_whichever_member_frees_first(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="maxbusy=1"))
    for member in (a, b):
        later(server.get, "/?hold=1")
        member.wait_held()
    (waiter,) = enqueue(server, ["/"])
    b.release()
    assert waiter.result().member == "b"
    a.release()


def test_a_sticky_waiter_blocks_no_one_else(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], "stickysession=ID", ballast="maxbusy=1 queuetimeout=60s"))
    for member in (a, b):
        later(server.get, "/?hold=1")
        member.wait_held()
    (sticky,) = enqueue(server, ["/"], cookie="ID=x.a")
    (other,) = enqueue(server, ["/"], already=1)
    b.release()
    assert other.result().member == "b" and server.served(3) == "bbb" and not sticky.done()
    a.release()
    assert sticky.result().member == "a"


def test_a_sticky_waiter_moves_on_when_its_member_is_disabled(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], "stickysession=ID", ballast="maxbusy=1 queuetimeout=60s"))
    later(server.get, "/?hold=1")
    a.wait_held()
    (sticky,) = enqueue(server, ["/"], cookie="ID=x.a")
    server.edit(a, w_status_D=1)
    assert sticky.result().member == "b"
    a.release()


def test_raising_maxbusy_serves_the_queue(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="maxbusy=1 queuetimeout=60s"))
    later(server.get, "/?hold=1")
    a.wait_held()
    enqueue(server, ["/?hold=1"] * 3)
    server.patch("a", maxbusy=3)
    a.wait_held(3)
    await_waiting(server, 1)
    server.patch("a", maxbusy=0)
    a.wait_held(4)
    a.release()


@pytest.mark.parametrize("client", ["HTTP/1.1", "HTTP/2"])
def test_a_waiter_whose_client_left_is_dropped(httpd, backends, client):
    (a,) = backends("a")
    server = httpd("Protocols h2c http/1.1\n" + balancer([a], ballast="maxbusy=1 queuetimeout=60s"), modules=["http2"])
    held = later(server.get, "/?hold=1")
    a.wait_held()
    version = "--http1.1" if client == "HTTP/1.1" else "--http2-prior-knowledge"
    with subprocess.Popen([find("curl"), "-s", "--noproxy", "*", "-m", "60", version, f"{server.url}/left"]) as curl:
        await_waiting(server, 1)
        curl.kill()
    await_waiting(server, 0)
    a.release()
    assert held.result().status == 200 and len(a.requests) == 1


@pytest.mark.parametrize(
    "ballast, waiters", [("maxqueue=2 queuetimeout=60s", 2), ("queuetimeout=50ms", 0), ("maxqueue=0", 0)]
)
def test_a_full_queue_or_a_timeout_gives_503_with_retry_after(httpd, backends, ballast, waiters):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast=f"maxbusy=1 {ballast}") + 'ErrorDocument 503 "too busy"').expect_log(REFUSED)
    later(server.get, "/?hold=1")
    a.wait_held()
    answers = enqueue(server, ["/"] * waiters)
    refused = server.get()
    assert (refused.status, refused.headers["Retry-After"], refused.text) == (503, "1", "too busy")
    a.release()
    assert all(answer.result().status == 200 for answer in answers)


def test_stocks_timeout_waits_in_the_queue_for_a_usable_member(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([(a, "status=+D")], "timeout=60"))
    answers = enqueue(server, ["/"] * 3)
    server.edit(a, w_status_D=0)
    assert [answer.result().member for answer in answers] == ["a"] * 3


def test_four_hanging_balancers_leave_room_for_the_rest(httpd, backends, mpm):
    hanging, well = backends("hw")
    hanging.hangs()
    names = ["one", "two", "three", "four"]
    conf = "".join(
        balancer([hanging], name=name, path=f"/{name}/", ballast="maxbusy=2 queuetimeout=90s async=Off")
        for name in names
    )
    server = httpd(conf + balancer([well]), mpm=mpm).expect_log(REFUSED, "MaxRequestWorkers", "server seems busy")
    answers = [later(server.get, f"/{name}/", timeout=120) for name in names for _ in range(30)]
    wait_for(lambda: sum(answer.done() for answer in answers) == 120 - 8 - 32, "the surplus to be refused", timeout=60)

    waiting = [server.balancer(name)["counters"]["waiting"] for name in names]
    assert sum(waiting) == 32 and max(waiting) <= 16
    assert server.served(20) == "w" * 20 and server.get("/balancer-manager").status == 200
    hanging.recovers()
    hanging.release()
    assert sorted(answer.result().status for answer in answers) == [200] * 40 + [503] * 80


def test_clientlimit_counts_by_the_address_that_mod_remoteip_yields(httpd, backends, mpm):
    (a,) = backends("a")
    conf = "RemoteIPHeader X-Forwarded-For\n" + balancer([a], ballast="clientlimit=2")
    server = httpd(conf, modules=["remoteip"], mpm=mpm).expect_log(REFUSED)
    greedy = {"X-Forwarded-For": "192.0.2.1"}
    held = [later(server.get, "/?hold=1", headers=greedy) for _ in range(2)]
    a.wait_held(2)
    refused = server.get(headers=greedy)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert {server.get(headers={"X-Forwarded-For": f"2001:db8::{n:x}"}).status for n in range(300)} == {200}
    a.release()
    assert [answer.result().status for answer in held] == [200, 200]
    wait_for(lambda: server.get(headers=greedy).status == 200)


def test_a_waiting_request_counts_against_its_client(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="clientlimit=2 maxbusy=1")).expect_log(REFUSED)
    later(server.get, "/?hold=1")
    a.wait_held()
    with socket.create_connection((HOST, server.port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        await_waiting(server, 1)
        assert server.get().status == 429
    a.release()


def test_overflow_sends_what_a_full_pool_cannot_take_to_its_standby(httpd, backends):
    a, b = backends("ab")
    conf = balancer([a, (b, "status=+H")], "stickysession=ID", ballast="maxbusy=1 queuetimeout=60s")
    server = httpd('Header always set X-Reason "%{BALLAST_REASON}e"\n' + conf, modules=["headers"])
    held = later(server.get, "/?hold=1")
    a.wait_held()
    (waiter,) = enqueue(server, ["/?hold=1"])
    a.release()
    assert held.result().member == "a"
    wait_for(lambda: len(a.requests) == 2 and a.held)
    server.call("PATCH", "balancers/app", {"overflow": True})
    assert server.get().headers["X-Reason"] == "overflow"

    overflowed = later(server.get, "/?hold=1")
    b.wait_held()
    (session,) = enqueue(server, ["/"], cookie="ID=x.a")
    (newcomer,) = enqueue(server, ["/"], already=1)
    b.release()
    assert [overflowed.result().member, newcomer.result().member] == ["b", "b"] and not session.done()
    a.release()
    assert [waiter.result().member, session.result().member] == ["a", "a"]
    wait_for(lambda: server.column("busy") == [0, 0])
    assert server.served(3) == "aaa"
