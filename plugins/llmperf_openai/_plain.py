"""Reads many chat or completions events at once, as far as they hold only text and a running count.

Every field that ``_events`` would act on is typed None here, so that decoding stops at an event that has one.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

import msgspec

import llmperf_sdk as lp
from llmperf_sdk.http import PlainEvents

_Count = Annotated[int, msgspec.Meta(ge=1, lt=2**32)]


class _Delta(msgspec.Struct, gc=False, frozen=True):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: None = None
    reasoning_details: None = None
    tool_calls: None = None
    function_call: None = None


class _Choice(msgspec.Struct, gc=False):
    index: Literal[0] | None = None
    delta: _Delta = _Delta()
    text: str | None = None
    message: None = None
    finish_reason: None = None
    error: None = None


class _Usage(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    prompt_tokens: _Count
    completion_tokens: _Count
    total_tokens: int = 0
    prompt_tokens_details: None = None
    completion_tokens_details: None = None


class _Event(msgspec.Struct, gc=False):
    choices: tuple[_Choice]
    id: str | int | None = None
    object: Literal["chat.completion.chunk", "text_completion"] | None = None
    usage: _Usage | None = None
    x_groq: None = None
    time_info: None = None
    error: None = None
    timings: None = None
    metrics: None = None


_decode = msgspec.json.Decoder(_Event).decode


def read(events: Sequence[bytes], reply: lp.Reply) -> PlainEvents | None:
    decoded: list[_Event] = []
    with suppress(ValueError):
        decoded.extend(map(_decode, events))
    if not decoded or reply.request.token_detail:
        return None
    opening, first_usage = decoded[0].choices[0].delta, decoded[0].usage
    is_reasoning = bool(opening.reasoning or opening.reasoning_content)
    prompt_tokens, lacks_id = first_usage.prompt_tokens if first_usage else None, reply.response_id is None
    texts, totals = [], []
    for event in decoded:
        choice, usage = event.choices[0], event.usage
        delta = choice.delta
        text, other = delta.content or choice.text, delta.reasoning or delta.reasoning_content
        if is_reasoning:
            text, other = other, text
        if other or not text or (lacks_id and event.id):
            break
        if usage is not None and usage.prompt_tokens == prompt_tokens:
            if usage.total_tokens > usage.prompt_tokens + usage.completion_tokens:
                break
            totals.append(usage.completion_tokens)
        elif usage is not first_usage:
            break
        texts.append(text)
    return PlainEvents(texts, is_reasoning, totals, prompt_tokens)
