"""Metrics, events, history and request variables."""
import re
import subprocess

from rig.httpd import MANAGER, balancer
from rig.net import later, wait_for
from rig.programs import find

FAILURES = ["proxy.*error", '"down"', "request refused"]


def scrape(server):
    """Checks the page with promtool, and returns a function that looks a series up."""
    response = server.get(f"{MANAGER}/metrics")
    checked = subprocess.run([find("promtool"), "check", "metrics"], input=response.body, capture_output=True)
    assert (response.status, checked.returncode, checked.stderr) == (200, 0, b"")

    def value(name, *labels):
        (line,) = [
            line
            for line in response.text.splitlines()
            if line.startswith(f"ballast_{name}{{") and all(label in line for label in labels)
        ]
        return float(line.rpartition(" ")[2])

    return value


def test_metrics_tell_of_requests_bytes_state_and_response_time(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "loadfactor=1.5"), (b, "retry=600")])).expect_log(*FAILURES)
    b.stop()
    for query in ["size=5000", "status=404", "status=404", "status=500", "delay=0.3"]:
        server.request("POST", f"/?{query}", b"x" * 1000)
    wait_for(lambda: server.column("busy") == [0, 0])
    later(server.get, "/?hold=1")
    a.wait_held()

    value = scrape(server)
    of_a, of_b = (f'vhost="main",balancer="app",member="{member.url}"' for member in (a, b))
    assert [value("member_responses_total", of_a, f'code="{kind}xx"') for kind in (2, 3, 4, 5)] == [2, 0, 2, 1]
    assert [value("member_state", labels, 'state="down"') for labels in (of_a, of_b)] == [0, 1]
    assert (value("member_busy", of_a), value("member_failed_total", of_b), value("member_loadfactor", of_a)) == (
        1,
        1,
        1.5,
    )
    assert (
        5000 < value("member_sent_bytes_total", of_a) < 8000
        and 5000 < value("member_received_bytes_total", of_a) < 8000
    )
    assert (
        value("member_first_byte_seconds_bucket", of_a, 'le="0.25"') <= 4
        and value("member_first_byte_seconds_sum", of_a) >= 0.3
    )
    assert (
        value("member_first_byte_seconds_bucket", of_a, 'le="+Inf"')
        == value("member_first_byte_seconds_count", of_a)
        == 5
    )
    assert (value("requests_total"), value("failovers_total")) == (6, 1)


def test_metrics_escape_names_and_may_be_empty(httpd):
    server = httpd("BalancerMember 'balancer://a\"b' 'http://h/\\\\\"\udcff'")
    assert scrape(server)("member_busy", 'balancer="a\\"b"', '/\\\\\\"\ufffd"') == 0
    scrape(httpd())


def test_each_edit_and_change_of_state_is_one_event_and_one_log_line(httpd, backends, mpm):
    a, b = backends("ab")
    server = httpd(balancer([(a, "retry=600"), b]), mpm=mpm).expect_log(*FAILURES)
    server.edit(b, w_lf=2, w_ls=0)
    server.call("PATCH", "balancers/app?reason=%25s%0Aforged+line", {"retrymax": 2})
    a.stop()
    assert {answer.result().status for answer in [later(server.get) for _ in range(20)]} == {200}
    server.patch("a", disabled=False)

    events = server.events()
    assert [[event[key] for key in ("who", "member", "what", "old", "new", "why")] for event in events] == [
        ["127.0.0.1", b.url, "loadfactor", "1", "2", "in the manager's form"],
        ["127.0.0.1", "", "retrymax", "1", "2", "%s\ufffdforged line"],
        ["mod_ballast", a.url, "state", "up", "down", "the connection failed"],
        ["127.0.0.1", a.url, "state", "down", "up", "enabled"],
    ]
    for event in events:
        said = f'{event["what"]} changed from "{event["old"]}" to "{event["new"]}" by {event["who"]}'
        assert len(server.log_lines(f"balancer://app: {event['member']}.?{re.escape(said)}")) == 1
    assert not server.log_lines("^forged")
    assert server.call("GET", f"events?after={events[2]['id']}")["events"] == events[3:]


def test_the_event_list_keeps_the_newest_and_the_log_keeps_all(httpd, backends):
    server = httpd(balancer(backends("a")))
    server.call(
        "POST", "batch", [{"balancer": "app", "member": "a", "settings": {"maxbusy": n}} for n in range(1, 601)]
    )
    assert [event["new"] for event in server.events()] == [str(n) for n in range(89, 601)]
    assert len(server.log_lines("maxbusy changed")) == 600


def test_history_has_five_minutes_of_whole_seconds(httpd, backends):
    server = httpd(balancer(backends("ab")))
    server.served(3, "/?delay=0.1")
    server.get("/?status=503&delay=0.1")
    history = wait_for(lambda: sum((found := server.call("GET", "balancers/app/history"))["errors"]) == 2 and found)
    assert (len(history["p99"]), sum(history["requests"]), sum(history["retries"])) == (300, 4, 1)
    assert history["p50"][0] is None and min(value for value in history["p50"] if value) > 0.085


def test_the_access_log_can_tell_the_member_the_attempts_and_why(httpd, backends):
    a, b, c = backends("abc")
    log = 'CustomLog why.log "%{BALANCER_WORKER_ROUTE}e %{BALLAST_ATTEMPTS}e '
    log += '%{BALLAST_REASON}e %{BALLAST_QUEUE_MS}e" env=BALLAST_REASON\n'
    members = [(a, "retry=600"), b, (c, "status=+D redirect=b")]
    server = httpd(log + balancer(members, "stickysession=ID forcerecovery=Off")).expect_log(*FAILURES)

    def logged(path="/", cookie=None):
        before = len((server.directory / "why.log").read_text().splitlines())
        server.get(path, cookie=cookie)
        return wait_for(lambda: (server.directory / "why.log").read_text().splitlines()[before:])[0]

    assert [logged(), logged(cookie="ID=.a"), logged(cookie="ID=.c")] == [
        "a 1 method 0",
        "a 1 sticky 0",
        "b 1 redirect 0",
    ]
    assert logged("/?status=503") == "a 2 retry 0"
    a.stop()
    assert [logged(cookie="ID=x.a"), logged(cookie="ID=x.a")] == ["b 2 failover 0", "b 1 session-id 0"]
    server.patch("b", disabled=True)
    assert logged() == "- 0 none-usable 0"
