"""Steady load while everything that can go wrong does. `make chaos` runs it for ten minutes.

The seed fixes the order of the misfortunes, though not which requests they meet.
"""
import collections
import contextlib
import math
import os
import pathlib
import random
import signal
import time

from rig.httpd import balancer, memory_of
from rig.net import Load, wait_for
from rig.spawning import status_of
from traffic import TIMEOUT, Ledger, Member

SECONDS = float(os.environ.get("BALLAST_CHAOS_SECONDS", 12))
SEED = int(os.environ.get("BALLAST_CHAOS_SEED", 1))
CLIENTS = 12
METHODS = ["byrequests", "bytraffic", "bybusyness", "least-load", "byhash"]

# A retry after an answer does not wait for a member, so only members with no maxbusy refuse.
FAULTS = {"wide": ["dies", "hangs", "resets", "cuts", "refuses"], "narrow": ["dies", "hangs", "resets", "cuts"]}
SETTINGS = {"wide": "", "narrow": "maxbusy=1 queuetimeout=50s"}
HEDGING = "hedge=20% hedgeafter=5ms"

# What mod_proxy's transports and the balancer say of failing members, and the parent of missing children.
COMPLAINTS = r"\[proxy(_\w+)?:(error|warn)\]", r"state changed from", r"\[http2?:", "MaxRequestWorkers", "AH10392"


class Pool:
    """One balancer. Its two anchors are always well, so that a retry always has somewhere to go."""

    def __init__(self, name, ledger, keep):
        def members(kind, protocols):
            return [keep(Member(f"{name}-{kind}{i}", protocol, ledger)) for i, protocol in enumerate(protocols)]

        self.name = name
        self.anchors = members("anchor", ["http", "http"])
        self.victims = members("victim", ["http", "fcgi", "ajp", "h2c"])
        self.extras = members("extra", ["http", "fcgi"])
        self.added = set()

    def conf(self, chance, is_async):
        members = [(member, "smax=0 ttl=1 enablereuse=On") for member in self.anchors + self.victims]
        chance.shuffle(members)
        ballast = f"ejecttime=100ms hashkey=%{{QUERY_STRING}} {SETTINGS[self.name]} {HEDGING * is_async}"
        return balancer(members, name=self.name, path=f"/{self.name}/", ballast=ballast)


