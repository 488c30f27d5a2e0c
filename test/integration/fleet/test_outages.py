"""A fleet while etcd, the way to it, or a server fails."""
import json
import subprocess
import time

import pytest

from rig.ctl import COUNTED, STICKY, hold_request, holds, outlasts_polls
from rig.etcd import AWAY, Relay, edits_of, frozen, is_connected, is_edit, settle, states_of
from rig.httpd import balancer
from rig.net import Load, wait_for
from rig.programs import certificate

KEY = "/ballast/shop/balancers/main/app"
WRITTEN_BACK = "has written the edits back"
NOT_APPLIED = "is not applied"


def weight(server):
    return server.member("a")["settings"]["loadfactor"]


def set_weight(server, value, query=""):
    return server.api("PATCH", f"balancers/app/members/a{query}", {"loadfactor": value})


def reaches(value, *servers):
    wait_for(lambda: all(weight(server) == value for server in servers), f"all to have {value}")


def test_edits_outlast_the_leader_and_without_a_quorum_only_local_ones_are_made(etcd, fleet, backends, ctl):
    cluster = etcd(3)
    servers = one, two, _ = fleet(cluster.urls, balancer(backends("ab")), "ABC")
    for server in servers:
        server.expect_log(AWAY)
    with Load(lambda: two.request("POST", "/", b"x"), threads=2, pause=0.01) as load:
        cluster.kill(cluster.leader)
        # An election that needs a second round may outlast the edit's patience.
        assert set_weight(one, 2).status == 200 or (cluster.leader and set_weight(one, 2).status == 200)
        reaches(2, *servers)
        cluster.kill(cluster.leader)
        refusal = set_weight(one, 3)
        assert refusal.status == 503 and "nothing was changed" in refusal.text
        wait_for(lambda: not is_connected(one) and one.log_lines(AWAY))
        ctl.aim(one.url)
        assert "--local" in ctl("disable app b", code=1).err and AWAY in ctl("fleet", code=1).err
        ctl("disable app b --local")
        assert "set the values that you want" in ctl("reset app b --local", code=1).err
        one.kill()
        one.start()
        assert (weight(one), holds(one), one.served(2)) == (2, ["", "D"], "aa")
        cluster.revive()
        settle(*servers)
    assert not load.failures and [weight(server) for server in servers] == [2, 2, 2]
    assert holds(one) == ["", "D"] and holds(two) == ["", ""] and one.log_lines("etcd is back|" + AWAY)


def test_a_frozen_node_is_left_for_another(etcd, fleet, backends):
    cluster = etcd(3)
    servers = fleet(cluster.urls, balancer(backends("ab")), "AB")
    for value, node in enumerate(cluster.nodes, 2):
        with frozen(node):
            wait_for(lambda: set_weight(servers[0].expect_log(AWAY), value).status == 200)
            reaches(value, servers[1].expect_log(AWAY))


def test_a_server_that_is_cut_off_holds_up_a_drain_by_name_and_catches_up(etcd, fleet, backends, ctl, keep):
    cluster, conf = etcd(), balancer(backends("ab")) + COUNTED
    relay = keep(Relay(cluster.ports[0]))
    (one,), (two,) = fleet(cluster.urls, conf, "A"), fleet([relay.url], conf, "B")
    ctl.aim(one.url)
    relay.is_cut = True
    run = ctl.start("disable app a --grace 100ms").says("waiting for B, which is behind")
    assert "Stop it first" in ctl("forget B", code=1).err
    run.says("waiting for B, which is silent")
    assert sorted(two.expect_log(AWAY).served(2)) == ["a", "b"] and outlasts_polls(one, run)
    cluster.call("kv/compaction", {"revision": cluster.revision})
    relay.is_cut = False
    run.ends()
    assert holds(two) == ["D", ""] and states_of(one) == {"A": "current", "B": "current"}

    two.kill()
    wait_for(lambda: states_of(one)["B"] == "silent")
    assert "ballastctl forget" in ctl("drain app a --timeout 300ms", code=5).err
    ctl("forget B")
    ctl("drain app a --wait")
    assert "no server" in ctl("forget B", code=1).err


