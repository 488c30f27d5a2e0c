"""Where a probe goes, what passes it, and what it says when it fails."""
import json
import socket
import ssl
import subprocess
import sys

import pytest

from rig.backend import Backend
from rig.dns import replace
from rig.httpd import MANAGER, ROOT, balancer
from rig.net import HOST, free_port, wait_for
from rig.programs import Program, certificate, php_fpm, server_tls
from rig.protocols import Reply

QUICK = "probeinterval=100ms probetimeout=5s"
MODULES = ["proxy_fcgi", "proxy_ajp", "proxy_scgi", "proxy_uwsgi", "http2", "proxy_http2", "ssl"]
DOWN = 'to "down"'


def await_reason(server, text, member="a"):
    try:
        wait_for(lambda: text in server.member(member)["reason"])
    finally:
        print(server.member(member)["reason"])
    return server.member(member)


def await_pass(server, member="a"):
    before = server.member(member)["counters"]["probespassed"]
    wait_for(lambda: server.member(member)["counters"]["probespassed"] > before)
    assert (server.member(member)["state"], server.member(member)["reason"]) == ("up", "")


def test_probehost_is_the_host_the_sni_and_the_name_that_is_checked(httpd, keep, directory):
    tls, asked = server_tls(directory, "shop.test"), []
    tls.sni_callback = lambda connection, name, context: asked.append(name)
    a = keep(Backend("a", tls=tls))
    conf = balancer([a], ballast=f"probe=/ {QUICK}") + "SSLProxyEngine On\nProxyPreserveHost On"
    server = httpd(conf, modules=["ssl"]).expect_log(DOWN, "Set probehost")
    assert server.log_lines(f"the probe of {a.url} will fail unless the certificate is for that address")
    await_reason(server, f"its certificate lacks the name {HOST} (it has shop.test; see probehost)")
    server.patch("a", probehost="other.test")
    await_reason(server, "lacks the name other.test")
    server.patch("a", probehost="shop.test:8443")
    await_pass(server)
    assert (asked[-1], a.requests[-1].headers["host"]) == ("shop.test", "shop.test:8443")


@pytest.mark.parametrize("protocol, header", [("http", "host"), ("h2c", ":authority"), ("fcgi", "host")])
def test_probehost_reaches_a_name_based_member(httpd, backends, protocol, header):
    (a,) = backends("a", protocol)
    a.behaviour = lambda request: Reply(200 if request.headers[header] == "shop.test" else 404)
    await_pass(httpd(balancer([a], ballast=f"probe=/ probehost=shop.test {QUICK}"), modules=MODULES))


@pytest.mark.parametrize("on_socket", [False, True], ids=["tcp", "unix"])
def test_a_management_port_speaks_for_an_ajp_member(httpd, keep, directory, on_socket):
    a = keep(Backend("a", "ajp", socket_path=directory / "a.sock" if on_socket else None))
    manager = keep(Backend("m", host="127.0.0.1" if on_socket else HOST))
    line = f"probe=/health probescheme=http probeport={manager.port} {QUICK}"
    server = httpd(balancer([(a, line)]), modules=MODULES).expect_log(DOWN)
    await_pass(server)
    assert manager.requests[0].headers["host"] == f"{'a' if on_socket else HOST}:{manager.port}" and not a.accepted
    manager.stop()
    await_reason(server, f"no connection to port {manager.port}: Connection refused")


def test_a_plain_member_can_be_probed_over_tls(httpd, keep, directory):
    a, manager = keep(Backend("a")), keep(Backend("m", tls=server_tls(directory)))
    line = f"probe=/ probescheme=https probeport={manager.port} {QUICK}"
    await_pass(httpd(balancer([(a, line)]) + "SSLProxyEngine On", modules=["ssl"]))


@pytest.mark.parametrize("protocol", ["http", "h2c", "fcgi", "scgi", "uwsgi"])
def test_statuses_and_body_decide_and_the_reason_stays_current(httpd, backends, protocol):
    (a,) = backends("a", protocol)
    a.answers(401, b"x" * 16000 + b'"ok": true')
    line = f"""probe=/ probestatus=200,401-403 probebody='"ok": true' {QUICK}"""
    server = httpd(balancer([a], ballast=line), modules=MODULES).expect_log(DOWN)
    await_pass(server)
    for status, body, reason in [
        (302, b'"ok": true', "it answered 302, which is not in probestatus=200,401-403"),
        (200, b'"ok": false', 'it answered 200, but its body lacks ""ok": true"'),
        (503, b'"ok": true', "it answered 503"),
        (200, b"x" * 16384 + b'"ok": true', "its first 16 KB lack"),
    ]:
        a.answers(status, body)
        assert await_reason(server, reason)["state"] == "down"
    a.stop()
    await_reason(server, "Connection refused")
    assert [event["new"] for event in server.events()] == ["down"]


