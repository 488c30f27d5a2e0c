"""Groups: split, closedgroups and BallastGroupIf, beside sessions, retries and queues."""
import collections

import pytest

from rig.ctl import NOTE, STICKY, holds
from rig.groups import STAFF, STAFF_RULE, grouped
from rig.httpd import MANAGER, balancer
from rig.net import Load, later, wait_for
from rig.waiting import MEMBER_FAILED


def shares(server, count, **options):
    return collections.Counter(server.served(count, **options))


def set_on(server, **settings):
    return server.api("PATCH", "balancers/app", settings)


def test_a_balancer_without_groups_shows_nothing_of_them(httpd, backends):
    server = httpd(balancer(backends("ab")))
    assert not {"groups", "rollout"} & set(server.balancer())
    assert "rollout" not in server.balancer()["settings"] and server.api("GET", "balancers/app/rollout").status == 404
    metrics = server.get(f"{MANAGER}/metrics").text
    assert not [word for word in ("group", "rollout", "rate_", "by_class") if word in metrics]


@pytest.mark.parametrize("method", ["byrequests", "bytraffic", "bybusyness", "least-load", "byhash"])
def test_shares_are_exact_over_all_processes_whatever_the_sizes_and_the_method(httpd, backends, method):
    a, b, c, d = backends("abcd")
    server = httpd(grouped({"stable": [a], "canary": [b, c, d]}, "split=stable:95,canary:5", f"lbmethod={method}"))
    answers = [later(server.served, 25) for _ in range(8)]
    served = "".join(answer.result() for answer in answers)
    assert (served.count("a"), served.count("!")) == (190, 0)
    assert [(group["name"], round(group["share"], 6)) for group in server.balancer()["groups"]] == [
        ("stable", 0.95),
        ("canary", 0.05),
    ]


def test_blue_green_is_one_edit_and_sessions_stay(httpd, backends, mpm):
    a, b, c = backends("abc")
    server = httpd(grouped({"blue": [a, b], "green": [c]}, "split=blue:100,green:0", STICKY), mpm=mpm)
    with Load(server.get) as traffic:
        traffic.more(40)
        assert not c.requests
        assert set_on(server, split="green:100").status == 200
        traffic.more(40)
    assert not traffic.failures and server.served(5) == "ccccc" and server.served(2, cookie="S=x.a") == "aa"


def test_a_group_with_no_usable_member_gives_its_share_to_the_others(httpd, backends):
    a, b, c, d, e = backends("abcde")
    groups = {"one": [a], "two": [b], "three": [c], "idle": [d], "shut": [e]}
    server = httpd(grouped(groups, "split=one:50,two:40,three:10 closedgroups=shut"))
    server.patch("a", disabled=True)
    assert shares(server, 20) == {"b": 16, "c": 4}
    server.patch("b", disabled=True)
    server.patch("c", draining=True)
    assert server.served(3) == "ddd"
    assert server.api("PATCH", "balancers/app/members/d", {"disabled": True}).status == 409
    server.expect_log("request refused").patch("d", disabled=True)
    assert server.served(2) == "!!" and not e.requests


