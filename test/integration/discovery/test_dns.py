"""Members from A, AAAA and SRV records."""
import itertools

import dnslib
import pytest

from rig.backend import Backend
from rig.dns import Dnsmasq, ScriptedDns, await_error, await_members, discovering, outlast_failures
from rig.dns import replicas, source, urls
from rig.httpd import THREADED
from rig.net import HOST, Load, free_port, later, wait_for
from rig.programs import certificate, server_tls

QUICK = "refresh=100ms hold=0"
FAILING = 'discovery changed from "ok" to "failing"'
UNREACHABLE = [r"\[proxy(_http)?:error\]", 'to "down"']


@pytest.fixture
def pool(keep):
    return replicas(keep, "abcde")


@pytest.fixture
def dns(keep):
    return keep(ScriptedDns())


@pytest.fixture
def site(httpd, pool, dns):
    """site(members, settings) has them as app.test, and waits until they are found."""

    def start(members, settings=QUICK, more="", outside="", **options):
        dns.has(*members)
        line = f"dns http://app.test:{pool[0].port} {settings}"
        server = httpd(discovering(line, more=more, resolver=dns) + outside, **options).expect_log(FAILING)
        await_members(server, *members)
        return server

    return start


@pytest.mark.parametrize("local", [True, False], ids=["nodata", "refuses-aaaa"])
def test_traffic_follows_dnsmasq_with_no_failed_request(httpd, keep, directory, pool, mpm, local):
    a, b, c, d, _ = pool
    dnsmasq = keep(Dnsmasq(directory, local=local))
    dnsmasq.hosts(app=[a, b])
    conf = discovering(f"dns http://app.test:{a.port} refresh=100ms hold=300ms", resolver=dnsmasq)
    server = httpd(conf, mpm=mpm).expect_log(FAILING)
    await_members(server, a, b)
    first = server.member(b.address)
    with Load(lambda: server.request("POST", "/", b"x")) as load:
        for members in ([b, c], [b, d], [a, b, c, d], [b]):
            dnsmasq.hosts(app=members)
            await_members(server, *members)
            assert set(server.served(40)) == {member.name for member in members}
    assert not load.failures
    last = server.member(b.address)
    assert (last["id"], last["source"], last["name"]) == (first["id"], "dns", "app.test")
    assert last["counters"]["elected"] == len(b.requests) and source(server)["error"] == ""
    events = [(event["what"], event["who"], event["why"]) for event in server.events() if event["member"] == c.url]
    cause = f"listed by dns http://app.test:{a.port}"
    assert events == [("added", "discovery", cause), ("removed", "discovery", f"no longer {cause}")] * 2


def test_an_aaaa_record_gives_a_member(site, keep, pool):
    six = keep(Backend("s", host="::1", port=pool[0].port))
    server = site([pool[0], six])
    assert sorted(server.served(4)) == list("aass") and six.requests[0].headers["host"] == f"app.test:{six.port}"


def test_dnsmasqs_srv_records_give_port_route_weight_and_set(httpd, keep, directory, backends):
    a, b, c = backends("abc")

    def records(*rows):
        hosts = [f"--host-record={member.name}.test,{HOST}" for member in (a, b, c)]
        return hosts + [
            f"--srv-host=_web._tcp.test,{m.name}.test,{m.port},{order},{weight}" for m, order, weight in rows
        ]

    dnsmasq = keep(Dnsmasq(directory, *records((a, 10, 3), (b, 10, 1), (c, 20, 0))))
    conf = discovering(f"srv http://_web._tcp.test {QUICK}", more="ProxySet stickysession=S", resolver=dnsmasq)
    server = httpd(conf).expect_log(FAILING)
    await_members(server, a, b, c)
    assert sorted(server.served(8)) == list("aaaaaabb") and server.served(2, cookie="S=1.c") == "cc"
    assert c.requests[0].headers["host"] == f"c.test:{c.port}"
    assert [server.member(name)["settings"]["lbset"] for name in "abc"] == [10, 10, 20]

    before = server.patch("b", loadfactor=7)
    dnsmasq.restart(*records((a, 10, 50), (b, 10, 50)))
    await_members(server, a, b)
    after = server.member("b")
    assert (after["id"], after["counters"]) == (before["id"], before["counters"])
    assert after["settings"]["loadfactor"] == 7 and after["overrides"] == {"loadfactor": {"configured": 50}}
    assert ("loadfactor", "3", "50") in [(event["what"], event["old"], event["new"]) for event in server.events()]


