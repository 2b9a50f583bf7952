"""Reads the Responses API's replies, streamed or whole."""

import zlib
from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_openai import _timings
from llmperf_openai._detail import Entry, report

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_CALLS = ("function_call", "custom_tool_call")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class _Part(msgspec.Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    logprobs: list[Entry] | None = None


class _Item(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(msgspec.Struct, gc=False):
    id: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    error: Any = None
    metrics: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    logprobs: list[Entry] | None = None
    output_index: int | None = None
    item_id: str | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None
    object: str | None = None
    timings: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response).decode


def read_event(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> bool:
    """Report one event to the reply, and tell whether it was the last."""
    event = _decode_event(data)
    kind = event.type
    if kind in _TEXT:
        _read_text(_require_text(event.delta), event.logprobs, reply)
    elif kind in _REASONING:
        reply.reasoning(_require_text(event.delta))
    elif kind in _ARGUMENTS:
        reply.tool_call(index=_call_index(event, event.item_id), arguments=_require_text(event.delta))
    elif kind == "response.output_item.added" and (item := event.item) and item.type in _CALLS:
        reply.tool_call(
            index=_call_index(event, item.id or item.call_id), name=item.name or "", id=item.call_id
        )
    elif event.error or "error" in (kind, event.object):
        reply.fail(error_message(msgspec.json.decode(data)))
    elif response := event.response:
        reply.response_id = reply.response_id or response.id
        if kind in _ENDS:
            _timings.read(event.timings, reply)
            # The response's own status outranks an event named completed.
            status = response.status if kind == "response.completed" else None
            _end(response, status or kind.removeprefix("response."), reply, error_message)
            return True
    return False


def read_body(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
    response = _decode_response(data)
    if response.status is None:
        return reply.fail(error_message(msgspec.json.decode(data)))
    reply.response_id = response.id
    for index, item in enumerate(response.output or ()):
        if item.type == "message":
            for part in item.content or ():
                _read_text(part.text or part.refusal or "", part.logprobs, reply)
        elif item.type == "reasoning":
            reply.reasoning("".join(part.text or "" for part in item.content or item.summary or ()))
        elif item.type in _CALLS:
            arguments = _require_text(item.arguments or item.input or "")
            reply.tool_call(index=index, name=item.name or "", arguments=arguments, id=item.call_id)
    _end(response, response.status, reply, error_message)


def _require_text(value: Any) -> str:
    """Return the value if it is text. Its field is untyped, since skipped events put other types there."""
    if not isinstance(value, str):
        raise ValueError("output must be text")
    return value


def _read_text(text: str, logprobs: list[Entry] | None, reply: lp.Reply) -> None:
    reply.text(text)
    if logprobs and reply.request.token_detail:
        for entry in logprobs:
            report(entry, reply)


def _call_index(event: _Event, item_id: str | None) -> int:
    """Return a tool call's index, or a hash of its id if the server sends no index."""
    return zlib.crc32((item_id or "").encode()) if event.output_index is None else event.output_index


def _end(response: _Response, status: str, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
    if response.error or status not in ("completed", "incomplete"):
        return reply.fail(error_message(response.error or f"the response's status is {status}"))
    usage, limit = response.usage or _Usage(), reply.request.output_tokens
    if status == "incomplete":
        reason = (response.incomplete_details or _Details()).reason
        reason = "length" if reason in (None, "max_output_tokens", "max_tokens") else reason
    elif limit and (usage.output_tokens or 0) >= limit:  # llama.cpp and Ollama call this completed too
        reason = "length"
    else:
        called = any(item.type in _CALLS for item in response.output or ())
        reason = "tool_calls" if called else "stop"
    _timings.read(response.metrics, reply)
    has_counts = usage.input_tokens or usage.output_tokens  # two zeros are placeholders
    reply.finish(
        reason,
        prompt_tokens=usage.input_tokens or None,
        output_tokens=usage.output_tokens if has_counts else None,
        cached_tokens=(usage.input_tokens_details or _Details()).cached_tokens,
        reasoning_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens,
    )
