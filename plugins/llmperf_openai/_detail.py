"""Reads token ids and logprobs from chat and completions.

It decodes each event a second time, so that only requests with ``token_detail`` bear the cost.
"""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

import llmperf_sdk as lp

_T = TypeVar("_T")
_NO_LOGPROB = -9999.0  # OpenAI's and vLLM's stand-in for one that is unknown or infinite


class Entry(msgspec.Struct, gc=False):
    id: int | None = None
    token: str | None = None
    logprob: float | None = None


class _Logprobs(msgspec.Struct, gc=False):
    content: list[Entry] | None = None
    refusal: list[Entry] | None = None
    tokens: list[str | None] | None = None
    token_logprobs: list[float | None] | None = None
    token_ids: list[int] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    logprobs: _Logprobs | float | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    prompt_token_ids: list[int] | None = None


_decode = msgspec.json.Decoder(_Event).decode


def read(data: bytes, reply: lp.Reply) -> None:
    event = _decode(data)
    choice = next((choice for choice in event.choices or () if not choice.index), _Choice())
    for token_id in event.prompt_token_ids or choice.prompt_token_ids or ():
        reply.token(id=token_id, in_prompt=True)
    given = choice.logprobs if isinstance(choice.logprobs, _Logprobs) else _Logprobs()
    ids, entries = choice.token_ids or given.token_ids, given.content or given.refusal
    texts = [entry.token for entry in entries] if entries else given.tokens
    logprobs = [entry.logprob for entry in entries] if entries else given.token_logprobs
    count = len(texts or logprobs or ids or ())
    all_ids = _column(ids or [entry.id for entry in entries or ()], count)
    for id, text, logprob in zip(all_ids, _column(texts, count), _column(logprobs, count), strict=True):
        report(Entry(id, text, logprob), reply)


def report(entry: Entry, reply: lp.Reply) -> None:
    logprob = None if entry.logprob == _NO_LOGPROB else entry.logprob
    reply.token(id=entry.id, text=entry.token, logprob=logprob)


def _column(values: Sequence[_T] | None, count: int) -> Sequence[_T | None]:
    """Return one value for each token. All are None if the list's length does not match the tokens."""
    return values if values and len(values) == count else [None] * count
