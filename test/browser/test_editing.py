"""Changing a balancer from the dashboard."""
import pytest
from browsers import address, labelled, row
from selenium.webdriver.common.keys import Keys

from rig.httpd import balancer
from rig.net import later


def settings_of(server, name):
    return [member["settings"][name] for member in server.balancer()["members"]]


@pytest.mark.firefox_too
def test_a_new_factor_shifts_traffic_is_marked_and_reverts_in_one_click(app, server, members):
    factor = f"{row(members[0])} .factor"
    app.type(f"{factor} input", "4", Keys.ENTER)
    app.sees(f"{factor} .overridden", "configured 1")
    app.sees(f"{row(members[0])} .share", "/ 67%")
    assert sorted(server.served(6)) == list("aaaabc")
    app.sees(".events li", "loadfactor 1 → 4", "in the dashboard")

    app.click(f"{factor} button", "configured 1")
    app.loses(".overridden")
    assert app.value(f"{factor} input") == "1"
    assert server.member("a")["overrides"] == {}
    assert sorted(server.served(6)) == list("aabbcc")


def test_a_factor_may_have_the_decimal_comma_of_a_phones_keypad(app, server, members):
    factor = f"{row(members[0])} .factor"
    app.type(f"{factor} input", "1,5", Keys.ENTER)
    app.sees(f"{factor} .overridden", "configured 1")
    assert settings_of(server, "loadfactor") == [1.5, 1, 1]


def test_a_member_may_be_pasted_from_the_configuration(app, server, backends):
    (d,) = backends("d")
    app.click(".tools button", "Add members")
    app.type("textarea", f'  BalancerMember "{d.url}/" route="new one" LoadFactor=2 ')
    app.click("dialog button", "Add")
    app.sees(row(d), "added live")
    assert (settings_of(server, "route")[3], settings_of(server, "loadfactor")[3]) == ("new one", 2)


@pytest.mark.firefox_too
def test_route_and_method_are_edited_in_place(app, server, members):
    app.type(f"{row(members[1])} .route input", "blue")
    app.click(labelled(f"Save route of {address(members[1])}"))
    app.sees(f"{row(members[1])} .route", "configured b")
    assert server.served(3, cookie="ROUTE=.blue") == "bbb"

    app.find(labelled("Method")).send_keys("bybusyness")
    app.click(labelled("Save Method"))
    app.sees(".method", "configured byrequests")
    assert server.balancer()["settings"]["lbmethod"] == "bybusyness"


def test_every_setting_in_the_field_table_is_offered_with_its_help_and_bounds(page, httpd, members):
    server = httpd(balancer(members), modules=["proxy_hcheck"])
    fields = server.call("GET", "fields")
    page.open(server, "#balancer=app")
    for kind, opener in [("balancer", ".tools > button"), ("member", "tbody .member button")]:
        page.click(opener)
        page.find(".drawer")
        texts = dict(zip(page.texts(".setting > div > b"), page.texts(".setting")))
        editable = {control.get_attribute("aria-label") for control in page.all(".setting :is(input, select)")}
        assert editable == {field["name"] for field in fields[kind] if field.get("live", True)}
        for field in fields[kind]:
            assert field["help"].replace("`", "") in texts[field["name"]]
            if field["name"] in editable and field["type"] != "flag":
                assert field["allowed"][1:] in texts[field["name"]]
        page.audit()
        page.click(labelled("Close"))


def test_values_keep_their_units_and_flags_switch_at_once(app, server):
    app.click(".tools button", "Settings")
    for name, shown, typed, stored in [
        ("ejecttime", "1s", "250ms", 0.25),
        ("replaylimit", "64k", "2m", 2 << 20),
        ("ejectmax", "50%", "30%", 30),
        ("maxqueue", "auto", "7", 7),
    ]:
        assert app.value(labelled(name)) == shown
        app.type(labelled(name), typed, Keys.ENTER)
        app.sees(f"[data-field={name}]:not(.dirty)", f"configured {shown}")
        assert app.value(labelled(name)) == typed
        assert server.balancer()["settings"][name] == stored
    app.click(labelled("nofailover"))
    app.sees("[data-field=nofailover]", "configured Off")
    assert server.balancer()["settings"]["nofailover"] is True


def test_a_setting_that_is_not_live_is_shown_without_a_control(page, server):
    fix_lbset = """
        const fetchUnchanged = fetch;
        window.fetch = async (url, options) => {
            const response = await fetchUnchanged(url, options);
            if (!url.pathname.endsWith("/fields")) return response;
            const fields = await response.json();
            fields.member.find(field => field.name === "lbset").live = false;
            return Response.json(fields);
        };
    """
    page.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": fix_lbset})
    page.open(server, "#balancer=app")
    page.click("tbody .member button")
    page.sees(".setting", "lbset", "Only the configuration can change it", "0")
    assert not page.all("[data-field=lbset] input")


@pytest.mark.firefox_too
def test_refreshes_leave_typing_and_the_caret_alone(app, server, members):
    a, b, c = members
    route = f"{row(a)} .route input"
    app.type(route, "gren", Keys.LEFT)
    server.patch("a", route="theirs")
    app.sees(f"{row(a)} .route", "configured a")
    app.press("e")
    assert app.value(route) == "green"

    app.type(labelled("Search members"), address(b))
    app.loses(route)
    server.patch("b", loadfactor=2)
    app.sees(f"{row(b)} .factor", "configured 1")
    app.type(labelled("Search members"))
    assert app.value(route) == "green"
    assert settings_of(server, "route")[0] == "theirs"

    app.find(route).send_keys(Keys.ESCAPE)
    assert app.value(route) == "theirs"


