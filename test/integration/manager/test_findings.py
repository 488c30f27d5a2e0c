"""Findings under real faults, the trail of a request, and what the record keeps."""
import json
import re

import pytest

from rig.findings import await_finding, findings_of
from rig.groups import STAFF, STAFF_RULE, grouped
from rig.httpd import MANAGER, ONE_CHILD, balancer
from rig.net import HOST, Load, free_port, later, wait_for
from rig.protocols import Reply
from rig.waiting import MEMBER_FAILED, Client, streams

TIME = r"\d+\.\dms"
TRAIL = 'CustomLog trail.log "%{BALLAST_TRAIL}e" "expr=%{REQUEST_URI} !~ /manager/"\n'


def trails(server, count):
    log = server.directory / "trail.log"
    wait_for(lambda: len(log.read_text().splitlines()) >= count)
    return log.read_text().splitlines()


def test_a_hung_member_is_named_everywhere_with_its_oldest_requests_age(ctl_site, ctl, backends):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b])).expect_log("ejected")
    assert server.served(20).count("a") == 10 and server.balancer()["findings"] == []
    a.hangs()
    for _ in range(16):
        later(server.get)
    finding = await_finding(server, "stuck", a)
    assert re.fullmatch(r"it leaves \d+ requests unanswered, the oldest for \d+ s", finding["detail"])
    assert "stuck" in server.member("a")["findings"] and "findings" not in server.member("b")
    assert f"! stuck {a.url}, since {finding['since'][:17]}" in ctl("status").out
    assert f'member="{a.url}",kind="stuck",severity="warning"}} 1' in server.get(f"{MANAGER}/metrics?members=none").text
    a.recovers()
    a.release()
    wait_for(lambda: not findings_of(server))


def test_a_member_with_some_500s_is_named_with_the_status(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(balancer([a, b, c]))
    a.behaviour = lambda request: Reply(500 if len(a.requests) % 7 == 0 else 200)
    with Load(server.get, pause=0.02):
        assert await_finding(server, "errors", a)["detail"].endswith("it answered 500")
        assert {member for _, member in findings_of(server)} <= {a.url, None}


def test_a_pool_that_fails_every_request_says_so_first(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, (b, "timeout=1")])).expect_log(".")
    a.stop()
    b.hangs()
    with Load(server.get):
        assert await_finding(server, "all-failing")["severity"] == "critical"
        assert findings_of(server)[0][0] == "all-failing" and ("down", a.url) in findings_of(server)
    assert max(filter(None, server.call("GET", "balancers/app/history")["p50"])) > 0.8


def test_refusals_under_a_limit_are_found_and_counted_as_requests(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="clientlimit=1")).expect_log("request refused")
    later(server.get, "/?hold=1")
    a.wait_held()
    assert server.served(9) == "!" * 9
    assert (
        await_finding(server, "refusals")["detail"]
        == "9 of 10 requests in the last 10 s were refused, under clientlimit"
    )
    wait_for(lambda: sum(server.call("GET", "balancers/app/history")["requests"]) == 10)
    assert sum(server.call("GET", "balancers/app/history")["limited"]) == 9
    a.release()


def test_the_reason_is_the_present_one(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="probe=/health probeinterval=100ms")).expect_log('to "down"')
    a.answers(500)
    assert "500" in await_finding(server, "down", a)["detail"]
    a.stop()
    wait_for(lambda: "500" not in await_finding(server, "down", a)["detail"])
    server.patch("a", disabled=True)
    assert not findings_of(server)


def test_idle_streams_and_long_polls_beside_quick_requests_raise_nothing(httpd, backends, keep):
    a, b = (streams(each) for each in backends("ab"))
    server = httpd(balancer([a, b], ballast="async=On"))
    for _ in range(8):
        keep(Client(server, "/events")).until(b"first")
        later(server.get, "/?hold=1")
    with Load(server.get, threads=2, pause=0.05) as traffic:
        for _ in range(20):
            traffic.more(8)
            assert findings_of(server) == []


def test_the_wait_in_the_queue_counts_as_latency(httpd, backends):
    server = httpd(balancer(backends("a"), ballast="maxbusy=1"))
    for answer in [later(server.get, "/?delay=0.2") for _ in range(6)]:
        answer.result()
    wait_for(lambda: max(filter(None, [0.1, *server.call("GET", "balancers/app/history")["p99"]])) > 0.7)


