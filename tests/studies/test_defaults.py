"""Studies and commands warm up, send enough, and never meet their own earlier prompts in a cache."""

import json
from functools import partial

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Steady, Talks, codes, in_virtual_time, virtual_search

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()


class Hearing:
    """Its first request takes two seconds, as if it loaded the model."""

    def __init__(self):
        self.prompts = []

    async def generate(self, request, reply):
        self.prompts.append(request.prompt)
        await anyio.sleep(2 if len(self.prompts) == 1 else 0.05)
        reply.text("a")
        reply.finish("length", output_tokens=1)


def sweep(backend, **options):
    targets = {"a": lp.Target(backend, TOKENIZER)}
    return in_virtual_time(partial(lp.asweep, targets, **{"prompt_tokens": 32, "output_tokens": 1} | options))


@pytest.mark.parametrize(
    ("load", "objectives", "warmup", "requests"),
    [
        (lp.Concurrency(1), [], 1, 10),
        (lp.Concurrency(64), [], 64, 384),
        (lp.Concurrency(4), ["ttft.p90 <= 1"], 4, 72),
        (lp.Rate(7.5), [], 8, 75),
    ],
)
def test_a_cell_is_warm_and_large_enough(load, objectives, warmup, requests):
    (cell,) = sweep(Hearing(), loads=[load], objectives=objectives, seed=1)
    assert (len(cell.result.warmup_records), len(cell.result.records)) == (warmup, requests)
    assert cell.result.summary.ttft.max == pytest.approx(0.05)


@pytest.mark.parametrize(
    "plan",
    [
        {"output_tokens": 500},
        {
            "workloads": {"mix": lp.Mix({"a": lp.Dataset(["hi"], output_tokens=lp.Lengths.normal(500, 1))})},
            "prompt_tokens": None,
            "output_tokens": None,
        },
    ],
)
def test_a_rate_lasts_until_long_replies_have_filled_the_server(plan):
    class Slow:
        async def generate(self, request, reply):
            await anyio.sleep(20)
            reply.text("a")
            reply.finish("length", output_tokens=request.output_tokens)

    (cell,) = sweep(Slow(), loads=[lp.Rate(2, arrivals="constant")], **plan)
    assert cell.result.value("requests_per_second") == pytest.approx(2, rel=0.03)
    assert cell.result.summary.concurrency == pytest.approx(40, rel=0.03)


@pytest.mark.parametrize(("outputs", "seconds"), [({"30000": 1}, 120), ({"100": 99, "10100": 1}, 30)])
def test_long_limits_lengthen_a_rate_only_so_far(outputs, seconds):
    parts = {n: lp.Dataset(["hi"], output_tokens=int(n)) for n in outputs}
    plan = {
        "workloads": {"mix": lp.Mix(parts, weights=outputs)},
        "prompt_tokens": None,
        "output_tokens": None,
    }
    (cell,) = sweep(Hearing(), loads=[lp.Rate(0.5, arrivals="constant")], **plan)
    assert len(cell.result.records) == pytest.approx(seconds / 2, abs=1)


def test_a_cell_of_conversations_lasts_until_they_overlap_as_usual():
    plan = {"workloads": {"chat": Talks(turns=3, think_time=4)}, "prompt_tokens": None, "output_tokens": None}
    (cell,) = sweep(Hearing(), loads=[lp.Rate(2, arrivals="constant")], **plan)
    assert cell.result.summary.requests_per_second == pytest.approx(6, rel=0.03)


def test_a_cell_that_was_not_sent_meets_no_objective():
    targets = {"a": lp.Target(Hearing(), TOKENIZER, context_tokens=100)}
    plan = {"prompt_tokens": [32, 200], "output_tokens": 1, "objectives": ["ttft.p50 <= 1"]}
    grid = in_virtual_time(partial(lp.asweep, targets, **plan))
    assert (grid.select(prompt_tokens=32).objectives_met, grid.objectives_met) == (True, None)


def test_warm_up_can_be_turned_off():
    assert sweep(Hearing(), warmup=0)[0].result.summary.ttft.max == pytest.approx(2)


ROWS = [f"question {n}" for n in range(3000)]


@pytest.mark.parametrize(
    "workload",
    [
        lp.Dataset(ROWS),
        lp.amend(lp.Dataset(ROWS, seed=1), temperature=0),
        lp.Mix(
            {"a": lp.Dataset(ROWS), "b": lp.Synthetic(TOKENIZER, prompt_tokens=16, output_tokens=1, seed=1)}
        ),
        lp.Synthetic(TOKENIZER, prompt_tokens=16, output_tokens=1, seed=1),
        Numbered(),
    ],
)
def test_no_trial_repeats_a_prompt(workload):
    backend = Hearing()
    found = virtual_search(backend, workload, ["ttft.p50 <= 1"], start=10, highest=160, duration=1)
    assert len(set(backend.prompts)) == len(backend.prompts) > 150
    assert len({trial.result.settings.seed for trial in found.trials}) == len(found.trials) == 3


