"""Requests a second and CPU time for each, with members that answer at once."""
from bench import report
from bench.products import OURS, Apache, HAProxy, preforked, threaded
from bench.tools import WRK_CONNECTIONS, Member, Pool, Spoiled, wrk
from bench.usage import cpu_seconds

WARMUP = 1
PRODUCTS = {
    "plain": Apache("plain"),
    "stock": Apache("stock"),
    "HAProxy": HAProxy(),
    OURS: Apache(OURS),
}
BASELINE = "event, 2 children of 64 threads"
SETTINGS = {
    BASELINE: Apache(OURS),
    "`disablereuse=On`": Apache(OURS, parameters="disablereuse=On"),
    "`MaxKeepAliveRequests 100`": Apache(OURS, extra="MaxKeepAliveRequests 100"),
    # An event child with no idle thread closes idle clients' connections, so each has more than wrk can occupy.
    "event, 1 child of 320 threads": Apache(OURS, sizing=threaded(1, 320)),
    "event, 8 children of 40 threads": Apache(OURS, sizing=threaded(8, 40)),
    "worker, 2 children of 64 threads": Apache(OURS, mpm="worker"),
    "prefork, 128 children": Apache(OURS, mpm="prefork", sizing=preforked(128)),
}


def _measure(product, count, seconds):
    count = 1 if product == PRODUCTS["plain"] else count
    with Pool([Member()] * count) as pool, product.running(pool.members) as server:
        _warm_up(server, count)
        before = cpu_seconds(server.process.pid)
        requests, rate = wrk(server.port, seconds)
        cpu = cpu_seconds(server.process.pid) - before
    if not all(pool.requests):
        raise Spoiled(f"{pool.requests.count(0)} of {count} members got no request")
    return {"rate": rate, "cpu": cpu * 1e6 / requests, "member connections": pool.connections}


def _warm_up(server, count):
    """A large pool takes longer, until each process has had a few chances to connect to each member."""
    requests = 0
    for _ in range(10):
        requests += wrk(server.port, WARMUP)[0]
        if requests >= 5 * count:
            return


def _method(seconds):
    return f"""wrk with {WRK_CONNECTIONS} connections for {seconds} s, after a warm-up of at least {WARMUP} s and five
    requests for each member. Members answer at once with 3 bytes. CPU time is user and system time of all the
    product's processes."""


def _compare(bench, count, targets):
    seconds = bench.duration or 3
    results = bench.interleave(bench.chosen(PRODUCTS), lambda product, _: _measure(product, count, seconds))
    report.heading(
        f"Throughput with {count:,} members",
        f"""{_method(seconds)} Plain is a ProxyPass to one member with no balancer. httpd runs the event MPM with 2
        children of 64 threads, and {OURS} has its defaults, so it keeps metrics and is ready to retry.""",
    )
    report.medians(results, {"Requests a second": "rate", "CPU for a request, µs": "cpu"})
    report.comparisons(
        (f"{title}, {OURS} / {peer}", report.ratios(results.get(OURS), results.get(peer), figure), goals.get(peer))
        for title, figure, goals in (("throughput", "rate", targets), ("CPU for a request", "cpu", {}))
        for peer in PRODUCTS
        if peer != OURS
    )


def few(bench):
    _compare(bench, 4, {"plain": report.Target(0.95, at_least=True)})


def many(bench):
    _compare(bench, 2000, {"stock": report.Target(1.15, at_least=True)})


def rate_limited(bench):
    seconds = bench.duration or 2
    limited = f"{OURS}, ratelimit"
    products = {OURS: Apache(OURS), limited: Apache(OURS, extra="BallastSet ratelimit=1000000/s")}
    results = bench.interleave(products, lambda product, _: _measure(product, 4, seconds))
    report.heading("The cost of a rate limit", f"4 members, and a limit that is never reached. {_method(seconds)}")
    report.medians(results, {"Requests a second": "rate", "CPU for a request, µs": "cpu"})
    report.comparisons(
        (f"{title}, with / without", report.ratios(results[limited], results[OURS], figure), target)
        for title, figure, target in (("throughput", "rate", report.Target(0.97, at_least=True)), ("CPU", "cpu", None))
    )


def settings(bench):
    seconds = bench.duration or 2
    results = bench.interleave(SETTINGS, lambda product, _: _measure(product, 4, seconds))
    report.heading(
        "httpd's own settings",
        f"""{OURS} with 4 members. {_method(seconds)} The first row reuses connections to members and has
        `MaxKeepAliveRequests 0`; each other row changes only what it names.""",
    )
    report.table(
        ["Setting", "Requests a second", "Ratio to the first row", "CPU for a request, µs"],
        [
            [
                name,
                report.median(series, "rate"),
                report.spread(report.ratios(series, results[BASELINE], "rate")),
                report.median(series, "cpu"),
            ]
            for name, series in results.items()
        ],
    )
