"""What a member without a line takes from its siblings, or from BallastMemberDefaults."""
import asyncio
import ssl

import pytest
import websockets

from rig.backend import Backend
from rig.dns import await_members, replace
from rig.httpd import balancer
from rig.net import HOST, free_port, later, wait_for
from rig.programs import certificate, server_tls, tomcat
from rig.spawning import make_site

MEMBERS = "balancers/app/members"
REMOTE = {"X-Forwarded-For": "192.0.2.1"}
ALL = (
    "timeout=7 connectiontimeout=250ms ping=2 acquire=30ms ttl=9 addressttl=4 min=1 smax=2 max=3 keepalive=On "
    "disablereuse=On iobuffersize=16384 receivebuffersize=4096 responsefieldsize=9000 flushpackets=auto flushwait=20 "
    "upgrade=websocket secret=s3cret retry=3 maxbusy=4 hcmethod=TCP hcinterval=3600"
)


def add(server, url, headers=None, **settings):
    return server.call("POST", MEMBERS, {"url": url, **settings}, headers=headers)


def pool(*lines):
    return '<Proxy "balancer://app">\n' + "\n".join(lines) + "\n</Proxy>\nProxyPass / balancer://app/\n"


def test_tomcat_gets_the_secret_only_from_members_that_can_be_trusted_with_it(httpd, keep, directory):
    a, b = (each.wait() for each in [keep(tomcat(directory, name)) for name in "ab"])
    conf = "BalancerPersist On\n" + balancer([(a, "secret=s3cret")], "stickysession=JSESSIONID growth=5")
    server = httpd(conf, modules=["proxy_ajp"])

    def status_of_b():
        """Before and after a stop and a start."""
        statuses = {server.get(cookie="JSESSIONID=1.b").status for _ in range(6)}
        shown = server.api("GET", "balancers").text + (server.directory / "ballast/state.xml").read_text()
        assert "s3cret" not in shown + server.log + server.get("/balancer-manager?xml=1").text
        server.stop()
        return statuses | {server.start().get(cookie="JSESSIONID=1.b").status}

    assert add(server, b.url, route="b")["connection"] == {"hassecret": True}
    assert status_of_b() == {200} and sorted(server.served(4)) == list("aabb")
    server.call("DELETE", f"{MEMBERS}/b")
    assert add(server, b.url, REMOTE, route="b")["connection"] == {}
    assert status_of_b() == {403}
    server.call("PUT", MEMBERS, [])
    server.call("PUT", MEMBERS, [{"url": b.url, "route": "b"}], headers=REMOTE)
    server.reload(conf.replace("</Proxy>", "BallastMemberDefaults secret=s3cret\n</Proxy>"))
    assert status_of_b() == {403}
    server.get(cookie="JSESSIONID=1.b")
    server.call("PUT", MEMBERS, [{"url": b.url, "route": "b"}])
    assert status_of_b() == {200}
    server.call("PUT", MEMBERS, [])
    listing = replace(directory / "members", f"{HOST}:{b.port} route=b")
    server.reload(conf.replace("</Proxy>", f"BallastDiscover file {listing} scheme=ajp\n</Proxy>"))
    await_members(server, a, b)
    wait_for(lambda: b.url in (server.directory / "ballast/state.xml").read_text())
    assert status_of_b() == {200}


@pytest.mark.parametrize("given", ["BalancerMember http://127.0.0.1:1 status=+D", "BallastMemberDefaults"])
def test_an_added_member_takes_websockets(httpd, given):
    port = free_port()
    server = httpd(pool(f"{given} upgrade=websocket"))
    add(server, f"http://{HOST}:{port}")

    async def greet(connection, *_):
        await connection.send("hello")

    async def converse():
        async with websockets.serve(greet, HOST, port), websockets.connect(f"ws://{HOST}:{server.port}/") as client:
            assert await asyncio.wait_for(client.recv(), 20) == "hello"

    asyncio.run(converse())


