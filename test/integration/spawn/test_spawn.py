"""BallastSpawn, with Debian's php-cgi and gunicorn."""
import grp
import os
import pathlib
import pwd
import re
import signal
import socket
import socketserver
import struct
import subprocess
import threading
import time

import pytest

from rig.httpd import MANAGER, OUT, ROOT, load
from rig.net import HOST, Load, later, wait_for
from rig.spawning import GUNICORN, PHP, descendants, make_site, parent_of, php_pool, runs, script
from rig.spawning import status_of, supervisor_of

IS_ROOT = os.geteuid() == 0
BROKEN_OFF = ("AH01067", "AH01068", "AH01075", "was killed by signal", "left a request unanswered")


@pytest.fixture
def site(directory):
    return make_site(directory)


@pytest.fixture
def spawn(httpd):
    return lambda conf, modules=(), **options: httpd(conf, modules=["proxy_fcgi", *modules], **options)


def members(server):
    return server.balancer()["members"]


def urls(server):
    return {member["url"] for member in members(server)}


def await_members(server, count):
    wait_for(lambda: len(members(server)) == count, f"{count} members", timeout=60)
    return urls(server)


def pid_of(response):
    assert response.status == 200, response
    return int(response.member)


def hold(server, site, name):
    """Occupies a process. Returns its pid, and a function that frees it and gives the response."""
    future = later(server.get, f"/?hold={name}")
    wait_for((site / f"{name}.held").exists, f"{name} to be held")

    def free():
        (site / f"{name}.free").touch()
        return future.result(30)

    return int((site / f"{name}.held").read_text()), free


def sockets(server):
    return list(server.directory.glob("ballast-*"))


def http_pool(site, command, keys=""):
    return f"""
<Proxy "balancer://app">
BallastSpawn "{command}" scheme=http dir={site} {keys}
BallastSet queuetimeout=30s
</Proxy>
ProxyPass "/" "balancer://app/"
"""


def ctl(server, *words):
    command = [OUT / "ballastctl", "--url", server.url + MANAGER, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


# ---- Starting and scaling ----


def test_the_first_request_starts_a_process_and_idleness_stops_it(spawn, site, mpm):
    server = spawn(php_pool(site, "minprocs=0 idle=300ms"), mpm=mpm)
    assert members(server) == [] and sockets(server) == []
    pid = pid_of(server.get())
    wait_for(lambda: not runs(pid) and not members(server) and not sockets(server), "the process to go")
    assert pid_of(server.get()) != pid


def test_minprocs_start_with_the_server_and_outlast_idleness(spawn, site):
    server = spawn(php_pool(site, "minprocs=2 maxprocs=3 idle=100ms"))
    await_members(server, 2)
    assert all(member["spawned"] and member["settings"]["maxbusy"] == 1 for member in members(server))
    held = [hold(server, site, name) for name in "abc"]
    assert [free().status for _, free in held] == [200] * 3
    await_members(server, 2)
    wait_for(lambda: sum(runs(pid) for pid, _ in held) == 2, "the third process to stop")


def test_at_maxprocs_requests_wait_for_whichever_process_frees_first(spawn, site):
    server = spawn(php_pool(site, "minprocs=0 maxprocs=2"))
    _, free_first = hold(server, site, "a")
    assert len(sockets(server)) == 1
    second, free_second = hold(server, site, "b")
    waiters = [later(server.get) for _ in range(3)]
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 3)
    assert len(sockets(server)) == 2
    free_second()
    assert [pid_of(waiter.result(30)) for waiter in waiters] == [second] * 3
    assert free_first().status == 200


def test_a_process_that_timed_out_gets_no_further_request(spawn, site):
    server = spawn(php_pool(site, "maxprocs=1") + "ProxyTimeout 3\n").expect_log(*BROKEN_OFF, "ignored SIGTERM")
    stalled = later(server.request, "POST", "/?hold=a", b"")
    wait_for((site / "a.held").exists)
    assert pid_of(server.request("POST", "/", b"")) != int((site / "a.held").read_text())
    assert stalled.result(30).status == 504
    (site / "a.free").touch()


