"""A stalled log, process or disk holds up only what needs it."""
import os
import signal

import pytest

from rig.httpd import MANAGER, ONE_CHILD, ROOT, balancer
from rig.net import later, wait_for
from rig.programs import build_module
from rig.spawning import script, status_of

PERSIST = "BalancerPersist On\n"
MODULES = ROOT / "test/integration/modules"


def test_a_stalled_error_log_holds_up_nothing_and_loses_nothing(configured, backends, directory):
    a, b = backends("ab")
    server = configured()
    copier = script(directory / "copier", f"echo $$ >{directory}/pid; exec cat >>{server.directory}/error.log")
    server.configure(f'ErrorLog "|{copier}"\n' + balancer([a, b]))
    server.start().expect_log('to "ejected"')
    logger = int((directory / "pid").read_text())
    os.kill(logger, signal.SIGSTOP)
    try:
        pipe = os.open(f"/proc/{logger}/fd/0", os.O_WRONLY | os.O_NONBLOCK)
        with pytest.raises(BlockingIOError):
            while True:
                os.write(pipe, b"\n")
        os.close(pipe)
        a.answers(503)
        assert server.served(20, timeout=10) == "b" * 20
        server.patch("b", loadfactor=3)
        assert server.states() == ["ejected", "up"]
    finally:
        os.kill(logger, signal.SIGCONT)
    wait_for(lambda: server.log_lines('"up" to "ejected"') and server.log_lines("loadfactor changed"))


def test_a_child_that_is_stopped_with_the_lock_holds_up_no_other(httpd, backends, directory, mpm):
    faulty = build_module(directory, MODULES / "mod_faulty.c", f"-I{ROOT}/include")
    server = httpd(faulty + balancer(backends("ab"), "lbmethod=faulty"), mpm=mpm).expect_log("has stalled")
    caught = later(server.get, "/?stop")
    (stopped,) = wait_for(lambda: [pid for pid in server.children if status_of(pid).get("State", "")[:1] == "T"])
    try:
        assert [request.result().member for request in [later(server.get, "/?1") for _ in range(8)]] == ["b"] * 8
        server.patch("b", loadfactor=3)
        assert server.served(20) == "a" * 20
    finally:
        os.kill(stopped, signal.SIGCONT)
    assert caught.result().member == "a"
    wait_for(lambda: server.column("busy") == [0, 0])
    assert len(server.log_lines(f"process {stopped} has stalled")) == len(server.log_lines("has stalled")) == 1


def state_of(server):
    return (server.directory / "ballast/state.xml").read_text()


def test_only_the_edit_waits_for_a_slow_disk(configured, backends, faults):
    a, b = backends("ab")
    server = faults.start(configured(PERSIST + balancer([a, b], ballast="probe=/health probeinterval=50ms")))
    with faults.during("stall-fsync"):
        edit = later(server.patch, "a", draining=True)
        faults.wait_stalled()
        seen = len(b.requests)
        wait_for(lambda: len(b.requests) > seen + 10, "probes to go on")
        assert server.get(f"{MANAGER}/metrics", timeout=10).status == 200
        server.reload(wait_for_old=False)
        assert set(server.served(4)) == set("ab") and not edit.done()
    assert edit.result()["settings"]["draining"] and server.served(4) == "bbbb"
    server.kill()
    assert server.start().served(4) == "bbbb"


def test_a_reload_does_not_wait_for_a_slow_disk_and_the_file_follows(configured, backends, faults):
    a, b = backends("ab")
    server = faults.start(configured(PERSIST + balancer([a, b])))
    server.patch("a", loadfactor=5)
    with faults.during("stall-fsync"):
        server.reload()
        assert not (faults.directory / "waiting").exists()
        server.reload(PERSIST + balancer([(a, "loadfactor=2"), b]))
        faults.wait_stalled()
        assert sorted(server.served(3)) == list("aab") and "loadfactor" in state_of(server)
        edit = later(server.patch, "b", lbset=1)
    edit.result()
    assert "loadfactor" not in state_of(server) and "lbset" in state_of(server)


def test_an_edit_whose_directory_cannot_be_synced_applies_now_and_after_a_start(configured, backends, faults):
    server = faults.start(configured(PERSIST + balancer(backends("ab")))).expect_log("cannot be synced")
    with faults.during("fail-fsync-dir"):
        server.patch("a", draining=True)
    assert server.served(4) == "bbbb" and server.log_lines("a power cut may undo the last edit")
    server.kill()
    assert server.start().served(4) == "bbbb"


def tick_processes(server):
    found = (int(name) for name in os.listdir("/proc") if name.isdigit())
    fields = ((pid, status_of(pid)) for pid in found)
    return [pid for pid, s in fields if s.get("Name") == "ballast-tick" and s["NSpgid"] == str(server.process.pid)]


def test_a_module_that_changes_the_user_for_each_request_works_with_probes(configured, backends, directory):
    """Without root, a user namespace gives the capability, but has no other user to change to."""
    user = os.geteuid() or 54321
    a, b = backends("ab")
    module = build_module(directory, MODULES / "mod_switch_user.c", f"-DOTHER_USER={user}")
    server = configured(module + balancer([a, b], ballast="probe=/health probeinterval=50ms"), mpm="prefork")
    server.wrapper = [] if os.geteuid() == 0 else ["unshare", "--map-current-user", "--keep-caps"]
    server.start().expect_log('to "down"')
    assert server.get().headers["X-User"] == str(user) and server.served(6) == "bababa"
    (first,) = wait_for(lambda: tick_processes(server))
    wait_for(lambda: int(status_of(first)["CapPrm"], 16) == 0)
    server.reload()
    wait_for(lambda: len(tick_processes(server)) == 1 and not status_of(first))
    os.kill(tick_processes(server)[0], signal.SIGKILL)
    a.answers(503)
    wait_for(lambda: server.states() == ["down", "up"], timeout=40)
    server.stop()
    wait_for(lambda: not tick_processes(server))


# An event child that gets its last connection as it starts may never exit, so the next needs a place of its own.
@pytest.mark.parametrize("sizing", [None, ONE_CHILD + "ServerLimit 16\n"], ids=["prefork", "event"])
def test_a_hung_member_fails_its_probes_though_no_child_lives_that_long(httpd, backends, sizing):
    a, b = backends("ab")
    a.hangs()
    conf = "MaxConnectionsPerChild 1\n" + balancer([(a, "status=+D probe=/ probeinterval=100ms probetimeout=3s"), b])
    few = "StartServers 2\nMinSpareServers 2\nMaxSpareServers 4\nMaxRequestWorkers 4\n"
    server = httpd(conf, mpm="event" if sizing else "prefork", sizing=sizing or few)
    server.expect_log('to "down"', "MaxRequestWorkers", "AH03490")
    wait_for(lambda: server.states() == ["down", "up"], timeout=40)


def test_a_stop_does_not_wait_for_probes(httpd, backends, mpm):
    (a,) = backends("a")
    a.hangs()
    server = httpd(balancer([(a, "probe=/ probetimeout=120s")]), mpm=mpm)
    a.wait_held()
    server.stop()
