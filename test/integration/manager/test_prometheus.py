"""The shipped alerts and Grafana dashboard, against Prometheus and a running module."""
import json
import re
import subprocess
import urllib.parse

from rig import net
from rig.etcd import AWAY, Relay
from rig.findings import await_finding
from rig.groups import grouped
from rig.httpd import MANAGER, ROOT, balancer
from rig.net import HOST, Load, free_port, is_listening, wait_for
from rig.programs import find

ALERTS = ROOT / "conf/examples/alerts.yml"
COUNTED = ("_total", "_bucket")


def samples(server):
    lines = server.get(f"{MANAGER}/metrics").text.splitlines()
    return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}


def alerts_after(directory, before, after):
    """Which rules fire if every minute of a day and an hour brings the change between two scrapes."""
    series = [
        {
            "series": name,
            "values": f"{value}+{value - before.get(name, 0) if name.split('{')[0].endswith(COUNTED) else 0}x1510",
        }
        for name, value in after.items()
        if re.match(r"\w+", name)[0] in ALERTS.read_text()
    ]
    return alerts_on(directory, series)


def alerts_on(directory, series):
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25h", "exp_samples": []}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    (directory / "rules.json").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": [test]})
    )
    done = subprocess.run([find("promtool"), "test", "rules", directory / "rules.json"], capture_output=True, text=True)
    fired = set(re.findall(r'alertname="(\w+)"}', done.stderr))
    assert bool(fired) == bool(done.returncode), done.stderr
    return fired


def test_each_alert_is_quiet_on_a_healthy_site_and_fires_on_its_trouble(httpd, backends, directory):
    a, b = backends("ab")
    server = httpd(balancer([a, b], ballast="ejectafter=0 ejecttime=1h") + "ProxySet balancer://app forcerecovery=Off")
    server.expect_log(r"\[proxy(_http)?:error\]", 'to "down"', "request refused", "discovery changed")
    fired = set()

    def alerts_during(trouble):
        before = samples(server)
        trouble()
        wait_for(lambda: server.column("busy") == [0, 0])
        alerts = alerts_after(directory, before, samples(server))
        fired.update(alerts)
        return alerts - {"BallastSlow"}  # a request may be slow unasked, on a busy machine

    assert not alerts_during(lambda: None) | fired and not alerts_during(lambda: server.served(4))
    assert not alerts_during(lambda: server.get("/?delay=2.6")) and fired == {"BallastSlow"}
    a.answers(503)
    retrying = alerts_during(lambda: server.served(8) and await_finding(server, "errors", a))
    assert retrying == {"BallastRetrying", "BallastMemberTrouble"}
    a.answers(500)
    b.answers(500)
    assert "BallastFailing" in alerts_during(lambda: server.served(4))
    a.stop()
    server.patch("b", draining=True)
    outage = {"BallastNoMemberLeft", "BallastMemberOut", "BallastRefusing", "BallastDrainForgotten", "BallastDrift"}
    assert alerts_during(lambda: server.served(4)) >= outage
    server.reload(server.conf.replace("</Proxy>", "BallastDiscover file none\n</Proxy>"))
    assert "BallastDiscoveryFailing" in alerts_during(lambda: await_finding(server, "discovery"))
    shipped = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert fired | {"BallastBehindFleet"} == shipped
    assert shipped == set(re.findall(r"^\| `(Ballast\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M))


def test_a_member_that_is_ejected_again_and_again_raises_an_alert(directory):
    turns = {"errors": "1 stale " * 760, "ejected": "stale 1 " * 760}
    series = [{"series": f'ballast_finding{{member="a",kind="{kind}"}}', "values": turns[kind]} for kind in turns]
    assert alerts_on(directory, series) == {"BallastMemberTrouble"}


def test_a_server_behind_its_fleet_raises_an_alert(etcd, fleet, backends, keep, directory):
    cluster, conf = etcd(), balancer(backends("a"))
    relay = keep(Relay(cluster.ports[0]))
    servers = fleet(cluster.urls, conf, "A") + fleet([relay.url], conf, "B")

    def alerts(leave_out="none"):
        both = {
            name.replace("{", f'{{instance="{server.name}",'): value
            for server in servers
            for name, value in samples(server).items()
            if leave_out not in name
        }
        return alerts_after(directory, both, both) - {"BallastDrift"}

    assert not alerts()
    relay.is_cut = True
    await_finding(servers[1].expect_log(AWAY), "fleet")
    assert alerts() == {"BallastBehindFleet"} and not alerts(leave_out="connected")
    servers[0].patch("a", loadfactor=2)
    assert alerts(leave_out="connected") == {"BallastBehindFleet"}


class Prometheus:
    def __init__(self, directory, server):
        target = {"targets": [f"{HOST}:{server.port}"]}
        job = {"job_name": "ballast", "metrics_path": f"{MANAGER}/metrics", "static_configs": [target]}
        (directory / "prometheus.yml").write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
        )
        self.port = free_port()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={HOST}:{self.port}"]
        self.process = subprocess.Popen([find("prometheus"), *flags], cwd=directory, stderr=subprocess.DEVNULL)

    def values(self, expression):
        response = net.request(self.port, "GET", "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert response.status in (200, 503), response
        return [each["value"][1] for each in response.json()["data"]["result"]] if response.status == 200 else []

    def stop(self):
        self.process.kill()
        self.process.wait()


def test_every_query_of_the_grafana_dashboard_gives_figures(httpd, backends, keep, directory):
    a, b = backends("ab")
    server = httpd(grouped({"blue": [a], "green": [b]}, "ratelimit=1000/s ejectafter=0"))
    b.answers(500)
    prometheus = keep(Prometheus(directory, server))
    dashboard = json.loads((ROOT / "conf/examples/grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 10
    wait_for(lambda: is_listening(prometheus.port), "Prometheus", timeout=60)
    with Load(server.get, threads=1, pause=0.05):
        for query in queries:
            expression = query.replace("$balancer", ".+").replace("$__rate_interval", "1m")
            wait_for(lambda: set(prometheus.values(expression)) - {"NaN"}, expression, timeout=60)
