"""Bedrock, against a stand-in. botocore judges its frames, our bodies and signatures, with made-up keys."""

import json
import os

import pytest
from bedrock_stand_in import TOOL_CALL, event, exception, message, piece, reply
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer
from botocore.session import Session
from botocore.validate import validate_parameters
from scripted import Listed, Server, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import readers
from llmperf_sdk.testing import SimulatedTokenizer, check_backend

MODEL = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-x:0"
KEYS = {
    "access_key": "AKIDMADEUP",
    "secret_key": "made/up+secret0123456789",
    "token": "made-up-session-5d1c7a90",
}
WORDS = [piece(text=word) for word in ("One", " two", " thré")]
OPERATION = Session().get_service_model("bedrock-runtime").operation_model("ConverseStream")


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def send(script, *requests, run=None, **options):
    with Server(script) as server:
        backend = lp.get_backend("bedrock", url=server.origin, model=MODEL, **options)
        result = lp.run(backend, Listed(*requests), lp.Concurrency(1), **run or {})
    return server.requests, result


def test_botocore_reads_the_stand_in():
    (buffer := EventStreamBuffer()).add_data(b"".join(reply(*WORDS, *TOOL_CALL)))
    shapes, frames = OPERATION.output_shape.members["stream"].members, list(buffer)
    for frame in frames:
        payload = {name: value for name, value in json.loads(frame.payload).items() if name != "p"}
        validate_parameters(payload, shapes[frame.headers[":event-type"]])
    assert len(frames) == 10


def test_a_reply_counts_the_cache_into_its_prompt():
    events = reply(*WORDS, cacheReadInputTokens=1490, cacheWriteInputTokens=6)
    (seen,), result = send(stream(*events, x_amzn_requestid="r1"), api_key="made-up-key")
    record = result.records[0]
    assert seen.path == f"/model/{MODEL.replace(':', '%3A').replace('/', '%2F')}/converse-stream"
    assert seen.headers["authorization"] == "Bearer made-up-key"
    assert (record.text, record.finish_reason, record.response_id) == ("One two thré", "length", "r1")
    assert (record.prompt_tokens, record.cached_tokens, record.output_tokens) == (1500, 1490, 3)
    assert record.server_total_time == 0.25


def test_a_reply_cut_anywhere_is_the_same_or_fails():
    backend = lp.get_backend("bedrock", url="http://127.0.0.1:9", model="m")
    *events, _ = whole_reply = reply(*WORDS)
    data = b"".join(whole_reply)
    for cut in range(1, len(data)):
        record = readers.decode_reply(backend, [(0.1, data[:cut]), (0.2, data[cut:])])
        assert (record.text, record.output_tokens) == ("One two thré", 3)
        has_stopped = cut >= len(b"".join(events))
        assert readers.decode_reply(backend, [(0.1, data[:cut])]).status == (
            "ok" if has_stopped else "failed"
        )
        damaged = data[:cut] + bytes([data[cut] ^ 1]) + data[cut + 1 :]
        assert readers.decode_reply(backend, [(0.1, damaged)]).error_kind == "protocol"


@pytest.mark.parametrize(
    ("script", "kind", "is_load", "attempts", "error"),
    [
        (
            stream(WORDS[0], exception("throttlingException", "Slow")),
            "server",
            True,
            2,
            "throttlingException: Slow",
        ),
        (stream(WORDS[0], exception("modelStreamErrorException", "Oh")), "server", False, 2, "Oh"),
        (stream(exception("validationException", "Bad")), "server", False, 1, "Bad"),
        (
            stream(message({":message-type": "error", ":error-code": "E", ":error-message": "No"})),
            "server",
            False,
            1,
            "E: No",
        ),
        (stream(*reply(*WORDS, reason="malformed_tool_use")), "server", False, 1, "malformed_tool_use"),
        (
            stream(WORDS[0], event("metadata", usage={"inputTokens": 1, "outputTokens": 1})),
            "truncated",
            False,
            2,
            "cut",
        ),
        (whole({"message": "Wait"}, 429, x_amzn_errortype="ThrottlingException"), "http", True, 2, "Wait"),
        (
            whole({"message": "Cold"}, 429, x_amzn_errortype="ModelNotReadyException:x"),
            "http",
            False,
            2,
            "Cold",
        ),
        (whole({"Message": "Denied"}, 403), "http", False, 1, "HTTP 403: Denied"),
    ],
)
def test_failures(script, kind, is_load, attempts, error):
    record = send(script, run={"retries": 1})[1].records[0]
    assert (record.error_kind, record.rate_limited, record.attempts) == (kind, is_load, attempts)
    assert error in record.error