def test_nor_does_one_whose_request_died_with_its_child(spawn, site):
    server = spawn(php_pool(site, "maxprocs=1")).expect_log(*BROKEN_OFF, "ignored SIGTERM", "AH10392")
    later(server.request, "POST", "/?hold=a", b"")
    wait_for((site / "a.held").exists)
    server.kill_children()
    assert pid_of(server.request("POST", "/", b"")) != int((site / "a.held").read_text())
    (site / "a.free").touch()


def test_maxbusy_overrules_one_request_at_a_time(spawn, site):
    server = spawn(php_pool(site, "env=PHP_FCGI_CHILDREN=2 maxprocs=1", extra="BallastSet maxbusy=2"))
    held = [hold(server, site, name) for name in "ab"]
    assert [member["counters"]["busy"] for member in members(server)] == [2]
    assert [free().status for _, free in held] == [200] * 2


def test_a_process_is_replaced_after_maxrequests(spawn, site):
    server = spawn(php_pool(site, "maxprocs=1 maxrequests=5"))
    (first,) = {pid_of(server.get()) for _ in range(5)}
    wait_for(lambda: not runs(first), "the process to be replaced")
    assert pid_of(server.get()) != first and server.events() == []


@pytest.mark.parametrize("binding", ["", "--bind unix:{socket}", "--bind 127.0.0.1:{port}"])
def test_gunicorn_gets_its_socket_and_is_replaced_with_its_workers(spawn, site, binding):
    server = spawn(http_pool(site, f"{GUNICORN} {binding} app:app", "minprocs=0 maxprocs=1"))
    server.expect_log("was killed by signal 9")
    worker = pid_of(server.get())
    assert ("127.0.0.1" in members(server)[0]["url"]) == ("{port}" in binding)
    os.kill(parent_of(worker), signal.SIGKILL)
    wait_for(lambda: not runs(worker), "the worker to follow its master")
    server.expect_log("AH00957", "AH02454", "AH01114", "AH00959", 'to "down"')
    assert pid_of(server.get()) != worker


@pytest.mark.parametrize("scheme, head", [("scgi", "Status: 200 OK"), ("uwsgi", "HTTP/1.1 200 OK")])
def test_other_schemes_get_their_socket_by_listen_fds(spawn, site, scheme, head):
    (site / "serve.py").write_text(
        f"""
import os, socket
assert (os.environ["LISTEN_FDS"], os.environ["LISTEN_PID"]) == ("1", str(os.getpid()))
listener = socket.socket(fileno=3)
while True:
    with listener.accept()[0] as client:
        if client.recv(65536):
            client.sendall(b"{head}\\r\\nContent-Length: 2\\r\\n\\r\\nhi")
            client.shutdown(socket.SHUT_WR)
            while client.recv(65536):
                pass
"""
    )
    conf = http_pool(site, "/usr/bin/python3 serve.py").replace("scheme=http", f"scheme={scheme}")
    assert spawn(conf, [f"proxy_{scheme}"]).get().text == "hi"


def test_no_request_waits_for_a_slow_start_while_another_process_is_free(spawn, site):
    program = script(site / "run", f"mkdir {site}/first 2>/dev/null || exec sleep 120; exec {PHP}")
    server = spawn(php_pool(site, "minprocs=2 maxprocs=2", program))
    assert len({pid_of(server.get()) for _ in range(6)}) == 1
    assert server.balancer()["spawn"]["starting"] == 1


# ---- What a process is given ----


def test_a_process_gets_a_clean_start_and_no_shell(spawn, site):
    server = spawn(php_pool(site, f'env="VERSION=a b" dir={site}', f"{PHP} -d 'user_agent=$HOME;*'"))
    response = server.get()
    assert response.text == "a b"
    process = pathlib.Path(f"/proc/{pid_of(response)}")
    (site / "index.php").write_text(
        '<?php foreach (["environ", "cmdline"] as $name) echo file_get_contents("/proc/self/$name"); '
        'echo readlink("/proc/self/fd/0");'
    )
    *words, descriptor = server.get().text.split("\0")
    assert words == ["PATH=/usr/local/bin:/usr/bin:/bin", "VERSION=a b", PHP, "-d", "user_agent=$HOME;*"]
    assert descriptor.startswith("socket:") and int(status_of(process.name)["SigBlk"], 16) == 0


