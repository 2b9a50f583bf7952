"""What the OpenAI backend sends, and what it refuses to."""

import json
from pathlib import Path

import pytest
from scripted import Listed, chat, stream, whole

import llmperf_sdk as lp

SPEC = Path(__file__).parents[3] / "shared" / "data" / "openai" / "openapi.json"
GOOD = stream(*chat("a"))
ASK = lp.Request("hi", output_tokens=8)


@pytest.fixture
def sent(serve):
    def send(request=ASK, **options):
        mock = serve(GOOD)
        lp.run(
            lp.get_backend("openai", url=mock.url, model="m", **options), Listed(request), lp.Concurrency(1)
        )
        (seen,) = mock.requests
        return seen.json

    return send


@pytest.mark.parametrize(
    ("api", "path", "prompt"),
    [
        ("chat", "/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}),
        ("completions", "/v1/completions", {"prompt": "hi"}),
    ],
)
def test_the_default_request(plain, api, path, prompt):
    server = plain.serve(GOOD)
    lp.run(plain.backend(api=api), Listed(ASK), lp.Concurrency(1))
    (seen,) = server.requests
    common = {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "max_tokens": 8}
    assert (seen.method, seen.path, seen.json) == ("POST", path, common | prompt)
    assert seen.headers["host"] == f"127.0.0.1:{server.port}"
    assert "authorization" not in seen.headers


@pytest.mark.skipif(not SPEC.exists(), reason="OpenAI's specification in ../shared is absent")
@pytest.mark.parametrize("server", [None, "openai"])
@pytest.mark.parametrize(("api", "schema"), [("chat", "ChatCompletion"), ("completions", "Completion")])
def test_by_default_only_fields_that_openai_accepts_are_sent(sent, server, api, schema):
    schemas = json.loads(SPEC.read_bytes())["components"]["schemas"]

    def fields(node):
        if "$ref" in node:
            return fields(schemas[node["$ref"].rpartition("/")[2]])
        parts = node.get("allOf", []) + node.get("anyOf", [])
        return set(node.get("properties", ())).union(*map(fields, parts))

    body = sent(api=api, server=server, temperature=0, top_p=0.5, seed=1, stop="x")
    assert set(body) <= fields(schemas[f"Create{schema}Request"])
    assert set(body["stream_options"]) <= fields(schemas["ChatCompletionStreamOptions"])


@pytest.mark.parametrize(
    ("options", "forcing"),
    [
        ({"server": "vllm"}, {"max_tokens": 8, "ignore_eos": True, "min_tokens": 8}),
        ({"server": "vllm", "stop": "x"}, {"max_tokens": 8, "ignore_eos": True, "stop": ["x"]}),
        ({"server": "llama.cpp"}, {"max_tokens": 8, "ignore_eos": True}),
        ({"server": "ollama"}, {"max_tokens": 8}),
        ({"server": "openai"}, {"max_completion_tokens": 8}),
        ({"server": "transformers"}, {"max_tokens": 8, "generation_config": '{"min_new_tokens": 8}'}),
    ],
)
def test_naming_the_server_forces_the_length(sent, options, forcing):
    body = sent(stream=False, **options)
    assert body == {"model": "m", "stream": False, "messages": body["messages"], **forcing}


def test_a_request_overrides_the_backends_settings(sent):
    request = lp.Request("hi", temperature=0, stop=["a", "b"])
    body = sent(request, server="vllm", temperature=1, top_k=4, seed=0, stop="z")
    assert [body[name] for name in ("temperature", "top_k", "seed", "stop")] == [0, 4, 0, ["a", "b"]]


def test_extra_body_merges_overrides_and_removes(sent):
    request = lp.Request("hi", output_tokens=8, extra_body={"priority": 2, "max_tokens": None})
    body = sent(request, extra_body={"priority": 1, "stream_options": {"more": 1}})
    assert (body["priority"], body["stream_options"]) == (2, {"include_usage": True, "more": 1})
    assert "max_tokens" not in body


@pytest.mark.parametrize(
    ("options", "asked", "words"),
    [
        ({"top_k": 5}, ASK, "top_k"),
        ({}, lp.Request([1, 2]), "token_ids"),
        ({"api": "completions"}, lp.Request(messages=[{"role": "user"}]), "messages"),
        ({"extra_body": {"n": 2}}, ASK, "n must be 1"),
        ({"extra_body": {"x": object()}}, ASK, "not JSON"),
        ({"server": "vlm"}, ASK, "vllm"),
        ({"url": "127.0.0.1/v1"}, ASK, "http://"),
        ({"headers": {"x": "a\r\nb: c"}}, ASK, "one line"),
        ({"api_key": "a\nb"}, ASK, "one line"),
        ({"transport": "tuned", "http2": True}, ASK, "HTTP/2"),
    ],
)
def test_refusals_come_before_any_traffic(serve, options, asked, words):
    mock = serve(GOOD)
    with pytest.raises(lp.ConfigError, match=words):
        backend = lp.get_backend("openai", **{"url": mock.url, "model": "m", **options})
        lp.run(backend, Listed(asked), lp.Concurrency(1))
    assert mock.connections == 0


def test_the_only_model_is_found(link):
    result = link.run(whole({"data": [{"id": "smol"}]}), GOOD, model=None, api_key="sk-0123456789")
    listing, generation = link.server.requests
    assert (listing.path, listing.headers["authorization"]) == ("/v1/models", "Bearer sk-0123456789")
    assert generation.json["model"] == result.settings.backend["model"] == "smol"
    assert result.settings.setup_requests == ("GET /models",)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (whole({"data": [{"id": "a"}, {"id": "b"}]}), "has 2: a, b"),
        (whole({"data": []}), "has 0"),
        (whole({"data": None}), "has another form"),
        (whole(b"<html>"), "not JSON"),
        (whole({}, 401), "HTTP 401"),
    ],
)
def test_no_model_is_guessed(plain, script, words):
    with pytest.raises(lp.ConfigError, match=words):
        plain.run(script, model=None)
    assert len(plain.server.requests) == 1
