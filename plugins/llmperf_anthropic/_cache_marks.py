"""Marks the end of each part of a prompt that other requests share. The service caches only up to a mark."""

from typing import Any

from attrs import evolve

import llmperf_sdk as lp

_MARK = {"cache_control": {"type": "ephemeral"}}


def mark_shared(body: dict[str, Any], request: lp.Request) -> None:
    """Add marks to a body, unless the request has its own: a body may have only four."""
    shares = request.intended_cached_tokens is not None or request.prefix_chars or request.follow_ups
    if not shares or "'cache_control'" in str((body, request.extra_body)):
        return
    last = body["messages"][-1]
    if request.intended_cached_tokens is not None and (opening := body["system"] or body["tools"]):
        opening[-1] = {**opening[-1], **_MARK}
    if parts := _split(last["content"], request.prefix_chars):
        last["content"] = [parts[0] | _MARK, parts[1]]
    if request.follow_ups or len(body["messages"]) > 1:  # the next turn starts with all of this one
        *blocks, end = [_text(last["content"])] if isinstance(last["content"], str) else last["content"]
        last["content"] = [*blocks, {**end, **_MARK}]


def as_split(request: lp.Request) -> lp.Request:
    """Return a request with its prefix as a part of its own, which a chat template may set apart."""
    *earlier, last = request.messages or [{"role": "user", "content": request.prompt}]
    if not (parts := _split(last.get("content"), request.prefix_chars)):
        return request
    return evolve(request, prompt=None, messages=[*earlier, {**last, "content": parts}])


def _split(content: object, prefix_chars: int | None) -> list[dict[str, Any]] | None:
    if prefix_chars and isinstance(content, str) and content[prefix_chars:].strip():
        return [_text(content[:prefix_chars]), _text(content[prefix_chars:])]
    return None


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
