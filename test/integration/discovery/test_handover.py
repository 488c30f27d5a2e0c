"""A member that passes from one source to another."""
from rig.backend import Backend
from rig.dns import ScriptedDns, await_error, await_members, discovering, replace, replicas, source
from rig.net import HOST, wait_for
from rig.programs import certificate, server_tls

FAILING = 'discovery changed from "ok" to "failing"'
A, B, C, D = (f"http://{HOST}:{n}" for n in range(1, 5))


def drain(server):
    server.patch(f"{HOST}:1", draining=True)


def is_drained(server):
    return server.member(f"{HOST}:1")["settings"]["draining"]


def departures(server):
    return [event["member"] for event in server.events() if event["what"] == "removed"]


def test_a_member_that_two_files_list_stays_while_either_does(httpd, directory):
    one, two = replace(directory / "one", f"{A}\n{B}"), replace(directory / "two", C)
    server = httpd(discovering(f"file {one} refresh=100ms", f"file {two} refresh=100ms"))
    await_members(server, A, B, C)
    replace(two, f"{C}\n{A}\n{D}")
    await_members(server, A, B, C, D)
    drain(server)
    replace(one, B)
    wait_for(lambda: source(server, 1)["members"] == 3)
    assert is_drained(server) and not departures(server)
    replace(two, C)
    await_members(server, B, C)


def test_a_line_that_has_stopped_listing_a_member_does_not_get_it(httpd, directory):
    one, two = replace(directory / "one", f"{A}\n{B}"), replace(directory / "two", C)
    server = httpd(discovering(f"file {one} refresh=100ms", f"file {two} refresh=100ms")).expect_log(FAILING)
    await_members(server, A, B, C)
    for listed in ([A, C, D], [C]):
        replace(two, "\n".join(listed))
        await_members(server, *{A, B, *listed})
    two.unlink()
    replace(one, B)
    await_members(server, B, C)


def test_member_lines_can_go_after_discovery_has_been_added_even_while_dns_fails(httpd, keep):
    a, b = replicas(keep, "ab")
    dns = keep(ScriptedDns()).has(a, b)
    line = f"dns http://app.test:{a.port} refresh=100ms"
    members = f"BalancerMember {a.url} route=a\nBalancerMember {b.url}"
    server = httpd("BalancerPersist On\n" + discovering(line, more=members, resolver=dns)).expect_log(FAILING)
    wait_for(lambda: source(server)["lastsuccess"])
    server.patch("a", draining=True)
    dns.fails()
    server.reload("BalancerPersist On\n" + discovering(line, resolver=dns))
    await_error(server, "SERVFAIL")
    assert server.served(4) == "bbbb" and server.member("a")["source"] == "dns" and not departures(server)


def test_an_added_member_that_a_file_lists_keeps_its_drain_and_gets_the_files_parameters(httpd, directory, backends):
    a, b = backends("ab")
    listing = replace(directory / "members", B)
    server = httpd(discovering(f"file {listing} refresh=100ms timeout=1", more="ProxySet stickysession=S"))
    server.expect_log(r"proxy(_http)?:error")
    await_members(server, B)
    server.call("PUT", "balancers/app/members", [{"url": a.url, "route": "a"}])
    server.patch("a", draining=True)
    assert server.get("/?delay=1.3", cookie="S=1.a").status == 200
    replace(listing, f"{a.url} route=a\n{b.url}")
    await_members(server, a, b)
    server.call("PUT", "balancers/app/members", [])
    assert server.member("a")["source"] == "file" and server.served(3) == "bbb"
    assert server.request("POST", "/?delay=1.5", headers={"Cookie": "S=1.a"}).status in (502, 504)


def test_two_lines_can_change_in_one_reload(httpd, directory):
    def conf(suffix):
        files = [replace(directory / f"{n}{suffix}", url) for n, url in enumerate([B, A])]
        return discovering(*(f"file {each} refresh=100ms" for each in files))

    server = httpd(conf("old"))
    await_members(server, A, B)
    drain(server)
    server.reload(conf("new"))
    wait_for(lambda: [source(server, n)["members"] for n in (0, 1)] == [1, 1])
    assert is_drained(server) and not departures(server)


def test_a_start_with_a_changed_line_keeps_the_saved_members(httpd, directory):
    old = replace(directory / "old", f"{A}\n{B}")
    server = httpd("BalancerPersist On\n" + discovering(f"file {old} refresh=100ms")).expect_log(FAILING)
    await_members(server, A, B)
    drain(server)
    server.stop()
    server.configure(server.conf.replace("/old", "/new"))
    await_members(server.start(), A, B)
    replace(directory / "new", f"{A}\n{C}")
    await_members(server, A, C)
    assert is_drained(server)


def test_a_renamed_target_gets_connections_that_are_checked_for_its_new_name(httpd, keep, directory):
    def zone(name):
        return f"_web._tcp.test. 0 SRV 0 0 {a.port} {name}.\n{name}. 0 A {HOST}"

    a = keep(Backend("a", tls=server_tls(directory, "old.test")))
    dns = keep(ScriptedDns(zone("old.test")))
    conf = discovering("srv https://_web._tcp.test refresh=100ms", resolver=dns)
    conf += f"SSLProxyEngine On\nSSLProxyVerify require\nSSLProxyCACertificateFile {certificate(directory, 'old.test')}"
    server = httpd(conf, modules=["ssl"]).expect_log(r"(ssl|proxy|proxy_http):error", 'to "down"')
    await_members(server, a)
    assert server.served(12) == "a" * 12
    dns.zone = zone("new.test")
    wait_for(lambda: server.member(a.address)["name"] == "new.test")
    assert server.served(12) == "!" * 12
