"""A private httpd in a directory of its own, with mod_ballast or with mod_proxy_balancer."""
import contextlib
import functools
import glob
import json
import os
import pathlib
import re
import signal
import subprocess
import time
import urllib.parse
import xml.etree.ElementTree as ElementTree

from rig import net, openapi
from rig.net import HOST, free_port, is_listening, wait_for

ROOT = pathlib.Path(__file__).resolve().parents[2]
OUT = ROOT / os.environ.get("BALLAST_OUT", "out")
SANITIZED = "BALLAST_PRELOAD" in os.environ

# With this, every server of ours on the event MPM has async=On.
ASYNC = os.environ.get("BALLAST_ASYNC") == "On"
MANAGER = "/balancer-manager"
STOCK = ["slotmem_shm", "proxy_balancer", "lbmethod_byrequests", "lbmethod_bytraffic", "lbmethod_bybusyness"]
MPMS = ["event", "worker", "prefork"]

# httpd's own remarks: OpenSSL's version, no TLS session cache, TCP_NODELAY on a unix socket, mod_http2
# under prefork, and few spare threads.
HARMLESS = ["AH01882", "AH01873", "AH00542", "AH10034", "AH00287"]

# httpd frees nothing at its exit, and a large quarantine would look like a leak to tests that watch memory.
ASAN_OPTIONS = (
    "detect_leaks=0:quarantine_size_mb=1:thread_local_quarantine_size_kb=16:allocator_release_to_os_interval_ms=0"
)

# httpd itself is not instrumented, so what it does in the C library would look unordered.
TSAN_OPTIONS = "ignore_noninstrumented_modules=1:report_signal_unsafe=0:report_thread_leaks=0:die_after_fork=0"

# Several children, so that whatever is not really shared between processes shows.
THREADED = """
ServerLimit 12
StartServers 3
ThreadsPerChild 16
MaxRequestWorkers 64
MinSpareThreads 48
MaxSpareThreads 200
"""
ONE_CHILD = "ServerLimit 1\nStartServers 1\nThreadsPerChild 16\nMaxRequestWorkers 16\nMinSpareThreads 1\n"
PREFORK = """
StartServers 12
MinSpareServers 4
MaxSpareServers 64
MaxRequestWorkers 64
"""


@functools.cache
def made(variable):
    """A variable of the Makefile."""
    return subprocess.check_output(
        ["make", "-s", "--no-print-directory", f"print-{variable}"], cwd=ROOT, text=True
    ).strip()


@functools.cache
def _built_in():
    return subprocess.check_output([made("HTTPD"), "-l"], text=True)


def load(*names):
    return "".join(
        f"LoadModule {name}_module {made('moduledir')}/mod_{name}.so\n"
        for name in names
        if f"mod_{name}.c" not in _built_in()
    )


def load_ballast(name="ballast", directory=OUT):
    return f"LoadModule {name}_module {directory}/mod_ballast.so\n"


def balancer(members, settings="", name="app", path="/", ballast=""):
    """A balancer and its ProxyPass. A member is a backend, or (backend, its parameters)."""
    lines = [f'<Proxy "balancer://{name}">']
    for member in members:
        backend, parameters = member if isinstance(member, tuple) else (member, "")
        route = "" if "route=" in parameters else f"route={backend.name}"
        lines.append(f'BalancerMember "{backend.url}" {route} {parameters}')
    lines += [f"ProxySet {settings}"] * bool(settings) + [f"BallastSet {ballast}"] * bool(ballast)
    lines += ["</Proxy>"] + [f'ProxyPass "{path}" "balancer://{name}/"'] * bool(path)
    return "\n".join(lines) + "\n"


def children_of(pid):
    with contextlib.suppress(OSError):
        return {int(child) for child in pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}
    return set()


def _state_of(task):
    """The letter of a process's or thread's directory in /proc, or None once it has gone."""
    with contextlib.suppress(OSError):
        return pathlib.Path(task, "stat").read_text().rpartition(")")[2].split()[0]


