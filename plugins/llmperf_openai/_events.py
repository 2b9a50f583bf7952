"""Reads chat and completions replies, streamed or whole."""

from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_openai import _detail, _timings, _usage

_REASONS = {"eos": "stop", "eos_token": "stop", "stop_sequence": "stop", "function_call": "tool_calls"}


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(msgspec.Struct, gc=False):
    index: int | None = None
    function: _Function | None = None
    id: str | int | None = None


class _Part(msgspec.Struct, gc=False):
    text: str | None = None
    summary: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(msgspec.Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    error: Any = None


class _Groq(msgspec.Struct, gc=False):
    usage: _usage.Usage | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    id: str | int | None = None
    choices: list[_Choice] | None = None
    usage: _usage.Usage | None = None
    x_groq: _Groq | None = None
    time_info: Any = None
    error: Any = None
    object: str | None = None
    timings: Any = None
    metrics: Any = None
    detail: Any = None
    message: Any = None
    code: Any = None


_decode = msgspec.json.Decoder(_Event).decode


def read(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> bool:
    """Report one event or whole body to the reply, and tell whether it had a choice."""
    event = _decode(data)
    if (error := _error_in(event)) or _is_error(event):
        reply.fail(error_message(error or msgspec.json.decode(data)))
        return False
    if event.id and reply.response_id is None:
        reply.response_id = str(event.id)
    for choice in event.choices or ():
        if not choice.index:
            _read_choice(choice, reply, beside_usage=event.usage is not None)
    if usage := event.usage or (event.x_groq and event.x_groq.usage):
        _usage.read(usage, reply)
    if event.time_info:
        _timings.read_seconds(event.time_info, reply)
    if event.timings or event.metrics:
        _timings.read(event.timings or event.metrics, reply)
    if reply.request.token_detail:
        _detail.read(data, reply)
    return bool(event.choices)


def _error_in(event: _Event) -> Any:
    """Return the error that an event carries, wherever servers and gateways put it."""
    of_choice = event.choices and event.choices[0].error
    return event.error or of_choice or (event.x_groq and event.x_groq.error)


def _is_error(event: _Event) -> bool:
    """Tell whether the event is itself an error, as a web framework writes one into a stream."""
    return event.object == "error" or bool(
        not event.choices and (event.detail or (event.message and event.code))
    )


def _read_choice(choice: _Choice, reply: lp.Reply, *, beside_usage: bool) -> None:
    text, other_output = choice.text, False
    if delta := choice.delta or choice.message:
        # Some servers send the same reasoning under several names.
        if reasoning := delta.reasoning or delta.reasoning_content or delta.reasoning_details:
            reply.reasoning(_joined(reasoning))
        if calls := delta.tool_calls or (delta.function_call and [_ToolCall(0, delta.function_call)]):
            _read_tool_calls(calls, reply)
        other_output = bool(reasoning or calls)
        if isinstance(content := delta.content, list):
            other_output |= _read_thinking(content, reply)
            content = _joined(content)
        text = content or delta.refusal or text or content
    reason = choice.finish_reason
    # Empty text is a token that shows nothing, unless the event came to carry something else.
    # Beside a running count, so is no text at all: the count then tells whether a token came.
    if text or ((text == "" or beside_usage) and not (reason or other_output)):
        reply.text(text or "")
    if reason:
        reply.finish(_REASONS.get(reason, reason))


def _read_thinking(parts: list[_Part], reply: lp.Reply) -> bool:
    """Report reasoning that is among the content's parts, as Mistral's is. Tell whether there was any."""
    thoughts = [part.thinking for part in parts if part.thinking is not None]
    for thought in thoughts:
        reply.reasoning(_joined(thought))
    return bool(thoughts)


def _read_tool_calls(calls: list[_ToolCall], reply: lp.Reply) -> None:
    for position, call in enumerate(calls):
        if function := call.function:
            arguments = function.arguments or ""
            if not isinstance(arguments, str):
                arguments = msgspec.json.encode(arguments).decode()
            reply.tool_call(
                index=position if call.index is None else call.index,
                name=function.name or "",
                arguments=arguments,
                id=None if call.id is None else str(call.id),
            )


def _joined(parts: str | list[_Part]) -> str:
    return parts if isinstance(parts, str) else "".join(part.text or part.summary or "" for part in parts)
