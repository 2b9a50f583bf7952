"""Reads a Converse reply, streamed or whole."""

from typing import Any

import msgspec

import llmperf_sdk as lp

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}
_STATUSES = {
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
    "internalserverexception": 500,
    "modelstreamerrorexception": 500,  # the service says to retry it
    "validationexception": 400,
}


class _Camel(msgspec.Struct, rename="camel", gc=False):
    pass


class _ToolUse(_Camel):
    tool_use_id: str | None = None
    name: str = ""
    input: Any = None


class _Reasoning(_Camel):
    text: str = ""
    reasoning_text: "_Reasoning | None" = None


class _Block(_Camel):
    """A content block, its start, or a delta."""

    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: _Reasoning | None = None


class _Usage(_Camel):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


class _Metrics(_Camel):
    latency_ms: float | None = None


class _Message(_Camel):
    content: list[_Block] = []


class _Output(_Camel):
    message: _Message | None = None


class _Payload(_Camel):
    """An event's payload, or a whole reply."""

    content_block_index: int = 0
    start: _Block | None = None
    delta: _Block | None = None
    output: _Output | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    metrics: _Metrics | None = None
    message: str | None = None


_decode_event = msgspec.json.Decoder(tuple[dict[str, str], _Payload]).decode
_decode_body = msgspec.json.Decoder(_Payload).decode


def read_event(data: bytes, reply: lp.Reply) -> bool:
    """Report one message of the stream, and tell whether it was the last. The counts follow the stop."""
    headers, payload = _decode_event(data)
    if headers.get(":message-type", "event") != "event":
        name = headers.get(":exception-type") or headers.get(":error-code") or "error"
        message = payload.message or headers.get(":error-message") or "the server gave no reason"
        reply.fail(f"{name}: {message}", kind="server", http_status=_STATUSES.get(name.lower()))
        return True
    event = headers.get(":event-type")
    if block := payload.delta or payload.start:
        _report(block, payload.content_block_index, reply)
    elif event == "messageStop":
        reply.state = "stopped"
        reply.finish(_REASONS.get(payload.stop_reason or "", payload.stop_reason))
    elif event == "metadata":
        _report_counts(payload, reply)
    return event == "metadata" and reply.state == "stopped"


def read_body(data: bytes, reply: lp.Reply) -> None:
    whole = _decode_body(data)
    if whole.output is None or whole.stop_reason is None:
        return reply.fail(f"the reply has no output: {whole.message or data[:200].decode(errors='replace')}")
    for index, block in enumerate(whole.output.message.content if whole.output.message else ()):
        _report(block, index, reply)
    reply.finish(_REASONS.get(whole.stop_reason, whole.stop_reason))
    _report_counts(whole, reply)


def _report(block: _Block, index: int, reply: lp.Reply) -> None:
    if block.text is not None:
        reply.text(block.text)
    elif thought := block.reasoning_content:
        reply.reasoning((thought.reasoning_text or thought).text)
    elif call := block.tool_use:
        is_text = isinstance(call.input, str | None)
        arguments = call.input or "" if is_text else msgspec.json.encode(call.input).decode()
        reply.tool_call(name=call.name, arguments=arguments, index=index, id=call.tool_use_id)


def _report_counts(payload: _Payload, reply: lp.Reply) -> None:
    if usage := payload.usage:  # what the cache gave or took is counted beside the input
        cached, written = usage.cache_read_input_tokens, usage.cache_write_input_tokens
        prompt = usage.input_tokens + (cached or 0) + (written or 0)
        reply.usage(prompt_tokens=prompt, output_tokens=usage.output_tokens, cached_tokens=cached)
    if payload.metrics and payload.metrics.latency_ms is not None:
        reply.timings(total=payload.metrics.latency_ms / 1000)