class Chaos:
    def __init__(self, configured, keep, mpm):
        self.chance = random.Random(SEED)
        self.server = configured(mpm=mpm, modules=["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "headers"])
        self.ledger = Ledger(self.server.port, list(FAULTS), self.server.is_async)
        self.pools = [Pool(name, self.ledger, keep) for name in FAULTS]
        self.done = collections.Counter()
        self.server.configure(self._conf())
        self.server.expect_log(*COMPLAINTS).start()

    def _conf(self):
        return (
            f"ProxyTimeout {TIMEOUT}"
            + """
BalancerPersist On
MaxMemFree 128
Header always set X-Attempts %{BALLAST_ATTEMPTS}e
Header always set X-Reason %{BALLAST_REASON}e
"""
            + "".join(pool.conf(self.chance, self.server.is_async) for pool in self.pools)
        )

    def _recover(self, member):
        member.recover()
        self.ledger.faults[member.name][-1][2] = time.monotonic()

    def fail_a_member(self, pool):
        member, fault = self.chance.choice(pool.victims + pool.extras), self.chance.choice(FAULTS[pool.name])
        if member.fault:
            self._recover(member)
        else:
            self.ledger.faults[member.name].append([fault, time.monotonic(), math.inf])
            member.suffer(fault)

    def heal(self, pool):
        for member in pool.victims + pool.extras:
            if member.fault:
                self._recover(member)

    def edit(self, pool):
        settings = [{"loadfactor": self.chance.randint(1, 5)}, {"slowstart": self.chance.choice([0, 2])}]
        settings += [{flag: self.chance.random() < 0.3} for flag in ("draining", "disabled")]
        self.server.patch(self.chance.choice(pool.victims).name, pool.name, **self.chance.choice(settings))
        self.server.call("PATCH", f"balancers/{pool.name}", {"lbmethod": self.chance.choice(METHODS)})

    def add_or_remove(self, pool, member=None):
        member = member or self.chance.choice(pool.extras)
        if member in pool.added:
            self.server.call("DELETE", f"balancers/{pool.name}/members/{member.name}")
        else:
            self.server.call("POST", f"balancers/{pool.name}/members", {"url": member.url, "route": member.name})
        pool.added ^= {member}

    def reload(self, _):
        self.server.reload(self._conf(), wait_for_old=False)

    def kill_a_child(self, _):
        """It is stopped first, to learn exactly whose connections die with it."""
        index, children = self.chance.random(), sorted(wait_for(lambda: self.server.children))
        child, start = children[int(index * len(children))], time.monotonic()
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGSTOP)
            wait_for(lambda: all(status_of(task).get("State", "T")[0] == "T" for task in entries(child, "task")))
            ports = client_ports(child)
            os.kill(child, signal.SIGKILL)
            for port in ports:
                self.ledger.killed[port].append((start, time.monotonic()))

    def rage(self, seconds, acts):
        """Each act comes equally often, in a shuffled order."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for act in self.chance.sample(acts, len(acts)):
                act(self.chance.choice(self.pools))
                self.done[act.__name__] += 1
                time.sleep(self.chance.uniform(0.02, 0.25))

    def calm(self):
        for pool in self.pools:
            self.heal(pool)
            for member in list(pool.added):
                self.add_or_remove(pool, member)


def entries(pid, folder):
    with contextlib.suppress(OSError):
        return os.listdir(f"/proc/{pid}/{folder}")
    return []


def client_ports(pid):
    inodes = set()
    for descriptor in entries(pid, "fd"):
        with contextlib.suppress(OSError):
            inodes.add(os.readlink(f"/proc/{pid}/fd/{descriptor}").removeprefix("socket:[").removesuffix("]"))

    # The table changes as it is read, so one reading can miss a row.
    rows = [line.split() for _ in range(2) for line in pathlib.Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[2].partition(":")[2], 16) for row in rows if row[9] in inodes}


def footprint(pids):
    """Private kilobytes and descriptors of each process."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError, TypeError):
            found[pid] = memory_of(pid, "RssAnon"), len(entries(pid, "fd"))
    return found


def judge(chaos, exchanges):
    verdicts = collections.defaultdict(list)
    for exchange in exchanges:
        verdicts[chaos.ledger.verdict(exchange)].append(exchange)
    counters = {pool.name: chaos.server.balancer(pool.name)["counters"] for pool in chaos.pools}
    if 0 < len(verdicts.get("NOT RETRIED", [])) <= sum(each["retriesdenied"] for each in counters.values()):
        verdicts["retry budget spent"] = verdicts.pop("NOT RETRIED")
    print({verdict: len(exchanges) for verdict, exchanges in verdicts.items()}, counters, sep="\n")

    faults = [(verdict, each) for verdict in filter(str.isupper, verdicts) for each in verdicts[verdict][:5]]
    for verdict, each in faults:
        print(verdict, each, chaos.ledger.received[each.ident], chaos.server.log_lines(f":{each.port}]"))
    assert not faults and not chaos.ledger.garbled
    assert verdicts["served by a further member"] and counters["narrow"]["queued"], "the run was too tame"
    assert not chaos.server.is_async or counters["wide"]["hedgeswon"], "no hedge won"


def is_at_rest(chaos):
    balancers = [chaos.server.balancer(pool.name) for pool in chaos.pools]
    busy = [member["counters"]["busy"] for each in balancers for member in each["members"]]
    return not any(busy) and not any(each["counters"]["waiting"] for each in balancers)


def check_footprints(chaos, before):
    server, parent = chaos.server, chaos.server.process.pid
    after = footprint(before)
    growth = {pid: size - before[pid][0] for pid, (size, _) in after.items()}
    in_parent = growth.pop(parent)
    print(f"Memory grew by {in_parent} KB in the parent, and at most {max(growth.values())} KB in a child.")

    # A sanitizer's own records grow too.
    most = 8192 if os.environ.get("BALLAST_PRELOAD") else 2048
    assert in_parent < most and max(growth.values()) < 2 * most and after[parent][1] == before[parent][1]

    def descriptors(pids):
        return {count for _, count in footprint(pids).values()}

    # Once their idle connections have expired, children that lived through it all are like new ones.
    veterans = server.children
    members = [member for pool in chaos.pools for member in pool.anchors + pool.victims + pool.extras]
    wait_for(lambda: not any(member.connections for member in members), "connections to members to close")
    (worn,) = wait_for(lambda: len(counts := descriptors(veterans)) == 1 and counts, "descriptors to settle")
    server.reload()
    worn -= 3 * server.is_async  # an epoll set and two eventfds come with the first request
    wait_for(lambda: worn in descriptors(server.children), "as many descriptors in a new child")


def test_no_misfortune_garbles_repeats_or_needlessly_fails_a_request(configured, keep, mpm):
    chaos = Chaos(configured, keep, mpm)
    mild = [chaos.fail_a_member] * 5 + [chaos.heal, chaos.edit, chaos.add_or_remove]
    wild = mild + [chaos.reload, chaos.kill_a_child]

    # A leak in a child shows only if it lives long, so the last part spares them.
    with Load(chaos.ledger.exchange, CLIENTS, most=int(SECONDS + 60) * 3000, seconds=SECONDS + 120, pause=0.02) as load:
        chaos.rage(SECONDS * 0.15, wild)
        before = footprint([chaos.server.process.pid])
        chaos.rage(SECONDS * 0.5, wild)
        chaos.rage(SECONDS * 0.15, mild)
        before |= footprint(chaos.server.children)
        chaos.rage(SECONDS * 0.2, mild)
        chaos.calm()

    print(f"{mpm}, seed {SEED}, {SECONDS:.0f} s: {dict(chaos.done)}")
    judge(chaos, load.results)
    wait_for(lambda: is_at_rest(chaos), "Busy and the queues to reach 0")
    check_footprints(chaos, before)
