"""What a server and its children use, read from /proc."""
import contextlib
import os
import pathlib
import re

from rig.httpd import children_of


def _read_family(pid, name):
    with contextlib.suppress(OSError):
        yield pathlib.Path(f"/proc/{pid}/{name}").read_text()
    for child in children_of(pid):
        yield from _read_family(child, name)


def cpu_seconds(pid):
    """User and system time, with that of children that have ended."""
    ticks = sum(int(field) for stat in _read_family(pid, "stat") for field in stat.rpartition(")")[2].split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def pss_megabytes(pid):
    """The proportional set size counts a shared page once, split between the processes that map it."""
    sizes = re.findall(r"^Pss:\s+(\d+)", "".join(_read_family(pid, "smaps_rollup")), re.MULTILINE)
    return sum(map(int, sizes)) / 1024
