"""Reads one line of a reply. A reply that is not streamed is a single such line."""

from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp


class _Function(msgspec.Struct, gc=False):
    name: str = ""
    arguments: Any = None


class _ToolCall(msgspec.Struct, gc=False):
    function: _Function


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Logprob(msgspec.Struct, gc=False):
    token: str | None = None
    logprob: float | None = None


class _Line(msgspec.Struct, gc=False):
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: list[_Logprob] | None = None
    error: Any = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    prompt_eval_duration: int | None = None
    eval_duration: int | None = None
    load_duration: int | None = None
    total_duration: int | None = None


_decode = msgspec.json.Decoder(_Line).decode


class Reader:
    """Decodes one reply. It counts tool calls, which come whole and which the last line does not mention."""

    def __init__(self, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
        self._reply = reply
        self._error_message = error_message
        self._calls = self._thoughts = self._words = 0

    def read(self, data: bytes) -> bool:
        """Report one line to the reply, and tell whether it was the last."""
        reply, line = self._reply, _decode(data)
        if line.error:
            reply.fail(self._error_message(line.error))
            return True
        message = line.message or _Message(line.response, line.thinking)
        reply.reasoning(message.thinking or "")
        self._thoughts += bool(message.thinking)
        self._words += bool(message.content)
        # Empty text is a token that shows nothing, unless the line came to carry something else.
        if message.content or (
            message.content == "" and not (line.done or message.thinking or message.tool_calls)
        ):
            reply.text(message.content)
        for call in message.tool_calls or ():
            arguments = msgspec.json.encode(call.function.arguments or {}).decode()
            reply.tool_call(name=call.function.name, arguments=arguments, index=self._calls)
            self._calls += 1
        for token in line.logprobs or ():
            reply.token(text=token.token, logprob=token.logprob)
        if line.done:
            self._finish(line)
        return line.done

    def _finish(self, line: _Line) -> None:
        reply, reason = self._reply, line.done_reason
        if reason in ("load", "unload"):
            return reply.fail(f"the server generated nothing: it took the request for a model {reason}")
        reply.timings(queue=_seconds(line.load_duration), total=_seconds(line.total_duration))
        reason = "tool_calls" if self._calls and reason == "stop" else reason
        # Under a schema, a thinking model runs twice, and the last line has only the second pass's figures.
        if (
            reply.request.constraint
            and self._thoughts
            and (line.eval_count or 0) < self._thoughts + self._words
        ):
            output_tokens = self._thoughts + (line.eval_count or self._words)
            return reply.finish(reason, output_tokens=output_tokens, reasoning_tokens=self._thoughts)
        reply.timings(prefill=_seconds(line.prompt_eval_duration), decode=_seconds(line.eval_duration))
        reply.finish(reason, prompt_tokens=line.prompt_eval_count or None, output_tokens=line.eval_count)


def _seconds(nanoseconds: int | None) -> float | None:
    return nanoseconds / 1e9 if nanoseconds and abs(nanoseconds) < 2**64 else None