def test_php_fpms_pong_is_found(httpd, keep, directory):
    a = keep(php_fpm(directory, "a")).wait()
    await_pass(httpd(balancer([a], ballast=f"probe=/ping probebody=pong {QUICK}"), modules=MODULES))


def test_a_body_that_never_ends_is_named(httpd, backends):
    (a,) = backends("a")
    a.answers(200, b"part", cut_short=a.hold)
    server = httpd(balancer([a], ballast="probe=/ probebody=whole probetimeout=300ms")).expect_log(DOWN)
    await_reason(server, "it began to answer, but did not finish in time")


def test_the_reason_follows_whichever_verdict_is_left(httpd, backends):
    (a,) = backends("a")
    failing = {"/probe", "/check"}
    a.behaviour = lambda request: Reply(500 if request.target in failing else 200)
    line = f"probe=/probe {QUICK} hcmethod=GET hcuri=/check hcinterval=100ms"
    server = httpd(balancer([(a, line)]), modules=["proxy_hcheck"]).expect_log(DOWN)
    await_reason(server, "its probe failed")
    failing.remove("/probe")
    assert await_reason(server, "its health check failed")["state"] == "down"


def test_a_member_drains_itself_by_its_reply(httpd, backends, ctl):
    a, b = backends("ab")
    status = [200]
    a.behaviour = lambda request: Reply(status[0] if request.target == "/health" else 200)
    line = f"probe=/health probedrain=404,429 {QUICK}"
    server = httpd(balancer([a, b], "stickysession=S", ballast=line)).expect_log(DOWN)
    ctl.aim(server.url)
    status[0] = 429
    member = await_reason(server, "it asks for its own sessions only: it answered 429")
    assert (member["state"], member["drainedby"], member["overrides"]) == ("up", "probe", {})
    assert (server.served(4), server.served(2, cookie="S=1.a")) == ("bbbb", "aa")
    assert f'draining{{vhost="main",balancer="app",member="{a.url}"}} 1' in server.get(f"{MANAGER}/metrics").text
    assert "draining" in ctl("status").out and "no usable member" in ctl("drain app b", code=1).err
    status[0] = 500
    await_reason(server, "it answered 500")
    assert server.served(2, cookie="S=1.a") == "bb"
    status[0] = 200
    await_pass(server)
    assert "a" in server.served(4)

    # The operator's own drain is apart from the member's.
    server.patch("a", draining=True)
    await_pass(server)
    assert server.served(4) == "bbbb"


@pytest.mark.parametrize("how", ["configured", "added", "reloaded"])
def test_probefirst_keeps_a_new_member_out_until_it_passes(httpd, backends, how):
    a, b = backends("ab")
    b.hangs()
    line = "probe=/health probefirst=On probetimeout=60s probepasses=3 probeinterval=1h"
    server = httpd(balancer([a, b] if how == "configured" else [a], "stickysession=S", ballast=line))
    if how == "added":
        server.call("POST", "balancers/app/members", {"url": b.url, "route": "b"})
    elif how == "reloaded":
        server.reload(balancer([a, b], "stickysession=S", ballast=line))
    b.wait_held()
    wait_for(lambda: server.states() == ["up", "down"])
    assert server.member("b")["reason"] == "it has not passed its first probe yet" and server.member("b")["untested"]
    assert server.served(4) + server.served(2, cookie="S=1.b") == "aaaaaa"
    b.recovers()
    b.release()
    wait_for(lambda: server.states() == ["up", "up"])
    server.reload()
    assert sorted(server.served(4)) == list("aabb")


def test_probefirst_without_a_probe_keeps_no_one_out(httpd, backends):
    a, b = backends("ab")
    b.stop()
    server = httpd(balancer([a, (b, "probe=tcp probefails=1")], ballast="probefirst=On")).expect_log("probing changed")
    await_reason(server, "Connection refused", "b")
    assert server.states() == ["up", "down"] and wait_for(lambda: server.log_lines("probing changed.*refused"))
    assert server.patch("b", probe="none")["state"] == "up"


# ---- TLS ----


def expired(directory):
    path = directory / "expired.pem"
    command = ["openssl", "x509", "-in", certificate(directory), "-signkey", certificate(directory), "-days", "0"]
    path.write_bytes(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    check = ["openssl", "x509", "-in", path, "-noout", "-checkend", "0"]
    wait_for(lambda: subprocess.run(check, capture_output=True).returncode, "the certificate to expire")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, certificate(directory))
    return context


def wanting_a_certificate(directory, version):
    context = server_tls(directory)
    context.maximum_version = version
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(certificate(directory))
    return context