@pytest.mark.parametrize(
    "records, line, settings",
    [
        ([(0, 0), (0, 0)], "", [(0, 1), (0, 1)]),
        ([(0, 0), (0, 5)], "", [(0, 0.01), (0, 5)]),
        ([(1000, 65535), (1000, 655), (2000, 1)], "", [(0, 100), (0, 0.99), (1, 1)]),
        ([(0, 33), (1, 25)], "loadfactor=1 lbset=2", [(2, 1), (3, 1)]),
    ],
)
def test_srv_numbers_are_brought_into_range(httpd, dns, records, line, settings):
    for n, (priority, weight) in enumerate(records):
        dns.zone += f"_w._tcp.test. 0 SRV {priority} {weight} {n + 1} m{n}.test.\nm{n}.test. 0 A {HOST}\n"
    server = httpd(discovering(f"srv http://_w._tcp.test/app {line}", resolver=dns))
    await_members(server, *(f"http://{HOST}:{n + 1}/app" for n in range(len(records))))
    assert [(m["settings"]["lbset"], m["settings"]["loadfactor"]) for m in server.balancer()["members"]] == settings


def test_an_srv_target_that_cannot_be_looked_up_stays_while_the_others_change(httpd, dns, backends):
    a, b, c = backends("abc")

    def publish(*members):
        dns.zone = "".join(
            f"_w._tcp.test. 0 SRV 0 1 {m.port} {m.name}.test.\n{m.name}.test. 0 A {HOST}\n" for m in members
        )

    publish(a, b)
    server = httpd(discovering(f"srv http://_w._tcp.test {QUICK}", resolver=dns)).expect_log(FAILING)
    await_members(server, a, b)
    dns.fails(only=lambda question: question.qname == "a.test.")
    publish(a, c)
    await_members(server, a, c)
    assert "SERVFAIL" in await_error(server, "a.test")["error"]


def test_a_thousand_srv_records_are_all_found(httpd, keep, directory):
    lines = [f"srv-host=_w._tcp.test,m{n}.test,{n + 1},0,1\nhost-record=m{n}.test,{HOST}\n" for n in range(1000)]
    (directory / "many.conf").write_text("".join(lines))
    dnsmasq = keep(Dnsmasq(directory, f"--conf-file={directory}/many.conf"))
    server = httpd(discovering("srv http://_w._tcp.test", resolver=dnsmasq))
    wait_for(lambda: source(server)["members"] == 1000)
    assert server.member("m999")["url"] == f"http://{HOST}:1000"


# ---- The member's name ----


@pytest.mark.parametrize("scheme", ["http", "https", "h2c", "h2"])
def test_requests_and_probes_use_the_name_and_go_to_the_address(httpd, keep, directory, dns, scheme):
    secure, asked = scheme in ("https", "h2"), []
    tls = server_tls(directory, "app.test") if secure else None
    if secure:
        tls.sni_callback = lambda connection, name, context: asked.append(name)
        tls.set_alpn_protocols(["h2"] if scheme == "h2" else [])
    a, b = replicas(keep, "ab", "h2c" if "2" in scheme else "http", tls=tls)
    dns.has(a, b)
    conf = discovering(f"dns {scheme}://app.test:{a.port} probe=/health", resolver=dns)
    conf += (
        f"SSLProxyEngine On\nSSLProxyVerify require\nSSLProxyCACertificateFile {certificate(directory, 'app.test')}\n"
    )
    server = httpd(conf + "ProxyPassReverse / balancer://app/", modules=["ssl", "http2", "proxy_http2"])
    wait_for(lambda: server.states() == ["up", "up"])
    assert server.served(24) == "ab" * 12 and a.accepted < 10
    named = f"app.test:{a.port}"
    assert {request.headers.get("host") or request.headers[":authority"] for request in a.requests} == {named}
    assert a.requests[-1].headers["x-forwarded-host"] == f"{HOST}:{server.port}"
    assert set(asked) == ({"app.test"} if secure else set())
    moved = server.get(f"/?status=302&location={scheme}://{named}/next")
    assert moved.headers["Location"] == f"{server.url}/next"
    foreign = f"{scheme}://app.test.example:{a.port}/next"
    assert server.get(f"/?status=302&location={foreign}").headers["Location"] == foreign


