"""Probes: each member's own protocol, once per server, and never in each other's way."""
import socket
import threading

import pytest

from rig.backend import Backend
from rig.httpd import balancer
from rig.net import HOST, free_port, wait_for
from rig.programs import certificate, php_fpm, server_tls
from rig.protocols import Reply

QUICK = "probeinterval=100ms probetimeout=5s"
MODULES = ["proxy_fcgi", "proxy_ajp", "proxy_scgi", "proxy_uwsgi", "http2", "proxy_http2"]
DOWN = 'to "down"'


def passes(server, member="a"):
    return server.member(member)["counters"]["probespassed"]


def await_state(server, state, member="a"):
    wait_for(lambda: server.member(member)["state"] == state, f"{member} to be {state}")
    return server.member(member)


@pytest.mark.parametrize("on_socket", [False, True], ids=["tcp", "unix"])
@pytest.mark.parametrize("protocol", ["http", "fcgi", "h2c"])
def test_a_path_is_asked_in_the_members_protocol(httpd, keep, directory, protocol, on_socket):
    a = keep(Backend("a", protocol, socket_path=directory / "a.sock" if on_socket else None))
    b = keep(Backend("b"))
    server = httpd(balancer([(a, f"probe=/health?deep=1 {QUICK}"), b]), modules=MODULES).expect_log(DOWN)
    wait_for(lambda: passes(server))
    assert (a.requests[0].method, a.requests[0].target) == ("GET", "/health?deep=1")

    for status in (500, 503, 418):
        a.answers(status)
        assert await_state(server, "down")["reason"] == f"its probe failed: it answered {status}"
        assert server.served(4) == "bbbb"
        a.answers(302 if status == 500 else 200)
        await_state(server, "up")
    assert "a" in server.served(4)


@pytest.mark.parametrize("on_socket", [False, True], ids=["tcp", "unix"])
def test_an_ajp_member_is_pinged(httpd, keep, directory, on_socket):
    a = keep(Backend("a", "ajp", socket_path=directory / "a.sock" if on_socket else None))
    server = httpd(balancer([(a, f"probe=/ {QUICK}")]), modules=MODULES).expect_log(DOWN)
    wait_for(lambda: passes(server))
    assert not a.requests
    server.patch("a", probetimeout="100ms")
    a.ping = a.hold
    assert "did not answer in time" in await_state(server, "down")["reason"]


@pytest.mark.parametrize("on_socket", [False, True], ids=["tcp", "unix"])
def test_php_fpm_answers_its_ping_path(httpd, keep, directory, on_socket):
    a = keep(php_fpm(directory, "a", on_socket)).wait()
    server = httpd(balancer([(a, f"probe=/ping {QUICK}")]), modules=MODULES).expect_log(DOWN)
    wait_for(lambda: passes(server))
    server.patch("a", probe="/missing.php")
    assert "404" in await_state(server, "down")["reason"]


@pytest.mark.parametrize(
    "scheme, start, answer",
    [
        ("scgi", b"CONTENT_LENGTH\x000\x00", b"Status: 503 Busy\r\n\r\n"),
        ("uwsgi", b"\x0e\0CONTENT_LENGTH", b"HTTP/1.1 503 Busy\r\n\r\n"),
    ],
)
def test_scgi_and_uwsgi_members_get_their_own_kind_of_request(httpd, scheme, start, answer):
    port = free_port()
    with socket.create_server((HOST, port)) as listener:
        listener.settimeout(20)
        conf = f"BalancerMember balancer://app {scheme}://{HOST}:{port} route=a probe=/up probefails=1 probetimeout=20s"
        server = httpd(conf, modules=MODULES).expect_log(DOWN)
        with listener.accept()[0] as connection:
            question = connection.recv(4096)
            connection.sendall(answer)
            assert question[4:].startswith(start) and b"PATH_INFO" in question and b"/up" in question
            assert "503" in await_state(server, "down")["reason"]


def test_a_tcp_probe_only_connects(httpd, backends, mpm):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast=f"probe=TCP {QUICK}"), mpm=mpm).expect_log(DOWN)
    wait_for(lambda: passes(server))
    a.stop()
    member = await_state(server, "down")
    assert "Connection refused" in member["reason"] and not a.requests
    assert server.column("status") == ["Init HcFl "]
    a.start()
    assert await_state(server, "up")["since"] >= member["since"]


@pytest.mark.parametrize("place", ["server", "section", "vhost"])
def test_an_https_probe_uses_the_servers_sslproxy_settings(httpd, keep, directory, place):
    (directory / "other").mkdir()
    a = keep(Backend("a", tls=server_tls(directory)))
    b = keep(Backend("b", tls=server_tls(directory / "other")))
    tls = f"SSLProxyEngine On\nSSLProxyVerify require\nSSLProxyCACertificateFile {certificate(directory)}\n"
    tls += "SSLProxyCheckPeerName Off\nSSLProxyCheckPeerCN Off\n"
    wrapped = {
        "server": tls,
        "section": f'<Proxy "balancer://app">\n{tls}</Proxy>\n',
        "vhost": f"<VirtualHost *:{free_port()}>\nServerName one.example\n{tls}</VirtualHost>\n",
    }
    server = httpd(balancer([a, b], ballast=f"probe=/ {QUICK}") + wrapped[place], modules=["ssl"])
    server.expect_log(DOWN, "AH02039")
    wait_for(lambda: passes(server))
    assert "TLS handshake failed" in await_state(server, "down", "b")["reason"]
    assert server.member("a")["counters"]["probesfailed"] == 0 and not b.requests


