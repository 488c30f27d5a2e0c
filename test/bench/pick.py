"""The cost of one pick and release, from the microbenchmark in pick.c."""
import re
import subprocess

from bench import report, tools
from rig.httpd import ROOT

SMALL, LARGE = 16, 4096


def _measure(program, _):
    """The program prints lines of METHOD sticky|plain|split MEMBERS NANOSECONDS."""
    if not (ROOT / "test/bench/pick.c").exists():
        raise tools.Spoiled(f"test/bench/pick.c is missing, so {program} cannot be built")
    output = subprocess.check_output([program], text=True, timeout=300)
    lines = re.findall(r"^(\S+ (?:sticky|plain|split)) (\d+) ([\d.]+)$", output, re.MULTILINE)
    figures = {f"{case} {count}": float(time) for case, count, time in lines}
    if not lines or not all(figures.get(f"{case} {count}") for case, _, _ in lines for count in (SMALL, LARGE)):
        raise tools.Spoiled(f"{program} did not give each method a time at {SMALL} and at {LARGE} members")
    return figures


def _row(series, case):
    small, large = f"{case} {SMALL}", f"{case} {LARGE}"
    values = [figures[large] / figures[small] for figures in series.rounds]
    times = [report.median(series, figure) for figure in (small, large)]
    return [*case.split(), *times, *report.judged(values, report.Target(4))]


def run(bench):
    series = bench.interleave({"pick": tools.BUILT / "pick"}, _measure)["pick"]
    report.heading("One pick and release", "The core and a method alone, without httpd.")
    if not series.problems:
        cases = dict.fromkeys(figure.rpartition(" ")[0] for figure in series.rounds[0])
        report.table(
            ["Method", "Request", f"{SMALL} members, ns", f"{LARGE:,} members, ns", "Ratio", "Target", "Met"],
            [_row(series, case) for case in cases],
        )
