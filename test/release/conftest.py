"""The earlier releases, built from git history. A tarball has no history, and so none of these tests."""
import os
import subprocess

import pytest

from rig.httpd import ROOT

# Each commit that has been released. None is ever taken off this list.
RELEASES = ["3e97c39"]

collect_ignore_glob = [] if (ROOT / ".git").exists() else ["test_*.py"]


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    """The release's tree, with its module and ballastctl in out/. It is built once and kept."""
    tree = ROOT / "out/releases" / request.param
    if not (tree / "built").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"This clone lacks {request.param}. Run: git fetch --unshallow"
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        plain = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
        subprocess.run(
            "build/buildconf && ./configure -q CFLAGS=-O0 && make -s -j2", shell=True, cwd=tree, env=plain, check=True
        )
        (tree / "built").touch()
    return tree
