"""One configuration and one script of requests, run on mod_proxy_balancer and on mod_ballast.

Each scenario returns what it saw. The two must agree, and agree with what is expected, so that a
scenario cannot pass by failing on both.
"""
import re
import socket
import time

import pytest

from rig import net
from rig.backend import Backend
from rig.httpd import ONE_CHILD, balancer
from rig.net import HOST, free_port, later, wait_for

MODULES = ["proxy_fcgi", "proxy_ajp", "proxy_hcheck", "headers", "rewrite", "status", "env"]


@pytest.fixture
def compare(httpd):
    def run(conf, scenario, expected=None, **options):
        seen = []
        for stock in (True, False):
            server = httpd(conf, stock=stock, modules=MODULES, **options)
            server.expect_log(r"\[proxy(_\w+)?:(error|warn)\]", 'to "down"', "request refused", "AH10411", "AH10508")
            seen.append(scenario(server))
            server.stop()
        assert seen[1] == seen[0]
        assert expected is None or seen[0] == expected
        return seen[0]

    return run


def with_parameters(members, parameters):
    return list(zip(members, parameters.split("|")))


@pytest.mark.parametrize(
    "parameters, expected",
    [
        ("||", "abcabcabcabc"),
        ("loadfactor=2.5|loadfactor=1|loadfactor=1.5", "acbaacabcaac"),
        ("lbset=1|lbset=0|lbset=0", "bcbcbcbcbcbc"),
        ("lbset=7|status=+D|lbset=3 status=+S", "aaaaaaaaaaaa"),
        ("|status=+H|", "acacacacacac"),
        ("status=+D|status=+H|status=+H", "bcbcbcbcbcbc"),
        ("status=+D|status=+H|lbset=1", "bbbbbbbbbbbb"),
        ("||status=+R", "abababababab"),
        ("status=+D||status=+R", "bcbcbcbcbcbc"),
        ("status=+N|status=+R|status=+R", "bbbbbbbbbbbb"),
        ("status=+D|status=+H|status=+R", "cccccccccccc"),
        ("status=+D|status=+R lbset=1|lbset=1", "cccccccccccc"),
        ("status=+N||", "bcbcbcbcbcbc"),
        ("status=+E||status=+D-D", "abcabcabcabc"),
        ("status=+D|status=+N|status=+S", "!!!!!!!!!!!!"),
    ],
)
def test_load_factors_sets_and_flags(compare, backends, parameters, expected):
    compare(balancer(with_parameters(backends("abc"), parameters)), lambda server: server.served(12), expected)


def test_each_mpm_gives_the_same_order_and_counts(compare, backends, mpm):
    def scenario(server):
        served = server.served(12, "/?size=100")
        wait_for(lambda: server.column("busy") == [0, 0])
        return served, server.column("elected"), server.column("read"), server.column("max"), server.column("smax")

    assert compare(balancer(with_parameters(backends("ab"), "loadfactor=2|max=5")), scenario, mpm=mpm)[1] == [8, 4]


@pytest.mark.parametrize(
    "parameters, settings, expected",
    [
        ("status=+N||", "", "aaaa"),
        ("status=+H||", "", "aaaa"),
        ("lbset=2||", "", "aaaa"),
        ("status=+D redirect=c||status=+N", "", "cccc"),
        ("status=+D redirect=b|status=+D redirect=c|", "nofailover=On", "cccc"),
        ("status=+D redirect=b|status=+D redirect=a|", "", "cccc"),
        ("status=+D||", "nofailover=On", "!!!!"),
        ("route=x||", "nofailover=On", "abca"),
        ("status=+H|route=a|", "", "bbbb"),
        ("status=+D|route=a status=+H|", "", "bbbb"),
        ("status=+D||", "", "bcbc"),
    ],
)
def test_sessions_drains_redirects_and_nofailover(compare, backends, parameters, settings, expected):
    conf = balancer(with_parameters(backends("abc"), parameters), f"stickysession=ROUTEID {settings}")
    compare(conf, lambda server: server.served(4, cookie="ROUTEID=.a"), expected)