@pytest.mark.firefox_too
def test_a_refusal_appears_beside_its_field_and_keeps_what_was_typed(app, server, members):
    app.expect_console("status of 422")
    factor = f"{row(members[0])} .factor"
    app.type(f"{factor} input", "101", Keys.ENTER)
    app.sees(f"{factor} [role=alert]", "loadfactor must be a number from 0.01 to 100")
    assert app.value(f"{factor} input[aria-invalid=true]") == "101"
    assert settings_of(server, "loadfactor") == [1, 1, 1]
    app.audit()

    app.press(Keys.BACKSPACE, Keys.ENTER)
    app.sees(factor, "configured 1")
    assert not app.text(f"{factor} [role=alert]")


def test_draining_shows_its_progress_down_to_zero(page, server, members):
    a = members[0]
    held = [later(server.get, "/?hold=1", cookie="ROUTE=.a", timeout=120) for _ in range(3)]
    a.wait_held(3)
    page.open(server, "#balancer=app")
    page.click(labelled(f"Drain {address(a)}"))
    page.sees(f"{row(a)} .state", "Draining", "3 requests left")
    assert "a" not in server.served(4)

    a.release(2)
    page.sees(f"{row(a)} .state", "1 request left")
    assert page.find(f"{row(a)} progress").get_property("position") == 2 / 3
    page.audit()
    a.release()
    page.sees(f"{row(a)} .state", "Drained", "Nothing in flight")
    assert [request.result().status for request in held] == [200] * 3

    page.click(labelled(f"Enable {address(a)}"))
    page.sees(f"{row(a)} .state", "Up")
    assert "a" in server.served(6)


def test_a_member_that_sessions_still_reach_is_not_called_drained(app, server, members):
    server.patch("a", draining=True)
    app.sees(f"{row(members[0])} .state", "Drained")
    assert server.get(cookie="ROUTE=.a").member == "a"
    app.until(
        lambda: server.get(cookie="ROUTE=.a") and "Sessions still send" in app.text(f"{row(members[0])} .state"),
        "the sessions to show",
    )


@pytest.mark.firefox_too
def test_members_are_added_and_removed(app, server, backends):
    app.expect_console("status of 422")
    d, e = backends("de")
    app.click(".tools button", "Add members")
    app.type("textarea", f"{d.url} route=d\nhtp://nowhere")
    app.click("dialog button", "Add")
    app.sees("dialog [role=alert]", "htp://nowhere")
    assert len(server.states()) == 3
    app.audit()

    app.type("textarea", f"{d.url} route=d loadfactor=2\n{e.url}")
    app.click("dialog button", "Add")
    app.sees(row(d), "added live")
    assert sorted(server.served(6)) == list("abcdde")

    app.click(labelled(f"Settings of {address(d)}"))
    app.click("dialog button", "Remove member")
    app.click("[role=alertdialog] button", "Remove")
    app.loses(f"dialog, {row(d)}")

    app.click(labelled(f"Disable {address(e)}"))
    app.sees(f"{row(e)} .state", "Disabled")
    app.click(labelled(f"Remove {address(e)}"))
    app.click("[role=alertdialog] button", "Remove")
    app.loses(row(e))
    assert settings_of(server, "route") == list("abc")


@pytest.mark.firefox_too
def test_selected_members_are_changed_together(app, server, members):
    for member in members[:2]:
        app.click(labelled(f"Select {address(member)}"))
    app.sees(".bulk", "2 members selected")
    for verb, states in [("Disable", ["Disabled", "Disabled", "Up"]), ("Enable", ["Up"] * 3)]:
        app.click(".bulk button", verb)
        app.lists("tbody .badge", states)

    app.click(".bulk button", "Change a setting")
    app.type("dialog [type=text]", "3", Keys.ENTER)
    app.loses("dialog")
    assert settings_of(server, "loadfactor") == [3, 3, 1]
    app.click(".bulk button", "Change a setting")
    app.click("dialog label", "Revert each")
    app.click("dialog button", "Apply")
    app.loses("dialog, .overridden")

    app.click(".bulk button", "Remove")
    app.click("[role=alertdialog] button", "Remove")
    app.lists("tbody .member button", [address(members[2])])


@pytest.mark.firefox_too
def test_taking_out_the_last_member_asks_first(page, httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a]))
    page.expect_console("status of 409")
    page.open(server, "#balancer=app")
    page.click(labelled(f"Disable {address(a)}"))
    page.sees("[role=alertdialog]", "last member", "no usable member")
    page.audit()
    page.click("[role=alertdialog] button", "Cancel")
    page.loses("dialog")
    assert server.served(1) == "a"

    page.click(labelled(f"Disable {address(a)}"))
    page.click("[role=alertdialog] button", "Take it out")
    page.sees(".title", "Unavailable")
    assert settings_of(server, "disabled") == [True]


def test_a_read_only_manager_shows_values_and_no_controls(page, server):
    server.patch("a", loadfactor=2)
    server.reload(server.conf + "<Location /balancer-manager>\nBallastManager readonly=On\n</Location>\n")
    page.open(server, "#balancer=app")
    page.sees(".bar", "Read-only")
    page.sees("tbody .factor", "2", "configured 1")
    page.click("tbody .member button")
    page.sees(".setting", "loadfactor", "configured 1")
    assert not page.all("form, select, textarea, input:not([type=search])")
    assert not {"Drain", "Enable", "Disable", "Remove member", "Add members"} & set(page.texts("button"))
    page.audit()
