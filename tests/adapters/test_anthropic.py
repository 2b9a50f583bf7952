import json

import pytest
from scripted import Listed, Server, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_sdk.testing import check_backend

PLAIN = lp.Request("p", output_tokens=9)
USAGE = {"input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)


def event(kind, **fields):
    return f"event: {kind}\n".encode() + sse({"type": kind, **fields})


def delta(index, kind, **fields):
    return event("content_block_delta", index=index, delta={"type": kind, **fields})


def end(reason, **usage):
    return [event("message_delta", delta={"stop_reason": reason}, usage=usage), event("message_stop")]


START = event("message_start", message={"id": "msg_1", "content": [], "usage": USAGE | {"output_tokens": 1}})
TEXT = delta(0, "text_delta", text="é")


def stand_in(seen):
    if seen.path == "/v1/models":
        return whole({"data": [{"id": "only"}]})
    assert seen.path == "/v1/messages"
    if seen.json["stream"]:
        return stream(START, event("ping"), TEXT, TEXT, *end("max_tokens", output_tokens=6))
    content, usage = [{"type": "text", "text": "é"}], USAGE | {"output_tokens": 6}
    return whole({"type": "message", "content": content, "stop_reason": "max_tokens", "usage": usage})


def exchange(script, request=PLAIN, **options):
    with Server(script) as server:
        backend = lp.get_backend("anthropic", url=server.origin, model="m", **options)
        return lp.run(backend, Listed(request), lp.Concurrency(1)).records[0], server.requests[0]


@pytest.mark.parametrize(("suffix", "streamed"), [("", True), ("/v1/", False)])
def test_it_conforms(suffix, streamed):
    with Server(stand_in, lists_models=True) as server:
        check_backend(lp.get_backend("anthropic", url=server.origin + suffix, stream=streamed))


def test_every_recorded_exchange(shared):
    paths = [path for path in shared.glob("wire/*/messages_*.txt") if "count_tokens" not in path.name]
    assert len(paths) >= 15
    for path in paths:
        head, body = path.read_bytes().replace(b"\r\n", b"\n").split(b"\n\n", 1)
        status = int(head.split()[1])
        record, _ = exchange(whole(body, status), stream="nonstream" not in path.name)
        assert (record.http_status, record.error_kind) == (status, None if status == 200 else "http"), path
        if status != 200:
            continue
        text, usage = "", {}
        for item in (json.loads(line.removeprefix(b"data:")) for line in body.splitlines() if b"{" in line):
            text += "".join(part.get("text", "") for part in item.get("content", [item.get("delta", {})]))
            usage |= item.get("message", item).get("usage", {})
        prompt = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
        reason = "length" if b'"max_tokens"' in body else "stop"
        seen = record.text, record.prompt_tokens, record.output_tokens, record.finish_reason
        assert seen == (text, prompt, usage["output_tokens"], reason), path
        assert record.cached_tokens == usage.get("cache_read_input_tokens")


def test_a_plain_request_sends_nothing_else():
    messages = [{"role": "user", "content": "p"}]
    assert exchange(stand_in)[1].json == {"model": "m", "stream": True, "max_tokens": 9, "messages": messages}
    assert exchange(stand_in, lp.Request("p"), extra_body={"max_tokens": 7})[1].json["max_tokens"] == 7


def test_system_tools_history_and_schema_are_translated():
    schema = {"type": "object"}
    request = lp.Request(
        messages=[
            {"role": "system", "content": "s"},
            {"role": "user", "content": "u"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": n, "function": {"name": "f", "arguments": '{"x":1}'}} for n in "ab"],
            },
            *({"role": "tool", "tool_call_id": n, "content": "r"} for n in "ab"),
        ],
        tools=[{"type": "function", "function": {"name": "f", "description": "d", "parameters": schema}}],
        constraint=lp.Constraint(json_schema=schema),
        output_tokens=9,
        stop="x",
    )
    body = exchange(stand_in, request)[1].json
    assert (body["system"], body["stop_sequences"]) == ([{"type": "text", "text": "s"}], ["x"])
    assert body["tools"] == [{"name": "f", "description": "d", "input_schema": schema}]
    assert body["output_config"] == {"format": {"type": "json_schema", "schema": schema}}
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("user", "u"),
        ("assistant", [{"type": "tool_use", "id": n, "name": "f", "input": {"x": 1}} for n in "ab"]),
        ("user", [{"type": "tool_result", "tool_use_id": n, "content": "r"} for n in "ab"]),
    ]