@pytest.mark.parametrize(
    "settings, expected", [("", "ccc"), ("maxattempts=0", "!"), ("maxattempts=1", "!"), ("maxattempts=2", "ccc")]
)
def test_maxattempts(compare, backends, settings, expected):
    a, b, c = backends("abc")
    a.stop()
    b.stop()
    compare(balancer([a, b, c], settings), lambda server: server.served(len(expected)), expected)


def test_a_dead_member_gives_way_to_a_spare_a_standby_and_the_next_set(compare, backends):
    members = backends("abcd")
    conf = balancer(with_parameters(members, "retry=600|status=+R retry=600|status=+H retry=600|lbset=1"))

    def scenario(server):
        served = server.served(2)
        for member in members[:3]:
            member.stop()
            served += server.served(2)
        for member in members[:3]:
            member.start()
        return served + server.served(2), server.column("status")

    compare(conf, scenario, ("aabbccdddd", ["Init Err ", "Init Err Spar ", "Init Err Stby ", "Init Ok "]))


@pytest.mark.parametrize("settings, expected", [("", "!a"), ("forcerecovery=Off", "!!")])
def test_forcerecovery(compare, backends, settings, expected):
    (a,) = backends("a")

    def scenario(server):
        a.stop()
        served = server.served(1)
        a.start()
        return served + server.served(1)

    compare(balancer([(a, "retry=600")], settings), scenario, expected)


@pytest.mark.parametrize("retry", [0, 1])
def test_retry_brings_a_member_back(compare, backends, retry):
    a, b = backends("ab")

    def scenario(server):
        a.stop()
        first = server.get().member
        a.start()
        wait_for(lambda: server.get().member == "a")
        return first, server.column("status")

    compare(balancer([(a, f"retry={retry}"), b]), scenario, ("b", ["Init Ok "] * 2))


@pytest.mark.parametrize(
    "parameters, settings, path, expected",
    [
        ("", "failonstatus=500,404", "/?status=404", "Init Err "),
        ("", "failonstatus=500", "/?status=404", "Init Ok "),
        ("status=+I", "failonstatus=500", "/?status=500", "Init Ign Ok "),
        ("timeout=1", "failontimeout=On", "/?hold=1", "Init Err "),
        ("timeout=1", "failonstatus=502", "/?hold=1", "Init Err "),
        ("timeout=1", "", "/?hold=1", "Init Ok "),
    ],
)
def test_failonstatus_and_failontimeout(compare, backends, parameters, settings, path, expected):
    a, b = backends("ab")

    def scenario(server):
        failed = server.request("POST", path, b"x").status >= 400
        wait_for(lambda: server.column("busy") == [0, 0])
        return failed, server.column("status")[0], "a" in server.served(4)

    compare(balancer([(a, parameters), b], settings), scenario, (True, expected, "Ok" in expected))


def test_timeout_waits_for_a_member_and_then_gives_up(compare, backends):
    (a,) = backends("a")

    def scenario(server):
        unanswered = server.get().status
        server.edit(b_tmo=30)
        waiting = later(server.get)
        with pytest.raises(TimeoutError):
            waiting.result(0.5)
        server.edit(a, w_status_D=0)
        return unanswered, waiting.result().member

    compare(balancer([(a, "status=+D")], "timeout=1"), scenario, (503, "a"))


@pytest.mark.parametrize("parameters, third", [("max=2 acquire=100", 503), ("max=2", 200)])
def test_max_and_acquire(compare, backends, parameters, third):
    (a,) = backends("a")

    def scenario(server):
        server.expect_log("came free in time")
        held = [later(server.get, "/?hold=1") for _ in range(2)]
        a.wait_held(2)
        extra = later(server.get)
        wait_for(lambda: extra.done() if third == 503 else server.column("busy") == [3])
        a.release()
        return [answer.result().status for answer in [*held, extra]], a.most_active

    compare(balancer([(a, parameters)]), scenario, ([200, 200, third], 2), sizing=ONE_CHILD)