def test_the_trail_lists_every_attempt(httpd, backends, mpm):
    a, b, c = backends("abc")
    server = httpd(balancer([a, b, c]) + TRAIL, mpm=mpm).expect_log(".")
    a.stop()
    b.answers(503)
    assert server.served(1) == "c"
    expected = [
        f"{a.url} connect-failed connect=- after={TIME}",
        f"{b.url} 503 connect={TIME} firstbyte={TIME}",
        f"{c.url} 200 connect={TIME} firstbyte={TIME}",
    ]
    assert re.fullmatch(", ".join(expected), trails(server, 1)[0])


@pytest.mark.parametrize("protocol", ["http", "fcgi", "ajp"])
def test_the_trail_says_how_an_attempt_failed(httpd, backends, protocol):
    (a,) = backends("a", protocol)
    conf = balancer([(a, "timeout=1")], ballast="ejectafter=0") + TRAIL
    server = httpd(conf, modules=["proxy_fcgi", "proxy_ajp"]).expect_log(".")
    a.hangs()
    server.get()
    assert re.fullmatch(rf"{a.url} timeout connect=\S+ after=(9\d\d|\d{{4}})\.\dms", trails(server, 1)[0])


def test_the_trail_shows_the_wait_for_a_free_connection(httpd, backends, keep):
    (a,) = backends("a")
    server = httpd(balancer([(a, "max=1 acquire=300ms")]) + TRAIL, sizing=ONE_CHILD).expect_log("came free in time")
    keep(Client(server, "/?hold=1"))
    a.wait_held()
    assert server.get().status == 503
    waited = re.fullmatch(rf"{a.url} no-free-connection connect=- after=(\d+)\.\dms", trails(server, 1)[0])
    assert int(waited[1]) >= 290


def test_failed_and_slow_requests_are_kept_without_their_queries(ctl_site, ctl, backends):
    a, b = backends("ab")
    server = ctl_site(balancer([a, b])).expect_log(".")
    a.answers(503)
    server.get("/%3Cb%3E%1B;jsessionid=secret?token=secret")
    a.recovers()
    server.get("/slow?delay=0.5&token=secret")
    server.served(30)
    kept = server.call("GET", "balancers/app/requests")
    (failed,) = kept["failed"]
    assert (failed["path"], failed["status"], failed["reason"]) == ("/<b>\ufffd", 200, "retry")
    assert [(each["member"], each["status"]) for each in failed["attempts"]] == [(a.url, 503), (b.url, 200)]
    waits = [each["waited"] for each in kept["slowest"]]
    assert len(waits) == 10 and waits == sorted(waits, reverse=True) and "secret" not in json.dumps(kept)
    assert (
        "/slow" in [each["path"] for each in kept["slowest"]] and f"    {a.url}: 503 after" in ctl("requests app").out
    )
    for number in range(25):
        server.get(f"/{number}?status=500")
    wait_for(lambda: server.call("GET", "balancers/app/requests")["failed"][0]["path"] == "/24")
    assert len(server.call("GET", "balancers/app/requests")["failed"]) == 20

    server.call("PATCH", "balancers/app", {"keeprequests": False})
    server.get("/?status=500")
    assert "keeprequests" in ctl("requests app", code=1).err
    server.call("PATCH", "balancers/app", {"keeprequests": True})
    assert server.call("GET", "balancers/app/requests") == {"failed": [], "slowest": []}


@pytest.mark.parametrize("guard", ["BallastManager readonly=On", "<Limit POST>\nRequire all denied\n</Limit>"])
def test_requests_are_shown_only_to_those_who_may_edit(httpd, backends, guard):
    server = httpd(balancer(backends("a")) + f"<Location {MANAGER}>\n{guard}\n</Location>\n").expect_log("AH01630")
    server.get("/private?status=500")
    assert server.api("GET", "balancers/app/requests").status == 403
    for page in ("", "?xml=1", "/metrics", "/api/v1/balancers", "/api/v1/events"):
        assert "private" not in server.get(MANAGER + page).text


