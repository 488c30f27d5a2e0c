"""A connection that async=On has taken from the MPM is served as the MPM would serve it."""
import contextlib
import os
import re
import signal
import subprocess
import time

import h2.connection
import h2.events
import pytest

from rig.httpd import ONE_CHILD, THREADED, balancer
from rig.net import HOST, Load, connect, send, wait_for
from rig.programs import find
from rig.protocols import Reply
from rig.waiting import FEW_THREADS, MEMBER_FAILED, UPGRADE, Client, counter, descriptor_count, head_of
from rig.waiting import await_few_threads, streams


@pytest.fixture
def a(backends):
    return streams(*backends("a"))


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_later_requests_of_every_kind_are_served_in_order(site, a, backends, tls):
    (f,) = backends("f", "fcgi")
    server = site([a], more=balancer([f], name="php", path="/php/", ballast="async=On"), modules=["proxy_fcgi"])
    big = os.urandom(5 << 20)
    (server.directory / "static").write_bytes(big)
    client = server.open(tls=tls, small_window=True).taken_over()
    assert client.ask("/static").answer().body == big and client.ask("/php/").answer().text == "f"
    assert client.send(b"\r\n").ask("/static/none").answer().status == 404
    sizes = [3, 70000, 0, 5000, 1] * 4
    client.send(b"".join(head_of(f"/?size={size}") for size in sizes) + head_of("/php/", {"Connection": "close"}))
    answers = client.rest().split(b"HTTP/1.1 ")[1:]
    assert [len(answer.partition(b"\r\n\r\n")[2]) for answer in answers[:-1]] == sizes and b"X-Member: f" in answers[-1]


def test_a_malformed_later_request_gets_400_and_a_close(site, a):
    assert site([a]).open().taken_over().send(b"nonsense\r\n\r\n").rest().startswith(b"HTTP/1.1 400")


def test_keepalivetimeout_is_that_of_the_requests_virtual_host(site, a):
    hosts = "".join(
        f"<VirtualHost {HOST}>\nServerName {name}\nKeepAliveTimeout {timeout}\n</VirtualHost>\n"
        for name, timeout in (("patient.test", 60), ("brief.test", "300ms"))
    )
    server = site([a], more=hosts)
    patient, brief = server.open().taken_over(), server.open().taken_over()
    assert brief.ask("/static", {"Host": "brief.test"}).answer().status == 200 and brief.rest() == b""
    assert patient.ask().answer().status == 200


def test_maxkeepaliverequests_holds(site, a):
    client = site([a], more="MaxKeepAliveRequests 2").open().taken_over()
    assert [client.ask().answer().headers["Connection"] for _ in range(2)] == [None, "close"] and not client.rest()


def test_idle_and_closing_connections_hold_no_threads_and_leave_nothing(site, a):
    server = site([(a, "disablereuse=On")], more="KeepAliveTimeout 60")
    before = descriptor_count(server)
    clients = [server.open("/?hold=1", {"Connection": "close"} if n % 2 else {}) for n in range(60)]
    a.wait_held(60)
    a.release()
    assert {client.answer().status for client in clients} == {200}
    await_few_threads(server)
    assert server.get().status == 200
    for client in clients:
        client.stop()
    wait_for(lambda: descriptor_count(server) < before + 8)


def test_a_refusal_reaches_a_client_that_is_still_sending(site, a):
    server = site([a]).expect_log("request refused")
    client = server.open().taken_over()
    server.patch("a", disabled=True)
    assert client.ask("/", {"Content-Length": 300000}, "POST").send(bytes(300000)).answer().status == 503


