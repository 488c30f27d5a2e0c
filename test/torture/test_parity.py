"""Random histories of faults, suffered by mod_proxy_balancer and mod_ballast side by side.

Both servers have the same configuration and the same members, and their clients ask for the same things at the same
times. BALLAST_PARITY_HISTORIES and BALLAST_PARITY_SEED give the long form.
"""
import collections
import contextlib
import dataclasses
import http.client
import os
import random
import socket
import time

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import balancer
from rig.net import later
from rig.programs import server_tls

FIRST_SEED = int(os.environ.get("BALLAST_PARITY_SEED", 0))
HISTORIES = int(os.environ.get("BALLAST_PARITY_HISTORIES", 7))
SECONDS = 10 if "BALLAST_PARITY_HISTORIES" in os.environ else 6
CLIENTS = 6
PACE = 0.05
MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "ssl"]
TLS = "SSLProxyEngine On\nSSLProxyCheckPeerName Off\nSSLProxyCheckPeerCN Off\n"
FAULTS = ["restart", "idle close", "reset", "slow", "too slow", "no DNS"]


@dataclasses.dataclass
class Site:
    protocol: str
    sessions: bool
    keep_alive: bool
    members: int
    parameters: str
    lbmethod: str

    @classmethod
    def draw(cls, seed, chance):
        """Any few seeds in a row cover the main choices."""
        return cls(
            protocol=["http", "https", "http", "ajp", "https", "fcgi", "h2c"][seed % 7],
            sessions=seed % 2 == 0,
            keep_alive=seed % 3 != 0,
            members=chance.randint(2, 4),
            parameters=chance.choice(["", "", "retry=1", "retry=0"]),
            lbmethod=chance.choice(["byrequests", "bybusyness"]),
        )


def draw_history(chance, count):
    """(from, until, fault, members). One member has one fault at a time; now and then all have it together."""
    history, free = [], [0.5] * count
    while min(free) < SECONDS - 1:
        first = free.index(min(free))
        struck = list(range(count)) if chance.random() < 0.12 else [first]
        start = max(free[index] for index in struck) + chance.uniform(0, count)
        end = min(start + chance.uniform(0.2, 2), SECONDS)
        if start < end:
            history.append((round(start, 2), round(end, 2), chance.choice(FAULTS), struck))
        for index in struck:
            free[index] = max(start, end) + 0.3
    return history


def begin(fault, member, faults):
    if fault == "restart":
        member.stop()
    elif fault == "idle close":
        member.closes_reused_connections()
    elif fault == "reset":
        member.resets()
    elif fault == "no DNS":
        faults.break_dns()
        for connection in list(member.connections) * (not member.active):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
    else:
        member.answers(delay=0.3 if fault == "slow" else 1.5)


def play(history, members, faults, start):
    steps = [(entry[turn], turn, entry[2], index) for entry in history for turn in (0, 1) for index in entry[3]]
    for when, is_end, fault, index in sorted(steps):
        time.sleep(max(0, start + when - time.monotonic()))
        if not is_end:
            begin(fault, members[index], faults)
        elif fault == "restart":
            members[index].start()
        elif fault == "no DNS":
            for member in members:
                faults.resolve(f"{member.name}.test", member.host)
        else:
            members[index].recovers()


class Client:
    """Behaves as a browser does: its session is with whoever answered last, and it repeats a GET, once, if a kept-alive
    connection closes without an answer."""

    def __init__(self, server, site):
        self.site, self.route = site, None
        self.connection = net.connect(server.port)

    def ask(self, method):
        reused = self.connection.sock is not None
        headers = {"Cookie": f"ID=x.{self.route}"} if self.site.sessions and self.route else {}
        try:
            response = net.send(self.connection, method, "/", b"x" if method == "POST" else None, headers)
        except (OSError, http.client.HTTPException):
            self.connection.close()
            return reused and method == "GET" and self.ask(method)
        if not self.site.keep_alive:
            self.connection.close()
        self.route = response.member or self.route
        return response.status == 200

    def run(self, seed, start):
        """A request whose time has passed while the last one took long is not sent."""
        chance, tally = random.Random(seed), collections.Counter()
        with contextlib.closing(self.connection):
            for step in range(int(SECONDS / PACE)):
                method = "POST" if chance.random() < 0.2 else "GET"
                early = start + (step + chance.random()) * PACE - time.monotonic()
                if early > -PACE:
                    time.sleep(max(0, early))
                    tally.update(sent=1, failed=not self.ask(method))
        return tally


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + HISTORIES))
def test_clients_see_no_more_errors_than_with_mod_proxy_balancer(configured, keep, faults, directory, seed):
    chance = random.Random(seed)
    site = Site.draw(seed, chance)
    history = draw_history(chance, site.members)
    options = {"tls": server_tls(directory)} if site.protocol == "https" else {"protocol": site.protocol}
    members = [faults.name(keep(Backend(name, **options))) for name in "abcd"[: site.members]]
    lines = [(member, f"timeout=1 {site.parameters}") for member in members]
    conf = TLS + balancer(lines, f"stickysession=ID lbmethod={site.lbmethod}")
    servers = [faults.start(configured(conf, stock=stock, modules=MODULES)) for stock in (True, False)]
    servers[1].expect_log(r"\[(proxy|ssl)\w*:(error|warn)\]", 'to "(down|ejected)"', "request refused", "MaxRequestW")

    start = time.monotonic()
    runs = [[later(Client(server, site).run, f"{seed} {n}", start) for n in range(CLIENTS)] for server in servers]
    play(history, members, faults, start)
    stock, ours = (sum((run.result() for run in clients), collections.Counter()) for clients in runs)
    print(f"failed: stock {stock['failed']} of {stock['sent']}, ours {ours['failed']} of {ours['sent']}; {site}")

    # The two do not send a request to the same member, so luck gets a margin.
    assert ours["sent"] > CLIENTS * SECONDS and history
    assert ours["failed"] <= 1.25 * stock["failed"] + CLIENTS + 2 * len(history), history
