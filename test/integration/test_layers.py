"""build/layers.py, which keeps imports pointing one way."""
import shutil
import subprocess

import pytest

from rig.httpd import ROOT


@pytest.mark.parametrize(
    "name, line, complaint",
    [
        ("core/lease.c", "", ""),
        ("core/lease.c", '#include "spawn/yard.h"', "core/lease.c may not include spawn/yard.h"),
        ("core/lease.c", "#include <formats/sink.h>", "core/lease.c may not include formats/sink.h"),
        ("methods/wheel.c", '#include "../core/text.h"', "methods/wheel.c may not include core/text.h"),
        ("httpd/members/lanes.c", '#include "httpd/request/gate.h"', "may not include httpd/request/gate.h"),
        ("core/scoreboard.c", '#include "core/edit/draft.h"', "in a cycle"),
        ("core/text.c", "int ballast_elsewhere(void)\n{\n}", "which core/text.h must declare"),
        ("httpd/stray.c", "", "is in no layer"),
    ],
)
def test_the_check_names_what_breaks_the_layers(directory, name, line, complaint):
    tree = shutil.copytree(ROOT / "modules/ballast", directory / "source")
    with open(tree / name, "a") as source:
        source.write(f"{line}\n")
    done = subprocess.run([ROOT / "build/layers.py", tree], capture_output=True, text=True)
    assert done.returncode == bool(complaint) and complaint in done.stderr
