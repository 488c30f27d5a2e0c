"""What was written or stored for a release keeps working with this build."""
import json
import re
import subprocess

import pytest

from rig import net
from rig.httpd import MANAGER, OUT, ROOT, balancer, load, load_ballast
from rig.net import Load, later, wait_for
from rig.programs import build_module

pytestmark = pytest.mark.xdist_group("release")

PERSIST = "BalancerPersist On\n"
OTHER_VALUES = {
    "lbmethod": "bybusyness",
    "retryon": "connect,503",
    "failonstatus": "599",
    "probe": "tcp",
    "hcmethod": "TCP",
    "stickysessionsep": "_",
    "hcuri": "/hc",
    "hcexpr": "",
    "ejectmax": 40,
    "retrybudget": 30,
}


def get(server, route):
    """Past the rig's check against today's OpenAPI file, which a release need not pass."""
    return server.get(f"{MANAGER}/api/v1/{route}").json()


def send(server, method, route, body):
    headers = {"Content-Type": "application/json"}
    response = server.request(method, f"{MANAGER}/api/v1/{route}?force=1", json.dumps(body), headers)
    assert response.status < 300, response


def loading(directory):
    return load("proxy") + load_ballast(directory=directory)


def other_value(field, now):
    if field["name"] in OTHER_VALUES:
        return OTHER_VALUES[field["name"]]
    if isinstance(now, bool):
        return not now
    return 7 if isinstance(now, (int, float)) or now == "auto" else "other"


def override_everything(server, c):
    fields = get(server, "fields")
    for kind, route in [("balancer", "balancers/app"), ("member", "balancers/app/members/a")]:
        now = get(server, route)["settings"]
        editable = [field for field in fields[kind] if field["name"] not in ("hashkey", "affinitykeyfile")]
        send(server, "PATCH", route, {field["name"]: other_value(field, now[field["name"]]) for field in editable})
    send(server, "POST", "balancers/app/members", {"url": c.url, "loadfactor": 2})
    send(server, "DELETE", "balancers/app/members/b", {})


def stored(server):
    app = get(server, "balancers/app")
    records = [app, *app["members"]]
    return server.nonce(), [[each.get(key) for key in ("url", "added", "settings", "overrides")] for each in records]


def assert_covers(new, old, where=""):
    """Everything in `old` is in `new`, with the same value."""
    if isinstance(old, dict):
        for key in old:
            assert key in new, f"{where}/{key} has gone"
            assert_covers(new[key], old[key], f"{where}/{key}")
    elif isinstance(old, (list, tuple)):
        assert len(new) == len(old), where
        for index, (one, other) in enumerate(zip(new, old)):
            assert_covers(one, other, f"{where}/{index}")
    else:
        assert new == old, where


def test_its_state_file_opens_whole(release, httpd, backends):
    a, b, c = backends("abc")
    server = httpd(PERSIST + balancer([a, b]), modules=["proxy_hcheck"], loading=loading(release / "out"))
    override_everything(server, c)
    before = stored(server)
    assert len(before[1][0][3]) >= 20 and len(before[1][1][3]) >= 20
    server.kill()
    server.loading = loading(OUT)
    server.configure(server.conf)
    assert_covers(stored(server.start()), before)


def test_its_settings_routes_fields_and_metrics_are_all_there(release, httpd, backends):
    conf = balancer(backends("ab"))
    old, new = (httpd(conf, loading=loading(directory)) for directory in (release / "out", OUT))
    for kind in ("balancer", "member"):
        ours = {field["name"]: field for field in get(new, "fields")[kind]}
        for field in get(old, "fields")[kind]:
            assert_covers(ours[field["name"]], {k: v for k, v in field.items() if k not in ("help", "allowed")})

    def lasting(record):
        kept = {key: value for key, value in record.items() if key not in ("revision", "since")}
        return {**kept, "members": [lasting(member) for member in record["members"]]} if "members" in record else kept

    assert_covers(get(new, "balancers/app"), lasting(get(old, "balancers/app")))
    series = [set(re.findall(r"^(\w+\{.*\}) ", each.get(f"{MANAGER}/metrics").text, re.M)) for each in (old, new)]
    assert len(series[0]) > 50 and series[0] <= series[1]
    paths = [json.loads((tree / "docs/openapi.json").read_text())["paths"] for tree in (release, ROOT)]
    assert all(set(methods) <= set(paths[1][path]) for path, methods in paths[0].items())