def test_a_watch_that_is_compacted_or_comes_in_pieces_misses_nothing(etcd, fleet, backends, keep):
    cluster, conf = etcd(), balancer(backends("ab"))
    relay = keep(Relay(cluster.ports[0]))
    (one,) = fleet(cluster.urls, conf, "A")
    watches = []

    def compact_before_the_first_watch(data):
        if b"/v3/watch" in data and not watches.append(data) and len(watches) == 1:
            for value in 2, 3:
                set_weight(one, value)
            cluster.call("kv/compaction", {"revision": cluster.revision})

    relay.on_request, relay.trickles = compact_before_the_first_watch, True
    (two,) = fleet([relay.url], conf, "B")
    reaches(3, two)
    for value in range(4, 12):
        set_weight(one, value)
    reaches(11, two)
    assert len(watches) == 2


def test_an_edit_whose_answer_is_lost_is_made_once_or_said_to_be_uncertain(etcd, fleet, backends, keep):
    cluster, (a, b) = etcd(), backends("ab")
    relay = keep(Relay(cluster.ports[0]))
    (one,), (two,) = fleet([relay.url], balancer([a]), "A"), fleet(cluster.urls, balancer([a]), "B")
    relay.on_request = lambda data: "lose answer" * is_edit(data)
    assert one.api("POST", "balancers/app/members", {"url": b.url}).status == 201
    assert json.loads(cluster.get(KEY))["serial"] == 2

    relay.on_request = lambda data: "hold" * is_edit(data)
    unsure = set_weight(one, 5)
    assert unsure.status == 504 and "outcome is unknown" in unsure.text and weight(two) == 1
    relay.deliver_held()
    reaches(5, one, two)
    assert json.loads(cluster.get(KEY))["serial"] == 3


def test_an_edit_that_overtakes_its_servers_watch_builds_on_what_etcd_has(etcd, fleet, backends, keep):
    cluster, (a, b) = etcd(), backends("ab")
    relay = keep(Relay(cluster.ports[0]))
    (one,), (two,) = fleet(cluster.urls, balancer([a]), "A"), fleet([relay.url], balancer([a]), "B")
    settle(one, two)
    relay.mutes_watches = True
    set_weight(one, 4)
    one.call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    two.patch("b", draining=True)
    assert (weight(two), holds(two)) == (4, ["", "N"])
    wait_for(lambda: edits_of(one) == edits_of(two))


@pytest.mark.parametrize("loss", ["older snapshot", "older snapshot after reloads", "everything"])
def test_no_edit_is_lost_when_etcd_goes_back(etcd, fleet, backends, loss):
    cluster, (a, b, c) = etcd(), backends("abc")
    servers = one, two = fleet(cluster.urls, balancer([a, b]), "AB")
    set_weight(one, 2)
    one.patch("b", draining=True)
    snapshot = cluster.save()
    two.patch("b", draining=False)
    two.call("POST", "balancers/app/members", {"url": c.url, "lbset": 1})
    set_weight(one, 3)
    reaches(3, two)
    wanted = edits_of(one)
    cluster.stop()
    for server in servers:
        server.expect_log(AWAY, WRITTEN_BACK)
        if "reloads" in loss:
            server.reload()
    cluster.restore(snapshot if "snapshot" in loss else None)
    wait_for(lambda: one.log_lines(WRITTEN_BACK) + two.log_lines(WRITTEN_BACK))
    (three,) = fleet(cluster.urls, balancer([a, b]), "C")
    settle(one, two, three)
    assert [edits_of(server) for server in (one, two, three)] == [wanted] * 3
    assert set_weight(three, 4).status == 200
    reaches(4, one, two)


def test_a_new_server_that_is_first_in_an_empty_etcd_erases_nothing(etcd, fleet, backends, keep):
    cluster, conf = etcd(), balancer(backends("ab"))
    relay = keep(Relay(cluster.ports[0]))
    (one,) = fleet([relay.url], conf, "A")
    one.expect_log(AWAY, WRITTEN_BACK).patch("b", disabled=True)
    relay.is_cut = True
    cluster.restore(None)
    (two,) = fleet(cluster.urls, conf, "B")
    relay.drop_connections()
    relay.is_cut = False
    wait_for(lambda: holds(two) == ["", "D"])
    assert one.member("b")["overrides"] == {"disabled": {"configured": False}}


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_drain_does_not_end_while_etcd_lacks_a_servers_report(etcd, fleet, backends, ctl, keep, has_snapshot):
    cluster, (a, b) = etcd(), backends("ab")
    relay = keep(Relay(cluster.ports[0]))
    conf = balancer([a, b], STICKY)
    (one,), (two,) = fleet(cluster.urls, conf, "A"), fleet([relay.url], conf, "B")
    snapshot = cluster.save() if has_snapshot else None
    answer = hold_request(two.expect_log(AWAY, WRITTEN_BACK), a)
    ctl.aim(one.expect_log(AWAY, WRITTEN_BACK).url)
    run = ctl.start("drain app a --wait").says("1 in flight on B")
    relay.is_cut = True
    cluster.restore(snapshot)
    run.says("its state is being restored")
    relay.drop_connections()
    relay.is_cut = False
    wait_for(lambda: not one.call("GET", "fleet")["error"])
    assert run.process.poll() is None
    a.release()
    run.ends()
    assert answer.result().status == 200


