import json

import pytest
from fakes import codes, near

import llmperf_helm as helm
import llmperf_sdk as lp

ENTRY = {"runtime_per_output_token": 0.02, "runtime_for_prompt_tokens": {"1000": 0.5, "200": 0.2}}


@pytest.mark.parametrize("kind", ["idealized", "denoised"])
def test_published_parameters_write_back_the_same(shared, tmp_path, kind):
    path = shared / f"data/helm/inference_{kind}_runtimes.json"
    helm.write_parameters(tmp_path / "p.json", helm.read_parameters(path))
    assert json.loads((tmp_path / "p.json").read_text()) == json.loads(path.read_text())


def test_the_published_estimate(shared):
    models = helm.read_parameters(shared / "data/helm/inference_idealized_runtimes.json")
    assert models["openai/davinci"].predict(500, 10) == near(0.902828125)


def test_parameters_are_read_and_written(tmp_path):
    entries = {"plain": ENTRY, "denoised": ENTRY | {"overhead": 0.3}}
    (path := tmp_path / "p.json").write_text(json.dumps(entries), encoding="utf-16")
    models = helm.read_parameters(path)
    assert [model.predict(100, 6) for model in models.values()] == near([0.2, 0.5])
    with pytest.raises(lp.ConfigError, match="exists"):
        helm.write_parameters(path, models)
    helm.write_parameters(path, models, overwrite=True)
    assert json.loads(path.read_text()) == entries
    with pytest.raises(lp.ConfigError, match="would misread"):
        helm.write_parameters(tmp_path / "q.json", {"m": lp.fit_runtime([(1, 1, 0.1), (1, 2, 0.2)])})


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "{}",
        "[]",
        json.dumps({"m": ENTRY}).replace('"200"', '"1000"'),
        *(
            json.dumps({"m": ENTRY | change})
            for change in (
                {"overheads": 0.3},
                {"runtime_per_output_token": float("nan")},
                {"runtime_per_output_token": -1},
                {"runtime_for_prompt_tokens": {}},
                {"runtime_for_prompt_tokens": {"0": 1}},
                {"runtime_for_prompt_tokens": {"1,024": 1}},
            )
        ),
    ],
)
def test_bad_parameters_are_refused(tmp_path, text):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(lp.ConfigError, match=r"p\.json"):
        helm.read_parameters(tmp_path / "p.json")


def state(number, seconds=0.5, *, request=None, **result):
    tokens = [{"text": " a", "logprob": float("-inf")}] * 4
    completion = {"text": " a a a a", "tokens": tokens, "finish_reason": {"reason": "length"}}
    return {
        "instance": {"id": f"id{number}"},
        "request": {"prompt": f"prompt {number}", "max_tokens": 4, **(request or {})},
        "result": {"success": True, "cached": False, "request_time": seconds, "completions": [completion]}
        | {"request_datetime": 1660000000, **result},
    }


def stats(number, **values):
    listed = [{"name": {"name": name}, "count": 1, "mean": value} for name, value in values.items()]
    return {"instance_id": f"id{number}", "stats": [*listed, {"name": {"name": "batch_size"}, "count": 0}]}


def folder(path, states=None, per_instance=None, name="synthetic_efficiency:model=acme_m"):
    spec = {
        "name": name,
        "scenario_spec": {"args": {"num_prompt_tokens": 256, "tokenizer": "huggingface/gpt2"}},
        "adapter_spec": {"model": "acme/m", "max_tokens": 4},
    }
    files = {
        "run_spec": spec,
        "scenario_state": states and {"request_states": states},
        "per_instance_stats": per_instance,
    }
    path.mkdir(parents=True, exist_ok=True)
    for stem, content in files.items():
        if content:
            (path / f"{stem}.json").write_text(json.dumps(content))
    return path


def test_a_real_folder(shared):
    path = shared / "data/helm/narrative_qa_gpt2"
    result = lp.load_result(path)
    counts = [(record.prompt_tokens, record.output_tokens) for record in result.records]
    assert counts == [(790, 2), (653, 45), (686, 57), (772, 5), (635, 100)]
    assert result.summary.latency.p50 == 1.3460521697998047
    assert (result.settings.backend["model"], codes(result)) == ("openai/gpt2", {"too_few_samples"})


def test_a_folder_has_latencies_and_nothing_that_helm_did_not_measure(tmp_path):
    states = [state(0, 0.25), state(1, 0.75), state(2, success=False, error="too long", completions=[])]
    result = lp.load_result(folder(tmp_path, states, [stats(1, num_prompt_tokens=256.0)]))
    assert [(r.status, r.latency, r.prompt_tokens, r.output_tokens, r.error) for r in result.records] == [
        ("ok", 0.25, None, 4, None),
        ("ok", 0.75, 256, 4, None),
        ("failed", None, None, None, "too long"),
    ]
    summary = result.summary
    assert (summary.ttft.p50, summary.tpot.p50, summary.output_tokens_per_second) == (None, None, None)
    assert (result.settings.tool, "not_streamed" in codes(result)) == ("helm", False)
    assert lp.load_result(tmp_path / "scenario_state.json") == result
    result.save(tmp_path / "ours.jsonl")
    assert lp.load_result(tmp_path / "ours.jsonl") == result