def test_a_flapping_member_does_not_push_edits_out_of_the_record(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "retry=0"), b], "failonstatus=500 stickysession=S", ballast="retryon=none"))
    server.expect_log('to "down"').call("PATCH", "balancers/app/members/b?reason=deploy", {"loadfactor": 2})
    assert server.call("GET", "events")["gone"] == {"edits": False, "automatic": False}
    for _ in range(270):
        server.get("/?status=500", cookie="S=x.a")
        server.get(cookie="S=x.a")
    record = server.call("GET", "events")
    assert record["gone"] == {"edits": False, "automatic": True} and ("flapping", a.url) in findings_of(server)
    assert [event["why"] for event in record["events"] if not event["automatic"]] == ["deploy"]


def test_a_health_checks_verdict_is_no_edit(httpd, backends):
    a, b = backends("ab")
    a.answers(500)
    server = httpd(balancer([(a, "hcmethod=GET hcinterval=100ms"), b]), modules=["proxy_hcheck"])
    (event,) = wait_for(server.expect_log('to "down"').events)
    assert (event["who"], event["automatic"]) == ("mod_proxy_hcheck", True)


def test_the_metrics_have_the_findings_of_every_member(httpd):
    lines = "".join(f"BalancerMember http://{HOST}:{free_port()}\n" for _ in range(120))
    server = httpd(f'<Proxy "balancer://app">\n{lines}BallastSet probe=tcp probeinterval=100ms\n</Proxy>')
    server.expect_log('to "down"')
    wait_for(lambda: server.get(f"{MANAGER}/metrics?members=none").text.count('kind="down"') == 120)


def test_a_request_that_was_retried_for_a_4xx_is_kept(httpd, backends):
    a, b = backends("ab")
    a.answers(429)
    server = httpd(balancer([a, b], ballast="retryon=429"))
    assert server.served(1) == "b"
    (kept,) = wait_for(lambda: server.call("GET", "balancers/app/requests")["failed"])
    assert [attempt["status"] for attempt in kept["attempts"]] == [429, 200]


def test_an_override_keeps_its_who_when_and_why_over_a_stop(ctl_site, ctl, backends):
    server = ctl_site(balancer(backends("ab")) + "BalancerPersist On\n")
    ctl("drain app a --reason", "new <kernel>")
    ctl("set app a loadfactor=2 --reason other")
    ctl("set app retrymax=2 --reason third")
    before = server.member("a")["edits"], server.balancer()["edits"]
    assert {name: edit["why"] for name, edit in before[0].items()} == {
        "draining": "new <kernel>",
        "loadfactor": "other",
    }
    server.stop()
    server.start().reload()
    assert (server.member("a")["edits"], server.balancer()["edits"]) == before
    assert {event["who"] for event in server.events()} == {before[0]["draining"]["who"]}
    assert ": new <kernel>" in ctl("status").out
    ctl("reset app a")
    assert "edits" not in server.member("a")


def test_a_batch_may_expect_values(httpd, backends):
    server = httpd(balancer(backends("ab")))

    def change(settings, expect):
        return server.api("POST", "batch", [{"balancer": "app", "member": "a", "settings": settings, "expect": expect}])

    server.patch("a", loadfactor=9)
    refusal = change({"loadfactor": 5, "lbset": 1}, {"loadfactor": 1, "lbset": 0})
    assert refusal.status == 412 and "set to 9 by 127." in refusal.json()["detail"]
    assert change({"loadfactor": 9}, {"loadfactor": 1}).status == change({"route": "x"}, {"route": "a"}).status == 200
    assert set(server.member("x")["overrides"]) == {"loadfactor", "route"}


def test_a_large_pool_is_sent_whole_or_in_the_parts_that_are_asked_for(httpd, backends):
    lines = "".join(f"BalancerMember http://{HOST}:9/m{n:04} route=r{n} group=g\n" for n in range(700))
    server = httpd(f'<Proxy "balancer://big">\n{lines}BallastSet async=On\n</Proxy>\n' + balancer(backends("a")))
    server.patch("r699", "big", loadfactor=2)
    members = server.balancer("big")["members"]
    assert [member["settings"]["route"] for member in members] == [f"r{n}" for n in range(700)]
    assert (
        members[-1] == server.member("r699", "big")
        and members == server.call("GET", "balancers/big/members")["members"]
    )

    def big(query):
        return server.call("GET", f"balancers?members={query}")["balancers"][0]

    assert (
        "members" not in big("none")
        and big(f"{members[5]['id']},{members[600]['id']}")["members"] == members[5:601:595]
    )
    change = [{"balancer": "big", "member": "r8", "settings": {"lbset": 0}}]
    assert "members" not in server.call("POST", "batch?members=none", change)["balancers"][0]
    before = big("figures")["figures"]
    server.patch("r7", "big", route="other")
    assert [new[0] for old, new in zip(before, big("figures")["figures"]) if old[1] != new[1]] == [members[7]["id"]]

    def metrics(query):
        return server.get(f"{MANAGER}/metrics?{query}")

    whole, brief, none = (metrics(f"members={extent}").text for extent in ("all", "brief", "none"))
    assert "first_byte" in whole and "first_byte" not in brief and "member=" in brief and "member=" not in none
    assert brief.count('/m0699"') == 4
    assert 'ballast_members{vhost="main",balancer="big",state="usable"} 700' in none
    assert "big" not in metrics("balancer=app").text and (
        metrics("members=x").status,
        metrics("balancer=x").status,
    ) == (400, 404)


