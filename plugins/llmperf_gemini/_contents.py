"""Translates a chat and its tools from OpenAI's form into Gemini's."""

import json
import mimetypes
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import llmperf_sdk as lp

SIGNATURE_MARK = "#signature="
_UNSIGNED = "skip_thought_signature_validator"  # what Google says to send with another model's calls
_ROLES = {"assistant": "model", "system": "system", "developer": "system"}


def translate(request: lp.Request) -> dict[str, Any]:
    """Return the systemInstruction, contents and tools fields of the request's body."""
    chat = request.messages or [{"role": "user", "content": request.prompt}]
    names: dict[str, str] = {}
    try:
        contents = [
            {"role": role, "parts": [part for message in group for part in _parts(message, names)]}
            for role, group in groupby(chat, lambda message: _ROLES.get(message["role"], "user"))
        ]
        functions = [_declaration(tool["function"]) for tool in request.tools or ()]
    except lp.ConfigError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise lp.ConfigError(f"messages and tools must be in OpenAI's form: {error!r}") from None
    system = {"parts": contents.pop(0)["parts"]} if contents[0]["role"] == "system" else None
    if not contents or any(content["role"] == "system" for content in contents):
        raise lp.ConfigError("Gemini takes system messages only before the first user message")
    return {
        "systemInstruction": system,
        "contents": contents,
        "tools": [{"functionDeclarations": functions}] if functions else None,
    }


def _parts(message: Mapping[str, Any], names: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Yield a message's parts. ``names`` keeps the function of each call, which its result must name."""
    content = message.get("content") or []
    if message["role"] == "tool":
        yield {"functionResponse": {"name": names[message["tool_call_id"]], "response": {"output": content}}}
        return
    yield from [{"text": content}] if isinstance(content, str) else map(_part, content)
    for number, call in enumerate(message.get("tool_calls") or ()):
        names[call["id"]], given = call["function"]["name"], call["function"].get("arguments") or {}
        part = {
            "functionCall": {
                "name": names[call["id"]],
                "args": json.loads(given) if isinstance(given, str) else given,
            }
        }
        signature = call["id"].partition(SIGNATURE_MARK)[2] or (None if number else _UNSIGNED)
        yield part | {"thoughtSignature": signature} if signature else part


def _part(part: Mapping[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"text": part["text"]}
    if part["type"] != "image_url":
        raise lp.ConfigError(f"the gemini backend cannot send a message part of type {part['type']!r}")
    url = part["image_url"]["url"]
    if url.startswith("data:"):
        kind, _, data = url.removeprefix("data:").partition(";base64,")
        return {"inlineData": {"mimeType": kind, "data": data}}
    return {"fileData": {"mimeType": mimetypes.guess_type(url)[0] or "image/jpeg", "fileUri": url}}


def _declaration(function: Mapping[str, Any]) -> dict[str, Any]:
    optional = {
        "description": function.get("description"),
        "parametersJsonSchema": function.get("parameters"),
    }
    return {"name": function["name"], **{name: value for name, value in optional.items() if value}}
