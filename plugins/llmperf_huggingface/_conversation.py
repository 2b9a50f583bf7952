"""Puts chat messages in the form that vLLM hands to a template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

Message = Mapping[str, Any]
_LOOP_OVER_CONTENT = re.compile(r"\{%[-+]?\s*for\s+\w+\s+in\s+\(?\s*(?:\w+(?:\.|\[['\"]))?content\b")
_MARK = "marker7"


def wants_parts(template: str, render: Callable[[Sequence[Message]], str]) -> bool:
    """Tell whether a template reads a message's content as a list of parts."""

    def shows_text(as_parts: bool) -> bool:
        with suppress(Exception):  # a template can raise anything
            text = render(for_template([{"role": "user", "content": _MARK}], as_parts=as_parts))
            return _MARK in text and f"'{_MARK}'" not in text
        return False

    return bool(_LOOP_OVER_CONTENT.search(template) or not shows_text(False)) and shows_text(True)


def for_template(messages: Sequence[Message], *, as_parts: bool) -> list[dict[str, Any]]:
    return [_converted(message, as_parts) for message in messages]


def _converted(message: Message, as_parts: bool) -> dict[str, Any]:
    content = message.get("content") or ""
    as_parts = as_parts and message.get("role") != "tool"  # vLLM hands a tool's result on as text
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if as_parts else content
    elif not as_parts and all(part.get("type") == "text" for part in content):
        content = "\n".join(part["text"] for part in content)
    calls = (
        {"tool_calls": list(map(_with_parsed_arguments, message["tool_calls"]))}
        if message.get("tool_calls")
        else {}
    )
    return {**message, "content": content, **calls}


def _with_parsed_arguments(call: Message) -> Message:
    with suppress(KeyError, TypeError, ValueError):
        arguments = json.loads(call["function"]["arguments"] or "{}")
        return {**call, "function": {**call["function"], "arguments": arguments}}
    return call
