"""Racing edits through three servers under load, while etcd's three nodes and the servers fail.

BALLAST_FLEET_HISTORIES and BALLAST_FLEET_SEED give the long form.
"""
import collections
import dataclasses
import http.client
import itertools
import math
import os
import random
import threading
import time

import pytest

from rig.etcd import AWAY, Relay, edits_of, frozen, settle
from rig.httpd import balancer
from rig.net import HOST, Load, later, wait_for

FIRST_SEED = int(os.environ.get("BALLAST_FLEET_SEED", 0))
HISTORIES = int(os.environ.get("BALLAST_FLEET_HISTORIES", 1))
MADE, REFUSED, UNKNOWN = "made", "refused", "unknown"
MOST_EDITS = 1500


@dataclasses.dataclass
class Edit:
    """One batch. It adds or removes a member that no other editor touches, and sets a value that all race for."""

    number: int
    op: str
    url: str
    began: float
    ended: float = math.inf
    outcome: str = UNKNOWN

    def send(self, server):
        membership = {"url": self.url, "settings": {"disabled": True}} if self.op == "add" else {"member": self.url}
        shared = {"balancer": "app", "member": "a", "settings": {"redirect": f"e{self.number}"}}
        try:
            answer = server.api("POST", "batch", [{"balancer": "app", "op": self.op, **membership}, shared])
        except ConnectionRefusedError:
            self.outcome = REFUSED
        except (OSError, http.client.HTTPException):
            pass
        else:
            assert answer.status in (200, 404, 422, 503, 504), answer
            self.outcome = {200: MADE, 504: UNKNOWN}.get(answer.status, REFUSED)
            self.ended = math.inf if self.outcome == UNKNOWN else time.monotonic()


def keep_editing(servers, chance, numbers, ending):
    edits, added = [], []
    while not ending.wait(chance.uniform(0, 0.15)) and len(edits) < MOST_EDITS:
        number = next(numbers)
        removes = added and chance.random() < 0.4
        url = added.pop(chance.randrange(len(added))) if removes else f"http://{HOST}:1/{number}"
        edits.append(Edit(number, "remove" if removes else "add", url, time.monotonic()))
        edits[-1].send(chance.choice(servers))
        added += [url] * (not removes and edits[-1].outcome == MADE)
    return edits


@dataclasses.dataclass
class Faults:
    """Each public method is a fault, and ends it. The first server is never killed, since it carries the load."""

    chance: random.Random
    cluster: object
    servers: list
    relays: list

    def _last(self):
        time.sleep(self.chance.uniform(0.5, 2.5))

    def kill_the_leader(self):
        self.cluster.kill(self.cluster.leader)
        self._last()
        self.cluster.revive()

    def lose_the_quorum(self):
        self.cluster.kill(*self.chance.sample(self.cluster.nodes, 2))
        self._last()
        self.cluster.revive()

    def freeze_the_leader(self):
        with frozen(self.cluster.leader):
            self._last()

    def cut_a_server_off_and_compact(self):
        relays = self.chance.choice(self.relays)
        for relay in relays:
            relay.is_cut = True
        self._last()
        self.cluster.call("kv/compaction", {"revision": self.cluster.revision})
        for relay in relays:
            relay.is_cut = False

    def restore_an_older_snapshot(self):
        settle(*self.servers)
        snapshot = self.cluster.save()
        self._last()
        self.cluster.restore(snapshot)
        settle(*self.servers)

    def reload_a_server(self):
        self.chance.choice(self.servers).reload(wait_for_old=False)

    def kill_a_server(self):
        server = self.chance.choice(self.servers[1:])
        server.kill()
        self._last()
        server.start()

    def kill_a_servers_children(self):
        self.chance.choice(self.servers[1:]).kill_children()


def check(edits, members, last):
    last_of = {edit.url: edit for edit in edits if edit.outcome != REFUSED}
    for edit in edits:
        verdict = last_of.get(edit.url)
        if not verdict or verdict.outcome == MADE:
            assert (edit.url in members) == bool(verdict and verdict.op == "add"), (edit, verdict)
    (winner,) = [edit for edit in edits if f"e{edit.number}" == last]
    assert winner.outcome != REFUSED and (winner.url in members) == (winner.op == "add"), winner
    assert not [edit for edit in edits if edit.outcome == MADE and edit.began > winner.ended]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + HISTORIES))
def test_acknowledged_edits_hold_refused_ones_never_apply_and_all_end_alike(etcd, fleet, backends, keep, seed):
    chance, cluster, (a, b) = random.Random(seed), etcd(3), backends("ab")
    relays = [[keep(Relay(port)) for port in cluster.ports] for _ in "ABC"]
    servers = [fleet([relay.url for relay in own], balancer([a, b]), name)[0] for own, name in zip(relays, "ABC")]
    for server in servers:
        server.expect_log(AWAY, "has written the edits back", "AH10392", "died")
    faults = Faults(chance, cluster, servers, relays)
    names = [name for name in vars(Faults) if not name.startswith("_")]
    chance.shuffle(names)

    ending, numbers = threading.Event(), itertools.count()
    editors = [later(keep_editing, servers, random.Random(chance.random()), numbers, ending) for _ in range(4)]
    with Load(lambda: servers[0].request("POST", "/", b"x"), threads=2, pause=0.02, seconds=300) as load:
        try:
            for name in names:
                time.sleep(chance.uniform(0.5, 1.5))
                getattr(faults, name)()
        finally:
            ending.set()
        edits = [edit for editor in editors for edit in editor.result()]

    # An edit whose outcome is unknown can no longer be made once another has been.
    wait_for(lambda: servers[0].api("PATCH", "balancers/app", {"retrymax": 5}).status == 200)
    settle(*servers)
    state = edits_of(servers[0])
    outcomes = collections.Counter(edit.outcome for edit in edits)
    print(f"seed {seed}: {dict(outcomes)}, {len(load.results)} requests, faults: {', '.join(names)}")
    assert not load.failures and outcomes[MADE] > 20
    assert [edits_of(server) for server in servers] == [state] * 3
    check(edits, state[1], state[1][a.url]["redirect"])
