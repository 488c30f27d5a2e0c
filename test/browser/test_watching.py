"""What the dashboard shows."""
import itertools
import re

import pytest
from browsers import address, labelled, row
from selenium.webdriver.common.keys import Keys

from rig.httpd import MANAGER, balancer
from rig.net import HOST, Load, later, wait_for
from rig.protocols import Reply
from rig.waiting import Client, streams

PICTURE = "return document.querySelector('canvas').toDataURL()"
CONNECT_FAILURES = 'AH00957|AH01114|AH00959|to "down"'


@pytest.mark.firefox_too
def test_the_landing_view_puts_trouble_first_with_where_why_and_since_when(page, httpd, backends):
    a, b, c = backends("abc")
    server = httpd(balancer([a], name="alpha", path="/alpha") + balancer([b, (c, "retry=600")], name="zulu"))
    server.expect_log(CONNECT_FAILURES)
    page.open(server)
    page.sees("h1", "All balancers are healthy")
    page.lists(".balancer h2", ["alpha", "zulu"])
    assert len(page.all(".balancer .sparkline")) == 2

    c.stop()
    assert server.served(4) == "bbbb"
    reason = server.member("c", "zulu")["reason"]
    assert reason
    page.sees("h1", "zulu is degraded")
    page.lists(".balancer h2", ["zulu", "alpha"])
    page.sees(".findings li", "Down", address(c), reason, "for ")
    page.sees(".census", "1 up · 1 down")
    assert "1 in trouble" in page.driver.title
    page.audit()

    page.click(".findings a", address(c))
    page.lists("tbody .member button", [address(c)])
    page.sees(f"{row(c)} .state", "Down", reason)


@pytest.mark.firefox_too
def test_charts_open_with_the_servers_history_and_follow_new_traffic(page, server):
    server.served(12)
    server.get("/?status=500")

    def peak():
        return max(server.call("GET", "balancers/app/history")["requests"])

    wait_for(lambda: sum(server.call("GET", "balancers/app/history")["requests"]) == 13)
    page.open(server, "#balancer=app")
    assert page.texts(".chart h2") == ["Requests", "Latency", "Errors and retries", "Queue"]
    requests, latency, errors, queue = (plot.get_attribute("aria-label") for plot in page.all(".plot:has(canvas)"))
    assert f"requests {peak()}." in requests
    assert all(name in latency and f"{name} 0 ms" not in latency for name in ["p50", "p95", "p99"])
    assert "errors 1, retries 0" in errors
    assert "waiting 0" in queue

    page.until(lambda: page.texts(".legend b")[0] == "0", "the newest second to be quiet")
    drawn = page.run(PICTURE)
    with Load(server.get, threads=1, pause=0.05):
        page.until(lambda: page.texts(".legend b")[0] != "0", "the newest second to have requests")
    page.until(lambda: page.run(PICTURE) != drawn, "the chart to be drawn again")


def test_retries_and_the_queue_reach_their_charts(page, httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="maxbusy=1 queuetimeout=100s"))
    page.open(server, "#balancer=app")
    a.answers(503)
    assert server.served(1) == "b"
    page.find('.plot[aria-label*="retries 1"]')

    a.recovers()
    held = [later(server.get, "/?hold=1", timeout=120) for _ in range(3)]
    page.find('.plot[aria-label*="waiting 1"]')
    page.sees(".worst", "1 request waiting")
    page.sees(f"{row(a)} .busy", "1 / 1", "at its limit")
    for backend in (a, b):
        backend.answers(200)
        backend.release()
    assert [request.result().status for request in held] == [200] * 3


def test_streams_show_beside_the_requests_that_count_towards_maxbusy(page, httpd, backends, keep):
    a = streams(*backends("a"))
    server = httpd(balancer([a], ballast="async=On maxbusy=2 maxstreams=5"))
    for _ in range(3):
        keep(Client(server, "/events")).until(b"first")
    page.open(server, "#balancer=app")
    page.sees(f"{row(a)} .busy", "0 / 2", "and 3 / 5 streams")
    server.patch("a", maxstreams=0)
    page.sees(f"{row(a)} .busy", "3 / 2", "at its limit, with 3 streams")


def test_a_members_row_has_its_shares_latency_errors_and_bytes(page, httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "loadfactor=3"), b], "stickysession=ROUTE"))
    server.get("/?size=50000", cookie="ROUTE=.a")
    server.get("/?status=500", cookie="ROUTE=.a")
    page.open(server, "#balancer=app")
    page.sees(f"{row(a)} .bytes", "50 kB in", "B out")
    page.lists("tbody .errors", ["1", "0"])
    page.sees(f"{row(a)} .latency", "s")
    page.lists(f"{row(b)} .latency", ["–"])

    with Load(lambda: server.get(cookie="ROUTE=.b"), threads=1, pause=0.05):
        page.lists("tbody .share", ["0% / 75%", "100% / 25%"])


def test_a_member_far_slower_than_its_peers_is_pointed_out(page, server, members):
    members[2].answers(delay=1.5)
    with Load(server.get, threads=3, pause=0.05):
        page.open(server)
        page.sees(".findings li", "Slow", address(members[2]))


def test_a_member_that_keeps_dropping_out_is_pointed_out_while_it_is_up(page, httpd, members):
    a, b, c = members
    server = httpd(balancer([a, b, (c, "retry=600")])).expect_log(CONNECT_FAILURES)
    c.stop()
    for _ in range(3):
        wait_for(lambda: server.get() and server.member("c")["state"] == "down")
        server.patch("c", disabled=False)
    page.open(server)
    page.sees(".findings li", "Flapping", address(c), "3 times")


