"""Puts a mark in front of a chat, so that a server's cache does not know it."""

from collections.abc import Sequence

from llmperf_sdk._core.request import Message


def marked(messages: Sequence[Message], mark: str, at: int = 0) -> list[Message]:
    """Return the messages with the mark at the start of one."""
    content = messages[at].get("content") or ""
    longer = (
        [{"type": "text", "text": mark}, *content]
        if isinstance(content, list | tuple)
        else f"{mark}{content}"
    )
    return [*messages[:at], {**messages[at], "content": longer}, *messages[at + 1 :]]