@pytest.mark.parametrize("parameters, kept", [("", 4), ("smax=1", 4), ("smax=1 ttl=1", 1), ("disablereuse=On", 0)])
def test_smax_and_disablereuse(compare, backends, parameters, kept):
    (a,) = backends("a")

    def scenario(server):
        wait_for(lambda: not a.connections)
        held = [later(server.get, "/?hold=1") for _ in range(4)]
        a.wait_held(4)
        a.release()
        statuses = {answer.result().status for answer in held}
        wait_for(lambda: server.get() and server.column("busy") == [0] and len(a.connections) == kept)
        return statuses

    compare(balancer([(a, parameters)]), scenario, {200}, sizing=ONE_CHILD)


def test_a_connection_is_reused_until_it_has_been_idle_for_ttl(compare, backends):
    (a,) = backends("a")

    def scenario(server):
        before = a.accepted
        connection = net.connect(server.port)
        assert [net.send(connection, "GET", "/").status for _ in range(3)] == [200] * 3
        reused = a.accepted - before
        time.sleep(2.2)  # the idle time is what is tested
        server.get()
        return reused, a.accepted - before

    compare(balancer([(a, "ttl=2")]), scenario, (1, 2), sizing=ONE_CHILD)


@pytest.mark.parametrize("protocol", ["http", "ajp"])
def test_a_member_that_ignores_its_ping_is_passed_over_even_for_a_post(compare, backends, protocol):
    a, b = backends("ab", protocol)
    a.ping = a.hold
    a.early = lambda request: a.hold()

    def scenario(server):
        return server.request("POST", "/", b"once").member, b.requests[-1].body, server.column("status")[0]

    compare(balancer([(a, "ping=200ms retry=600"), b]), scenario, ("b", b"once", "Init Err "))
    assert not a.requests


VARIABLES = ["NAME", "WORKER_NAME", "WORKER_ROUTE", "ROUTE_CHANGED", "SESSION_STICKY", "SESSION_ROUTE"]


@pytest.mark.parametrize("settings", ["", "stickysession=ID|id", "stickysession=ID stickysessionsep=Off"])
def test_variables_and_notes(compare, backends, settings):
    a, b, c = backends("abc")
    c.stop()
    conf = "".join(f'Header always set X-{name} "%{{BALANCER_{name}}}e"\n' for name in VARIABLES)
    conf += "".join(f'Header always set X-{name} "expr=%{{note:session-{name}}}"\n' for name in ("sticky", "route"))
    conf += balancer([a, (b, "status=+D redirect=a"), (c, "lbset=1")], settings)
    requests = [
        ("/", cookie) for cookie in [None, "ID=x.a", "ID=x.b", "ID=x.c", "ID=x.gone", "ID=x.", "ID=nodot", "OTHER=x.a"]
    ]
    requests += [("/?id=x.a", "ID=x.b"), ("/p;id=x.b", None)] + [("/", "ID=a")] * ("Off" in settings)

    def scenario(server):
        answers = [server.get(path, cookie=cookie) for path, cookie in requests]
        return [[answer.headers[f"X-{name}"] for name in [*VARIABLES, "sticky", "route"]] for answer in answers]

    assert compare(conf, scenario)[0][:3] == ["balancer://app", a.url, "a"]