def test_each_group_has_its_own_standbys_and_sets(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(grouped({"x": [a, (b, "status=+H")], "y": [(c, "lbset=1")]}, "split=x:75,y:25"))
    assert shares(server, 8) == {"a": 6, "c": 2}
    server.patch("a", disabled=True)
    assert shares(server, 8) == {"b": 6, "c": 2}


@pytest.mark.parametrize("more", ["", "nofailover=On"])
def test_a_closed_group_is_reached_by_its_rule_and_by_no_route(httpd, backends, more):
    a, b = backends("ab")
    conf = grouped({"": [a], "next": [b]}, "closedgroups=next", f"{STICKY} {more}", rules=STAFF_RULE % "next")
    server = httpd(conf)
    assert server.served(4) + server.served(2, cookie="S=x.b") + server.served(2, "/?S=x.b") == "a" * 8
    assert server.served(3, headers=STAFF) + server.served(1, headers=STAFF, cookie="S=x.b") == "bbbb"
    assert server.served(1, headers=STAFF, cookie="S=x.a") == "a"
    server.patch("b", disabled=True)
    assert server.served(2, headers=STAFF) == "aa"


def test_a_closed_group_gets_no_retry_failover_redirect_or_cookie(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(grouped({"": [(a, "redirect=c"), b], "next": [c]}, "affinitycookie=A", STICKY))
    server.expect_log(".")
    cookie = next(r for r in (server.get() for _ in range(3)) if r.member == "c").headers["Set-Cookie"].split(";")[0]
    set_on(server, closedgroups="next")
    c.requests.clear()
    assert server.get(cookie=cookie).member in "ab"
    a.answers(503)
    b.answers(503)
    assert server.served(6) == "!" * 6
    a.stop()
    b.stop()
    assert server.served(6) + server.served(2, cookie="S=x.a") == "!" * 8 and not c.requests


def test_a_retry_leaves_a_failing_group_but_not_for_one_without_a_share(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(grouped({"stable": [a], "canary": [b], "old": [c]}, "split=stable:50,canary:50,old:0"))
    server.expect_log(".")
    b.answers(503)
    assert server.served(12) == "a" * 12 and b.requests and not c.requests


def test_a_ruled_request_is_retried_within_its_group(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(grouped({"": [a], "next": [b, c]}, "closedgroups=next", rules=STAFF_RULE % "next")).expect_log(".")
    b.answers(503)
    assert server.served(4, headers=STAFF) == "cccc"


def test_the_first_rule_that_holds_wins_and_a_virtual_hosts_come_first(httpd, backends):
    a, b, c = backends("abc")
    rules = STAFF_RULE % "y" + 'BallastGroupIf x "true"\n'
    vhost = """<VirtualHost *:*>\nServerName main.example\n</VirtualHost>
        <VirtualHost *:*>\nServerName other.example
        <Proxy "balancer://app">\nBallastGroupIf z "%{QUERY_STRING} == 'z'"\n</Proxy>\n</VirtualHost>\n"""
    server = httpd(grouped({"x": [a], "y": [b], "z": [c]}, rules=rules) + vhost)
    other = {"Host": "other.example"}
    assert server.served(2) + server.served(2, headers=STAFF) + server.served(1, "/?z") == "aabba"
    assert server.served(2, "/?z", headers={**other, **STAFF}) + server.served(1, headers=other) == "cca"


def test_a_waiter_keeps_to_the_group_that_it_was_dealt(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(grouped({"x": [a], "y": [b], "shut": [c]}, "split=x:50,y:50 closedgroups=shut maxbusy=1"))
    first = later(server.get, "/?hold=1")
    a.wait_held()
    assert server.served(1) == "b"
    waiter = later(server.get)
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    assert server.served(1) == "b" and not waiter.done()
    a.release()
    assert (first.result().member, waiter.result().member) == ("a", "a")


def test_a_waiter_follows_a_change_of_the_split(httpd, backends):
    a, b = backends("ab")
    server = httpd(grouped({"x": [a], "y": [b]}, "split=x:100 maxbusy=1"))
    later(server.get, "/?hold=1")
    a.wait_held()
    waiter = later(server.get)
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    set_on(server, split="y:100")
    assert waiter.result().member == "b"
    a.release()


def test_groups_come_from_edits_and_files_and_are_not_inherited(httpd, backends, directory):
    a, b, c, d = backends("abcd")
    (directory / "members").write_text(f"{b.url} group=listed route=b\n")
    server = httpd(grouped({"stable": [a]}, rules=f"BallastDiscover file {directory}/members\n"))
    wait_for(lambda: len(server.states()) == 2)
    server.call("POST", "balancers/app/members", {"url": c.url, "group": "added"})
    server.call("POST", "balancers/app/members", {"url": d.url})
    assert set_on(server, split="stable:10,listed:20,added:30,*:40").status == 200
    server.reload()
    assert shares(server, 10) == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert 'ballast_group_share{vhost="main",balancer="app",group="added"} 0.3' in server.get(f"{MANAGER}/metrics").text


def test_a_wrong_edit_is_refused_whole_and_names_its_fault(httpd, backends):
    a, b = backends("ab")
    server = httpd(grouped({"blue": [a], "green": [b]}))
    for settings, status, words in [
        ({"split": "blue:95,gren:5"}, 422, '"gren"'),
        ({"split": "blue:95,green:10"}, 422, "105"),
        ({"split": "blue:x,green:5"}, 422, '"blue:x"'),
        ({"closedgroups": "<b>"}, 422, "<b>"),
        ({"closedgroups": "blue,green"}, 409, "no usable member"),
        ({"rollout": ""}, 422, "no setting"),
    ]:
        response = set_on(server, retrymax=3, **settings)
        assert response.status == status and words in response.json()["detail"], response
    assert server.balancer()["overrides"] == {}
    assert server.api("PATCH", "balancers/app/members/a", {"group": "a b"}).status == 422
    assert server.api("PATCH", "balancers/app/groups/red", {"draining": True}).status == 404


@pytest.mark.parametrize(
    "line, words",
    [
        ("BallastSet split=blue:95,gren:5", '"gren", which no member has'),
        ("BallastSet split=blue:95", "add up to 95"),
        ('BallastGroupIf blue "%{NOPE} == 1"', "NOPE"),
        ("BallastGroupIf blue %{HTTP:X} == 'y'", "in quotes"),
        ('BallastGroupIf "%{HTTP:X} == 1"', "no name of a group"),
        ('BallastPriorityIf urgent "true"', '"urgent"'),
        ('BallastPriorityIf high "1 =="', '"1 ==" is no valid expression'),
        ("BallastSet ratelimit=20", '"20"'),
        ("BallastSet ratekey=%{NOPE}", "NOPE"),
        ("BallastSet ratekey=REMOTE_ADDR", "one key"),
        ("</Proxy>\nBallastSet split=blue:100\n<Proxy *>", "belongs inside"),
        ('</Proxy>\n<Proxy "balancer://ap">\nBallastGroupIf blue true', "no balancer://ap"),
    ],
)
def test_a_wrong_line_fails_the_check_and_names_its_fault(configured, backends, line, words):
    result = configured(grouped({"blue": backends("a")}, rules=line + "\n")).check()
    assert result.returncode == 1 and words in result.stdout, result.stdout


def test_a_group_that_no_member_has_gets_a_warning(configured, backends):
    result = configured(grouped({"blue": backends("a")}, "closedgroups=nxt", rules=STAFF_RULE % "gren")).check()
    assert result.returncode == 0 and '"nxt"' in result.stdout and '"gren"' in result.stdout


def test_ballastctl_acts_on_a_whole_group(ctl_site, ctl, backends):
    a, b, c = backends("abc")
    server = ctl_site(grouped({"blue": [a, b], "green": [c]}, settings=STICKY))
    held = later(server.get, "/?hold=1", cookie="S=x.b")
    b.wait_held()
    run = ctl.start("drain app --group blue --wait").says("blue: 1 in flight")
    assert holds(server) == ["N", "N", ""] and run.running
    b.release()
    assert run.ends().out.count("draining") >= 2 and held.result().status == 200
    assert "no usable member" in ctl("disable app --group green", code=1).err
    ctl("enable app --group blue")
    ctl("set app --group blue loadfactor=2")
    assert "group blue: 80% of new requests, 2 of 2 usable: a b" in ctl("status").out
    ctl("reset app --group blue")
    ctl("diff")
    ctl("roll app --group blue --ready true", *NOTE)
    assert ctl.rolled == "ab"
    assert '"red"' in ctl("drain app --group red", code=1).err
    ctl("drain app a --group blue", code=2)


def test_a_retry_reaches_a_group_whose_lbset_has_another_number(httpd, backends):
    a, b = backends("ab")
    b.answers(503)
    server = httpd(grouped({"stable": [(a, "lbset=1")], "canary": [b]}, "split=stable:50,canary:50"))
    assert server.served(4) == "aaaa" and b.requests


@pytest.mark.parametrize("group, served", [("canary", "c"), ("stable", "b")])
def test_a_retry_follows_a_redirect_to_another_lbset_only_in_another_group(httpd, backends, group, served):
    a, b, c = backends("abc")
    a.resets()
    groups = {"stable": [(a, "lbset=1 redirect=c"), (b, "lbset=1")], "canary": []}
    groups[group].append((c, "lbset=2"))
    split = "split=stable:100,canary:0" * (group == "canary")
    server = httpd(grouped(groups, split, "stickysession=S")).expect_log(MEMBER_FAILED, 'to "down"')
    assert server.served(2, cookie="S=x.a") == "!" + served and len(a.requests) == 2
