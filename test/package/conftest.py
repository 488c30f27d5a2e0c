"""Debian's apache2 as its package configures it, with its own a2enmod and apache2ctl."""
import os
import pathlib
import re
import signal
import subprocess

import pytest

from rig import net
from rig.httpd import ROOT
from rig.net import HOST, wait_for
from rig.spawning import runs

# What Debian's postinst enables.
DEFAULT_MODULES = """mpm_event authz_host auth_basic access_compat authn_file authz_user alias dir autoindex env mime
negotiation setenvif filter deflate status reqtimeout""".split()

OWN_PATHS = r"/etc/apache2|/var/(lib|log|run|lock)/apache2|/var/www|/usr/lib/apache2/modules/mod_ballast"


class Debian:
    """Under build/throwaway this is the whole machine, and dpkg installs for real.

    Anywhere else the packages are unpacked below `root`, their paths follow, and no maintainer script runs.
    """

    def __init__(self, directory):
        self.real = "BALLAST_THROWAWAY" in os.environ
        self.root = pathlib.Path("/") if self.real else directory / "root"
        self.port = net.free_port()
        self.environment = {
            **os.environ,
            "PATH": f"{self.path('/usr/sbin')}:{self.path('/usr/bin')}:/usr/bin:/usr/sbin",
        }
        self.install(*(ROOT / "out/tools").glob("apache2*.deb"))
        if not self.real:
            self._do_as_postinst()
        self.path("/etc/apache2/ports.conf").write_text(
            f"Listen {HOST}:{self.port}\nServerName {HOST}\nDocumentRoot {self.path('/var/www/html')}\n"
        )

    def _do_as_postinst(self):
        self.environment["APACHE_CONFDIR"] = str(self.path("/etc/apache2"))
        self.environment["APACHE_STATE_DIRECTORY"] = str(self.path("/var/lib/apache2"))
        self.environment["APACHE_STARTED_BY_SYSTEMD"] = "or else apache2ctl would ask it to start the real one"
        self.environment["APACHE_ULIMIT_MAX_FILES"] = "true"
        self.path("/var/lock").mkdir()
        if os.geteuid():
            with self.path("/etc/apache2/envvars").open("a") as variables:
                variables.write("export APACHE_RUN_USER=$(id -un) APACHE_RUN_GROUP=$(id -gn)\n")
        self.run(f"a2enmod -q {' '.join(DEFAULT_MODULES)}")

    def path(self, absolute):
        return self.root / absolute.lstrip("/")

    def _moved(self, text):
        prefix = "" if self.real else str(self.root)
        return re.sub(f"(?<![\\w/])({OWN_PATHS})", lambda found: prefix + found[0], text)

    def move_paths(self):
        for file in self.path("/etc/apache2").rglob("*"):
            if file.is_file() and not file.is_symlink() and file.name != "magic":
                file.write_text(self._moved(file.read_text()))

    def install(self, *packages):
        self.has_package = "ballast" in packages[0].name
        if self.real:
            self.run(f"dpkg -i {' '.join(map(str, packages))}")
            return
        for package in packages:
            subprocess.run(["dpkg", "-x", package, self.root], check=True)
        self.move_paths()
        state = self.path("/var/lib/apache2/ballast")
        if state.exists() and not os.geteuid():
            self.run(f"chown www-data: {state}")

    def try_to_remove(self, package):
        """Unless this is real, only the part of prerm that is ours runs."""
        if self.real:
            return self.run("dpkg --remove libapache2-mod-ballast", check=False)
        prerm = subprocess.check_output(["dpkg-deb", "--info", package, "prerm"], text=True)
        return self.run("set -- remove\n" + prerm.partition("# Automatically added")[0], check=False)

    def run(self, script, check=True, cwd="/"):
        script = self._moved(script.replace("sudo ", ""))
        done = subprocess.run(
            ["sh", "-ec", script],
            env=self.environment,
            cwd=cwd,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert not check or done.returncode == 0, done.stdout
        return done.stdout

    @property
    def pid(self):
        path = self.path("/var/run/apache2/apache2.pid")
        return int(path.read_text() or 0) if path.exists() else 0

    @property
    def log(self):
        return self.path("/var/log/apache2/error.log").read_text()

    def get(self, path):
        return net.request(self.port, "GET", path)

    def start(self):
        self.run("apache2ctl start")
        wait_for(lambda: self.pid and net.is_listening(self.port), "apache2 to start")

    def halt(self):
        if pid := self.pid:
            os.kill(pid, signal.SIGTERM)
            wait_for(lambda: not runs(pid), "apache2 to stop")

    def stop(self):
        self.halt()
        if self.real:
            self.run("a2dismod -f proxy_ballast || true; dpkg --purge libapache2-mod-ballast")
            left = [*self.path("/etc/apache2").glob("mods-*/*ballast*"), *self.path("/var/lib/apache2").glob("ballast")]
            self.run("dpkg --purge apache2; rm -rf /etc/apache2")
            assert not (left and self.has_package), "purging the package left files"


@pytest.fixture
def debian(directory, keep):
    return keep(Debian(directory))
