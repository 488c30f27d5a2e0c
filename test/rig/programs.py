"""Real application servers, started for one test."""
import os
import pathlib
import shutil
import ssl
import subprocess

from rig.httpd import ROOT, made
from rig.net import HOST, free_port, is_listening, wait_for


def find(name):
    """Also finds what build/test has unpacked, and a name with a version, such as php-fpm8.2."""
    folders = ["/usr/bin", "/usr/sbin", ROOT / "out/tools/usr/bin", ROOT / "out/tools/usr/sbin"]
    found = [
        path for folder in folders for pattern in (name, f"{name}[0-9]*") for path in pathlib.Path(folder).glob(pattern)
    ]
    assert found, f"{name} is not installed; build/test installs it"
    return found[0]


class Program:
    """A process that is ready once it listens on `port`, or has made `socket_path`."""

    def __init__(self, name, command, log, port=None, socket_path=None, **options):
        self.name = name
        self.port = port
        self._command, self._log, self._socket_path, self._options = command, log, socket_path, options
        self.start()

    def start(self):
        with open(self._log, "a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def wait(self):
        def ready():
            assert self.process.poll() is None, pathlib.Path(self._log).read_text()
            return is_listening(self.port) if self.port else self._socket_path.exists()

        wait_for(ready, f"{self.name} to listen", timeout=120)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


def certificate(directory, name=None):
    """A self-signed certificate for the name, or for HOST, and its key, in one file."""
    path = directory / f"{name or 'certificate'}.pem"
    if not path.exists():
        subprocess.run(
            [
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-nodes",
                "-days",
                "2",
                "-subj",
                f"/CN={name or HOST}",
                "-addext",
                f"subjectAltName=DNS:{name}" if name else f"subjectAltName=IP:{HOST}",
                "-keyout",
                path,
                "-out",
                path,
            ],
            check=True,
            capture_output=True,
        )
        path.chmod(0o644)
    return path


def server_tls(directory, name=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate(directory, name))
    return context


def php_fpm(directory, name, on_socket=False, children=2):
    """Its scripts see the pool's name in the variable MEMBER."""
    socket_path = directory / f"{name}.sock" if on_socket else None
    port = None if on_socket else free_port()
    conf = directory / f"{name}-fpm.conf"
    conf.write_text(
        f"""
[global]
error_log = {directory}/{name}-fpm.log
[pool]
{"user = nobody" if os.geteuid() == 0 else ""}
{"group = nogroup" if os.geteuid() == 0 else ""}
listen = {socket_path or f"{HOST}:{port}"}
listen.mode = 0666
pm = static
pm.max_children = {children}
ping.path = /ping
env[MEMBER] = {name}
"""
    )
    program = Program(name, [find("php-fpm"), "-n", "-F", "-y", conf], directory / f"{name}.log", port, socket_path)
    program.url = f"unix:{socket_path}|fcgi://{name}" if on_socket else f"fcgi://{HOST}:{port}"
    return program


def tomcat(directory, name):
    """Speaks AJP with the secret "s3cret", and has `name` as its jvmRoute."""
    jars = sorted(pathlib.Path("/usr/share/java").glob("tomcat*-embed-core.jar"))
    assert jars, "Tomcat is not installed; build/test installs it"
    jars = [jars[-1], str(jars[-1]).replace("embed-core", "annotations-api")]
    port = free_port()
    command = [
        find("java"),
        "-XX:TieredStopAtLevel=1",
        "-Xshare:auto",
        "-cp",
        ":".join(map(str, jars)),
        ROOT / "test/rig/SessionServer.java",
        HOST,
        str(port),
        name,
        directory / f"tomcat-{name}",
    ]
    program = Program(name, command, directory / f"{name}.log", port)
    program.url = f"ajp://{HOST}:{port}"
    return program


def build_module(directory, source, *flags):
    """Compiles an httpd module with apxs in `directory`, and returns its LoadModule line."""
    copy = pathlib.Path(shutil.copy(source, directory))
    done = subprocess.run(
        [made("APXS"), "-c", "-Wc,-Wall", "-Wc,-Wextra", "-Wc,-Werror", *flags, copy.name],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return f"LoadModule {copy.stem.removeprefix('mod_')}_module {directory}/.libs/{copy.stem}.so\n"
