"""Runs the benchmarks. Tables go to standard output as Markdown, and each run's figures to standard error.

The exit status is 1 if a run was spoiled, for example by failed requests. A missed target only shows in its table.
"""
import argparse
import os
import pathlib
import re
import resource
import signal
import subprocess
import sys
import time

from bench import discovery, faults, fleet, latency, memory, pick, probes, report, scale, spawn, throughput
from bench import waiting, watching
from bench.products import NEWER, OURS
from bench.rounds import Bench
from rig.httpd import made
from rig.programs import find

SCENARIOS = {
    "faults": faults.run,
    "slow": latency.slow,
    "turning": latency.turning,
    "busy": latency.busy,
    "alike": latency.alike,
    "dear": latency.dear,
    "stalls": latency.stalls,
    "hedged": latency.hedged,
    "hedged-full": latency.hedged_full,
    "pauses": latency.pauses,
    "hedged-dear": latency.hedged_dear,
    "throughput": throughput.few,
    "throughput-2000": throughput.many,
    "ratelimit": throughput.rate_limited,
    "settings": throughput.settings,
    "held": waiting.held,
    "sockets": waiting.sockets,
    "async": waiting.kept_alive,
    "async-others": waiting.other_clients,
    "concurrent": waiting.concurrent,
    "memory": memory.run,
    "growth": scale.growth,
    "polling": scale.polling,
    "dashboards": watching.dashboards,
    "scrapes": watching.scrapes,
    "pick": pick.run,
    "probes": probes.run,
    "replacing": discovery.replacing,
    "churn": discovery.churn,
    "following": discovery.following,
    "fleet": fleet.run,
    "spawn": spawn.run,
}
PRODUCTS = (OURS, "stock", "haproxy", "nginx", "traefik", "lighttpd", "plain")
DESCRIPTORS = 16384


def _some_of(allowed):
    def parse(text):
        names = tuple(text.lower().split(","))
        for name in set(names) - set(allowed):
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(allowed)}")
        return names

    return parse


def _up_to(most):
    def count(text):
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from 1 to {most}")
        return int(text)

    return count


def _arguments():
    parser = argparse.ArgumentParser(prog="build/bench", description=__doc__)
    parser.add_argument("--only", type=_some_of(SCENARIOS), default=SCENARIOS, help=f"of {', '.join(SCENARIOS)}")
    parser.add_argument("--products", type=_some_of(PRODUCTS), default=(), help=f"of {', '.join(PRODUCTS)}")
    parser.add_argument("--rounds", type=_up_to(100), default=3, help="by default 3")
    parser.add_argument("--duration", type=_up_to(600), default=0, help="seconds measured in a run; by default 2 to 4")
    return parser.parse_args()


def _allow_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < DESCRIPTORS:
        sys.exit(f"The benchmarks need {DESCRIPTORS} open files for each process, and ulimit -Hn is {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, DESCRIPTORS), hard))


def _version(program, option="-v"):
    done = subprocess.run([program, option], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return re.search(r"\d+\.\d+\.\d+", done.stdout)[0]


def _describe_newer(name, path):
    if not path.exists():
        return f"**The newest {name} is absent, so the latency tables lack it.**"
    return f"The latency tables also have {name} {_version(path, 'version' if name == 'Traefik' else '-v')}."


def _describe(rounds):
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    report.heading(
        "Conditions",
        f"""httpd {_version(made("HTTPD"))}, HAProxy {_version(find("haproxy"))} and nginx {_version(find("nginx"))}.
        {" ".join(_describe_newer(*each) for each in NEWER.items())}
        The product, its members and the load share {len(os.sched_getaffinity(0))} cores
        ({model[1] if model else os.uname().machine}) and talk over loopback; the load average at the start was
        {os.getloadavg()[0]:.1f}. Each figure is the median of its rounds ({rounds}), in which the products take turns
        with the same seed. Ratios are taken within a round; brackets give the lowest and the highest round.""",
    )


def _run(name, arguments):
    """Returns whether every run was sound."""
    began = time.monotonic()
    print(f"{name}:", file=sys.stderr)
    bench = Bench(arguments.rounds, arguments.duration, arguments.products)
    SCENARIOS[name](bench)
    if bench.problems:
        print("\n**Spoiled runs:**\n", *(f"- {problem}" for problem in bench.problems), sep="\n")
    sys.stdout.flush()
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return not bench.problems


def main():
    arguments = _arguments()
    _allow_descriptors()
    # httpd has a session of its own, so it ends only if this program lives to stop it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    _describe(arguments.rounds)
    spoiled = [name for name in arguments.only if not _run(name, arguments)]
    if spoiled:
        sys.exit(f"Runs were spoiled in: {', '.join(spoiled)}")


if __name__ == "__main__":
    main()
