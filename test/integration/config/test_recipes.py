"""The manual's recipes, run as they are printed, with only addresses and waiting times changed."""
import re
import shlex

import pytest

from rig.httpd import ROOT, balancer
from rig.net import Load

OFFICE = "127.0.2.1"


@pytest.fixture
def members(backends):
    return backends("abc")


@pytest.fixture
def recipe(ctl_site, members):
    """recipe(page, heading) starts its site, and returns that with the recipe's commands."""

    def start(page, heading):
        text = re.split(r"^#", (ROOT / "docs" / page).read_text().split(f"### {heading}\n")[1], flags=re.M)[0]
        text = re.sub(r"http://app(\d).example:8080", lambda match: members[int(match[1]) - 1].url, text)
        text = re.sub(r"\b[36]0s\b", "200ms", text).replace("192.0.2.", "127.0.2.")
        lines = re.findall(r"^    (.*)", text, re.M)
        conf = "".join(f"{line}\n" for line in lines if not line.startswith("ballastctl"))
        server = ctl_site(conf + 'ProxyPass "/" "balancer://app/"\n' if conf else balancer(members))
        return server, [shlex.split(line)[1:] for line in lines if line.startswith("ballastctl")]

    return start


def test_a_canary(recipe, ctl, members):
    server, (rollout,) = recipe("groups.md", "A canary")
    server.expect_log('to "ejected"')
    assert server.served(4) == "abab"
    with Load(server.get, pause=0):
        members[2].answers(500)
        ctl(*rollout, code=8)
        members[2].recovers()
        ctl(*rollout)
    assert server.served(2) == "cc"


def test_blue_and_green(recipe, ctl):
    server, commands = recipe("groups.md", "Blue and green")
    assert server.served(2) == "ab"
    with Load(server.get) as traffic:
        for command in commands:
            ctl(*command)
    assert server.served(2) == "cc" and not traffic.failures


def test_staff_first(recipe, ctl):
    server, (rollout,) = recipe("groups.md", "Staff first")
    assert server.served(4) + server.served(2, source=OFFICE) == "ababcc"
    with Load(server.get, pause=0):
        ctl(*rollout)
    assert server.served(2) == "cc"


def test_an_abusive_client(recipe, ctl):
    server, (trial, for_real) = recipe("limits.md", "An abusive client")
    ctl(*trial)
    server.expect_log("request refused")
    with Load(lambda: server.get(source=OFFICE), pause=0) as abuse:
        abuse.more(300)
        assert not abuse.failures and server.balancer()["counters"]["ratewouldlimit"]
        ctl(*for_real)
        abuse.more(300)
        assert {failure.status for failure in abuse.failures} == {429} and "!" not in server.served(10)