def test_a_search_outlasts_a_short_trace(tmp_path):
    (path := tmp_path / "trace.csv").write_text("timestamp,prompt_tokens,output_tokens\n0,30,1\n1,40,1\n")
    backend, trace = Hearing(), lp.Trace(path, TOKENIZER, seed=1)
    options = {"by": "concurrency", "highest": 1, "duration": 0.5}
    assert lp.find_capacity(backend, trace, ["ttft.p50 <= 9"], **options).capacity == 1
    assert len(set(backend.prompts)) == len(backend.prompts) > 3


def test_rows_that_an_earlier_trial_used_are_marked():
    found = virtual_search(
        Steady(),
        Numbered(25),
        ["ttft.p50 <= 1"],
        start=5,
        highest=20,
        duration=1,
        warmup=0,
        arrivals="constant",
    )
    assert [sum(r.repeated_prompt for r in trial.result.records) for trial in found.trials] == [0, 0]
    found = virtual_search(
        Steady(),
        Numbered(22),
        ["ttft.p50 <= 1"],
        start=5,
        highest=20,
        duration=1,
        warmup=0,
        arrivals="constant",
    )
    assert [sum(r.repeated_prompt for r in trial.result.records) for trial in found.trials] == [0, 3]


def test_a_server_with_cache_salts_never_answers_a_repeat_from_its_cache(simulated):
    backend = lp.get_backend("openai", url=simulated.url, server="vllm")
    shared = lp.exact_prompt(TOKENIZER, 200, seed=1)
    rows = lp.Dataset(
        [f"{shared} {lp.exact_prompt(TOKENIZER, 200, seed=n)}" for n in (2, 3)], output_tokens=1
    )
    for _ in range(2):
        result = lp.run(backend, rows, lp.Concurrency(1), requests=4)
        assert [round(record.cached_tokens, -2) for record in result.records] == [0, 200, 0, 200]
        assert "repeated_prompts" not in codes(result)


def test_the_command_measures_every_row_of_a_dataset_after_warming_up(simulated, tmp_path):
    (tmp_path / "rows.txt").write_text(
        "\n".join(rows := [lp.exact_prompt(TOKENIZER, 99, seed=n) for n in (5, 6)])
    )
    flags = ["--url", simulated.url, "--dataset", "rows.txt", "--output-tokens", 1, "--out", "run.jsonl"]
    assert llmperf("run", *flags, cwd=tmp_path).returncode == 0
    result = lp.load_result(tmp_path / "run.jsonl")
    assert [(record.prompt, record.cached_tokens) for record in result.records] == [(row, 0) for row in rows]
    assert len(result.warmup_records) == 1


def test_repeats_of_a_whole_dataset_are_known_as_repeats(simulated, tmp_path):
    (tmp_path / "rows.txt").write_text(lp.exact_prompt(TOKENIZER, 200, seed=7))
    flags = ["--url", simulated.url, "--dataset", "rows.txt", "--output-tokens", 1, "--out", "run.jsonl"]
    llmperf("run", *flags, "--server", "none", "--repeats", 2, cwd=tmp_path)
    runs = [lp.load_result(tmp_path / f"run-{n}.jsonl") for n in (1, 2)]
    assert ["repeated_prompts" in codes(run) for run in runs] == [False, True]


def test_a_replay_begins_when_its_warm_up_has_ended(simulated, tmp_path):
    (tmp_path / "trace.csv").write_text("timestamp,prompt_tokens,output_tokens\n5,30,9\n5.25,40,1\n")
    flags = ["--url", simulated.url, "--tokenizer", "simulated", "--trace", "trace.csv", "--out", "run.jsonl"]
    assert llmperf("run", *flags, cwd=tmp_path).returncode == 0
    result = lp.load_result(tmp_path / "run.jsonl")
    first, second = result.records
    assert result.warmup_records[0].ended_at <= first.due_at == pytest.approx(second.due_at - 0.25)


def test_a_cell_that_measured_nothing_is_run_again(tmp_path):
    async def fail(request, reply):
        reply.fail("down")

    assert sweep(Calls(fail, name="m"), out=tmp_path)[0].error
    assert sweep(Calls(Hearing().generate, name="m"), out=tmp_path)[0].result.summary.succeeded == 10


def test_a_sweep_that_was_begun_with_the_former_defaults_goes_on_with_them(tmp_path):
    former = {"loads": [lp.Concurrency(4, ramp=0)], "requests": 10, "warmup": 0}
    sweep(Hearing(), out=tmp_path, **former)
    (tmp_path / "cell-00000.jsonl").unlink()
    (cell,) = sweep(Hearing(), out=tmp_path, loads=[lp.Concurrency(4)])
    assert (len(cell.result.records), len(cell.result.warmup_records)) == (10, 0)
    assert json.loads((tmp_path / "sweep.json").read_text())["plan"]["requests"] == 10


def test_a_fit_leaves_out_prompts_that_the_server_cut_and_says_so():
    async def generate(request, reply):
        seen = min(request.prompt_tokens, 64)
        await anyio.sleep(seen / 1000 + request.output_tokens / 100)
        reply.text("a")
        reply.finish("length", prompt_tokens=seen, output_tokens=request.output_tokens)

    model = lp.fit_runtime(
        sweep(Calls(generate), prompt_tokens=[32, 64, 256], output_tokens=[1, 5], requests=2)
    )
    assert (list(model.prompt_costs), "prompt_count_differs" in codes(model)) == ([32, 64], True)
    assert "prompt_count_differs" in str(model)
