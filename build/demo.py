"""The demo's httpd, backends and traffic. Run it through build/demo."""
from __future__ import annotations

import argparse
import contextlib
import http.client
import http.server
import math
import os
import pathlib
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

HOST = "127.0.0.1"
ROOT = pathlib.Path(__file__).resolve().parents[1]
TRANSPORTS = {
    "http": ["proxy_http"],
    "https": ["proxy_http", "ssl"],
    "ws": ["proxy_http"],
    "wss": ["proxy_http", "ssl"],
    "h2c": ["http2", "proxy_http2"],
    "h2": ["http2", "proxy_http2", "ssl"],
    "ajp": ["proxy_ajp"],
    "fcgi": ["proxy_fcgi"],
    "scgi": ["proxy_scgi"],
    "uwsgi": ["proxy_uwsgi"],
}
MEMBER_URL = re.compile(r"(?:unix:/[\w./+-]+\|)?(\w+)://[\w.:\[\]-]+(?:/[\w./~%+-]*)?", re.ASCII)
REQUESTS_PER_SECOND = 60
SENDERS = 16
FLAP_PERIOD = 60
TRAFFIC_SECONDS = 3600


def start_backend(name: str, delay: float, is_failing: Callable[[], bool] = lambda: False) -> str:
    """Returns the URL of a backend that answers with its name after about `delay` seconds."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(delay * random.lognormvariate(0, 0.25))
            body = f"Hello from member {name}.\n".encode()
            self.send_response(503 if is_failing() else 200)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with contextlib.suppress(OSError):
                super().handle()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = http.server.ThreadingHTTPServer((HOST, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{HOST}:{server.server_port}"


def start_members() -> dict[str, list[str]]:
    """Each balancer's BalancerMember lines: one with trouble to look at, and one without."""
    started = time.monotonic()

    def is_flapping() -> bool:
        return (time.monotonic() - started) % FLAP_PERIOD > FLAP_PERIOD * 2 / 3

    return {
        "demo": [
            *(f'"{start_backend(name, 0.02)}" route={name} loadfactor=2' for name in "abc"),
            f'"{start_backend("slow", 0.25)}" route=slow maxbusy=4',
            f'"{start_backend("flapping", 0.02, is_flapping)}" route=flapping retry=4 slowstart=8s',
        ],
        "images": [f'"{start_backend(name, 0.004)}" route={name}' for name in "xy"],
    }


def send_traffic(port: int, senders: int) -> None:
    deadline = time.monotonic() + TRAFFIC_SECONDS
    while time.monotonic() < deadline:
        swell = 1 + 0.4 * math.sin(time.monotonic() / 25)
        time.sleep(random.uniform(0.5, 1.5) * senders / (REQUESTS_PER_SECOND * swell))
        connection = http.client.HTTPConnection(HOST, port, timeout=10)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", random.choice(["/", "/", "/", "/images/"]))
            connection.getresponse().read()


def member_url(text: str) -> str:
    match = MEMBER_URL.fullmatch(text)
    if not match or match[1] not in TRANSPORTS:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a backend's URL such as http://127.0.0.1:3000. The schemes are {', '.join(TRANSPORTS)}."
        )
    return text.rstrip("/")


def choose_port(wanted: int | None) -> int:
    for port in [8080, 0] if wanted is None else [wanted]:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    sys.exit(f"Port {wanted} cannot be used. Choose another.")