def test_a_certificate_for_another_name_is_refused(httpd, keep, directory, dns):
    (a,) = replicas(keep, "a", tls=server_tls(directory, "other.test"))
    server = httpd(
        discovering(f"dns https://app.test:{a.port}", resolver=dns.has(a)) + "SSLProxyEngine On", modules=["ssl"]
    )
    server.expect_log(*UNREACHABLE)
    await_members(server, a)
    assert server.get().status >= 500 and not a.requests


def test_proxypreservehost_wins_over_the_name(site, pool):
    site(pool[:1], outside="ProxyPreserveHost On").get(headers={"Host": "shop.example"})
    assert pool[0].requests[0].headers["host"] == "shop.example"


def test_a_failed_connect_looks_nothing_up_and_reaches_no_drained_sibling(configured, faults, dns, pool):
    a, b, c, *_ = pool
    faults.resolve("app.test", b.host)
    server = faults.start(configured(discovering(f"dns http://app.test:{a.port}", resolver=dns.has(a, b, c))))
    server.expect_log(*UNREACHABLE)
    await_members(server, a, b, c)
    server.patch(b.address, draining=True)
    a.stop()
    assert server.served(6) == "cccccc" and faults.lookups == 0


# ---- Leaving ----


def test_a_member_that_leaves_finishes_its_requests(site, dns, pool):
    a, b, *_ = pool
    server = site([a])
    held = later(server.get, "/?hold=1")
    a.wait_held()
    dns.has(b)
    await_members(server, b)
    a.release()
    assert held.result(20).member == "a"
    wait_for(lambda: not a.connections, "its connections to close")


def test_a_lingering_member_keeps_only_its_sessions_and_can_come_back(site, dns, pool):
    a, b, *_ = pool
    server = site([a], f"{QUICK} linger=1h", more="BallastSet affinitycookie=LB")
    cookie = server.get().headers["Set-Cookie"].partition(";")[0]
    dns.has(b)
    wait_for(lambda: server.member(a.address).get("drainedby") == "discovery")
    server.reload()
    assert (server.served(3), server.served(3, cookie=cookie)) == ("bbb", "aaa")
    assert not server.member(a.address)["overrides"] and server.column("status")[0] == "Init Drn Ok "
    dns.has(a, b)
    wait_for(lambda: "a" in server.served(2))
    server.reload(server.conf.replace("linger=1h", "linger=300ms"))
    dns.has(b)
    await_members(server, b)
    changes = [event["new"] or event["what"] for event in server.events() if event["member"] == a.url]
    assert changes == ["added", "On", "Off", "On", "removed"]


def test_rotating_subsets_remove_no_one(site, dns, pool):
    server = site(pool, "refresh=100ms")
    turns = itertools.count()

    def two_of_them(reply, over_tcp):
        if reply.rr:
            reply.rr = (reply.rr * 2)[next(turns) % 5 :][:2]

    dns.script = two_of_them
    dns.outlast(60)
    assert [event["what"] for event in server.events()] == ["added"] * 5


def test_edits_outlast_an_absence(site, dns, pool):
    a, b, c, *_ = pool
    server = site([a, b, c])
    server.patch(a.address, draining=True)
    server.call("DELETE", f"balancers/app/members/{b.address}")
    dns.outlast(6)
    assert urls(server) == [a.url, c.url]
    dns.has(c)
    await_members(server, c)
    server.reload()
    dns.has(a, b, c)
    await_members(server, a, c)
    assert server.served(4) == "cccc" and server.member(a.address)["overrides"] == {"draining": {"configured": False}}
    assert server.call("POST", "balancers/app/members", {"url": b.url})["source"] == "dns"