def test_output_goes_to_the_current_log_with_the_members_name(spawn, site):
    program = script(site / "run", f"echo out in $PWD; ls /proc/self/fd | xargs echo fds >&2; exec {PHP}")
    server = spawn(php_pool(site, f"dir={site}", program))
    (url,) = await_members(server, 1)
    wait_for(lambda: f"balancer://app: {url} wrote: fds 0 1 2 3\n" in server.log, "the output")
    assert f"{url} wrote: out in {site}" in server.log

    pid = pid_of(server.get())
    (server.directory / "error.log").rename(server.directory / "rotated.log")
    server.reload()
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: f"{url} wrote: out" in server.expect_log(*BROKEN_OFF).log, "output in the new log")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("command", [PHP, PHP + " -b {socket}"])
def test_a_process_never_runs_as_root_and_its_socket_is_private(spawn, site, named, command):
    client = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())
    user = pwd.getpwnam("daemon") if IS_ROOT and named else client
    keys = f"user={user.pw_name} group={grp.getgrgid(user.pw_gid).gr_name}" if named else ""
    server = spawn(php_pool(site, keys, command))
    status = status_of(pid_of(server.get()))
    assert set(status["Uid"].split()) == {str(user.pw_uid)} and set(status["Gid"].split()) == {str(user.pw_gid)}
    assert not IS_ROOT or status["Groups"] == ""
    folder, entry = sockets(server)[0].stat(), (sockets(server)[0] / "socket").stat()
    assert folder.st_mode & 0o067 == 0 and folder.st_uid == (os.geteuid() if command == PHP else user.pw_uid)
    assert command != PHP or (entry.st_uid, entry.st_mode & 0o777) == (client.pw_uid, 0o600)


# ---- Exits ----


def test_no_post_is_lost_or_logged_when_php_cgi_exits_by_itself(spawn, site):
    server = spawn(php_pool(site, "minprocs=2 maxprocs=2"))
    before = await_members(server, 2)
    with Load(lambda: server.request("POST", "/", b"order"), pause=0) as traffic:
        wait_for(lambda: traffic.failures or len({each.member for each in traffic.results}) >= 4, timeout=120)
    assert not traffic.failures and {each.text for each in traffic.results} == {"order"}
    assert urls(server) == before and server.events() == [] and not server.log_lines("balancer://app")


def test_a_get_survives_the_killing_of_the_only_process(spawn, site):
    server = spawn(php_pool(site, "maxprocs=1")).expect_log(*BROKEN_OFF)
    pid, free = hold(server, site, "a")
    os.kill(pid, signal.SIGKILL)
    assert pid_of(free()) != pid
    wait_for(lambda: "was killed by signal 9" in server.log)


def test_a_crash_loop_backs_off_shows_its_status_and_can_end(spawn, site):
    program = script(site / "run", f"[ -e {site}/mended ] && exec {PHP}; echo no database >&2; exit 3")
    server = spawn(php_pool(site, command=program)).expect_log("exited with status 3")
    wait_for(lambda: len(server.log_lines("exited with status 3")) >= 3)
    assert re.findall(r"waits (\d+) ms", server.log)[:3] == ["100", "200", "400"]
    assert "exited with status 3" in server.balancer()["spawn"]["failure"] and members(server) == []
    assert "exited with status 3" in server.get(MANAGER).text and "wrote: no database" in server.log
    (site / "mended").touch()
    assert server.get().status == 200
    wait_for(lambda: server.balancer()["spawn"]["failure"] == "")


