"""PUT of a balancer's members, and ballastctl sync."""
import json

import pytest

from rig.dns import urls
from rig.httpd import balancer
from rig.net import HOST, Load

MEMBERS = "balancers/app/members"
REMOTE = {"X-Forwarded-For": "192.0.2.1"}
X, Y, Z = (f"http://{HOST}:{port}" for port in (1, 2, 3))


@pytest.fixture
def site(ctl_site, backends):
    return ctl_site("BalancerPersist On\n" + balancer(backends("a")))


def added(server):
    members = server.balancer()["members"]
    return {member["url"]: member["settings"]["loadfactor"] for member in members if member["source"] == "api"}


def test_the_list_becomes_the_added_members_and_repeating_it_changes_nothing(site):
    site.call("POST", MEMBERS, {"url": Z})
    body = {"members": [{"url": X, "loadfactor": 2}, Y]}
    first = site.api("PUT", MEMBERS, body)
    assert [member["source"] for member in first.json()["members"]] == ["config", "api", "api"]
    assert added(site) == {X: 2, Y: 1}
    events, saved = site.events(), (site.directory / "ballast/state.xml").stat()
    again = site.api(
        "PUT", MEMBERS, [f"{Y}/", {"url": X.upper(), "loadfactor": "2"}], {"If-Match": first.headers["ETag"]}
    )
    assert (again.json(), again.headers["ETag"], site.events()) == (first.json(), first.headers["ETag"], events)
    assert (site.directory / "ballast/state.xml").stat().st_mtime_ns == saved.st_mtime_ns
    site.call("PUT", MEMBERS, [X])
    assert added(site) == {X: 1} and site.api("PUT", MEMBERS, [], {"If-Match": first.headers["ETag"]}).status == 412


def test_an_operators_drain_outlasts_a_put_a_reload_and_a_restart(site):
    body = [{"url": X, "route": "x", "loadfactor": 2}]
    site.call("PUT", MEMBERS, body)
    site.patch("x", draining=True, loadfactor=5)
    for step in (lambda: None, site.reload, lambda: (site.stop(), site.start())):
        step()
        assert site.member("x")["overrides"] == {"loadfactor": {"configured": 2}, "draining": {"configured": False}}
        site.call("PUT", MEMBERS, body)
    site.call("PUT", MEMBERS, [{**body[0], "loadfactor": 3}])
    assert added(site) == {X: 3} and list(site.member("x")["overrides"]) == ["draining"]


def test_a_setting_that_the_list_names_for_the_first_time_wins_over_an_override(site):
    site.call("POST", MEMBERS, {"url": X, "loadfactor": 2})
    site.call("PUT", MEMBERS, [{"url": X, "loadfactor": 1}])
    assert added(site) == {X: 1}


def test_a_refused_list_changes_nothing(site):
    site.call("PUT", MEMBERS, [X])
    before = site.balancer(), site.events()
    for body, status in [
        ([Y, "http://a b"], 422),
        ([Y, {"url": Z, "loadfactor": 0}], 422),
        ([Y, {"url": Z, "weight": 1}], 422),
        ([Y, {"route": "r"}], 422),
        ([Y, {"url": Y, "lbset": 1}], 422),
        ([Y, before[0]["members"][0]["url"]], 409),
        ([f"{HOST}:{n + 1}" for n in range(4097)], 409),
        ({}, 422),
        (b"", 400),
        (Y.encode(), 400),
    ]:
        assert site.api("PUT", MEMBERS, body).status == status, body
    assert site.api("PUT", MEMBERS, [Y], REMOTE).status == 403
    assert site.api("POST", MEMBERS, {"url": Y}, {"Content-Type": "text/plain"}).status == 415
    (site.directory / "ballast").rename(site.directory / "gone")
    assert site.expect_log("cannot be written").api("PUT", MEMBERS, [Y]).status == 507
    assert (site.balancer(), site.events()) == before


def test_growth_bounds_an_anonymous_list(httpd, backends):
    server = httpd(balancer(backends("a"), "growth=2"))
    assert [server.api("PUT", MEMBERS, body, REMOTE).status for body in ([X, Y], [X, Y, Z], [Y, Z])] == [200, 409, 200]


def test_replacing_every_member_fails_no_request_and_leaving_none_needs_force(httpd, backends):
    members = backends("abcd")
    server = httpd(balancer([], "lbmethod=byrequests"))
    server.call("PUT", MEMBERS, [members[0].url])
    with Load(lambda: server.request("POST", "/", b"x")) as load:
        for turn in range(12):
            server.call("PUT", MEMBERS, [member.url for member in members[turn % 2 :: 2]])
            load.more(10)
    assert not load.failures
    for useless in ([], [{"url": X, "probe": "tcp", "probefirst": True}]):
        assert server.api("PUT", MEMBERS, useless).status == 409
    server.call("PUT", f"{MEMBERS}?force=1", [])
    assert urls(server) == []


def test_sync_takes_lines_or_json_and_says_what_it_did(site, ctl, directory):
    (directory / "list").write_text(f"\ufeff# pool\r\n{X} loadfactor=2\r\n{HOST}:2\r\n")
    assert ctl("sync app list --reason scale").out.splitlines() == [
        f"{X}: added",
        f"{Y}: added",
        "balancer://app: 2 added, 0 changed, 0 removed, 0 unchanged",
    ]
    assert site.events()[-1]["why"] == "scale"
    assert ctl("sync app list").out == "balancer://app: 0 added, 0 changed, 0 removed, 2 unchanged\n"
    (directory / "list").write_text(json.dumps([{"targets": [f"{HOST}:1", f"{HOST}:3"]}]))
    assert "1 added, 1 changed, 1 removed" in ctl("sync app list").out and added(site) == {X: 1, Z: 1}
    assert len(json.loads(ctl("sync app list --json").out)["members"]) == 3


@pytest.mark.parametrize(
    "content, code, message",
    [
        (f"{Y}\n{Z} lbset=x\n".encode(), 1, "Line 2: lbset must be"),
        (Y.encode("utf-16"), 2, "UTF-8"),
        (b"#" * (1 << 21), 2, "larger than 1 MB"),
        (None, 2, "cannot be read"),
    ],
    ids=["value", "utf-16", "large", "missing"],
)
def test_sync_of_a_bad_file_changes_nothing(site, ctl, directory, content, code, message):
    site.call("PUT", MEMBERS, [X])
    if content:
        (directory / "list").write_bytes(content)
    assert message in ctl("sync app list", code=code).err and added(site) == {X: 1}
