"""ballastctl roll: restarting members one by one."""
import itertools
import json
import os
import sys
import types

import pytest

from rig.ctl import COUNTED, NOTE, STICKY, hold_request, holds, outlasts_polls
from rig.httpd import balancer
from rig.net import HOST, Load, free_port, later, request, wait_for
from rig.programs import Program

CHECKED = "hcmethod=GET hcuri=/health hcinterval=100ms"

# Like many application servers, it listens some time before it can serve.
APPLICATION = """
import http.server, os, socketserver, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.005)
        self.send_response(200 if time.monotonic() > ready else 500)
        self.send_header("X-Member", str(os.getpid()))
        self.end_headers()
    def log_message(self, *_):
        pass
class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64
    server_bind = socketserver.TCPServer.server_bind  # without a reverse lookup
ready = time.monotonic() + 0.3
Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


@pytest.mark.parametrize("proof", ["ready", "hcmethod"])
def test_a_roll_of_real_processes_under_load_fails_no_request(ctl_site, ctl, directory, keep, proof):
    programs = {}
    for name in "abc":
        port = free_port()
        command = [sys.executable, "-c", APPLICATION, HOST, str(port)]
        programs[name] = keep(Program(name, command, directory / f"{name}.log", port))
        programs[name].url = f"http://{HOST}:{port}"
    wait_for(lambda: all(request(program.wait().port, "GET", "/").status == 200 for program in programs.values()))
    members = [(program, CHECKED * (proof == "hcmethod")) for program in programs.values()]
    # No retries, so that the balancer cannot cover for a mistake.
    server = ctl_site(balancer(members, STICKY, ballast="retryon=none"), modules=["proxy_hcheck"])
    server.expect_log("AH00957", "AH00959", "down")
    cookies = itertools.cycle([None, "S=x.a", "S=x.b", "S=x.c"])
    ready = ["--ready", 'curl -fsm 2 "$BALLAST_MEMBER_URL"'] * (proof == "ready")
    os.mkfifo(directory / "asked")
    os.mkfifo(directory / "done")

    def supervise():
        for _ in programs:
            program = programs[(directory / "asked").read_text().strip()]
            program.stop()
            program.start()
            (directory / "done").write_text("\n")

    later(supervise)
    with Load(lambda: server.get(cookie=next(cookies)), seconds=40) as load:
        load.more(40)
        run = ctl("roll app", *ready, "--", "sh", "-c", 'echo "$BALLAST_MEMBER_ROUTE" >asked; read -r _ <done')
        load.more(40)

    assert "Rolled 3 of 3" in run.out and load.failures == []
    assert len({response.member for response in load.results}) == 6
    assert [member["overrides"] for member in server.balancer()["members"]] == [{}, {}, {}]


def test_roll_runs_the_command_only_on_a_member_that_is_empty_and_fully_out(ctl_site, backends, ctl, directory):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], STICKY) + COUNTED)
    answer = hold_request(server, a)
    script = 'env >"$BALLAST_MEMBER_ROUTE.env"; echo "$1"; ballastctl --json status app >"$BALLAST_MEMBER_ROUTE.json"'
    run = ctl.start("roll app --ready true --json -- sh -c", script, "sh", "$HOME --wait").says("1 in flight")
    with Load(lambda: server.get(cookie="S=x.a"), threads=1, pause=0.02):
        wait_for(lambda: holds(server) == ["ND", ""], "sessions not to hold up the roll")
    assert outlasts_polls(server, run) and not (directory / "a.env").exists()
    a.release()

    assert json.loads(run.ends().out) == {"rolled": [a.url, b.url], "skipped": []}
    assert answer.result().status == 200 and "$HOME --wait\n" in run.err
    seen = json.loads((directory / "b.json").read_text())["members"]
    assert [member["settings"]["disabled"] for member in seen] == [False, True]
    assert {
        "BALLAST_BALANCER=app",
        "BALLAST_VHOST=main",
        "BALLAST_MEMBER_SOCKET=",
        f"BALLAST_MEMBER_ID={seen[1]['id']}",
        f"BALLAST_MEMBER_URL={b.url}",
        f"BALLAST_MEMBER_HOST={HOST}",
        f"BALLAST_MEMBER_PORT={b.port}",
    } <= set((directory / "b.env").read_text().splitlines())


def test_roll_tells_the_command_a_members_socket(ctl_site, ctl, directory):
    members = [types.SimpleNamespace(name=name, url=f"unix:{directory}/{name}|http://{name}") for name in "ab"]
    ctl_site(balancer(members))
    ctl("roll app --ready true -- sh -c", 'echo "$BALLAST_MEMBER_SOCKET" >>sockets')
    assert (directory / "sockets").read_text().split() == [f"{directory}/a", f"{directory}/b"]


def test_roll_leaves_members_that_were_already_out_as_they_were(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("abcdef")))
    server.patch("a", draining=True)
    server.patch("c", disabled=True)
    server.patch("d", stopped=True)
    run = ctl("roll app --ready", "ballastctl disable app f", *NOTE)
    assert ctl.rolled == "be" and "skipped 4" in run.out
    assert holds(server) == ["N", "", "D", "S", "", "D"]


@pytest.mark.parametrize(
    "words, code, message, left",
    [
        (["--", "sh", "-c", "exit 3"], 6, "status 3. a is left disabled", "ND"),
        (["--", "./missing"], 6, "No such file", "ND"),
        (["--ready", "./missing", "--", "true"], 6, "Correct --ready. a is left disabled", "ND"),
        (["--ready", "sleep 60", "--", "true"], 5, "--ready to succeed. a is left disabled", "ND"),
        (["--", "ballastctl", "set", "app", "a", "stopped=on"], 1, "a is left stopped", "NDS"),
        (["--", "true"], 5, "use --ready or a health check. a is left enabled", ""),
    ],
    ids=["command fails", "no command", "no test", "never ready", "stopped meanwhile", "idle site"],
)
def test_roll_stops_at_the_first_failure(ctl_site, backends, ctl, words, code, message, left):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b]))
    assert message in ctl("roll app --timeout 1s", *words, code=code).err
    assert holds(server) == [left, ""] and b.url not in {event["member"] for event in server.events()}


def test_an_interrupted_roll_ends_its_command_and_says_how_the_member_is_left(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("ab")))
    run = ctl.start("roll app -- sh -c", "echo begun; exec sleep 60").says("begun").interrupt().ends(130)
    assert "a is left disabled" in run.err and holds(server) == ["ND", ""]


def test_roll_waits_for_a_health_check_that_hangs(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([(a, CHECKED), (b, CHECKED)]) + COUNTED, modules=["proxy_hcheck"]).expect_log("down")
    a.hangs()
    wait_for(lambda: a.held)
    run = ctl.start("roll app", *NOTE).says("waiting for its health check")
    assert outlasts_polls(server, run, 8) and ctl.rolled == "a" and holds(server) == ["ND", ""]
    a.recovers()
    a.release()
    run.ends()
    assert ctl.rolled == "ab" and server.states() == ["up", "up"]


def test_roll_waits_for_probes_that_pass_not_for_a_state_that_has_yet_to_change(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], ballast="probe=/ probeinterval=50ms probefails=1000") + COUNTED)
    a.answers(500)
    run = ctl.start("roll app", *NOTE).says("waiting for its probe")
    assert outlasts_polls(server, run, 8) and ctl.rolled == "a" and holds(server) == ["ND", ""]
    a.recovers()
    run.ends()
    assert ctl.rolled == "ab" and holds(server) == ["", ""]


def test_without_a_check_only_good_answers_let_the_roll_go_on(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], ballast="ejectafter=0") + COUNTED)
    with Load(server.get, threads=1, pause=0.01):
        a.answers(500)
        assert "a is left disabled" in ctl("roll app --timeout 500ms -- true", code=5).err
        ctl("enable app a")
        a.answers(404)
        run = ctl.start("roll app", *NOTE).says("good answers")
        assert outlasts_polls(server, run) and ctl.rolled == "a"
        a.recovers()
        run.ends()
    assert ctl.rolled == "ab" and holds(server) == ["", ""]


def test_roll_refuses_what_it_cannot_do_safely_before_it_changes_anything(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, (b, "status=+H")]) + balancer([a], name="solo", path=""))
    assert "b is in reserve" in ctl("roll app", *NOTE, code=1).err
    assert "--force" in ctl("roll solo --ready true", *NOTE, code=1).err
    assert ctl.rolled == "" and server.events() == []
    ctl("roll solo --ready true --force", *NOTE)
    assert ctl.rolled == "a"
