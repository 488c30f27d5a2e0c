"""The server side of the protocols that members speak, each as a function that serves a connection.

They are small on purpose: a test must be able to make a member fail at an exact point.
"""
import collections
import dataclasses
import struct
import urllib.parse

import h2.config
import h2.connection
import h2.events


class Reset(Exception):
    """Raised by a behaviour, or while a body is sent, to drop the connection."""


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes = b""
    peer: object = None

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.target).query))


@dataclasses.dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)
    cut_short: object = None  # promise more than the body, send it, call this, and drop the connection
    states_200: bool = True  # PHP leaves that status out
    ends_output: bool = True  # and the empty record that ends FastCGI's

    def head(self):
        return {"Content-Length": str(len(self.body) + 1000 * bool(self.cut_short)), **self.headers}

    def finish(self):
        if self.cut_short:
            self.cut_short()
            raise Reset


def _exactly(stream, count):
    data = stream.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def _http_body(stream, headers):
    if headers.get("transfer-encoding") != "chunked":
        return _exactly(stream, int(headers.get("content-length", 0)))
    chunks = []
    while size := int(stream.readline().strip() or b"-1", 16):
        if size < 0:
            raise EOFError
        chunks.append(_exactly(stream, size + 2)[:-2])
    while stream.readline().strip():
        pass
    return b"".join(chunks)


def serve_http(sock, stream, backend):
    while line := stream.readline():
        method, target, version = line.decode("latin-1").split()
        headers = {}
        while field := stream.readline().decode("latin-1").strip():
            name, _, value = field.partition(":")
            headers[name.lower()] = value.strip()
        request = Request(method, target, headers, peer=sock)
        reply = backend.early(request)
        closing = reply or version == "HTTP/1.0"
        if not reply:
            if headers.get("expect", "").lower() == "100-continue":
                sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.body = _http_body(stream, headers)
            reply = backend.answer(request)
        head = "".join(f"{name}: {value}\r\n" for name, value in reply.head().items())
        head += "Connection: close\r\n" if closing else ""
        body = b"" if method == "HEAD" else reply.body
        sock.sendall(f"HTTP/1.1 {reply.status} Status\r\n{head}\r\n".encode("latin-1") + body)
        reply.finish()
        if closing:
            return


def _fcgi_pairs(data):
    def length():
        nonlocal data
        size = 4 if data[0] & 0x80 else 1
        value, data = int.from_bytes(data[:size], "big") & 0x7FFFFFFF, data[size:]
        return value

    while data:
        name, value = length(), length()
        yield data[:name].decode(), data[name : name + value].decode("latin-1")
        data = data[name + value :]


