"""A fleet: how soon an edit reaches every server, large batches, and what each server costs etcd."""
import contextlib
import json
import re
import statistics
import time

from bench import report
from bench.products import OURS, scratch_directory, threaded
from bench.tools import Spoiled
from bench.usage import cpu_seconds
from rig import net
from rig.etcd import Etcd, fleet_line, settle
from rig.httpd import MANAGER, Httpd
from rig.net import HOST

SERVERS, EDITS, CHANGES, IDLE_SECONDS = 20, 200, 10000, 15
MEMBERS = "".join(f"BalancerMember balancer://app http://{HOST}:{n + 1} route=m{n}\n" for n in range(100))


def _send(server, method, route, body):
    """The rig's own call would check the answer against the OpenAPI file, on the cores under test."""
    headers = {"Content-Type": "application/json"}
    response = server.request(method, f"{MANAGER}/api/v1/{route}", json.dumps(body), headers)
    if response.status != 200:
        raise Spoiled(f"an edit got {response}")


def _applied_at(server):
    """When it applied each load factor, by its own log, which has microseconds."""
    lines = re.findall(r'^\[\w+ (\w+ \d+ [\d:]+)(\.\d+) (\d+)\].*loadfactor.* to "([\d.]+)"', server.log, re.M)
    return {
        float(value): time.mktime(time.strptime(f"{day} {year}", "%b %d %H:%M:%S %Y")) + float(fraction)
        for day, fraction, year, value in lines
    }


def _etcd_usage(cluster):
    """Calls that the nodes have had, revisions, and seconds of CPU."""
    pages = "".join(net.request(port, "GET", "/metrics").text for port in cluster.ports)
    calls = re.findall(r'^grpc_server_started_total{.*"etcdserverpb.*} (\S+)', pages, re.M)
    return sum(map(float, calls)), cluster.revision, sum(cpu_seconds(node.process.pid) for node in cluster.nodes)


def _used_by(cluster, work):
    before = _etcd_usage(cluster)
    result = work()
    return result, [after - earlier for after, earlier in zip(_etcd_usage(cluster), before)]


def _edit_often(servers):
    began = {}
    for number in range(EDITS):
        value = (200 + number) / 100
        began[value] = time.time()
        _send(servers[number % SERVERS], "PATCH", "balancers/app/members/m0", {"loadfactor": value})
        time.sleep(0.2)
    settle(*servers)
    return began


def _time_a_batch(servers):
    began = time.monotonic()
    changes = [{"balancer": "app", "member": f"m{n % 100}", "settings": {"lbset": n // 100}} for n in range(CHANGES)]
    _send(servers[0], "POST", "batch", changes)
    settle(*servers)
    seconds = time.monotonic() - began
    if any(server.member("m99")["settings"]["lbset"] != 99 for server in servers):
        raise Spoiled("the batch did not reach every server")
    return seconds


def _measure(_, seed):
    with scratch_directory() as directory, contextlib.ExitStack() as stack:
        cluster = Etcd(directory, 3)
        stack.callback(cluster.stop)
        _, alone = _used_by(cluster, lambda: time.sleep(IDLE_SECONDS))
        servers = []
        for number in range(SERVERS):
            line = fleet_line(cluster.urls, f"s{number}")
            servers.append(Httpd(directory / f"s{number}", line + MEMBERS, sizing=threaded(1, 8)))
            stack.callback(servers[-1].stop)
            servers[-1].start().name = f"s{number}"
        settle(*servers)
        _, idle = _used_by(cluster, lambda: time.sleep(IDLE_SECONDS))
        began, busy = _used_by(cluster, lambda: _edit_often(servers))
        applied = [_applied_at(server) for server in servers]
        try:
            # A server that is told of two edits at once applies only the later.
            spans = [
                max(min(t for v, t in each.items() if v >= value) for each in applied) - began[value] for value in began
            ]
        except ValueError:
            raise Spoiled("a server never applied the last edit") from None
        batch = _time_a_batch(servers)
    return {
        "p50": statistics.median(spans) * 1e3,
        "p99": statistics.quantiles(spans, n=100)[98] * 1e3,
        "batch": batch * 1e3,
        "idle calls": idle[0] / SERVERS / IDLE_SECONDS,
        "idle writes": idle[1] / SERVERS / IDLE_SECONDS,
        "idle CPU": (idle[2] - alone[2]) / SERVERS / IDLE_SECONDS * 1e3,
        "edit writes": busy[1] / SERVERS / EDITS,
        "edit CPU": busy[2] / SERVERS / EDITS * 1e3,
    }


def run(bench):
    results = bench.interleave(bench.chosen({OURS: None}), _measure)
    report.heading(
        "A fleet",
        f"""{SERVERS} servers and three nodes of etcd. {EDITS} edits go through the servers in turn, five a second, and
        each is timed from its request until the last server has logged it. The batch has {CHANGES:,} changes of 100
        members. etcd's figures are for each server, and its CPU is that of all three nodes.""",
    )
    report.medians(results, {"p50, ms": "p50", "p99, ms": "p99", "The batch, ms": "batch"})
    idle = {"Idle: calls a second": "idle calls", "writes": "idle writes", "CPU, ms": "idle CPU"}
    report.medians(results, {**idle, "For an edit: writes": "edit writes", "CPU, ms ": "edit CPU"})
    report.comparisons(
        ("p99 / 250 ms", [p99 / 250 for p99 in series.values("p99")], report.Target(1)) for series in results.values()
    )