def test_a_closed_pool_stays_closed_when_its_process_dies(spawn, site):
    server = spawn(http_pool(site, f"{GUNICORN} -b 127.0.0.1:{{port}} app:app", "minprocs=1 maxprocs=1"))
    server.expect_log("was killed by signal 9", "request refused")
    master = parent_of(pid_of(server.get()))
    server.patch(members(server)[0]["id"], disabled=True)
    time.sleep(1)  # the supervisor looks several times a second
    os.kill(master, signal.SIGKILL)
    wait_for(lambda: not members(server))
    assert wait_for(lambda: members(server))[0]["settings"]["disabled"] and server.get().status == 503


def test_a_process_that_ignores_sigterm_is_killed(spawn, site):
    program = script(site / "run", f"trap '' TERM; {PHP}; exec sleep 120")
    server = spawn(php_pool(site, command=program)).expect_log("ignored SIGTERM")
    stubborn = parent_of(pid_of(server.get()))
    server.reload(php_pool(site))
    wait_for(lambda: not runs(stubborn) and "ignored SIGTERM, so it is killed" in server.log)


# ---- Reloads and restarts ----


@pytest.mark.parametrize("persist", ["On", "Off"])
def test_a_reload_keeps_processes_and_never_saves_them(spawn, site, persist):
    server = spawn(php_pool(site, "maxprocs=1") + f"BalancerPersist {persist}\n")
    pid = pid_of(server.get())
    (member,) = members(server)
    server.patch(member["id"], loadfactor=2)
    for hard in (False, True):
        server.reload(hard=hard)
        assert pid_of(server.get()) == pid and urls(server) == {member["url"]}
    assert not [event for event in server.events() if event["what"] in ("added", "removed")]
    assert persist == "Off" or "fcgi" not in (server.directory / "ballast/state.xml").read_text()


def test_processes_outlive_a_reload_that_outgrows_the_scoreboard(spawn, site):
    conf = php_pool(site, "maxprocs=2")
    server = spawn(conf)
    pid = pid_of(server.get())
    server.reload(conf + "".join(f"<Proxy balancer://other{i} timeout=1>\n</Proxy>\n" for i in range(300)))
    held = [hold(server, site, name) for name in "ab"]
    assert held[0][0] == pid and [free().status for _, free in held] == [200] * 2


def test_a_changed_line_rolls_without_losing_a_request(spawn, site):
    server = spawn(php_pool(site, "minprocs=2 maxprocs=2 env=VERSION=old"))
    before = await_members(server, 2)
    pid, free = hold(server, site, "a")
    with Load(lambda: server.request("POST", "/", b"")) as traffic:
        server.reload(php_pool(site, "minprocs=2 maxprocs=2 env=VERSION=new"), wait_for_old=False)
        wait_for(lambda: not urls(server) & before, "the old members to leave")
    assert not traffic.failures and server.get().text == "new" and len(members(server)) == 2
    assert free().text == "old"
    wait_for(lambda: not runs(pid), "the drained process to stop")


@pytest.mark.parametrize("command, why", [("/bin/false", "exited with status 1"), ("/gone", "cannot execute /gone")])
def test_old_processes_keep_serving_if_the_new_command_cannot_start(spawn, site, command, why):
    server = spawn(php_pool(site, "maxprocs=1")).expect_log("exited with status", "/gone cannot be run")
    pid = pid_of(server.get())
    server.reload(php_pool(site, "maxprocs=1", command))
    wait_for(lambda: why in server.log and "failure 2 in a row" in server.log)
    assert pid_of(server.get()) == pid
    server.reload(php_pool(site, "maxprocs=1"))
    wait_for(lambda: server.balancer()["spawn"] == {"starting": 0, "restarting": False, "failure": ""})
    assert pid_of(server.get()) == pid


@pytest.mark.parametrize("rest", ["", "<Proxy balancer://app timeout=1>\n</Proxy>"])
def test_removing_the_line_stops_its_processes(spawn, site, rest):
    server = spawn(php_pool(site))
    pid = pid_of(server.get())
    server.reload(rest)
    wait_for(lambda: not runs(pid) and not sockets(server))
    assert not rest or (members(server) == [] and "spawn" not in server.balancer())


