"""What async=On holds and what it costs."""
import contextlib
import dataclasses
import socket

from bench import report
from bench.products import OURS, Apache, HAProxy, Nginx, scratch_directory, threaded
from bench.tools import WRK_CONNECTIONS, Member, Pool, Spoiled, flawless, load, wrk
from bench.usage import cpu_seconds, pss_megabytes
from rig.net import HOST
from rig.programs import certificate

ON, OFF = f"{OURS}, async=On", f"{OURS}, async=Off"
HELD, SOCKETS, CONCURRENT = 10000, 4000, 5000
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"

# The factor also shares the connections between the children. The MPM counts one that is full as having no idle thread.
HOLDING = Apache(
    OURS,
    parameters="upgrade=websocket",
    timeout=300,
    sizing=threaded(2, 32),
    extra="AsyncRequestWorkerFactor 200\nListenBacklog 4096",
    is_async=True,
    may_fill=True,
)
HOLDERS = {
    ON: HOLDING,
    "nginx": Nginx(timeout=300, connections=16000, listening="reuseport backlog=4096"),
    "HAProxy": HAProxy(timeout=300, connections=6000),
}


@contextlib.contextmanager
def _holding(port, paths):
    """Opens a connection for each path, a hundred at a time. A long poll has no answer to wait for."""
    with contextlib.ExitStack() as stack:
        held = []
        for first in range(0, len(paths), 100):
            batch = [
                (path, stack.enter_context(socket.create_connection((HOST, port), 30))) for path in paths[first:][:100]
            ]
            for path, client in batch:
                client.sendall(f"GET {path} HTTP/1.1\r\nHost: bench\r\n{UPGRADE * (path == '/socket')}\r\n".encode())
            for path, client in batch:
                if path != "/poll" and client.recv(4096)[9:12] not in (b"101", b"200"):
                    raise Spoiled(f"{path} was refused after {first} connections")
            held += [client for _, client in batch]
        yield
        if lost := sum(map(_has_ended, held)):
            raise Spoiled(f"{lost} of {len(held)} connections were not held")


def _has_ended(client):
    client.setblocking(False)
    try:
        while (received := client.recv(4096)) and not received.startswith(b"HTTP/"):
            pass
    except BlockingIOError:
        return False
    return True


def _measure_held(product, seed, seconds):
    def p99():
        return flawless(load(server.port, seed, 1000, seconds, warmup=1))["latency_ms"]["p99"]

    with Pool([Member(1)] * 4) as pool, product.running(pool.members) as server:
        idle = p99()
        with _holding(server.port, (["/socket", "/events", "/poll"] * HELD)[:HELD]):
            return {"idle": idle, "holding": p99()}


def held(bench):
    seconds = bench.duration or 4
    nginx = dataclasses.replace(HOLDERS["nginx"], options="proxy_buffering off;")
    results = bench.interleave(
        bench.chosen({ON: HOLDING, "nginx": nginx}), lambda product, seed: _measure_held(product, seed, seconds)
    )
    report.heading(
        f"{HELD:,} waiting requests",
        f"""Equal numbers of silent WebSockets, event streams and long polls are opened, and all must stay open. Before
        and beside them, 1,000 other requests a second go for {seconds} s to 4 members that take 1 ms. httpd has 2
        children of 32 threads. HAProxy is left out, as its one process would need over 20,000 open files.""",
    )
    report.medians(results, {"p99 when idle, ms": "idle", "p99 beside them, ms": "holding"})
    report.comparisons(
        (
            f"p99 beside them / when idle, {name}",
            [] if series.problems else [each["holding"] / each["idle"] for each in series.rounds],
            report.Target(2) if name == ON else None,
        )
        for name, series in results.items()
    )


def _measure_sockets(product, _):
    with Pool([Member()] * 4) as pool, product.running(pool.members) as server:
        wrk(server.port, 1)
        before = pss_megabytes(server.process.pid)
        with _holding(server.port, ["/socket"] * SOCKETS):
            return {"KB": (pss_megabytes(server.process.pid) - before) * 1024 / SOCKETS}


