"""Requests and answers whose every byte can be checked, and the judging of what became of them."""
import collections
import dataclasses
import http.client
import itertools
import random
import time

from rig import net
from rig.backend import Backend
from rig.protocols import Reply, Reset

LARGEST_BODY = 60000  # within replaylimit
LARGEST_POST = 200000
TIMEOUT = 1  # for a member, which on a busy machine may stall that long unasked

# Only a request's first member stalls so, which lets hedges win whatever the misfortunes are.
STALL, STALLS_ONE_IN = 0.1, 11


def payload(key, largest):
    """The same bytes for the same key, mostly few."""
    chance = random.Random(key)
    return chance.randbytes(int(largest * chance.random() ** 4) + 1)


def question(ident, method):
    return None if method == "GET" else payload(f"q{ident}", LARGEST_POST if method == "POST" else LARGEST_BODY)


def answer(ident):
    return payload(f"a{ident}", LARGEST_BODY)


class Member(Backend):
    """Has at most one `fault` at a time, and notes what it receives in the ledger."""

    def __init__(self, name, protocol, ledger):
        super().__init__(name, protocol)
        self.requests = collections.deque(maxlen=0)
        self.ledger = ledger
        self.fault = None
        self.behaviour = self._behave

    def _behave(self, request):
        ident, fault = int(request.query["id"]), self.fault
        self.ledger.received[ident].append(self.name)
        if request.body != (question(ident, request.method) or b"") or self.name[0] not in request.query["for"]:
            self.ledger.garbled.append((ident, self.name))
        time.sleep(ident % 4 / 500)
        if ident % STALLS_ONE_IN == 0 and len(self.ledger.received[ident]) == 1:
            time.sleep(STALL)
        while fault == "hangs" and self.fault == fault:
            time.sleep(0.01)
        if fault == "resets":
            raise Reset
        if fault == "refuses":
            return Reply(503, b"busy")
        if self.fault != "dies":
            self.ledger.answering[ident] = self.name
        if fault == "cuts":
            return Reply(200, answer(ident)[:-1], cut_short=lambda: None)
        return Reply(200, answer(ident))

    def suffer(self, fault):
        self.fault = fault
        if fault == "dies":
            self.stop()

    def stop(self):
        self.fault = "dies"
        super().stop()

    def recover(self):
        fault, self.fault = self.fault, None
        if fault == "dies":
            self.start()


@dataclasses.dataclass
class Exchange:
    ident: int
    method: str
    began: float
    ended: float = 0
    port: int = 0
    status: int = 0
    member: str = ""
    attempts: int = 0
    reason: str = ""
    error: str = ""
    is_right: bool = False


class Ledger:
    def __init__(self, port, balancers, hedges=False):
        self._port, self._balancers, self.hedges = port, balancers, hedges
        self._idents = itertools.count()
        self.received = collections.defaultdict(list)
        self.answering = {}  # the last member that began a good answer
        self.garbled = []
        self.killed = collections.defaultdict(list)  # client port: when its child was killed
        self.faults = collections.defaultdict(list)  # member: [fault, from, until]

    def exchange(self):
        ident = next(self._idents)
        chance = random.Random(ident)
        method, name = chance.choice(["GET", "GET", "PUT", "POST"]), chance.choice(self._balancers)
        result = Exchange(ident, method, time.monotonic())
        body = question(ident, method)
        connection = net.connect(self._port, timeout=60)
        try:
            connection.connect()
            result.port = connection.sock.getsockname()[1]
            try:
                connection.request(method, f"/{name}/?id={ident}&for={name[0]}", body)
            except (BrokenPipeError, ConnectionResetError):
                pass  # an early answer may be waiting
            response = connection.getresponse()
            result.status, result.member = response.status, response.headers.get("X-Member", "")
            result.attempts, result.reason = int(response.headers["X-Attempts"]), response.headers["X-Reason"]
            result.is_right = response.read() == answer(ident)
        except (OSError, http.client.HTTPException) as error:
            result.error = repr(error)
        finally:
            connection.close()
        result.ended = time.monotonic()
        return result

    def _suffered(self, member, faults, exchange):
        return any(
            fault in faults and start <= exchange.ended and exchange.began <= end + 1
            for fault, start, end in self.faults[member]
        )

    def verdict(self, exchange):
        """What became of it. Only the words in capitals are failures of the balancer."""
        receivers = self.received.get(exchange.ident, [])
        if exchange.method == "POST" and len(receivers) > 1:
            return "POST RUN TWICE"
        most = 2 + (self.hedges and exchange.method == "GET")
        # A reused connection that a dying member closes is no retry.
        if len({member for member in receivers if not self._suffered(member, ("dies",), exchange)}) > most:
            return "RETRIED BEYOND RETRYMAX"
        if exchange.status == 200 and not exchange.error:
            return (
                ("served" if exchange.attempts == 1 else "served by a further member")
                if exchange.is_right
                else "WRONG BODY"
            )
        if exchange.error and any(
            exchange.began <= end and start <= exchange.ended for start, end in self.killed[exchange.port]
        ):
            return "lost with a killed child"
        answerer = exchange.member if exchange.status == 200 else self.answering.get(exchange.ident)
        stalled = exchange.status == 200 and exchange.ended - exchange.began >= TIMEOUT
        if exchange.error and (stalled or self._suffered(answerer, ("cuts", "dies"), exchange)):
            return "answer cut off midway"
        if exchange.error or exchange.status not in (502, 503, 504) or not exchange.attempts:
            return "FAILED FOR NO REASON"
        if exchange.method == "POST":
            return "POST that may have arrived"
        if exchange.method == "PUT" and exchange.status == 504:
            return "PUT that timed out"
        if exchange.reason == "retry" or (exchange.reason == "failover" and exchange.attempts > 2):
            return "retries spent"
        return "NOT RETRIED"
