"""Latency under an open-loop load, for each product's best method."""
import dataclasses

from bench import report
from bench.products import OURS, Apache, HAProxy, Nginx, threaded
from bench.tools import Member, Pool, flawless, load

WARMUP = 1
SLOTS = 4
PRODUCTS = {
    "stock, bybusyness": Apache("stock", "lbmethod=bybusyness", sizing=threaded(2, 256)),
    "HAProxy, leastconn": HAProxy("leastconn"),
    "nginx, least_conn": Nginx("least_conn;"),
    f"{OURS}, least-load": Apache(OURS, "lbmethod=least-load", sizing=threaded(2, 256)),
}
*PEERS, LEAST_LOAD = PRODUCTS
COLUMNS = {
    "Mean, ms": "mean",
    "p50, ms": "p50",
    "p99, ms": "p99",
    "Load generator's own delay at p99, ms": "late",
}


@dataclasses.dataclass(frozen=True)
class Case:
    """`before` and `after` are the members' mean service times in ms, up to the middle of the run and from there."""

    title: str
    pool: str
    figure: str
    bound: float
    before: tuple
    after: tuple = ()
    rate: float = 600
    dear_share: float = 0

    def _members(self, seconds):
        changes = [(WARMUP + seconds / 2, f"{ms}ms") for ms in self.after] or [()] * len(self.before)
        return [Member(ms, SLOTS, "exponential", change) for ms, change in zip(self.before, changes)]

    def _measure(self, product, seed, seconds):
        with Pool(self._members(seconds), seed) as pool, product.running(pool.members) as server:
            result = flawless(
                load(server.port, seed, self.rate, seconds, WARMUP, dear_share=self.dear_share, dear_cost=20)
            )
        figures = {figure: result["latency_ms"][figure] for figure in ("mean", "p50", "p99")}
        return {**figures, "late": result["sent_late_ms"]["p99"], "member connections": pool.connections}

    def _comparison(self, results):
        peers = [name for name in PEERS if name in results]
        target = report.Target(self.bound)
        # A peer whose run was spoiled might have been the best.
        if not peers or any(results[name].problems for name in peers):
            return f"{self.figure}, {OURS} / best peer", [], target
        best = min(peers, key=lambda name: results[name].median(self.figure))
        values = report.ratios(results.get(LEAST_LOAD), results[best], self.figure)
        return f"{self.figure}, {OURS} / best peer ({best})", values, target

    def __call__(self, bench):
        seconds = bench.duration or 4
        results = bench.interleave(bench.chosen(PRODUCTS), lambda product, seed: self._measure(product, seed, seconds))
        report.heading(
            self.title,
            f"""Eight members with {SLOTS} slots each and exponential service times: {self.pool}. A Poisson load of
            {self.rate:,.0f} requests a second for {seconds} s, after {WARMUP} s of warm-up that is left out. Latency
            runs from when each request was due.""",
        )
        report.medians(results, COLUMNS)
        report.comparisons([self._comparison(results)])


MIXED = (10, 10, 10, 100, 10, 10, 10, 100)
ALIKE = (10,) * 8
CAPACITY = sum(SLOTS * 1000 / ms for ms in MIXED)

slow = Case("Two slow members", "six at 10 ms and two at 100 ms", "p99", 0.5, MIXED)
turning = Case(
    "Other members turn slow",
    "six at 10 ms and two at 100 ms; midway the slow two recover and two others turn slow",
    "p99",
    0.6,
    MIXED,
    after=(10, 100, 10, 10, 10, 100, 10, 10),
)
busy = Case(
    "Two slow members at 70% load",
    f"six at 10 ms and two at 100 ms, which together can serve {CAPACITY:,.0f} requests a second",
    "p99",
    0.6,
    MIXED,
    rate=0.7 * CAPACITY,
)
alike = Case("Members alike", "all at 10 ms", "mean", 1.1, ALIKE)
dear = Case(
    "Members alike, some requests dear",
    "all at 10 ms, and 5% of requests take 20 times as long",
    "mean",
    1.1,
    ALIKE,
    dear_share=0.05,
)
