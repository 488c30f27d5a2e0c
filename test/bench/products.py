"""The balancers that are compared. Each has two processes or threads, and keep-alive on both sides."""
import contextlib
import dataclasses
import json
import os
import pathlib
import tempfile

from bench.tools import Spoiled
from rig.httpd import ASYNC, ROOT, Httpd, balancer, load
from rig.net import HOST, free_port, request, wait_for
from rig.programs import Program, find

OURS = "ballast"

# Where build/bench puts conda-forge's nginx and Traefik, which are newer than Debian's, if it can.
NEWER = {name: ROOT / "out/tools/conda" / path for name, path in (("nginx", "sbin/nginx"), ("Traefik", "bin/traefik"))}


def threaded(children, threads):
    """A fixed number of children. The spare places in ServerLimit are for a reload."""
    return f"""
ServerLimit {children * 2}
StartServers {children}
ThreadLimit {threads}
ThreadsPerChild {threads}
MaxRequestWorkers {children * threads}
MinSpareThreads 1
MaxSpareThreads {children * threads * 2}
"""


def preforked(children):
    return f"""
StartServers {children}
MinSpareServers 1
MaxSpareServers {children}
MaxRequestWorkers {children}
"""


@dataclasses.dataclass(frozen=True)
class Apache:
    """`kind` is ballast, stock, or plain for a ProxyPass to the first member with no balancer loaded."""

    kind: str
    settings: str = ""
    parameters: str = ""
    timeout: int = 30
    mpm: str = "event"
    sizing: str = threaded(2, 64)
    extra: str = ""
    modules: tuple = ()
    is_async: bool = ASYNC
    may_fill: bool = False  # httpd may say that it has reached MaxRequestWorkers

    def conf(self, members):
        if self.kind == "plain":
            proxy = f'ProxyPass "/" "{members[0].url}/" {self.parameters}\n'
        else:
            proxy = balancer([(member, self.parameters) for member in members], self.settings)
        if self.kind == OURS and self.mpm == "event":
            proxy += f"BallastSet async={'On' if self.is_async else 'Off'}\n"
        return f"KeepAliveTimeout 60\nProxyTimeout {self.timeout}\n{proxy}{self.extra}\n"

    @contextlib.contextmanager
    def configured(self, members):
        with scratch_directory() as directory:
            loading = load("proxy") if self.kind == "plain" else None
            server = Httpd(
                directory, self.conf(members), self.mpm, self.kind != OURS, self.modules, loading, self.sizing
            )
            try:
                yield server
            finally:
                server.stop()
            for line in server.log_lines("exit signal" + "|reached MaxRequestWorkers" * (not self.may_fill)):
                raise Spoiled(f"httpd logged: {line}")

    @contextlib.contextmanager
    def running(self, members):
        with self.configured(members) as server:
            yield server.start()


class _Peer:
    @contextlib.contextmanager
    def running(self, members):
        with scratch_directory() as directory:
            port = free_port()
            conf = directory / "peer.conf"
            conf.write_text(self.conf(members, port))
            server = Program(type(self).__name__, self.command(conf), directory / "console.log", port)
            try:
                yield server.wait()
            finally:
                server.stop()


@dataclasses.dataclass(frozen=True)
class HAProxy(_Peer):
    method: str = "roundrobin"
    timeout: int = 30
    options: tuple = ()
    connections: int = 4000

    def command(self, conf):
        return [find("haproxy"), "-db", "-f", conf]

    def conf(self, members, port):
        lines = "\n".join([*self.options, *(f"server {member.name} {HOST}:{member.port}" for member in members)])
        # By default it keeps idle connections in a fifth of its descriptors, too few for thousands of members.
        return f"""
global
nbthread 2
maxconn {self.connections}
tune.pool-low-fd-ratio 80
tune.pool-high-fd-ratio 90
listen app
mode http
bind {HOST}:{port}
timeout client 60s
timeout connect {self.timeout}s
timeout server {self.timeout}s
http-reuse always
balance {self.method}
{lines}
"""


@dataclasses.dataclass(frozen=True)
class Nginx(_Peer):
    method: str = ""
    timeout: int = 30
    options: str = ""
    connections: int = 4096
    listening: str = ""
    is_newer: bool = False

    def command(self, conf):
        return [NEWER["nginx"] if self.is_newer else find("nginx"), "-p", conf.parent, "-e", "stderr", "-c", conf]

    def conf(self, members, port):
        servers = "\n".join(f"server {HOST}:{member.port};" for member in members)
        paths = " ".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        # Without the zone, each process would count only its own requests in flight.
        return f"""
daemon off;
{"user nobody nogroup;" * (os.geteuid() == 0)}
pid nginx.pid;
error_log stderr;
worker_processes 2;
events {{ worker_connections {self.connections}; }}
http {{
    access_log off;
    {paths}
    keepalive_requests 1000000000;
    map $http_upgrade $connection_upgrade {{ default upgrade; '' ''; }}
    upstream app {{
        zone app 1m;
        {self.method}
        {servers}
        keepalive 512;
        keepalive_requests 1000000000;
    }}
    server {{
        listen {HOST}:{port} {self.listening};
        location / {{
            proxy_pass http://app;
            proxy_http_version 1.1;
            proxy_set_header Connection $connection_upgrade;
            proxy_set_header Upgrade $http_upgrade;
            proxy_connect_timeout {self.timeout}s;
            proxy_read_timeout {self.timeout}s;
            {self.options}
        }}
    }}
}}
"""


@dataclasses.dataclass(frozen=True)
class Traefik:
    strategy: str

    @contextlib.contextmanager
    def running(self, members):
        service = {"loadBalancer": {"strategy": self.strategy, "servers": [{"url": each.url} for each in members]}}
        routes = {"routers": {"app": {"rule": "PathPrefix(`/`)", "service": "app"}}, "services": {"app": service}}
        with scratch_directory() as directory:
            port = free_port()
            (directory / "routes.yml").write_text(json.dumps({"http": routes}))
            command = [
                NEWER["Traefik"],
                "--global.checkNewVersion=false",
                "--global.sendAnonymousUsage=false",
                f"--entryPoints.web.address={HOST}:{port}",
                "--serversTransport.maxIdleConnsPerHost=512",
                f"--providers.file.filename={directory}/routes.yml",
                "--entryPoints.web.transport.lifeCycle.graceTimeOut=1s",
            ]
            server = Program("Traefik", command, directory / "console.log", port)
            try:
                # It listens before it has read its routes. The members answer /large outside their model.
                server.wait()
                wait_for(lambda: request(port, "GET", "/large").status == 200, "Traefik's routes")
                yield server
            finally:
                server.stop()


@contextlib.contextmanager
def scratch_directory():
    """Open to the user that a server started by root turns into."""
    with tempfile.TemporaryDirectory(prefix="ballast-bench-") as name:
        path = pathlib.Path(name)
        path.chmod(0o755)
        yield path
