"""Members that come and go: what a change costs requests, whether it leaks, and how soon it is followed."""
import contextlib
import dataclasses
import os
import random
import statistics
import time

from bench import report
from bench.products import OURS, Apache, HAProxy, scratch_directory, threaded
from bench.tools import Member, Pool, Spoiled, flawless, loading
from bench.usage import pss_megabytes
from rig import net
from rig.dns import Dnsmasq, discovering, replace, replicas
from rig.httpd import MANAGER
from rig.net import HOST

MEMBERS, RATE, WARMUP = 1000, 1000, 1
REPLACEMENTS, AT_ONCE, LAPS = 10000, 100, 6
CHANGES = 6
NOTHING, FILE, PUT = "nothing", "a file", "PUT"


@dataclasses.dataclass(frozen=True)
class Discovering(Apache):
    def conf(self, members):
        return f"KeepAliveTimeout 60\n{self.extra}"


def _put(server, urls):
    """The rig's own call would check the answer against the OpenAPI file, on the cores under test."""
    headers = {"Content-Type": "text/plain"}
    response = server.request("PUT", f"{MANAGER}/api/v1/balancers/app/members", "\n".join(urls), headers)
    if response.status != 200:
        raise Spoiled(f"the PUT got {response}")


def _replace_under_load(how, seed, seconds):
    with scratch_directory() as directory, Pool([Member(1)] * (2 * MEMBERS), seed) as pool:
        old, new = ([member.url for member in half] for half in (pool.members[:MEMBERS], pool.members[MEMBERS:]))
        listing = replace(directory / "members", "" if how == PUT else "\n".join(old))
        with Discovering(OURS, extra=discovering(f"file {listing} refresh=200ms")).running([]) as server:
            if how == PUT:
                _put(server, old)
            net.wait_for(lambda: server.get().status == 200, "the first answer")
            with loading(server.port, seed, RATE, seconds, WARMUP) as result:
                time.sleep(WARMUP + seconds / 3)
                if how == PUT:
                    _put(server, new)
                elif how == FILE:
                    replace(listing, "\n".join(new))
                latency = flawless(result())["latency_ms"]
    if (sum(pool.requests[MEMBERS:]) > RATE * seconds / 4) == (how == NOTHING):
        raise Spoiled("the new members did not take over as asked")
    return {figure: latency[figure] for figure in ("p50", "p99", "max")}


def replacing(bench):
    seconds = bench.duration or 3
    entrants = {how: how for how in (NOTHING, FILE, PUT)} if bench.chosen({OURS: None}) else {}
    results = bench.interleave(entrants, lambda how, seed: _replace_under_load(how, seed, seconds))
    report.heading(
        "Replacing every member under load",
        f"""{MEMBERS:,} members at 1 ms are replaced by as many others, once, during {seconds} s of a Poisson load of
        {RATE:,} requests a second. A failed request spoils the run.""",
    )
    report.medians(results, {"p50, ms": "p50", "p99, ms": "p99", "Slowest, ms": "max"})
    report.comparisons(
        (
            f"p99, replaced through {how} / not replaced",
            report.ratios(results[how], results[NOTHING], "p99"),
            report.Target(2),
        )
        for how in results
        if how != NOTHING
    )


def _usage(server):
    """Once the last members' connections have had time to close."""
    _put(server, [f"http://{HOST}:1"])
    time.sleep(1)
    return pss_megabytes(server.process.pid), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in server.children)


def _churn(_, seed):
    usage = []
    product = Discovering(OURS, sizing=threaded(2, 4), extra=discovering(more="ProxySet lbmethod=byrequests"))
    with Pool([Member()], seed) as pool, product.running([]) as server:
        for lap in range(LAPS):
            for first in range(0, REPLACEMENTS, AT_ONCE):
                _put(server, [f"{pool.members[0].url}/{lap}/{first + n}/" for n in range(AT_ONCE)])
                if any(server.get().status != 200 for _ in range(20)):
                    raise Spoiled("a request failed")
            usage.append(_usage(server))
    return dict(zip(("before", "files before", "after", "files after"), usage[-2] + usage[-1]))


def churn(bench):
    results = bench.interleave(bench.chosen({OURS: None}), _churn)
    report.heading(
        "Ten thousand replacements",
        f"""{AT_ONCE} members are replaced by new ones again and again, with 20 requests after each time. Memory is the
        sum of PSS, and is read with the children's open files before and after {REPLACEMENTS:,} replacements.
        {LAPS - 1} times
        as many come first, and httpd has only 8 threads, so that each has all the buffers that it will keep.""",
    )
    titles = {
        "Before, MB": "before",
        "After, MB": "after",
        "Files before": "files before",
        "Files after": "files after",
    }
    report.medians(results, titles)
    report.comparisons(
        ("Memory after / before", [each["after"] / each["before"] for each in series.rounds], report.Target(1.02))
        for series in results.values()
    )


@dataclasses.dataclass(frozen=True)
class TemplatedHAProxy(HAProxy):
    resolver: str = ""

    def conf(self, members, port):
        resolvers = f"resolvers dns\nnameserver one {self.resolver}\ntimeout resolve 1s\nhold valid 1s\n"
        return super().conf(members, port) + resolvers


def _follower(name, dnsmasq, port):
    if name == OURS:
        return Discovering(OURS, extra=discovering(f"dns http://app.test:{port} hold=0", resolver=dnsmasq))
    template = f"server-template m 4 app.test:{port} resolvers dns resolve-prefer ipv4 init-addr none"
    return TemplatedHAProxy(options=(template,), resolver=dnsmasq.address)


def _time_until_served_by(port, member):
    """In ms, with the number of requests that failed meanwhile."""
    began, failed = time.perf_counter(), 0
    while (response := net.request(port, "GET", "/")).member != member.name:
        failed += response.status != 200
        if time.perf_counter() - began > 30:
            raise Spoiled("the change was never followed")
        time.sleep(0.005)
    return (time.perf_counter() - began) * 1e3, failed


def _follow(name, seed):
    pauses, timings = random.Random(seed), []
    with scratch_directory() as directory, contextlib.ExitStack() as stack:

        def keep(thing):
            stack.callback(thing.stop)
            return thing

        members = replicas(keep, "ab")
        for member in members:
            member.answers(headers={"Connection": "close"})
        dnsmasq = keep(Dnsmasq(directory, "--local-ttl=1"))
        dnsmasq.hosts(app=members[:1])
        server = stack.enter_context(_follower(name, dnsmasq, members[0].port).running([]))
        _time_until_served_by(server.port, members[0])
        for change in range(1, CHANGES + 1):
            time.sleep(pauses.random())
            dnsmasq.hosts(app=[members[change % 2]])
            timings.append(_time_until_served_by(server.port, members[change % 2]))
    times, failures = zip(*timings)
    return {"mean": statistics.mean(times), "longest": max(times), "failed": sum(failures)}


def following(bench):
    results = bench.interleave(bench.chosen({OURS: OURS, "HAProxy": "HAProxy"}), _follow)
    report.heading(
        "Time to follow DNS",
        f"""dnsmasq, with a TTL of 1 s, has one address replaced by another {CHANGES} times, at random moments. The time
        runs until the new member has answered a request. mod_ballast has hold=0, and HAProxy's server-template asks
        every second. The members close each connection, as HAProxy would go on using those to the old address.""",
    )
    report.medians(results, {"Mean, ms": "mean", "Longest, ms": "longest", "Failed requests": "failed"})
    report.comparisons(
        [("Mean, ballast / HAProxy", report.ratios(results.get(OURS), results.get("HAProxy"), "mean"), None)]
    )