def test_two_thousand_members_can_be_searched_sorted_filtered_and_changed(page, httpd):
    lines = "".join(
        f'BalancerMember "http://{HOST}:9/m{n:04}" route=r{n} loadfactor={1 + n % 50}\n' for n in range(2000)
    )
    server = httpd(f'<Proxy "balancer://app">\n{lines}</Proxy>\n')
    server.patch("r1234", loadfactor=99)
    server.patch("r1999", disabled=True)
    page.open(server, "#balancer=app")
    page.sees(".pager", "1–50 of 2,000 members")
    assert len(page.all("tbody tr")) == 50
    page.click(".pager button", "Next")
    page.sees("tbody tr:first-child .member", ":9/m0050")

    page.click("th.factor button")
    page.sees("tbody tr:first-child .member", ":9/m1234")
    page.click(".filters button", "Taken out")
    page.lists("tbody .member button", [f"{HOST}:9/m1999"])
    page.click(".filters button", "All")

    page.type(labelled("Search members"), "r17")
    page.sees(".pager", "of 111 members")
    page.click(labelled("Select all 111 members"))
    page.click(".bulk button", "Drain")
    page.sees(".filters button", "Taken out 111")
    drained = [member["settings"]["route"] for member in server.balancer()["members"] if member["settings"]["draining"]]
    assert drained == [f"r{n}" for n in range(2000) if str(n).startswith("17")]

    page.type(labelled("Search members"), "nothing like it")
    page.sees(".members", "No member matches")
    page.loses(".bulk")


def test_rows_keep_their_places_under_the_pointer(app, server, members):
    a, b, c = members
    app.click("th.factor button")
    app.click(f"{row(a)} .rate")
    server.patch("c", loadfactor=9)
    app.until(lambda: app.value(f"{row(c)} .factor input") == "9", "the new factor")
    assert app.texts("tbody .member button") == [address(a), address(b), address(c)]
    app.click(".members h2")
    app.lists("tbody .member button", [address(c), address(a), address(b)])


@pytest.mark.firefox_too
def test_events_tell_who_changed_what_and_what_happened_by_itself(page, server, members):
    a, b, c = members
    server.expect_log(CONNECT_FAILURES)
    page.open(server, "#events")
    server.call("PATCH", "balancers/app/members/a?reason=bigger+machine", {"loadfactor": 2})
    c.stop()
    server.served(4)
    edit = server.events()[0]
    page.sees(".events li", address(a), "loadfactor 1 → 2", "bigger machine", edit["who"])
    page.sees(".events li", address(c), "went down", "automatic")
    page.audit()

    page.click(".filters button", "Edits")
    page.lists(".events b", [address(a)])
    page.click(".filters button", "Automatic")
    page.lists(".events b", [address(c)])
    page.type(labelled("Search events"), "bigger")
    page.sees(".panel", "No events to show")


def test_a_lost_connection_marks_the_figures_stale_until_it_is_back(app, server, members):
    app.expect_console("net::ERR_")
    server.patch("a", loadfactor=2)
    app.sees(".events", "loadfactor 1 → 2")
    server.stop()
    app.sees(".banner", "stale", "They are from")
    app.lists(".connection", ["Stale"])
    assert "(stale)" in app.driver.title
    app.audit()

    app.type(f"{row(members[1])} .factor input", "5", Keys.ENTER)
    app.sees(f"{row(members[1])} .refusal", "did not answer")

    # The new process numbers its events from the start again.
    server.start()
    server.patch("c", route="again")
    app.lists(".connection", ["Live"])
    app.loses(".banner")
    app.sees(".events", "route c → again")
    assert app.value(f"{row(members[1])} .factor input") == "5"


def test_a_server_that_stops_answering_is_not_taken_for_healthy(page, server, backends):
    (relay,) = backends("r")

    def pass_on(request):
        answer = server.get(request.target)
        return Reply(answer.status, answer.body, {"Content-Type": answer.headers["Content-Type"]})

    relay.behaviour = pass_on
    page.visit(relay.url + MANAGER)
    page.sees("h1", "All balancers are healthy")
    relay.behaviour = lambda request: relay.hold() or pass_on(request)
    page.sees(".banner", "not answering", "stale")
    page.sees("h1", "Present state unknown")
    relay.behaviour = pass_on
    relay.release()
    page.sees("h1", "All balancers are healthy")


def test_charts_have_a_gap_where_the_server_knows_nothing_and_a_stale_age_counts_on(app, server):
    app.expect_console("net::ERR_")
    history = """import(document.querySelector("script").src.replace("main.js", "store.js"))
        .then(({store}) => arguments[0]([...store.balancers.values()][0].history.requests))"""
    app.until(lambda: app.driver.execute_async_script(history)[-1] == 0, "a known second")
    assert app.driver.execute_async_script(history)[0] is None
    server.stop()
    app.until(lambda: re.search(r" ([3-9]|\d\d) s ago", app.text(".banner")), "the age to grow")
    server.start()
    app.lists(".connection", ["Live"])
    app.until(lambda: app.driver.execute_async_script(history)[-1] == 0, "a known second")
    seconds = app.driver.execute_async_script(history)
    assert None in list(itertools.dropwhile(lambda count: count is None, seconds))
