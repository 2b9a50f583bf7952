"""Cuts a recorded conversation into what to send."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import define

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols.request import Message

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation"), "tool"),
    "system": "system",
}
_INSTRUCTIONS = ("system", "developer")


@define
class Turn:
    messages: list[Message]
    reply: str | None = None
    """What the recorded model answered."""


def turns_of(recorded: Sequence[Any], *, multi_turn: bool, verbatim: bool) -> list[Turn]:
    """Empty if no user speaks. ``verbatim`` says that the messages are a request, with no reply in them."""
    messages = [_message(message) for message in recorded]
    if not any(map(_asks, messages)):
        return []
    if multi_turn:
        return _split(messages)
    if "role" not in recorded[0]:
        return _split(messages)[:1]
    reply = None
    while not verbatim and messages[-1]["role"] == "assistant":
        reply = _text(messages.pop())
    return [Turn(messages, reply)]


def _split(messages: list[Message]) -> list[Turn]:
    turns: list[Turn] = []
    waiting: list[Message] = []
    for message in messages:
        if message["role"] in _INSTRUCTIONS:
            waiting.append(message)
        elif _asks(message):
            turns.append(Turn([*waiting, message]))
            waiting = []
        elif message["role"] == "assistant" and turns and not turns[-1].reply:
            turns[-1].reply = _text(message)
    return turns


def _asks(message: Message) -> bool:
    content = message.get("content")
    return message["role"] == "user" and bool(content.strip() if isinstance(content, str) else content)


def _text(message: Message) -> str | None:
    return content if isinstance(content := message.get("content"), str) else None


def _message(message: object) -> Message:
    if isinstance(message, Mapping) and isinstance(role := message.get("role"), str):
        # Arrow tables fill in every key that any message has.
        kept = {key: value for key, value in message.items() if value is not None or key == "content"}
        if isinstance(kept.get("content"), str | list) or (role == "assistant" and not kept.get("content")):
            return kept | {"role": _ROLES.get(role.lower(), role)}
    elif isinstance(message, Mapping) and "from" in message and isinstance(message.get("value"), str):
        if (speaker := str(message["from"]).lower()) not in _ROLES:
            raise ConfigError(f"unknown speaker {message['from']!r:.60}; use human, gpt or system")
        return {"role": _ROLES[speaker], "content": message["value"]}
    raise ConfigError(f'a message needs "role" and "content", or "from" and "value", unlike {message!r:.80}')