@pytest.mark.parametrize("place", ["section", "server"])
def test_an_added_member_gets_the_client_certificate(httpd, keep, directory, place):
    tls = server_tls(directory)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate(directory, "proxy.test"))
    a, b = (keep(Backend(name, tls=tls)) for name in "ab")
    lines = f"SSLProxyEngine On\nSSLProxyMachineCertificateFile {certificate(directory, 'proxy.test')}\n"
    conf = balancer([(a, "probe=/")])
    server = httpd(
        conf.replace("</Proxy>", f"{lines}</Proxy>") if place == "section" else conf + lines, modules=["ssl"]
    )
    add(server, b.url, route="b")
    assert sorted(server.served(24)) == list("a" * 12 + "b" * 12) and b.accepted < 8
    wait_for(lambda: server.member("b")["counters"]["probespassed"])


@pytest.mark.parametrize("given", ["siblings", "defaults"])
def test_every_parameter_arrives_as_a_line_would_give_it(httpd, given):
    lines = [f"BalancerMember http://{HOST}:{n} {ALL} route=r loadfactor=2 lbset=1 status=+H" for n in (1, 2)]
    lines += [f"BallastMemberDefaults {ALL}"] * (given == "defaults")
    server = httpd(pool(*lines), modules=["proxy_hcheck"])
    added = add(server, f"http://{HOST}:3")
    first = server.member(f"{HOST}:1")
    assert added["connection"] == first["connection"] and len(first["connection"]) == 18
    assert (added["connection"]["connectiontimeout"], added["connection"]["flushpackets"]) == (0.25, "Auto")
    differing = {name for name, value in added["settings"].items() if value != first["settings"][name]}
    assert differing == {"route", "loadfactor", "lbset", "standby"} and not added["overrides"]
    configured, _, classic = server.workers()
    differing = {name for name, value in classic.items() if value != configured[name]}
    assert differing <= {"name", "port", "id", "route", "loadfactor", "lbset", "status", "since"}


def test_only_what_the_members_of_its_scheme_agree_on_is_inherited(httpd):
    server = httpd(
        pool(
            f"BalancerMember http://{HOST}:1 timeout=5 ttl=1 maxbusy=1 slowstart=9",
            f"BalancerMember http://{HOST}:2 timeout=05 ttl=2 slowstart=9s",
            f"BalancerMember ajp://{HOST}:3 timeout=9 secret=x",
        ),
        modules=["proxy_ajp", "proxy_fcgi"],
    )
    http, ajp, fcgi = (add(server, f"{scheme}://{HOST}:9") for scheme in ("http", "ajp", "fcgi"))
    assert [each["connection"] for each in (http, ajp, fcgi)] == [{"timeout": 5}, {"timeout": 9, "hassecret": True}, {}]
    assert (http["settings"]["maxbusy"], http["settings"]["slowstart"], ajp["settings"]["slowstart"]) == (0, 9, 0)


def test_defaults_replace_inheritance_and_a_missing_upgrade_is_warned_of(httpd):
    server = httpd(pool(f"BalancerMember http://{HOST}:1 ttl=1 upgrade=websocket", 'BallastMemberDefaults timeout="3"'))
    assert server.expect_log("other members will lack it").log_lines("have upgrade=, but BallastMemberDefaults has not")
    assert add(server, f"http://{HOST}:2")["connection"] == {"timeout": 3}
    assert "timeout" not in server.member(f"{HOST}:1")["connection"]


def test_inherited_limits_hold_and_follow_a_reload(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([(a, "timeout=1 status=+D")])).expect_log(r"\[proxy(_http)?:error\]")
    server.edit(b_nwrkr=b.url, b_wyes="1")
    server.patch(b.address, disabled=False)
    assert server.get("/?hold=1").status in (502, 504)
    b.release()
    server.reload(balancer([(a, "timeout=60 status=+D")]))
    assert later(server.get, "/?delay=1.5").result(20).member == "b" and server.column("timeout") == [60, 60]