def test_its_example_configuration_and_all_its_keys_load(release, httpd, configured, backends):
    members = backends("abc")
    conf = (release / "conf/examples/web.conf").read_text()
    for number, member in enumerate(members, 1):
        conf = conf.replace(f"http://127.0.0.1:808{number}", member.url)
    assert "127.0.0.1:" not in conf
    server = httpd(conf, modules=["authz_host"])
    assert set(server.served(30)) == set("ab") and server.served(3, cookie="JSESSIONID=x.a") == "aaa"

    fields = get(httpd(balancer(members), loading=loading(release / "out")), "fields")
    ours = [field for field in fields["balancer"] + fields["member"] if field["ballastset"] and field["default"]]
    keys = [f'{field["name"]}="{field["default"]}"' for field in ours]
    check = configured(balancer(members, ballast=" ".join(keys))).check()
    assert (check.returncode, check.stdout.strip()) == (0, "Syntax OK") and len(keys) > 15


def test_its_example_plug_in_works_as_built_against_its_header(release, httpd, backends, directory):
    a, b = backends("ab")
    plug_in = build_module(directory, release / "conf/examples/mod_first_free.c", f"-I{release}/include")
    server = httpd(plug_in + balancer([(a, "maxbusy=1"), b], "lbmethod=first-free"))
    assert server.served(3) == "aaa"
    held = later(server.get, "/?hold=1")
    a.wait_held()
    assert server.served(2) == "bb"
    a.release()
    held.result()


def test_its_ballastctl_works(release, httpd, backends):
    a, b, c = backends("abc")
    checked = [(member, "hcmethod=GET hcuri=/ hcinterval=100ms") for member in (a, b)]
    server = httpd(balancer(checked), modules=["proxy_hcheck"])
    server.expect_log('to "down"')

    def ctl(line):
        command = [release / "out/ballastctl", "--url", server.url + MANAGER, *line.split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert a.url in ctl("status") and json.loads(ctl("status app --json"))
    ctl("drain app a --wait")
    assert server.served(2) == "bb"
    for line in ["enable app a", "set app b loadfactor=2", "reset app b", f"add app {c.url}", f"remove app {c.url}"]:
        ctl(line)
    ctl("roll app -- true")
    assert "loadfactor" in ctl("events") and sorted(server.served(2)) == ["a", "b"]


def test_an_upgrade_by_reload_under_load_loses_no_request_edit_or_session(release, httpd, backends, mpm):
    a, b, c, d = backends("abcd")
    conf = balancer([a, b, c], ballast="affinitycookie=LB probe=/health probeinterval=100ms")
    server = httpd(conf, mpm=mpm, loading=loading(release / "out"))
    send(server, "PATCH", "balancers/app/members/a", {"draining": True})
    send(server, "POST", "balancers/app/members", {"url": d.url})
    first = server.get()
    cookie = first.headers["Set-Cookie"].partition(";")[0]
    before = stored(server)
    with Load(lambda: net.request(server.port, "POST", "/", b"x")) as traffic:
        traffic.more(50)
        server.loading = loading(OUT)
        server.reload(conf)
        traffic.more(50)
    assert traffic.failures == [] and "a" not in {response.member for response in traffic.results}
    assert sum(request.method == "POST" for each in (b, c, d) for request in each.requests) == len(traffic.results)
    assert_covers(stored(server), before)
    assert server.served(4, cookie=cookie) == first.member * 4
    wait_for(lambda: all(member["counters"]["probespassed"] for member in server.balancer()["members"]))
