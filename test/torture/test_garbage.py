"""The processes that run as root outlive whatever a child writes. test/unit/test_garbage.c goes field by field."""
import os
import pathlib
import random
import re

import pytest

from rig.httpd import ROOT, balancer
from rig.net import wait_for
from rig.programs import build_module
from rig.spawning import make_site, php_pool, runs, supervisor_of

PERSIST = "BalancerPersist On\n"


@pytest.fixture
def site(configured, backends, directory):
    """Has spawned processes, and a second balancer with a drained member. Its children may crash; no one else."""
    module = build_module(directory, ROOT / "test/torture/mod_scribble.c")
    conf = balancer(backends("ab"), name="web", path="/web/") + php_pool(make_site(directory), "minprocs=1")
    server = configured(module + PERSIST + conf, modules=["proxy_fcgi"]).start()
    server.patch("a", "web", draining=True)
    assert server.get().status == 200
    privileged = {server.process.pid, supervisor_of(server)}

    def crashes():
        culprits = re.findall(r"==(\d+)==ERROR", server.log + (server.directory / "console.log").read_text())
        return server.log_lines("supervisor .* has died") + [pid for pid in culprits if int(pid) in privileged]

    server.crashes = crashes
    return server.expect_log(".")


def scribble(server, seed, one_in):
    with pytest.raises(OSError):
        server.get(f"/scribble?{seed},{one_in}")


def wait_for_rounds(pid, count=5):
    """The supervisor sleeps once in each of its rounds."""

    def sleeps():
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1])

    start = sleeps()
    wait_for(lambda: sleeps() >= start + count, "the supervisor to go on")


def serves_as_before(server):
    return server.served(4, "/web/") == "bbbb" and server.get().status == 200


@pytest.mark.parametrize("seed", [0, 1], ids=["ones", "noise"])
def test_after_a_scoreboard_of_garbage_a_reload_brings_everything_back(site, seed):
    supervisor = supervisor_of(site)
    scribble(site, seed, 1)
    wait_for_rounds(supervisor)
    site.kill_children()
    wait_for(lambda: site.log_lines("scoreboard has been overwritten.* Reload httpd"), "the parent to say so", 60)
    assert runs(supervisor) and site.process.poll() is None

    site.reload(wait_for_old=False)
    assert len(site.log_lines("scoreboard has been overwritten, so a new one starts")) == 1
    wait_for(lambda: site.balancer("web")["members"][0]["settings"]["draining"])
    assert serves_as_before(site)


@pytest.mark.parametrize("seed", range(1, 1 + 2 * int(os.environ.get("BALLAST_ROUNDS", 1))))
def test_scattered_garbage_stops_neither_a_reload_nor_a_new_start(site, seed):
    """So little is overwritten that the scoreboard may pass for sound."""
    supervisor = supervisor_of(site)
    scribble(site, seed, 30 if seed % 2 else 300)
    wait_for_rounds(supervisor)
    site.kill_children()
    site.reload(wait_for_old=False)
    wait_for_rounds(wait_for(lambda: supervisor_of(site)))
    site.kill_children()
    site.stop()
    (site.directory / "ballast/state.xml").unlink()
    assert site.start().served(4, "/web/") == "abab" and site.get().status == 200


def garbage_files(sound):
    chance = random.Random(1)
    yield chance.randbytes(100000)
    yield sound[:100] + chance.randbytes(100) + sound[200:]
    yield b'<ballast-state version="1">' + b"<balancer>" * 100000
    yield sound.replace(b'value="On"', b'value="%s"' % (b"9" * 1000000))
    yield sound.replace(b"</balancer>", b'<member url="http://%s" edit="added"/></balancer>' % (b"x" * 1000))
    members = b"".join(b'<member url="http://m%d" edit="added"/>' % number for number in range(4200))
    yield sound.replace(b"</balancer>", members + b"</balancer>", 1)


def test_a_state_file_of_garbage_is_set_aside_at_a_reload_and_at_a_start(site):
    path = site.directory / "ballast/state.xml"
    for count, garbage in enumerate(garbage_files(path.read_bytes()), 1):
        if count == 1:
            path.write_bytes(garbage)
            site.reload()
            assert serves_as_before(site)
        else:
            site.stop()
            path.write_bytes(garbage)
            assert site.start().served(4, "/web/") == "abab" and site.get().status == 200
        assert len(site.log_lines("are not restored")) == count
        assert path.with_name(f"state.xml.rejected.{count}").read_bytes() == garbage


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, os.mkdir, lambda path: os.truncate(path.touch() or path, 1 << 40)],
    ids=["pipe", "folder", "1 TB"],
)
def test_something_else_in_the_state_files_place_holds_up_no_reload(site, make):
    path = site.directory / "ballast/state.xml"
    path.unlink()
    make(path)
    site.reload()
    assert site.log_lines("not a regular file of at most 64 MB") and serves_as_before(site)
    assert b"draining" in path.read_bytes()