def test_an_https_probe_without_sslproxyengine_says_so(httpd, keep, directory):
    a = keep(Backend("a", tls=server_tls(directory)))
    server = httpd(balancer([a], ballast=f"probe=/ {QUICK}"), modules=["ssl"])
    server.expect_log(DOWN, "AH10272", "needs SSLProxyEngine On")
    assert "SSLProxyEngine On" in await_state(server, "down")["reason"]


def test_an_answer_in_another_protocol_fails(httpd, backends):
    (a,) = backends("a", "h2c")
    a.url = a.url.replace("h2c", "ajp")
    (b,) = backends("b")
    b.early = lambda request: request.peer.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
    server = httpd(balancer([a, b], ballast="probe=/ probeinterval=100ms"), modules=MODULES).expect_log(DOWN)
    await_state(server, "down", "a")
    assert "is not http" in await_state(server, "down", "b")["reason"]


def test_verdicts_need_their_number_of_probes_in_a_row(httpd, backends):
    (a,) = backends("a")
    script = [500, 500, 200, 500, 500, 500, 200, 500, 200, 200]
    gate = threading.Semaphore(0)
    a.behaviour = lambda request: gate.acquire(timeout=30) and script and Reply(script.pop(0)) or Reply(200)
    server = httpd(balancer([a], ballast="probe=/ probeinterval=50ms probetimeout=30s probefails=3 probepasses=2"))
    server.expect_log(DOWN)
    states = []
    for done in range(1, 11):
        gate.release()
        wait_for(lambda: passes(server) + server.member("a")["counters"]["probesfailed"] == done)
        states.append(server.member("a")["state"])
    gate.release(100)
    assert states == ["up"] * 5 + ["down"] * 4 + ["up"]


def test_a_member_is_probed_by_one_child_at_a_time(httpd, backends, mpm):
    (a,) = backends("a")
    a.answers(delay=0.1)
    server = httpd(balancer([a], ballast="probe=/ probeinterval=50ms probetimeout=20s"), mpm=mpm)
    wait_for(lambda: passes(server) >= 8)
    assert a.most_active == 1 and len(server.children) > 1


def test_probes_go_on_after_a_reload_and_after_their_child_is_killed(httpd, backends):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="probe=/ probeinterval=100ms probefails=100"))
    server.expect_log("killed successively")
    server.reload()
    for _ in range(2):
        before = passes(server)
        wait_for(lambda: passes(server) > before + 2)
        server.kill_children()
        wait_for(lambda: len(a.requests) > before + 8)


def test_an_added_member_is_probed_like_the_rest(httpd, backends):
    a, b = backends("ab")
    b.answers(500)
    server = httpd(balancer([a], ballast=f"probe=/ {QUICK}")).expect_log(DOWN)
    server.call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    await_state(server, "down", "b")


def test_a_verdict_goes_with_its_probe(httpd, backends):
    (a,) = backends("a")
    a.answers(500)
    probing = balancer([a], ballast="probe=/old probeinterval=1h probefails=1")
    server = httpd(probing).expect_log(DOWN)
    await_state(server, "down")
    server.reload()
    assert server.states() == ["down"]
    server.reload(balancer([a]))
    assert server.states() == ["up"]


def test_a_hundred_hanging_members_delay_none_of_nine_hundred_others(httpd, backends):
    well, hanging = backends("wh")
    hanging.hangs()
    members = [f"{hanging.url}/{n:04}" if n % 10 == 0 else f"{well.url}/{n:04}" for n in range(1000)]
    conf = "".join(f"BalancerMember balancer://app {url} probetimeout=100s\n" for url in members)
    server = httpd(conf + "BallastSet probe=/ probeinterval=2s")

    def rounds():
        return [m["counters"]["probespassed"] for m in server.balancer()["members"] if well.address in m["url"]]

    hanging.wait_held(100)
    before = len(well.requests)
    wait_for(lambda: len(well.requests) >= before + 2700, timeout=90)
    wait_for(lambda: min(rounds()) >= 3, "three probes of each of the others", timeout=60)
    assert hanging.held == len(hanging.requests) == 100


def test_more_hanging_members_than_threads_starve_no_balancer_and_no_sibling(httpd, backends):
    well, other, hanging = backends("woh")
    hanging.hangs()
    conf = "".join(f"BalancerMember balancer://app {hanging.url}/{n:04}\n" for n in range(1100))
    conf += f"BalancerMember balancer://later {other.url}\n"
    conf = f"BalancerMember balancer://app {well.url}\n{conf}BallastSet probe=/ probeinterval=500ms probetimeout=100s"
    server = httpd(conf)
    wait_for(lambda: hanging.held >= 380, "the probes to pile up", timeout=60)
    for member in (well, other):
        seen = len(member.requests)
        wait_for(lambda: len(member.requests) > seen + 4, f"probes of {member.name}")
    assert hanging.held < 1100 and server.states("later") == ["up"]


@pytest.mark.parametrize("protocol", ["http", "fcgi", "scgi", "uwsgi"])
def test_a_long_head_passes_on_every_protocol(httpd, backends, protocol):
    (a,) = backends("a", protocol)
    a.behaviour = lambda request: Reply(200, b"well", {"X-One": "x" * 7000, "X-Two": "x" * 7000}, states_200=False)
    conf = balancer([(a, "probe=/ probebody=well probeinterval=50ms")])
    server = httpd(conf, modules=["proxy_fcgi", "proxy_scgi", "proxy_uwsgi"])
    wait_for(lambda: server.member("a")["counters"]["probespassed"])
