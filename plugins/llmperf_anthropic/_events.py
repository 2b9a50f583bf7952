"""Reads a Messages reply, streamed or whole."""

from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


class _Details(msgspec.Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Part(msgspec.Struct, gc=False):
    """A content block, or a delta."""

    type: str = ""
    id: str | None = None
    text: str | None = None
    thinking: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(msgspec.Struct, gc=False):
    """An event, or a whole message."""

    type: str = ""
    id: str | None = None
    index: int = 0
    message: "_Event | str | None" = None
    content: list[_Part] | None = None
    content_block: _Part | None = None
    delta: _Part | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class Reader:
    """Decodes one reply. It reports token counts only at the end, since early ones can be estimates."""

    def __init__(self, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
        self._reply = reply
        self._error_message = error_message
        self._usage = _Usage()
        self._reason: str | None = None

    def read(self, data: bytes) -> bool:
        """Report one event to the reply, and tell whether it was the last."""
        event = _decode(data)
        if event.error or event.type in ("error", ""):  # a gateway's error may have no type
            self._reply.fail(self._error_message(msgspec.json.decode(data)))
        elif event.type == "content_block_delta" and event.delta:
            self._output(event.delta, event.index)
        elif event.type == "content_block_start" and event.content_block:
            self._output(event.content_block, event.index)
        elif event.type == "message_start" and isinstance(event.message, _Event):
            self._message(event.message)
            self._usage.output_tokens = None  # a placeholder
        elif event.type == "message_delta":
            self._update(event.delta.stop_reason if event.delta else None, event.usage)
        elif event.type in ("message", "message_stop"):
            self._message(event)
            self._finish()
            return True
        return False

    def _message(self, message: _Event) -> None:
        self._reply.response_id = message.id or self._reply.response_id
        for index, block in enumerate(message.content or ()):
            self._output(block, index)
        self._update(message.stop_reason, message.usage)

    def _output(self, part: _Part, index: int) -> None:
        # An empty delta is a token that shows nothing, but a block starts empty.
        if part.type == "text_delta" or (part.type == "text" and part.text):
            self._reply.text(part.text or "")
        elif part.thinking:
            self._reply.reasoning(part.thinking)
        elif part.partial_json:
            self._reply.tool_call(arguments=part.partial_json, index=index)
        elif part.type.endswith("tool_use"):
            arguments = msgspec.json.encode(part.input).decode() if part.input else ""
            self._reply.tool_call(name=part.name or "", arguments=arguments, index=index, id=part.id)

    def _update(self, reason: str | None, usage: _Usage | None) -> None:
        """Store the stop reason and the counts. Counts are running totals, and a null replaces nothing."""
        self._reason = reason or self._reason
        for name in _Usage.__struct_fields__:
            if (value := getattr(usage, name, None)) is not None:
                setattr(self._usage, name, value)

    def _finish(self) -> None:
        usage, prompt = self._usage, None
        if usage.input_tokens is not None:
            cache = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
            prompt = usage.input_tokens + cache
        details = usage.output_tokens_details
        self._reply.finish(
            _REASONS.get(self._reason or "", self._reason),
            prompt_tokens=prompt or None,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_input_tokens,
            reasoning_tokens=details.thinking_tokens if details else None,
        )
