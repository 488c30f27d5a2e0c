"""Loopback addresses, an HTTP client, and waiting for conditions."""
import concurrent.futures
import http.client
import itertools
import json
import os
import socket
import ssl
import threading
import time

# An address of this process's own, so that parallel runs never compete for a port.
_pid = os.getpid()
HOST = f"127.{1 + (_pid >> 15)}.{_pid >> 7 & 255}.{1 + (_pid & 127)}"
_ports = itertools.count(10100)  # above those that browsers refuse


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def free_port(host=HOST):
    for port in _ports:
        with socket.socket(family_of(host)) as probe:
            try:
                probe.bind((host, port))
                return port
            except OSError:
                continue


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_for(condition, what="", timeout=20):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.02)
    return result


class Response:
    def __init__(self, raw):
        self.status = raw.status
        self.headers = raw.headers
        self.body = raw.read()
        self.text = self.body.decode(errors="replace")
        self.member = raw.headers.get("X-Member")

    def json(self):
        return json.loads(self.body)

    def __repr__(self):
        return f"<{self.status} from {self.member}: {self.text[:400]!r}>"


def connect(port, tls=False, source=None, timeout=30):
    options = {"timeout": timeout, "source_address": (source, 0) if source else None}
    if tls:
        return http.client.HTTPSConnection(HOST, port, context=ssl._create_unverified_context(), **options)
    return http.client.HTTPConnection(HOST, port, **options)


def send(connection, method, path, body=None, headers=None):
    connection.request(method, path, body, headers or {})
    return Response(connection.getresponse())


def request(port, method, path, body=None, headers=None, **options):
    connection = connect(port, **options)
    try:
        return send(connection, method, path, body, headers)
    finally:
        connection.close()


def read_raw(sock, method="GET"):
    raw = http.client.HTTPResponse(sock, method=method)
    raw.begin()
    return Response(raw)


def later(function, *args, **options):
    """Calls the function in a thread of its own, and returns a future."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args, **options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Load:
    """Calls `once` from several threads for as long as the `with` block lasts, within bounds."""

    def __init__(self, once, threads=4, most=200000, seconds=180, pause=0.002):
        self.results = []
        self._ending = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(once, most // threads, seconds, pause), daemon=True)
            for _ in range(threads)
        ]

    def _run(self, once, most, seconds, pause):
        deadline = time.monotonic() + seconds
        for _ in range(most):
            if self._ending.wait(pause) or time.monotonic() > deadline:
                return
            try:
                self.results.append(once())
            except (OSError, http.client.HTTPException) as error:
                self.results.append(error)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.more(len(self._threads))
        return self

    def __exit__(self, *_):
        self._ending.set()
        for thread in self._threads:
            thread.join()

    def more(self, count):
        """Waits until `count` further calls have ended."""
        goal = len(self.results) + count
        wait_for(lambda: len(self.results) >= goal, f"{count} more requests", timeout=60)

    @property
    def failures(self):
        return [result for result in self.results if getattr(result, "status", None) != 200]
