"""Translates a chat and its tools from OpenAI's form into Converse's."""

import json
import re
from collections.abc import Mapping
from itertools import groupby, takewhile
from typing import Any

import llmperf_sdk as lp

_SYSTEM_ROLES = ("system", "developer")
_CACHE_POINT = {"cachePoint": {"type": "default"}}


def translate(request: lp.Request) -> dict[str, Any]:
    """Return the system, messages and toolConfig fields of the request's body."""
    chat = request.messages or [{"role": "user", "content": request.prompt}]
    system = list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, chat))
    # The roles must alternate, and a tool's result is the user's.
    by_role = groupby(
        chat[len(system) :], lambda m: {"tool": "user", "developer": "system"}.get(m["role"], m["role"])
    )
    try:
        return {
            "system": [block for message in system for block in _blocks(message)] or None,
            "messages": [
                {"role": role, "content": [block for message in group for block in _blocks(message)]}
                for role, group in by_role
            ],
            "toolConfig": {"tools": list(map(_tool, request.tools))} if request.tools else None,
        }
    except lp.ConfigError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise lp.ConfigError(f"messages and tools must be in OpenAI's form: {error!r}") from None


def add_cache_points(body: dict[str, Any], request: lp.Request) -> None:
    """Mark the end of each part that other requests share. The service caches only up to a mark."""
    if not body["messages"] or not (last := body["messages"][-1]["content"]):
        return
    if request.intended_cached_tokens is not None and (
        opening := body["system"] or (body["toolConfig"] or {}).get("tools")
    ):
        opening.append(_CACHE_POINT)
    if (chars := request.prefix_chars) and (text := last[-1].get("text", ""))[chars:].strip():
        last[-1:] = [{"text": text[:chars]}, _CACHE_POINT, {"text": text[chars:]}]
    if request.follow_ups or len(body["messages"]) > 1:  # the next turn starts with all of this one
        last.append(_CACHE_POINT)


def _blocks(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content") or []
    blocks = [{"text": content}] if isinstance(content, str) else list(map(_part, content))
    if message["role"] == "tool":
        return [{"toolResult": {"toolUseId": _id(message["tool_call_id"]), "content": blocks}}]
    return [*blocks, *map(_tool_use, message.get("tool_calls") or ())]


def _part(part: Mapping[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"text": part["text"]}
    url = part["image_url"]["url"] if part["type"] == "image_url" else ""
    kind, _, data = url.removeprefix("data:image/").partition(";base64,")
    if not data:
        raise lp.ConfigError(
            f"the bedrock backend sends text, and images in data URLs, but not this {part['type']}"
        )
    return {"image": {"format": kind, "source": {"bytes": data}}}


def _id(call_id: str) -> str:
    """Return another service's id for a call in the characters that this one allows."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)[-64:]


def _tool_use(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = json.loads(given) if isinstance(given := function.get("arguments") or {}, str) else given
    return {"toolUse": {"toolUseId": _id(call["id"]), "name": function["name"], "input": arguments}}


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool["function"]
    described = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    return {
        "toolSpec": described | {"inputSchema": {"json": function.get("parameters") or {"type": "object"}}}
    }
