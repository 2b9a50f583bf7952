"""Reads the replies of /generate and /generate_stream."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec

import llmperf_sdk as lp

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
REASONS = {"eos_token": "stop", "stop_sequence": "stop"}


class Token(msgspec.Struct, gc=False):
    text: str
    id: int | None = None
    logprob: float | None = None
    special: bool | None = None


class Details(msgspec.Struct):
    finish_reason: str
    generated_tokens: Count
    input_length: Count | None = None
    prefill: list[Token] | None = None
    tokens: list[Token] | None = None


class _Event(msgspec.Struct, gc=False):
    index: Count | None = None
    token: Token | None = None
    generated_text: str | None = None
    details: Details | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


def read_event(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> bool:
    event = _decode(data)
    if event.error is not None:
        reply.fail(error_message(event.error))
        return True
    if (token := event.token) is None:
        raise ValueError("an event has no token")
    reply.text("" if token.special else token.text)
    reply.usage(output_tokens=event.index)
    if reply.request.token_detail:
        _report_token(token, reply)
    if ended := event.generated_text is not None:
        _finish(event.details, reply)
    return ended


def read_body(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
    body = _decode(data)
    if body.error is not None:
        return reply.fail(error_message(body.error))
    if body.generated_text is None:
        raise ValueError("the reply has no generated_text")
    reply.text(body.generated_text)
    if body.details and reply.request.token_detail:
        for token in body.details.prefill or ():
            _report_token(token, reply, in_prompt=True)
        for token in body.details.tokens or ():
            _report_token(token, reply)
    _finish(body.details, reply)


def read_headers(headers: Mapping[str, str], reply: lp.Reply) -> None:
    """Report the queue time, total time and prompt tokens from the headers.

    Two are skipped: x-inference-time adds prefill to decode, and x-compute-time has changed its unit.
    """
    queue, total = _integer(headers.get("x-queue-time", "")), _integer(headers.get("x-total-time", ""))
    reply.timings(queue=_seconds(queue), total=_seconds(total))
    reply.usage(prompt_tokens=_integer(headers.get("x-prompt-tokens", "")))


def _integer(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _report_token(token: Token, reply: lp.Reply, *, in_prompt: bool = False) -> None:
    reply.token(
        id=token.id, text=token.text, logprob=token.logprob, special=token.special, in_prompt=in_prompt
    )


def _finish(details: Details | None, reply: lp.Reply) -> None:
    if details is None:
        return reply.finish()
    reason = REASONS.get(details.finish_reason, details.finish_reason)
    reply.finish(reason, prompt_tokens=details.input_length, output_tokens=details.generated_tokens)
