"""How start-up, reload and the status pages grow with the pool, and what polling those pages does to requests."""
import dataclasses
import statistics
import time

from bench import report
from bench.products import OURS, Apache
from bench.tools import Member, Pool, Spoiled, flawless, loading
from rig import net
from rig.httpd import MANAGER

SMALL, LARGE = 500, 5000
PRODUCTS = {kind: Apache(kind) for kind in ("stock", OURS)}
PLAIN = Apache("plain")
READING = "`httpd -t`"
XML, METRICS, NOTHING = "XML page", "metrics page", "nothing"
PATHS = {XML: f"{MANAGER}?xml=1", METRICS: f"{MANAGER}/metrics"}
PAGES = {"stock": [XML], OURS: [XML, METRICS]}
POLL_RATE, POLL_PAUSE, WARMUP = 400, 0.1, 0.5


def _fetch(server, page, members):
    """Returns the time in ms. The last member must be on the page, or an error page would look fast."""
    connection = net.connect(server.port)
    try:
        began = time.perf_counter()
        connection.request("GET", PATHS[page], headers={"Referer": server.url + MANAGER})
        response = connection.getresponse()
        body = response.read()
        elapsed = time.perf_counter() - began
    finally:
        connection.close()
    if response.status != 200 or members[-1].url.encode() not in body:
        raise Spoiled(f"the {page} has status {response.status} and {len(body)} bytes, and is not the whole pool")
    return elapsed * 1e3


def _generation(product, number):
    return dataclasses.replace(product, modules=("headers",), extra=f"Header always set X-Generation {number}")


def _serves(server, generation):
    try:
        response = server.get(timeout=60)
    except ConnectionRefusedError:
        return False
    if response.status != 200:
        raise Spoiled(f"a request got status {response.status}")
    return response.headers["X-Generation"] == str(generation)


def _time_until_served(server, action, generation):
    """In ms. The rig's own waiting is too coarse to time, and ends before a child can answer."""
    began = time.perf_counter()
    acting = net.later(action)
    try:
        while not _serves(server, generation):
            if time.perf_counter() - began > 60 or (acting.done() and acting.exception()):
                raise Spoiled("the new configuration never served a request")
            time.sleep(0.002)
        return (time.perf_counter() - began) * 1e3
    finally:
        acting.result()


def _time_reading(count):
    """mod_proxy's own parsing of the members, which no balancer can avoid."""
    members = Pool([Member()] * count).members
    with PLAIN.configured(members) as server:
        server.configure(Apache("stock").conf(members))
        began = time.perf_counter()
        server.check().check_returncode()
        return {READING: (time.perf_counter() - began) * 1e3}


def _time_all(entrant, _):
    product, count = entrant
    if product == PLAIN:
        return _time_reading(count)
    with Pool([Member()] * count) as pool, _generation(product, 1).configured(pool.members) as server:
        figures = {"start-up": _time_until_served(server, server.start, 1)}
        for page in PAGES[product.kind]:
            figures[page] = statistics.median(_fetch(server, page, pool.members) for _ in range(9))
        server.configure(_generation(product, 2).conf(pool.members))
        figures["reload"] = _time_until_served(server, lambda: server.reload(wait_for_old=False), 2)
    return figures


def growth(bench):
    products = bench.chosen({"plain": PLAIN, **PRODUCTS})
    entrants = {(name, count): (product, count) for name, product in products.items() for count in (SMALL, LARGE)}
    results = bench.interleave(entrants, _time_all)
    report.heading(
        "Growth with the number of members",
        f"""Start-up and a graceful reload are timed until the new configuration has proxied a request, so they include
        httpd's own reading of it. Plain shows what one reading costs with mod_proxy alone. A page's
        time is the median of nine fetches. Linear growth is {LARGE // SMALL}.""",
    )
    rows = []
    for name in products:
        small, large = results[name, SMALL], results[name, LARGE]
        target = report.Target(LARGE / SMALL) if name == OURS else None
        for figure in ("start-up", "reload", *PAGES[name]) if name in PAGES else (READING,):
            times = [report.median(series, figure) for series in (small, large)]
            rows.append([name, figure, *times, *report.judged(report.ratios(large, small, figure), target)])
    report.table(["", "", f"{SMALL} members, ms", f"{LARGE:,} members, ms", "Growth", "Target", "Met"], rows)


def _poll(server, page, members, seconds):
    deadline = time.monotonic() + seconds
    while page != NOTHING and time.monotonic() < deadline:
        _fetch(server, page, members)
        time.sleep(POLL_PAUSE)


def _load_while_polling(product, page, seed, seconds):
    with Pool([Member(1)] * LARGE, seed) as pool, product.running(pool.members) as server:
        net.wait_for(lambda: server.get(timeout=60).status == 200, "the first answer")
        with loading(server.port, seed, POLL_RATE, seconds, WARMUP) as result:
            _poll(server, page, pool.members, WARMUP + seconds)
            latency = flawless(result())["latency_ms"]
    return {figure: latency[figure] for figure in ("p50", "p99", "max")}


def polling(bench):
    seconds = bench.duration or 2
    products = bench.chosen(PRODUCTS)
    entrants = {(name, page): (products[name], page) for name in products for page in (NOTHING, *PAGES[name])}
    results = bench.interleave(entrants, lambda entrant, seed: _load_while_polling(*entrant, seed, seconds))
    report.heading(
        "Requests while a page is polled",
        f"""{LARGE:,} members at 1 ms. A Poisson load of {POLL_RATE} requests a second for {seconds} s, after {WARMUP} s
        of warm-up that is left out. One client fetches the page again {POLL_PAUSE * 1000:.0f} ms after each answer.""",
    )
    report.table(
        ["", "Polled", "p50, ms", "p99, ms", "Slowest, ms", "p99 / p99 with nothing polled"],
        [
            [
                name,
                page,
                *(report.median(series, figure) for figure in ("p50", "p99", "max")),
                report.spread(report.ratios(series, results[name, NOTHING], "p99")),
            ]
            for (name, page), series in results.items()
        ],
    )