def test_thinking_tool_use_and_counts_that_come_in_parts():
    details = {"output_tokens_details": {"thinking_tokens": 2}}
    script = stream(
        START,
        delta(0, "thinking_delta", thinking="hm"),
        delta(0, "signature_delta", signature="xyz"),
        event("content_block_start", index=1, content_block={"type": "tool_use", "name": "f", "input": {}}),
        *(delta(1, "input_json_delta", partial_json=part) for part in ("", '{"x"', ":1}")),
        event("message_delta", delta={}, usage={"output_tokens": 4}),
        *end("tool_use", input_tokens=4, cache_read_input_tokens=None, output_tokens=9, **details),
    )
    record, _ = exchange(script)
    assert (record.reasoning, record.tool_calls) == ("hm", (types.ToolCall("f", '{"x":1}'),))
    assert (record.finish_reason, record.response_id, len(record.chunk_times)) == ("tool_calls", "msg_1", 4)
    assert (record.prompt_tokens, record.cached_tokens) == (124, 100)
    assert (record.output_tokens, record.reasoning_tokens) == (9, 2)


@pytest.mark.parametrize(
    ("script", "kind", "overload"),
    [
        (stream(START, event("error", error={"type": "overloaded_error", "message": "no"})), "server", True),
        (stream(START, TEXT, event("error", error={"type": "api_error", "message": "no"})), "server", False),
        (whole({"type": "error", "error": {"message": "no"}}, 529), "http", True),
        (stream(START, sse({"code": 500, "message": "no"}), *end("end_turn")), "server", False),
        (stream(START, TEXT), "truncated", False),
        (stream(START, TEXT, end("end_turn", output_tokens=2)[0]), "truncated", False),
    ],
)
def test_failures_are_typed_and_keep_no_placeholder_count(script, kind, overload):
    record, _ = exchange(script)
    assert (record.error_kind, record.rate_limited, record.server_output_tokens) == (kind, overload, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"output_tokens": None},
        {"seed": 1},
        {"token_detail": True},
        {"constraint": lp.Constraint(regex="a")},
        {"tools": [{"name": "f"}]},
        {"prompt": None, "messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"prompt": None, "messages": [{"role": role, "content": "c"} for role in ("user", "system")]},
    ],
)
def test_refusals_come_before_traffic(fields):
    request = lp.Request(**{"prompt": "p", "output_tokens": 9, **fields})
    with Server(stand_in) as server, pytest.raises(lp.ConfigError):
        lp.run(lp.get_backend("anthropic", url=server.origin, model="m"), Listed(request), lp.Concurrency(1))
    assert not server.requests


def test_the_key_header_and_version_can_be_chosen():
    headers = exchange(stand_in, api_key="k", key_header="authorization", version="2026-10-21")[1].headers
    assert (headers["authorization"], headers["anthropic-version"]) == ("Bearer k", "2026-10-21")
    assert "x-api-key" not in headers


def test_the_key_goes_only_to_its_own_host(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-made-up-key")
    with Server(stand_in) as home:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", home.origin)
        lp.run(lp.get_backend("anthropic", model="m"), Listed(PLAIN), lp.Concurrency(1))
        assert "a-made-up-key" not in str(exchange(stand_in)[1].headers)
    assert home.requests[0].headers["x-api-key"] == "a-made-up-key"
    assert "authorization" not in home.requests[0].headers
