"""The kinds of input that tests/fuzz found, and input that is just inside a limit."""

import json
from pathlib import Path

import pytest
from command_line import llmperf
from fakes import Calls, Numbered
from scripted import Listed, Server, chat, stream, whole

import llmperf_helm as helm
import llmperf_sdk as lp

RECORD = {"index": 0, "status": "ok", "sent_at": 0, "ended_at": 1, "latency": 1, "stage": 2}
HUGE = 10**400
TEXT = {"text": "a", "finish_reason": "length"}
STAGE = {"seconds": 1, "rate": 1}


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ({"settings": []}, {}, "line 1: Expected `object`"),
        ({"settings": {"warmup": 1.9}}, {}, "line 1.*warmup"),
        ({"settings": {"objectives": ["fast"]}}, {}, "line 1.*objective"),
        ({"settings": {"prices": {"input": 1}}}, {}, "line 1.*prices"),
        ({"settings": {"load": {"ramp": [1]}}}, {}, "line 1.*ramp"),
        ({"settings": {"load": {"concurrency": "8"}}}, {}, "line 1.*concurrency"),
        ({"settings": {"load": {"stages": ["a"]}}}, {}, "line 1.*stages"),
        ({"settings": {"load": {"stages": [STAGE]}}}, {"record": RECORD}, "line 2.*no stage 2"),
        ({"version": "1"}, {}, "whole number, not '1'"),
        ({}, {"end": 1}, "line 2: Expected `object`"),
        ({}, {"server": {"at": "nan"}}, "line 2.*at"),
    ],
)
def test_a_damaged_result_is_refused_as_it_opens(tmp_path, header, line, message):
    header = {"format": "llmperf_sdk.result", "version": 1, "settings": {}} | header
    (tmp_path / "a").write_text(f"{json.dumps(header)}\n{json.dumps(line)}\n")
    with pytest.raises(lp.LLMPerfError, match=message):
        lp.load_result(tmp_path / "a")


@pytest.mark.parametrize(
    "options",
    [
        {"choice": 1},
        {"choice": {"a": "b"}},
        {"json_schema": {"$schema": 1}},
        {"json_schema": {"$schema": "http://["}},
        {"json_schema": {"pattern": "a{99999999999999999999}"}},
        {"regex": "(?au)a"},
        {"grammar": 'root ::= "\\UFFFFFFFF"'},
    ],
)
def test_an_odd_constraint_is_refused(options):
    with pytest.raises(lp.ConfigError, match=r"not valid|list of texts"):
        lp.Constraint(**options)


@pytest.mark.parametrize(
    ("text", "reason", "fate"),
    [("9" * 20_000, "stop", "conforms"), ("99", "length", "cut"), ("98", "length", "violates")],
    ids=["whole", "cut", "wrong"],
)
def test_a_long_literal_is_matched(text, reason, fate):
    class Answers:
        async def generate(self, request, reply):
            reply.text(text)
            reply.finish(reason)

    request = lp.Request("a", constraint=lp.Constraint(regex="9" * 20_000))
    assert lp.run(Answers(), Listed(request), lp.Concurrency(1)).records[0].conformance == fate


def test_one_bad_series_does_not_spoil_the_metrics():
    page = b"vllm:num_requests_waiting x\nvllm:kv_cache_usage_perc 1e308\nvllm:num_requests_running 3\n"
    with Server(lambda seen: whole(page) if seen.method == "GET" else stream(*chat("a"))) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", server="vllm", metrics=True)
        sample = lp.run(backend, Listed(), lp.Concurrency(1)).server_metrics[0]
    assert (sample.running, sample.waiting, sample.kv_cache_usage) == (3, None, None)


def test_an_absurd_time_in_a_header_is_left_out():
    with Server(whole({"generated_text": "a"}, x_queue_time="9" * 400, x_total_time=5)) as server:
        backend = lp.get_backend("tgi", url=server.origin, model="m", stream=False)
        (record,) = lp.run(backend, Listed(), lp.Concurrency(1)).records
    assert (record.status, record.server_queue_time, record.server_total_time) == ("ok", None, 0.005)


@pytest.mark.parametrize(
    ("name", "options", "body"),
    [
        (
            "ollama",
            {"api": "generate"},
            {"response": "a", "done": True, "done_reason": "stop", "prompt_eval_duration": HUGE},
        ),
        ("openai", {"api": "completions"}, {"choices": [TEXT], "timings": {"prompt_ms": HUGE}}),
        (
            "triton",
            {"server": "tensorrt-llm"},
            {"text_output": "a", "first_scheduled_time_ns": 1, "first_token_time_ns": HUGE},
        ),
    ],
)
def test_an_absurd_time_in_a_body_is_left_out(name, options, body):
    with Server(whole(body)) as server:
        backend = lp.get_backend(name, url=server.origin, model="m", stream=False, **options)
        request = lp.Request("a", output_tokens=1)
        (record,) = lp.run(backend, Listed(request), lp.Concurrency(1)).records
    assert (record.error, record.server_prefill_time) == (None, None)


