"""Who can use the dashboard: on a phone, in the dark, by keyboard, without scripts."""
import pytest
from browsers import DESKTOP, PHONE, address, labelled, row
from selenium.webdriver.common.keys import Keys

from rig.httpd import MANAGER, balancer

BRIGHTNESS = "return Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_state_is_named_legible_and_within_the_screen(page, httpd, backends, size, scheme):
    up, down, ejected, drained, disabled, standby, warming = members = backends("abcdefg")
    parameters = ["", "retry=600", "retry=600", "status=N", "status=D", "status=H", "status=D slowstart=1h"]
    server = httpd(balancer(list(zip(members, parameters)), ballast="ejectafter=1"))
    server.expect_log('to "(down|ejected)"', "AH00957|AH01114|AH00959")
    down.stop()
    ejected.answers(503)
    server.served(8)
    server.patch("g", disabled=False, loadfactor=2)
    page.resize(size)
    page.prefer(scheme)

    page.open(server, "#balancer=app")
    page.lists("tbody .badge", ["Up", "Down", "Ejected", "Drained", "Disabled", "Standby", "Warming"])
    shapes = page.run("return [...document.querySelectorAll('tbody .badge path')].map(path => path.getAttribute('d'))")
    assert len(set(shapes)) == len(members)
    assert (page.run(BRIGHTNESS) < 128) == (scheme == "dark")

    for opener, sign in [(labelled(f"Select {address(up)}"), ".bulk"), (".bar nav a", ".balancer")]:
        page.click(opener)
        page.find(sign)
        assert page.run("return document.documentElement.scrollWidth") <= size[0]
        page.audit()


def test_a_member_can_be_edited_on_a_phone(page, server, members):
    page.resize(PHONE)
    page.open(server)
    page.click(".balancer h2 a")
    page.click(labelled(f"Settings of {address(members[1])}"))
    page.type(labelled("maxbusy"), "8")
    page.click(labelled("Save maxbusy"))
    page.sees("[data-field=maxbusy]", "configured 0")
    page.click(labelled("Close"))
    page.click(labelled(f"Drain {address(members[1])}"))
    page.sees(row(members[1]), "Drained", "0 / 8")


def test_a_chosen_theme_outlasts_a_reload(app):
    app.click(labelled("Switch between light and dark"))
    assert app.run(BRIGHTNESS) < 128
    app.driver.refresh()
    app.find(".dashboard h1")
    assert app.run(BRIGHTNESS) < 128


def test_the_keyboard_alone_navigates_edits_and_drains(page, server, members):
    b = members[1]
    page.open(server)
    page.tab_to(".balancer h2 a")
    page.press(Keys.ENTER)
    page.find(".members")
    assert page.has_focus("h1")

    page.press("/", address(b))
    page.lists("tbody .member button", [address(b)])
    page.tab_to(f"{row(b)} .factor input")
    page.press("3", Keys.ENTER)
    page.sees(f"{row(b)} .factor", "configured 1")
    assert server.member("b")["settings"]["loadfactor"] == 3

    page.tab_to(labelled(f"Drain {address(b)}"))
    page.press(Keys.SPACE)
    page.sees(f"{row(b)} .state", "Drained")
    assert page.has_focus(labelled(f"Enable {address(b)}"))

    page.tab_to(labelled(f"Settings of {address(b)}"))
    page.press(Keys.ENTER)
    page.tab_to(labelled("lbset"))
    page.press("7", Keys.ESCAPE)
    assert page.value(labelled("lbset")) == "0"
    page.press(Keys.ESCAPE)
    page.loses("dialog")
    assert page.has_focus(labelled(f"Settings of {address(b)}"))


def edit_in_the_classic_form(page, server, member):
    page.sees("h1", "Load Balancer Manager")
    page.click("td a", member.url)
    page.type("#w_lf", "2", Keys.ENTER)
    page.sees("td", "2.00")
    assert server.member(member.name)["settings"]["loadfactor"] == 2
    assert page.find("td").value_of_css_property("border-top-style") == "solid"


def test_without_javascript_the_classic_page_works(page, server, members):
    page.allow_scripts(False)
    page.driver.get(server.url + MANAGER)
    edit_in_the_classic_form(page, server, members[0])


@pytest.mark.firefox_too
def test_the_classic_page_is_one_link_away_and_stays(app, server, members):
    app.click(".foot a", "Classic page")
    edit_in_the_classic_form(app, server, members[0])
    app.click("a", "Open the dashboard")
    app.sees(".dashboard h1", "healthy")


def test_a_bookmark_of_a_classic_form_opens_its_member(page, server, members):
    page.open(server, f"?b=app&w={members[1].url}")
    page.lists("tbody .member button", [address(members[1])])
    page.click(".bar nav a", "Balancers")
    page.find(".balancer")


def test_the_classic_page_remains_where_the_api_is_closed(page, httpd, members):
    server = httpd(balancer(members) + f"<Location {MANAGER}/api>\nRequire all denied\n</Location>\n")
    server.expect_log("AH01630")
    page.expect_console("status of 403")
    page.driver.get(server.url + MANAGER)
    page.sees(".classic h1", "Load Balancer Manager")
