"""Edits that meet other people's, or that could reach the wrong thing."""
import pytest
from browsers import PHONE, address, labelled, row
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from rig.ctl import holds
from rig.groups import ROLLOUT, grouped, rollout_of, start_rollout
from rig.httpd import MANAGER, balancer, load
from rig.net import HOST, Load, free_port, later, wait_for
from rig.protocols import Reply
from rig.spawning import make_site, php_pool


@pytest.fixture(params=["", "nonce=None"])
def namesakes(request, httpd, members):
    """Two virtual hosts that each define balancer://app, with the same member."""
    hosts = "".join(
        f"<VirtualHost {HOST}:{free_port()}>\nServerName {name}.example\n"
        f"{balancer(members, request.param)}</VirtualHost>\n"
        for name in "xy"
    )
    return httpd(hosts + f"<Location {MANAGER}>\nBallastManager scope=all\n</Location>\n").expect_log("nonce=None")


def factors(server):
    return [each["members"][0]["settings"]["loadfactor"] for each in server.call("GET", "balancers")["balancers"]]


def test_a_classic_link_leads_to_the_balancer_that_was_meant_even_after_a_restart(page, namesakes, members):
    page.driver.get(f"{namesakes.url}{MANAGER}?classic")
    page.find("body.classic")
    link = page.all("td a")[3].get_attribute("href")
    namesakes.stop()
    namesakes.start()
    page.driver.get(link)
    page.sees("h3", "Edit worker")
    page.type("#w_lf", "3", Keys.ENTER)
    wait_for(lambda: factors(namesakes) == [1, 3])

    page.visit(link.replace("&classic", ""))
    page.sees("h1", "app of y.example")
    page.sees(".events li", "loadfactor")
    assert page.value(f"{row(members[0])} .factor input") == "3" and "app of y.example" in page.driver.title
    page.open(namesakes, "#events")
    page.sees(".events .tag", "app of y.example")


def test_an_ambiguous_name_is_asked_about_or_refused(page, namesakes, members):
    response = namesakes.post_form({"b": "app", "w": members[0].url, "w_lf": "3", "nonce": ""})
    assert response.status == 400 and "Several virtual hosts" in response.text and factors(namesakes) == [1, 1]
    page.open(namesakes, "#balancer=app")
    page.sees("h1", "Which app")
    page.click(".view a", "app of y")
    page.sees("h1", "app of y.example")


@pytest.mark.firefox_too
def test_someone_elses_change_of_the_same_setting_is_told_of(app, server, members):
    app.expect_console("412")
    factor = f"{row(members[0])} .factor input"
    app.type(factor, "5")
    server.patch("a", loadfactor=9, route="other")
    app.until(lambda: app.value(f"{row(members[0])} .route input") == "other", "the other change to show")
    app.find(factor).send_keys(Keys.ENTER)
    app.sees("dialog", "Someone else", "set to 9")
    app.click("dialog button", "Cancel")
    app.until(lambda: app.value(factor) == "9", "the other value")

    app.type(factor, "5")
    server.patch("other", loadfactor=8)
    app.find(factor).send_keys(Keys.ENTER)
    app.click("dialog button", "Apply mine")
    wait_for(lambda: server.member("other")["settings"]["loadfactor"] == 5)

    app.loses(".dirty")
    app.click(factor)  # Chromium gives the focus back after a dialog, but not the caret
    app.type(factor, "6")
    server.patch("other", lbset=1)
    app.find(factor).send_keys(Keys.ENTER)
    app.until(lambda: server.member("other")["settings"]["loadfactor"] == 6, "the edit")
    assert server.member("other")["settings"]["lbset"] == 1


def test_a_click_means_what_the_user_saw(app, server, members):
    app.expect_console("412")

    def click_after(label, change, state):
        button = app.find(labelled(f"{label} {address(members[0])}"))
        app.run("arguments[0].scrollIntoView({block: 'center'})", button)
        webdriver.ActionChains(app.driver).move_to_element(app.find(".members h2")).move_to_element(button).perform()
        server.patch("a", **change)
        app.sees(f"{row(members[0])} .state", state)
        button.click()

    click_after("Drain", {"draining": True}, "Drain")
    app.sees(".notice", "Draining")
    assert holds(server) == ["N", "", ""]
    click_after("Enable", {"disabled": True}, "Disabled")
    app.sees("dialog", "Someone else", "disabled")
    assert holds(server) == ["ND", "", ""]


