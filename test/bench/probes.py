"""What probing a large, idle pool costs."""
import time

from bench import report
from bench.products import OURS, Apache
from bench.tools import Member, Pool, Spoiled
from bench.usage import cpu_seconds
from rig import net

MEMBERS, INTERVAL, MOST = 2000, 2, 8


def _passed(server):
    members = server.balancer()["members"]
    if any(member["counters"]["probesfailed"] for member in members):
        raise Spoiled("a probe failed")
    return [member["counters"]["probespassed"] for member in members]


def _idle(probe, seconds):
    product = Apache(OURS, extra=f"BallastSet probe={probe} probeinterval={INTERVAL}s")
    with Pool([Member()] * MEMBERS) as pool, product.running(pool.members) as server:
        net.wait_for(lambda: time.sleep(INTERVAL) or min(_passed(server)), "a probe of each member")
        passed, began, used = sum(_passed(server)), time.monotonic(), cpu_seconds(server.process.pid)
        time.sleep(seconds)
        share = (cpu_seconds(server.process.pid) - used) / (time.monotonic() - began)
        return {"cpu": 100 * share, "rate": (sum(_passed(server)) - passed) / (time.monotonic() - began)}


def run(bench):
    seconds = bench.duration or 6
    entrants = {probe: probe for probe in ("/health", "tcp")} if bench.chosen({OURS: None}) else {}
    results = bench.interleave(entrants, lambda probe, _: _idle(probe, seconds))
    report.heading(
        "Probes",
        f"""{MEMBERS:,} HTTP members, each probed every {INTERVAL} s, and no requests. CPU is that of all httpd's
        processes over {seconds} s, and includes the kernel's work for both ends of a loopback connect.""",
    )
    report.table(
        ["Probe", "Probes a second", "CPU, % of a core", "Target, %"],
        [[probe, *(report.median(each, key) for key in ("rate", "cpu")), MOST] for probe, each in results.items()],
    )
