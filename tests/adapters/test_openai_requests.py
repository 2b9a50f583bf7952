"""What is sent to each server, and what is refused."""

import json

import pytest
from openai_helpers import SCHEMA, TOOL, body_of, check_against, exchange
from scripted import chat

import llmperf_sdk as lp

ASK = lp.Request("hi", output_tokens=16)
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "hi"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "1"},
    {"role": "assistant", "content": "One."},
]
JSON, REGEX = lp.Constraint(json_schema=SCHEMA), lp.Constraint(regex="a+")
CHOICE, GRAMMAR = lp.Constraint(choice=["a.b c", 'say "x"']), lp.Constraint(grammar='root ::= "a"')
NAMED = {"name": "reply", "schema": SCHEMA, "strict": True}


@pytest.fixture(scope="module")
def spec(shared):
    return json.loads((shared / "data/openai/openapi.json").read_bytes())


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("server", [None, "openai"])
@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"prompt": "hi", "seed": 1, "stop": "x", "constraint": JSON}),
        ("chat", {"messages": TURNS, "tools": [TOOL]}),
        ("completions", {"prompt": [1, 2], "seed": 1, "stop": "x"}),
        ("responses", {"prompt": "hi", "constraint": JSON}),
        ("responses", {"messages": TURNS, "tools": [TOOL]}),
    ],
)
def test_bodies_fit_openais_spec(spec, api, fields, server, stream):
    request = lp.Request(**fields, output_tokens=16, temperature=0, top_p=0.5, token_detail=True)
    schema = {"chat": "ChatCompletionRequest", "completions": "CompletionRequest", "responses": "Response"}
    check_against(spec, f"Create{schema[api]}", body_of(request, api=api, server=server, stream=stream))


def test_responses_are_not_stored():
    expected = {"model": "m", "stream": True, "input": "hi", "max_output_tokens": 16, "store": False}
    assert body_of(ASK, api="responses") == expected


def test_only_openais_own_host_refuses_a_small_responses_limit():
    small = lp.Request("hi", output_tokens=15)
    assert body_of(small, api="responses", server="openai")["max_output_tokens"] == 15
    with pytest.raises(lp.ConfigError, match="16"):
        body_of(small, api="responses", url="https://api.openai.com/v1", api_key="unused")


@pytest.mark.parametrize(
    ("server", "api", "constraint", "fields"),
    [
        (None, "chat", JSON, {"response_format": {"type": "json_schema", "json_schema": NAMED}}),
        (None, "responses", JSON, {"text": {"format": {"type": "json_schema", **NAMED}}}),
        ("ollama", "chat", JSON, {"response_format": {"type": "json_schema", "json_schema": NAMED}}),
        ("vllm", "completions", REGEX, {"structured_outputs": {"regex": "a+"}}),
        ("vllm", "chat", CHOICE, {"structured_outputs": {"choice": ["a.b c", 'say "x"']}}),
        ("vllm", "chat", GRAMMAR, {"structured_outputs": {"grammar": 'root ::= "a"'}}),
        ("sglang", "completions", JSON, {"json_schema": json.dumps(SCHEMA)}),
        ("sglang", "chat", CHOICE, {"regex": r'(a\.b c|say "x")'}),
        ("sglang", "chat", GRAMMAR, {"ebnf": 'root ::= "a"'}),
        ("llama.cpp", "completions", JSON, {"json_schema": SCHEMA}),
        ("llama.cpp", "chat", CHOICE, {"grammar": r'root ::= "a.b c" | "say \x22x\x22"'}),
    ],
)
def test_a_constraint_is_translated_and_left_free_to_end(server, api, constraint, fields):
    body = body_of(lp.Request("hi", output_tokens=16, constraint=constraint), server=server, api=api)
    assert body.items() >= fields.items()
    assert not {"ignore_eos", "min_tokens"} & set(body)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, {"constraint": REGEX}),
        ({"api": "completions"}, {"constraint": JSON}),
        ({"server": "llama.cpp"}, {"constraint": REGEX}),
        ({"server": "ollama"}, {"constraint": CHOICE}),
        ({"server": "tensorrt-llm"}, {"constraint": JSON}),
        ({"server": "transformers"}, {"constraint": JSON}),
        ({"server": "transformers"}, {"token_detail": True}),
        ({"server": "ollama", "api": "completions"}, {"token_detail": True}),
        ({"api": "responses"}, {"seed": 1}),
        ({"api": "responses"}, {"stop": "x"}),
        ({"cache": False, "server": None}, {}),
        ({"cache": False, "server": "ollama"}, {}),
        ({"cache": "no", "server": "vllm"}, {}),
        ({"name": "azure", "model": None}, {}),
        ({"name": "azure", "cache": False}, {}),
        ({"name": "azure", "metrics": True}, {}),
        ({"name": "azure", "api_key": "k", "entra_token": "t"}, {}),
    ],
)
def test_what_a_server_cannot_do_is_refused(options, fields):
    with pytest.raises(lp.ConfigError):
        body_of(lp.Request("hi", **fields), **options)


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_each_request_gets_a_salt_of_its_own(server):
    backend = lp.get_backend("openai", url="http://127.0.0.1/v1", model="m", server=server, cache=False)
    assert len({json.loads(backend.prepare(ASK))["cache_salt"] for _ in range(3)}) == 3
    assert "cache_salt" not in body_of(ASK, server=server)


def test_llama_cpp_is_told_not_to_cache():
    assert body_of(ASK, server="llama.cpp", cache=False)["cache_prompt"] is False


@pytest.fixture
def azure(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "entra-token")
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.delenv("OPENAI_API_VERSION", raising=False)
    filters = b'data: {"id":"","object":"","choices":[],"prompt_filter_results":[{"prompt_index":0}]}\n\n'
    note = b'data: {"id":"","choices":[{"index":0,"finish_reason":null,"content_filter_results":{}}]}\n\n'
    first, *rest = chat("a", "b")
    body = b"".join([filters, first, note, *rest])
    return lambda **options: exchange(body, ASK, name="azure", **{"url": None, **options})


def credentials(sent):
    return sent.headers.get("api-key"), sent.headers.get("authorization")


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({}, "/openai/v1/chat/completions"),
        ({"api_version": "v", "model": "a b"}, "/openai/deployments/a%20b/chat/completions?api-version=v"),
        ({"api_version": "v", "api": "responses"}, "/openai/responses?api-version=v"),
    ],
)
def test_azures_paths(azure, options, path):
    assert str(azure(**options)[1].url) == f"http://127.0.0.1:1{path}"


def test_azures_filter_events_are_not_output(azure):
    record, _ = azure()
    assert (record.status, record.text, record.output_tokens, len(record.chunk_times)) == ("ok", "ab", 2, 2)


def test_azures_credentials_go_only_to_its_endpoint(azure, monkeypatch):
    assert credentials(azure()[1]) == ("azure-key", None)
    assert credentials(azure(entra_token="given")[1]) == (None, "Bearer given")
    assert credentials(azure(url="http://127.0.0.1:2")[1]) == (None, None)
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    assert credentials(azure()[1]) == (None, "Bearer entra-token")
    assert credentials(azure(url="http://127.0.0.1:2")[1]) == (None, None)
