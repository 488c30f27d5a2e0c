"""The demo's httpd, backends and traffic. Run it through build/demo."""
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
from collections.abc import Callable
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


def run(options: argparse.Namespace, directory: str) -> None:
    port = choose_port(options.port)
    own = [f'"{url}" route={route_name(index)}' for index, url in enumerate(options.urls)]
    balancers = {"demo": own} if own else start_members()
    conf = pathlib.Path(directory, "httpd.conf")
    log = pathlib.Path(directory, "error.log")
    conf.write_text(configuration(options, balancers, directory, port))
    httpd = subprocess.Popen([options.httpd, "-f", conf, "-DFOREGROUND"], start_new_session=True)
    try:
        while httpd.poll() is None and not is_listening(port):
            time.sleep(0.05)
        if httpd.poll() is None:
            print(
                f"Site:     http://{HOST}:{port}/\nManager:  http://{HOST}:{port}/balancer-manager\n"
                f"Files:    {conf}, {log}\nPress Ctrl-C to stop.",
                flush=True,
            )
        senders = 0 if options.urls else 16
        for _ in range(senders):
            threading.Thread(target=send_traffic, args=(port, senders), daemon=True).start()
        httpd.wait()
        sys.exit(f"httpd has stopped.\n{log.read_text() if log.exists() else ''}")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        httpd.terminate()
        httpd.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="build/demo", description="Runs mod_ballast on loopback until Ctrl-C.")
    parser.add_argument("--httpd", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--modules", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help="by default 8080, or any free one if that is taken")
    parser.add_argument(
        "urls", metavar="URL", nargs="*", type=member_url, help="your own backends; they get no traffic but yours"
    )
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="ballast-demo-") as directory:
        os.chmod(directory, 0o755)
        run(options, directory)


if __name__ == "__main__":
    main()
