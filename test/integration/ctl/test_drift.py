"""Seeing what differs from the configuration, undoing it, and making it permanent."""
import json

from rig.dns import await_members, discovering, replace
from rig.httpd import MANAGER, balancer
from rig.net import HOST, wait_for


def drift(server):
    return int(
        server.get(f"{MANAGER}/metrics").text.partition('\nballast_drift{vhost="main",balancer="app"} ')[2].split()[0]
    )


def test_a_removed_member_stays_in_sight_and_can_be_restored(ctl_site, backends, ctl):
    a, b = backends("ab")
    server = ctl_site(balancer([a, (b, "loadfactor=3")]) + "BalancerPersist On\n")
    assert (ctl("diff").out, ctl("export").out, drift(server)) == ("", "", 0) and "removed" not in server.balancer()
    for name in ["b", b.address, b.url + "/"]:
        ctl("remove app b")
        server.stop()
        server.start()
        assert [(each["url"], each["source"]) for each in server.balancer()["removed"]] == [(b.url, "config")]
        assert f"{b.url}: removed. To bring it back" in ctl("status").out and drift(server) == 1
        assert ctl("diff app", code=7).out == f"balancer://app {b.url}: removed\n"
        ctl(f"restore app {name}")
        assert server.member("b")["settings"]["loadfactor"] == 3 and "b" in server.served(4) and drift(server) == 0
    assert "no removed member" in ctl("restore app a", code=1).err


def test_reset_all_undoes_every_kind_of_edit_of_one_balancer(ctl_site, backends, ctl, directory):
    a, b, c, d = backends("abcd")
    (directory / "found").write_text(f"{c.url} route=c\n{d.url} route=d\n")
    conf = balancer([a, b]).replace("</Proxy>", f"BallastDiscover file {directory}/found\n</Proxy>")
    server = ctl_site(conf + balancer([a], name="other", path=""))
    wait_for(lambda: len(server.balancer()["members"]) == 4)
    assert ctl("diff").out == ""
    edits = ["set app lbmethod=bybusyness", "drain app a", "remove app b", "disable app c", "remove app d"]
    for words in [f"add app http://{HOST}:1", *edits, "set other a loadfactor=2"]:
        ctl(words)
    listed = json.loads(ctl("diff app --json", code=7).out)["differences"]
    assert sorted(each["what"] for each in listed) == ["added", "disabled", "draining", "lbmethod", *["removed"] * 2]
    assert drift(server) == 6 and "name only the balancer" in ctl("reset app a --all", code=2).err
    ctl("reset app --all --reason tidy")
    assert drift(server) == 0 and sorted(server.served(4)) == list("abcd")
    assert len([event for event in server.events() if event["why"] == "tidy"]) == 6
    assert ctl("diff", code=7).out == f"balancer://other {a.url}: loadfactor=2 (configured 1)\n"


def test_reset_all_needs_the_right_to_change_members_only_if_it_does(httpd, backends):
    server = httpd(balancer(backends("ab")))
    remote = {"X-Forwarded-For": "192.0.2.1"}
    server.patch("a", draining=True)
    assert server.api("POST", "balancers/app/reset", {}, remote).status == 200
    server.call("DELETE", "balancers/app/members/a")
    assert server.api("POST", "balancers/app/reset", {}, remote).status == 403 and drift(server) == 1


def essentials(server):
    seen = server.balancer()
    return seen["settings"], {each["url"]: (each["settings"], each["connection"]) for each in seen["members"]}


def test_the_exported_lines_give_the_same_balancer_with_no_edits(ctl_site, httpd, backends, ctl):
    a, b, c, d = backends("abcd")
    shared = "timeout=120 connectiontimeout=250ms ttl=60 iobuffersize=16384 keepalive=On upgrade=websocket"
    defaults = "BallastSet maxbusy=9\n"
    members = [(a, f"{shared} maxbusy=0 retry=120 flushwait=20"), (b, shared), (c, shared)]
    server = ctl_site(defaults + balancer(members), modules=["proxy_hcheck"])
    ctl("set app lbmethod=least-load timeout=2m stickysession=A|b nofailover=On retrybudget=5 ejecttime=90s")
    ctl("set app a loadfactor=2.5 standby=On draining=On hcinterval=1m slowstart=1.5s", 'probebody=it\'s "o\\k" ü')
    ctl("remove app b")
    ctl(f"add app {d.url} route=d lbset=1")
    lines = ctl("export", LC_ALL="C").out
    assert f"# Delete the line of {b.url}." in lines and c.url not in lines
    twin = httpd(defaults + lines + balancer([(c, shared)]), modules=["proxy_hcheck"])
    assert essentials(twin) == essentials(server) and drift(twin) == 0


def test_export_says_what_no_line_can(ctl_site, backends, ctl):
    (a,) = backends("a", "ajp")
    ctl_site(balancer([(a, "secret=hunter2")], "stickysession=S"), modules=["proxy_ajp"])
    ctl("set app a loadfactor=0.5 retry=1500ms probebody=${HOME}")
    ctl("set app stickysession=")
    lines = ctl("export app").out
    assert lines.count("# No line can give") == 3 and "# Delete stickysession=" in lines
    assert "hunter2" not in lines and "Add its secret=" in lines
    assert f'    BalancerMember "{a.url}" route=a\n' in lines


def test_export_spells_out_what_only_an_added_member_has_by_default(ctl_site, httpd, backends, ctl):
    a, b = backends("ab")
    conf = "BallastSet maxbusy=9\n" + balancer([a]).replace("</Proxy>", "BallastMemberDefaults maxbusy=0\n</Proxy>")
    server = ctl_site(conf)
    ctl(f"add app {b.url} route=b")
    assert essentials(httpd(conf + ctl("export").out)) == essentials(server)


def test_export_warns_where_a_line_would_be_refused_or_inherited(ctl_site, backends, ctl, directory):
    a, b = backends("ab")
    listing = replace(directory / "members.txt", a.url)
    await_members(ctl_site(discovering(f"file {listing}", more="ProxySet timeout=5")), a)
    ctl("set app timeout=0")
    assert "# Delete timeout=" in ctl("export").out and "discovered" not in ctl("export").out
    ctl(f"add app {b.url} maxbusy=2")
    assert "discovered members take" in ctl("export").out