@pytest.mark.parametrize("index", [-1, 4, 10**300])
def test_a_cell_outside_its_plan(tmp_path, index):
    plan = json.loads((Path(__file__).parents[1] / "results/version1/sweep/sweep.json").read_bytes())
    plan["cells"][0]["index"] = index
    (tmp_path / "sweep.json").write_text(json.dumps(plan))
    with pytest.raises(lp.LLMPerfError, match="index is outside the plan"):
        lp.load_sweep(tmp_path)


def test_half_a_character_in_a_helm_folder(tmp_path):
    spec = {"name": "a\ud800", "adapter_spec": {"stop_sequences": ["\udc00"]}}
    state = {"instance": {"id": "i"}, "request": {"prompt": "🙂\ud83d", "max_tokens": 4}}
    (tmp_path / "run_spec.json").write_text(json.dumps(spec))
    (tmp_path / "scenario_state.json").write_text(json.dumps({"request_states": [state]}))
    plain = lp.load_result(tmp_path).to_dict(records=True)
    assert (plain["settings"]["workload"]["name"], plain["records"][0]["prompt"]) == ("a\ufffd", "🙂\ufffd")


def test_half_a_character_in_helms_parameters(tmp_path):
    (tmp_path / "a").write_text('{"m": {"\\ud800": 1}}')
    with pytest.raises(lp.ConfigError, match="parameter format"):
        helm.read_parameters(tmp_path / "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('[a]\nweight = "2"', "[a]: weight must be a number"),
        (f"[a]\nweight = {HUGE}", "weight is too large"),
        ("[a]\nprompt_tokens = 20\nprompt-tokens = 30", "comes twice"),
    ],
    ids=["empty", "text", "huge", "twice"],
)
def test_an_odd_mix_is_refused(tmp_path, text, message):
    (tmp_path / "mix.toml").write_text(text)
    assert message in llmperf("prompts", "--tokenizer", "simulated", "--mix", "mix.toml", cwd=tmp_path).stderr


def test_an_impossible_date_in_retry_after_is_ignored():
    with Server(whole(b"", 429, retry_after="Wed, 2147483648 Oct 2015 07:28:0 GM")) as server:
        backend = lp.get_backend("openai", url=server.url, model="m")
        (record,) = lp.run(backend, Listed(), lp.Concurrency(1)).records
    assert (record.error_kind, record.retry_after) == ("http", None)


@pytest.mark.parametrize(
    "cell",
    [
        "1",
        "9" * 5000,
        '{"index":0,"target":"a","prompt_tokens":1,"output_tokens":1,"concurrency":null,"rate":null,"repeat":0}',
    ],
    ids=["no object", "long number", "no load"],
)
def test_a_damaged_sweep_is_refused(tmp_path, cell):
    (tmp_path / "sweep.json").write_text(
        f'{{"format": "llmperf_sdk.sweep", "version": 1, "plan": {{}}, "cells": [{cell}]}}'
    )
    with pytest.raises(lp.LLMPerfError, match=r"sweep.json.*(is damaged|digits)"):
        lp.load_sweep(tmp_path)


def test_sizes_that_would_never_finish_are_refused():
    tokenizer = lp.get_tokenizer("simulated")
    target = lp.Target(lp.get_backend("openai", url="http://127.0.0.1:1", model="m"), tokenizer)
    for call in (
        lambda: lp.Lengths.lognormal(1e308, 0.5, max=60),
        lambda: lp.exact_prompt(tokenizer, 10**11),
        lambda: lp.Synthetic(tokenizer, prompt_tokens=10**11, output_tokens=1),
        lambda: lp.sweep({"a": target}, prompt_tokens=64, output_tokens=1, repeats=10**10, dry_run=True),
    ):
        with pytest.raises(lp.ConfigError, match="over the limit"):
            call()


def test_a_record_too_large_to_open_fails_alone(tmp_path):
    async def generate(request, reply):
        reply.text("a" * (2**26 if request.prompt == "0" else 2))
        reply.finish("stop")

    result = lp.run(Calls(generate), Numbered(2), lp.Concurrency(1), out=tmp_path / "a")
    assert [record.error for record in result.records] == ["its record is over the limit of 64 MiB", None]
    assert lp.load_result(tmp_path / "a") == result
