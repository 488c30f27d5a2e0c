"""Waits and rolls while their members get new requests, come, go or change places."""
import shutil

import pytest

from rig.ctl import COUNTED, FAILS_AT_B, NOTE, STICKY, hold_request, holds, outlasts_polls
from rig.dns import await_members, discovering, replace
from rig.etcd import settle
from rig.groups import grouped
from rig.httpd import balancer
from rig.net import wait_for

PAUSES_AT_B = ["--", "sh", "-c", f'{NOTE[-1]}; until [ "$BALLAST_MEMBER_ROUTE" != b -o -e go ]; do sleep 0.05; done']


class Listing:
    """A discovery file, in which the member g is green and any other blue."""

    def __init__(self, path, *members):
        self.path = path
        self.conf = discovering(f"file {path} refresh=100ms", more=f"ProxySet {STICKY}") + COUNTED
        self.write(*members)

    def write(self, *members):
        lines = [f"{each.url} route={each.name} group={'green' if each.name == 'g' else 'blue'}\n" for each in members]
        replace(self.path, "".join(lines))

    def becomes(self, server, *members):
        self.write(*members)
        await_members(server, *members)


@pytest.fixture
def listed(ctl_site, directory):
    def start(*members):
        listing = Listing(directory / "members.txt", *members)
        server = ctl_site(listing.conf)
        await_members(server, *members)
        return server, listing

    return start


def test_a_groups_wait_ends_only_when_all_its_members_are_quiet_at_once(ctl_site, ctl, backends):
    a, b, g = backends("abg")
    server = ctl_site(grouped({"blue": [a, b], "green": [g]}, "", STICKY) + COUNTED)
    on_b = hold_request(server, b)
    run = ctl.start("drain app --group blue --wait").says("blue: 1 in flight")
    on_a = hold_request(server, a)
    b.release()
    assert on_b.result().status == 200 and outlasts_polls(server, run)
    a.release()
    run.ends()
    assert on_a.result().status == 200 and holds(server) == ["N", "N", ""]


def test_a_groups_members_are_idle_for_the_same_time(ctl_site, ctl, backends):
    *blue, g = backends("abcdefhijklmg")
    ctl_site(grouped({"blue": blue, "green": [g]}))
    ctl("drain app --group blue --idle 1s --timeout 10s")


def test_a_groups_grace_closes_what_is_open_on_any_member(ctl_site, ctl, backends):
    a, b, g = backends("abg")
    server = ctl_site(grouped({"blue": [a, b], "green": [g]}, "", STICKY))
    answers = [hold_request(server, member) for member in (a, b)]
    g.answers(200)
    ctl("drain app --group blue --grace 100ms")
    assert [answer.result().member for answer in answers] == ["g", "g"] and holds(server) == ["ND", "ND", ""]


@pytest.mark.parametrize("command, hold", [("drain", "N"), ("disable", "D")])
def test_a_member_that_joins_a_group_during_its_wait_is_taken_out_too(listed, ctl, backends, command, hold):
    a, g, b = backends("agb")
    server, listing = listed(a, g)
    hold_request(server, a)
    run = ctl.start(f"{command} app --group blue --wait").says("in flight")
    listing.becomes(server, a, g, b)
    a.release()
    run.ends()
    assert holds(server) == [hold, "", hold]


def test_a_groups_wait_fails_if_a_busy_member_leaves(listed, ctl, backends):
    a, b, g = backends("abg")
    server, listing = listed(a, b, g)
    hold_request(server, a)
    run = ctl.start("drain app --group blue --wait").says("in flight")
    listing.becomes(server, b, g)
    assert "a has left the group" in run.ends(1).err
    a.release()


@pytest.mark.parametrize("whom", ["a", "--group blue"])
def test_a_fleets_wait_counts_requests_on_a_member_that_their_server_has_dropped(
    etcd, fleet, ctl, backends, directory, whom
):
    (a, g), urls = backends("ag"), etcd().urls
    first, second = (Listing(directory / name, a, g) for name in ("first.txt", "second.txt"))
    (one,), (two,) = fleet(urls, first.conf, "A"), fleet(urls, second.conf, "B")
    for server in one, two:
        await_members(server, a, g)
    settle(one, two)
    answer = hold_request(two, a)
    second.becomes(two, g)
    ctl.aim(one.url)
    run = ctl.start(f"disable app {whom} --wait").says("1 in flight on B")
    assert outlasts_polls(one, run)
    a.release()
    run.ends()
    assert answer.result().member == "a"


