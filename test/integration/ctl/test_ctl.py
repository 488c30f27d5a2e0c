"""ballastctl, as an operator uses it against a real httpd."""
import base64
import hashlib
import json
import os
import re
import subprocess
import time

import pytest

from rig.ctl import COUNTED, STICKY, hold_request, holds, outlasts_polls
from rig.httpd import MANAGER, OUT, ROOT, balancer, made
from rig.net import HOST, Load, free_port
from rig.programs import certificate

SOURCE = ROOT / "modules/ballast/ctl"


# ---- Looking ----


def test_status_shows_state_reason_flags_and_overrides(ctl_site, backends, ctl):
    a, b, c = backends("abc")
    server = ctl_site(balancer([a, (b, "retry=60"), (c, "status=+H")]))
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
    assert lines[5].startswith(f"! down {b.url}, since ")
    assert lines[6].startswith("* a: ") and "maxbusy=7 (configured 0)" in lines[6]
    assert json.loads(ctl("--json status app").out)["members"][0]["settings"]["loadfactor"] == 2.5
    assert [each["name"] for each in json.loads(ctl("status --json").out)["balancers"]] == ["app"]


def test_a_watch_shows_changes_until_interrupted(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("ab")))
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


def test_a_member_is_named_by_id_route_address_or_url(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b]))
    for name in [server.member("a")["id"], "a", a.address, a.url, a.url.upper() + "/"]:
        ctl("disable balancer://app", name)
        assert holds(server) == ["D", ""]
        server.patch("a", draining=True, stopped=True)
        ctl("enable app", name)
        assert holds(server) == ["", ""]
    for name in ["z", "..", "", a.url + "/other"]:
        assert "no member" in ctl("disable app", name, code=1).err


def test_members_are_added_and_removed(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a]))
    added = json.loads(ctl(f"add app {b.url} route=b loadfactor=3 --json").out)
    assert added["settings"]["route"] == "b" and server.served(8).count("b") == 6
    ctl("remove app a")
    assert server.served(2) == "bb"
    assert "--force" in ctl("remove app b", code=1).err
    ctl("--force remove app b")
    assert server.balancer()["members"] == []


def test_set_overrides_all_or_nothing_and_reset_drops_overrides(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("ab")))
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


def test_vhost_picks_the_balancer_and_events_tell_why(ctl_site, backends, ctl):
    members = backends("ab")
    hosts = "".join(
        f"<VirtualHost {HOST}:{free_port()}>\nServerName {name}.example\n{balancer(members)}</VirtualHost>\n"
        for name in ("one", "two")
    )
    ctl_site(f"{hosts}<Location {MANAGER}>\nBallastManager scope=all\n</Location>")
    assert "--vhost" in ctl("drain app a", code=1).err
    ctl("drain app a --vhost=two.example --reason", "disk & fan, 100% hot")
    assert "draining" not in ctl("status --vhost one.example").out + ctl("events --vhost one.example").out
    assert re.search(r"draining Off -> On .*: disk & fan, 100% hot\n", ctl("events app --vhost two.example").out)


# ---- Draining ----


def test_drain_waits_for_requests_in_flight_across_a_reload(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], STICKY) + COUNTED)
    answer = hold_request(server, a)
    run = ctl.start("drain app a --wait").says("a: 1 in flight")
    server.reload(wait_for_old=False)
    assert outlasts_polls(server, run)
    a.release()
    assert "draining, 0 in flight" in run.ends().out
    assert answer.result().status == 200 and server.served(2) == "bb"


def test_a_wait_outlasts_a_stop_and_start_of_httpd(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([(a, "status=+N"), b]))
    run = ctl.start("drain app a --idle 2s").says("in flight")
    server.stop()
    run.says("not answering")
    server.start()
    run.ends()


def test_idle_waits_until_sticky_requests_have_stopped(ctl_site, backends, ctl):
    server = ctl_site(balancer(backends("ab"), STICKY) + COUNTED)
    with Load(lambda: server.get(cookie="S=x.a"), threads=1, pause=0.02):
        run = ctl.start("drain app a --wait --idle 3s")
        assert outlasts_polls(server, run, 40)
        last_sticky = time.monotonic()
        assert server.get(cookie="S=x.a").member == "a"
    run.ends()
    assert time.monotonic() - last_sticky >= 3


def test_a_wait_that_is_cut_short_says_how_the_member_is_left(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b], STICKY))
    hold_request(server, a)
    assert "a is left draining" in ctl("drain app a --wait --timeout 200ms", code=5).err
    interrupted = ctl.start("drain app a --wait").says("in flight").interrupt().ends(130)
    assert "a is left draining" in interrupted.err and holds(server) == ["N", ""]

    undone = ctl.start("drain app a --wait").says("in flight")
    ctl(interrupted.err.rpartition("ballastctl ")[2])
    assert "a is left enabled" in undone.ends(1).err
    a.release()


# ---- Reaching the manager ----


def test_credentials_come_from_the_environment_or_netrc(ctl_site, backends, ctl, directory):
    digest = base64.b64encode(hashlib.sha1(b"s3cret").digest()).decode()
    (directory / "users").write_text(f"ann:{{SHA}}{digest}\n")
    guard = f"AuthType Basic\nAuthName manager\nAuthUserFile {directory}/users\nRequire valid-user"
    server = ctl_site(
        balancer(backends("ab")) + f"<Location {MANAGER}>\n{guard}\n</Location>",
        modules=["auth_basic", "authn_core", "authn_file", "authz_user"],
    )
    server.expect_log("AH01617")
    assert "BALLAST_PASSWORD" in ctl("status", code=4).err
    ctl("status", code=4, BALLAST_USER="ann", BALLAST_PASSWORD="wrong")
    ctl("drain app a", BALLAST_USER="ann", BALLAST_PASSWORD="s3cret")
    ctl("status", BALLAST_USER="ann\r", BALLAST_PASSWORD="s3cret\r")
    (directory / "logins").write_text(f"machine {HOST} login ann password s3cret\n")
    ctl("status", NETRC=str(directory / "logins"))
    (directory / "logins").rename(directory / ".netrc")
    assert "by ann at" in ctl("events").out


def test_https_needs_a_trusted_certificate(ctl_site, backends, ctl, directory):
    port, pem = free_port(), certificate(directory)
    secure = f"ServerName {HOST}\nSSLEngine On\nSSLCertificateFile {pem}"
    vhost = f"Listen {HOST}:{port}\n<VirtualHost {HOST}:{port}>\n{secure}\n</VirtualHost>"
    ctl_site(balancer(backends("a")) + vhost, modules=["ssl"]).expect_log("AH01873", "AH01882", "AH01906", "AH01909")
    ctl.aim(f"https://{HOST}:{port}")
    assert "--cacert" in ctl("status", code=3).err
    assert "balancer://app" in ctl("status", BALLAST_CACERT=f"{pem}\r").out
    assert "balancer://app" in ctl(f"roll app --cacert {pem} --force --ready true -- ballastctl status").out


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
        ("roll app --wait -- true", "does not apply to roll"),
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
    assert offered("") == commands and offered("--json re") == {"remove", "requests", "reset", "restart", "restore"}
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
