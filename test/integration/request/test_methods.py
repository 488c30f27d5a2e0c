"""How each method shares requests, over all processes."""
import collections
import re
import subprocess

import pytest

from rig.httpd import ROOT, balancer, load
from rig.net import HOST, Load, free_port, later, wait_for
from rig.programs import build_module, find

METHODS = ["byrequests", "bytraffic", "bybusyness", "least-load"]


def weighted(members, *factors):
    return [(member, f"loadfactor={factor}") for member, factor in zip(members, factors)]


def test_byrequests_is_exact_over_24000_concurrent_requests(httpd, mpm):
    ports = [free_port() for _ in range(3)]
    origin = httpd(
        "".join(f"Listen {HOST}:{port}\n" for port in ports) + 'CustomLog ports.log "%{local}p"',
        loading="#",
        sizing="ThreadsPerChild 50",
    )
    (origin.directory / "small").write_text("x")
    members = "".join(
        f"BalancerMember balancer://app http://{HOST}:{port} loadfactor={factor}\n"
        for port, factor in zip(ports, (5, 2, 1))
    )
    server = httpd(members + "ProxyPass / balancer://app/\nCustomLog pids.log %P\nMaxKeepAliveRequests 200", mpm=mpm)

    report = subprocess.check_output(
        [find("ab"), "-q", "-k", "-c", "12", "-n", "24000", f"{server.url}/small"], text=True, timeout=300
    )

    assert re.search(r"Complete requests:\s+24000\nFailed requests:\s+0\n", report) and "Non-2xx" not in report
    wait_for(lambda: server.column("busy") == [0, 0, 0])
    assert server.column("elected") == [15000, 6000, 3000]
    origin.stop()
    arrived = collections.Counter((origin.directory / "ports.log").read_text().split())
    assert [arrived[str(port)] for port in ports] == [15000, 6000, 3000]
    assert len(set((server.directory / "pids.log").read_text().split())) > 1


def test_byrequests_interleaves_members(httpd, backends):
    server = httpd(balancer(weighted(backends("abc"), 5, 2, 1)))
    assert server.served(16) == "abaacaba" * 2


def test_every_process_sees_an_edit_on_its_next_request(httpd, backends, mpm):
    a, b = backends("ab")
    server = httpd(balancer([a, b]) + "CustomLog pids.log %P", mpm=mpm)
    for member, other in [(a, "b"), (b, "a")] * 5:
        server.edit(member, w_status_D=1)
        answers = [later(server.get, "/?delay=0.01") for _ in range(24)]
        assert {answer.result().member for answer in answers} == {other}
        server.edit(member, w_status_D=0)
    assert len(set((server.directory / "pids.log").read_text().split())) > 1


def test_new_load_factors_apply_from_the_first_request(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer(weighted([a, b], 100, 100)))
    server.get()
    server.edit(a, w_lf=1)
    server.edit(b, w_lf=1)
    assert server.served(6) == "ababab"


@pytest.mark.parametrize("method", METHODS)
def test_idle_equal_members_share_by_load_factor(httpd, backends, method):
    learns = method == "least-load"
    server = httpd(balancer(weighted(backends("ab"), 3, 1), f"lbmethod={method}" * (not learns)))
    if learns:
        # It would go by one slow first answer for longer than this test takes.
        server.served(48, "/?delay=0.02")
        server.call("PATCH", "balancers/app", {"lbmethod": method})
    served = server.served(80, "/?delay=0.02" if method == "least-load" else "/")
    assert 50 <= served.count("a") <= 70 and "!" not in served


def test_bytraffic_evens_out_bytes_rather_than_requests(httpd, backends):
    a, b = backends("ab")
    a.answers(body=b"x" * 50000)
    b.answers(body=b"x" * 5000)
    served = httpd(balancer([a, b], "lbmethod=bytraffic")).served(110)
    assert 9 <= served.count("a") <= 12


def test_bytraffic_does_not_flood_a_returning_member(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, (b, "status=+D")], "lbmethod=bytraffic"))
    assert server.served(100, "/?size=10000") == "a" * 100
    server.edit(b, w_status_D=0)
    assert 19 <= server.served(40, "/?size=10000").count("b") <= 21


def test_bytraffic_spreads_a_burst(httpd, backends):
    members = backends("abc")
    server = httpd(balancer(members, "lbmethod=bytraffic"))
    server.served(4, "/?size=1000")
    held = [later(server.get, "/?hold=1") for _ in range(12)]
    wait_for(lambda: sum(member.held for member in members) == 12)
    assert all(3 <= member.held <= 5 for member in members)
    for member in members:
        member.release()
    assert [answer.result().status for answer in held] == [200] * 12


@pytest.mark.parametrize("method", ["bybusyness", "least-load"])
def test_a_member_with_a_request_in_flight_is_passed_over(httpd, backends, method, mpm):
    a, b = backends("ab")
    server = httpd(balancer([a, b], f"lbmethod={method}"), mpm=mpm)
    held = later(server.get, "/?hold=1")
    a.wait_held()
    assert server.served(10) == "b" * 10
    assert server.column("busy")[0] == 1
    a.release()
    assert held.result().member == "a"