def test_a_row_that_was_ticked_while_it_was_kept_in_place_goes_with_its_tick(page, httpd, backends):
    a, b, c = backends("abc")
    server = httpd(balancer([a, b, c], ballast="probe=/health probeinterval=100ms")).expect_log('to "down"')
    a.answers(500)
    b.answers(500)
    page.open(server, "#balancer=app")
    page.click(".filters button", "Failing 2")
    box = page.find(f"{row(a)} input[type=checkbox]")
    page.run("arguments[0].scrollIntoView({block: 'center'})", box)
    webdriver.ActionChains(page.driver).move_to_element(box).perform()
    a.recovers()
    page.sees(".filters", "Failing 1")
    box.click()
    page.sees(".bulk", "1 member selected")
    webdriver.ActionChains(page.driver).move_to_element(page.find(".members h2")).perform()
    page.loses(row(a))
    page.click(f"{row(b)} input[type=checkbox]")
    page.sees(".bulk", "1 member selected")


def test_a_bulk_action_leaves_out_members_that_have_left_the_filter(page, httpd, backends):
    members = backends("abcd")
    server = httpd(balancer(members, ballast="probe=/health probeinterval=100ms")).expect_log('to "down"')
    for member in members[:3]:
        member.answers(500)
    page.open(server, "#balancer=app")
    page.click(".filters button", "Failing 3")
    page.click(labelled("Select all 3 members"))
    members[0].recovers()
    members[1].recovers()
    page.sees(".bulk", "1 member selected")
    page.type(".bulk .reason", "bad disk")
    page.click(".bulk button", "Drain")
    wait_for(lambda: holds(server) == ["", "", "N", ""])
    page.click(".filters button", "All")
    page.sees(f"{row(members[2])} .state", "bad disk")
    page.open(server, "#events")
    page.type(labelled("Search events"), "drained")
    page.driver.refresh()
    page.lists(".events b", [address(members[2])])
    page.type(labelled("Search events"), "automatic")
    page.sees(".events li", "went down")


def test_a_classic_form_sends_only_what_was_changed_in_it(page, server, members):
    page.driver.get(f"{server.url}{MANAGER}?classic")
    page.find("body.classic")
    page.click("td a")
    page.find("#w_lf")
    server.patch("a", disabled=True, route="other")
    page.type("#w_lf", "3", Keys.ENTER)
    wait_for(lambda: server.member("other")["settings"]["loadfactor"] == 3)
    assert holds(server) == ["D", "", ""]


def test_the_classic_page_works_behind_a_prefix(page, httpd, members):
    port = free_port()
    server = httpd(
        balancer(members) + f"<Location {MANAGER}>\nBallastManager origin=http://{HOST}:{port}\n</Location>\n"
    )
    httpd(f"Listen {HOST}:{port}\nProxyPass /inner/ {server.url}/\n", loading=load("proxy"))
    page.driver.get(f"http://{HOST}:{port}/inner{MANAGER}?classic")
    page.find("body.classic")
    page.click("td a")
    page.type("#w_lf", "3", Keys.ENTER)
    wait_for(lambda: server.member("a")["settings"]["loadfactor"] == 3)
    assert not [request for member in members for request in member.requests]


def test_a_spawned_pool_stays_closed_and_a_restart_warns_of_edits(page, httpd, directory):
    server = httpd(php_pool(make_site(directory), "minprocs=0 maxprocs=3 idle=1s"), modules=["proxy_fcgi"])
    server.expect_log("request refused")
    page.open(server, "#balancer=app")
    page.sees(".members", "The next request starts one")
    with Load(server.get, threads=1):
        (member,) = server.balancer()["members"]
        server.patch(member["id"], disabled=True)
    assert server.served(3) == "!!!"
    page.sees("tbody .state", "Disabled")
    page.click(".tools > button", "Restart")
    page.sees("dialog", "end with the old processes")
    page.click("dialog button", "Restart")
    wait_for(lambda: [each["id"] != member["id"] for each in server.balancer()["members"]] == [True])
    assert server.served(3) == "!!!" and holds(server) == ["D"]


def test_typing_is_never_dropped_in_silence(page, server, members, backends):
    (relay,) = backends("r")
    slow = []

    def pass_on(request):
        if request.method == "POST" and slow:
            relay.hold()
        answer = server.request(request.method, request.target, request.body, {"Content-Type": "application/json"})
        return Reply(answer.status, answer.body, {"Content-Type": answer.headers["Content-Type"]})

    relay.behaviour = pass_on
    page.expect_console("422")
    page.visit(f"{relay.url}{MANAGER}#balancer=app")
    page.click(labelled(f"Settings of {address(members[0])}"))
    page.type(f"dialog {labelled('maxbusy')}", "7")
    page.click(f"dialog {labelled('Close')}")
    page.sees("dialog", "Discard your changes?")
    page.click("[role=alertdialog] button", "Cancel")

    slow.append(True)
    page.click(f"dialog {labelled('spare')}")
    relay.wait_held()
    page.click(f"dialog {labelled('spare')}")
    slow.clear()
    relay.release()
    wait_for(lambda: [event["new"] for event in server.events()] == ["On", "Off"])
    page.click(f"dialog {labelled('Close')}")
    page.click("[role=alertdialog] button", "Discard")

    slow.append(True)
    page.click(".tools > button", "Add members")
    page.type("dialog textarea", "\nnonsense")
    page.click("dialog button", "Add")
    relay.wait_held()
    page.click("dialog button", "Cancel")
    relay.release()
    page.sees(".notice", "Line 2", "nonsense")


