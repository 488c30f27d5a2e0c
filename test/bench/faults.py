"""How many requests fail when one member does."""
import contextlib

from bench import report
from bench.products import OURS, Apache, HAProxy, Nginx, threaded
from bench.rounds import MISHAPS, Series
from bench.tools import Member, Pool, Spoiled, loading

RATE = 400
FAULTS = {"killed": "close", "answers 503": "503", "resets": "reset", "hangs": "hang"}
ROOMY = {"timeout": 1, "sizing": threaded(2, 256)}
PRODUCTS = {
    "stock": Apache("stock", **ROOMY),
    "stock, tuned": Apache("stock", "failonstatus=502,503 failontimeout=On", **ROOMY),
    "HAProxy": HAProxy(timeout=1),
    "HAProxy, tuned": HAProxy(timeout=1, options=("option redispatch 1", "retry-on all-retryable-errors")),
    "nginx": Nginx(timeout=1),
    "nginx, tuned": Nginx(timeout=1, options="proxy_next_upstream error timeout http_502 http_503 http_504;"),
    OURS: Apache(OURS, **ROOMY),
}


def _trial(product, number, change, seed, seconds):
    """Pauses at each yield until the other products have come as far."""
    members = [Member(20)] * 3 + [Member(20, change=(1, change))]
    with Pool(members, seed, number) as pool, product.running(pool.members) as server:
        yield
        with loading(server.port, seed, RATE, seconds) as wait:
            yield
            result = wait()
    if result["ran_out"]:
        raise Spoiled("the load generator ran out of connections")
    if not pool.requests[-1]:
        raise Spoiled("the failing member was never used")
    yield {"failed": result["failed"], "requests": result["requests"]}


def _prepare(trial, mishaps, name):
    try:
        next(trial, None)
    except MISHAPS as mishap:
        mishaps[name] = mishap


def _finish(trial, mishap):
    if mishap:
        raise mishap
    return next(trial)


def _round(bench, results, fault, seed, seconds):
    """Counts do not depend on spare CPU as times do, so the products run side by side."""
    with contextlib.ExitStack() as stack:
        trials = {
            name: stack.enter_context(contextlib.closing(_trial(PRODUCTS[name], number, FAULTS[fault], seed, seconds)))
            for number, name in enumerate(results)
        }
        mishaps = {}
        for _ in ("servers", "loads"):
            for name, trial in trials.items():
                _prepare(trial, mishaps, name)
        for name, trial in trials.items():
            bench.record(results[name], (fault, name), seed, _finish, trial, mishaps.get(name))


def _count(series):
    return report.FAILED if series.problems else report.spread(series.values("failed"), "{:,.0f}".format)


def _verdict(ours):
    if not ours or ours.problems:
        return "no verdict"
    return "**no**" if any(ours.values("failed")) else "yes"


def run(bench):
    seconds = max(2, bench.duration or 4)
    names = bench.chosen(PRODUCTS)
    results = {fault: {name: Series() for name in names} for fault in FAULTS}
    for seed in bench.seeds:
        for fault in FAULTS:
            _round(bench, results[fault], fault, seed, seconds)
    report.heading(
        "Failed requests when a member fails",
        f"""Four members at 20 ms, {RATE} requests a second for {seconds} s (about {RATE * seconds:,}), and a backend
        timeout of 1 s. One member fails after the first second. Tuned means `failonstatus` and `failontimeout` for
        stock, `option redispatch` and `retry-on` for HAProxy, and `proxy_next_upstream` with the 5xx statuses for
        nginx. {OURS} has no `BallastSet` line, and must reach the target in every round. Clients keep their
        connections alive, which helps stock: only then does a reset make it take the member out.""",
    )
    rows = [[fault, *map(_count, row.values()), 0, _verdict(row.get(OURS))] for fault, row in results.items()]
    report.table(["Fault", *names, "Target", "Met"], rows)
