"""A server with async=On and very few threads, and raw clients and members for it."""
import contextlib
import os
import socket
import ssl

from rig.httpd import balancer
from rig.net import HOST, free_port, read_raw, wait_for
from rig.programs import certificate

FEW_THREADS = """
ServerLimit 3
StartServers 1
ThreadsPerChild 4
MaxRequestWorkers 4
MinSpareThreads 1
AsyncRequestWorkerFactor 500
"""
SATURATED = ["MaxRequestWorkers", "MinSpareThreads"]
MEMBER_FAILED = r"\[proxy(_http)?:error\]"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"


class Site:
    """Starts servers. Each also has a port for TLS and HTTP/2, and leaves /static alone."""

    def __init__(self, configured, directory, keep):
        self._configured, self._directory, self._keep = configured, directory, keep

    def configure(self, members, ballast="", more="", settings="", modules=(), sizing=FEW_THREADS, **options):
        port = free_port()
        conf = f"""
ProxyPass /static !
SSLProxyEngine On
Listen {HOST}:{port}
<VirtualHost *:{port}>
    ServerName {HOST}
    SSLEngine On
    SSLCertificateFile {certificate(self._directory)}
    Protocols h2 http/1.1
</VirtualHost>
{more}
"""
        members = [(member, f"upgrade=websocket {parameters}") for member, parameters in map(_pair, members)]
        ballast = ballast if "async=" in ballast else f"async=On {ballast}"
        conf += balancer(members, settings, ballast=ballast)
        server = self._configured(conf, modules=["ssl", "http2", *modules], sizing=sizing, **options)
        (server.directory / "static").write_text("static")
        server.tls_port = port
        server.open = lambda *args, **more: self._keep(Client(server, *args, **more))
        return server.expect_log("AH01906", "AH01909", *SATURATED)

    def __call__(self, *args, **options):
        server = self.configure(*args, **options).start()
        wait_for(lambda: thread_count(server) >= 10, "mod_http2's and the MPM's threads")
        server.first_threads = thread_count(server)
        return server


def _pair(member):
    return member if isinstance(member, tuple) else (member, "")


def head_of(path="/", headers=None, method="GET"):
    fields = "".join(f"{name}: {value}\r\n" for name, value in {"Host": HOST, **(headers or {})}.items())
    return f"{method} {path} HTTP/1.1\r\n{fields}\r\n".encode()


class Client:
    def __init__(self, server, path=None, headers=None, method="GET", tls=False, small_window=False):
        self.sock = socket.socket()
        self.sock.settimeout(30)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if small_window:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.sock.connect((HOST, server.tls_port if tls else server.port))
        if tls:
            self.sock = ssl._create_unverified_context().wrap_socket(self.sock)
        if path:
            self.ask(path, headers, method)

    def ask(self, *args, **options):
        return self.send(head_of(*args, **options))

    def send(self, data):
        self.sock.sendall(data)
        return self

    def answer(self):
        return read_raw(self.sock)

    def until(self, ending):
        received = b""
        while not received.endswith(ending):
            byte = self.sock.recv(1)
            assert byte, f"closed after {received!r}"
            received += byte
        return received

    def exactly(self, count):
        received = bytearray()
        while len(received) < count:
            piece = self.sock.recv(min(count - len(received), 1 << 20))
            assert piece, f"closed after {len(received)} of {count} bytes"
            received += piece
        return bytes(received)

    def rest(self):
        pieces = []
        with contextlib.suppress(ConnectionResetError, ssl.SSLEOFError):
            while piece := self.sock.recv(1 << 20):
                pieces.append(piece)
        return b"".join(pieces)

    def taken_over(self):
        """Makes a request that is slow enough for the connection to become the module's."""
        assert self.ask("/?delay=0.05").answer().status == 200
        return self

    def stop(self):
        self.sock.close()


def streams(backend):
    """Makes the backend echo on /socket, and send an event before and after a hold on /events."""

    def behaviour(request):
        peer = request.peer
        if request.target.startswith("/socket"):
            peer.sendall(SWITCHING + request.query.get("greeting", "").encode())
            while data := peer.recv(65536):
                peer.sendall(data)
            peer.sendall(request.query.get("farewell", "").encode())
        elif request.target.startswith("/events"):
            peer.sendall(EVENTS + b"first\n")
            backend.hold()
            peer.sendall(b"last\n")
        else:
            return backend.usual(request)
        raise EOFError

    backend.behaviour = behaviour
    return backend


def thread_count(server):
    return sum(len(os.listdir(f"/proc/{child}/task")) for child in server.children)


def await_few_threads(server):
    """A wait that blocked would have a thread of its own. Besides those, there are two and one for each core."""
    wait_for(lambda: thread_count(server) <= server.first_threads + os.cpu_count() + 6, "few threads", timeout=40)


def descriptor_count(server):
    return sum(len(os.listdir(f"/proc/{child}/fd")) for child in server.children)


def counter(server, name):
    return [member["counters"][name] for member in server.balancer()["members"]]