# ---- Failures ----

FAILURES = {
    "SERVFAIL": lambda dns: dns.fails(),
    "REFUSED": lambda dns: dns.fails("REFUSED"),
    "did not answer in time": lambda dns: setattr(dns, "script", lambda reply, over_tcp: False),
    "malformed": lambda dns: setattr(dns, "script", lambda reply, over_tcp: reply.pack()[:-1]),
    "cannot be reached": lambda dns: dns.stop(),
}


@pytest.mark.parametrize("error", FAILURES)
def test_a_failing_resolver_keeps_the_last_good_set(site, dns, pool, error):
    server = site(pool[:2], f"{QUICK} emptyhold=0")
    FAILURES[error](dns)
    failing = await_error(server, error)
    assert dns.address in failing["error"] and failing["lastsuccess"] and failing["members"] == 2
    outlast_failures(server, 1 if "time" in error else 3)
    assert sorted(server.served(4)) == list("aabb") and len(server.log_lines(FAILING)) == 1
    if error != "cannot be reached":
        dns.has(pool[2]).recovers()
        await_members(server, pool[2])
        wait_for(lambda: [e["new"] for e in server.events() if e["what"] == "discovery"] == ["failing", "ok"])


def test_a_failure_for_one_family_keeps_that_familys_members(site, keep, dns, pool):
    a, b, *_ = pool
    six = keep(Backend("s", host="::1", port=a.port))
    server = site([a, six])
    dns.fails(only=lambda question: question.qtype == dnslib.QTYPE.AAAA)
    dns.has(b, six)
    await_members(server, b, six)
    await_error(server, "AAAA")


def test_nxdomain_is_believed_only_after_emptyhold(site, dns, pool):
    server = site(pool[:2])
    dns.has()
    assert "emptyhold" in await_error(server, "NXDOMAIN")["error"]
    outlast_failures(server)
    assert sorted(server.served(2)) == list("ab")
    server.reload(server.conf.replace("hold=0", "hold=0 emptyhold=500ms"))
    await_members(server)
    assert await_error(server, "app.test does not exist")["members"] == 0


def test_a_silent_resolver_delays_neither_the_start_nor_another_source(httpd, dns, directory, backends):
    (a,) = backends("a")
    dns.script = lambda reply, over_tcp: False
    (directory / "members").write_text(a.url)
    server = httpd(discovering("dns http://app.test", f"file {directory}/members", resolver=dns)).expect_log(FAILING)
    await_members(server, a)
    assert server.served(2) == "aa" and source(server)["lastsuccess"] is None
    server.reload()
    await_error(server, "did not answer in time")


def test_the_next_resolver_is_asked_when_one_fails(httpd, keep, dns, pool):
    broken = keep(ScriptedDns())
    broken.fails()
    conf = f"BallastResolver {HOST}:{free_port()} {broken.address}\n"
    server = httpd(conf + discovering(f"dns http://app.test:{pool[0].port} {QUICK}", resolver=dns.has(pool[0])))
    await_members(server, pool[0])
    dns.outlast(10)
    assert len(broken.queries) == 2 and source(server)["failures"] == 0


def test_a_second_resolver_that_lacks_the_name_empties_no_pool(httpd, keep, dns, pool):
    conf = discovering(f"dns http://app.test:{pool[0].port} {QUICK} emptyhold=0", resolver=dns.has(pool[0]))
    server = httpd(f"{conf}BallastResolver {keep(ScriptedDns()).address}\n").expect_log(FAILING)
    await_members(server, pool[0])
    dns.fails()
    outlast_failures(server)
    assert len(urls(server)) == 1 and "SERVFAIL" in source(server)["error"]
    dns.has(pool[1]).recovers()
    await_members(server, pool[1])


