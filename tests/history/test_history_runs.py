import gc
import json
import shutil
import tracemalloc

import pytest
from attrs import evolve
from histories import history_at, run_at, runs_at, saved

import llmperf_sdk as lp


def commits(past):
    return [result.tags["commit"] for result in past]


def with_records(run, **fields):
    return lp.Result(settings=run.settings, records=[evolve(record, **fields) for record in run.records])


def test_runs_are_ordered_by_the_moment_they_started(tmp_path):
    times = ["2026-01-01T12:00:00+09:00", "2026-01-01T04:00:00", "2026-01-01T01:00:00-05:00"]
    runs = [run_at(day, started=time) for day, time in zip((2, 1, 0), times, strict=True)]
    folder = saved(runs, tmp_path / "runs")
    for given in (runs[::-1], iter(runs), folder, str(folder), [folder / "c0.jsonl", *runs[:2]]):
        assert commits(lp.history(given)) == ["c2", "c1", "c0"]


def test_runs_without_times_keep_their_order_or_that_of_their_names(tmp_path):
    runs = [run_at(day, started=None) for day in (10, 9, 11)]
    assert commits(lp.history(runs)) == ["c10", "c9", "c11"]
    assert commits(lp.history(saved(runs, tmp_path))) == ["c9", "c10", "c11"]
    with pytest.raises(lp.ConfigError, match=r"run 2 \(commit=c10\) does not say when it started"):
        lp.history([run_at(0), *runs])


def test_a_folder_passes_over_only_what_cannot_be_a_run(tmp_path):
    saved(runs_at([1, 1]), tmp_path)
    for name in ("README.md", "report.html", ".gitignore"):
        (tmp_path / name).write_text("no run")
    assert len(lp.history(tmp_path)) == 2
    shutil.copy(tmp_path / "c0.jsonl", tmp_path / "copy")
    with pytest.raises(lp.ConfigError, match=r"c0\.jsonl.* and .*copy.* are the same run"):
        lp.history(tmp_path)
    (tmp_path / "copy").write_text("")
    with pytest.raises(lp.LLMPerfError, match="copy is empty"):
        lp.history(tmp_path)


def test_what_holds_no_runs_is_refused(tmp_path):
    for given, message in [
        ([], "at least one run"),
        (tmp_path, "holds no result files"),
        (tmp_path / "absent", "cannot read"),
        ([1.5], "not 1.5"),
        (None, "not None"),
    ]:
        with pytest.raises(lp.ConfigError, match=message):
            lp.history(given)


USUAL = {"workload": {"prompt_tokens": 64}, "load": {"concurrency": 1}, "tokenizer": {"name": "a"}}


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    ("setting", "code", "difference"),
    [
        ({"workload": {"prompt_tokens": 128}}, "workload_differs", "prompt_tokens 128 against 64"),
        ({"load": {"concurrency": 2}}, "load_differs", "concurrency 2 against 1"),
        ({"tokenizer": {"name": "b"}}, "counted_differently", "(b) in one run"),
    ],
)
def test_the_unlike_run_is_named_wherever_it_is(place, setting, code, difference, tmp_path):
    saved([run_at(day, **USUAL | (setting if day == place else {})) for day in range(5)], tmp_path)
    with pytest.raises(lp.ConfigError) as refusal:
        lp.history(tmp_path)
    assert str(refusal.value).startswith(f"{tmp_path}/c{place}.jsonl (commit=c{place}) is unlike")
    assert difference in str(refusal.value)
    assert len(lp.history(tmp_path, ignore=[code])) == 5


def test_other_lengths_are_refused_but_not_another_seed_or_port():
    runs = [run_at(day, seed=day, backend={"url": f"http://127.0.0.1:800{day}"}) for day in range(4)]
    assert len(lp.history(runs)) == 4
    runs[1] = with_records(runs[1], output_tokens=4, chunk_tokens=(2, 2))
    with pytest.raises(lp.ConfigError, match=r"commit=c1\) is unlike .* output_tokens.mean 4.0 against 2.0"):
        lp.history(runs)


def test_goodput_under_other_objectives_is_left_out():
    limits = ["latency.p50 < 5s"] + ["latency.p50 < 9s"] * 2
    past = lp.history([run_at(day, objectives=(limit,)) for day, limit in enumerate(limits)])
    assert [value is None for value in past.values("goodput")] == [True, False, False]
    assert None not in past.values("latency.p50")


def test_a_folders_records_do_not_stay_in_memory(tmp_path):
    saved([with_records(run, text="x" * 25_000) for run in runs_at([1] * 20)], tmp_path)  # 10 MB
    lp.history([tmp_path / "c0.jsonl"])  # imports
    tracemalloc.start()
    past = lp.history(tmp_path)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2_500_000
    assert len(past[7].records[3].text) == 25_000


@pytest.mark.parametrize(
    ("levels", "answer"),
    [
        (
            [1] * 4 + [1.2] * 4,
            "Over 8 runs, latency.p50 rose by 20.0% at commit=c4, from 1,000 ms to 1,200 ms.",
        ),
        ([2] * 4 + [1] * 4 + [1.2] * 4 + [1.5] * 4, "rose by 50.0% in 2 changes, starting at commit=c8"),
        ([1] * 4 + [2] * 4 + [1] * 4, "fell by 50.0% at commit=c8"),
        ([1] * 6, "No lasting change in latency.p50 over 6 runs."),
        ([1] * 6 + [1.5], "over 7 runs, but the newest run stands out: latency.p50 is 50.0% higher"),
        ([1, 2], "too few"),
    ],
)
def test_the_answer_tells_what_still_matters(levels, answer):
    assert answer in lp.history(runs_at(levels), metrics="latency.p50").answer()


def test_exports_have_a_row_for_each_run_and_no_prompt():
    runs = [run_at(day, 1 + day // 3, workload={"system": "a private prompt"}) for day in range(6)]
    past = lp.history([with_records(run, prompt="a private prompt") for run in runs], metrics=["latency.p50"])
    plain, frame = past.to_dict(), past.to_pandas()
    assert "private" not in json.dumps(plain)
    assert (plain["kind"], plain["runs"][4]["tags"]) == ("history", {"commit": "c4"})
    assert [change["index"] for change in plain["changes"]] == [3]
    for values in (plain["values"]["latency.p50"], list(frame["latency.p50"])):
        assert values == pytest.approx([1, 1, 1, 2, 2, 2])
    assert list(frame["tags.commit"]) == [f"c{day}" for day in range(6)]


def test_findings_are_those_of_its_runs():
    past = lp.history([*history_at([1] * 3), run_at(3, failed=2)])
    (failures,) = (finding for finding in past.findings if finding.code == "failures")
    assert failures.message.startswith("In 1 of 4 runs, at run 4 (commit=c3): 2 of 22 requests failed")


def test_tags_stay_text():
    tags = {"commit": "<b>@all|[x](y)\x1b[2J"}
    past = lp.history([run_at(day, 1 + day // 3, tags=tags) for day in range(6)])
    gate = past.gate("ttft.p50")
    assert "\x1b" not in f"{past}{gate}"
    assert "<b>@" not in past._repr_html_()
    assert "&lt;b&gt;" in past._repr_html_()
    assert not any(raw in past.to_markdown(gate) for raw in ("<b>", "@all", "all|", "[x]", "\x1b"))
