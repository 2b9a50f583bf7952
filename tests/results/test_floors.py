"""Objectives on rates, and asserting objectives in a test."""

import pytest
from command_line import llmperf
from fakes import Numbered, Steady, near, virtual_run, virtual_search
from made_up import made_up

import llmperf_sdk as lp
from llmperf_sdk import report
from llmperf_sdk.testing import assert_objectives


@pytest.fixture(scope="module")
def steady():
    """Two streams of 20 ms: 100 requests and 200 tokens a second."""
    floor = [lp.Objective("requests_per_second", 100)]
    return virtual_run(Steady(), Numbered(), lp.Concurrency(2), requests=40, objectives=floor)


@pytest.mark.parametrize(
    ("objectives", "value", "met"),
    [
        (["requests_per_second >= 100"], 100, True),
        (["requests_per_second>100.1/s"], 100, False),
        (["output_tokens_per_second >= 150"], 200, True),
        (["goodput >= 50", "ttft <= 20ms"], 100, True),
        (["goodput >= 50", "ttft <= 5ms"], 0, False),
        (["goodput >= 0.5", "ttft <= 5ms"], 0, None),  # the window is under half a second
        (["prompt_tokens_per_second >= 1"], None, None),
    ],
)
def test_a_floor_has_three_outcomes(steady, objectives, value, met):
    outcome = steady.reassess(objectives=objectives).summary.objectives[0]
    assert (outcome.value, outcome.met, bool(outcome.reason)) == (near(value), met, met is None)


def test_a_floor_is_no_limit_on_a_request(steady):
    summary = steady.reassess(objectives=["requests_per_second >= 500"]).summary
    assert (summary.goodput, summary.attainment) == (near(100), None)
    assert steady.settings.objectives == ("requests_per_second >= 100.0",)


@pytest.mark.parametrize("floor", [1, 1000])
def test_a_voided_rate_decides_nothing(floor):
    goal = [f"requests_per_second >= {floor}"]
    short = virtual_run(Steady(), Numbered(), lp.Concurrency(2, ramp=0), requests=2, objectives=goal)
    assert (short.summary.objectives_met, "short_window" in short.summary.objectives[0].reason) == (
        None,
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ttft.p50 >= 1", "takes a ceiling"),
        ("goodput <= 5", "takes a floor"),
        ("goodput >= 5ms", "not measured in ms"),
        ("goodput.p50 >= 5", "no statistic"),
        ("request_per_second >= 5", "did you mean 'requests_per_second'"),
    ],
)
def test_a_bad_floor_is_refused(steady, text, message):
    with pytest.raises(lp.ConfigError, match=message):
        steady.reassess(objectives=[text])


def test_a_search_refuses_a_floor():
    with pytest.raises(lp.ConfigError, match="takes no floor"):
        virtual_search(backend := Steady(), Numbered(), ["ttft.p50 <= 1", "goodput >= 5"])
    assert backend.prompts == []


def test_the_command_line_and_reports_show_a_floor(steady, tmp_path):
    steady.save(path := tmp_path / "run.jsonl")
    done = llmperf("show", str(path), "--objective", "requests_per_second>=500")
    assert "MISSED: requests_per_second >= 500.0 (it was 100)" in done.stdout
    report.write_html(steady, tmp_path / "run.html")
    assert "Met: requests_per_second ≥ 100 (it was 100)" in (tmp_path / "run.html").read_text(
        encoding="utf-8"
    )


def test_the_assertion_passes_only_on_evidence(steady):
    assert_objectives(steady)
    with pytest.raises(AssertionError, match="no objectives"):
        assert_objectives(made_up([1]))
    with pytest.raises(AssertionError, match="1 unknown"):
        assert_objectives(steady.reassess(objectives=["ttft.p99 <= 1"]))
    with pytest.raises(AssertionError) as caught:
        assert_objectives(steady.reassess(objectives=["ttft.p50 <= 5ms", "error_rate <= 1%", "goodput >= 5"]))
    assert [" ".join(line.split()) for line in str(caught.value).splitlines()[:5]] == [
        "objectives: 2 missed, 1 met",
        "objective limit measured outcome",
        "ttft.p50 <= 5 ms 10 ms MISSED",
        "error_rate <= 1% 0% met",
        "goodput >= 5/s 0/s MISSED",
    ]