def test_a_member_that_is_discovered_while_etcd_is_away_gets_the_fleets_edits(etcd, fleet, backends, directory):
    cluster, (a, b) = etcd(), backends("ab")
    (one,) = fleet(cluster.urls, balancer([a, b]), "A")
    (directory / "found").write_text(f"{a.url}\n")
    conf = balancer([a]).replace("</Proxy>", "BallastDiscover file ../found refresh=100ms\n</Proxy>")
    (two,) = fleet(cluster.urls, conf, "B")
    one.expect_log(AWAY).patch("b", disabled=True)
    settle(one, two.expect_log(AWAY))
    cluster.stop()
    wait_for(lambda: not is_connected(two))
    (directory / "found").write_text(f"{b.url}\n")
    wait_for(lambda: holds(two) == ["", "D"])


def test_a_server_that_missed_the_last_edit_does_not_bury_it_after_a_restore(etcd, fleet, backends, keep):
    cluster, conf = etcd(), balancer(backends("ab"))
    relays = [keep(Relay(cluster.ports[0])) for _ in "AB"]
    (one,), (two,) = (fleet([relay.url], conf, name) for relay, name in zip(relays, "AB"))
    snapshot = cluster.save()
    set_weight(one.expect_log(AWAY, WRITTEN_BACK), 2)
    reaches(2, two.expect_log(AWAY, WRITTEN_BACK))
    relays[1].is_cut = True
    one.patch("b", draining=True)
    relays[0].is_cut = True
    cluster.restore(snapshot)
    relays[1].is_cut = False
    wait_for(lambda: two.log_lines(WRITTEN_BACK) and is_connected(two))

    def reconnect_a_once_the_edit_has_begun(data):
        if b"/v3/kv/txn" in data and begun:
            relays[0].drop_connections()
            relays[0].is_cut = False
            begun.clear()

    begun = [True]
    relays[1].on_request = reconnect_a_once_the_edit_has_begun
    wait_for(lambda: set_weight(two, 3).status == 200)
    reaches(3, one)
    assert holds(one) == holds(two) == ["", "N"]


@pytest.mark.parametrize("garbage", [b"", b"\x00\xff<b>", b"[]", b'{"version": 1, "serial": -1}'])
def test_garbage_in_a_key_changes_nothing_and_is_replaced(etcd, fleet, backends, garbage):
    cluster = etcd()
    servers = fleet(cluster.urls, balancer(backends("ab")), "AB")
    set_weight(servers[0], 2)
    good = json.loads(cluster.get(KEY))
    for key in [KEY, "/ballast/shop/reports/<i>\n/1", "/ballast/shop/balancers/\x7f", "/ballast/shop/reports/"]:
        cluster.put(key, garbage, leased="reports" in key)
    cluster.put("/ballast/shop/reports/stray/1", garbage)
    wait_for(lambda: cluster.get(KEY) != garbage)
    for server in servers:
        server.expect_log(NOT_APPLIED, WRITTEN_BACK)
    assert json.loads(cluster.get(KEY)) == {**good, "writtenback": True}
    assert states_of(servers[1])["<i>\ufffd"] == "behind" and "stray" not in states_of(servers[1])
    assert set_weight(servers[1], 3).status == 200
    reaches(3, *servers)


