"""The same bytes from a member and a client give the same result with async=On as without."""
import os
import random
import re
import threading
import time

import pytest

from rig.backend import Backend
from rig.net import later
from rig.programs import server_tls
from rig.waiting import head_of

ROUNDS = int(os.environ.get("BALLAST_ROUNDS", 1))
STATUS_LINES = [b"HTTP/1.1 200 OK"] * 12 + [
    b"HTTP/1.0 200 OK",
    b"HTTP/1.1 204 None",
    b"HTTP/1.1 304 Same",
    b"HTTP/1.1 404",
    b"HTTP/1.1 302 Found\r\nLocation: MEMBER/next\r\nSet-Cookie: a=1; Path=/inner",
    b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK",
    b"HTTP/1.1 100 Go\r\n\r\n" * 12 + b"HTTP/1.1 200 OK",
    b"HTTP/1.1 101 Unasked\r\nUpgrade: other",
    b"HTTP/2.0 200 OK",
    b"\r\nHTTP/1.1 200 OK",
    b"HTTP/1.1 20 Short",
    b"garbage",
]
FIELDS = [b"X-Plain: 1"] * 10 + [
    b"X-Folded: one\r\n two",
    b"X-Huge: " + b"h" * 9000,
    b"".join(b"X-%d: many\r\n" % n for n in range(150)) + b"X-Last: 1",
    b"X-Space : 1",
    b"X-Bare: 1\nX-Line: 2",
    b"X-Nul: a\0b",
    b"X-Cr: a\rb",
    b"no colon",
    b"Connection: close",
    b"Connection: X-Plain",
    b"Connection: a b",
]