def test_a_conversation_with_tools_and_images_is_valid():
    tools = [{"type": "function", "function": {"name": "look", "description": "Looks"}}]
    prompts = lp.Synthetic(
        SimulatedTokenizer(),
        prompt_tokens=99,
        output_tokens=4,
        system="Be brief",
        images=1,
        image_size=8,
        turns=2,
    )
    workload = lp.amend(
        prompts,
        tools=tools,
        stop="#",
        temperature=0,
        constraint=lp.Constraint(json_schema={"type": "object"}),
    )
    with Server(stream(*reply(*TOOL_CALL, reason="tool_use"))) as server:
        result = lp.run(
            lp.get_backend("bedrock", url=server.origin, model=MODEL), workload, lp.Concurrency(1), requests=2
        )
    for seen in server.requests:
        validate_parameters(seen.json | {"modelId": MODEL}, OPERATION.input_shape)
    later, record = server.requests[1].json["messages"], result.records[0]
    assert [[next(iter(block)) for block in turn["content"]] for turn in later] == [
        ["text", "image"],
        ["toolUse"],
        ["toolResult", "text", "cachePoint"],
    ]
    assert (record.reasoning, record.tool_calls[0].arguments, record.finish_reason) == (
        "Hm",
        '{"a":1}',
        "tool_calls",
    )


def test_without_streaming():
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Hm"}}}, {"text": "Hi"}]
    answer = {
        "output": {"message": {"content": blocks}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 3, "outputTokens": 2},
    }
    (seen,), result = send(whole(answer), stream=False)
    record = result.records[0]
    assert seen.path.endswith("/converse")
    assert (record.text, record.reasoning, record.output_tokens, record.ttft) == ("Hi", "Hm", 2, None)


def is_signed(seen):
    names = seen.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest(
        "POST", f"http://{seen.headers['host']}{seen.path}", {n: seen.headers[n] for n in names}, seen.body
    )
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(**KEYS), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return (
        seen.headers["authorization"].endswith(signature)
        and seen.headers["x-amz-security-token"] == KEYS["token"]
    )


@pytest.mark.parametrize(("transport", "workers"), [("tuned", 1), ("httpx", 1), ("tuned", 2)])
def test_each_request_is_signed_and_no_key_is_kept(transport, workers):
    with Server(lambda seen: whole({"message": f"{seen.headers} {KEYS}"}, 400)) as server:
        backend = lp.get_backend(
            "bedrock",
            url=server.origin,
            model=MODEL,
            region="eu-west-1",
            credentials=KEYS,
            transport=transport,
        )
        result = lp.run(backend, Listed(count=4), lp.Concurrency(2), workers=workers)
    assert list(map(is_signed, server.requests)) == [True] * 4
    kept = json.dumps(result.to_dict(records=True))
    assert KEYS["token"] not in kept
    assert KEYS["secret_key"] not in kept


def test_the_environments_keys_go_only_where_it_says(monkeypatch):
    names = {
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
        "token": "AWS_SESSION_TOKEN",
    }
    for key, name in names.items():
        monkeypatch.setenv(name, KEYS[key])
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert "authorization" not in send(stream(*reply(*WORDS)))[0][0].headers
    with Server(stream(*reply(*WORDS))) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.origin)
        lp.run(lp.get_backend("bedrock", model=MODEL), Listed(), lp.Concurrency(1))
    assert is_signed(server.requests[0])
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-key")
    assert "authorization" not in send(stream(*reply(*WORDS)))[0][0].headers


def test_the_address_follows_the_region_and_bad_options_are_refused():
    message = lp.get_backend("bedrock", model="m", region="us-west-2", api_key="made-up").prepare(
        lp.Request("a")
    )
    assert message.url == "https://bedrock-runtime.us-west-2.amazonaws.com/model/m/converse-stream"
    for options, error in [
        ({"region": "us-west-2"}, "needs a model"),
        ({"model": "m", "region": "example.com/", "api_key": "k"}, "needs a region"),
        ({"model": "m", "region": "us-west-2", "credentials": {"access_key": "a"}}, "secret_key"),
        ({"model": "m", "region": "us-west-2", "api_key": "k", "seed": 1}, "cannot send seed"),
    ]:
        with pytest.raises(lp.ConfigError, match=error):
            lp.get_backend("bedrock", **options)


def test_the_kit_passes_it():
    def script(seen):
        words = [piece(text=f" w{n}") for n in range(seen.json["inferenceConfig"]["maxTokens"])]
        return stream(*(step for data in reply(*words) for step in (data, 0.001)))

    with Server(script) as server:
        check_backend(
            lp.get_backend("bedrock", url=server.origin, model="m", region="eu-west-1", credentials=KEYS)
        )