@pytest.mark.parametrize("out", ["status=+N", "lbset=1"])
def test_a_hung_member_that_has_only_its_sessions_is_named(httpd, backends, keep, out):
    a, b = backends("ab")
    server = httpd(balancer([(a, out), b], "stickysession=S"))
    a.hangs()
    with Load(server.get, threads=1, pause=0.02):
        for _ in range(4):
            keep(Client(server, "/", {"Cookie": "S=x.a"}))
        assert "4 requests unanswered" in await_finding(server, "stuck", a)["detail"]
    a.release()


@pytest.mark.parametrize("end", ["answers", "is disabled"])
def test_a_hung_member_that_hedges_hide_is_named_until_it(httpd, backends, end):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="async=On hedge=100% hedgeafter=20ms"))
    a.hangs()
    with Load(server.get, threads=1, pause=0.02) as load:
        assert "before their hedges" in await_finding(server, "stuck", a)["detail"]
        if end == "answers":
            a.recovers()
        else:
            server.patch("a", disabled=True)
        wait_for(lambda: not findings_of(server), timeout=8)
    assert not load.failures


def test_a_pool_of_closed_groups_is_available_only_if_it_has_rules(httpd, backends):
    groups = {"staff": backends("a")}
    server = httpd(grouped(groups, "closedgroups=staff", rules=STAFF_RULE % "staff"))
    assert server.served(1, headers=STAFF) == "a" and not findings_of(server)
    server.reload(grouped(groups, "closedgroups=staff"))
    await_finding(server, "unavailable")


def test_answers_that_break_off_have_failed_for_their_clients(httpd, backends, keep):
    (a,) = backends("a")
    a.behaviour = lambda request: Reply(200, bytes(20000), cut_short=lambda: None)
    server = httpd(balancer([a])).expect_log(MEMBER_FAILED)
    for _ in range(3):
        keep(Client(server, "/")).rest()
    wait_for(lambda: server.balancer()["counters"]["failed"] == 3)
    await_finding(server, "failures")


@pytest.mark.parametrize("page", ["/static", "/sorry"])
def test_an_error_page_hides_nothing_of_its_request(httpd, backends, page):
    (a,) = backends("a")
    conf = f"ProxyPass /static !\nProxyErrorOverride On\nErrorDocument 500 {page}\n"
    server = httpd(conf + balancer([a]) + TRAIL)
    (server.directory / "static").write_text("sorry")
    assert {server.get("/?status=500").status for _ in range(4)} == {500}
    assert all(trail.startswith(f"{a.url} 500 ") for trail in trails(server, 4))
    await_finding(server, "all-failing")
    assert server.balancer()["counters"]["requests"] == 4


def test_a_failed_attempt_has_its_connect_time_under_async(httpd, backends):
    (a,) = backends("a")
    a.resets()
    server = httpd(balancer([a], ballast="async=On") + TRAIL).expect_log(MEMBER_FAILED)
    server.get()
    assert re.fullmatch(f"{a.url} reset connect={TIME} after={TIME}", trails(server, 1)[0])


def test_a_kept_request_has_its_clients_path_and_tells_of_attempts_left_out(ctl_site, ctl, backends):
    members = backends("abcdef")
    for member in members[:-1]:
        member.stop()
    server = ctl_site(balancer(members, path="/app/") + "ErrorDocument 404 /app/front\n").expect_log(".")
    server.get("/asked")
    (kept,) = wait_for(lambda: server.call("GET", "balancers/app/requests")["failed"])
    assert kept["path"] == "/asked" and "(2 more)" in ctl("requests app").out