def test_a_roll_waits_for_a_member_that_its_source_drops_during_the_restart(listed, ctl, backends, directory):
    a, b, c = backends("abc")
    server, listing = listed(a, b, c)
    run = ctl.start("roll app --ready true", *PAUSES_AT_B).says("b: disabled")
    listing.becomes(server, a, c)
    (directory / "go").touch()
    run.says("waiting for its source")
    listing.becomes(server, a, b, c)
    run.ends()
    assert sorted(ctl.rolled) == ["a", "b", "c"] and not any(holds(server))


@pytest.mark.parametrize("returns", [True, False])
def test_no_roll_forgets_a_stopped_one_whose_member_is_not_listed(listed, ctl, backends, returns):
    a, b, c = backends("abc")
    server, listing = listed(a, b, c)
    ctl("roll app --ready true", *FAILS_AT_B, code=6)
    listing.becomes(server, a, c)
    for resume in "", "--resume":
        assert "no longer lists" in ctl(f"roll app --ready true {resume}", *NOTE, code=1).err
    if returns:
        listing.becomes(server, a, b, c)
    else:
        ctl("reset app rolling")
    ctl("roll app --ready true" + " --resume" * returns, *NOTE)
    assert set(ctl.rolled) == set("abc") and not any(holds(server))


def test_a_roll_awaits_no_member_that_no_source_can_bring_back(listed, ctl, backends):
    a, c, b = backends("acb")
    listed(a, c)
    ctl(f"add app {b.url} route=b")
    removal = ["--", "sh", "-c", '[ "$BALLAST_MEMBER_ROUTE" != b ] || ballastctl remove app b']
    assert "has been removed" in ctl("roll app --ready true", *removal, code=1).err
    ctl("roll app --ready true --resume", *NOTE)


def test_a_resumed_roll_skips_no_member_that_has_moved_before_its_mark(ctl_site, ctl, backends):
    a, b, c = backends("abc")
    server = ctl_site(balancer([a, b, c]))
    ctl("roll app --ready true", *FAILS_AT_B, code=6)
    server.reload(balancer([c, a, b]))
    assert "each gets a turn again" in ctl("roll app --ready true --resume", *NOTE).err
    assert ctl.rolled == "ab" + "bca" and not any(holds(server))


@pytest.mark.parametrize("size", [1, 2], ids=["alone", "fleet"])
def test_a_removed_member_stays_out_though_a_source_lists_it_too(etcd, fleet, httpd, backends, directory, size):
    a, b, c = backends("abc")
    listing = Listing(directory / "members.txt", a)
    servers = fleet(etcd().urls, listing.conf, "AB") if size > 1 else [httpd(listing.conf)]
    await_members(servers[0], a)
    servers[0].call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    for server in servers:
        await_members(server, a, b)
    for server in servers:
        listing.becomes(server, a, b, c)
    servers[0].call("DELETE", "balancers/app/members/b")
    for server in servers:
        wait_for(lambda: [member["url"] for member in server.balancer().get("removed", [])] == [b.url])
    listing.becomes(servers[0], a, c)


def test_a_fleet_keeps_the_edits_of_members_that_no_source_has_listed_yet(etcd, fleet, backends, directory):
    a, b = backends("ab")
    listing = Listing(directory / "members.txt", a, b)
    (server,) = fleet(etcd().urls, listing.conf, "A")
    await_members(server, a, b)
    server.patch("b", disabled=True)
    server.expect_log("members.txt").stop()
    shutil.rmtree(server.directory / "ballast")
    listing.path.unlink()
    settle(server.start())
    server.call("PATCH", "balancers/app", {"retrymax": 2})
    listing.becomes(server, a, b)
    wait_for(lambda: holds(server) == ["", "D"])
