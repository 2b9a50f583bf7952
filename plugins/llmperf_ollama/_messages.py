"""Turns chat messages from OpenAI's form into Ollama's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import llmperf_sdk as lp


def translate(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    translated = []
    tool_names: dict[str | None, str] = {}
    try:
        for message in messages:
            ours = {**message, "content": _text(message.get("content"))}
            if images := _images(message.get("content")):
                ours["images"] = images
            if message["role"] == "developer":
                ours["role"] = "system"
            if calls := message.get("tool_calls"):
                ours["tool_calls"] = [_call(call) for call in calls]
                tool_names |= {call.get("id"): call["function"]["name"] for call in calls}
            if (answered := message.get("tool_call_id")) and answered in tool_names:
                ours.setdefault("tool_name", tool_names[answered])
            translated.append(ours)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise lp.ConfigError(f"the messages are not in OpenAI's form: {error!r}") from None
    return translated


def _text(content: Any) -> str:
    if isinstance(content, str | None):
        return content or ""
    if other := [part["type"] for part in content if part["type"] not in ("text", "image_url")]:
        raise lp.ConfigError(f"the ollama backend cannot send a message part of type {other[0]!r}")
    return "".join(part["text"] for part in content if part["type"] == "text")


def _images(content: Any) -> list[str]:
    parts = () if isinstance(content, str | None) else content
    images = [
        part["image_url"]["url"].partition(";base64,")[2] for part in parts if part["type"] == "image_url"
    ]
    if not all(images):
        raise lp.ConfigError(
            "the ollama backend can send an image_url only if it holds the image, as a data URL"
        )
    return images


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = call["function"].get("arguments") or {}
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {**call, "function": {**call["function"], "arguments": parsed}}