def test_the_api_and_ballastctl_restart_the_processes(spawn, site):
    program = script(site / "run", f"exec {PHP}")
    server = spawn(php_pool(site, "minprocs=2", program) + "<Proxy balancer://plain timeout=1>\n</Proxy>")
    first = await_members(server, 2)
    assert server.api("POST", "balancers/app/restart?reason=deploy", {}).status == 202
    wait_for(lambda: not urls(server) & first and not server.balancer()["spawn"]["restarting"])
    assert [(event["what"], event["why"]) for event in server.events()] == [("restart", "deploy")]

    second = await_members(server, 2)
    assert ctl(server, "restart", "app", "--wait").stdout == "balancer://app: restarted\n"
    wait_for(lambda: not urls(server) & second)

    script(program, "exit 4")
    failed = ctl(server.expect_log("status 4"), "restart", "app", "--wait")
    assert failed.returncode == 1 and "exited with status 4" in failed.stderr and server.get().status == 200
    assert server.api("POST", "balancers/plain/restart", {}).status == 409
    assert server.api("POST", "balancers/app/restart", {}, {"Origin": "http://elsewhere.invalid"}).status == 403


def test_the_api_can_replace_a_spawned_member_but_not_make_one(spawn, site):
    server = spawn(php_pool(site))
    pid = pid_of(server.get())
    for key in ("spawned", "command"):
        assert server.api("POST", "balancers/app/members", {"url": f"fcgi://{HOST}:1", key: True}).status == 422
    server.call("DELETE", f"balancers/app/members/{members(server)[0]['id']}?force=1")
    assert pid_of(server.get()) != pid
    wait_for(lambda: not runs(pid))


# ---- Leaving nothing behind ----


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_outlives_httpd(spawn, site, end, mpm):
    server = spawn(php_pool(site, command=script(site / "run", f"(setsid sleep 120 &); exec {PHP}")), mpm=mpm)
    keeper = parent_of(pid_of(server.get()))
    server.reload()
    everything = {wait_for(lambda: supervisor_of(server)), keeper, *descendants(keeper)}
    assert len(everything) == 4
    getattr(server, end)()
    assert end == "kill" or (server.process.returncode == 0 and not sockets(server))
    wait_for(lambda: not any(map(runs, everything)) and not sockets(server), "everything to go")


def test_a_killed_supervisor_is_replaced_while_its_processes_serve(spawn, site):
    server = spawn(php_pool(site, "maxprocs=2")).expect_log("supervisor of spawned processes has died")
    pid = pid_of(server.get())
    os.kill(supervisor_of(server), signal.SIGKILL)
    held = [hold(server, site, name) for name in "ab"]
    assert held[0][0] == pid and [free().status for _, free in held] == [200] * 2


def test_a_killed_keeper_takes_its_processes_along_and_is_replaced(spawn, site):
    server = spawn(php_pool(site, command=script(site / "run", f"sleep 120 & exec {PHP}")))
    keeper = parent_of(pid_of(server.get()))
    family, before = descendants(keeper), urls(server)
    os.kill(keeper, signal.SIGKILL)
    wait_for(lambda: not any(map(runs, family)) and not urls(server) & before)
    assert server.get().status == 200 and len(sockets(server)) == 1


# ---- Sockets and ports ----


@pytest.mark.parametrize("command", [PHP, PHP + " -b {socket}"])
def test_root_does_not_empty_a_directory_that_was_moved_into_a_sockets_place(spawn, site, command):
    server = spawn(php_pool(site, command=command))
    pid_of(server.get())
    (folder,) = sockets(server)
    folder.rename(server.directory / "aside")
    folder.mkdir()
    (folder / "precious").touch()
    server.stop()

    # Without root, the directory is the process's own like any other.
    assert (folder / "precious").exists() == (os.geteuid() == 0)


