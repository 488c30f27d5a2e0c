"""Groups and rollouts in the dashboard."""
import pytest
from browsers import PHONE, labelled, row
from selenium.webdriver.common.keys import Keys

from rig.ctl import holds
from rig.groups import grouped, rollout_of
from rig.net import Load, wait_for


def test_a_balancer_without_groups_has_no_panel(app):
    app.sees(".tools", "Settings")
    assert not app.all(".groups")


@pytest.mark.firefox_too
def test_a_group_is_drained_split_and_rolled_out(page, httpd, members):
    server = httpd(grouped({"blue": members[:2], "green": members[2:]}, "split=blue:100")).expect_log("ejected")
    page.expect_console("422")
    page.open(server, "#balancer=app")
    page.sees(row(members[2]), "group green", "Standby")
    page.click(labelled("Drain group blue"))
    wait_for(lambda: holds(server) == ["N", "N", ""])
    page.click(labelled("Enable group blue"))
    page.type(labelled("Split"), "blue:90,gren:10", Keys.ENTER)
    page.sees(".groups .refusal", '"gren"')
    page.type(labelled("Split"), "blue:90,green:10", Keys.ENTER)
    page.sees(".groups li", "green", "10%")

    page.click(labelled("Roll out green"))
    page.click("dialog button", "Start")
    page.sees(".rollout", "Rolling out", "green, step 1 of 3: 5%")
    server.served(40)
    page.lists(".rollout tbody td:nth-child(2)", ["2", "38"])
    page.audit()
    page.click(".rollout button", "Abort")
    page.click("dialog button", "Abort")
    page.sees(".rollout", "Aborted")

    members[2].answers(500)
    page.click(labelled("Roll out green"))
    page.click("dialog button", "Start")
    with Load(server.get):
        page.sees(".rollout", "Taken back", "errors", "100%")
    page.sees(".groups li", "green", "closed")
    page.resize(PHONE)
    assert rollout_of(server)["state"] == "rolled-back"
    page.until(lambda: page.run("return document.documentElement.scrollWidth <= innerWidth"), "no sideways scrolling")
