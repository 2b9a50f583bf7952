"""Builds the next turn of a conversation from all that came before it."""

from collections.abc import Sequence

from attrs import evolve

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols import Form, Request
from llmperf_sdk._protocols.request import Message


def next_turn(earlier: Request, reply: str, form: Form, tokens_so_far: int | None = None) -> Request:
    """``tokens_so_far`` is the length of the earlier prompt and its reply, which the server has just seen."""
    turn, *later = earlier.follow_ups
    prompt = messages = None
    if form == "chat" or earlier.messages or turn.messages:
        messages = [*_as_messages(earlier), {"role": "assistant", "content": reply}, *_as_messages(turn)]
    else:
        prompt = f"{_text(earlier)}{reply}\n\n{_text(turn)}"
    return evolve(
        turn,
        prompt=prompt,
        messages=messages,
        prompt_tokens=None,
        label=turn.label or earlier.label,
        intended_cached_tokens=tokens_so_far,
        follow_ups=later,
    )


def _as_messages(request: Request) -> Sequence[Message]:
    return request.messages or [{"role": "user", "content": _text(request)}]


def _text(request: Request) -> str:
    if not isinstance(request.prompt, str):
        raise ConfigError("a conversation cannot be sent as token ids")
    return request.prompt
