import json
import math
import pickle
from statistics import stdev

import pytest
from fakes import Numbered, Steady, virtual_run
from made_up import ideal, lognormal, made_up

import llmperf_sdk as lp
from llmperf_sdk.readers import imported
from llmperf_sdk.testing import SimulatedTokenizer


def codes(comparison):
    return [caution.code for caution in comparison.pairs[0].cautions]


@pytest.mark.parametrize(
    ("size", "scale", "verdict"),
    [(400, 1.2, "worse"), (400, 0.8, "better"), (4000, 1.01, "same"), (100, 1.04, "inconclusive")],
)
def test_the_four_verdicts(size, scale, verdict):
    found = lp.compare(made_up(ideal(size)), made_up(ideal(size, scale)))["ttft.p50"]
    assert (found.verdict, found.ratio) == (verdict, pytest.approx(scale))
    assert found.interval[0] < scale < found.interval[1]
    assert (found.more_requests is not None) == (verdict == "inconclusive")


@pytest.mark.parametrize(("statistic", "spread"), [("p50", 0.25 * math.sqrt(math.pi / 2)), ("mean", 0.254)])
def test_independent_requests_get_the_textbook_interval(statistic, spread):
    low, high = lp.compare(made_up(ideal(2000)), made_up(ideal(2000)))[f"latency.{statistic}"].interval
    # 2.306 is Student's t for the 8 degrees of freedom of five blocks a side.
    assert math.log(high) == pytest.approx(2.306 * spread * math.sqrt(2 / 2000), rel=0.01)
    assert low == pytest.approx(1 / high)


def test_repeats_get_welchs_interval_on_their_logarithms():
    scales = [1.0, 1.1, 0.95]
    sides = ([made_up(ideal(20, scale * slower)) for scale in scales] for slower in (1, 1.5))
    comparison = lp.compare(*sides)
    reach = 2.776 * stdev(map(math.log, scales)) * math.sqrt(2 / 3)
    assert comparison["ttft.p50"].interval == pytest.approx(
        (1.5 / math.exp(reach), 1.5 * math.exp(reach)), 1e-3
    )
    assert "single_runs" not in codes(comparison)


def test_a_lone_run_is_taken_to_drift_like_the_repeats_beside_it():
    repeats = [made_up(ideal(scale=scale)) for scale in (0.85, 1.0, 1.15)]
    lone = made_up(ideal(scale=1.4))
    assert lp.compare(repeats[1], lone)["ttft.p50"].verdict == "worse"
    assert lp.compare(repeats, lone)["ttft.p50"].verdict == "inconclusive"


def test_correlated_requests_raise_few_false_alarms():
    runs = [made_up(lognormal(seed=seed, correlation=0.9)) for seed in range(80)]
    verdicts = [lp.compare(*runs[n : n + 2])["ttft.p50"].verdict for n in range(0, 80, 2)]
    assert verdicts.count("better") + verdicts.count("worse") <= 5  # assuming independence gives about 24


def test_the_hinted_number_of_requests_decides():
    hint = lp.compare(made_up(ideal(100)), made_up(ideal(100, 1.06)))["ttft.p50"].more_requests
    assert hint < 1000
    assert (
        lp.compare(made_up(ideal(100 + hint)), made_up(ideal(100 + hint, 1.06)))["ttft.p50"].verdict
        == "worse"
    )


def test_higher_throughput_is_better():
    fast, slow = (
        virtual_run(Steady(ttft=seconds), Numbered(), lp.Concurrency(2), requests=100)
        for seconds in (0.01, 0.03)
    )
    for metric in ("output_tokens_per_second", "requests_per_second"):
        found = lp.compare(slow, fast)[metric]
        assert (found.verdict, found.ratio) == ("better", pytest.approx(2, rel=0.02))
    assert lp.compare(slow, fast)["chunk_gap.p50"].verdict == "same"


def test_a_percentile_beyond_the_sample_has_no_interval():
    found = lp.compare(made_up(ideal(50)), made_up(ideal(50, 3)))["latency.p99"]
    assert (found.verdict, found.interval, found.more_requests) == ("inconclusive", None, 612)


