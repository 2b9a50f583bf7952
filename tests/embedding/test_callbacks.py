"""``on_record``, ``progress`` and ``tags``."""

import asyncio
import json
import sys
import threading

import anyio
import pytest
from command_line import llmperf
from fakes import Numbered, Steady, codes

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

QUICK = {"ttft": 0, "gap": 0}


@pytest.mark.parametrize("workers", [1, 2])
def test_on_record_gets_each_measured_record_once(workers):
    seen, unpicklable = [], sys.stdout

    def on_record(record):
        seen.append(record if unpicklable else None)

    options = {"requests": 50, "warmup": 4, "workers": workers, "on_record": on_record}
    result = lp.run(Steady(**QUICK), Numbered(), lp.Concurrency(2), **options)
    assert sorted(seen, key=lambda record: record.index) == list(result.records) and len(seen) == 50


def test_a_blocked_on_record_holds_up_no_request():
    backend, seen, all_sent = Steady(**QUICK), [], threading.Event()

    def on_record(record):
        seen.append(all_sent.wait(20))

    def progress(now):
        if now.succeeded == 20:
            all_sent.set()

    lp.run(backend, Numbered(20), lp.Concurrency(1), on_record=on_record, progress=progress)
    assert seen == [True] * 20


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(1), asyncio.CancelledError()])
def test_a_bad_on_record_costs_no_record_and_is_reported_once(error, tmp_path):
    seen = []

    def on_record(record):
        seen.append(record.index)
        raise error

    result = lp.run(Steady(**QUICK), Numbered(5), lp.Concurrency(1), on_record=on_record, out=tmp_path / "a")
    assert result.summary.succeeded == 5 and seen == [0, 1, 2, 3, 4]
    assert [finding.code for finding in lp.load_result(tmp_path / "a").findings].count(
        "on_record_failed"
    ) == 1


@pytest.mark.parametrize("how", ["run", "run in a loop", "asyncio", "trio"])
def test_callbacks_may_be_async(how):
    seen = []

    async def keep(value):
        await anyio.sleep(0.001)
        seen.append(type(value))

    async def main():
        arguments = Steady(**QUICK), Numbered(3), lp.Concurrency(1)
        if how.startswith("run"):
            return lp.run(*arguments, on_record=keep, progress=keep)
        return await lp.arun(*arguments, on_record=keep, progress=keep)

    if how == "run":
        with pytest.raises(StopIteration) as end:
            main().send(None)
        result = end.value.value
    else:
        result = anyio.run(main, backend="trio" if how == "trio" else "asyncio")
    assert seen.count(lp.RequestRecord) == 3 and lp.Progress in seen
    assert not codes(result) & {"on_record_failed", "progress_failed"}


@pytest.mark.parametrize("blocking", [True, False])
def test_a_study_awaits_its_progress_and_passes_on_tags_and_on_record(blocking, simulated):
    cells, records = [], []

    async def progress(cell, left):
        await anyio.sleep(0)
        cells.append(left)

    targets = {"a": lp.Target(lp.get_backend("openai", url=simulated.url), SimulatedTokenizer())}
    options = {"prompt_tokens": [32, 48], "output_tokens": 1, "requests": 3, "progress": progress}
    options |= {"tags": {"build": 7}, "on_record": records.append}
    sweep = lp.sweep(targets, **options) if blocking else asyncio.run(lp.asweep(targets, **options))
    assert cells == [1, 0] and len(records) == 6
    assert [cell.result.settings.tags for cell in sweep] == [{"build": 7}] * 2


@pytest.mark.parametrize(
    "tags",
    [
        ["a"],
        {1: "a"},
        {"a": None},
        {"a": "x" * 1001},
        {"a": float("nan")},
        dict.fromkeys(map(str, range(33)), 1),
    ],
)
def test_tags_that_cannot_be_kept_are_refused_before_any_traffic(tags):
    backend = Steady()
    with pytest.raises(lp.ConfigError, match="tag"):
        lp.run(backend, Numbered(1), lp.Concurrency(1), tags=tags)
    assert backend.prompts == []


def test_a_tag_stays_text_on_the_command_line_and_hides_the_key(simulated):
    key = "sk-made-up-0123456789abcdef"
    flags = f"--tokenizer simulated --requests 1 --output-tokens 1 --json --api-key {key}".split()
    done = llmperf("run", "--url", simulated.url, *flags, "--tag", "commit=0123e45", "--tag", f"cmd=x {key}")
    assert json.loads(done.stdout)["settings"]["tags"] == {"commit": "0123e45", "cmd": "x ***"}
