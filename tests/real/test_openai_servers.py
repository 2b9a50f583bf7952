"""Each dialect's fields have their effect on a real server."""

import pytest
from scripted import Listed

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend

PROMPT = "What is the capital of France?"
JSON = lp.Constraint(json_schema={"enum": [{"a": 1}, {"b": 2}]})
CHOICE = lp.Constraint(choice=['say "é"', "a\\b"])
GRAMMAR = lp.Constraint(grammar='root ::= "x" [0-9] [0-9]')


def ask(url, request, server="llama.cpp", times=1, **options):
    backend = lp.get_backend("openai", url=url, model="smol", server=server, temperature=0, **options)
    record = lp.run(backend, Listed(*[request] * times), lp.Concurrency(1)).records[-1]
    assert record.status == "ok", record.error
    return record


@pytest.mark.parametrize("stream", [True, False])
def test_llama_cpp_responses_have_the_asked_length(llama_cpp, stream):
    record = ask(llama_cpp, lp.Request("Say hi.", output_tokens=20), api="responses", stream=stream)
    assert (record.server_output_tokens, record.finish_reason) == (20, "length")


@pytest.mark.parametrize(
    ("api", "constraint"),
    [
        *[(api, JSON) for api in ("chat", "completions", "responses")],
        ("chat", CHOICE),
        ("completions", GRAMMAR),
        ("responses", GRAMMAR),
    ],
)
def test_llama_cpp_follows_constraints(llama_cpp, api, constraint):
    record = ask(llama_cpp, lp.Request(PROMPT, output_tokens=32, constraint=constraint), api=api)
    assert (record.conformance, record.finish_reason) == ("conforms", "stop"), record.text


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_llama_cpp_gives_token_detail_and_timings(llama_cpp, api):
    record = ask(llama_cpp, lp.Request(PROMPT, output_tokens=4, token_detail=True), api=api)
    assert len(record.output_detail) == 4
    assert "".join(token.text for token in record.output_detail) == record.text
    assert all(token.id is not None and token.logprob <= 0 for token in record.output_detail)
    assert record.server_prefill_time > 0 and record.server_decode_time > 0


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_llama_cpp_can_be_kept_from_its_cache(llama_cpp, api):
    request = lp.Request(PROMPT, output_tokens=1)
    assert ask(llama_cpp, request, times=2, api=api).cached_tokens > 0
    assert ask(llama_cpp, request, api=api, cache=False).cached_tokens == 0


@pytest.mark.heavy
def test_llama_cpp_responses_conform(llama_cpp):
    check_backend(lp.get_backend("openai", url=llama_cpp, api="responses", server="llama.cpp"))


def test_ollama_chat_gives_token_detail(ollama):
    record = ask(f"{ollama}/v1", lp.Request(PROMPT, output_tokens=4, token_detail=True), "ollama")
    assert (record.server_output_tokens, record.finish_reason) == (4, "length")
    assert "".join(token.text for token in record.output_detail) == record.text


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_ollama_follows_a_schema(ollama, api):
    record = ask(f"{ollama}/v1", lp.Request(PROMPT, output_tokens=32, constraint=JSON), "ollama", api=api)
    assert record.conformance == "conforms", record.text
