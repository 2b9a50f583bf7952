import json

import pytest
from command_line import llmperf
from scripted import Server, chat, stream

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

PLAN = """
objectives = ["ttft.p50 <= 40ms"]
tags = {{build = 7}}

[backends.small]
url = "{small}"
prices = {{hour = 2}}

[backends.large]
url = "{large}"
prices = {{hour = 3}}
gpus = 2

[workloads.chat]
prompt_tokens = 20
output_tokens = 3

[run]
concurrency = 2
requests = 12

[sweep]
concurrency = [1, 2]
requests = 12

[capacity]
by = "concurrency"
duration = 0.6

[size]
by = "concurrency"
duration = 0.6
rate = 9
"""
COSTS = {"overhead": 0, "prefill_per_token": 0, "decode_per_token": 0.025, "batch_slowdown": 0}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "plan.toml"
    with SimulatedServer(max_batch=1, **COSTS) as small, SimulatedServer(max_batch=4, **COSTS) as large:
        path.write_text(PLAN.format(small=small.url, large=large.url))
        yield path


def outcome(*arguments):
    done = llmperf(*arguments, "--json")
    assert done.returncode in (0, 4), done.stderr
    return json.loads(done.stdout)


def test_run_takes_a_plan_and_flags_override_it(plan):
    flags = "--target", "large", "--rate", 50, "--duration", 0.2, "--prompt-tokens", 30, "--tag", "a=b"
    settings = outcome("run", plan, *flags)["settings"]
    assert (settings["load"]["rate"], settings["requests"], settings["duration"]) == (50, None, 0.2)
    assert (settings["workload"]["prompt_tokens"], settings["workload"]["output_tokens"]) == (30, 3)
    assert (settings["prices"], settings["tags"]) == ({"hour": 3}, {"build": 7, "a": "b"})
    assert settings["objectives"] == ["ttft.p50 <= 0.04"]


@pytest.mark.heavy
def test_size_gives_the_right_replicas_on_simulated_servers(plan):
    sizing = outcome(
        "size", plan, "--highest", 5, "--objective", "latency.mean <= 70ms", "--output-tokens", 2
    )
    # Two tokens take 25 ms in an empty batch, and twice that where the first waits for a step.
    found = {each["target"]: each for each in sizing["targets"]}
    assert (found["small"]["capacity"], found["small"]["replicas"], found["small"]["cost_per_hour"]) == (
        2,
        5,
        10,
    )
    assert sizing["best"] == "large"


def test_repeats_save_a_file_each(plan, tmp_path):
    flags = "--target", "large", "--repeats", 2, "--requests", 2, "--seed", 1, "--out", tmp_path / "a.jsonl"
    assert "over 2 runs" in llmperf("run", plan, *flags).stdout
    first, second = (lp.load_result(tmp_path / f"a-{n}.jsonl") for n in (1, 2))
    assert len({record.prompt for run in (first, second) for record in run.records}) == 4


@pytest.mark.parametrize(
    ("command", "budget"),
    [
        ("run --target small --repeats 2", {"requests": 28, "prompt_tokens": 560, "output_tokens": 84}),
        ("sweep", {"cells": 4, "requests": 54}),
        ("capacity --target small --repeats 2", {"runs": 20, "seconds": 12}),
        ("size", {"searches": 2, "runs": 20}),
    ],
)
def test_a_dry_run_sends_nothing(command, budget, tmp_path):
    with Server(stream(*chat("a")), lists_models=True) as server:
        (path := tmp_path / "plan.toml").write_text(PLAN.format(small=server.url, large=server.url))
        printed = outcome(*command.split(), path, "--dry-run", "--out", tmp_path / "out")
    assert (printed | budget, server.connections, list(tmp_path.iterdir())) == (printed, 0, [path])


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("concurency = 2", "", "did you mean"),
        ("concurrency = [1, 2]", "", "goes under [sweep]"),
        ("[backends.a]\n[backends.b]", "", "pick one with --target: a, b"),
        ("[backends.a]", "--target b", "unknown target 'b'"),
        ("[workloads.a]\n[workloads.b]", "", "pick one with --workload: a, b"),
        ('tokenizer_option = ["trust_remote_code=true"]', "", "cannot set trust_remote_code"),
    ],
)
def test_a_bad_plan_names_its_cause(text, flags, cause, tmp_path):
    (path := tmp_path / "plan.toml").write_text(f'url = "http://127.0.0.1:9/v1"\n{text}')
    done = llmperf("run", path, "--dry-run", *flags.split())
    assert (done.returncode, cause in done.stderr.lower()) == (2, True), done.stderr


