"""ballastctl, as an operator uses it against a real httpd."""
import base64
import hashlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from rig.httpd import MANAGER, OUT, ROOT, balancer, made
from rig.net import HOST, Load, free_port, later, request, wait_for
from rig.programs import Program, certificate

SOURCE = ROOT / "modules/ballast/ctl"
STICKY = "stickysession=S"
NOTE = ["--", "sh", "-c", 'printf %s "$BALLAST_MEMBER_ROUTE" >>rolled']
CHECKED = "hcmethod=GET hcuri=/health hcinterval=100ms"


class Run:
    """One ballastctl, whose output can be read while it runs."""

    def __init__(self, stem, words, environment):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with open(self._out, "w") as out, open(self._err, "w") as err:
            self.process = subprocess.Popen(
                [OUT / "ballastctl", *words], stdout=out, stderr=err, cwd=stem.parent, env=environment
            )

    @property
    def out(self):
        return self._out.read_bytes().decode()

    @property
    def err(self):
        return self._err.read_bytes().decode()

    @property
    def running(self):
        return self.process.poll() is None

    def says(self, text):
        wait_for(lambda: not self.running or text in self.out + self.err, repr(text))
        assert text in self.out + self.err
        return self

    def ends(self, code=0):
        assert self.process.wait(30) == code, self.err
        return self

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


class Ctl:
    """Runs ballastctl with a home of its own, and never with its built-in address."""

    def __init__(self, directory, keep):
        self._directory, self._keep, self._numbers = directory, keep, itertools.count()
        self.environment = {"PATH": f"{OUT}:{os.environ['PATH']}", "HOME": str(directory), "LC_ALL": "C.UTF-8"}
        self.aim(f"http://{HOST}:{free_port()}")

    def aim(self, url):
        self.environment["BALLAST_URL"] = url + MANAGER

    def start(self, words, *more, **variables):
        stem = self._directory / f"ctl{next(self._numbers)}"
        return self._keep(Run(stem, [*words.split(), *more], {**self.environment, **variables}))

    def __call__(self, words, *more, code=0, **variables):
        return self.start(words, *more, **variables).ends(code)

    @property
    def rolled(self):
        """The routes that NOTE has been run for."""
        path = self._directory / "rolled"
        return path.read_text() if path.exists() else ""


@pytest.fixture
def ctl(directory, keep):
    return Ctl(directory, keep)


@pytest.fixture
def site(httpd, ctl):
    """site(conf, ...) starts an httpd and aims ctl at it."""

    def start(*args, **options):
        server = httpd(*args, **options)
        ctl.aim(server.url)
        return server

    return start


def holds(server):
    """Each member's draining, disabled and stopped, as "N", "D" and "S"."""
    letters = {"draining": "N", "disabled": "D", "stopped": "S"}
    return ["".join(letters[f] for f in letters if member["settings"][f]) for member in server.balancer()["members"]]


def hold_request(server, backend):
    answer = later(server.get, "/?hold=1", cookie=f"S=x.{backend.name}")
    backend.wait_held()
    return answer


def outlasts_polls(server, run, count=4):
    """Whether it still runs after `count` more calls to the manager. The site needs COUNTED."""
    log = server.directory / "calls.log"
    goal = log.read_text().count("ballastctl") + count
    wait_for(lambda: not run.running or log.read_text().count("ballastctl") >= goal, "more calls")
    return run.running


COUNTED = "CustomLog calls.log %{User-Agent}i\n"


# ---- Looking ----


def test_status_shows_state_reason_flags_and_overrides(site, backends, ctl):
    a, b, c = backends("abc")
    server = site(balancer([a, (b, "retry=60"), (c, "status=+H")]))
    server.expect_log("AH00957", "AH00959", "AH01114", "down")
    b.stop()
    server.served(2)
    server.patch("a", loadfactor=2.5, draining=True, maxbusy=7)

    lines = ctl("status").out.splitlines()

    rows = [line.split(None, 10) for line in lines[2:5]]
    assert [row[:5] for row in rows] == [
        [a.url, "a", "up", "draining*", "2.5*"],
        [b.url, "b", "down", "-", "1"],
        [c.url, "c", "up", "standby", "1"],
    ]
    assert rows[1][10] == server.member("b")["reason"] != ""
    assert lines[3].index("down") == lines[1].index("STATE")
    assert lines[5].startswith("* a: ") and "maxbusy=7 (configured 0)" in lines[5]
    assert json.loads(ctl("--json status app").out)["members"][0]["settings"]["loadfactor"] == 2.5
    assert [each["name"] for each in json.loads(ctl("status --json").out)["balancers"]] == ["app"]