def test_ordinary_member_lines_can_be_added(app, server, backends):
    d, e = backends("de")
    app.click(".tools > button", "Add members")
    app.type("dialog textarea", f"{d.url}\n{e.url} status=+X")
    app.click("dialog button", "Add")
    app.sees("dialog .refusal", "Line 2", '"X"')
    app.type("dialog textarea", f'# new ones\nBalancerMember "{d.url}" "route=d" status=+H # spare\n{e.url} route=a')
    app.click("dialog button", "Add")
    app.sees(f"{row(d)} .state", "Standby")
    app.sees(f"{row(e)} .member", "another member has its route")
    assert server.member("d")["settings"]["standby"] and not app.all(f"{row(d)} .overridden")


@pytest.mark.firefox_too
def test_enter_saves_the_method_and_a_search_outlasts_a_reload(app, server, members):
    app.find(labelled("Method")).send_keys("least", Keys.ENTER)
    wait_for(lambda: server.balancer()["settings"]["lbmethod"] == "least-load")
    app.type(labelled("Search members"), address(members[1]))
    app.driver.refresh()
    app.lists("tbody .member button", [address(members[1])])


def test_trouble_is_named_in_full_and_its_requests_can_be_read(page, server, members):
    a, b, c = members
    server.expect_log("ejected")
    a.behaviour = lambda request: Reply(500 if len(a.requests) % 7 == 0 else 200)
    with Load(lambda: server.get("/<i>cart?id=1"), threads=2, pause=0.02):
        page.open(server, "#balancer=app")
        page.click(".filters button", "Failing 1")
        page.sees(f"{row(a)} .state", "Errors", "it answered 500")
        page.click(".requests summary")
        page.sees(".requests li", "GET /<i>cart", f"{address(a)}: 500 after")
        page.audit()
        page.resize(PHONE)
        page.sees(".worst", address(a), "500")
        assert page.run("const line = document.querySelector('.worst'); return line.scrollWidth <= line.clientWidth")
    a.hangs()
    for _ in range(24):
        later(server.get)
    page.open(server)
    page.sees(".findings li", "Stuck", address(a), "the oldest for")
    a.release()


def test_a_drain_is_not_called_done_on_a_fresh_page_while_sessions_come(page, server, members):
    server.patch("a", draining=True)
    server.get(cookie="ROUTE=x.a")
    page.open(server, "#balancer=app")
    page.sees(f"{row(members[0])} .state", "Draining", "Sessions still send")
    page.sees(f"{row(members[0])} .state", "Drained", "for 1")


def test_every_conflict_is_told_of_and_a_later_one_asks_again(app, server, members):
    app.expect_console("412")
    app.click(labelled("Select all 3 members"))
    app.click(".bulk button", "Change a setting")
    app.type("dialog input[type=text]", "5")
    for name in "ac":
        server.patch(name, loadfactor=9)
    app.click("dialog button", "Apply")
    app.sees("dialog[role=alertdialog]", address(members[0]), address(members[2]))
    server.patch("b", loadfactor=7)
    app.click("dialog button", "Apply mine")
    app.sees("dialog[role=alertdialog]", "set to 7")
    app.click("dialog button", "Apply mine")
    wait_for(lambda: {member["settings"]["loadfactor"] for member in server.balancer()["members"]} == {5})


def test_a_button_that_has_the_keyboard_keeps_its_meaning(app, server, members):
    app.run("arguments[0].focus()", app.find(labelled(f"Disable {address(members[0])}")))
    app.press(Keys.TAB)
    app.run("arguments[0].focus()", app.find(labelled(f"Drain {address(members[0])}")))
    server.patch("a", draining=True)
    app.sees(f"{row(members[0])} .state", "Drain")
    app.press(Keys.ENTER)
    app.sees(".notice", "Draining")
    assert server.member("a")["settings"]["draining"]


def test_abort_spares_a_rollout_that_has_begun_since_the_question(page, httpd, members):
    server = httpd(grouped(dict(zip(["stable", "one", "two"], zip(members))), "split=stable:100"))
    start_rollout(server, group="one", interval="1h")
    page.open(server, "#balancer=app")
    page.click(".rollout button", "Abort")
    page.sees("dialog", "rollout of one")
    server.call("DELETE", ROLLOUT)
    start_rollout(server, group="two", interval="1h")
    page.click("dialog button", "Abort")
    page.sees(".notice", "nothing was aborted")
    assert rollout_of(server)["state"] == "running"
