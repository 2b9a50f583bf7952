"""Turns the messages and tools of a GenAI span into OpenAI's form."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from llmperf_sdk._core.request import Message
from llmperf_sdk._datasets.values import nested


class _Part(msgspec.Struct):
    type: str = "text"
    content: Any = None
    id: str | None = None
    name: str = ""
    arguments: Any = None
    response: Any = None
    result: Any = None


class _Message(msgspec.Struct):
    role: str = "assistant"
    parts: list[_Part] | None = None


def messages_in(attributes: Mapping[str, Any], name: str) -> list[Message]:
    """Return the messages of an attribute, which may be JSON text."""
    given = msgspec.convert(nested(name, attributes.get(name) or []), list[dict[str, Any]])
    return [message for each in given for message in _as_openai(each)]


def instructions_in(attributes: Mapping[str, Any]) -> list[Message]:
    if not (given := attributes.get("system_instructions")):
        return []
    is_plain = isinstance(given, str) and not given.lstrip().startswith("[")
    parts = [{"content": given}] if is_plain else nested("system_instructions", given)
    return list(_as_openai({"role": "system", "parts": parts}))


def tools_in(attributes: Mapping[str, Any]) -> list[Mapping[str, Any]] | None:
    given = nested("tool.definitions", attributes.get("tool.definitions") or [])
    return [
        tool
        if "function" in tool
        else {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}
        for tool in msgspec.convert(given, list[dict[str, Any]])
    ] or None


def _as_openai(given: dict[str, Any]) -> Iterator[Message]:
    message = msgspec.convert(given, _Message)
    if message.parts is None:
        yield {key: value for key, value in given.items() if key != "finish_reason"} | {"role": message.role}
        return
    for part in message.parts:
        if part.type == "tool_call_response":
            result = part.result if part.response is None else part.response
            yield {"role": "tool", "tool_call_id": part.id, "content": _text(result)}
    text = "".join(_text(part.content) for part in message.parts if part.type == "text")
    calls = [
        {
            "id": part.id,
            "type": "function",
            "function": {"name": part.name, "arguments": _text(part.arguments)},
        }
        for part in message.parts
        if part.type == "tool_call"
    ]
    if text or calls:
        yield {"role": message.role, "content": text, **({"tool_calls": calls} if calls else {})}


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
