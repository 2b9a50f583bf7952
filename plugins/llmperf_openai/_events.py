"""Reads chat and completions replies, streamed or whole."""

from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_openai import _detail, _timings

_FAILURES = ("abort", "error", "server_interrupted")
_REASONS = {"eos": "stop", "eos_token": "stop", "stop_sequence": "stop", "function_call": "tool_calls"}


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(msgspec.Struct, gc=False):
    index: int | None = None
    function: _Function | None = None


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


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Event(msgspec.Struct, gc=False):
    id: str | int | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None
    timings: Any = None
    metrics: Any = None


_decode = msgspec.json.Decoder(_Event).decode


def read(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> bool:
    """True if the event had a choice."""
    event = _decode(data)
    if event.error or event.object == "error":
        reply.fail(error_message(event.error or msgspec.json.decode(data)))
        return False
    if event.id and reply.response_id is None:
        reply.response_id = str(event.id)
    for choice in event.choices or ():
        if not choice.index:
            _read_choice(choice, reply, beside_usage=event.usage is not None)
    # Ollama fills in zeros until the end.
    if (usage := event.usage) and (usage.prompt_tokens or usage.completion_tokens):
        prompt, output = usage.prompt_tokens_details, usage.completion_tokens_details
        reply.usage(
            prompt_tokens=usage.prompt_tokens or None,
            output_tokens=usage.completion_tokens,
            cached_tokens=prompt.cached_tokens if prompt else None,
            reasoning_tokens=output.reasoning_tokens if output else usage.reasoning_tokens,
        )
    if event.timings or event.metrics:
        _timings.read(event.timings or event.metrics, reply)
    if reply.request.token_detail:
        _detail.read(data, reply)
    return bool(event.choices)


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
    if text or (text == "" and not (reason or other_output or beside_usage)):
        reply.text(text)
    if reason in _FAILURES:
        reply.fail(f"the server gave up on the request (finish reason: {reason})")
    elif reason:
        reply.finish(_REASONS.get(reason, reason))


def _read_thinking(parts: list[_Part], reply: lp.Reply) -> bool:
    """Mistral puts its reasoning among the content's parts."""
    thoughts = [part.thinking for part in parts if part.thinking is not None]
    for thought in thoughts:
        reply.reasoning(_joined(thought))
    return bool(thoughts)


def _read_tool_calls(calls: list[_ToolCall], reply: lp.Reply) -> None:
    for position, call in enumerate(calls):
        if function := call.function:
            arguments = function.arguments or ""
            reply.tool_call(
                index=position if call.index is None else call.index,
                name=function.name or "",
                arguments=arguments
                if isinstance(arguments, str)
                else msgspec.json.encode(arguments).decode(),
            )


def _joined(parts: str | list[_Part]) -> str:
    return parts if isinstance(parts, str) else "".join(part.text or part.summary or "" for part in parts)
