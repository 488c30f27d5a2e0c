"""Real etcd nodes, relays that can break the way to them, and servers that form a fleet."""
import base64
import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

from rig.httpd import MANAGER
from rig.net import HOST, free_port, wait_for
from rig.programs import Program, find

FEW_THREADS = "ServerLimit 6\nStartServers 2\nThreadsPerChild 12\nMaxRequestWorkers 36\nMinSpareThreads 24\n"
AWAY = "etcd cannot be used"


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


class Etcd:
    """A cluster. With `tls`, a PEM file with a certificate and its key, clients must present that too."""

    def __init__(self, directory, size=1, flags=(), tls=None):
        self.directory = directory / f"etcd{free_port()}"
        self.directory.mkdir()
        self.flags, self.tls = list(flags), tls
        self._ca = self.directory / "ca.pem"
        if tls:
            self._ca.write_text(tls.read_text()[tls.read_text().index("-----BEGIN CERT") :])
        self.ports = [free_port() for _ in range(size)]
        self.urls = [f"{'https' if tls else 'http'}://{HOST}:{port}" for port in self.ports]
        self._peers = [f"http://{HOST}:{free_port()}" for _ in range(size)]
        self.nodes = [
            Program("etcd", [find("etcd"), *self._flags(index)], self.directory / f"{index}.log", self.ports[index])
            for index in range(size)
        ]
        self.wait()

    def _membership(self, index):
        cluster = ",".join(f"n{number}={peer}" for number, peer in enumerate(self._peers))
        return [
            f"--name=n{index}",
            f"--data-dir={self.directory}/n{index}",
            f"--initial-cluster={cluster}",
            f"--initial-advertise-peer-urls={self._peers[index]}",
        ]

    def _flags(self, index):
        tls = [f"--cert-file={self.tls}", f"--key-file={self.tls}", f"--trusted-ca-file={self._ca}"]
        tls += ["--client-cert-auth"]
        return [
            *self._membership(index),
            f"--listen-peer-urls={self._peers[index]}",
            f"--listen-client-urls={self.urls[index]}",
            f"--advertise-client-urls={self.urls[index]}",
            "--heartbeat-interval=50",
            "--election-timeout=500",
            *tls * bool(self.tls),
            *self.flags,
        ]

    def ctl(self, *words, urls=None, check=True):
        tls = [f"--cert={self.tls}", f"--key={self.tls}", f"--cacert={self._ca}"] * bool(self.tls)
        command = [find("etcdctl"), f"--endpoints={','.join(urls or self.urls)}", *tls, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, env={"ETCDCTL_API": "3"})
        assert done.returncode == 0 or not check, done.stderr
        return done

    def wait(self):
        for node in self.nodes:
            node.wait()
        wait_for(lambda: self.ctl("endpoint", "health", check=False).returncode == 0, "etcd", timeout=60)

    def call(self, path, body, index=0):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.ports[index], timeout=20)) as connection:
            connection.request("POST", f"/v3/{path}", json.dumps(body))
            return json.load(connection.getresponse())

    def get(self, key):
        pairs = self.call("kv/range", {"key": encoded(key)}).get("kvs")
        return base64.b64decode(pairs[0].get("value", "")) if pairs else None

    def put(self, key, value, leased=False):
        lease = {"lease": self.call("lease/grant", {"TTL": 60})["ID"]} if leased else {}
        assert "header" in self.call("kv/put", {"key": encoded(key), "value": encoded(value), **lease})

    @property
    def revision(self):
        return int(self.call("kv/range", {"key": encoded("-")})["header"]["revision"])

    @property
    def leader(self):
        def find_it():
            for index, node in enumerate(self.nodes):
                status = self.call("maintenance/status", {}, index) if node.process.poll() is None else {}
                if "leader" in status and status["leader"] == status["header"]["member_id"]:
                    return node

        return wait_for(find_it, "a leader")

    @staticmethod
    def kill(*nodes):
        for node in nodes:
            node.process.kill()
            node.process.wait()

    def revive(self):
        for node in self.nodes:
            if node.process.poll() is not None:
                node.start()
        self.wait()

    def save(self):
        path = self.directory / f"snapshot{free_port()}"
        self.ctl("snapshot", "save", path, urls=self.urls[:1])
        return path

    def restore(self, snapshot=None):
        """With no snapshot, the cluster starts empty."""
        self.stop()
        for index in range(len(self.nodes)):
            shutil.rmtree(self.directory / f"n{index}")
            if snapshot:
                self.ctl("snapshot", "restore", snapshot, *self._membership(index))
        self.revive()

    def stop(self):
        self.kill(*self.nodes)


@contextlib.contextmanager
def frozen(*nodes):
    for node in nodes:
        os.kill(node.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for node in nodes:
            os.kill(node.process.pid, signal.SIGCONT)


class Relay:
    """Passes connections on to a port. While `is_cut`, all bytes vanish, and while `mutes_watches` a watch's events.

    `on_request(bytes)` sees what a client sends, and may return "lose answer" or "hold". `trickles` passes answers on
    a few bytes at a time.
    """

    def __init__(self, target):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.is_cut = self.trickles = self.mutes_watches = False
        self.on_request = lambda data: None
        self.held = []
        self._target = target
        self._sockets = set()
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection((HOST, self._target)) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.add(client)
            mute, watches = threading.Event(), threading.Event()
            threading.Thread(target=self._answer, args=(server, client, mute, watches), daemon=True).start()
            while data := client.recv(1 << 20):
                fate = self.on_request(data)
                if b"/v3/watch" in data:
                    watches.set()
                if fate == "lose answer":
                    mute.set()
                if fate == "hold":
                    self.held.append(data)
                elif not self.is_cut:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)
        self._sockets.discard(client)

    def _answer(self, server, client, mute, watches):
        with contextlib.suppress(OSError):
            while (data := server.recv(7 if self.trickles else 1 << 20)) and not mute.is_set():
                if not self.is_cut and not (self.mutes_watches and watches.is_set()):
                    client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def deliver_held(self):
        """Sends the requests that were held, long after their clients have given up."""
        for data in self.held:
            with socket.create_connection((HOST, self._target)) as server:
                server.sendall(data)
                server.recv(1)

    def stop(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()

    def drop_connections(self):
        for client in list(self._sockets):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


def is_edit(data):
    """Whether these bytes write a document, rather than a report."""
    return b'"mod_revision"' in data


def fleet_line(urls, server, more=""):
    return f"BallastFleet {' '.join(urls)} name=shop server={server} {more}\n"


def edits_of(server, name="app"):
    """All that a fleet shares of a balancer."""

    def overrides(subject):
        return {key: subject["settings"][key] for key in subject["overrides"]}

    balancer = server.balancer(name)
    members = {member["url"]: overrides(member) for member in balancer["members"]}
    return overrides(balancer), members, sorted(member["url"] for member in balancer.get("removed", []))


def states_of(server):
    return {each["name"]: each["state"] for each in server.call("GET", "fleet")["servers"]}


def is_connected(server):
    lines = server.get(f"{MANAGER}/metrics").text.splitlines()
    figures = [line.rpartition(" ")[2] for line in lines if line.startswith(("ballast_fleet_c", "ballast_fleet_s"))]
    return bool(figures) and "0" not in figures


def settle(*servers):
    """Waits until all are in touch with etcd and have applied what it has."""

    def have_settled():
        view = servers[0].call("GET", "fleet")
        current = {each["name"] for each in view["servers"] if each["state"] == "current"}
        return {server.name for server in servers} <= current and all(map(is_connected, servers))

    wait_for(have_settled, "the fleet to settle", timeout=40)