def test_a_cached_time_counts_once_and_is_flagged(tmp_path):
    result = lp.load_result(folder(tmp_path, [state(0), state(0, cached=True), state(1, cached=True)]))
    assert [record.latency for record in result.records] == [0.5, None, 0.5]
    assert "cached_times" in codes(result)


def test_a_batchs_time_is_no_requests_latency(tmp_path):
    states = [state(n, 0, batch_size=size, batch_request_time=8.0) for n, size in enumerate([16, 1])]
    result = lp.load_result(folder(tmp_path, states))
    assert [record.latency for record in result.records] == [None, 8.0]
    assert "batched" in codes(result)


def test_an_echo_is_not_output_and_shared_statistics_are_no_requests(tmp_path):
    states = [state(n, request={"echo_prompt": True}) for n in (0, 1, 1)]
    result = lp.load_result(folder(tmp_path, states, [stats(n, num_output_tokens=1) for n in (0, 1)]))
    assert [record.output_tokens for record in result.records] == [1, None, None]


def test_statistics_alone(tmp_path):
    listed = [
        stats(n, inference_runtime=2.0, batch_size=size, num_output_tokens=4) for n, size in enumerate([1, 8])
    ]
    result = lp.load_result(folder(tmp_path, None, listed))
    assert [(record.latency, record.output_tokens) for record in result.records] == [(2.0, 4), (None, 4)]
    assert {"batched", "cache_unknown"} <= codes(result)


@pytest.mark.parametrize(
    ("text", "tokens", "reason", "limit", "count"),
    [
        ("It is in Paris.", 1, "stop", 40, None),
        ("它在法国的巴黎", 1, "stop", 40, None),
        (" Paris", 1, "length", 40, None),
        ("", 0, "length", 40, None),
        (" Paris", 1, "stop", 40, 1),
        (" Paris", 1, "length", 1, 1),
        ("", 0, "stop", 40, 0),
    ],
)
def test_a_whole_reply_listed_as_one_token_has_no_count(tmp_path, text, tokens, reason, limit, count):
    reply = {"text": text, "tokens": [{"text": text}] * tokens, "finish_reason": {"reason": reason}}
    states = [state(0, request={"max_tokens": limit}, completions=[reply])]
    assert lp.load_result(folder(tmp_path, states)).records[0].output_tokens == count


def test_placeholders_in_statistics_are_no_counts(tmp_path):
    listed = [
        stats(0, inference_runtime=2.0, num_prompt_tokens=0, num_output_tokens=0),
        stats(1, inference_runtime=2.0, num_prompt_tokens=9, num_output_tokens=1, finish_reason_length=1),
        stats(2, inference_runtime=2.0, num_prompt_tokens=9, num_output_tokens=1, finish_reason_stop=1),
    ]
    records = lp.load_result(folder(tmp_path, None, listed)).records
    assert [(r.prompt_tokens, r.output_tokens) for r in records] == [(None, None), (9, None), (9, 1)]


@pytest.mark.parametrize(("seconds", "limit"), [(2, 40.0), ("2.0", "40")])
def test_numbers_as_other_programs_save_them(tmp_path, seconds, limit):
    [record] = lp.load_result(folder(tmp_path, [state(0, seconds, request={"max_tokens": limit})])).records
    assert (record.latency, record.requested_output_tokens) == (2, 40)


def test_a_suite_lists_its_runs(tmp_path):
    for name, seconds in (("b:x=1", 2.0), ("a:x=1", 1.0)):
        folder(tmp_path / "runs/v1" / name[0], [state(0, seconds)], name=name)
    with pytest.raises(lp.ConfigError, match=r"1: .*a:x=1.*2: .*b:x=1"):
        lp.load_result(tmp_path / "runs/v1")
    assert lp.load_result(tmp_path, run=2).records[0].latency == 2.0


@pytest.mark.parametrize(
    ("states", "per_instance", "cause"),
    [
        (None, None, "no requests"),
        ([state(0, -1)], None, "request_time"),
        ([state(0, "0,5")], None, "request_time"),
        (None, [stats(0, inference_runtime=float("nan"))], "inference_runtime"),
        (None, [stats(0)], "no time"),
    ],
)
def test_a_damaged_folder_says_why(tmp_path, states, per_instance, cause):
    with pytest.raises(lp.LLMPerfError, match=cause):
        lp.load_result(folder(tmp_path, states, per_instance))
