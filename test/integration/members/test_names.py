"""Members that are named by host, while the resolver fails and changes its mind."""
import pytest

from rig.backend import Backend
from rig.dns import neighbour
from rig.httpd import ONE_CHILD, balancer
from rig.net import later, wait_for
from rig.programs import server_tls

MODULES = ["proxy_fcgi", "proxy_ajp", "http2", "proxy_http2", "proxy_scgi", "proxy_uwsgi", "ssl"]
ELSEWHERE = neighbour(0)


@pytest.fixture
def site(configured, faults):
    def start(conf, **options):
        server = faults.start(configured(conf, modules=MODULES, **options))
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "down"', "request refused")

    return start


@pytest.fixture
def twins(keep, faults):
    """Two backends on one port. The member's name leads to the first."""
    old = keep(Backend("old"))
    return faults.name(old, "app.test"), keep(Backend("new", host=ELSEWHERE, port=old.port))


def all_at_once(server, backend, count=8):
    requests = [later(server.get, "/?hold=1") for _ in range(count)]
    wait_for(lambda: backend.held == count or any(request.done() for request in requests))
    backend.release()
    return [request.result().status for request in requests]


@pytest.mark.parametrize(
    "protocol, parameters",
    [(protocol, "") for protocol in ("http", "fcgi", "ajp", "h2c", "scgi", "uwsgi")]
    + [("http", "disablereuse=On"), ("http", "addressttl=1")],
)
def test_new_connections_in_every_child_use_the_last_good_address(site, backends, faults, protocol, parameters):
    a = faults.name(backends("a", protocol)[0])
    server = site(balancer([(a, parameters)]))
    assert server.get().status == 200
    faults.break_dns()
    assert all_at_once(server, a) == [200] * 8
    server.reload()
    assert all_at_once(server, a) == [200] * 8 and not server.events()


def test_the_name_is_still_what_tls_and_the_host_header_use(site, keep, faults, directory):
    a = faults.name(keep(Backend("a", tls=server_tls(directory, "a.test"))))
    names = []
    a.tls.sni_callback = lambda connection, name, context: names.append(name)
    server = site("SSLProxyEngine On\n" + balancer([a]), sizing=ONE_CHILD)
    assert server.served(3) == "aaa" and names == ["a.test"]
    assert a.requests[0].headers["host"] == f"a.test:{a.port}" and faults.lookups == 1


def test_each_of_a_names_addresses_is_tried(site, backends, faults):
    a = faults.name(backends("a")[0])
    faults.resolve("a.test", ELSEWHERE, a.host)
    server = site(balancer([(a, "probe=/ probeinterval=50ms")]))
    wait_for(lambda: server.member("a")["counters"]["probespassed"])
    faults.break_dns()
    assert all_at_once(server, a) == [200] * 8 and not server.events()


def test_probes_pass_while_the_resolver_fails_or_hangs(site, backends, faults):
    a = faults.name(backends("a")[0])
    server = site(balancer([(a, "probe=/ probeinterval=50ms probefails=1 probetimeout=5s disablereuse=On")]))
    wait_for(lambda: len(a.requests))
    with faults.during("stall-lookup"):
        faults.wait_stalled()
        faults.break_dns()
        seen = len(a.requests)
        wait_for(lambda: len(a.requests) > seen + 5)
        assert server.get().status == 200
    wait_for(lambda: server.log_lines("a.test does not resolve"))
    assert server.get().status == 200 and not server.events()


def test_probes_go_where_requests_go(site, twins, faults):
    old, new = twins
    server = site(balancer([(old, "probe=/health probeinterval=50ms")]), sizing=ONE_CHILD)
    assert server.get().member == "old"
    faults.resolve("app.test", ELSEWHERE)
    seen = len(old.requests)
    wait_for(lambda: len(old.requests) > seen + 5)
    assert server.get().member == "old" and not new.requests

    old.answers(503)
    wait_for(lambda: new.requests and server.states() == ["up"])
    assert server.get().member == "new"


def test_a_failed_connect_finds_the_new_address_for_all(site, twins, faults):
    old, new = twins
    server = site(balancer([old]))
    assert all_at_once(server, old) == [200] * 8
    faults.resolve("app.test", ELSEWHERE)
    old.stop()
    assert server.request("POST", "/", b"x").member == "new"
    faults.break_dns()
    assert all_at_once(server, new) == [200] * 8 and not server.events()


@pytest.mark.parametrize("how", ["addressttl=1", "disablereuse=On", "reload"])
def test_a_new_address_is_taken_up_when_mod_proxy_would(site, twins, faults, how):
    server = site(balancer([(twins[0], "" if how == "reload" else how)]))
    assert server.get().member == "old"
    faults.resolve("app.test", ELSEWHERE)
    if how == "reload":
        server.reload()
    wait_for(lambda: server.get().member == "new", timeout=20 if "ttl" in how else 0)
    assert {server.get().member for _ in range(6)} == {"new"}


def test_a_name_that_never_resolved_is_taken_up_once_it_does(site, backends, faults):
    a = faults.name(backends("a")[0])
    faults.break_dns()
    server = site(balancer([a]))
    assert server.get().status == 503 and server.member("a")["reason"] == "its name does not resolve"
    faults.resolve("a.test", a.host)
    assert server.get().member == "a"


def test_a_proxyremote_gets_the_name_and_its_own_name_may_fail(site, backends, faults):
    a, b, remote = backends("abr")
    a.url, b.url = "http://unknown.test", "http://other.test"
    remotes = f"ProxyRemote {a.url} http://missing.test:1\nProxyRemote {b.url} {faults.name(remote).url}\n"
    server = site(remotes + balancer([a, b]))
    assert server.request("POST", "/", b"x").member == "r" and remote.requests[0].target == "http://other.test/"
    assert server.member("a")["reason"] == "its name does not resolve"