def test_a_second_resolver_is_not_believed_about_a_failed_aaaa_query(httpd, keep, dns):
    dns.zone = "app.test. 0 AAAA ::1\n"
    conf = discovering(f"dns http://app.test:1 {QUICK} emptyhold=0", resolver=dns)
    server = httpd(f"{conf}BallastResolver {keep(ScriptedDns()).address}\n").expect_log(FAILING)
    wait_for(lambda: urls(server))
    dns.fails(only=lambda question: question.qtype == dnslib.QTYPE.AAAA)
    outlast_failures(server)
    assert len(urls(server)) == 1


def test_a_resolver_that_knows_one_srv_target_does_not_take_the_list_over(httpd, keep, pool):
    a, b = pool[:2]
    services = "".join(f"web.test. 0 SRV 1 1 {a.port} {name}.test.\n" for name in ("a", "b.other"))
    first = keep(ScriptedDns(f"{services}a.test. 0 A {a.host}\n"))
    first.fails("REFUSED", only=lambda question: "other" in str(question.qname))
    second = keep(ScriptedDns(f"b.other.test. 0 A {b.host}\n"))
    conf = discovering(f"srv http://web.test {QUICK} emptyhold=0", resolver=first)
    server = httpd(f"{conf}BallastResolver {second.address}\n")
    await_members(server, a, b)
    first.outlast(20)
    assert len(urls(server)) == 2 and source(server)["failures"] == 0


def test_consuls_short_answers_over_udp_lose_no_member(site, dns, pool):
    dns.script = lambda reply, over_tcp: setattr(reply, "rr", reply.rr if over_tcp else reply.rr[:3])
    server = site(pool)
    dns.stop_tcp()
    await_error(server, "does not answer over TCP now")
    outlast_failures(server)
    assert len(urls(server)) == 5


@pytest.mark.parametrize("tcp", ["closed", "silent"])
def test_a_resolver_without_tcp_will_do(httpd, keep, pool, tcp):
    dns = keep(ScriptedDns(tcp=tcp == "silent")).has(*pool[:3])
    dns.script = lambda reply, over_tcp: False if over_tcp else None
    server = httpd(discovering(f"dns http://app.test:{pool[0].port} {QUICK}", resolver=dns)).expect_log(FAILING)
    await_members(server, *pool[:3])
    dns.has(pool[0])
    await_members(server, pool[0])
    wait_for(lambda: not source(server)["error"])


def test_one_slow_answer_over_tcp_after_a_reload_loses_no_member(site, dns, pool):
    silences = []

    def consul(reply, over_tcp):
        reply.rr = reply.rr if over_tcp else reply.rr[:3]
        return silences.pop() if over_tcp and silences else None

    dns.script = consul
    server = site(pool, "refresh=30s hold=0")
    silences += [False, False]
    server.reload()
    await_error(server, "does not answer over TCP now")
    wait_for(lambda: not source(server)["error"])
    assert "removed" not in [event["what"] for event in server.events()]


@pytest.mark.parametrize("fault", ["referral", "fails only A"])
def test_the_next_resolver_is_asked_what_the_first_leaves_open(httpd, keep, dns, pool, fault):
    def refer(reply, over_tcp):
        reply.rr = []
        reply.header.aa = reply.header.ra = 0

    first = keep(ScriptedDns()).has(pool[1])
    first.script = refer
    if fault != "referral":
        first.fails(only=lambda question: question.qtype == dnslib.QTYPE.A)
    conf = discovering(f"dns http://app.test:{pool[0].port} {QUICK}", resolver=dns.has(pool[0]))
    await_members(httpd(f"BallastResolver {first.address}\n" + conf), pool[0])


def test_the_systems_resolver_is_used_with_its_search_list(configured, faults, dns, pool):
    a = pool[0]
    faults.resolver(dns)
    dns.has(a, name="app.two.test")
    conf = f'<Proxy "balancer://app">\nBallastDiscover dns http://app:{a.port} {QUICK} emptyhold=0\n</Proxy>'
    server = configured(conf)
    server.environment.update(LOCALDOMAIN="one.test two.test", RES_OPTIONS="ndots:5")
    faults.start(server).expect_log(FAILING)
    await_members(server, a)
    assert server.member(a.address)["name"] == "app"
    assert [name for name, kind, _ in dns.queries if kind == "A"][:2] == ["app.one.test.", "app.two.test."]

    # The last name in the list does not exist, which must not hide the failure before it.
    dns.fails(only=lambda question: question.qname == "app.two.test.")
    await_error(server, "SERVFAIL")
    outlast_failures(server)
    assert urls(server) == [a.url]


