"""Splits a recorded conversation into the turns to send."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import define

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.request import Message
from llmperf_sdk._datasets.values import plain_name

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant", "model", "functioncall"), "assistant"),
    **dict.fromkeys(("tool", "observation"), "tool"),
    "system": "system",
    "developer": "developer",
}
_INSTRUCTIONS = ("system", "developer")


@define
class Turn:
    messages: list[Message]
    reply: str | None = None
    """What the recorded model answered."""


def turns_of(recorded: Sequence[Any], *, multi_turn: bool, verbatim: bool) -> list[Turn]:
    """Return the turns to send, or none if there is no user message.

    ``verbatim`` says that the messages are a request, with no reply in them.
    """
    messages = [_message(message) for message in recorded]
    if not any(map(_is_user_turn, messages)):
        return []
    if multi_turn:
        return _split(messages)
    if "role" not in recorded[0] or _is_sharegpt(recorded[0]):
        return _split(messages)[:1]
    reply = None
    while not verbatim and messages[-1]["role"] == "assistant":
        reply = _text(messages.pop())
    return [Turn(messages, reply)]


def recorded_reply(message: Message) -> str:
    """Return all that a model wrote in a message: reasoning, text and tool calls."""
    calls = message.get("tool_calls")
    functions = (
        [call.get("function") for call in calls if isinstance(call, Mapping)]
        if isinstance(calls, list)
        else []
    )
    written = [
        value for function in functions if isinstance(function, Mapping) for value in function.values()
    ]
    texts = [message.get("reasoning_content"), message.get("content"), *written]
    return " ".join(
        text if isinstance(text, str) else json.dumps(text, default=str) for text in texts if text
    )


def _split(messages: list[Message]) -> list[Turn]:
    turns: list[Turn] = []
    waiting: list[Message] = []
    for message in messages:
        if message["role"] in _INSTRUCTIONS:
            waiting.append(message)
        elif _is_user_turn(message):
            turns.append(Turn([*waiting, message]))
            waiting = []
        elif message["role"] == "assistant" and turns and not turns[-1].reply:
            turns[-1].reply = _text(message)
    return turns


def _is_user_turn(message: Message) -> bool:
    content = message.get("content")
    return message["role"] == "user" and bool(content.strip() if isinstance(content, str) else content)


def _text(message: Message) -> str | None:
    return content if isinstance(content := message.get("content"), str) else None


def _is_sharegpt(message: Mapping[str, Any]) -> bool:
    """Tell whether a message has ShareGPT's "from" or "value". Datasets mix them with OpenAI's keys."""
    if isinstance(message.get("role"), str):
        return message.get("content") is None and isinstance(message.get("value"), str)
    return "from" in message and isinstance(message.get("value", message.get("content")), str)


def _message(message: object) -> Message:
    if isinstance(message, Mapping) and _is_sharegpt(message):
        speaker = message.get("role") or message.get("from")
        if (role := _ROLES.get(plain_name(str(speaker)))) is None:
            raise ConfigError(f"unknown speaker {speaker!r:.60}; use human, gpt or system")
        return {"role": role, "content": message.get("value", message.get("content"))}
    if isinstance(message, Mapping) and isinstance(role := message.get("role"), str):
        # Arrow tables fill in every key that any message has.
        kept = {key: value for key, value in message.items() if value is not None or key == "content"}
        if isinstance(kept.get("content"), str | list) or (role == "assistant" and not kept.get("content")):
            return kept | {"role": _ROLES.get(plain_name(role), role)}
    raise ConfigError(f'a message needs "role" and "content", or "from" and "value", unlike {message!r:.80}')
