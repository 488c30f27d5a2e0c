"""Real application servers behind the balancer, with HTTP/1.1 and HTTP/2 clients."""
import asyncio
import re
import subprocess

import pytest
import websockets

from rig.backend import Backend
from rig.httpd import balancer, load, memory_of
from rig.net import HOST, free_port, wait_for
from rig.programs import certificate, find, php_fpm, tomcat
from rig.protocols import Reply

CLIENTS = ["--http1.1", "--http2"]
GIGABYTE = 1 << 30


def tls(directory):
    return f"SSLEngine On\nSSLCertificateFile {certificate(directory)}\nProtocols h2 http/1.1\n"


def curl(version, url, *arguments, data=None):
    """Returns the body, and the member and HTTP version as one string."""
    command = [find("curl"), "-sSkv", "--noproxy", "*", "-m", "60", version, "-w", "\n%{http_version}", url]
    done = subprocess.run([*command, *arguments], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr
    body, _, used = done.stdout.rpartition(b"\n")
    member = re.search(rb"^< x-member: (.*?)\r", done.stderr, re.M | re.I)
    return body, f"{member[1].decode() if member else ''} {used.decode()}"


@pytest.fixture
def front(httpd, directory):
    """An httpd that also speaks TLS and HTTP/2 on `secure_url`."""

    def start(conf, modules=(), **options):
        port = free_port()
        conf += f"Listen {HOST}:{port}\n<VirtualHost *:{port}>\nServerName {HOST}\n{tls(directory)}</VirtualHost>\n"
        server = httpd(conf, modules=["ssl", "http2", *modules], **options).expect_log("AH01906", "AH01909")
        server.secure_url = f"https://{HOST}:{port}"
        return server

    return start


def version_of(client, mpm="event"):
    return "2" if client == "--http2" and mpm != "prefork" else "1.1"


@pytest.mark.parametrize("scheme", ["http", "https", "h2c", "h2"])
def test_httpd_as_a_member(front, httpd, backends, directory, scheme, mpm):
    (echo,) = backends("e")
    echo.behaviour = lambda request: Reply(200, request.body)
    secure = scheme in ("https", "h2")
    members = []
    for name in "ab":
        conf = (
            f'Protocols h2c http/1.1\n{tls(directory) * secure}Header set X-Member "expr={name} %{{SERVER_PROTOCOL}}"\n'
        )
        conf += f"ProxyPass /echo {echo.url}"
        member = httpd(conf, loading=load("proxy"), modules=["ssl", "http2", "headers"]).expect_log(
            "AH01906", "AH01909"
        )
        (member.directory / "page").write_text(name)
        member.name, member.url = name, f"{scheme}://{HOST}:{member.port}"
        members.append(member)
    trust = "SSLProxyEngine On\nSSLProxyVerify require\n"
    trust += f"SSLProxyCACertificateFile {certificate(directory)}\nSSLProxyCheckPeerName Off\n"
    server = front(
        trust + balancer(members, ballast="probe=/page probeinterval=100ms probetimeout=20s"), ["proxy_http2"], mpm=mpm
    )

    upload = bytes(range(256)) * 200
    inside = "HTTP/2.0" if scheme.startswith("h2") else "HTTP/1.1"
    for client in CLIENTS:
        outside = version_of(client, mpm)
        assert curl(client, f"{server.secure_url}/page") == (b"a", f"a {inside} {outside}")
        assert curl(client, f"{server.secure_url}/echo", "--data-binary", "@-", data=upload) == (
            upload,
            f"b {inside} {outside}",
        )
    wait_for(lambda: server.column("busy") == [0, 0])
    assert server.column("read")[1] >= 2 * len(upload) and server.column("transferred")[1] >= 2 * len(upload)
    wait_for(lambda: server.member("a")["counters"]["probespassed"])
    assert server.member("a")["counters"]["probesfailed"] == 0


def test_php_fpm_over_tcp_and_a_unix_socket(front, keep, directory, mpm):
    members = [keep(php_fpm(directory, "a")).wait(), keep(php_fpm(directory, "b", on_socket=True)).wait()]
    conf = balancer(members, path=None) + '<FilesMatch "\\.php$">\nSetHandler "proxy:balancer://app"\n</FilesMatch>\n'
    server = front(conf, ["proxy_fcgi"], mpm=mpm).expect_log("proxy.*error", '"down"')
    (server.directory / "hello.php").write_text(
        '<?php header("X-Member: " . getenv("MEMBER")); echo $_SERVER["PATH_INFO"], " ", $_GET["q"], " ", $_POST["p"];'
    )

    def ask(client):
        return curl(client, f"{server.secure_url}/hello.php/more?q=1", "-d", "p=2")

    for client in CLIENTS:
        assert [ask(client) for _ in "ab"] == [(b"/more 1 2", f"{name} {version_of(client, mpm)}") for name in "ab"]
    members[0].stop()
    assert ask("--http1.1") == (b"/more 1 2", "b 1.1")


def test_tomcat_keeps_its_sessions_over_ajp(front, keep, directory):
    members = [keep(tomcat(directory, name)) for name in ("node.a", "node.b")]
    conf = balancer(
        [(member.wait(), "secret=s3cret") for member in members],
        "stickysession=JSESSIONID|jsessionid",
        ballast="probe=/ probetimeout=30s",
    )
    server = front(conf, ["proxy_ajp"]).expect_log("proxy.*error", '"down"')

    def visit(client, jar, *arguments):
        body, member = curl(client, f"{server.secure_url}/", "-b", directory / jar, "-c", directory / jar, *arguments)
        return member.split()[0], *body.decode().split()[:2]

    for client, name in zip(CLIENTS, ("node.a", "node.b")):
        assert [visit(client, name) for _ in range(3)] == [(name, str(count), "0") for count in (1, 2, 3)]
        assert visit(client, name, "-d", "x" * 20000) == (name, "4", "20000")

    link = server.get().text.split()[2]
    assert link.startswith("/next;jsessionid=") and [server.get(link).text.split()[0] for _ in range(2)] == ["2", "3"]
    wait_for(lambda: server.member("node.a")["counters"]["probespassed"])
    members[0].stop()
    assert [visit("--http2", "node.a") for _ in range(2)] == [("node.b", "1", "0"), ("node.b", "2", "0")]


@pytest.mark.parametrize("scheme, parameters", [("ws", ""), ("http", "upgrade=websocket")])
def test_websockets_are_balanced_and_counted_while_open_across_a_reload(httpd, scheme, parameters, mpm):
    ports = {name: free_port() for name in "ab"}
    conf = "".join(
        f"BalancerMember balancer://app {scheme}://{HOST}:{port} route={name} {parameters}\n"
        for name, port in ports.items()
    )
    server = httpd(conf + "ProxyPass / balancer://app/", mpm=mpm)

    def echo_as(name):
        async def echo(connection, *_):
            async for message in connection:
                await connection.send(f"{name}:{message}")

        return echo

    async def say(connection, message):
        await connection.send(message)
        return await asyncio.wait_for(connection.recv(), 20)

    async def converse():
        async with websockets.serve(echo_as("a"), HOST, ports["a"]), websockets.serve(echo_as("b"), HOST, ports["b"]):
            open_ones = [await websockets.connect(f"ws://{HOST}:{server.port}/") for _ in range(3)]
            assert [await say(connection, "hi") for connection in open_ones] == ["a:hi", "b:hi", "a:hi"]
            server.reload(wait_for_old=False)
            assert server.column("busy") == [2, 1]
            assert [await say(connection, "still") for connection in open_ones] == ["a:still", "b:still", "a:still"]
            for connection in open_ones:
                await connection.close()

    asyncio.run(converse())
    wait_for(lambda: server.column("busy") == [0, 0])
    assert [member["counters"]["1xx"] for member in server.balancer()["members"]] == [2, 1]
    assert server.member("a")["latency"] < 5


def test_a_gigabyte_streams_each_way_in_constant_memory(httpd, keep):
    block = bytes(1 << 20)
    blocks = GIGABYTE // len(block)
    member = keep(Backend("a"))

    def stream(request):
        """Checks an upload block by block, and then sends as much back."""
        request.peer.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        with request.peer.makefile("rb") as upload:
            whole = all(upload.read(len(block)) == block for _ in range(blocks))
        request.peer.sendall(b"HTTP/1.1 %d Done\r\nContent-Length: %d\r\n\r\n" % (200 if whole else 400, GIGABYTE))
        for _ in range(blocks):
            request.peer.sendall(block)
        raise EOFError

    server = httpd(balancer([member]))
    server.served(20)
    before = {child: memory_of(child, "VmHWM") for child in server.children}
    member.early = stream
    command = [
        find("curl"),
        "-sSf",
        "--noproxy",
        "*",
        "-m",
        "300",
        "--expect100-timeout",
        "60",
        "-T",
        server.directory / "big",
        server.url,
    ]
    with open(server.directory / "big", "wb") as big:
        big.truncate(GIGABYTE)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        assert sum(piece == block for piece in iter(lambda: download.stdout.read(len(block)), b"")) == blocks
    assert download.returncode == 0
    assert max(memory_of(child, "VmHWM") - peak for child, peak in before.items()) < 8192
    wait_for(lambda: server.column("read")[0] > GIGABYTE < server.column("transferred")[0])