def test_a_watch_shows_changes_until_interrupted(site, backends, ctl):
    server = site(balancer(backends("ab")))
    server.patch("a", loadfactor=2)
    status = ctl.start("status app --watch").says("2*")
    events = ctl.start("events --watch --json").says("loadfactor")
    server.patch("b", disabled=True)
    status.says("disabled*").interrupt().ends()
    events.says("disabled").interrupt().ends()
    assert [json.loads(line)["what"] for line in events.out.splitlines()] == ["loadfactor", "disabled"]


def test_no_control_character_from_a_server_reaches_the_terminal(backends, ctl):
    (fake,) = backends("x")
    ctl.aim(fake.url)
    text = "é\x1b[2J\x07\r\n\x7f\x9b\u202eend"
    member = {"url": text, "state": text, "reason": text, "settings": {"route": text}, "overrides": {text: {}}}
    document = {"balancers": [{"name": text, "members": [member, 7]}], "events": [{"id": 1, "why": text}]}
    fake.answers(200, json.dumps(document).encode())
    outputs = [ctl("status").out, ctl("events").out]
    as_json = ctl("status --json").out
    fake.answers(409, json.dumps({"detail": text}).encode(), headers={"Content-Type": "application/problem+json"})
    outputs.append(ctl("status", code=1).err)

    assert all("é?[2J??????end" in output and output.replace("\n", "").isprintable() for output in outputs)
    assert as_json.isascii() and as_json.rstrip("\n").isprintable() and json.loads(as_json) == document


# ---- Editing ----


def test_a_member_is_named_by_id_route_address_or_url(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, b]))
    for name in [server.member("a")["id"], "a", a.address, a.url, a.url.upper() + "/"]:
        ctl("disable balancer://app", name)
        assert holds(server) == ["D", ""]
        server.patch("a", draining=True, stopped=True)
        ctl("enable app", name)
        assert holds(server) == ["", ""]
    for name in ["z", "..", "", a.url + "/other"]:
        assert "no member" in ctl("disable app", name, code=1).err


def test_members_are_added_and_removed(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a]))
    added = json.loads(ctl(f"add app {b.url} route=b loadfactor=3 --json").out)
    assert added["settings"]["route"] == "b" and server.served(8).count("b") == 6
    ctl("remove app a")
    assert server.served(2) == "bb"
    assert "--force" in ctl("remove app b", code=1).err
    ctl("--force remove app b")
    assert server.balancer()["members"] == []


def test_set_overrides_all_or_nothing_and_reset_drops_overrides(site, backends, ctl):
    server = site(balancer(backends("ab")))
    assert "loadfactor" in ctl("set app a lbset=1 loadfactor=heavy", code=1).err
    ctl("set app a route", code=2)
    ctl("set app a", os.fsdecode(b"route=\xff"), "lbset=1", code=2)
    assert server.member("a")["overrides"] == {}

    ctl("set app a loadfactor=0.01 slowstart=500ms standby=on")
    ctl("set app lbmethod=bybusyness retrymax=3")
    assert server.member("a")["settings"]["slowstart"] == 0.5
    ctl("reset app a standby")
    ctl("reset app retrymax")
    assert set(server.member("a")["overrides"]) == {"loadfactor", "slowstart"}
    assert set(server.balancer()["overrides"]) == {"lbmethod"}
    ctl("reset app")
    assert server.balancer()["overrides"] == {} != server.member("a")["overrides"]
    ctl("reset app a")
    assert server.member("a")["overrides"] == {}


def test_vhost_picks_the_balancer_and_events_tell_why(site, backends, ctl):
    members = backends("ab")
    hosts = "".join(
        f"<VirtualHost {HOST}:{free_port()}>\nServerName {name}.example\n{balancer(members)}</VirtualHost>\n"
        for name in ("one", "two")
    )
    site(f"{hosts}<Location {MANAGER}>\nBallastManager scope=all\n</Location>")
    assert "--vhost" in ctl("drain app a", code=1).err
    ctl("drain app a --vhost=two.example --reason", "disk & fan, 100% hot")
    assert "draining" not in ctl("status --vhost one.example").out + ctl("events --vhost one.example").out
    assert re.search(r"draining Off -> On .*: disk & fan, 100% hot\n", ctl("events app --vhost two.example").out)