def sockets(bench):
    results = bench.interleave(bench.chosen(HOLDERS), _measure_sockets)
    report.heading(
        "Memory for an idle WebSocket",
        f"""The growth in PSS when {SOCKETS:,} are opened, after a second of other requests. The kernel's memory for
        sockets and page tables is not counted.""",
    )
    report.medians(results, {"KB for each": "KB"})
    ours = results.get(ON)
    report.comparisons(
        [(f"KB for each, {ON}", ours.values("KB") if ours and not ours.problems else [], report.Target(48))]
    )


def _measure_rate(product, seconds, *options, **target):
    with Pool([Member()] * (1 if product == Apache("plain") else 4)) as pool, product.running(pool.members) as server:
        wrk(server.port, 1, *options, **target)
        before = cpu_seconds(server.process.pid)
        requests, rate = wrk(server.port, seconds, *options, **target)
        return {"rate": rate, "cpu": (cpu_seconds(server.process.pid) - before) * 1e6 / requests}


def kept_alive(bench):
    seconds = bench.duration or 3
    products = {"plain": Apache("plain"), "HAProxy": HAProxy(), "nginx": Nginx()}
    products |= {OFF: Apache(OURS, is_async=False), ON: Apache(OURS, is_async=True)}
    results = bench.interleave(bench.chosen(products), lambda product, _: _measure_rate(product, seconds))
    report.heading(
        "Throughput with async=On",
        f"""wrk with {WRK_CONNECTIONS} kept-alive connections for {seconds} s, after a warm-up of 1 s. 4 members answer
        at once with 3 bytes. httpd has 2 children of 64 threads.""",
    )
    report.medians(results, {"Requests a second": "rate", "CPU for a request, µs": "cpu"})
    targets = {"plain": report.Target(1.6, at_least=True), "HAProxy": report.Target(0.6, at_least=True)}
    report.comparisons(
        (f"throughput, {ON} / {peer}", report.ratios(results.get(ON), results.get(peer), "rate"), targets.get(peer))
        for peer in products
        if peer != ON
    )


def other_clients(bench):
    seconds = bench.duration or 3
    rows = []
    with scratch_directory() as directory:
        tls = {"modules": ("ssl",), "extra": f"SSLEngine On\nSSLCertificateFile {certificate(directory, 'bench.test')}"}
        for title, settings, options, target in (
            ("one request a connection", {}, ("-HConnection: close",), {}),
            ("TLS clients", tls, (), {"scheme": "https"}),
            ("1 MB answers", {}, (), {"path": "/large"}),
        ):
            products = {(title, name): Apache(OURS, is_async=name == ON, **settings) for name in (OFF, ON)}
            off, on = bench.interleave(
                products, lambda product, _: _measure_rate(product, seconds, *options, **target)
            ).values()
            ratios = report.judged(report.ratios(on, off, "rate"), report.Target(0.9, at_least=True))
            rows.append([title, report.median(off, "rate"), report.median(on, "rate"), *ratios])
    report.heading(
        "Other clients with async=On",
        f"Requests a second from wrk with {WRK_CONNECTIONS} connections for {seconds} s, with 4 members.",
    )
    report.table(["Clients", "async=Off", "async=On", "Ratio", "Target", "Met"], rows)


def _measure_concurrent(product, seconds):
    with Pool([Member(1000, slots=CONCURRENT)] * 4) as pool, product.running(pool.members) as server:
        return {"rate": wrk(server.port, seconds, f"-c{CONCURRENT}", "--timeout=30s")[1]}


def concurrent(bench):
    seconds = bench.duration or 10
    results = bench.interleave(bench.chosen(HOLDERS), lambda product, _: _measure_concurrent(product, seconds))
    report.heading(
        f"{CONCURRENT:,} requests at once",
        f"""wrk with {CONCURRENT:,} connections for {seconds} s, to 4 members that take 1 s. httpd has 2 children of 32
        threads.""",
    )
    report.medians(results, {"Requests a second": "rate"})
    ratios = report.ratios(results.get(ON), results.get("nginx"), "rate")
    report.comparisons([(f"throughput, {ON} / nginx", ratios, report.Target(0.9, at_least=True))])