def test_an_upgrade_to_http2_works_on_it(site, a):
    client = site([a], more="Protocols h2c http/1.1").open().taken_over()
    session = h2.connection.H2Connection()
    settings = session.initiate_upgrade_connection().decode()
    client.ask("/", {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": settings})
    assert b" 101 " in client.until(b"\r\n\r\n")
    for stream in (1, 3, 5):
        if stream > 1:
            time.sleep(0.2)
            headers = {":method": "GET", ":path": "/", ":scheme": "http", ":authority": HOST}
            session.send_headers(stream, list(headers.items()), end_stream=True)
        events = []
        while not any(isinstance(event, h2.events.StreamEnded) for event in events):
            client.send(session.data_to_send())
            events += session.receive_data(client.exactly(1))
        assert b"".join(event.data for event in events if isinstance(event, h2.events.DataReceived)) == b"a"


def test_modules_that_block_on_many_such_connections_delay_no_other(site, a, backends):
    (slow,) = backends("s")
    hosts = "".join(f"ProxyPass /slow{n}/ {slow.url}/{n}/\n" for n in range(10))
    server = site([a], more=hosts)
    tunnel = server.open("/socket", UPGRADE)
    tunnel.until(b"\r\n\r\n")
    other, *blocked = [server.open().taken_over() for _ in range(41)]
    for number, client in enumerate(blocked):
        client.ask(f"/slow{number % 10}/?hold=1")
    slow.wait_held(40)
    assert tunnel.send(b"hi").exactly(2) == b"hi" and other.ask().answer().member == "a" and server.served(2) == "aa"
    slow.release()
    assert {client.answer().member for client in blocked} == {"s"}
    await_few_threads(server)


@pytest.mark.parametrize("stage", ["header", "body"])
def test_mod_reqtimeout_ends_a_request_that_stalls(site, a, stage):
    server = site([a], more="RequestReadTimeout header=1 body=1", modules=["reqtimeout"]).expect_log(MEMBER_FAILED)
    request = head_of("/", {"Content-Length": 10}, "POST") + b"half"
    client = server.open().taken_over().send(request[:30] if stage == "header" else request)
    assert client.rest().startswith(b"HTTP/1.1 408") and server.states() == ["up"]


def test_timeout_ends_an_upload_that_stalls(site, a):
    server = site([a], more="Timeout 1").expect_log(MEMBER_FAILED)
    assert server.open("/", {"Content-Length": 10}, "POST").answer().status == 408


@pytest.mark.parametrize("modules", [[], ["logio"]], ids=["bodies", "logio"])
def test_logs_and_mod_status_count_as_without_async(site, a, modules):
    def observe(mode):
        more = "ProxyPass /status !\n<Location /status>\nSetHandler server-status\n</Location>\n"
        more += f'CustomLog access.log "%r %>s %B %k %X %{{BALANCER_WORKER_ROUTE}}e {"%I" * bool(modules)}"'
        server = site([a], f"async={mode}", more, modules=["status", *modules])
        client = server.open().taken_over()
        log = server.directory / "access.log"
        for count, path in enumerate(["/?size=50000", "/static", "/?status=404"] * 5, 2):
            time.sleep(0.05)  # mod_logio counts a byte twice if it is there when the last request ends
            client.ask(path).answer()
            wait_for(lambda: len(log.read_text().splitlines()) == count)
        lines = log.read_text().splitlines()
        client.stop()
        status = server.get("/status?auto").text
        wait_for(lambda: re.search(r"ConnsTotal: [01]\n", server.get("/status?auto").text))
        return lines, re.findall(r"Total (?:Accesses|kBytes): \d+", status)

    assert observe("On") == observe("Off")


def test_cgi_scripts_on_such_connections_do_not_end_each_other(site, a):
    """mod_cgid knows a script by its connection's id, and ends it with the request."""
    more = "Scriptsock cgid\n<Location /static>\nSetHandler cgi-script\nOptions +ExecCGI\n</Location>"
    server = site([a], more=more, modules=["cgid"], sizing=FEW_THREADS)
    script = server.directory / "static"
    script.write_text("#!/bin/sh\nsleep $QUERY_STRING\nprintf 'Content-Type: text/plain\\n\\ndone'\n")
    script.chmod(0o755)
    clients = [server.open().taken_over() for _ in range(12)]
    for number, client in enumerate(clients):
        client.ask(f"/static?{0.3 + number / 20}")
    assert {client.answer().text for client in clients} == {"done"}


def test_a_reload_loses_no_request_and_the_old_child_leaves_with_its_last_stream(site, a):
    server = site([a], more="KeepAliveTimeout 60")
    (old,) = server.children
    idle, poll, tunnel = server.open().taken_over(), server.open("/?hold=1"), server.open("/socket", UPGRADE)
    tunnel.until(b"\r\n\r\n")
    a.wait_held()
    server.reload(wait_for_old=False)
    assert idle.rest() == b"" and counter(server, "busy") == [2] and counter(server, "streams") == [1]
    a.release()
    answer = poll.answer()
    assert answer.status == 200 and answer.headers["Connection"] == "close"
    assert tunnel.send(b"hi").exactly(2) == b"hi" and old in server.children
    for client in (poll, tunnel):
        client.stop()
    wait_for(lambda: old not in server.children, "the old child to leave")


def test_busy_kept_alive_clients_lose_nothing_to_reloads(site, a):
    server = site([a], sizing=THREADED)
    connections = [connect(server.port) for _ in range(4)]

    def post():
        connection = connections.pop()
        try:
            return send(connection, "POST", "/?delay=0.05", b"x")
        finally:
            connections.insert(0, connection)

    with Load(post, pause=0) as load:
        for _ in range(20):
            load.more(8)
            server.reload()
    assert not load.failures and len(a.requests) == len(load.results)


def test_a_graceful_stop_finishes_what_is_under_way(site, a):
    server = site([a], "maxbusy=1")
    clients = [server.open("/?hold=1"), server.open().ask("/?hold=1")]
    wait_for(lambda: server.balancer()["counters"]["waiting"] == 1)
    server.process.send_signal(signal.SIGWINCH)
    wait_for(lambda: "shutting down gracefully" in server.log)
    a.answers()
    a.release()
    for client in clients:
        assert client.answer().status == 200
        client.stop()
    assert server.process.wait(30) == 0


@pytest.mark.parametrize("stuck", [False, True])
def test_a_plain_stop_does_not_wait(site, a, backends, stuck):
    (slow,) = backends("s")
    server = site([a], more=f"ProxyPass /slow/ {slow.url}/")
    server.open("/socket", UPGRADE).until(b"\r\n\r\n")
    server.open().taken_over().ask("/slow/?hold=1" if stuck else "/?hold=1")
    (slow if stuck else a).wait_held()
    server.stop()
    assert "did not exit" not in server.log


def test_running_out_of_descriptors_gives_503_and_names_the_limit(site, a):
    server = site.configure([a], "ejectafter=1").expect_log("limit of 128 open files")
    server.wrapper = [find("prlimit"), "--nofile=64:128"]
    server.start()
    clients = []
    while b" 101 " in (status := server.open("/socket", UPGRADE)).until(b"\r\n\r\n")[:13]:
        clients.append(status)
    assert 32 < len(clients) < 48 and server.get().status == 503 and server.states() == ["up"]
    assert len(server.log_lines(r"error.*RLIMIT_NOFILE")) == 1
    for client in clients:
        client.stop()
    wait_for(lambda: server.get().status == 200)


def test_the_mpms_limit_on_connections_is_announced_and_warned_of(site, a):
    server = site([a], sizing=FEW_THREADS.replace("500", "9")).expect_log("Raise AsyncRequestWorkerFactor")
    assert "Each child accepts up to 31 connections" in server.log and "by HTTP/2 clients" in server.log
    for count in (25, 3):
        assert not server.log_lines("warn.*Factor")
        for _ in range(count):
            server.open("/socket", UPGRADE).until(b"\r\n\r\n")
    wait_for(lambda: server.log_lines("holds 28 connections .* none beyond 31"))


@pytest.mark.parametrize("mpm", ["worker", "prefork"])
def test_other_mpms_say_that_they_hold_threads_and_work(httpd, a, mpm):
    server = httpd(balancer([(a, "upgrade=websocket")], ballast="async=On maxbusy=1 maxstreams=1"), mpm=mpm)
    server.expect_log("still hold a thread")
    assert "Use the event MPM" in server.check().stdout
    with contextlib.closing(Client(server, "/socket", UPGRADE).sock) as tunnel:
        assert b" 101 " in tunnel.recv(100) and server.served(2) == "aa" and counter(server, "streams") == [1]


def test_stream_settings_without_async_are_warned_of(configured, a):
    output = configured(balancer([a], ballast="async=Off maxstreams=3")).check().stdout
    assert "no effect without async=On" in output


def test_http2_clients_subrequests_and_proxyremote_work_in_their_threads(site, a, backends):
    remote, far = backends("rf")
    more = f"ProxyRemote {far.url} {remote.url}\n" + balancer([far], name="far", path="/far/", ballast="async=On")
    more += "<Location /page>\nOptions +Includes\nSetOutputFilter INCLUDES\n</Location>"
    server = site([a], more=more, modules=["include"])
    usual = a.behaviour
    page = Reply(body=b'[<!--#include virtual="/?delay=0.05" -->]')
    a.behaviour = lambda request: page if request.target == "/page" else usual(request)
    client = server.open().taken_over()
    assert client.ask("/page").answer().text == "[a]" and client.ask("/far/?delay=0.05").answer().member == "r"
    command = [find("curl"), "-sk", "--noproxy", "*", "--http2", "-w", "%{http_version}"]
    assert subprocess.check_output([*command, f"https://{HOST}:{server.tls_port}/page"]) == b"[a]2"
    assert "under ProxyRemote" in server.log


def test_clients_that_have_their_answers_and_do_not_close_do_not_keep_others_out(site, a):
    server = site([a], sizing=ONE_CHILD).expect_log("AH10159", "AH03490", "AsyncRequestWorkerFactor")
    for _ in range(70):
        client = server.open("/?delay=0.02", {"Connection": "close"})
        client.sock.settimeout(15)  # the MPM's own connections linger for 30 s
        assert client.rest().startswith(b"HTTP/1.1 200")
