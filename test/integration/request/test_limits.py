"""ratelimit, and the classes of BallastPriorityIf."""
import collections

from rig.groups import grouped
from rig.httpd import MANAGER, balancer
from rig.net import Load, later, wait_for

REFUSED = "request refused"
CLASSES = """BallastPriorityIf high "%{REQUEST_URI} =~ m#^/high#"
BallastPriorityIf low "%{REQUEST_URI} =~ m#^/(low|high)#"
"""


def statuses(server, count, **options):
    return [server.get(**options).status for _ in range(count)]


def test_a_rate_holds_exactly_over_all_processes_and_a_reload(httpd, backends, mpm):
    (a,) = backends("a")
    server = httpd(balancer([a], ballast="ratelimit=1/h rateburst=25"), mpm=mpm).expect_log(REFUSED)
    answers = [later(statuses, server, 10) for _ in range(8)]
    assert collections.Counter(status for answer in answers for status in answer.result()) == {200: 25, 429: 55}
    server.reload()
    refusal = server.get()
    assert refusal.status == 429 and 3500 < int(refusal.headers["Retry-After"]) <= 3600 and len(a.requests) == 25
    counters = server.balancer()["counters"]
    assert (counters["requests"], counters["ratelimited"]) == (81, 56)
    assert server.get(source="127.0.0.2").status == 200


def test_a_limited_client_is_served_again_and_an_edit_applies_at_once(httpd, backends):
    server = httpd(balancer(backends("a"))).expect_log(REFUSED)
    server.call("PATCH", "balancers/app", {"ratelimit": "1/h"})
    assert statuses(server, 2) == [200, 429]
    server.call("PATCH", "balancers/app", {"ratelimit": "2/S"})
    assert server.get().status == 200
    wait_for(lambda: server.get().headers["Retry-After"] == "1")
    wait_for(lambda: server.get().status == 200)
    assert server.api("PATCH", "balancers/app", {"ratelimit": "2/d"}).status == 422
    assert server.api("PATCH", "balancers/app", {"ratekey": "%{file:/etc/passwd}"}).status == 422


def test_any_expression_is_a_key_and_an_empty_one_is_not_limited(httpd, backends):
    members = backends("a")
    limit = "ratelimit=1/h ratekey=%{HTTP:X-Key}"
    conf = balancer(members, name="two", path="/two/", ballast=limit) + balancer(members, ballast=limit)
    server = httpd(conf).expect_log(REFUSED)
    for key in ("one", "two"):
        assert statuses(server, 2, headers={"X-Key": key}) == [200, 429]
    assert statuses(server, 3) == [200] * 3 and statuses(server, 1, path="/two/", headers={"X-Key": "one"}) == [200]


def test_the_usual_key_is_the_real_clients_address_or_its_ipv6_network(httpd, backends):
    conf = balancer(backends("a"), ballast="ratelimit=1/h") + "RemoteIPHeader X-Real\n"
    server = httpd(conf, modules=["remoteip"]).expect_log(REFUSED)
    addresses = ["2001:db8:0:1::1", "2001:db8:0:1:ffff::2", "2001:db8:0:2::1", "192.0.2.1", "192.0.2.2"]
    addresses += ["::ffff:192.0.2.1", "::ffff:192.0.2.3"]
    got = [server.get(headers={"X-Real": address}).status for address in addresses]
    assert got == [200, 429, 200, 200, 200, 429, 200]


def test_a_dry_run_counts_and_logs_but_serves(httpd, backends):
    conf = balancer(backends("a"), ballast="ratelimit=1/h ratedryrun=On") + "CustomLog over.log %{BALLAST_OVER_RATE}e\n"
    server = httpd(conf)
    assert statuses(server, 3) == [200] * 3
    wait_for(lambda: sorted((server.directory / "over.log").read_text().split()) == ["-", "1", "1"])
    assert 'ballast_rate_would_limit_total{vhost="main",balancer="app"} 2' in server.get(f"{MANAGER}/metrics").text
    assert server.log_lines("over ratelimit")