# ---- Draining ----


def test_drain_waits_for_requests_in_flight_across_a_reload(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, b], STICKY) + COUNTED)
    answer = hold_request(server, a)
    run = ctl.start("drain app a --wait").says("a: 1 in flight")
    server.reload(wait_for_old=False)
    assert outlasts_polls(server, run)
    a.release()
    assert "draining, 0 in flight" in run.ends().out
    assert answer.result().status == 200 and server.served(2) == "bb"


def test_a_wait_outlasts_a_stop_and_start_of_httpd(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([(a, "status=+N"), b]))
    run = ctl.start("drain app a --idle 2s").says("in flight")
    server.stop()
    run.says("not answering")
    server.start()
    run.ends()


def test_idle_waits_until_sticky_requests_have_stopped(site, backends, ctl):
    server = site(balancer(backends("ab"), STICKY) + COUNTED)
    with Load(lambda: server.get(cookie="S=x.a"), threads=1, pause=0.02):
        run = ctl.start("drain app a --wait --idle 1s")
        assert outlasts_polls(server, run, 16)
        last_sticky = time.monotonic()
        assert server.get(cookie="S=x.a").member == "a"
    run.ends()
    assert time.monotonic() - last_sticky >= 1


def test_a_wait_that_is_cut_short_says_how_the_member_is_left(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, b], STICKY))
    hold_request(server, a)
    assert "a is left draining" in ctl("drain app a --wait --timeout 200ms", code=5).err
    interrupted = ctl.start("drain app a --wait").says("in flight").interrupt().ends(130)
    assert "a is left draining" in interrupted.err and holds(server) == ["N", ""]

    undone = ctl.start("drain app a --wait").says("in flight")
    ctl(interrupted.err.rpartition("ballastctl ")[2])
    assert "a is left enabled" in undone.ends(1).err
    a.release()


# ---- Rolling ----