@pytest.mark.parametrize(("scale", "verdict"), [(0.5, "inconclusive"), (1, "inconclusive"), (2, "worse")])
def test_a_tail_cut_by_timeouts_is_never_better_or_same(scale, verdict):
    cut = made_up(ideal(4000, scale), failed=400, error_kind="timeout")
    assert lp.compare(made_up(ideal(4000)), cut)["latency.p90"].verdict == verdict
    assert lp.compare(cut, made_up(ideal(4000)))["latency.p90"].verdict == "inconclusive"


def test_what_makes_runs_unlike_comes_first():
    old = made_up(ideal(), workload={"prompt_tokens": 8}, load={"rate": 1}, backend={"transport": "tuned"})
    new = made_up(ideal(), failed=40, workload={"prompt_tokens": 9}, backend={"transport": "httpx"})
    comparison = lp.compare(old, new)
    assert codes(comparison)[:4] == ["workload_differs", "load_differs", "transport_differs", "more_errors"]
    assert {"failures", "single_runs"} <= set(codes(comparison))
    assert str(comparison).index("prompt_tokens 8 against 9") < str(comparison).index("ttft.p50")


def test_summaries_give_a_difference_and_no_verdict():
    summary = imported("other", summary={"succeeded": 9, "ttft": lp.Distribution(count=9, p50=1.0)})
    comparison = lp.compare(made_up(ideal()), summary)
    assert (comparison["ttft.p50"].ratio, comparison["ttft.p50"].verdict) == (pytest.approx(2), None)
    assert "only a summary" in comparison["ttft.p50"].reason
    assert (comparison["ttft.p90"].ratio, comparison["ttft.p90"].reason) == (
        None,
        "candidate did not measure it",
    )


def test_a_run_in_which_everything_failed_compares_without_figures():
    found = lp.compare(made_up(ideal()), made_up([], failed=5))["ttft.p50"]
    assert (found.ratio, found.verdict, found.reason) == (None, None, "no request of candidate succeeded")


def test_several_candidates_and_serializing():
    runs = [made_up(ideal(scale=scale)) for scale in (1, 2, 0.5)]
    comparison = lp.compare(*runs, names=["old", "slow", "fast"])
    plain = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    verdicts = {pair["candidate"]: pair["differences"]["ttft.p50"]["verdict"] for pair in plain["pairs"]}
    assert verdicts == {"slow": "worse", "fast": "better"}
    assert pickle.loads(pickle.dumps(comparison)) == comparison
    with pytest.raises(lp.ConfigError, match="2 pairs"):
        comparison["ttft.p50"]


def test_sweeps_compare_cell_by_cell(simulated):
    target = lp.Target(
        lp.get_backend("openai", url=simulated.url, model=simulated.model), SimulatedTokenizer()
    )
    old, new = (
        lp.sweep({name: target}, prompt_tokens=lengths, output_tokens=2, requests=3, repeats=2)
        for name, lengths in (("a", [32, 64]), ("b", [32]))
    )
    comparison = lp.compare(old, new)
    both, missing = comparison.pairs
    assert (both.cell, len(both.baseline_runs)) == ("32 in, 2 out, concurrency 1", 2)
    assert both["ttft.p50"].interval
    assert (missing.cautions[0].code, missing["ttft.p50"].verdict) == ("missing_cell", None)
    assert comparison.gate("ttft.p50").decision == "unusable"
    assert "did not measure this cell" in str(comparison)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: lp.compare(run), "at least one candidate"),
        (lambda run: lp.compare(run, "b.jsonl"), "load_result"),
        (lambda run: lp.compare(run, []), "must be a Result"),
        (lambda run: lp.compare([run, run], run), "one run twice"),
        (lambda run: lp.compare(run, run, margin=5), "share below 1"),
        (lambda run: lp.compare(run, run, tokenizer="gpt2"), "get_tokenizer"),
        (lambda run: lp.compare(run, run)["ttft.p5"], "did you mean"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lp.ConfigError, match=message):
        call(made_up(ideal(20)))
