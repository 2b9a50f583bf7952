"""Gemini and Vertex, against a stand-in that Google's own client reads. All credentials are made up."""

import datetime
import json
import os

import pytest
from google import genai
from google.auth.credentials import Credentials
from google.genai import types
from scripted import Listed, Server, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_backend


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "GEMINI_"))]:
        monkeypatch.delenv(name)


def response(*parts, finish=None, **usage):
    candidate = {
        "content": {"role": "model", "parts": list(parts)},
        **({"finishReason": finish} if finish else {}),
    }
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, **usage}, "responseId": "r1"}


REPLY = [
    sse(response({"text": "Hm", "thought": True})),
    sse(response({"text": "One"})),
    sse(
        response(
            {"text": " two"},
            finish="MAX_TOKENS",
            candidatesTokenCount=2,
            thoughtsTokenCount=30,
            cachedContentTokenCount=4,
        )
    ),
]


def send(script, name="gemini", *, workload=None, run=None, **options):
    with Server(script) as server:
        backend = lp.get_backend(name, url=server.origin, model="g-1", **options)
        result = lp.run(backend, workload or Listed(), lp.Concurrency(1), **run or {})
    return server.requests, result.records


def test_googles_client_asks_as_we_do_and_reads_the_same_reply():
    settings = {"temperature": 0.5, "top_p": 0.9, "top_k": 3, "seed": 1}
    chat = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Count"}]
    with Server(stream(*REPLY, content_type="text/event-stream")) as server:
        client = genai.Client(
            vertexai=False,
            api_key="made-up",
            http_options={
                "base_url": server.origin,
                "api_version": "v1beta",
                "client_args": {"trust_env": False},
            },
        )
        config = {
            "max_output_tokens": 32,
            "stop_sequences": ["#"],
            "system_instruction": "Be brief",
            **settings,
        }
        chunks = list(client.models.generate_content_stream(model="g-1", contents="Count", config=config))
        backend = lp.get_backend("gemini", url=server.origin, model="g-1", api_key="made-up")
        request = lp.Request(messages=chat, output_tokens=32, stop="#", **settings)
        (record,) = lp.run(backend, Listed(request), lp.Concurrency(1)).records
    theirs, ours = server.requests
    assert (ours.path, ours.headers["x-goog-api-key"]) == (theirs.path, theirs.headers["x-goog-api-key"])
    assert ours.json == theirs.json | {
        "systemInstruction": {"parts": theirs.json["systemInstruction"]["parts"]}
    }
    assert record.text == "".join(chunk.text or "" for chunk in chunks) == "One two"
    assert (record.reasoning, record.finish_reason, record.response_id) == ("Hm", "length", "r1")
    assert (record.prompt_tokens, record.cached_tokens, record.output_tokens, record.reasoning_tokens) == (
        9,
        4,
        32,
        30,
    )


def test_a_tool_call_goes_back_with_its_signature():
    call = {"functionCall": {"name": "look", "args": {"a": 1}}, "thoughtSignature": "c2lnbmVk"}
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    prompts = lp.Synthetic(
        SimulatedTokenizer(), prompt_tokens=99, output_tokens=4, turns=2, images=1, image_size=8
    )
    script = stream(sse(response(call, finish="STOP", candidatesTokenCount=4)))
    (_, later), (record, _) = send(script, workload=lp.amend(prompts, tools=tools), run={"requests": 2})
    _, said, result = (types.Content.model_validate_json(json.dumps(turn)) for turn in later.json["contents"])
    assert (said.parts[0].thought_signature, result.parts[0].function_response.name) == (b"signed", "look")
    assert types.Tool.model_validate(later.json["tools"][0]).function_declarations[0].name == "look"
    assert (record.finish_reason, record.tool_calls[0].arguments) == ("tool_calls", '{"a":1}')