def serve_fcgi(sock, stream, backend):
    begin, end, params, stdin, stdout = 1, 3, 4, 5, 6

    def record(kind, content):
        return struct.pack(">BBHHBx", 1, kind, ident, len(content), 0) + content

    while True:
        streams = {begin: b"", params: b"", stdin: b""}
        kind = size = None
        while (kind, size) != (stdin, 0):
            _, kind, ident, size, padding = struct.unpack(">BBHHBx", _exactly(stream, 8))
            streams[kind] += _exactly(stream, size + padding)[:size]
        env = dict(_fcgi_pairs(streams[params]))
        headers = {name[5:].lower().replace("_", "-"): value for name, value in env.items() if name[:5] == "HTTP_"}
        reply = backend.answer(
            Request(env["REQUEST_METHOD"], env["REQUEST_URI"], {**env, **headers}, streams[stdin], sock)
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        status = f"Status: {reply.status} Status\r\n" * (reply.status != 200 or reply.states_200)
        output = f"{status}{head}\r\n".encode() + reply.body
        sock.sendall(b"".join(record(stdout, piece) for piece in _pieces(output, 8000)))
        reply.finish()
        sock.sendall(record(stdout, b"") * reply.ends_output + record(end, bytes(8)))
        if not streams[begin][2] & 1:
            return


_AJP_METHODS = {1: "OPTIONS", 2: "GET", 3: "HEAD", 4: "POST", 5: "PUT", 6: "DELETE"}
_AJP_HEADERS = {0xA008: "content-length", 0xA009: "cookie", 0xA00B: "host"}


class _AjpPacket:
    def __init__(self, stream):
        self.data = _exactly(stream, struct.unpack(">2xH", _exactly(stream, 4))[0])

    def take(self, count):
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def number(self, size=2):
        return int.from_bytes(self.take(size), "big")

    def text(self, length=None):
        length = self.number() if length is None else length
        return "" if length == 0xFFFF else self.take(length + 1)[:-1].decode("latin-1")


def _ajp_request(packet):
    method = _AJP_METHODS.get(packet.number(1))
    _, target, _, _, _ = (packet.text() for _ in range(5))
    packet.take(3)
    headers = {}
    for _ in range(packet.number()):
        code = packet.number()
        name = _AJP_HEADERS.get(code, str(code)) if code >= 0xA000 else packet.text(code).lower()
        headers[name] = packet.text()
    while (attribute := packet.number(1)) != 0xFF:
        value = packet.number() if attribute == 0x0B else packet.text()
        if attribute == 0x0A:
            packet.text()
        target += f"?{value}" if attribute == 0x05 else ""
        method = value if attribute == 0x0D else method
    return Request(method, target, headers)


def serve_ajp(sock, stream, backend):
    def emit(*payloads):
        sock.sendall(b"".join(b"AB" + struct.pack(">H", len(payload)) + payload for payload in payloads))

    def sized(data):
        return struct.pack(">H", len(data)) + data + b"\0"

    def chunk():
        packet = _AjpPacket(stream)
        return packet.take(packet.number())

    while True:
        packet = _AjpPacket(stream)
        if packet.number(1) == 10:
            backend.ping()
            emit(b"\x09")
            continue
        request = _ajp_request(packet)
        request.peer = sock
        length = int(request.headers.get("content-length", 0))
        request.body = chunk() if length else b""
        while len(request.body) < length or "transfer-encoding" in request.headers:
            emit(b"\x06" + struct.pack(">H", 8186))
            if not (piece := chunk()):
                break
            request.body += piece
        reply = backend.answer(request)
        fields = b"".join(sized(name.encode()) + sized(value.encode()) for name, value in reply.head().items())
        emit(
            b"\x04"
            + struct.pack(">H", reply.status)
            + sized(b"Status")
            + struct.pack(">H", len(reply.head()))
            + fields,
            *(b"\x03" + sized(piece) for piece in _pieces(reply.body, 8000)),
        )
        reply.finish()
        emit(b"\x05\x01")


def serve_h2c(sock, stream, backend):
    session = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
    session.initiate_connection()
    requests = {}
    events = collections.deque()

    def exchange():
        sock.sendall(session.data_to_send())
        if not (data := stream.read1(65536)):
            raise EOFError
        events.extend(session.receive_data(data))

    def answer(stream_id):
        sock.sendall(session.data_to_send())
        reply = backend.answer(requests.pop(stream_id))
        fields = [(name.lower(), value) for name, value in reply.head().items()]
        session.send_headers(stream_id, [(":status", str(reply.status)), *fields])
        for piece in _pieces(reply.body, 8000):
            while session.local_flow_control_window(stream_id) < len(piece):
                exchange()
            session.send_data(stream_id, piece)
        sock.sendall(session.data_to_send())
        reply.finish()
        session.end_stream(stream_id)

    while True:
        while not events:
            exchange()
        event = events.popleft()
        if isinstance(event, h2.events.RequestReceived):
            headers = dict(event.headers)
            requests[event.stream_id] = Request(headers[":method"], headers[":path"], headers, peer=sock)
            if headers.get("expect", "").lower() == "100-continue":
                session.send_headers(event.stream_id, [(":status", "100")])
        elif isinstance(event, h2.events.DataReceived):
            requests[event.stream_id].body += event.data
            session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamEnded):
            answer(event.stream_id)


def _answer_as_cgi(sock, stream, backend, words, status_prefix):
    if not words:
        raise EOFError
    variables = dict(zip(words[::2], words[1::2]))
    body = stream.read(int(variables.get("CONTENT_LENGTH", 0)))
    reply = backend.answer(Request(variables["REQUEST_METHOD"], variables["REQUEST_URI"], variables, body))
    sock.sendall(f"{status_prefix} {reply.status} X\r\nContent-Type: text/plain\r\n\r\n".encode() + reply.body)


def serve_scgi(sock, stream, backend):
    size = b""
    while (digit := stream.read(1)).isdigit():
        size += digit
    _answer_as_cgi(sock, stream, backend, stream.read(int(size) + 1)[:-1].decode().split("\0"), "Status:")


def serve_uwsgi(sock, stream, backend):
    data, words = stream.read(int.from_bytes(stream.read(4)[1:3], "little")), []
    while data:
        end = 2 + int.from_bytes(data[:2], "little")
        words.append(data[2:end].decode())
        data = data[end:]
    _answer_as_cgi(sock, stream, backend, words, "HTTP/1.1")


def serve_declining(sock, stream, backend):
    """Says 503 instead of 100 Continue, and keeps the connection."""
    while stream.readline().strip():
        pass
    sock.sendall(b"HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy")
    stream.read()


def serve_dropping(sock, stream, backend):
    """Resets the connection at a request's first byte."""
    sock.recv(1)
    raise Reset


SERVERS = {
    "http": serve_http,
    "fcgi": serve_fcgi,
    "ajp": serve_ajp,
    "h2c": serve_h2c,
    "scgi": serve_scgi,
    "uwsgi": serve_uwsgi,
    "declining": serve_declining,
    "dropping": serve_dropping,
}