def test_a_plans_key_does_not_follow_another_url(tmp_path):
    text = '[backends.a]\nurl = "http://127.0.0.1:9/v1"\nmodel = "m"\napi_key = "sk-of-the-old-server"'
    (path := tmp_path / "plan.toml").write_text(text)
    with Server(stream(*chat("a"))) as server:
        llmperf("run", path, "--url", server.url, "--tokenizer", "simulated", "--requests", 1)
    assert [request.headers.get("authorization") for request in server.requests] == [None, None]


def workloads(folder):
    tokenizer = SimulatedTokenizer()
    (folder / "rows.txt").write_text("one\ntwo\nthree\n")
    (folder / "trace.csv").write_text("timestamp,input_length,output_length\n0,30,2\n0.01,40,3\n")
    chat = lp.Synthetic(
        tokenizer, prompt_tokens=lp.Lengths.uniform(40, 50), output_tokens=[2, 3], system="Hi"
    )
    rows = lp.Dataset(folder / "rows.txt", tokenizer, output_tokens=2)
    return {
        "chat": (lp.amend(chat, temperature=0.5), lp.Rate(200, arrivals="gamma", cv=2, max_concurrency=3)),
        "mix": (lp.Mix({"a": chat, "b": rows}, weights={"a": 3, "b": 1}), lp.Concurrency(2, ramp=0)),
        "trace": (lp.Trace(folder / "trace.csv", tokenizer, output_scale=2, time_unit="s"), lp.Replay(2)),
        "ramp": (rows, lp.Stages([lp.Ramp(lp.Rate(100), lp.Rate(200), 0.1, stages=2), (lp.Rate(50), 0.1)])),
    }


@pytest.mark.parametrize("name", ["chat", "mix", "trace", "ramp"])
def test_a_result_runs_again(name, simulated, tmp_path):
    backend = lp.get_backend("openai", url=simulated.url)
    lp.run(
        backend, *workloads(tmp_path)[name], requests=2, objectives=["ttft <= 1"], out=tmp_path / "a.jsonl"
    )
    first = lp.load_result(tmp_path / "a.jsonl")
    again = lp.rerun(first, backend)
    for setting in ("workload", "load", "requests", "objectives", "tokenizer"):
        assert getattr(again.settings, setting) == getattr(first.settings, setting)
    assert (again.summary.succeeded, again.settings.seed == first.settings.seed) == (2, False)


def test_a_changed_dataset_is_not_the_same_run(simulated, tmp_path):
    backend = lp.get_backend("openai", url=simulated.url)
    first = lp.run(backend, workloads(tmp_path)["ramp"][0], lp.Concurrency(1))
    (tmp_path / "rows.txt").write_text("four\n")
    with pytest.raises(lp.ConfigError, match=r"rows\.txt has changed"):
        lp.rerun(first, backend)


def test_a_changed_text_file_is_not_the_same_run(simulated, tmp_path):
    backend, words = lp.get_backend("openai", url=simulated.url), tmp_path / "words.txt"
    words.write_text("one two three")
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=32, output_tokens=1, text=words)
    first = lp.run(backend, workload, lp.Concurrency(1), requests=1, out=tmp_path / "a.jsonl")
    assert lp.rerun(first, backend).settings.workload == first.settings.workload
    words.write_text("four five six")
    with pytest.raises(lp.ConfigError, match=r"words\.txt has changed"):
        lp.rerun(first, backend)
    with_other_text = outcome("run", tmp_path / "a.jsonl", "--url", simulated.url, "--text", "prose")
    assert with_other_text["settings"]["workload"]["text"] == "prose"


def test_the_command_runs_a_result_only_against_a_named_url(simulated, tmp_path):
    path = tmp_path / "a.jsonl"
    with Server(stream(*chat("a"))) as old:
        backend = lp.get_backend("openai", url=old.url, model="old", temperature=0.25)
        lp.run(backend, *workloads(tmp_path)["chat"], requests=2, out=path)
        assert "--url" in llmperf("run", path).stderr
        settings = outcome("run", path, "--url", simulated.url, "--requests", 3)["settings"]
    assert len(old.requests) == 2
    assert (settings["load"]["cv"], settings["requests"], settings["backend"]["temperature"]) == (2, 3, 0.25)
    assert (settings["workload"]["prompt_tokens"], settings["backend"]["model"]) == (
        "uniform:40,50",
        "simulated",
    )