PATHS = [
    "/", "/a/b", "/a//b", "/a/./b", "/a/../b", "/a%20b", "/a%2Fb",
    "/a%25b", "/a%2525b", "/a%3Fb", "/a%23b", "/a+b", "/a;x=1/b",
    "/a%3Bx", "/caf%C3%A9", "/%7Euser", "/a%7Cb", "/a[1]", "/a%5Cb",
    "/a?", "/a?x=1&y=%20", "/a?x=a+b%26c", "/a?x=%", "/a??b",
    "/a?u=http://h/p", "/a:b@c", "/a%00b", "/a%0Ab", "/a'b(c)!*", "/index.php/extra/path?q=1",
]  # fmt: skip
MAPPINGS = {
    "ProxyPass": "ProxyPass /m/ balancer://app/base/",
    "no slashes": "ProxyPass /m balancer://app",
    "nocanon": "ProxyPass /m/ balancer://app/ nocanon",
    "mapping=servlet": "ProxyPass /m/ balancer://app/ mapping=servlet",
    "ProxyPassMatch": "ProxyPassMatch ^/m/(.*)$ balancer://APP/x/$1",
    "RewriteRule": "RewriteEngine On\nRewriteRule ^/m/(.*)$ balancer://app/$1 [P]",
    "RewriteRule NE": "RewriteEngine On\nRewriteRule ^/m/(.*)$ balancer://app/$1 [P,NE]",
    "SetHandler": "<Location /m/>\nSetHandler proxy:balancer://app\n</Location>",
}


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("protocol", ["http", "fcgi", "ajp"])
def test_members_are_asked_for_the_same_urls(compare, backends, protocol, mapping):
    (a,) = backends("a", protocol)
    conf = f"AllowEncodedSlashes NoDecode\nBalancerMember balancer://app {a.url}/root\n{MAPPINGS[mapping]}"

    def scenario(server):
        seen = []
        for path in PATHS:
            a.requests.clear()
            status = server.get("/m" + path).status
            sent = [
                (request.target, request.headers.get("SCRIPT_FILENAME"), request.headers.get("PATH_INFO"))
                for request in a.requests
            ]
            seen.append((path, status, re.sub(r"httpd\d", "", str(sent))))
        return seen

    assert sum(status == 200 for _, status, _ in compare(conf, scenario)) >= 20


def test_proxypassreverse_maps_every_member(compare, backends):
    a, b = backends("ab")

    def scenario(server):
        places = [f"{a.url}/in/x?y=1", f"{b.url}/in/", f"{a.url}/out", "http://elsewhere.example/in/x"]
        answers = [server.get(f"/front/?status=302&location={place}") for place in places]
        return [answer.headers["Location"].replace(server.url, "") for answer in answers]

    conf = balancer([a, b], path="/front/") + "ProxyPassReverse /front/ balancer://app/in/"
    compare(conf, scenario, ["/front/x?y=1", "/front/", f"{a.url}/out", "http://elsewhere.example/in/x"])


def test_unix_sockets(compare, keep, directory):
    members = [keep(Backend(name, protocol, directory / name)) for name, protocol in [("a", "http"), ("b", "fcgi")]]

    def scenario(server):
        served = server.served(4)
        server.edit(members[0], w_status_D=1)
        server.edit(w="fcgi://b", w_lf=2)
        return served + server.served(2), server.column("name"), server.column("loadfactor")

    compare(balancer(members), scenario, ("ababbb", [member.url for member in members], ["1.00", "2.00"]))


def test_proxyremote_carries_balanced_requests(compare, backends):
    a, b, remote = backends("abr")

    def scenario(server):
        return server.served(4, "/x"), remote.requests[-1].target

    compare(f"ProxyRemote {b.url} {remote.url}\n" + balancer([a, b]), scenario, ("arar", f"{b.url}/x"))


def test_virtual_hosts_share_members_and_keep_their_own_policy(compare, backends):
    a, b, c = backends("abc")
    hosts = {
        "plain": "",
        "own-cookie": "ProxyPass /own/ balancer://app/ stickysession=OWN nofailover=On",
        "private": balancer([c], name="private", path="/private/"),
        "apart": "BalancerInherit Off\nProxyPassInherit Off\n" + balancer([c], path="/apart/"),
    }
    conf = balancer([a, b], "stickysession=ID", path="/main/")
    conf += "".join(f"<VirtualHost *:*>\nServerName {name}\n{body}\n</VirtualHost>\n" for name, body in hosts.items())

    def scenario(server):
        def ask(host, path, cookie=None):
            answer = server.get(path, cookie=cookie, headers={"Host": host})
            return answer.member or str(answer.status)

        seen = [
            ask("plain", "/main/", "ID=.b"),
            ask("own-cookie", "/own/", "ID=.a; OWN=.b"),
            ask("private", "/private/"),
        ]
        seen += [ask("plain", "/private/"), ask("apart", "/apart/")]
        server.edit(b, w_status_D=1)
        return seen + [ask("plain", "/main/", "ID=.b"), ask("own-cookie", "/own/", "OWN=.b"), ask("private", "/main/")]

    compare(conf, scenario, ["b", "b", "c", "404", "c", "a", "503", "a"])


