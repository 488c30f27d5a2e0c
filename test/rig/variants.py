"""Other builds of the module, which reuse the objects of the usual one where they can."""
import shutil
import subprocess

from rig.httpd import OUT, ROOT


def build_variant(out, anew, *variables):
    """Builds into `out`, with these variables of make. `anew` is the object or folder that they affect."""
    for part in ("async", "core", "formats", "httpd", "made", "methods", "spawn"):
        shutil.copytree(OUT / part, out / part, ignore=shutil.ignore_patterns("*.d"))
    for stale in [out / anew, *(out / anew).rglob("*.o")]:
        if stale.is_file():
            stale.unlink()
    command = ["make", "-s", "-j2", f"OUT={out}", "CFLAGS=-O0", *variables, f"{out}/mod_ballast.so"]
    subprocess.run(command, cwd=ROOT, check=True)
    return out
