"""Files of each format version, which every release must open whole. The judge is the JSON itself."""

import json
from pathlib import Path
from statistics import median

import pytest

import llmperf_sdk as lp

FILES = Path(__file__).with_name("version1")


def stored(path, key):
    entries = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [entry[key] for entry in entries if key in entry]


def holds(loaded, saved):
    """A later release may add fields."""
    if isinstance(saved, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in saved.items())
    if isinstance(saved, list):
        return len(loaded) == len(saved) and all(map(holds, loaded, saved))
    return loaded == saved


def check(result, path):
    whole = result.to_dict(records=True)
    assert holds([whole["settings"]], stored(path, "settings"))
    assert holds(whole["server_metrics"], stored(path, "server"))
    for name, key in (("records", "record"), ("warmup_records", "warmup")):
        assert holds(whole[name], sorted(stored(path, key), key=lambda record: record["index"]))
    ok = [record for record in stored(path, "record") if record["status"] == "ok"]
    assert result.summary.succeeded == len(ok) > 0
    assert result.summary.output_tokens.max == max(record["output_tokens"] for record in ok)
    assert "unfinished_file" not in [finding.code for finding in result.findings]
    return ok


@pytest.mark.parametrize("name", ["run.jsonl", "odd.jsonl"])
def test_a_result(name, tmp_path):
    result = lp.load_result(FILES / name)
    ok = check(result, FILES / name)
    assert result.summary.ttft.p50 == pytest.approx(median(record["ttft"] for record in ok))
    result.save(tmp_path / name)
    assert lp.load_result(tmp_path / name) == result


def test_a_sweep():
    sweep = lp.load_sweep(FILES / "sweep")
    assert sorted((cell.prompt_tokens, cell.output_tokens, cell.result is None) for cell in sweep) == [
        (16, 1, False),
        (16, 4, False),
        (64, 1, False),
        (64, 4, True),
    ]
    for cell in sweep:
        if cell.result:
            check(cell.result, FILES / "sweep" / f"cell-{cell.index:05}.jsonl")
        else:
            assert "exceeds the context" in cell.error
    assert (sweep.seed, sweep.plan["requests"]) == (1, 2)


def test_a_capacity_search():
    search = lp.load_capacity(FILES / "capacity")
    assert (search.by, search.capacity, search.stopped_by) == ("concurrency", 2, "highest")
    assert [trial.level for trial in search.trials] == [1, 2]
    for number, trial in enumerate(search.trials, 1):
        check(trial.result, FILES / "capacity" / f"run-{number:02}.jsonl")


def test_a_capacity_search_of_version_2():
    folder = FILES.with_name("version2") / "capacity"
    search, saved = lp.load_capacity(folder), json.loads((folder / "capacity.json").read_text())
    assert search.interval == (saved["estimate"]["low"], saved["estimate"]["high"])
    assert (search.capacity, search.stopped_by) == (saved["trials"][2]["level"], "budget")
    for number, trial in enumerate(search.trials, 1):
        check(trial.result, folder / f"run-{number:02}.jsonl")


def test_a_sizing():
    plan = lp.load_sizing(FILES / "sizing")
    assert [(each.target, each.replicas, each.gpus, each.cost_per_hour) for each in plan] == [
        ("tp1", 9, 9, 18),
        ("tp2", 3, 6, 12),
    ]
    check(plan["tp2"].search.trials[1].result, FILES / "sizing/search-02/run-02.jsonl")


def test_a_model():
    saved = json.loads((FILES / "model.json").read_text(encoding="utf-8"))["model"]
    model = lp.load_model(FILES / "model.json")
    assert holds(model.to_dict(), saved)
    assert (model.max_batch, model.step_tokens, model.can_predict) == (4, 128, True)


def test_a_sweep_of_version_2():
    sweep = lp.load_sweep(folder := FILES.with_name("version2") / "sweep")
    assert {(c.workload, c.prompt_tokens, c.concurrency, c.speed) for c in sweep} == {
        ("agent", None, 1, None),
        ("agent", None, None, 50),
    }
    for cell in sweep:
        check(cell.result, folder / f"cell-{cell.index:05}.jsonl")
