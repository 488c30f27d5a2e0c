"""The load generator and the backend measure truly. A busy machine adds time, so only a minimum is bounded above."""
import signal
import subprocess

import pytest

from bench import report, tools
from bench.rounds import Bench
from bench.tools import Member, Pool, Spoiled, flawless, load, loading
from rig.httpd import ROOT
from rig.net import free_port


@pytest.fixture(scope="module", autouse=True)
def built(tmp_path_factory):
    """In a directory of this process's own, since tests run in parallel."""
    out = tmp_path_factory.mktemp("out")
    subprocess.run(["make", "-s", f"OUT={out}", f"{out}/bench/backend", f"{out}/bench/load"], cwd=ROOT, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tools, "BUILT", out / "bench")
        yield


def against(member, seed=1, rate=500, seconds=0.2, **options):
    with Pool([member], seed) as pool:
        result = load(pool.members[0].port, seed, rate, seconds, **options)
    return {**result, "served": pool.requests[0]}


def test_a_fixed_service_time_is_measured_and_the_warm_up_left_out():
    result = flawless(against(Member(30), warmup=0.1))
    assert 30 <= result["latency_ms"]["min"] < 60
    assert 0 < result["measured"] < result["requests"] == result["served"]


def test_a_seed_fixes_the_load_and_its_rate_is_as_asked():
    first, again, other = (against(Member(), seed, 10000, 0.1, connections=4)["requests"] for seed in (1, 1, 2))
    assert first == again != other
    assert 900 < first < 1100


def test_exponential_service_has_its_mean_and_its_tail():
    latency = against(Member(20, shape="exponential"), rate=2000)["latency_ms"]
    assert latency["mean"] > 17 and latency["p99"] > 70


def test_one_attempt_in_fifty_stalls():
    latency = against(Member(0.1, shape="stalling"), rate=5000, seconds=0.4)["latency_ms"]
    assert latency["p99"] >= 200 and latency["min"] < 100


def test_a_pausing_member_answers_nothing_until_its_pause_ends():
    latency = against(Member(0.1, shape="pausing"), seconds=0.1)["latency_ms"]
    assert latency["min"] > 50 and latency["max"] >= 300


def test_dear_requests_take_their_multiple():
    assert against(Member(5), dear_share=1, dear_cost=20)["latency_ms"]["min"] >= 100


def test_requests_wait_for_a_slot():
    result = against(Member(10, slots=2), seconds=0.1)
    assert result["latency_ms"]["max"] >= result["requests"] * 10 / 2 - 100 > 50


def test_a_member_changes_its_speed():
    assert against(Member(0, change=(0.05, "150ms")), seconds=0.4)["latency_ms"]["max"] >= 150


def test_a_stall_counts_against_requests_that_could_not_be_sent():
    with Pool([Member()]) as pool:
        pool.process.send_signal(signal.SIGSTOP)
        with loading(pool.members[0].port, 1, 500, 0.1, connections=1) as result:
            try:
                # A second load runs out its patience on the stopped backend, and so times the stall.
                assert load(pool.members[0].port, 1, 500, 0.1, patience=0.6, connections=1)["unanswered"]
            finally:
                pool.process.send_signal(signal.SIGCONT)
            stalled = result()
    assert stalled["latency_ms"]["p50"] > 200
    assert stalled["ran_out"] and stalled["connections"] == 1 and not stalled["failed"]


@pytest.mark.parametrize(
    "change, kind", [("503", "bad_status"), ("reset", "broken"), ("close", "broken"), ("hang", "unanswered")]
)
def test_failures_are_counted_by_kind(change, kind):
    result = against(Member(change=(0, change)), connections=1, patience=0.3 if change == "hang" else 10)
    assert result["failed"] == result[kind] >= result["requests"] - 1
    with pytest.raises(Spoiled):
        flawless(result)


def test_nothing_listening_fails_every_request():
    result = load(free_port(), 1, 500, 0.05)
    assert result["broken"] == result["requests"] > 0 and result["latency_ms"] is None


def test_one_spoiled_round_leaves_no_figure_and_no_verdict():
    def measure(spoils, seed):
        if spoils and seed == 2:
            raise Spoiled("requests failed")
        return {"p99": 1}

    bench = Bench(rounds=3)
    results = bench.interleave({"sound": False, "spoiled": True}, measure)
    assert bench.problems == ["spoiled, round 2: requests failed"]
    assert report.median(results["spoiled"], "p99") == report.FAILED
    assert report.Target(2).verdict(report.ratios(results["spoiled"], results["sound"], "p99")) == "no verdict"
