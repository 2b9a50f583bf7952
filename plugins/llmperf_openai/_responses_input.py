"""Turns chat messages and tools into the Responses API's forms."""

from collections.abc import Iterator, Mapping
from typing import Any

import llmperf_sdk as lp


def fields(request: lp.Request) -> dict[str, Any]:
    try:
        items = [item for message in request.messages or () for item in _items(message)]
        return {"input": items or request.prompt, "tools": list(map(_tool, request.tools or ())) or None}
    except (KeyError, TypeError) as error:
        raise lp.ConfigError(f"a message or tool is not in OpenAI's chat form: {error!r}") from None


def _items(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    role, content, calls = message["role"], message.get("content") or "", message.get("tool_calls") or ()
    if not isinstance(content, str):
        # An assistant's parts would need the ids of a stored response.
        content = "".join(p["text"] for p in content) if role == "assistant" else list(map(_part, content))
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif content or not calls:
        yield {"type": "message", "role": role, "content": content}
    for call in calls:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _part(part: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a part under this API's name for it, with any other fields, such as a cache mark, kept."""
    kind = part["type"]
    rest = {name: value for name, value in part.items() if name != kind}
    if kind == "text":
        return {**rest, "type": "input_text", "text": part["text"]}
    if kind == "image_url":
        image = part["image_url"]
        return {
            **rest,
            "type": "input_image",
            "image_url": image["url"],
            "detail": image.get("detail", "auto"),
        }
    return {**rest, "type": "input_file", **part["file"]} if kind == "file" else part


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    if "function" in tool:  # chat is not strict by default, and this API is
        return {"type": "function", "strict": False, "parameters": None, **tool["function"]}
    if "custom" not in tool:
        return tool
    custom = dict(tool["custom"])
    if "grammar" in custom.get("format", ()):
        custom["format"] = {"type": "grammar", **custom["format"]["grammar"]}
    return {"type": "custom", **custom}