def test_a_retry_is_not_charged(httpd, backends):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="ratelimit=1/h rateburst=4")).expect_log(".")
    a.answers(503)
    assert statuses(server, 5) == [200] * 4 + [429] and a.requests


def fill(server, paths):
    answers = {}
    for path in paths:
        queued = server.balancer()["counters"]["queued"]
        answers[path] = later(server.get, path)
        wait_for(lambda: answers[path].done() or server.balancer()["counters"]["queued"] > queued)
    return answers


def test_a_higher_class_is_served_first_and_each_class_in_its_order(httpd, backends, mpm):
    (a,) = backends("a")
    server = httpd(grouped({"": [a]}, "maxbusy=1 queuetimeout=60s", rules=CLASSES), mpm=mpm)
    later(server.get, "/?hold=1")
    a.wait_held()
    answers = fill(server, ["/low1", "/1", "/high1", "/low2", "/high2", "/2"])
    a.release()
    assert {answer.result().status for answer in answers.values()} == {200}
    assert [request.target for request in a.requests[1:]] == ["/high1", "/high2", "/1", "/2", "/low1", "/low2"]


def test_a_higher_class_takes_the_last_place_of_the_lowest_in_a_full_queue(httpd, backends, mpm):
    (a,) = backends("a")
    conf = grouped({"": [a]}, "maxbusy=1 maxqueue=3 queuetimeout=60s", rules=CLASSES)
    server = httpd(conf + 'CustomLog reasons.log "%U %{BALLAST_REASON}e"\n', mpm=mpm).expect_log(REFUSED)
    later(server.get, "/?hold=1")
    a.wait_held()
    answers = fill(server, ["/low1", "/1", "/low2", "/low3", "/high1"])
    assert answers["/low2"].result().headers["Retry-After"] == "1" and not answers["/low1"].done()
    answers |= fill(server, ["/2", "/3", "/high2"])
    a.release()
    assert [path for path, answer in answers.items() if answer.result().status == 200] == ["/1", "/high1", "/high2"]
    counters = server.balancer()["counters"]
    assert [counters[name] for name in ("refusedlow", "refusednormal", "refusedhigh", "waiting")] == [3, 2, 0, 0]
    assert 'class="low"} 3' in server.get(f"{MANAGER}/metrics").text
    wait_for(lambda: "/low2 displaced" in (server.directory / "reasons.log").read_text())


def test_checkouts_get_through_a_crawl_that_fills_every_thread_that_may_wait(httpd, backends):
    server = httpd(grouped({"": backends("a")}, "maxbusy=2 async=Off", rules=CLASSES)).expect_log(REFUSED)
    with Load(lambda: server.get("/low?delay=0.03"), threads=24, pause=0.01) as crawl:
        wait_for(lambda: crawl.failures)
        assert server.served(10, "/high") == "a" * 10


def test_an_error_page_from_the_same_balancer_is_not_counted_again(httpd, backends):
    conf = balancer(backends("a"), ballast="ratelimit=1/h rateburst=4")
    server = httpd(conf + "ProxyErrorOverride On\nErrorDocument 404 /sorry\n").expect_log("request refused")
    assert [server.get("/?status=404").status for _ in range(5)] == [404] * 4 + [429]


def test_a_refusal_and_its_error_page_count_as_one(httpd, backends):
    (a,) = backends("a")
    conf = balancer([(a, "status=+D")], ballast="ratelimit=1/h rateburst=3")
    server = httpd(conf + "ErrorDocument 503 /sorry\nErrorDocument 429 /sorry\n").expect_log("request refused")
    assert [server.get().status for _ in range(2)] == [503] * 2
    server.patch("a", disabled=False)
    assert [server.get().status for _ in range(3)] == [200, 429, 429]
    assert server.balancer()["counters"]["ratelimited"] == 2 and len(a.requests) == 1
