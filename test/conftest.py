"""Fixtures for every test that drives a real httpd."""
import contextlib
import itertools
import pathlib
import shutil
import tempfile

import pytest

from rig.backend import Backend
from rig.etcd import FEW_THREADS, Etcd, fleet_line, settle
from rig.faults import Faults
from rig.httpd import MPMS, Httpd


@pytest.fixture
def directory():
    """Short, for unix sockets, and open to httpd's User, which pytest's own directories are not."""
    path = pathlib.Path(tempfile.mkdtemp(prefix="ballast-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def keep(directory):
    """keep(x) returns x, and stops it when the test ends."""
    with contextlib.ExitStack() as stops:
        yield lambda thing: stops.callback(thing.stop) and thing


@pytest.fixture
def backends(keep):
    """backends("abc") starts three, named a, b and c."""
    return lambda names, *args, **options: [keep(Backend(name, *args, **options)) for name in names]


@pytest.fixture
def configured(directory, keep):
    """configured(conf, ...) makes an Httpd that has not started."""
    servers = []
    numbers = itertools.count(1)

    def make(*args, **options):
        servers.append(keep(Httpd(directory / f"httpd{next(numbers)}", *args, **options)))
        return servers[-1]

    yield make
    surprises = [line for server in servers for line in server.surprises()]
    assert not surprises, "unexpected lines in the error log:\n" + "\n".join(surprises[:10])


@pytest.fixture
def httpd(configured):
    """httpd(conf, ...) makes one and starts it."""
    return lambda *args, **options: configured(*args, **options).start()


@pytest.fixture
def faults(directory):
    """faults.start(server) starts an Httpd with a resolver and a disk that the test can break."""
    return Faults(directory)


@pytest.fixture(params=MPMS)
def mpm(request):
    return request.param


@pytest.fixture
def etcd(directory, keep):
    """etcd(size, ...) starts a cluster."""
    return lambda *args, **options: keep(Etcd(directory, *args, **options))


@pytest.fixture
def fleet(httpd):
    """fleet(urls, conf, "AB") starts two servers named A and B, and waits until they have joined."""

    def start(urls, conf, names, more="", wait=True, **options):
        servers = []
        for name in names:
            line = fleet_line(urls, name, more)
            servers.append(httpd(line + conf, **{"sizing": FEW_THREADS, **options}))
            servers[-1].name, servers[-1].line = name, line
        if wait:
            settle(*servers)
        return servers

    return start


def pytest_itemcollected(item):
    """So that -k can leave these out."""
    if "etcd" in item.fixturenames:
        item.extra_keyword_matches.add("needs_etcd")