# ---- Once for the server ----


@pytest.mark.parametrize("ttl, least", [(0, 1), (2, 2)])
def test_the_ttl_sets_the_pace_of_one_process(httpd, dns, pool, ttl, least):
    server = httpd(discovering(f"dns http://app.test:{pool[0].port}", resolver=dns.has(pool[0], ttl=ttl)))
    dns.outlast(8)
    times = [when for _, kind, when in dns.queries if kind == "A"]
    assert len(server.children) > 1 and times[-1] - times[0] > (len(times) - 2) * least


def test_a_repeated_answer_changes_nothing(site, dns, pool):
    server = site(pool)
    dns.script = lambda reply, over_tcp: reply.rr.sort(key=lambda record: hash((str(record), len(dns.queries))))
    before = server.balancer()["revision"], server.events()
    dns.outlast(20)
    assert (server.balancer()["revision"], server.events()) == before


@pytest.mark.parametrize("churn", ["killed", "short-lived"])
def test_discovery_goes_on_when_children_end(site, dns, pool, churn):
    a, b, *_ = pool
    sizing = THREADED + "MaxConnectionsPerChild 3\n" * (churn == "short-lived")
    server = site([a], "refresh=100ms hold=500ms", sizing=sizing).expect_log(
        "killed successively", "AH00484", "AH03490"
    )
    if churn == "killed":
        server.kill_children()
    dns.has(b)
    await_members(server, b)


# ---- Reloads and restarts ----


def test_the_last_good_set_and_its_edits_survive_a_restart_without_dns(site, dns, pool):
    a, b, c, d, _ = pool
    server = site([a, b, c, d], f"{QUICK} probe=/", outside="BalancerPersist On")
    wait_for(lambda: set(server.states()) == {"up"})
    server.patch(a.address, draining=True)
    server.patch(c.address, disabled=True)
    server.call("DELETE", f"balancers/app/members/{d.address}")
    dns.has(a, b, d)
    await_members(server, a, b)
    wait_for(lambda: "absent" in (server.directory / "ballast/state.xml").read_text())
    server.kill()
    dns.fails()
    server.start()
    assert urls(server) == [a.url, b.url] and server.served(3, "/page") == "bbb"
    assert b.requests[-1].headers["host"] == f"app.test:{b.port}"
    dns.has(a, b, c, d).recovers()
    await_members(server, a, b, c)
    assert server.member(c.address)["settings"]["disabled"]


def test_a_changed_line_takes_over_with_no_failed_request(httpd, dns, pool):
    a, b, c, *_ = pool
    dns.zone = f"app.test. 0 A {b.host}\nnew.test. 0 A {c.host}\n"
    server = httpd(discovering(more=f"BalancerMember {a.url}", resolver=dns)).expect_log(FAILING)
    with Load(server.get) as load:
        for name, member in (("app", b), ("new", c)):
            dns.fails()
            server.reload(discovering(f"dns http://{name}.test:{a.port} {QUICK}", resolver=dns))
            await_error(server, "SERVFAIL")
            load.more(20)
            dns.recovers()
            await_members(server, member)
    assert not load.failures
    server.reload(discovering(more=f"BalancerMember {a.url}"))
    assert urls(server) == [a.url] and "discovery" not in server.balancer()


def test_a_configured_member_stays_the_configurations(site, dns, pool):
    a, b, *_ = pool
    server = site([a, b], more=f"BalancerMember {a.url} loadfactor=3")
    assert [member["source"] for member in server.balancer()["members"]] == ["config", "dns"]
    dns.has(b)
    dns.outlast(6)
    assert urls(server) == [a.url, b.url]