@pytest.mark.parametrize(
    ("script", "kind", "is_load", "error"),
    [
        (stream(*REPLY[:2]), "truncated", False, "cut"),
        (stream(REPLY[1], sse({"error": {"code": 429, "message": "Slow"}})), "server", True, "Slow"),
        (stream(REPLY[1], sse({"error": {"code": 500, "message": "Oh"}})), "server", False, "Oh"),
        (stream(sse({"promptFeedback": {"blockReason": "SAFETY"}})), "server", False, "blocked: SAFETY"),
        (stream(sse(response(finish="SAFETY"))), "server", False, "content_filter"),
        (stream(REPLY[1], sse(response(finish="MALFORMED_FUNCTION_CALL"))), "server", False, "MALFORMED"),
        (stream(REPLY[1], sse(response(finish="TOO_MANY_TOOL_CALLS"))), "server", False, "TOO_MANY"),
        (whole({"error": {"code": 503, "message": "Later"}}, 503), "http", True, "Later"),
    ],
)
def test_failures(script, kind, is_load, error):
    _, (record,) = send(script)
    assert (record.error_kind, record.rate_limited) == (kind, is_load)
    assert error in record.error


def test_without_streaming_and_with_an_unknown_reason():
    (seen,), (record,) = send(
        whole(response({"text": "Hi"}, finish="OTHER", candidatesTokenCount=1)), stream=False
    )
    assert seen.path == "/v1beta/models/g-1:generateContent"
    assert (record.status, record.finish_reason, record.cached_tokens) == ("ok", "OTHER", 0)


def test_the_environments_key_goes_only_to_google(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-second")
    assert "x-goog-api-key" not in send(stream(*REPLY))[0][0].headers
    for key in ("made-up-second", "made-up-first"):
        message = lp.get_backend("gemini", model="g-1").prepare(lp.Request("a"))
        assert message.headers["x-goog-api-key"] == key
        monkeypatch.setenv("GOOGLE_API_KEY", "made-up-first")
    assert (
        message.url
        == "https://generativelanguage.googleapis.com/v1beta/models/g-1:streamGenerateContent?alt=sse"
    )


class Expiring(Credentials):
    """Each token has already run out when it is next needed."""

    made = 0

    def refresh(self, request):
        self.made += 1
        self.token, self.expiry = f"ya29.made-up-{self.made}-7e41c9a0", datetime.datetime(2000, 1, 1)


def test_vertex_renews_its_token_and_keeps_none():
    def echo(seen):
        return whole({"error": {"message": seen.headers["authorization"]}}, 400)

    options = {"project": "p", "location": "us-east5", "credentials": Expiring()}
    requests, records = send(echo, "vertex", workload=Listed(count=3), **options)
    assert (
        requests[0].path
        == "/v1beta1/projects/p/locations/us-east5/publishers/google/models/g-1:streamGenerateContent?alt=sse"
    )
    assert len({seen.headers["authorization"] for seen in requests}) == 3
    assert not any("ya29" in record.error for record in records)


def test_vertex_addresses_and_tokens():
    for location, host in (("global", "aiplatform"), ("europe-west4", "europe-west4-aiplatform")):
        backend = lp.get_backend(
            "vertex", model="g-1", project="p", location=location, access_token="made-up"
        )
        message = backend.prepare(lp.Request("a"))
        assert message.url.startswith(
            f"https://{host}.googleapis.com/v1beta1/projects/p/locations/{location}/"
        )
        assert message.headers["authorization"] == "Bearer made-up"
    assert "authorization" not in send(stream(*REPLY), "vertex", project="p")[0][0].headers
    with pytest.raises(lp.ConfigError, match="location must be"):
        lp.get_backend("vertex", model="g-1", project="p", location="example.com/", access_token="made-up")


def test_the_kit_passes_it():
    def script(seen):
        tokens = seen.json["generationConfig"]["maxOutputTokens"]
        words = (step for n in range(tokens) for step in (sse(response({"text": f" w{n}"})), 0.001))
        return stream(*words, sse(response(finish="MAX_TOKENS", candidatesTokenCount=tokens)))

    with Server(script) as server:
        check_backend(lp.get_backend("gemini", url=server.origin, model="g-1", api_key="made-up-0d94b7c1"))
