"""Translates a chat and its tools from OpenAI's form."""

import json
from collections.abc import Mapping
from itertools import groupby, takewhile
from typing import Any

import llmperf_sdk as lp

_SYSTEM_ROLES = ("system", "developer")


def translate(request: lp.Request) -> dict[str, Any]:
    """Return the system, messages and tools fields of the request's body."""
    chat = list(request.messages or [{"role": "user", "content": request.prompt}])
    system = list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, chat))
    turns = chat[len(system) :]
    # Moving a later one to the top would measure another prompt.
    if not turns or any(message["role"] in _SYSTEM_ROLES for message in turns):
        raise lp.ConfigError("the Messages API takes system messages only before the first user message")
    try:
        return {
            "system": [block for message in system for block in _blocks(message["content"])] or None,
            "messages": _messages(turns),
            "tools": [_tool(tool) for tool in request.tools or ()] or None,
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise lp.ConfigError(f"messages and tools must be in OpenAI's form: {error!r}") from None


def _messages(turns: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for role, group in groupby(turns, lambda message: message["role"]):
        if role == "tool":  # the results of parallel calls must share a message
            messages.append({"role": "user", "content": list(map(_tool_result, group))})
        else:
            messages += ({"role": role, "content": _content(message)} for message in group)
    return messages


def _content(message: Mapping[str, Any]) -> Any:
    if calls := message.get("tool_calls"):
        return [*_blocks(message.get("content")), *map(_tool_use, calls)]
    content = message["content"]
    return content if isinstance(content, str) else _blocks(content)


def _blocks(content: Any) -> list[Any]:
    if not content:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if other := [part["type"] for part in content if part["type"] in ("input_audio", "file")]:
        raise lp.ConfigError(f"the anthropic backend cannot send a message part of type {other[0]!r}")
    # Text parts are the same in both forms, and Anthropic's own blocks pass through.
    return [_image(part["image_url"]["url"]) if part["type"] == "image_url" else part for part in content]


def _image(url: str) -> dict[str, Any]:
    kind, is_inline, data = url.removeprefix("data:").partition(";base64,")
    source = (
        {"type": "base64", "media_type": kind, "data": data} if is_inline else {"type": "url", "url": url}
    )
    return {"type": "image", "source": source}


def _tool_use(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = call["function"].get("arguments") or {}
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": parsed}


def _tool_result(message: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function, mark = tool["function"], {name: tool[name] for name in tool.keys() & {"cache_control"}}
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    kept = {name: function[name] for name in ("description", "strict") if function.get(name)}
    return {"name": function["name"], "input_schema": schema, **kept, **mark}
