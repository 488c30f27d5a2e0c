"""A member whose behaviour a test can change at any moment."""
import contextlib
import os
import socket
import struct
import threading
import time
import weakref

import h2.exceptions

from rig.net import HOST, family_of, free_port, wait_for
from rig.protocols import SERVERS, Reply, Reset


class Backend:
    """Answers with its name, in the body and in X-Member.

    The query can ask for status=N, size=N, delay=SECONDS, location=URL, or hold=1 to be kept waiting
    until release(). `behaviour` replaces all that with a function from a Request to a Reply.
    """

    def __init__(self, name, protocol="http", socket_path=None, tls=None, host=HOST, port=None):
        self.name = name
        self.protocol = protocol
        self.socket_path = socket_path
        self.port = port or free_port(host)
        self.host = host
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'https' if tls else protocol}://{self.address}"
        if socket_path:
            self.url = f"unix:{socket_path}|{protocol}://{name}"
        self.behaviour = self.usual
        self.requests = []
        self.accepted = 0
        self.active = self.most_active = self.held = 0
        self.connections = set()
        self.tls = tls
        self._lock = threading.Condition()
        self._passes = self._tickets = 0
        self._listener = None
        self.start()

    def start(self):
        if self.socket_path:
            self._listener = socket.create_server(str(self.socket_path), family=socket.AF_UNIX, backlog=512)
            os.chmod(self.socket_path, 0o777)
        else:
            self._listener = socket.create_server((self.host, self.port), family=family_of(self.host), backlog=512)
        self._acceptor = threading.Thread(target=self._accept, args=(self._listener,), daemon=True)
        self._acceptor.start()

    def stop(self):
        """As if its process were killed."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
            if self.socket_path:
                os.unlink(self.socket_path)
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.release()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                if not self.socket_path:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
                self.accepted += 1
                self.connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection, connection.makefile("rb") as stream:
            try:
                SERVERS[self.protocol](connection, stream, self)
            except Reset:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            except (OSError, EOFError, ValueError, h2.exceptions.ProtocolError):
                pass
            finally:
                self.connections.discard(connection)

    # ---- Called by the protocols ----

    def early(self, request):
        """May return a Reply before an HTTP request's body is read."""

    def ping(self):
        """Precedes the answer to an AJP ping."""

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            self.active += 1
            self.most_active = max(self.most_active, self.active)
        try:
            reply = self.behaviour(request)
        finally:
            with self._lock:
                self.active -= 1
        reply.headers = {"Content-Type": "text/plain", "X-Member": self.name, **reply.headers}
        return reply

    # ---- Behaviours ----

    def usual(self, request):
        query = request.query
        if "hold" in query:
            self.hold()
        time.sleep(float(query.get("delay", 0)))
        body = b"x" * int(query["size"]) if "size" in query else self.name.encode()
        return Reply(
            int(query.get("status", 200)), body, {"Location": query["location"]} if "location" in query else {}
        )

    def answers(self, status=200, body=b"", delay=0, **options):
        def behaviour(request):
            time.sleep(delay)
            return Reply(status, body, **options)

        self.behaviour = behaviour

    def resets(self):
        def behaviour(request):
            raise Reset

        self.behaviour = behaviour

    def closes_reused_connections(self):
        """As if each idle connection timed out at the very moment that a request was sent on it."""
        used = weakref.WeakSet()

        def behaviour(request):
            if request.peer in used:
                raise Reset
            used.add(request.peer)
            return self.usual(request)

        self.behaviour = behaviour

    def hangs(self):
        def behaviour(request):
            self.hold()
            return Reply(200, self.name.encode())

        self.behaviour = behaviour

    def recovers(self):
        self.behaviour = self.usual

    def hold(self):
        with self._lock:
            self._tickets += 1
            ticket = self._tickets
            self.held += 1
            self._lock.wait_for(lambda: self._passes >= ticket, timeout=120)
            self.held -= 1

    def release(self, count=None):
        """Lets held requests go on, the oldest first; by default all."""
        with self._lock:
            self._passes = self._tickets if count is None else self._passes + count
            self._lock.notify_all()

    def wait_held(self, count=1):
        wait_for(lambda: self.held == count, f"{self.name} to hold {count} requests")