def framed(draw, body):
    """A header that frames the body, or fails to, and the bytes that follow."""
    chunk = b"%x\r\n%s\r\n" % (len(body), body) * bool(body)
    chunked, length = b"Transfer-Encoding: chunked", b"Content-Length: %d" % len(body)
    return draw.choice(
        [(length, body), (chunked, chunk + b"0\r\n\r\n"), (b"Connection: close", body)] * 3
        + [
            (chunked + b"\r\nTrailer: X-Sum", chunk + b"0\r\nX-Sum: 1\r\n\r\n"),
            (length + b"\r\nContent-Length: 2", body),
            (length + b"\r\n" + length, body),
            (b"Content-Length: 2\r\n" + chunked, chunk + b"0\r\n\r\n"),
            (b"Content-Length: -1", body),
            (b"Content-Length: 0x5", body),
            (length + b"0", body),
            (b"Transfer-Encoding: gzip, chunked", chunk + b"0\r\n\r\n"),
            (chunked, chunk + b"zz\r\n\r\n"),
            (chunked, chunk + b"ffffffffffffffffff\r\n"),
            (chunked, chunk + b"2\r\nlong\r\n0\r\n\r\n"),
            (chunked, chunk + b"1;ext=1\nx\n0\n\n"),
            (chunked, chunk),
            (length, body + b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"),
        ]
    )


def pieces_of(seed, member):
    draw = random.Random(seed)
    framing, body = framed(draw, b"x" * draw.choice([0, 5, 9000, 70000]))
    lines = [draw.choice(STATUS_LINES), draw.choice(FIELDS), framing, draw.choice(FIELDS), b"", body]
    answer = b"\r\n".join(lines).replace(b"MEMBER", member.url.encode())
    cuts = sorted(draw.randrange(min(len(answer), draw.choice([60, 99999]))) for _ in range(draw.randrange(3)))
    return [answer[start:end] for start, end in zip([0, *cuts], [*cuts, None])]


def meaning(received, server):
    """Without what depends on the time, the port, or where a chunk happens to end."""
    received = re.sub(rb"(Date|Last-Modified|ETag): [^\r]*\r\n", b"", received).replace(b"%d" % server.port, b"PORT")
    return re.sub(rb"\r\n[1-9a-f][0-9a-f]*\r\n", b"", received)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_generated_answers(site, keep, directory, tls):
    member = keep(Backend("a", tls=server_tls(directory) if tls else None))

    def answer(request):
        if "seed" not in request.query:
            return member.usual(request)
        for piece in pieces_of(int(request.query["seed"]), member):
            time.sleep(float(request.query["gap"]))
            request.peer.sendall(piece)
        time.sleep(float(request.query["gap"]))
        raise EOFError

    def results(mode):
        more = "ProxyPassReverse / balancer://app/\nProxyPassReverseCookiePath /inner /\nLogLevel crit"
        server = site([(member, "status=+I disablereuse=On")], f"async={mode} retryon=none", more)

        def result(seed, gap=0.015):
            return meaning(server.open(f"/?seed={seed}&gap={gap}", {"Connection": "close"}).rest(), server)

        return result

    member.behaviour = answer
    on, off = results("On"), results("Off")
    statuses = set()
    for first in range(0, 300 * ROUNDS, 3):
        for seed, ours, theirs in [(n, later(on, n), later(off, n)) for n in range(first, first + 3)]:
            # httpd itself answers a few differently if a stall lets their pieces arrive together.
            is_same = ours.result() == theirs.result() or on(seed, gap=1) == off(seed, gap=1)
            assert is_same, (seed, ours.result()[:300], theirs.result()[:300])
            statuses.add(str(ours.result()).partition("HTTP/1.1 ")[2][:3])
    assert statuses >= {"103", "200", "204", "302", "304", "404", "502"}


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("when", ["with the answer", "after it"])
def test_bytes_after_the_end_reach_no_other_client(site, keep, directory, tls, when):
    member = keep(Backend("a", tls=server_tls(directory) if tls else None))
    stray = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
    server = site([member])
    answered, strayed = threading.Semaphore(0), threading.Semaphore(0)

    def answer(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nown" + stray * (when != "after it"))
        answered.acquire(timeout=30)
        request.peer.sendall(stray * (when == "after it"))
        strayed.release()
        request.peer.recv(1)
        raise EOFError

    member.behaviour = answer
    for client in [server.open() for _ in range(3)] * 5:
        assert client.ask().answer().text == "own"
        answered.release()
        assert strayed.acquire(timeout=30)
    assert member.accepted == 15


BODY = b"b" * 20000
UPLOADS = {
    "length": ({"Content-Length": len(BODY)}, BODY),
    "chunked": ({"Transfer-Encoding": "chunked"}, b"4e20\r\n" + BODY + b"\r\n0\r\nX-Sum: 1\r\n\r\n"),
    "bad chunk": ({"Transfer-Encoding": "chunked"}, b"5\r\nbbbbb\r\nzz\r\n"),
    "expect": ({"Content-Length": len(BODY), "Expect": "100-continue"}, BODY),
}


@pytest.mark.parametrize(
    "lines",
    [
        "",
        "Proxy100Continue Off",
        "ProxyPreserveHost On\nProxyVia On\nProxySourceAddress 127.0.0.9",
        "ProxyErrorOverride On\nErrorDocument 404 /static",
        "ProxyErrorOverride On\nErrorDocument 404 /page",
        *(
            f"SetEnv {name} 1"
            for name in "proxy-sendcl proxy-nokeepalive force-proxy-request-1.0 proxy-initial-not-pooled".split()
        ),
        "SetEnv proxy-prefetch-nonblocking 1\nSetEnv proxy-sendchunked 1",
    ],
)
def test_uploads_under_mod_proxys_settings(site, backends, lines):
    (a,) = backends("a")

    def exchange(server, headers, body, status):
        a.requests.clear()
        client = server.open().send(head_of(f"/?status={status}", {**headers, "Connection": "close"}, "POST"))
        interim = client.until(b"\r\n\r\n") if "Expect" in headers else b""
        for piece in (body[:3], body[3:]):
            time.sleep(0.02)
            client.send(piece)
        received = meaning(interim + client.rest(), server)
        return received, [(each.target, each.headers, each.body) for each in a.requests]

    def observe(mode):
        server = site([a], f"async={mode}", f"{lines}\nLogLevel crit", modules=["env"])
        seen = [exchange(server, *upload, status) for upload in UPLOADS.values() for status in (200, 404)]
        server.get()
        return seen, a.requests[-1].peer.fileno() < 0 or a.requests[-1].peer.getpeername()[0] == "127.0.0.9"

    ours, theirs = observe("On"), observe("Off")
    assert ours[0] == theirs[0] and ours[0][0][1][0][2] == BODY and (ours[1] or "Source" not in lines)
