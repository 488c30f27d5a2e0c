"""A balancer that discovers its members, in the dashboard."""
from rig.dns import discovering, replace


def test_a_source_shows_its_members_its_last_success_and_its_error(page, httpd, backends, directory):
    a, b = backends("ab")
    b.hangs()
    listing = replace(directory / "members", f"{a.url}\n{b.url} probe=/ probetimeout=60s")
    server = httpd(discovering(f"file {listing} refresh=100ms")).expect_log("discovery changed")
    page.open(server, "#balancer=app")
    page.sees(".discovery li", "Working", f"file {listing}", "2 members", "Last success")
    page.sees("tbody tr", b.address, "from a file", "Starting")
    page.sees(".title", "Healthy")
    replace(listing, f"{a.url}\n<b>bold</b>")
    page.sees(".discovery li", "Failing", "Line 2", "<b>bold</b>")
    page.sees(".title", "Degraded", "Line 2")
    page.sees(".events li", "discovery is failing", "automatic")


def test_other_balancers_have_no_such_panel(app):
    app.sees(".tools", "Settings")
    assert not [panel for panel in app.all(".discovery") if panel.is_displayed()]