def configuration(options: argparse.Namespace, balancers: dict[str, list[str]], directory: str, port: int) -> str:
    schemes = [url.rpartition("|")[2].partition(":")[0] for url in options.urls]
    transports = dict.fromkeys(name for scheme in ["http", *schemes] for name in TRANSPORTS[scheme])
    built_in = subprocess.check_output([options.httpd, "-l"], text=True)
    lines = [
        f'LoadModule {name}_module "{options.modules}/mod_{name}.so"'
        for name in ["mpm_event", "unixd", "authz_core", "proxy", *transports]
        if f"mod_{name}.c" not in built_in
    ]
    lines += [
        f'LoadModule ballast_module "{ROOT}/out/mod_ballast.so"',
        f'ServerRoot "{directory}"',
        f'DefaultRuntimeDir "{directory}"',
        f'DocumentRoot "{directory}"',
        f"ServerName {HOST}",
        f"Listen {HOST}:{port}",
        "PidFile httpd.pid",
        "ErrorLog error.log",
        "AsyncRequestWorkerFactor 100",
        "BallastSet async=On",
        *(["User nobody", "Group nogroup"] if os.geteuid() == 0 else []),
        *(["SSLProxyEngine On"] if "ssl" in transports else []),
        '<Location "/balancer-manager">',
        "    SetHandler balancer-manager",
        "</Location>",
        'ProxyPass "/balancer-manager" !',
    ]
    # The first ProxyPass that matches wins, so "/" must come last.
    for name, members in reversed(balancers.items()):
        path = "/" if name == "demo" else f"/{name}/"
        lines += [f'<Proxy "balancer://{name}">', *(f"    BalancerMember {member}" for member in members), "</Proxy>"]
        lines += [f'{directive} "{path}" "balancer://{name}/"' for directive in ("ProxyPass", "ProxyPassReverse")]
    return "\n".join(lines) + "\n"


def route_name(index: int) -> str:
    return chr(ord("a") + index) if index < 26 else f"m{index}"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def running(command: list[str], port: int, log: pathlib.Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a server, and waits until it listens."""
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        while process.poll() is None and not is_listening(port):
            time.sleep(0.05)
        if process.poll() is not None:
            sys.exit(f"{command[0]} did not start.\n{log.read_text()}")
        yield process
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        process.terminate()
        process.wait()


def start_etcd(stack: contextlib.ExitStack, directory: pathlib.Path) -> str:
    port = choose_port(0)
    clients, peers = f"http://{HOST}:{port}", f"http://{HOST}:{choose_port(0)}"
    command = ["etcd", f"--data-dir={directory}/etcd", f"--initial-cluster=default={peers}"]
    command += [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    command += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    etcd = stack.enter_context(running(command, port, directory / "etcd.log"))
    print(f"etcd:     {clients}, process {etcd.pid}")
    return clients


def run(options: argparse.Namespace, stack: contextlib.ExitStack, directory: pathlib.Path) -> None:
    own = [f'"{url}" route={route_name(index)}' for index, url in enumerate(options.urls)]
    balancers = {"demo": own} if own else start_members()
    etcd = start_etcd(stack, directory) if options.fleet else ""
    names = ["one", "two"] if etcd else ["httpd"]
    servers: dict[pathlib.Path, subprocess.Popen[bytes]] = {}
    for name in names:
        port = choose_port(0 if servers else options.port)
        conf, log = directory / name / "httpd.conf", directory / name / "error.log"
        conf.parent.mkdir(0o755)
        fleet = f"BallastFleet {etcd} name=demo server={name}\n" if etcd else ""
        conf.write_text(configuration(options, balancers, str(conf.parent), port) + fleet)
        servers[log] = stack.enter_context(running([options.httpd, "-f", str(conf), "-DFOREGROUND"], port, log))
        site = f"http://{HOST}:{port}/"
        print(f"Site:     {site}\nManager:  {site}balancer-manager\nFiles:    {conf}, {log}")
        for _ in range(0 if options.urls else SENDERS // len(names)):
            threading.Thread(target=send_traffic, args=(port, SENDERS), daemon=True).start()
    print("Press Ctrl-C to stop.", flush=True)
    while not (stopped := [log for log, httpd in servers.items() if httpd.poll() is not None]):
        time.sleep(0.2)
    sys.exit(f"httpd has stopped.\n{stopped[0].read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="build/demo", description="Runs mod_ballast on loopback until Ctrl-C.")
    parser.add_argument("--httpd", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--modules", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help="by default 8080, or any free one if that is taken")
    parser.add_argument("--fleet", action="store_true", help="two servers that share their edits through an etcd")
    parser.add_argument(
        "urls", metavar="URL", nargs="*", type=member_url, help="your own backends; they get no traffic but yours"
    )
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        directory = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ballast-demo-")))
        directory.chmod(0o755)
        run(options, stack, directory)


if __name__ == "__main__":
    main()
