"""Drives the backend, the load generator and wrk."""
import contextlib
import dataclasses
import json
import re
import subprocess

from rig.httpd import OUT
from rig.net import HOST, free_port
from rig.programs import find

BUILT = OUT / "bench"
WRK_CONNECTIONS = 32

# Every pool uses the same ports, or a few rounds with thousands of members would use them all up.
_ports = []


class Spoiled(Exception):
    """A run went wrong, so that its figures would mislead."""


@dataclasses.dataclass(frozen=True)
class Member:
    """`change` is (seconds after the pool's first request, one of "100ms", "503", "reset", "hang" and "close")."""

    ms: float = 0
    slots: int = 1000
    shape: str = "fixed"
    change: tuple = ()
    port: int = 0

    @property
    def name(self):
        return f"m{self.port}"

    @property
    def url(self):
        """Every port has five digits, so no URL starts with another, which mod_proxy would take for the same."""
        return f"http://{HOST}:{self.port}"

    @property
    def argument(self):
        return ":".join(map(str, (self.port, self.slots, self.shape, self.ms, *self.change)))


class Pool:
    """The backend, for a `with` block. Pools that run together need different numbers."""

    def __init__(self, members, seed=1, number=0):
        first = number * len(members)
        _ports.extend(free_port() for _ in range(first + len(members) - len(_ports)))
        self.members = [dataclasses.replace(member, port=port) for member, port in zip(members, _ports[first:])]
        self._command = [BUILT / "backend", HOST, str(seed), "1800", *(member.argument for member in self.members)]

    def __enter__(self):
        self.process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if self.process.stdout.readline() != "ready\n":
            self.process.communicate()
            raise Spoiled("the backend did not start")
        return self

    def __exit__(self, kind, *_):
        output, _ = self.process.communicate(timeout=30)
        if kind:
            return
        if self.process.returncode:
            raise Spoiled("the backend died")
        seen = json.loads(output)
        self.requests = [member["requests"] for member in seen]
        self.connections = sum(member["connections"] for member in seen)


@contextlib.contextmanager
def loading(port, seed, rate, seconds, warmup=0, patience=10, connections=2000, dear_share=0, dear_cost=1):
    """Starts an open-loop load, and yields a function that waits for its result."""
    arguments = (HOST, port, seed, rate, warmup, seconds, patience, connections, dear_share, dear_cost)

    def result():
        output, _ = process.communicate(timeout=warmup + seconds + patience + 30)
        if process.returncode:
            raise Spoiled("the load generator died")
        return json.loads(output)

    with subprocess.Popen([BUILT / "load", *map(str, arguments)], stdout=subprocess.PIPE) as process:
        try:
            yield result
        finally:
            process.kill()


def load(*args, **options):
    with loading(*args, **options) as result:
        return result()


def flawless(result):
    """The result of a load in which no request may fail."""
    if result["failed"]:
        kinds = ", ".join(f"{kind} {result[kind]}" for kind in ("bad_status", "broken", "unanswered") if result[kind])
        raise Spoiled(f"{result['failed']} of {result['requests']} requests failed ({kinds})")
    if result["ran_out"]:
        raise Spoiled("the load generator ran out of connections")
    return result


def wrk(port, seconds, *options, scheme="http", path="/"):
    """Returns the number of requests and their rate. None may fail."""
    command = [find("wrk"), "-t1", f"-c{WRK_CONNECTIONS}", f"-d{seconds}s", *options, f"{scheme}://{HOST}:{port}{path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    errors = re.findall(r"(?:Socket errors|Non-2xx).*", done.stdout)
    count = re.search(r"([1-9]\d*) requests in", done.stdout)
    if errors or not count:
        raise Spoiled(f"wrk: {'; '.join(errors) or done.stderr.strip() or 'no request was answered'}")
    return int(count[1]), float(re.search(r"Requests/sec:\s*([\d.]+)", done.stdout)[1])