def test_what_a_process_leaves_beside_its_socket_is_removed(spawn, site):
    program = script(site / "run", f'mkdir -p "$1.d/deep"; ln -s {site} "$1.d/link"; exec {PHP} -b "$1"')
    server = spawn(php_pool(site, "maxprocs=1", f"{program} {{socket}}")).expect_log("was killed by signal 9")
    pid = pid_of(server.get())
    keeper = parent_of(pid)
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: "was killed by signal 9" in server.log)
    server.expect_log("AH00957", "AH02454", "AH01079", 'to "down"')
    assert parent_of(pid_of(server.get())) == keeper
    server.stop()
    assert not sockets(server) and (site / "index.php").exists()


@pytest.mark.parametrize("address", ["{socket}", "127.0.0.1:{port}"])
def test_an_address_that_another_has_taken_is_given_up(spawn, site, address):
    program = script(site / "run", f'[ -e {site}/mended ] && exec {PHP} -b "$1"; echo "at $1"; exit 3')
    server = spawn(php_pool(site, "maxprocs=1", f"{program} {address}")).expect_log("in a row")
    taken = wait_for(lambda: server.log_lines("wrote: at "))[0].split()[-1]

    def take():
        try:
            if address == "{socket}":
                pathlib.Path(taken).parent.rmdir()
                pathlib.Path(taken).parent.symlink_to(site)
            else:
                other.bind(("127.0.0.1", int(taken.rpartition(":")[2])))
            return True
        except OSError:
            return False

    with socket.socket() as other:
        wait_for(take)
        (site / "mended").touch()
        pid_of(server.get())
    assert taken not in urls(server).pop() and not (site / "socket").exists()


# ---- Output and stopping ----


def test_a_process_can_open_its_output_by_name(spawn, site):
    server = spawn(php_pool(site, command=script(site / "run", f"echo by name >/dev/stderr; exec {PHP}")))
    assert wait_for(lambda: server.log_lines("wrote: "))[0].endswith("wrote: by name")


def test_a_program_below_a_wrapper_gets_its_time_to_stop(spawn, site):
    tidy = f"trap 'sleep 0.2; touch {site}/tidied; exit' TERM; touch {site}/set; sleep 120 & wait"
    server = spawn(php_pool(site, command=script(site / "run", f"({tidy}) & exec {PHP}")))
    wait_for((site / "set").exists)
    server.stop()
    assert (site / "tidied").exists()


def test_output_that_nobody_reads_does_not_hold_up_a_keeper(spawn, site):
    program = script(site / "run", f"[ -e {site}/loud ] && seq 100000 && touch {site}/said; exec {PHP}")
    server = spawn(php_pool(site, command=program) + "LogLevel warn\n").expect_log("was killed by signal 9")
    pid, supervisor = pid_of(server.get()), supervisor_of(server)
    (site / "loud").touch()
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(pid, signal.SIGKILL)
        wait_for((site / "said").exists, timeout=10)
    finally:
        os.kill(supervisor, signal.SIGCONT)


def test_a_program_that_exits_after_each_connection_is_not_started_without_pause(spawn, site):
    command = (
        "/usr/bin/python3 -S -c 'import _socket as s, time; s.socket(fileno=3)._accept(); print(time.monotonic())'"
    )
    server = spawn(http_pool(site, command))
    wait_for(lambda: len(server.log_lines("wrote: ")) >= 10)
    times = [float(line.split()[-1]) for line in server.log_lines("wrote: ")]
    assert times[9] - times[0] > 0.6


# ---- Unloading and bounds ----


def test_unloading_the_module_stops_its_processes_after_their_requests(spawn, site):
    conf = php_pool(site, "maxprocs=1")
    server = spawn(conf)
    pid, loading = pid_of(server.get()), server.loading
    server.reload()
    _, free = hold(server, site, "a")
    server.loading = load("proxy")
    server.reload("", wait_for_old=False)
    assert pid_of(free()) == pid
    wait_for(lambda: not runs(pid) and not sockets(server), "the process to go", timeout=10)

    server.loading = loading
    server.reload(conf)
    pid = pid_of(server.get())
    server.reload()
    assert pid_of(server.get()) == pid