def test_an_unknown_or_empty_balancer(compare):
    conf = '<Proxy "balancer://empty">\nProxySet timeout=1\n</Proxy>\nProxyPass /e balancer://empty\n'
    conf += "RewriteEngine On\nRewriteRule ^/u balancer://unknown/ [P]"
    compare(conf, lambda server: [server.get(path).status for path in ("/e", "/u")], [503, 500])


def test_hcheck_takes_a_member_out_and_brings_it_back(compare, backends, mpm):
    a, b = backends("ab")
    conf = "ProxyHCExpr fine {%{REQUEST_STATUS} =~ /^2/}\n"
    conf += balancer([(a, "hcmethod=GET hcuri=/hc hcinterval=100ms hcexpr=fine hcfails=2"), b])

    def scenario(server):
        a.answers(302)
        wait_for(lambda: server.column("status")[0] == "Init HcFl ")
        served = server.served(4)
        a.recovers()
        wait_for(lambda: server.column("status")[0] == "Init Ok ")
        return served, sorted(server.served(4))

    compare(conf, scenario, ("bbbb", list("aabb")), mpm=mpm)


def test_hcheck_ends_an_error_state_early(compare, backends):
    a, b = backends("ab")

    def scenario(server):
        server.request("POST", "/?status=500", b"x")
        wait_for(lambda: server.column("busy") == [0, 0])
        wait_for(lambda: server.column("status")[0] == "Init Ok ")
        return sorted(server.served(4))

    compare(balancer([(a, "hcmethod=TCP hcinterval=500ms retry=600"), b], "failonstatus=500"), scenario, list("aabb"))


def test_a_member_added_under_growth_starts_disabled_and_gets_a_check(compare, backends):
    a, b = backends("ab")

    def scenario(server):
        server.edit(b_nwrkr=b.url, b_wyes=1)
        added = server.column("status")
        server.edit(b, w_status_D=0)
        served = set(server.served(4))
        b.answers(500)
        server.edit(b, w_hm="GET", w_hi=100, w_hu="/hc")
        wait_for(lambda: server.column("status")[1] == "Init HcFl ")
        b.recovers()
        return added, served

    compare(balancer([a], "growth=1"), scenario, (["Init Ok ", "Init Dis "], set("ab")))


def test_a_configured_nonce_is_used(compare, backends):
    (a,) = backends("a")

    def scenario(server):
        server.post_form({"b": "app", "w": a.url, "nonce": "fixed", "w_status_N": 1})
        return server.nonce(), server.column("status")

    compare(balancer([a], "nonce=fixed"), scenario, ("fixed", ["Init Drn Ok "]))


@pytest.mark.parametrize("page", ["?auto", ""])
def test_mod_status_shows_the_same_lines(compare, backends, page):
    a, b, c = backends("abc")
    c.stop()
    conf = "ProxyStatus On\n<Location /status>\nSetHandler server-status\n</Location>\nProxyPass /status !\n"

    def scenario(server):
        server.served(4, "/?size=5000")
        server.edit(b, w_status_N=1, w_wr="other", w_lf=3)
        server.edit(b_ss="A|b")
        wait_for(lambda: server.column("busy") == [0] * 3)
        text = server.get(f"/status{page}").text
        held = later(server.get, "/?hold=1")
        a.wait_held()
        assert "ProxyBalancer[0]Worker[0]Busy: 1" in server.get("/status?auto").text
        a.release()
        held.result()
        return re.findall(r"ProxyBalancer.*", text) if page else re.findall(r"<td>(?:http<|A \|).*", text)

    assert len(compare(conf + balancer([a, b, (c, "retry=600")]), scenario)) == (19 if page else 4)


def test_an_http_10_client_without_a_host_header(compare, backends):
    def scenario(server):
        with socket.create_connection((HOST, server.port)) as client:
            client.sendall(b"GET /?size=3 HTTP/1.0\r\n\r\n")
            return net.read_raw(client).body

    compare(balancer(backends("a")) + f"ProxyPass /unused http://{HOST}:{free_port()}", scenario, b"xxx")