@pytest.mark.parametrize(
    "scheme, make, verify, reason",
    [
        ("https", expired, False, "its certificate has expired"),
        ("https", server_tls, True, "its certificate is not trusted: self"),
        ("https", lambda directory: wanting_a_certificate(directory, ssl.TLSVersion.TLSv1_2), False, "sent the alert"),
        ("h2", server_tls, False, "it does not offer HTTP/2"),
    ],
    ids=["expired", "untrusted", "client-certificate", "alpn"],
)
def test_a_failed_handshake_says_why(httpd, keep, directory, scheme, make, verify, reason):
    a = keep(Backend("a", tls=make(directory)))
    a.url = a.url.replace("https", scheme)
    conf = balancer([a], ballast=f"probe=/ {QUICK}") + "SSLProxyEngine On\n"
    conf += f"SSLProxyVerify require\nSSLProxyCACertificateFile {certificate(directory, 'ca.test')}" * verify
    server = httpd(conf, modules=MODULES).expect_log(DOWN, "AH02039", "AH02268")
    assert "the TLS handshake failed" in await_reason(server, reason)["reason"]


def test_a_member_that_speaks_no_tls_or_stays_silent_is_named(httpd):
    web, silent = httpd(""), free_port()
    with socket.create_server((HOST, silent)):
        conf = f"BalancerMember balancer://app https://{HOST}:{web.port} route=a probetimeout=10s\n"
        conf += f"BalancerMember balancer://app https://{HOST}:{silent} route=b probetimeout=200ms\n"
        server = httpd(conf + "BallastSet probe=/ probeinterval=100ms\nSSLProxyEngine On", modules=["ssl"])
        await_reason(server.expect_log(DOWN), "it does not speak TLS")
        await_reason(server, "it did not finish the TLS handshake in time", "b")


# ---- gRPC ----


@pytest.mark.parametrize("scheme", ["h2c", "h2", "http"])
def test_grpc_health_is_asked_of_a_real_server(httpd, keep, directory, scheme):
    statuses, port = replace(directory / "statuses", '{"": 1, "shop.Cart": 2}'), free_port()
    command = [sys.executable, ROOT / "test/rig/grpc_server.py", f"{HOST}:{port}", statuses]
    keep(Program("grpc", command + [certificate(directory)] * (scheme == "h2"), directory / "grpc.log", port)).wait()
    conf = f"BalancerMember balancer://app {scheme}://{HOST}:{port} route=a probe=grpc {QUICK}\nSSLProxyEngine On"
    server = httpd(conf, modules=MODULES).expect_log(DOWN)
    await_pass(server)
    server.patch("a", probe="grpc:shop.Cart")
    for known, reason in [
        ({"shop.Cart": 2}, "it reports NOT_SERVING"),
        ({"shop.Cart": 0}, "it reports UNKNOWN"),
        ({"": 1}, 'its health service does not know "shop.Cart"'),
        ({"shop.Cart": "caf\u00e9 closed"}, "it answered gRPC status 14: caf\u00e9 closed"),
        (None, "it has no gRPC health service"),
    ]:
        replace(statuses, json.dumps(known))
        assert await_reason(server, reason)["state"] == "down"
    replace(statuses, '{"shop.Cart": 1}')
    await_pass(server)


@pytest.mark.parametrize("protocol", ["h2c", "http"])
def test_a_web_server_does_not_pass_for_grpc(httpd, backends, protocol):
    server = httpd(balancer(backends("a", protocol), ballast=f"probe=grpc {QUICK}"), modules=MODULES).expect_log(DOWN)
    assert wait_for(lambda: server.member("a")["reason"]).endswith(("not gRPC", "closed the connection"))


# ---- Warnings ----

TLS = "SSLProxyEngine On\nProxyPreserveHost On\n"


@pytest.mark.parametrize(
    "member, rest, warning",
    [
        (
            "http://127.0.0.1:1 probe=/ probescheme=https probeport=2",
            "",
            "bound to fail, as it needs SSLProxyEngine On",
        ),
        ("ajp://127.0.0.1:1 probe=/ probescheme=http", "", "Set probeport"),
        ("fcgi://127.0.0.1:1 probe=grpc", "", "Set probeport"),
        ("ajp://127.0.0.1:1 probe=/ probebody=ok", "", "have no effect"),
        ("http://127.0.0.1:1 probe=tcp probedrain=404", "", "have no effect"),
        ("https://127.0.0.1:1 probe=/", TLS, "Set probehost"),
        ("https://127.0.0.1:1 probe=/ probehost=a.test", TLS, None),
        ("https://127.0.0.1:1 probe=tcp", TLS, None),
        ("https://a.test probe=/", TLS, None),
        ("https://127.0.0.1:1 probe=/", TLS + "SSLProxyCheckPeerName Off", None),
        ("ws://127.0.0.1:1 probe=/ probescheme=http", "", None),
    ],
)
def test_a_probe_that_is_bound_to_fail_is_warned_of_once(configured, member, rest, warning):
    url, _, keys = member.partition(" ")
    conf = "".join(f"BalancerMember balancer://app {url}/{n} {keys}\n" for n in "ab")
    output = configured(conf + rest, modules=MODULES).check().stdout
    assert output.count("the probe of") == bool(warning) and (warning or "Syntax OK") in output