def memory_of(pid, field="VmRSS"):
    """In kilobytes."""
    return int(re.search(rf"{field}:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1])


class Httpd:
    def __init__(self, directory, conf="", mpm="event", stock=False, modules=(), loading=None, sizing=None):
        self.directory = pathlib.Path(directory)
        self.directory.mkdir(exist_ok=True)
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.mpm = mpm
        self.stock = stock
        self.modules = modules
        self.loading = loading or load("proxy") + (load(*STOCK) if stock else load_ballast())
        self.sizing = sizing or (PREFORK if mpm == "prefork" else THREADED)
        self.process = None
        self.wrapper = []
        self.preload = []
        self.environment = {}
        self.expected = list(HARMLESS)
        self.configure(conf)

    def configure(self, conf):
        self.conf = conf
        proxied = "proxy_module" in self.loading
        self.is_async = ASYNC and self.mpm == "event" and f"{OUT}/mod_ballast.so" in self.loading
        (self.directory / "httpd.conf").write_text(
            f"""
{load(f"mpm_{self.mpm}", "unixd", "authz_core", "log_config", "watchdog")}
{self.loading}
{load(*["proxy_http"] * proxied, *self.modules)}
ServerRoot {self.directory}
ServerName {HOST}
Listen {HOST}:{self.port}
DefaultRuntimeDir {self.directory}
DocumentRoot {self.directory}
PidFile httpd.pid
ErrorLog error.log
{"User nobody" if os.geteuid() == 0 else ""}
{"Group nogroup" if os.geteuid() == 0 else ""}
MaxKeepAliveRequests 0
{self.sizing}
{"BallastSet async=On" if self.is_async else ""}
<Location {MANAGER}>
    SetHandler balancer-manager
</Location>
{f"ProxyPass {MANAGER} !" if proxied else ""}
{conf}
""",
            errors="surrogateescape",
        )

    def _command(self, *arguments):
        return [*self.wrapper, made("HTTPD"), "-f", str(self.directory / "httpd.conf"), *arguments]

    def _environment(self):
        """BALLAST_PRELOAD names a sanitizer's runtime, which must come before httpd's libraries."""
        preload = " ".join([os.environ.get("BALLAST_PRELOAD", ""), *self.preload]).strip()
        return {
            **os.environ,
            **self.environment,
            "LD_PRELOAD": preload,
            "ASAN_OPTIONS": ASAN_OPTIONS,
            "TSAN_OPTIONS": TSAN_OPTIONS,
        }

    def check(self):
        """Runs httpd -t."""
        return subprocess.run(
            self._command("-t"),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=60,
            env=self._environment(),
        )

    def _await_start(self, starts):
        def started():
            assert self.process.poll() is None, (self.directory / "console.log").read_text() + self.log
            return self.log.count("resuming normal operations") > starts and is_listening(self.port)

        wait_for(started, "httpd to start", timeout=60)

    def start(self):
        starts = self.log.count("resuming normal operations")
        with open(self.directory / "console.log", "w") as console:
            self.process = subprocess.Popen(
                self._command("-DFOREGROUND"),
                stdout=console,
                stderr=console,
                start_new_session=True,
                env=self._environment(),
            )
        self._await_start(starts)
        return self

    def reload(self, conf=None, hard=False, wait_for_old=True):
        if conf is not None:
            self.configure(conf)
        old = self.children
        starts = self.log.count("resuming normal operations")
        self.process.send_signal(signal.SIGHUP if hard else signal.SIGUSR1)
        self._await_start(starts)
        if wait_for_old:
            wait_for(lambda: not any(map(self._runs, old)), "the old children to exit")

    @staticmethod
    def _runs(pid):
        """A killed process is a zombie before all its threads have gone, and one of them may still accept."""
        with contextlib.suppress(OSError):
            return _state_of(f"/proc/{pid}") not in ("Z", None) or len(os.listdir(f"/proc/{pid}/task")) > 1
        return False

    def _await_calm(self):
        """Even without mod_ballast, a child may crash or complain if a hard stop comes while it closes a connection."""
        for _ in range(40):
            threads = (task for child in self.children for task in glob.glob(f"/proc/{child}/task/*"))
            if "R" not in map(_state_of, threads):
                return
            time.sleep(0.005)

    def stop(self):
        if self.process and self.process.poll() is None:
            self._await_calm()
            self.process.terminate()
            try:
                status = self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
                raise
            assert status in (0, -signal.SIGTERM), f"httpd ended with {status}"
            assert not self.crashes(), self.crashes()

    def kill(self):
        """kill -9 of the parent and all its children."""
        children = self.children
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: not any(map(self._runs, children)) and not is_listening(self.port))
        (self.directory / "httpd.pid").unlink()

    def kill_children(self):
        children = self.children
        for child in children:
            os.kill(child, signal.SIGKILL)
        wait_for(lambda: not any(map(self._runs, children)))

    @property
    def children(self):
        """httpd's own children, without helpers that a module has started."""

        def name(pid):
            with contextlib.suppress(OSError):
                return pathlib.Path(f"/proc/{pid}/comm").read_text()

        return {pid for pid in children_of(self.process.pid) if name(pid) == name(self.process.pid) and self._runs(pid)}

    # ---- The error log ----

    @property
    def log(self):
        path = self.directory / "error.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def log_lines(self, pattern):
        return [line for line in self.log.splitlines() if re.search(pattern, line)]

    def expect_log(self, *patterns):
        """Allows warnings and errors that match. Any other fails the test."""
        self.expected += patterns
        return self

    def crashes(self):
        return self.log_lines(r"exit signal (Seg|Abort|Bus|Illegal|Float)|Sanitizer|runtime error:")

    def surprises(self):
        loud = [] if self.stock else self.log_lines(r"^\[[^]]*\] \[\w*:(warn|error|crit|alert|emerg)\]")
        return self.crashes() + [
            line for line in loud if not any(re.search(pattern, line) for pattern in self.expected)
        ]

    # ---- Requests ----

    def request(self, method, path, body=None, headers=None, port=None, **options):
        return net.request(port or self.port, method, path, body, headers, **options)

    def get(self, path="/", cookie=None, headers=None, **options):
        return self.request(
            "GET", path, headers={**({"Cookie": cookie} if cookie else {}), **(headers or {})}, **options
        )

    def served(self, count, path="/", **options):
        """Who answers `count` requests, each on a new connection, as a string: "abca". A failure is "!"."""
        responses = (self.get(path, **options) for _ in range(count))
        return "".join(response.member if response.status == 200 else "!" for response in responses)

    # ---- The classic manager, which both modules have ----

    def xml(self, **options):
        response = self.get(f"{MANAGER}?xml=1", headers={"Referer": self.url + MANAGER}, **options)
        assert response.status == 200, response
        return ElementTree.fromstring(response.body)

    def _balancer_element(self, name, **options):
        return next(
            element
            for element in self.xml(**options).iterfind(".//{*}balancer")
            if element.findtext("{*}name") == f"balancer://{name}"
        )

    def workers(self, name="app", **options):
        """Each member's XML elements as a dict."""
        return [
            {child.tag.partition("}")[2]: child.text or "" for child in worker}
            for worker in self._balancer_element(name, **options).iterfind(".//{*}worker")
        ]

    def column(self, element, name="app", **options):
        values = [worker[element] for worker in self.workers(name, **options)]
        return [int(value) if value.isdigit() else value for value in values]

    def nonce(self, name="app", **options):
        return self._balancer_element(name, **options).findtext("{*}nonce")

    def post_form(self, fields, headers=None, **options):
        usual = {"Referer": self.url + MANAGER, "Content-Type": "application/x-www-form-urlencoded"}
        headers = {name: value for name, value in {**usual, **(headers or {})}.items() if value is not None}
        body = fields if isinstance(fields, (str, bytes)) else urllib.parse.urlencode(fields)
        return self.request("POST", MANAGER, body, headers, **options)

    def form(self, backend=None, name="app", headers=None, port=None, **fields):
        member = {"w": backend.url} if backend else {}
        return self.post_form({"b": name, **member, "nonce": self.nonce(name, port=port), **fields}, headers, port=port)

    def edit(self, backend=None, **fields):
        response = self.form(backend, **fields)
        assert response.status == 200, response

    # ---- The API ----

    def api(self, method, route, body=None, headers=None, **options):
        """Every response is checked against the OpenAPI file."""
        typed = {} if body is None else {"Content-Type": "application/json"}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        response = self.request(method, f"{MANAGER}/api/v1/{route}", data, {**typed, **(headers or {})}, **options)
        openapi.check(method, route, response)
        return response

    def call(self, method, route, body=None, **options):
        """An API call that must succeed."""
        response = self.api(method, route, body, **options)
        assert response.status < 300, response
        return response.json() if response.body else None

    def balancer(self, name="app"):
        return self.call("GET", f"balancers/{name}")

    def member(self, member, name="app"):
        return self.call("GET", f"balancers/{name}/members/{member}")

    def patch(self, member, name="app", **settings):
        return self.call("PATCH", f"balancers/{name}/members/{member}?force=1", settings)

    def states(self, name="app"):
        return [member["state"] for member in self.balancer(name)["members"]]

    def events(self):
        return self.call("GET", "events")["events"]
