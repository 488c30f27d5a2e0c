"""A site for spawned processes to serve, and ways to watch those processes."""
import contextlib
import pathlib

from rig.httpd import children_of

PHP = "/usr/bin/php-cgi"
GUNICORN = "/usr/bin/gunicorn"

# ?hold=NAME makes NAME.held, and answers once NAME.free exists.
INDEX = """<?php
header("X-Member: " . getmypid());
if ($name = $_GET["hold"] ?? "") {
    file_put_contents(__DIR__ . "/$name.new", getmypid());
    rename(__DIR__ . "/$name.new", __DIR__ . "/$name.held");
    for ($i = 0; $i < 6000 && !file_exists(__DIR__ . "/$name.free"); $i++) usleep(10000);
}
echo getenv("VERSION"), file_get_contents("php://input");
"""
APP = """
import os

def app(environ, respond):
    respond("200 OK", [("X-Member", str(os.getpid()))])
    return [b"python"]
"""


def make_site(directory):
    site = directory / "site"
    site.mkdir()
    site.chmod(0o777)
    (site / "index.php").write_text(INDEX)
    (site / "app.py").write_text(APP)
    return site


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def php_pool(site, keys="", command=PHP, extra=""):
    return f"""
<Proxy "balancer://app">
BallastSpawn "{command}" scheme=fcgi {keys}
BallastSet queuetimeout=30s
{extra}
</Proxy>
ProxyPass "/" "balancer://app{site}/index.php/"
"""


def status_of(pid):
    """The fields of /proc/PID/status, or none if it has exited."""
    with contextlib.suppress(OSError):
        lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
        fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        return {} if fields["State"][0] in "ZX" else fields
    return {}


def runs(pid):
    return bool(status_of(pid))


def parent_of(pid):
    return int(status_of(pid)["PPid"])


def descendants(pid):
    return {each for child in children_of(pid) for each in (child, *descendants(child))}


def supervisor_of(server):
    found = [pid for pid in children_of(server.process.pid) if status_of(pid).get("Name") == "ballast-spawn"]
    return found[0] if found else None