# Like many application servers, it listens some time before it can serve.
APPLICATION = """
import http.server, os, sys, time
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
ready = time.monotonic() + 0.3
Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


@pytest.mark.parametrize("proof", ["ready", "hcmethod"])
def test_a_roll_of_real_processes_under_load_fails_no_request(site, ctl, directory, keep, proof):
    programs = {}
    for name in "abc":
        port = free_port()
        command = [sys.executable, "-c", APPLICATION, HOST, str(port)]
        programs[name] = keep(Program(name, command, directory / f"{name}.log", port))
        programs[name].url = f"http://{HOST}:{port}"
    wait_for(lambda: all(request(program.wait().port, "GET", "/").status == 200 for program in programs.values()))
    members = [(program, CHECKED * (proof == "hcmethod")) for program in programs.values()]
    # No retries, so that the balancer cannot cover for a mistake.
    server = site(balancer(members, STICKY, ballast="retryon=none"), modules=["proxy_hcheck"])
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


def test_roll_runs_the_command_only_on_a_member_that_is_empty_and_fully_out(site, backends, ctl, directory):
    a, b = backends("ab")
    server = site(balancer([a, b], STICKY) + COUNTED)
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
        f"BALLAST_MEMBER_ID={seen[1]['id']}",
        f"BALLAST_MEMBER_URL={b.url}",
        f"BALLAST_MEMBER_HOST={HOST}",
        f"BALLAST_MEMBER_PORT={b.port}",
    } <= set((directory / "b.env").read_text().splitlines())


def test_roll_leaves_members_that_were_already_out_as_they_were(site, backends, ctl):
    server = site(balancer(backends("abcdef")))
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
def test_roll_stops_at_the_first_failure(site, backends, ctl, words, code, message, left):
    a, b = backends("ab")
    server = site(balancer([a, b]))
    assert message in ctl("roll app --timeout 1s", *words, code=code).err
    assert holds(server) == [left, ""] and b.url not in {event["member"] for event in server.events()}


def test_an_interrupted_roll_ends_its_command_and_says_how_the_member_is_left(site, backends, ctl):
    server = site(balancer(backends("ab")))
    run = ctl.start("roll app -- sh -c", "echo begun; exec sleep 60").says("begun").interrupt().ends(130)
    assert "a is left disabled" in run.err and holds(server) == ["ND", ""]


def test_roll_waits_for_a_health_check_that_hangs(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([(a, CHECKED), (b, CHECKED)]) + COUNTED, modules=["proxy_hcheck"]).expect_log("down")
    a.hangs()
    wait_for(lambda: a.held)
    run = ctl.start("roll app", *NOTE).says("waiting for its health check")
    assert outlasts_polls(server, run, 8) and ctl.rolled == "a" and holds(server) == ["ND", ""]
    a.recovers()
    a.release()
    run.ends()
    assert ctl.rolled == "ab" and server.states() == ["up", "up"]


def test_roll_waits_for_probes_that_pass_not_for_a_state_that_has_yet_to_change(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, b], ballast="probe=/ probeinterval=50ms probefails=1000") + COUNTED)
    a.answers(500)
    run = ctl.start("roll app", *NOTE).says("waiting for its probe")
    assert outlasts_polls(server, run, 8) and ctl.rolled == "a" and holds(server) == ["ND", ""]
    a.recovers()
    run.ends()
    assert ctl.rolled == "ab" and holds(server) == ["", ""]


def test_without_a_check_only_good_answers_let_the_roll_go_on(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, b], ballast="ejectafter=0") + COUNTED)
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


def test_roll_refuses_what_it_cannot_do_safely_before_it_changes_anything(site, backends, ctl):
    a, b = backends("ab")
    server = site(balancer([a, (b, "status=+H")]) + balancer([a], name="solo", path=""))
    assert "b is in reserve" in ctl("roll app", *NOTE, code=1).err
    assert "--force" in ctl("roll solo --ready true", *NOTE, code=1).err
    assert ctl.rolled == "" and server.events() == []
    ctl("roll solo --ready true --force", *NOTE)
    assert ctl.rolled == "a"


# ---- Reaching the manager ----


def test_credentials_come_from_the_environment_or_netrc(site, backends, ctl, directory):
    digest = base64.b64encode(hashlib.sha1(b"s3cret").digest()).decode()
    (directory / "users").write_text(f"ann:{{SHA}}{digest}\n")
    guard = f"AuthType Basic\nAuthName manager\nAuthUserFile {directory}/users\nRequire valid-user"
    server = site(
        balancer(backends("ab")) + f"<Location {MANAGER}>\n{guard}\n</Location>",
        modules=["auth_basic", "authn_core", "authn_file", "authz_user"],
    )
    server.expect_log("AH01617")
    assert "BALLAST_PASSWORD" in ctl("status", code=4).err
    ctl("status", code=4, BALLAST_USER="ann", BALLAST_PASSWORD="wrong")
    ctl("drain app a", BALLAST_USER="ann", BALLAST_PASSWORD="s3cret")
    (directory / "logins").write_text(f"machine {HOST} login ann password s3cret\n")
    ctl("status", NETRC=str(directory / "logins"))
    (directory / "logins").rename(directory / ".netrc")
    assert "by ann at" in ctl("events").out


def test_https_needs_a_trusted_certificate(site, backends, ctl, directory):
    port, pem = free_port(), certificate(directory)
    secure = f"ServerName {HOST}\nSSLEngine On\nSSLCertificateFile {pem}"
    vhost = f"Listen {HOST}:{port}\n<VirtualHost {HOST}:{port}>\n{secure}\n</VirtualHost>"
    site(balancer(backends("a")) + vhost, modules=["ssl"]).expect_log("AH01873", "AH01882", "AH01906", "AH01909")
    ctl.aim(f"https://{HOST}:{port}")
    assert "--cacert" in ctl("status", code=3).err
    assert "balancer://app" in ctl(f"status --cacert {pem}").out + ctl("status", BALLAST_CACERT=str(pem)).out


def test_an_answer_that_is_not_the_apis_names_cause_and_cure(httpd, backends, ctl):
    assert "Check that httpd is running" in ctl("status", code=3).err
    (other,) = backends("x")
    stock = httpd(balancer([other]), stock=True)
    assert "Load mod_ballast" in ctl(f"status --url {stock.url}{MANAGER}", code=3).err

    ctl.aim(other.url)
    for status, body in [(200, b"<html>Welcome</html>"), (200, b'{"ok": true}'), (404, b'{"detail": "Not Found"}')]:
        other.answers(status, body)
        assert "SetHandler balancer-manager" in ctl("drain app a", code=3).err
    other.answers(403)
    assert "Require" in ctl("status", code=4).err
    other.answers(302, headers={"Location": f"{other.url}/login"})
    assert f"redirects to {other.url}/login" in ctl("status", code=3).err
    other.hangs()
    assert "raise --http-timeout" in ctl("status --http-timeout 200ms", code=3).err


@pytest.mark.parametrize(
    "words, message",
    [
        ("", "Name a command"),
        ("stats", 'no command "stats"'),
        ("drain app", "drain BALANCER MEMBER"),
        ("roll app true", "roll BALANCER -- COMMAND"),
        ("roll app --", "roll BALANCER -- COMMAND"),
        ("status --wait", "does not apply to status"),
        ("status --url", "needs a value"),
        ("status --json=1", "takes no value"),
        ("status --token=s3cret", "no option --token."),
        ("drain app a --idle -1s", "such as 500ms"),
        ("drain app a --idle 1m --timeout 30s", "longer than --idle"),
        ("status --user ann:s3cret", "netrc"),
        (f"status --url http://ann:s3cret@{HOST}:1/", "netrc"),
        (f"status --url {HOST}:1", "http://HOST/PATH"),
    ],
    ids=lambda value: value.replace(HOST, "host"),
)
def test_bad_usage_is_explained(ctl, words, message):
    run = ctl(words, code=2)
    assert message in run.err and "s3cret" not in run.err and run.out == ""


# ---- What is installed ----


def listed_in_help(ctl):
    names = re.findall(r"^  (\S+)", ctl("--help").out, re.M)
    return {name for name in names if name[0] != "-"}, {name for name in names if name[0] == "-"}


def test_completion_offers_commands_options_balancers_and_members(httpd, backends, ctl, directory):
    a, b, c = backends("abc")
    server = httpd(balancer([a, b, c]))
    server.patch("b", route="")
    server.patch("c", route="$(date>expanded)")
    script = '. "$1"; COMP_LINE=$2 COMP_POINT=${#2}; _ballastctl; printf "%s\\n" "${COMPREPLY[@]}"'

    def offered(line):
        command = ["bash", "-c", script, "bash", SOURCE / "ballastctl.bash", f"ballastctl {line}"]
        return set(subprocess.check_output(command, env=ctl.environment, cwd=directory, text=True).split())

    commands, options = listed_in_help(ctl)
    assert offered("") == commands and offered("--json re") == {"remove", "reset", "restart"}
    assert set().union(*(offered(f"{command} --") for command in commands)) == options
    assert offered("status --w") == {"--watch"} and offered("drain --timeout ") == set()
    url = f"--url {server.url}{MANAGER}"
    assert offered(f"{url} drain ") == {"app"}
    assert offered(f"drain app {url} ") == {"a", b.url} and not (directory / "expanded").exists()
    assert offered(f"{url} drain app http://") == {b.url.removeprefix("http:")}


def test_the_man_page_names_every_command_option_variable_and_exit_code(ctl):
    page = (SOURCE / "ballastctl.1").read_text().replace("\\-", "-")

    def entries(section):
        text = page.partition(f".SH {section}\n")[2].partition(".SH ")[0]
        return set(re.findall(r"^\.TP\n(?:\\fB|\.B )([-\w]+)", text, re.M))

    assert (entries("COMMANDS"), entries("OPTIONS")) == listed_in_help(ctl)
    assert entries("EXIT STATUS") == set(re.findall(r"CTL_\w+ = (\d+)", (SOURCE / "outcome.h").read_text()))
    variables = set(re.findall(r'"(BALLAST_\w+|NETRC)"', "".join(path.read_text() for path in SOURCE.glob("*.c"))))
    assert variables == set(re.findall(r"BALLAST_\w+|NETRC", page))


def test_make_install_installs_the_program_its_man_page_and_its_completion(directory):
    command = ["make", "-s", "install", f"OUT={os.path.relpath(OUT, ROOT)}", f"DESTDIR={directory}"]
    subprocess.run(command, cwd=ROOT, check=True)
    version = subprocess.check_output([f"{directory}{made('bindir')}/ballastctl", "--version"], text=True)
    assert version == f"ballastctl {made('VERSION')}\n"
    assert os.path.isfile(f"{directory}{made('mandir')}/man1/ballastctl.1")
    assert os.path.isfile(f"{directory}{made('datarootdir')}/bash-completion/completions/ballastctl")
