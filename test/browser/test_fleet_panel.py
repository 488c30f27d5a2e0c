"""A fleet's servers, and removed members, in the dashboard."""
from browsers import address, labelled, row

from rig.etcd import AWAY, Relay
from rig.httpd import balancer


def test_the_servers_show_with_those_that_are_behind(page, etcd, fleet, members, keep):
    cluster, conf = etcd(), balancer(members)
    relay = keep(Relay(cluster.ports[0]))
    (one,), (two,) = fleet(cluster.urls, conf, "A"), fleet([relay.url], conf, "B")
    page.open(one, "#balancer=app")
    page.sees(".fleet header", "Fleet shop", "2 of 2 servers current")
    one.call("PATCH", "balancers/app/members/c?local=1", {"loadfactor": 2})
    page.sees(row(members[2]), "edited on this server alone")
    page.sees(".fleet li", "A", "this server", "1 local edit")
    relay.is_cut = True
    two.expect_log(AWAY)
    page.click(labelled(f"Drain {address(members[0])}"))
    page.sees(".fleet header", "1 of 2 servers current")
    page.sees(".fleet li", "Silent", "B")
    page.audit()
    relay.is_cut = False
    page.sees(".fleet header", "2 of 2 servers current")
    assert two.member("a")["settings"]["draining"]
    cluster.stop()
    page.open(one.expect_log(AWAY))
    page.sees(".fleet header", "etcd cannot be used")
    page.sees("h1", "All balancers are healthy")


def test_a_removed_member_stays_in_sight_and_can_be_restored(app, server, members):
    app.sees(".tools", "Settings")
    assert not app.all(".fleet, .removed")
    server.call("DELETE", "balancers/app/members/b")
    app.sees(".removed li", address(members[1]), "route b")
    app.click(labelled(f"Restore {address(members[1])}"))
    app.loses(".removed")
    assert server.member("b")["source"] == "config"
