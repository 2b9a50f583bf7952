import numpy as np
import pytest
from attrs import evolve
from histories import cut_short, history_at, run_at, runs_at

import llmperf_sdk as lp

RULE = "ttft.p90 > 10%"


@pytest.mark.parametrize(
    ("levels", "decision"),
    [
        ([1] * 8, "passed"),
        ([1] * 8 + [1.08], "passed"),
        ([1] * 8 + [1.08] * 8, "passed"),
        ([1] * 8 + [1.12], "worse"),
        ([1] * 4 + [1.12] * 12, "worse"),
        ([1] * 4 + [1.06] * 4 + [1.12] * 4, "worse"),
        ([1.3] * 6 + [1] * 4 + [1.2], "worse"),
        ([1] * 6 + [1.3] * 6 + [1], "passed"),
        ([1] * 4 + [0.5] + [1] * 4, "passed"),
        ([1] * 8 + [0.5], "passed"),
        ([1], "inconclusive"),
        ([1, 1], "passed"),
        ([1, 1.3], "worse"),
        ([1, 1.3, 1.3], "worse"),
        ([1, 1, 1.3, 1.3], "worse"),
    ],
)
def test_the_newest_run_is_held_to_the_best_earlier_level(levels, decision):
    assert history_at(levels, size=100).gate(RULE).decision == decision


@pytest.mark.parametrize("flat_runs", [1, 10])
def test_a_creep_fails_from_the_commit_that_takes_it_over_the_limit(flat_runs):
    past = history_at([*[1] * flat_runs, *1.015 ** np.arange(1, 21)], size=100)
    decisions = [past[: flat_runs + commits].gate(RULE).decision for commits in range(1, 21)]
    assert decisions == ["passed"] * 6 + ["worse"] * 14  # 1.015 ** 6 is 1.093, and ** 7 is 1.110
    assert f"+{1.015**20 - 1:.1%}" in past.gate(RULE).reasons[0]


def test_one_lucky_run_does_not_pass_a_slow_level():
    wobble = [0.98, 1.02] * 4
    gate = history_at([*wobble, *(1.13 * np.array(wobble)), 1.09]).gate(RULE)
    assert gate.decision == "worse"
    assert "in the 9 runs from run 9 (commit=c8) on" in gate.reasons[0]


def test_a_rate_is_worse_when_it_falls_by_the_limit():
    rule = "output_tokens_per_second > 20%"
    assert history_at([1] * 6 + [1 / 0.82]).gate(rule)
    assert history_at([1] * 6 + [0.5]).gate(rule)
    gate = history_at([1] * 6 + [1 / 0.78]).gate("ttft.p50 > 50%", rule)
    assert (gate.decision, gate.metrics) == ("worse", ("ttft.p50", "output_tokens_per_second"))
    assert ["-22.0%" in reason for reason in gate.reasons] == [True]


def test_a_rule_without_a_limit_allows_five_percent():
    assert [bool(history_at([1] * 8 + [last]).gate("ttft.p50")) for last in (1.04, 1.06)] == [True, False]


def test_runs_too_noisy_for_the_limit_do_not_pass():
    past = history_at([0.85, 1.15] * 6 + [1])
    assert past.gate(RULE).decision == "inconclusive"
    assert past.gate(RULE, ignore="inconclusive")
    assert past.gate("ttft.p90 > 100%")


@pytest.mark.parametrize("earlier", [1, 6])
def test_a_newest_run_without_evidence_never_passes(earlier, tmp_path):
    healthy = run_at(9)
    shorter = [evolve(record, output_tokens=1, chunk_tokens=(1, 0)) for record in healthy.records]
    for newest, cause in [
        (run_at(9, size=0, failed=20), "no request succeeded"),
        (run_at(9, failed=3), "more_errors"),
        (cut_short(healthy, tmp_path / "cut.jsonl"), "unfinished_file"),
        (run_at(9, size=5), "p90 needs 10 values"),
        (lp.Result(settings=healthy.settings, records=shorter), "shorter_outputs"),
    ]:
        past = lp.history([*runs_at([1] * earlier), newest], ignore="lengths_differ")
        gate = past.gate("latency.p90 > 10%", ignore="inconclusive")
        assert gate.decision == "unusable"
        assert cause in gate.reasons[0]


def test_earlier_runs_that_were_cut_short_set_no_level_and_are_named(tmp_path):
    runs = runs_at([1] * 8)
    runs[2:5] = [cut_short(run_at(day, 0.5), tmp_path / f"{day}.jsonl") for day in (2, 3, 4)]
    gate = lp.history(runs).gate(RULE)
    assert gate
    assert "run 4 (commit=c3): unfinished_file" in gate.reasons[1]
    assert lp.history(runs).gate(RULE, ignore=["unfinished_file"]).decision == "worse"


def test_since_accepts_a_slowdown_and_no_more():
    past = history_at([1] * 5 + [1.3] * 5 + [1.5])
    for since in ("c5", "commit=c5", {"commit": "c5"}):
        assert past[:10].gate(RULE, since=since)
        assert past.gate(RULE, since=since).decision == "worse"
    assert past[:10].gate(RULE, since="c2").decision == "worse"
    assert past.gate(RULE, since="c10").reasons == ("run 11 (commit=c10) is the accepted baseline",)


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ([], {}, "needs a rule"),
        (["ttft.p90 < 10%"], {}, "would fail on a gain"),
        ([RULE], {"since": "c9"}, "'c9' names no run"),
        ([RULE], {"ignore": ["noise"]}, "unknown thing to ignore 'noise'"),
    ],
)
def test_bad_arguments_are_named(rules, options, message):
    with pytest.raises(lp.ConfigError, match=message):
        history_at([1] * 4).gate(*rules, **options)
