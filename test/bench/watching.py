"""What open dashboards and scrapes cost a server with a large pool."""
import json
import time

from bench import report
from bench.products import OURS, Apache
from bench.tools import Member, Pool, Spoiled, flawless, loading
from bench.usage import pss_megabytes
from rig import net
from rig.httpd import MANAGER

MEMBERS, DASHBOARDS, RATE, WARMUP = 2000, 20, 400, 1
SCRAPED = 20000
MOST_MEGABYTES, MOST_SLOWDOWN = 40, 1.2
EXTENTS = ("all", "brief", "none")


def _get(connection, path):
    connection.request("GET", f"{MANAGER}/{path}")
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise Spoiled(f"{path} has status {response.status}")
    return body


def _watch(server, opens, closes):
    """Asks what htdocs/store.js asks, when it does. Twenty real browsers would leave the server no core."""
    time.sleep(max(0, opens - time.monotonic()))
    connection = net.connect(server.port)
    try:
        for path in ("balancers?watch=300&members=figures", "balancers?watch=1&members=", "fields"):
            _get(connection, f"api/v1/{path}")
        events = json.loads(_get(connection, "api/v1/events"))["events"]
        for second in range(1, int(closes - opens) + 1):
            time.sleep(max(0, opens + second - time.monotonic()))
            _get(connection, f"api/v1/balancers?watch=4&members={'none' if second % 5 else 'figures'}")
            _get(connection, f"api/v1/events?after={events[-1]['id'] - 1 if events else 0}")
            if second % 10 == 0:
                _get(connection, "api/v1/fields")
    finally:
        connection.close()


def _load_while_watched(dashboards, seed, seconds):
    """The dashboards open one by one within five seconds. Latency counts from then on, and memory throughout."""
    product = Apache(OURS, extra="BallastSet probe=/health probeinterval=2s")
    with Pool([Member(1)] * MEMBERS, seed) as pool, product.running(pool.members) as server:
        net.wait_for(lambda: server.get(timeout=60).status == 200, "the first answer")
        with loading(server.port, seed, RATE, seconds, 5 + WARMUP) as result:
            now, megabytes = time.monotonic(), 0
            closes = now + 5 + WARMUP + seconds
            tabs = [net.later(_watch, server, now + 5 * n / DASHBOARDS, closes) for n in range(dashboards)]
            while time.monotonic() < closes:
                megabytes = max(megabytes, pss_megabytes(server.process.pid))
                time.sleep(1)
            latency = flawless(result())["latency_ms"]
            for tab in tabs:
                tab.result()
        failed = sum(member["counters"]["probesfailed"] for member in server.balancer()["members"])
    return {"p99": latency["p99"], "pss": megabytes, "failed": failed}


def dashboards(bench):
    seconds = bench.duration or 10
    entrants = {count: count for count in (0, DASHBOARDS)} if bench.chosen({OURS: None}) else {}
    results = bench.interleave(entrants, lambda count, seed: _load_while_watched(count, seed, seconds))
    report.heading(
        "Requests while dashboards are open",
        f"""{MEMBERS:,} members at 1 ms, each probed every 2 s, and {RATE} requests a second for {seconds} s. Each
        dashboard is a client that makes the page's calls. Memory is the highest sum of PSS, in MB.""",
    )
    report.medians(results, {"p99, ms": "p99", "Memory": "pss", "Failed probes": "failed"})
    watched, alone = results.get(DASHBOARDS), results.get(0)
    slowdown = report.ratios(watched, alone, "p99")
    added = [more - less for more, less in zip(watched.values("pss"), alone.values("pss"))] if slowdown else []
    report.comparisons(
        [
            ("p99, to that with none open", slowdown, report.Target(MOST_SLOWDOWN)),
            ("Added memory, MB", added, report.Target(MOST_MEGABYTES)),
        ]
    )


def _scrape(extent):
    """Twenty balancers, since mod_proxy reads one with all those members slowly."""
    pools = "".join(
        f"<Proxy balancer://p{pool}>\n"
        + "".join(f"BalancerMember http://{net.HOST}:9/m{pool:02}{n:04}\n" for n in range(SCRAPED // 20))
        + "</Proxy>\n"
        for pool in range(20)
    )
    with Pool([Member()]) as pool, Apache(OURS, extra=pools).running(pool.members) as server:
        net.wait_for(lambda: server.get(timeout=60).status == 200, "the first answer")
        before, began = pss_megabytes(server.process.pid), time.perf_counter()
        size = len(server.get(f"{MANAGER}/metrics?members={extent}", timeout=60).body)
        elapsed = time.perf_counter() - began
        return {"size": size / 1e6, "ms": elapsed * 1e3, "added": pss_megabytes(server.process.pid) - before}


def scrapes(bench):
    entrants = {f"members={extent}": extent for extent in EXTENTS} if bench.chosen({OURS: None}) else {}
    results = bench.interleave(entrants, lambda extent, _: _scrape(extent))
    report.heading("Scrapes", f"One scrape of {SCRAPED:,} members in twenty balancers.")
    report.medians(results, {"MB": "size", "ms": "ms", "Added PSS, MB": "added"})
