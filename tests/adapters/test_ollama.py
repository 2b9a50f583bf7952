import json

import pytest
from scripted import Listed, Server, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_sdk.testing import check_backend

COUNTS = {"prompt_eval_count": 5, "eval_count": 2}
END = {"done": True, "done_reason": "length", **COUNTS}


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)


def lines(*objects):
    return stream(*(json.dumps(item).encode() + b"\n" for item in objects))


def stand_in(seen):
    if seen.path == "/api/tags":
        return whole({"models": [{"name": "only:latest"}]})

    def say(text):
        return {"message": {"content": text}} if seen.path == "/api/chat" else {"response": text}

    return lines(say("a"), say("é"), say("") | END) if seen.json["stream"] else whole(say("aé") | END)


def exchange(script, *requests, **options):
    with Server(script) as server:
        backend = lp.get_backend("ollama", url=server.origin, model="m", **options)
        return lp.run(backend, Listed(*requests), lp.Concurrency(1)).records[0], server.requests[0]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", ["chat", "generate"])
def test_it_conforms(api, streamed):
    with Server(stand_in) as server:
        check_backend(lp.get_backend("ollama", url=server.origin, api=api, stream=streamed))
    assert server.requests[1].json["model"] == "only:latest"


def test_every_recorded_exchange(shared):
    folder = shared / "wire" / "ollama"
    paths = [*folder.glob("generate_*.txt"), *folder.glob("apichat_*.txt")]
    assert len(paths) >= 24
    for path in paths:
        head, body = path.read_bytes().replace(b"\r\n", b"\n").split(b"\n\n", 1)
        status, objects = int(head.split()[1]), list(map(json.loads, body.splitlines()))
        asked, last = json.loads(path.with_suffix(".request.json").read_bytes()), objects[-1]
        api = "chat" if "messages" in asked else "generate"
        record, _ = exchange(whole(body, status), api=api, stream=asked.get("stream", True))
        text = "".join(o.get("response") or o.get("message", {}).get("content", "") for o in objects)
        assert (record.text or "", record.http_status) == (text, status), path.name
        if last.get("done_reason") in ("stop", "length"):
            seen = record.status, record.finish_reason, record.prompt_tokens, record.output_tokens
            assert seen == ("ok", last["done_reason"], last["prompt_eval_count"], last["eval_count"]), path
            times = record.server_prefill_time, record.server_decode_time, record.server_total_time
            assert times == tuple(last[f"{n}_duration"] / 1e9 for n in ("prompt_eval", "eval", "total"))
        else:
            kind = "http" if status != 200 else "server" if last["done"] else "truncated"
            assert record.error_kind == kind and last.get("error", "") in record.error, path.name


def test_the_body_of_generate():
    schema = {"type": "string"}
    constraint = lp.Constraint(json_schema=schema)
    request = lp.Request("p", output_tokens=2, seed=0, stop="x", constraint=constraint, token_detail=True)
    extra = {"options": {"num_ctx": 64}}
    _, seen = exchange(stand_in, request, api="generate", temperature=0, extra_body=extra)
    assert seen.json == {
        "model": "m",
        "prompt": "p",
        "raw": True,
        "stream": True,
        "truncate": False,
        "shift": False,
        "format": schema,
        "logprobs": True,
        "options": {"num_predict": 2, "seed": 0, "stop": ["x"], "temperature": 0, "num_ctx": 64},
    }


def test_history_is_translated():
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": '{"x": 1}'}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "2"},
    ]
    assert exchange(stand_in, lp.Request(messages=messages))[1].json["messages"] == [
        {"role": "user", "content": "ab"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": {"x": 1}}}],
        },
        {"role": "tool", "tool_call_id": "a", "tool_name": "f", "content": "2"},
    ]


def test_thinking_tool_calls_and_token_detail():
    calls = [{"function": {"name": f"f{n}", "arguments": {"x": n}}} for n in (0, 1)]
    script = lines(
        {"message": {"content": "", "thinking": "hm"}, "logprobs": [{"token": "hm", "logprob": -0.5}]},
        *({"message": {"content": "", "tool_calls": [call]}} for call in calls),
        END | {"done_reason": "stop"},
    )
    record, _ = exchange(script, lp.Request("p", token_detail=True))
    assert (record.reasoning, record.output_detail) == ("hm", (types.Token(text="hm", logprob=-0.5),))
    assert record.tool_calls == (types.ToolCall("f0", '{"x":0}'), types.ToolCall("f1", '{"x":1}'))
    assert (record.finish_reason, record.server_total_time) == ("tool_calls", None)


@pytest.mark.parametrize(
    ("script", "kind", "overload"),
    [
        (lines({"response": "a"}, {"error": "the runner died"}), "server", False),
        (lines({"response": "a"}), "truncated", False),
        (lines({"response": 5}), "protocol", False),
        (whole({"error": "server busy, please try again"}, 503), "http", True),
    ],
)
def test_failures_are_typed(script, kind, overload):
    record, _ = exchange(script, api="generate")
    assert (record.status, record.error_kind, record.rate_limited) == ("failed", kind, overload)


@pytest.mark.parametrize(
    ("api", "asked"),
    [
        ("chat", lp.Request("p", constraint=lp.Constraint(regex="a"))),
        ("chat", lp.Request(messages=[{"role": "user", "content": [{"type": "image_url"}]}])),
        ("generate", lp.Request([1, 2])),
        ("generate", lp.Request("")),
        ("generate", lp.Request("p", tools=[{}])),
    ],
)
def test_refusals_come_before_traffic(api, asked):
    with Server(stand_in) as server, pytest.raises(lp.ConfigError):
        backend = lp.get_backend("ollama", url=server.origin, model="m", api=api)
        lp.run(backend, Listed(asked), lp.Concurrency(1))
    assert not server.requests


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ('"box.test:80"', "http://box.test"),
        ("box.test/ollama", "http://box.test:11434/ollama"),
        ("::", "http://[::1]:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://box.test", "https://box.test"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_the_host_variable(monkeypatch, value, url):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert lp.get_backend("ollama").url == url


def test_a_bad_host_variable_matters_only_without_a_url(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box.test:port")
    assert exchange(stand_in)[0].status == "ok"
    with pytest.raises(lp.ConfigError, match="OLLAMA_HOST"):
        lp.get_backend("ollama")


def test_the_key_goes_only_to_its_own_host(monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "a-made-up-key")
    assert "authorization" not in exchange(stand_in)[1].headers
    with Server(stand_in) as home:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{home.port}")
        lp.run(lp.get_backend("ollama", model="m"), Listed(), lp.Concurrency(1))
        assert "authorization" not in exchange(stand_in)[1].headers
    assert home.requests[0].headers["authorization"] == "Bearer a-made-up-key"
