import json

import pytest
from scripted import CLOSE, Listed, Server, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend

MOMENTS = {
    "arrival_time_ns": 1_000_000_000,
    "first_scheduled_time_ns": 1_010_000_000,
    "first_token_time_ns": 1_040_000_000,
    "last_token_time_ns": 1_240_000_000,
}


def event(text, **fields):
    return {"model_name": "m", "model_version": "1", "text_output": text, **fields}


def counted(text, tokens, reason="None"):
    return event(text, finish_reason=reason, num_input_tokens=3, num_output_tokens=tokens)


def triton(request):
    body = request.json
    echo = "" if body.get("exclude_input_in_output") else body["text_input"]
    if "sampling_parameters" in body:
        events = [counted(f"{echo}a", 1), counted(" b c", 2), counted("", 1), counted("é", 1, "length")]
        at_once = counted(f"{echo}a b cé", 5, "length")
    else:
        events = [event(f"{echo}a", **MOMENTS | {"last_token_time_ns": 0}), event(" b cé", **MOMENTS)]
        at_once = event(f"{echo}a b cé", **MOMENTS)
    assert request.path == "/v2/models/m/" + ("generate_stream" if body["stream"] else "generate")
    return stream(*map(sse, events)) if body["stream"] else whole(at_once)


def run(server, engine, count=1, settings=None, **options):
    backend = lp.get_backend("triton", **{"url": server.origin, "model": "m", "server": engine} | options)
    request = lp.Request("hi", **{"output_tokens": 5} | (settings or {}))
    return lp.run(backend, Listed(*[request] * count), lp.Concurrency(count), requests=count)


@pytest.mark.parametrize("engine", ["tensorrt-llm", "vllm"])
@pytest.mark.parametrize("streams", [True, False])
def test_conforms(engine, streams):
    with Server(triton) as server:
        check_backend(lp.get_backend("triton", url=server.origin, model="m", server=engine, stream=streams))


@pytest.mark.parametrize("streams", [True, False])
def test_tensorrt_llm_gives_its_times_and_no_counts(streams):
    with Server(triton) as server:
        (r,) = run(server, "tensorrt-llm", stream=streams).records
    assert (r.status, r.text, r.output_tokens, r.finish_reason) == ("ok", "a b cé", None, None)
    times = (r.server_queue_time, r.server_prefill_time, r.server_decode_time, r.server_total_time)
    assert times == (0.01, 0.03, 0.2, 0.24)


@pytest.mark.parametrize(("streams", "chunks"), [(True, [1, 2, 1, 1]), (False, [5])])
def test_vllm_counts_add_up_for_each_request(streams, chunks):
    with Server(triton) as server:
        records = run(server, "vllm", 4, stream=streams).records
    found = [
        (r.text, r.prompt_tokens, r.output_tokens, r.finish_reason, list(r.chunk_tokens)) for r in records
    ]
    assert found == [("a b cé", 3, 5, "length", chunks)] * 4


@pytest.mark.parametrize(
    ("engine", "settings", "expected"),
    [
        ("tensorrt-llm", {}, {"max_tokens": 5, "min_tokens": 5, "return_perf_metrics": True}),
        ("tensorrt-llm", {"stop": "x"}, {"stop_words": ["x"], "min_tokens": None}),
        ("tensorrt-llm", {"temperature": 0, "top_k": 9}, {"temperature": None, "top_k": 1}),
        ("tensorrt-llm", {"temperature": 0.5, "seed": 1}, {"temperature": 0.5, "top_p": 1, "seed": 1}),
        (
            "vllm",
            {"temperature": 0},
            {"max_tokens": 5, "min_tokens": 5, "ignore_eos": True, "temperature": 0},
        ),
        ("vllm", {"stop": "x"}, {"stop": ["x"], "min_tokens": None}),
    ],
)
def test_translation(engine, settings, expected):
    with Server(triton) as server:
        run(server, engine, settings=settings)
    body = server.requests[0].json
    fields = json.loads(body["sampling_parameters"]) if engine == "vllm" else body
    assert {name: fields.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("engine", "script", "kind"),
    [
        ("tensorrt-llm", stream(sse(event("a")), sse({"error": "out of memory"})), "server"),
        ("tensorrt-llm", whole({"error": "unknown model"}, 400), "http"),
        ("tensorrt-llm", [*stream(sse(event("a")))[:-1], CLOSE], "truncated"),
        ("tensorrt-llm", stream(sse(event("a")), sse(event("b"))[:20]), "truncated"),
        ("tensorrt-llm", stream(sse({"choices": []})), "protocol"),
        ("vllm", stream(sse(counted("a", 1))), "truncated"),
        ("vllm", stream(sse(counted("a", 1, "abort"))), "server"),
    ],
)
def test_failures_are_typed(engine, script, kind):
    with Server(script) as server:
        (record,) = run(server, engine).records
    assert (record.status, record.error_kind) == ("failed", kind)


@pytest.mark.parametrize(
    ("engine", "options", "words"),
    [
        (None, {}, "needs a server"),
        ("vllm", {"model": None}, "needs a model"),
        ("vllm", {"settings": {"token_detail": True}}, "token_detail"),
        ("vllm", {"settings": {"constraint": lp.Constraint(regex="a")}}, "regex"),
        ("tensorrt-llm", {"settings": {"output_tokens": None}}, "needs output_tokens"),
    ],
)
def test_refused_before_any_traffic(engine, options, words):
    with Server(triton) as server, pytest.raises(lp.ConfigError, match=words):
        run(server, engine, **options)
    assert not server.requests


def test_metrics():
    page = whole(b'nv_inference_pending_request_count{model="m",version="1"} 7\n')
    with Server(triton) as server, Server(page) as metrics:
        assert run(server, "vllm", metrics=f"{metrics.origin}/metrics").server_metrics[0].waiting == 7
