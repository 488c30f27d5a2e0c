"""Running ballastctl, and watching what it does to a site."""
import itertools
import os
import signal
import subprocess

from rig.httpd import MANAGER, OUT
from rig.net import HOST, free_port, later, wait_for

STICKY = "stickysession=S"
COUNTED = "CustomLog calls.log %{User-Agent}i\n"
NOTE = ["--", "sh", "-c", 'printf %s "$BALLAST_MEMBER_ROUTE" >>rolled']
FAILS_AT_B = ["--", "sh", "-c", f'{NOTE[-1]}; [ "$BALLAST_MEMBER_ROUTE" != b ]']


class Run:
    """One ballastctl, whose output can be read while it runs."""

    def __init__(self, stem, words, environment):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with open(self._out, "w") as out, open(self._err, "w") as err:
            self.process = subprocess.Popen(
                [OUT / "ballastctl", *words], stdout=out, stderr=err, cwd=stem.parent, env=environment
            )

    @property
    def out(self):
        return self._out.read_bytes().decode()

    @property
    def err(self):
        return self._err.read_bytes().decode()

    @property
    def running(self):
        return self.process.poll() is None

    def says(self, text):
        wait_for(lambda: not self.running or text in self.out + self.err, repr(text))
        assert text in self.out + self.err
        return self

    def ends(self, code=0):
        assert self.process.wait(30) == code, self.err
        return self

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


class Ctl:
    """Runs ballastctl with a home of its own, and never with its built-in address."""

    def __init__(self, directory, keep):
        self._directory, self._keep, self._numbers = directory, keep, itertools.count()
        self.environment = {"PATH": f"{OUT}:{os.environ['PATH']}", "HOME": str(directory), "LC_ALL": "C.UTF-8"}
        self.aim(f"http://{HOST}:{free_port()}")

    def aim(self, url):
        self.environment["BALLAST_URL"] = url + MANAGER

    def start(self, words, *more, **variables):
        stem = self._directory / f"ctl{next(self._numbers)}"
        return self._keep(Run(stem, [*words.split(), *more], {**self.environment, **variables}))

    def __call__(self, words, *more, code=0, **variables):
        return self.start(words, *more, **variables).ends(code)

    @property
    def rolled(self):
        """The routes that NOTE has been run for."""
        path = self._directory / "rolled"
        return path.read_text() if path.exists() else ""


def holds(server):
    """Each member's draining, disabled and stopped, as "N", "D" and "S"."""
    letters = {"draining": "N", "disabled": "D", "stopped": "S"}
    return ["".join(letters[f] for f in letters if member["settings"][f]) for member in server.balancer()["members"]]


def hold_request(server, backend):
    answer = later(server.get, "/?hold=1", cookie=f"S=x.{backend.name}")
    backend.wait_held()
    return answer


def outlasts_polls(server, run, count=4):
    """Whether it still runs after `count` more calls to the manager. The site needs COUNTED."""
    log = server.directory / "calls.log"
    goal = log.read_text().count("ballastctl") + count
    wait_for(lambda: not run.running or log.read_text().count("ballastctl") >= goal, "more calls")
    return run.running