def test_least_load_avoids_a_slow_member_and_sees_it_recover(httpd, backends):
    a, b, c = backends("abc")
    c.answers(delay=0.4)
    server = httpd(balancer([a, b, c], "lbmethod=least-load"))
    assert server.served(90).count("c") <= 8
    c.recovers()
    with Load(server.get, threads=2) as traffic:
        wait_for(lambda: [answer.member for answer in traffic.results[-90:]].count("c") >= 20, timeout=60)


def test_least_load_does_not_take_fast_errors_for_speed(httpd, backends):
    a, b = backends("ab")
    a.answers(delay=0.02)
    b.answers(500)
    assert httpd(balancer([a, b], "lbmethod=least-load")).served(40).count("!") <= 8


def test_leftover_stock_method_modules_are_harmless(httpd, backends):
    modules = ["slotmem_shm", "lbmethod_byrequests", "lbmethod_bytraffic", "lbmethod_bybusyness"]
    a, b = backends("ab")
    server = httpd(balancer([a, (b, "status=+D")], "lbmethod=bytraffic"), modules=modules)
    server.served(50)
    server.edit(b, w_status_D=0)
    assert 9 <= server.served(20).count("b") <= 11


def test_heartbeat_works_unchanged(httpd, backends, directory):
    a, b = backends("ab")
    beats = directory / "heartbeats"
    beats.write_text(f"{HOST} &ready=10&busy=0&lastseen=1&port={a.port}\n")
    members = f"BalancerMember balancer://app http://localhost:{b.port}\nBalancerMember balancer://app {a.url}\n"
    server = httpd(
        f"HeartbeatStorage {beats}\n{members}ProxyPass / balancer://app/ lbmethod=heartbeat",
        modules=["slotmem_shm", "lbmethod_heartbeat"],
    )
    server.expect_log("method-refused", "AH02281", "AH02282")
    assert server.served(10) == "a" * 10
    beats.write_text("")
    assert server.get().status == 503


def test_a_method_written_for_stock_gets_all_its_callbacks(httpd, backends, directory):
    a, b, c = backends("abc")
    module = build_module(directory, ROOT / "test/integration/modules/mod_foreign.c")
    server = httpd(module + balancer([a, b, c], "lbmethod=fewest stickysession=ID"))
    assert server.served(6) == "abcabc"
    assert server.served(2, cookie="ID=.a") == "aa"
    assert server.served(5) == "bcbca"
    assert server.column("lbstatus") == [5, 4, 4]
    server.edit(c, w_status_D=1)
    assert server.served(4) == "abab"
    assert server.column("lbstatus")[:2] == [2, 2]


def test_another_module_can_edit_through_balancer_manage(httpd, backends, directory):
    a, b = backends("ab")
    module = build_module(directory, ROOT / "test/integration/modules/mod_foreign.c")
    server = httpd(
        module + "<Location /manage>\nSetHandler manage\n</Location>\nProxyPass /manage !\n" + balancer([a, b])
    )
    assert server.get(f"/manage?b=app&w={a.url}&w_status_D=1").status == 204
    assert server.served(4) == "bbbb"
    assert server.expect_log("no such balancer").get("/manage?b=other").status == 400


def test_the_method_can_be_changed_live(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b]) + load("lbmethod_byrequests"))
    held = later(server.get, "/?hold=1")
    a.wait_held()
    assert server.served(4) == "baba"
    server.edit(b_lbm="bybusyness")
    assert server.served(4) == "bbbb"
    a.release()
    assert held.result().status == 200


def test_least_load_is_not_distorted_by_long_downloads(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], "lbmethod=least-load stickysession=ID"))
    a.early = lambda request: "slowly" in request.target and (
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nx") or a.hold()
    )
    for _ in range(6):
        later(server.get, "/slowly", cookie="ID=.a")
    a.wait_held(6)
    wait_for(lambda: server.served(20, "/?delay=0.02").count("a") >= 8)
    assert server.column("busy")[0] >= 6
    a.stop()
    server.expect_log("proxy.*error", '"ejected"')


@pytest.mark.parametrize("method", [*METHODS, "byhash"])
def test_a_large_pool_uses_all_its_members_and_keeps_to_maxbusy(httpd, backends, method):
    (a,) = backends("a")
    members = "".join(f"BalancerMember balancer://app {a.url}/{number:03} maxbusy=1\n" for number in range(70))
    server = httpd(members + f"ProxyPass / balancer://app/ lbmethod={method}", sizing="ThreadsPerChild 50")
    held = [later(server.get, f"/{number}?hold=1") for number in range(70)]
    a.wait_held(70)
    assert server.column("busy") == [1] * 70
    a.release()
    assert {answer.result().status for answer in held} == {200}
