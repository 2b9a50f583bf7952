"""DataFrames, and what a notebook shows."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import anyio
import pandas as pd
import pytest
from attrs import evolve
from fakes import Calls, Numbered, Queue, in_virtual_time, near, virtual_search
from made_up import ideal, made_up

import llmperf_sdk as lp
from llmperf_sdk import export, report, types
from llmperf_sdk.testing import SimulatedTokenizer, assert_objectives

TAG = "<img src=x>"


async def generate(request, reply):
    await anyio.sleep(0.1)
    reply.text("a")
    reply.note(cost=0.5)
    reply.finish("length", output_tokens=1)


@pytest.fixture(scope="module")
def grid():
    targets = {TAG: lp.Target(Calls(generate), SimulatedTokenizer(), context_tokens=100)}
    plan = {"prompt_tokens": [32, 200], "output_tokens": [1], "loads": [lp.Concurrency(1), lp.Concurrency(2)]}
    return in_virtual_time(partial(lp.asweep, targets, objectives=["output_tokens_per_second >= 15"], **plan))


@pytest.fixture(scope="module")
def search():
    return virtual_search(
        Queue(2, 0.1), Numbered(), ["ttft.p50 <= 0.15"], by="concurrency", duration=1, max_runs=2
    )


def with_fields(*changes, **settings):
    plain = made_up(range(1, len(changes) + 1), **settings)
    records = [evolve(record, **change) for record, change in zip(plain.records, changes, strict=True)]
    return lp.Result(settings=plain.settings, records=records)


def test_a_run_has_a_row_for_each_request():
    first = {"n": 2**60 + 1, "x": 1, "hit": True, "at": "a", "mixed": 1}
    result = with_fields({"extra": first, "cached_tokens": 5}, {"extra": {"x": 0.5, "mixed": "b"}})
    frame = result.to_pandas()
    exported = [name for name in export.to_arrow(result).column_names if name != "extra"]
    assert list(frame) == [*exported, *(f"extra.{name}" for name in sorted(first))]
    expected = {
        "latency": ("Float64", [1, 2]),
        "cached_tokens": ("Int64", [5, pd.NA]),
        "error": ("string", [pd.NA, pd.NA]),
        "measured": ("boolean", [True, True]),
        "chunk_times": ("object", [[0.5, 1], [1, 2]]),
        "extra.n": ("Int64", [2**60 + 1, pd.NA]),
        "extra.x": ("Float64", [1, 0.5]),
        "extra.hit": ("boolean", [True, pd.NA]),
        "extra.at": ("string", ["a", pd.NA]),
        "extra.mixed": ("object", [1, "b"]),
    }
    assert {name: (str(frame[name].dtype), frame[name].tolist()) for name in expected} == expected
    assert made_up([]).to_pandas().dtypes.equals(frame[exported].dtypes)
    groups = result.summary_by("mixed").to_pandas()
    assert groups[["key", "latency.max"]].to_numpy().tolist() == [[1, 1], ["b", 2]]


def test_a_sweep_has_a_row_for_each_cell(grid):
    frame = grid.to_pandas().set_index(["cell_prompt_tokens", "cell_concurrency"]).sort_index()
    run, too_long = frame.loc[32], frame.loc[200]
    assert run["requests_per_second"].tolist() == near([10, 20])
    assert (run["objectives_met"].tolist(), run["extra.cost.mean"].tolist()) == ([False, True], [0.5, 0.5])
    assert run["findings"].str.contains("too_few_samples").all()
    assert (too_long["succeeded"].isna().sum(), too_long["cell_error"].notna().sum()) == (2, 2)


def test_a_sweeps_floor_is_asserted_and_drawn(grid):
    assert_objectives(grid.select(prompt_tokens=32, concurrency=2))
    with pytest.raises(AssertionError, match="32 in, 1 out, concurrency 1: objectives: 1 missed"):
        assert_objectives(grid.select(prompt_tokens=32))
    with pytest.raises(AssertionError, match="200 in"):
        assert_objectives(grid.select(concurrency=2))
    assert {shape.x0 for shape in report.figures(grid)["curve"].layout.shapes} == {15}


def test_comparisons_and_searches_have_rows(search):
    frame = lp.compare(made_up(ideal(100)), made_up(ideal(100, 2))).to_pandas().set_index("metric")
    assert (frame.loc["ttft.p50", "ratio"], frame.loc["ttft.p50", "verdict"]) == (near(2), "worse")
    trials = search.to_pandas()
    assert trials[["trial_level", "trial_verdict"]].to_numpy().tolist() == [[1, "met"], [4, "missed"]]
    assert trials["ttft.p50"].tolist() == near([0.1, 0.2])


def test_pandas_is_optional(monkeypatch):
    check = "import sys, llmperf_sdk.types, llmperf_sdk.export; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(lp.LLMPerfError, match=r"llmperf-sdk\[pandas\]"):
        made_up([1]).to_pandas()


def test_whatever_prints_shows_in_a_notebook(grid, search):
    fields = {"prompt": "private words", "label": TAG, "extra": {TAG: 1}}
    result = with_fields({**fields, "text": "a"}, {**fields, "text": TAG}, backend={"model": TAG})
    comparison = lp.compare(made_up([1, 2]), made_up([1, 3], workload={"name": TAG}))
    first, second = result.records
    subjects = [
        result,
        result.summary,
        result.summary_by(TAG),
        grid,
        comparison,
        comparison.gate("ttft.p50"),
        evolve(search, trials=(evolve(search.trials[0], reason=TAG),)),
        lp.check_consistency(result),
        types.ConstraintCost(plain=result, constrained=result, first_use=first, second_use=second),
        lp.RuntimeModel(
            method="helm", prompt_costs={8: 0.1}, per_output_token=0.01, findings=(lp.Finding("a", TAG, ""),)
        ),
    ]
    for subject in subjects:
        page, printed = subject._repr_html_(), []
        subject._repr_pretty_(SimpleNamespace(text=printed.append), False)
        assert ("&lt;img" in page, "<img" in page) == (True, False), subject
        assert (printed, "private words" in page + printed[0]) == ([str(subject)], False)
        assert len(repr(subject)) < 130 and "\n" not in repr(subject)
