"""A resolver and a disk for httpd that a test can break; faults.c has the details."""
import contextlib
import subprocess

from rig.httpd import ROOT, made
from rig.net import HOST, wait_for


class Faults:
    def __init__(self, directory):
        self.directory = directory / "faults"
        self.directory.mkdir()
        self.directory.chmod(0o777)
        self._library = self.directory / "faults.so"
        source = ROOT / "test/integration/modules/faults.c"
        flags = ["-D_GNU_SOURCE", "-shared", "-fPIC"]
        subprocess.run([*made("CC").split(), *flags, "-o", self._library, source], check=True)

    def start(self, server):
        server.preload.append(str(self._library))
        server.environment["FAULTS"] = str(self.directory)
        return server.start()

    def name(self, backend, name=None):
        """Gives the backend a name in place of its address, and returns it."""
        name = name or f"{backend.name}.test"
        backend.url = backend.url.replace(backend.host, name)
        self.resolve(name, backend.host)
        return backend

    def resolve(self, name, *addresses):
        (self.directory / "next").write_text("\n".join(addresses))
        (self.directory / "next").rename(self.directory / name)

    def resolver(self, server):
        """Makes a server of rig.dns the system's."""
        (self.directory / "resolv.conf").write_text(f"nameserver {HOST}\n")
        (self.directory / "dns-port").write_text(str(server.port))

    def break_dns(self):
        for path in self.directory.glob("*.test"):
            path.unlink()

    @property
    def lookups(self):
        path = self.directory / "lookups"
        return path.stat().st_size if path.exists() else 0

    @contextlib.contextmanager
    def during(self, fault):
        (self.directory / "waiting").unlink(missing_ok=True)
        (self.directory / fault).touch()
        try:
            yield
        finally:
            (self.directory / fault).unlink()

    def wait_stalled(self):
        wait_for((self.directory / "waiting").exists, "a call to stall")
