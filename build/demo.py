"""The demo's httpd, backends and traffic. Run it through build/demo."""
import argparse
import contextlib
import http.client
import http.server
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
from typing import Any

HOST = "127.0.0.1"
ROOT = pathlib.Path(__file__).resolve().parents[1]
TRANSPORTS = {
    "http": ["proxy_http"], "https": ["proxy_http", "ssl"], "ws": ["proxy_http"], "wss": ["proxy_http", "ssl"],
    "h2c": ["http2", "proxy_http2"], "h2": ["http2", "proxy_http2", "ssl"],
    "ajp": ["proxy_ajp"], "fcgi": ["proxy_fcgi"], "scgi": ["proxy_scgi"], "uwsgi": ["proxy_uwsgi"],
}
MEMBER_URL = re.compile(r"(?:unix:/[\w./+-]+\|)?(\w+)://[\w.:\[\]-]+(?:/[\w./~%+-]*)?", re.ASCII)
REQUESTS_PER_SECOND = 20
TRAFFIC_SECONDS = 3600


def start_backend(name: str, delay: float) -> str:
    """Returns the URL of a backend that answers with its name after about `delay` seconds."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(random.expovariate(1 / delay))
            body = f"Hello from member {name}.\n".encode()
            self.send_response(200)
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


def send_traffic(port: int, senders: int) -> None:
    deadline = time.monotonic() + TRAFFIC_SECONDS
    while time.monotonic() < deadline:
        time.sleep(random.expovariate(REQUESTS_PER_SECOND / senders))
        with contextlib.suppress(OSError, http.client.HTTPException), \
                contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", "/")
            connection.getresponse().read()


def member_url(text: str) -> str:
    match = MEMBER_URL.fullmatch(text)
    if not match or match[1] not in TRANSPORTS:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a backend's URL such as http://127.0.0.1:3000. The schemes are {', '.join(TRANSPORTS)}.")
    return text.rstrip("/")


def choose_port(wanted: int | None) -> int:
    for port in [8080, 0] if wanted is None else [wanted]:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    sys.exit(f"Port {wanted} cannot be used. Choose another.")


def configuration(options: argparse.Namespace, urls: list[str], directory: str, port: int) -> str:
    schemes = [url.rpartition("|")[2].partition(":")[0] for url in urls]
    transports = dict.fromkeys(name for scheme in ["http", *schemes] for name in TRANSPORTS[scheme])
    built_in = subprocess.check_output([options.httpd, "-l"], text=True)
    lines = [f'LoadModule {name}_module "{options.modules}/mod_{name}.so"'
             for name in ["mpm_event", "unixd", "authz_core", "proxy", *transports] if f"mod_{name}.c" not in built_in]
    lines += [
        f'LoadModule ballast_module "{ROOT}/out/mod_ballast.so"',
        f'ServerRoot "{directory}"', f'DefaultRuntimeDir "{directory}"', f'DocumentRoot "{directory}"',
        f"ServerName {HOST}", f"Listen {HOST}:{port}", "PidFile httpd.pid", "ErrorLog error.log",
        *(["User nobody", "Group nogroup"] if os.geteuid() == 0 else []),
        *(["SSLProxyEngine On"] if "ssl" in transports else []),
        '<Proxy "balancer://demo">',
        *(f'    BalancerMember "{url}" route={route_name(index)}' for index, url in enumerate(urls)),
        "</Proxy>",
        '<Location "/balancer-manager">', "    SetHandler balancer-manager", "</Location>",
        'ProxyPass "/balancer-manager" !', 'ProxyPass "/" "balancer://demo/"', 'ProxyPassReverse "/" "balancer://demo/"',
    ]
    return "\n".join(lines) + "\n"


def route_name(index: int) -> str:
    return chr(ord("a") + index) if index < 26 else f"m{index}"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def run(options: argparse.Namespace, directory: str) -> None:
    port = choose_port(options.port)
    urls = options.urls or [start_backend(name, 0.01) for name in "abc"]
    conf = pathlib.Path(directory, "httpd.conf")
    log = pathlib.Path(directory, "error.log")
    conf.write_text(configuration(options, urls, directory, port))
    httpd = subprocess.Popen([options.httpd, "-f", conf, "-DFOREGROUND"], start_new_session=True)
    try:
        while httpd.poll() is None and not is_listening(port):
            time.sleep(0.05)
        if httpd.poll() is None:
            print(f"Site:     http://{HOST}:{port}/\nManager:  http://{HOST}:{port}/balancer-manager\n"
                  f"Files:    {conf}, {log}\nPress Ctrl-C to stop.", flush=True)
        senders = 0 if options.urls else 8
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
    parser.add_argument("urls", metavar="URL", nargs="*", type=member_url, help="your own backends; they get no traffic but yours")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="ballast-demo-") as directory:
        os.chmod(directory, 0o755)
        run(options, directory)


if __name__ == "__main__":
    main()