def test_old_processes_keep_serving_if_the_new_scheme_has_no_module(spawn, site):
    server = spawn(php_pool(site, "maxprocs=1")).expect_log("needs mod_proxy_scgi.c")
    pid = pid_of(server.get())
    server.reload(php_pool(site, "maxprocs=1", PHP + " -b {socket}").replace("scheme=fcgi", "scheme=scgi"))
    wait_for(lambda: "mod_proxy_scgi.c" in server.balancer()["spawn"]["failure"], timeout=5)
    assert pid_of(server.get()) == pid and server.balancer()["spawn"]["starting"] == 0


def test_processes_that_finish_their_requests_cannot_pile_up(spawn, site):
    other = php_pool(site, "minprocs=0").replace("//app", "//other").replace('"/"', '"/other"')
    server = spawn(other + php_pool(site, "maxprocs=1 maxrequests=1"))
    held = [hold(server, site, name) for name in "abc"]
    waiter = later(server.get)
    wait_for(lambda: waiter.done() or server.balancer()["counters"]["waiting"])

    # The other pool's start shows that the supervisor has seen the waiter.
    assert server.get("/other").status == 200
    assert len(sockets(server)) == 3 + 1 and not waiter.done()
    assert [free().status for _, free in held] == [200] * 3 and waiter.result(30).status == 200


# ---- The examples ----


def examples(site, *names):
    return f"Define SITE {site}\nDocumentRoot {site}\n" + "".join(
        f"Include {ROOT}/conf/examples/{name}.conf\n" for name in names
    )


def test_the_example_serves_php_and_python(spawn, site):
    server = spawn(examples(site, "spawn") + "BallastSet queuetimeout=30s")
    (site / "path.php").write_text('<?php echo $_SERVER["SCRIPT_NAME"], " ", $_SERVER["PATH_INFO"], " ", $_GET["q"];')
    assert server.get("/path.php/more?q=1").text == "/path.php /more 1"
    assert server.get("/app/").text == "python"


def test_x_sendfile_works_with_a_pool(spawn, site):
    downloads = site.parent / "downloads"
    downloads.mkdir()
    (downloads / "big").write_bytes(content := os.urandom(300000))
    (site / "get.php").write_text(f'<?php header("X-Sendfile: {downloads}/big");')
    server = spawn(f"Define DOWNLOADS {downloads}\n" + examples(site, "spawn", "xsendfile"), ["xsendfile"])
    response = server.get("/get.php")
    assert response.body == content and "X-Sendfile" not in response.headers
    wait_for(lambda: [member["counters"]["busy"] for member in server.balancer("php")["members"]] == [0])


class Authorizer(socketserver.StreamRequestHandler):
    """Admits requests with the right token as alice."""

    def handle(self):
        parameters = b""
        while True:
            _, kind, request, length, padding = struct.unpack("!BBHHBx", self.rfile.read(8))
            parameters += self.rfile.read(length + padding)
            if kind == 4 and not length:
                break
        admitted = b"Bearer sesame" in parameters
        answer = b"Status: 200\r\nVariable-USER_NAME: alice\r\n\r\n" if admitted else b"Status: 401\r\n\r\n"
        for kind, content in ((6, answer), (6, b""), (3, bytes(8))):
            self.wfile.write(struct.pack("!BBHHBx", 1, kind, request, len(content), 0) + content)
        self.rfile.read()


def test_a_fastcgi_authorizer_guards_a_pool(spawn, site):
    (site / "private").mkdir()
    (site / "private/who.php").write_text('<?php echo $_SERVER["REMOTE_USER"];')
    with socketserver.ThreadingTCPServer((HOST, 0), Authorizer) as authorizer:
        threading.Thread(target=authorizer.serve_forever, daemon=True).start()
        conf = f"Define AUTHORIZER {HOST}:{authorizer.server_address[1]}\n" + examples(site, "spawn", "authorizer")
        server = spawn(conf, ["authn_core", "authz_user", "authnz_fcgi"])
        assert server.get("/private/who.php").status == 401 and server.balancer("php")["members"] == []
        assert server.get("/private/who.php", headers={"Authorization": "Bearer sesame"}).text == "alice"
        authorizer.shutdown()
