"""PHP run by BallastSpawn, by php-fpm behind stock, and by lighttpd."""
import contextlib
import socket
import statistics
import subprocess
import time

from bench import report
from bench.products import OURS, scratch_directory, threaded
from bench.tools import WRK_CONNECTIONS, Spoiled, wrk
from rig import net
from rig.httpd import Httpd, balancer
from rig.net import HOST, free_port, wait_for
from rig.programs import Program, find, php_fpm

PROCESSES = 4
STARTS = 7
NEVER_EXITS = f"{OURS}, PHP_FCGI_MAX_REQUESTS=0"
FORKS = f"{OURS}, PHP_FCGI_CHILDREN={PROCESSES}"
STOCK = "stock, php-fpm"


@contextlib.contextmanager
def _stopping(thing):
    try:
        yield thing
    finally:
        thing.stop()


def _httpd(site, pool, stock=False):
    conf = f'{pool}\nProxyPass "/" "balancer://app{site}/index.php/"\nKeepAliveTimeout 60'
    return _stopping(Httpd(site / "httpd", conf, stock=stock, modules=["proxy_fcgi"], sizing=threaded(2, 64)))


def _pool(keys):
    return f'<Proxy "balancer://app">\nBallastSpawn "{find("php-cgi")} -n" scheme=fcgi {keys}\n</Proxy>'


@contextlib.contextmanager
def _ours(site, keys="", count=PROCESSES):
    with _httpd(site, _pool(f"minprocs={count} maxprocs={count} {keys}")) as server:
        server.start()
        wait_for(lambda: len(server.balancer()["members"]) == count, "the processes to start")
        yield server


@contextlib.contextmanager
def _stock(site):
    with _stopping(php_fpm(site, "fpm", on_socket=True, children=PROCESSES)) as fpm:
        with _httpd(site, balancer([fpm.wait()], path=None), stock=True) as server:
            yield server.start()


@contextlib.contextmanager
def _lighttpd(site):
    port, program = free_port(), find("lighttpd")
    (site / "lighttpd.conf").write_text(
        f"""
server.bind = "{HOST}"
server.port = {port}
server.document-root = "{site}"
server.max-keep-alive-requests = 65535
server.modules = ("mod_indexfile", "mod_fastcgi")
index-file.names = ("index.php")
fastcgi.server = (".php" => (("bin-path" => "{find("php-cgi")} -n", "socket" => "{site}/php.socket",
    "max-procs" => 1, "bin-environment" => ("PHP_FCGI_CHILDREN" => "{PROCESSES}", "PHP_FCGI_MAX_REQUESTS" => "0"))))
"""
    )
    command = [program, "-D", "-m", program.parents[1] / "lib/lighttpd", "-f", site / "lighttpd.conf"]
    with _stopping(Program("lighttpd", command, site / "lighttpd.log", port, start_new_session=True)) as server:
        yield server.wait()


PRODUCTS = {
    STOCK: _stock,
    "lighttpd": _lighttpd,
    OURS: _ours,
    NEVER_EXITS: lambda site: _ours(site, "env=PHP_FCGI_MAX_REQUESTS=0"),
    FORKS: lambda site: _ours(
        site, f"env=PHP_FCGI_MAX_REQUESTS=0 env=PHP_FCGI_CHILDREN={PROCESSES}\nBallastSet maxbusy=0", count=1
    ),
}


@contextlib.contextmanager
def _site():
    with scratch_directory() as site:
        (site / "index.php").write_text('<?php echo "ok";')
        yield site


def _timed_get(port):
    began = time.perf_counter()
    response = net.request(port, "GET", "/")
    if response.text != "ok":
        raise Spoiled(f"the script did not run: {response}")
    return (time.perf_counter() - began) * 1000


def _throughput(product, seconds):
    with _site() as site, product(site) as server:
        _timed_get(server.port)
        wrk(server.port, 1)
        return {"rate": wrk(server.port, seconds)[1]}


def _own_start(site):
    """Until php-cgi accepts a connection that is waiting for it."""
    path = site / "own.socket"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(str(path))
        listener.listen()
        client.settimeout(30)
        client.connect(str(path))
        client.shutdown(socket.SHUT_WR)
        began = time.perf_counter()
        with subprocess.Popen([find("php-cgi"), "-n"], stdin=listener, env={}) as process:
            try:
                client.recv(1)
                return (time.perf_counter() - began) * 1000
            finally:
                process.kill()


def _from_zero(*_):
    own, first = [], []
    with _site() as site, _httpd(site, _pool("minprocs=0 idle=100ms")) as server:
        server.start()
        for _ in range(STARTS):
            wait_for(lambda: not list(server.directory.glob("ballast-*")), "the process to stop")
            own.append(_own_start(site))
            first.append(_timed_get(server.port))
    return {"own": statistics.median(own), "first": statistics.median(first)}


def run(bench):
    seconds = bench.duration or 3
    results = bench.interleave(bench.chosen(PRODUCTS), lambda product, _: _throughput(product, seconds))
    zero = bench.interleave({OURS: None}, _from_zero)[OURS]
    report.heading(
        "Spawned PHP",
        f"""{PROCESSES} PHP processes with no php.ini run a script that prints 2 bytes; wrk with {WRK_CONNECTIONS}
        connections for {seconds} s, after 1 s of warm-up. php-cgi exits every 500 requests in the row "{OURS}"; in the
        others no process exits. With PHP_FCGI_CHILDREN one member forks them and has `maxbusy=0`, so requests wait in
        its socket's backlog, as under php-fpm and lighttpd.
        The first request is the median of {STARTS} with `minprocs=0`, and php-cgi's own
        start-up lasts until it accepts a connection.""",
    )
    report.medians(results, {"Requests a second": "rate"})
    report.medians({OURS: zero}, {"First request from zero, ms": "first", "php-cgi's own start-up, ms": "own"})
    goals = {STOCK: report.Target(0.9, at_least=True), "lighttpd": None}
    start = [] if zero.problems else [figures["first"] / figures["own"] for figures in zero.rounds]
    report.comparisons(
        [
            (f"throughput, {ours} / {peer}", report.ratios(results.get(ours), results.get(peer), "rate"), goal)
            for ours in (OURS, NEVER_EXITS, FORKS)
            for peer, goal in goals.items()
        ]
        + [("first request / own start-up", start, report.Target(2))]
    )