def test_an_inherited_health_check_runs(httpd, backends):
    a, b = backends("ab")
    b.answers(500)
    server = httpd(balancer([(a, "hcmethod=GET hcuri=/health hcinterval=100ms")]), modules=["proxy_hcheck"])
    server.expect_log('to "down"')
    add(server, b.url)
    wait_for(lambda: server.states() == ["up", "down"])


def test_the_first_releases_overrides_of_an_added_member_survive_what_it_now_inherits(configured):
    server = configured("BalancerPersist On\n" + pool(f"BalancerMember http://{HOST}:1 maxbusy=5 secret=x"))
    (server.directory / "ballast").mkdir(mode=0o777)
    (server.directory / "ballast").chmod(0o777)
    uuid = "00000000-0000-0000-0000-000000000001"
    (server.directory / "ballast/state.xml").write_text(
        f'<ballast-state version="1"><balancer vhost="main" name="app" nonce="{uuid}" secret="{uuid}">'
        f'<member url="http://{HOST}:2" edit="added"><override name="maxbusy" value="9" configured="0"/></member>'
        "</balancer></ballast-state>"
    )
    member = server.start().member(f"{HOST}:2")
    assert member["settings"]["maxbusy"] == 9 and member["connection"] == {"hassecret": True}


def test_a_spawned_member_takes_the_defaults_but_nothing_from_siblings(httpd, directory):
    spawn = f"BallastSpawn /usr/bin/php-cgi scheme=fcgi minprocs=1 dir={make_site(directory)}"
    server = httpd(pool(spawn, f"BalancerMember fcgi://{HOST}:1 enablereuse=On ttl=5"), modules=["proxy_fcgi"])
    spawned = wait_for(lambda: server.balancer()["members"][1:])[0]
    assert spawned["connection"] == {} and spawned["settings"]["maxbusy"] == 1
    server.reload(pool(spawn, "BallastMemberDefaults timeout=9 maxbusy=0"))
    (spawned,) = server.balancer()["members"]
    assert spawned["connection"] == {"timeout": 9} and spawned["settings"]["maxbusy"] == 0


@pytest.mark.parametrize(
    "modules, lack", [([], "mod_ssl.c, which is not loaded"), (["ssl"], "SSLProxyEngine On")], ids=["module", "engine"]
)
@pytest.mark.parametrize("scheme", ["https", "wss", "h2"])
def test_a_member_that_nothing_can_reach_is_refused(httpd, backends, modules, lack, scheme):
    server = httpd(balancer(backends("a")), modules=[*modules, "http2", "proxy_http2"])
    url = f"{scheme}://{HOST}:1"
    for response in (server.api("POST", MEMBERS, {"url": url}), server.api("PUT", MEMBERS, [url])):
        assert response.status == 422 and f"needs {lack}" in response.json()["detail"]
    assert server.form(b_nwrkr=url, b_wyes="1").status == 400 and len(server.states()) == 1


def test_sslproxyengine_counts_only_where_the_balancer_is(httpd):
    def host(name, lines):
        return f"<VirtualHost *>\nServerName {name}\n{lines}\n</VirtualHost>\n"

    member = f"BalancerMember http://{HOST}:1\n</Proxy>"
    plain, secure = (f'<Proxy "balancer://{name}">\n{member}' for name in ("plain", "secure"))
    server = httpd(host("one.test", plain) + host("two.test", f"SSLProxyEngine On\n{secure}"), modules=["ssl"])
    statuses = [
        server.api("POST", f"balancers/{name}/members", {"url": f"https://{HOST}:2"}, {"Host": vhost}).status
        for name, vhost in (("plain", "one.test"), ("secure", "two.test"))
    ]
    assert statuses == [422, 201]
