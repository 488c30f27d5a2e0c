"""What a large pool costs before any request."""
import time

from bench import report
from bench.products import OURS, Apache
from bench.tools import Member, Pool, Spoiled
from bench.usage import pss_megabytes
from rig.net import wait_for

MEMBERS = 2000
PRODUCTS = {kind: Apache(kind) for kind in ("plain", "stock", OURS)}


def _settled(pid):
    """A child sets up its members after the parent has announced the start, and has background work each second."""
    before = pss_megabytes(pid)
    time.sleep(1.2)
    after = pss_megabytes(pid)
    return abs(after - before) < 0.01 * after and after


def _measure(product, _):
    with Pool([Member()] * MEMBERS) as pool, product.running(pool.members) as server:
        wait_for(lambda: len(server.children) == 2, "two children")
        size = wait_for(lambda: _settled(server.process.pid), "memory to settle")
        if server.get().status != 200:
            raise Spoiled("the server does not answer")
    return {"pss": size}


def run(bench):
    results = bench.interleave(bench.chosen(PRODUCTS), _measure)
    report.heading(
        f"Idle memory with {MEMBERS:,} members",
        """The sum of the proportional set sizes (PSS) of the parent and 2 children of 64 threads, before any request.
        PSS counts a shared page once. Plain is httpd with one ProxyPass and no balancer.""",
    )
    report.medians(results, {"Sum of PSS, MB": "pss"})
    values = report.ratios(results.get(OURS), results.get("stock"), "pss")
    report.comparisons([(f"memory, {OURS} / stock", values, report.Target(0.5))])