def test_bad_parts_of_a_document_are_named_and_the_rest_applies(etcd, fleet, backends):
    cluster, (a, b) = etcd(), backends("ab")
    (server,) = fleet(cluster.urls, balancer([a, b]), "A")
    server.expect_log(NOT_APPLIED).patch("b", draining=True)
    document = json.loads(cluster.get(KEY))
    document["overrides"] = {"affinitykeyfile": "/etc/shadow", "lbmethod": "x\nforged", "later": "1", "retrymax": "4"}
    document["members"] = {
        a.url: {"overrides": {"loadfactor": "2", "lbset": "-7", "route": 5}},
        b.url: "nonsense",
        "file:///etc/passwd": {"edit": "added"},
    }
    cluster.put(KEY, json.dumps(document))
    wait_for(lambda: len(server.call("GET", "fleet")["servers"][0]["problems"]) == 7)
    assert edits_of(server) == ({"retrymax": 4}, {a.url: {"loadfactor": 2}, b.url: {"draining": True}}, [])
    assert set_weight(server, 3).status == 200 and json.loads(cluster.get(KEY))["overrides"]["later"] == "1"
    assert not server.log_lines("^forged")
    cluster.put(KEY, json.dumps({**json.loads(cluster.get(KEY)), "members": {b.url: {"edit": "remove"}}}))
    assert server.patch("b", lbset=1)["overrides"].keys() == {"draining", "lbset"}

    cluster.put(KEY, json.dumps({**document, "version": 2}))
    refusal = set_weight(server, 4)
    assert refusal.status == 503 and "newer release" in refusal.text and json.loads(cluster.get(KEY))["version"] == 2


def secure(cluster, prefix="/ballast/shop/"):
    cluster.ctl("user", "add", "root:root")
    cluster.ctl("user", "add", "web:pä ss")
    cluster.ctl("role", "add", "web")
    cluster.ctl("role", "grant-permission", "web", "readwrite", prefix, "--prefix")
    cluster.ctl("user", "grant-role", "web", "web")
    cluster.ctl("auth", "enable")


def test_passwords_and_tokens_that_expire(etcd, fleet, backends, directory):
    key = directory / "signing.pem"
    subprocess.run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key], check=True)
    cluster = etcd(flags=[f"--auth-token=jwt,priv-key={key},sign-method=ES256,ttl=2s", "--bcrypt-cost=4"])
    (directory / "password").write_text("pä ss\r\n", encoding="utf-8-sig")
    (directory / "password").chmod(0o600)
    (directory / "wrong").write_text("hunter2\n")
    conf = balancer(backends("ab"))
    one, two = fleet(cluster.urls, conf, "AB", "user=web passwordfile=../password")
    secure(cluster)
    for value in 2, 3:
        assert set_weight(one, value).status == 200
        reaches(value, two)
        time.sleep(3)
    for more, cause in [("user=web passwordfile=../wrong", "authentication failed"), ("", "user name is empty")]:
        (stranger,) = fleet(cluster.urls, conf, "C", more, wait=False)
        wait_for(lambda: cause in stranger.expect_log(AWAY).call("GET", "fleet")["error"])
        assert stranger.served(1) == "a" and "hunter2" not in stranger.log


def test_a_user_without_the_right_is_told_so(etcd, fleet, backends, directory):
    cluster = etcd(flags=["--bcrypt-cost=4"])
    secure(cluster, "/elsewhere/")
    (directory / "password").write_text("pä ss")
    (server,) = fleet(cluster.urls, balancer(backends("ab")), "A", "user=web passwordfile=../password", wait=False)
    assert "permission denied" in set_weight(server.expect_log(AWAY), 2).text and weight(server) == 1


def test_tls_with_a_client_certificate_that_only_root_reads(etcd, fleet, backends, directory):
    pem = certificate(directory)
    (directory / "client.pem").write_text(pem.read_text())
    (directory / "client.pem").chmod(0o600)
    cluster, conf = etcd(tls=pem), balancer(backends("ab"))
    one, two = fleet(cluster.urls, conf, "AB", f"ca={pem} cert=../client.pem key=../client.pem")
    assert set_weight(one, 2).status == 200
    reaches(2, two)
    other = certificate(directory, "other.example")
    (wary,) = fleet(cluster.urls, conf, "C", f"ca={other} cert={pem} key={pem}", wait=False)
    assert "certificate" in wary.expect_log(AWAY).call("GET", "fleet")["error"] and weight(wary) == 1
    two.stop()
    assert states_of(one) == {"A": "current"}
