"""DNS servers on loopback: a real dnsmasq, and a scripted one for what that cannot do."""
import contextlib
import os
import signal
import socketserver
import threading
import time

import dnslib

from rig.backend import Backend
from rig.net import HOST, free_port, wait_for
from rig.programs import Program, find


def neighbour(number):
    """Another loopback address of this process's own, for members that share a port."""
    return f"127.{200 + number}.{HOST.split('.', 2)[2]}"


def replicas(keep, names, protocol="http", **options):
    """Backends with one port, each at an address of its own."""
    port = free_port()
    return [keep(Backend(name, protocol, host=neighbour(n), port=port, **options)) for n, name in enumerate(names)]


def discovering(*lines, more="", resolver=None):
    """A balancer with these BallastDiscover lines. It never has the system's resolver."""
    body = "".join(f"BallastDiscover {line}\n" for line in lines)
    return (
        f"BallastResolver {resolver.address if resolver else f'{HOST}:{free_port()}'}\n"
        f'<Proxy "balancer://app">\n{body}{more}\n</Proxy>\nProxyPass / balancer://app/\n'
    )


def replace(path, content):
    """As tools write a file: another one, which is then renamed."""
    path.with_suffix(".new").write_bytes(content if isinstance(content, bytes) else content.encode())
    path.with_suffix(".new").rename(path)
    return path


def urls(server):
    return sorted(member["url"] for member in server.balancer()["members"])


def await_members(server, *members):
    wanted = sorted(getattr(member, "url", member) for member in members)
    wait_for(lambda: urls(server) == wanted, f"the members to be {wanted}")


def source(server, index=0):
    return server.balancer()["discovery"][index]


def await_error(server, text):
    wait_for(lambda: text in source(server)["error"], f"the error {text!r}")
    return source(server)


def outlast_failures(server, count=3):
    """Waits until that many more refreshes have had an error."""
    goal = source(server)["failures"] + count
    wait_for(lambda: source(server)["failures"] >= goal, "more failed refreshes", timeout=40)


class Dnsmasq(Program):
    """Knows the domain .test, and has no upstream server."""

    def __init__(self, directory, *options, local=True):
        self._hosts = replace(directory / "hosts", "")
        port = free_port()
        self.address = f"{HOST}:{port}"
        self._fixed = [find("dnsmasq"), "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv"]
        self._fixed += ["--no-hosts", "--bind-interfaces", f"--listen-address={HOST}", f"--port={port}"]
        self._fixed += [f"--addn-hosts={self._hosts}", "--log-facility=-", *["--local=/test/"] * local]
        super().__init__("dnsmasq", [*self._fixed, *options], directory / "dnsmasq.log", port, start_new_session=True)
        self.wait()

    def hosts(self, **names):
        """hosts(app=[a, b]) gives app.test their addresses."""
        lines = [f"{member.host} {name}.test\n" for name, members in names.items() for member in members]
        replace(self._hosts, "".join(lines))
        self.process.send_signal(signal.SIGHUP)

    def restart(self, *options):
        self.stop()
        self._command = [*self._fixed, *options]
        self.start()
        self.wait()

    def stop(self):
        """It has a process for each TCP connection."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(30)


class ScriptedDns:
    """Answers from `zone`, which is the text of a zone file.

    `script(reply, over_tcp)` may change a reply. It returns False to send none, or bytes to send instead.
    """

    def __init__(self, zone="", tcp=True):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.zone = zone
        self.script = lambda reply, over_tcp: None
        self.queries = []
        answer = self._answer

        class Udp(socketserver.BaseRequestHandler):
            def handle(self):
                if packet := answer(self.request[0], False):
                    self.request[1].sendto(packet, self.client_address)

        class Tcp(socketserver.StreamRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError):
                    while size := int.from_bytes(self.rfile.read(2), "big"):
                        if packet := answer(self.rfile.read(size), True):
                            self.wfile.write(len(packet).to_bytes(2, "big") + packet)

        self._servers = [socketserver.ThreadingUDPServer((HOST, self.port), Udp)]
        self._servers += [socketserver.ThreadingTCPServer((HOST, self.port), Tcp)] if tcp else []
        for server in self._servers:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def _answer(self, packet, over_tcp):
        query = dnslib.DNSRecord.parse(packet)
        self.queries.append((str(query.q.qname), dnslib.QTYPE[query.q.qtype], time.monotonic()))
        reply = query.reply()
        records = [record for record in dnslib.RR.fromZone(self.zone) if record.rname == query.q.qname]
        reply.add_answer(*(record for record in records if record.rtype == query.q.qtype))
        reply.header.rcode = dnslib.RCODE.NOERROR if records else dnslib.RCODE.NXDOMAIN
        instead = self.script(reply, over_tcp)
        return reply.pack() if instead is None else instead

    def has(self, *members, name="app.test", ttl=0):
        self.zone = "".join(f"{name}. {ttl} {'AAAA' if ':' in each.host else 'A'} {each.host}\n" for each in members)
        return self

    def fails(self, code="SERVFAIL", only=lambda question: True):
        def script(reply, over_tcp):
            if only(reply.q):
                reply.rr = []
                reply.header.rcode = getattr(dnslib.RCODE, code)

        self.script = script

    def recovers(self):
        self.script = lambda reply, over_tcp: None

    def outlast(self, count):
        goal = len(self.queries) + count
        wait_for(lambda: len(self.queries) >= goal, f"{count} more queries")

    def stop_tcp(self):
        server = self._servers.pop()
        server.shutdown()
        server.server_close()

    def stop(self):
        while self._servers:
            self.stop_tcp()
