"""Finding a session's member, and what happens when it is gone."""
import collections
import csv
import itertools
import pathlib
import socket

import pytest

from rig import net
from rig.httpd import balancer
from rig.net import HOST

STICKY = "stickysession=JSESSIONID|jsessionid"
TABLE = pathlib.Path(__file__).parents[1] / "fixtures/sticky.tsv"
ROWS = list(
    csv.DictReader(
        (line for line in TABLE.read_text().splitlines() if line[0] != "#"), delimiter="\t", quoting=csv.QUOTE_NONE
    )
)


def sticks_to(server, path, cookie):
    """The one member that answers three such requests in a row, or None."""
    served = set(server.served(3, path, cookie=None if cookie == "-" else cookie))
    return served.pop() if len(served) == 1 else None


def test_every_row_of_the_table_reaches_its_member(httpd, backends, mpm):
    server = httpd(balancer(backends("abc"), STICKY), mpm=mpm)
    assert len(ROWS) == 20
    assert [row for row in ROWS if sticks_to(server, row["path"], row["cookie"]) != row["member"]] == []


@pytest.mark.parametrize("settings", ["", "scolonpathdelim=On", "stickysessionsep=:", "stickysessionsep=Off"])
def test_whatever_sticks_on_stock_sticks_here(httpd, backends, settings):
    a, b, c = backends("abc")
    conf = "Header set X-Moved 1 env=BALANCER_ROUTE_CHANGED\n" + balancer(
        [a, (b, "route=node.b"), (c, "route=b")], f"{STICKY} {settings}"
    )
    stock, ours = (httpd(conf, stock=stock, modules=["headers"]) for stock in (True, False))
    values = [
        start + route + end
        for start, route, end in itertools.product(["", "x.", ".", "x:"], ["a", "node.b"], ["", ",y.b", ";k=v"])
    ]
    cookies = ["JSESSIONID={}", "o=1;JSESSIONID ={}", "o=1, JSESSIONID={}, p=z.b", "o=hello JSESSIONID={}"]
    paths = [
        "/?jsessionid={}&z=1",
        "/p;jsessionid={}?z=1",
        "/?xjsessionid={}",
        "/p/jsessionid={}",
        "/?z=1;jsessionid={}",
    ]
    requests = [("/", form.format(value)) for form in cookies for value in values]
    requests += [(form.format(value), None) for form in paths for value in values]

    def stuck(server):
        answers = {request: server.get(*request) for request in requests}
        return {
            request: answer.member for request, answer in answers.items() if "X-Moved" not in answer.headers
        }.items()

    assert len(stuck(stock)) >= 18 and stuck(stock) <= stuck(ours)


@pytest.mark.parametrize(
    "path, cookie",
    [
        ("/", 'o=1; JSESSIONID = "x.y%2eb" ; p=2'),
        ("/", "JSESSIONID=s%3Ax.y.z.b"),
        ("/", "JSESSIONID=x.gone, JSESSIONID=x.b"),
        ("/", "JSESSIONID=" + "x" * 3000 + ".b"),
        ("/?a=1&jsessionid=x%2Eb&c=2", "-"),
        ("/?jsessionid=&jsessionid=x.gone&jsessionid=x.y.b", "-"),
        ("/one;k=v;jsessionid=x.b/two.a?next=c.a", "-"),
        ("/;xjsessionid=x.a;jsessionid=b", "JSESSIONID=x.a"),
    ],
)
def test_each_kind_of_form_is_understood(httpd, backends, path, cookie):
    assert sticks_to(httpd(balancer(backends("abc"), STICKY)), path, cookie) == "b"


def test_a_cookie_in_a_second_header_is_found(httpd, backends):
    server = httpd(balancer(backends("abc"), STICKY))
    with socket.create_connection((HOST, server.port)) as client:
        client.sendall(
            b"GET / HTTP/1.1\r\nHost: x\r\nCookie: o=1.a\r\nCookie: JSESSIONID=x.y.c\r\nCookie: p=2.a\r\n\r\n"
        )
        assert net.read_raw(client).member == "c"


def test_a_malformed_cookie_is_balanced_as_if_absent(httpd, backends):
    server = httpd(balancer(backends("abc"), f"{STICKY} nofailover=On"))
    cookies = [
        "JSESSIONID",
        "JSESSIONID=",
        "JSESSIONID=x.",
        'JSESSIONID="',
        "JSESSIONID=%",
        "JSESSIONID=%00",
        ";;==,,",
        "JSESSIONID=\xff\xfe",
    ]
    cookies += ["JSESSIONID=" + "." * 8000, "JSESSIONID=;" * 600, "JSESSIONID" * 800, "JSESSIONID=" + "," * 8000]
    for cookie in cookies:
        assert sorted(server.served(3, cookie=cookie)) == list("abc"), cookie[:40]


@pytest.mark.parametrize("how", ["disabled", "dead", "unknown"])
def test_a_session_whose_member_is_gone_settles_on_one_other(httpd, backends, how):
    a, b, c, d = backends("abcd")
    if how == "dead":
        a.stop()
    gone = {"disabled": [(a, "status=+D")], "dead": [(a, "retry=600")], "unknown": []}[how]
    server = httpd(balancer([*gone, b, c, (d, "loadfactor=2")], STICKY)).expect_log("proxy.*error", '"down"')

    def homes():
        return [sticks_to(server, "/", f"JSESSIONID=session{number}.a") for number in range(120)]

    before = homes()
    counts = collections.Counter(before)
    assert set(counts) == set("bcd") and min(counts.values()) >= 10 and counts["d"] >= 38
    server.edit(b, w_status_D=1)
    assert all(new == old for old, new in zip(before, homes()) if old != "b")


def test_a_session_without_an_id_whose_member_is_gone_is_balanced(httpd, backends):
    a, b, c = backends("abc")
    server = httpd(balancer([(a, "status=+D"), b, c], "stickysession=ROUTEID"))
    assert server.served(6, cookie="ROUTEID=.a") == "bcbcbc"


@pytest.mark.parametrize(
    "method, least", [("byrequests", 30), ("bybusyness", 25), ("least-load", 15), ("bytraffic", 16)]
)
def test_sticky_hits_do_not_starve_a_member_of_new_sessions(httpd, backends, method, least):
    server = httpd(balancer(backends("abc"), f"{STICKY} lbmethod={method}"))
    assert server.served(120, cookie="JSESSIONID=x.a") == "a" * 120
    assert server.served(90).count("a") >= least


def test_the_routeid_recipe_sets_its_cookie_only_when_the_route_changes(httpd, backends):
    a, b = backends("ab")
    recipe = 'Header add Set-Cookie "ROUTEID=.%{BALANCER_WORKER_ROUTE}e; path=/" env=BALANCER_ROUTE_CHANGED\n'
    server = httpd(recipe + balancer([a, b], "stickysession=ROUTEID"), modules=["headers"])
    server.expect_log("proxy.*error", '"down"')
    assert server.get().headers.get_all("Set-Cookie") == ["ROUTEID=.a; path=/"]
    assert server.get(cookie="ROUTEID=.a").headers["Set-Cookie"] is None
    a.stop()
    assert server.get(cookie="ROUTEID=.a").headers.get_all("Set-Cookie") == ["ROUTEID=.b; path=/"]
