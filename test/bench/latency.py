"""Latency under an open-loop load, for each product's best method."""
import dataclasses

from bench import report
from bench.products import NEWER, OURS, Apache, HAProxy, Nginx, Traefik, threaded
from bench.tools import Member, Pool, flawless, load

WARMUP = 1
SLOTS = 4
BY_CONNECTIONS = {
    "stock, bybusyness": Apache("stock", "lbmethod=bybusyness", sizing=threaded(2, 256)),
    "HAProxy, leastconn": HAProxy("leastconn"),
    "nginx, least_conn": Nginx("least_conn;"),
}
BY_TIME = {
    "nginx, least_time": Nginx("least_time header inflight;", is_newer=True),
    "Traefik, leasttime": Traefik("leasttime"),
}
PEERS = BY_CONNECTIONS | {name: peer for name, peer in BY_TIME.items() if NEWER[name.partition(",")[0]].exists()}
LEAST_LOAD, UNHEDGED, HEDGED = (f"{OURS}, {mode}" for mode in ("least-load", "async=On", "hedge=5%"))
USUAL = Apache(OURS, "lbmethod=least-load", sizing=threaded(2, 256))
HEDGING = {
    UNHEDGED: dataclasses.replace(USUAL, is_async=True),
    HEDGED: dataclasses.replace(USUAL, is_async=True, extra="BallastSet hedge=5%"),
}
COLUMNS = {
    "Mean, ms": "mean",
    "p50, ms": "p50",
    "p99, ms": "p99",
    "Extra requests, %": "extra",
    "Load generator's own delay at p99, ms": "late",
}


@dataclasses.dataclass(frozen=True)
class Case:
    """`before` and `after` are the members' mean service times in ms, up to the middle of the run and from there.

    The bounds are on our figure's ratio to that of the best peer, of the best that counts connections, and of ourselves
    without hedging.
    """

    title: str
    pool: str
    figure: str
    before: tuple
    after: tuple = ()
    rate: float = 600
    dear_share: float = 0
    shape: str = "exponential"
    hedges: bool = False
    to_best: float = 0
    to_counters: float = 0
    to_unhedged: float = 0

    def _members(self, seconds):
        changes = [(WARMUP + seconds / 2, f"{ms}ms") for ms in self.after] or [()] * len(self.before)
        return [Member(ms, SLOTS, self.shape, change) for ms, change in zip(self.before, changes)]

    def _measure(self, product, seed, seconds):
        with Pool(self._members(seconds), seed) as pool, product.running(pool.members) as server:
            result = flawless(
                load(server.port, seed, self.rate, seconds, WARMUP, dear_share=self.dear_share, dear_cost=20)
            )
        figures = {figure: result["latency_ms"][figure] for figure in ("mean", "p50", "p99")}
        extra = 100 * (sum(pool.requests) / result["requests"] - 1)
        return {**figures, "extra": extra, "late": result["sent_late_ms"]["p99"]}

    def _comparison(self, results, what, names, bound):
        peers = [name for name in names if name in results]
        target = report.Target(bound) if bound else None
        # A peer whose run was spoiled might have been the best.
        if not peers or any(results[name].problems for name in peers):
            return f"{self.figure}, {OURS} / {what}", [], target
        best = min(peers, key=lambda name: results[name].median(self.figure))
        values = report.ratios(results.get(HEDGED if self.hedges else LEAST_LOAD), results[best], self.figure)
        return f"{self.figure}, {OURS} / {what} ({best})", values, target

    def _comparisons(self, results):
        yield self._comparison(results, "best peer", PEERS, self.to_best)
        if not self.hedges:
            yield self._comparison(results, "best that counts connections", BY_CONNECTIONS, self.to_counters)
        elif HEDGED in results and not results[HEDGED].problems:
            yield self._comparison(results, "without hedging", [UNHEDGED], self.to_unhedged)
            yield "extra requests, %", results[HEDGED].values("extra"), report.Target(6)

    def __call__(self, bench):
        seconds = bench.duration or (8 if self.hedges else 4)
        products = bench.chosen(PEERS | (HEDGING if self.hedges else {LEAST_LOAD: USUAL}))
        results = bench.interleave(products, lambda product, seed: self._measure(product, seed, seconds))
        report.heading(
            self.title,
            f"""Eight members with {SLOTS} slots each and exponential service times: {self.pool}. A Poisson load of
            {self.rate:,.0f} requests a second for {seconds} s, after {WARMUP} s of warm-up that is left out. Latency
            runs from when each request was due.""",
        )
        report.medians(results, COLUMNS)
        report.comparisons(self._comparisons(results))


MIXED = (10, 10, 10, 100, 10, 10, 10, 100)
ALIKE = (10,) * 8
CAPACITY = sum(SLOTS * 1000 / ms for ms in MIXED)
DEAR = "all at 10 ms, and 5% of requests take 20 times as long"

slow = Case("Two slow members", "six at 10 ms and two at 100 ms", "p99", MIXED, to_counters=0.5)
turning = Case(
    "Other members turn slow",
    "six at 10 ms and two at 100 ms; midway the slow two recover and two others turn slow",
    "p99",
    MIXED,
    after=(10, 100, 10, 10, 10, 100, 10, 10),
    to_counters=0.6,
)
busy = Case(
    "Two slow members at 70% load",
    f"six at 10 ms and two at 100 ms, which together can serve {CAPACITY:,.0f} requests a second",
    "p99",
    MIXED,
    rate=0.7 * CAPACITY,
    to_counters=0.6,
)
alike = Case("Members alike", "all at 10 ms", "mean", ALIKE, to_best=1.1)
dear = Case("Members alike, some requests dear", DEAR, "mean", ALIKE, dear_share=0.05, to_best=1.1)

hedged = Case("Hedging, with no stalls", "all at 10 ms", "p99", ALIKE, hedges=True, to_best=1)
stalls = dataclasses.replace(
    hedged,
    title="Hedging, with stalls",
    pool="all at 10 ms, and 2% of attempts take 200 ms more",
    shape="stalling",
    to_best=0.35,
)
_NO_WORSE = dataclasses.replace(hedged, to_best=0, to_unhedged=1)
hedged_full = dataclasses.replace(_NO_WORSE, title="Hedging at 90% of capacity", rate=0.9 * len(ALIKE) * SLOTS * 100)
pauses = dataclasses.replace(
    _NO_WORSE,
    title="Hedging, with pauses",
    pool="all at 10 ms, and each second another stops wholly for 300 ms",
    shape="pausing",
)
hedged_dear = dataclasses.replace(_NO_WORSE, title="Hedging, with dear requests", pool=DEAR, dear_share=0.05)
