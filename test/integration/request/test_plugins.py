"""Methods built outside the tree against the installed header."""
import subprocess

import pytest

from rig.httpd import OUT, ROOT, balancer, made
from rig.net import later
from rig.programs import build_module

FAULTY = ROOT / "test/integration/modules/mod_faulty.c"


@pytest.fixture
def plugin(directory):
    staging = directory / "staging"
    subprocess.run(
        ["make", "-s", "install", f"DESTDIR={staging}", f"OUT={OUT.relative_to(ROOT)}"], cwd=ROOT, check=True
    )
    return lambda source, *flags: build_module(directory, source, f"-I{staging}{made('headerdir')}", *flags)


def test_the_example_is_selected_by_lbmethod_and_from_the_manager(httpd, backends, plugin):
    a, b = backends("ab")
    module = plugin(ROOT / "conf/examples/mod_first_free.c")
    server = httpd(module + balancer([a, b], "lbmethod=first-free") + balancer([a, b], name="other", path=None))
    assert server.served(4) == "aaaa"
    held = [later(server.get, "/?hold=1") for _ in range(4)]
    a.wait_held(4)
    assert server.served(2) == "bb"
    a.release()
    assert {answer.result().member for answer in held} == {"a"}

    server.edit(b_lbm="byrequests")
    assert sorted(server.served(4)) == list("aabb")
    assert '<option value="first-free">' in server.get("/balancer-manager?b=other").text
    server.edit(name="other", b_lbm="first-free")
    server.reload(balancer([a, b], name="other"))
    assert server.served(4) == "abab" and server.log_lines("lbmethod must be one of")


def test_a_method_with_another_interface_version_is_refused(configured, plugin):
    result = configured(plugin(FAULTY, "-DSTALE=1")).check()
    assert result.returncode == 1 and 'The method "faulty" was built for version 2' in result.stdout


def test_a_bad_index_gives_503_and_crashes_nothing(httpd, backends, plugin):
    server = httpd(plugin(FAULTY) + balancer(backends("ab"), "lbmethod=faulty")).expect_log("method-refused")
    children = server.children
    assert [server.get(f"/?{index}").status for index in (2, -1, -7, 2**31 - 1, 1)] == [503] * 4 + [200]
    assert children <= server.children and server.column("elected") == [0, 1]
