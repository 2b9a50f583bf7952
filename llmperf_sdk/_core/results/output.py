"""Counts a reply's output. Live runs, other tools' files and recounting all use this."""

from collections.abc import Sequence
from typing import TypedDict

from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.results.pace import paced
from llmperf_sdk._core.results.placement import (
    CountText,
    Placement,
    count_all,
    place_server_tokens,
    place_text_tokens,
    shown_texts,
)
from llmperf_sdk._core.results.record import CountedBy, RequestRecord

BLOCK_TOKENS = 1024
"""Some servers round a limit up to a multiple of this."""
_MOST_TOKENS_A_CHAR, _MOST_TOKENS_A_SECOND = 4, 10_000


class OutputCounts(TypedDict):
    """The fields of a record that depend on how its output is counted."""

    output_tokens: int | None
    output_counted_by: CountedBy | None
    reasoning_tokens: int | None
    chunk_tokens: Sequence[int]
    tpot: float | None


def text_counter(tokenizer: Tokenizer | None) -> CountText:
    return lambda text: None if tokenizer is None else len(tokenizer.encode(text))


def count_output(
    log: ReplyLog, count: CountText, *, ok: bool, limit: int | None = None, other_vocabulary: bool = False
) -> OutputCounts:
    """Count the output by the server's word, or else by its text, and place the tokens in the chunks."""
    tokens = by_server = server_output_tokens(log, limit)
    if tokens is None and (ok or log.chunk_times):
        tokens = count_all(shown_texts(log), count)
    if tokens is None or not log.chunk_times:
        placement = Placement([], False)
    elif by_server is None:
        placement = place_text_tokens(log, tokens, count, limit=limit)
        tokens = sum(placement.chunk_tokens)
    else:
        placement = place_server_tokens(log, tokens, count, other_vocabulary=other_vocabulary)
    reasoning_tokens = within(log.usage.get("reasoning_tokens"), tokens)
    if not reasoning_tokens and any(log.reasoning):
        reasoning_tokens = count("".join(log.reasoning))
    has_tpot = ok and log.streamed and placement.is_sure
    chunk_tokens, tpot = paced(log, placement.chunk_tokens) if has_tpot else (placement.chunk_tokens, None)
    return {
        "output_tokens": tokens,
        "output_counted_by": counted_by(by_server, tokens),
        "reasoning_tokens": reasoning_tokens,
        "chunk_tokens": chunk_tokens,
        "tpot": tpot,
    }


def within(part: int | None, whole: int | None) -> int | None:
    """Return a count that is part of another, or None if it is larger, and so cannot be true."""
    return None if part is not None and whole is not None and part > whole else part


def server_output_tokens(log: ReplyLog, limit: int | None) -> int | None:
    """Return the server's count of the output, if it can be true. A zero beside output is a placeholder."""
    tokens = log.usage.get("output_tokens")
    return None if (tokens == 0 and log.chunk_times) or has_impossible_count(log, limit) else tokens


def has_impossible_count(log: ReplyLog, limit: int | None) -> bool:
    """Tell whether the limit, the text and the time all leave no room for the server's count."""
    tokens = log.usage.get("output_tokens", 0)
    if limit is None or tokens <= limit + BLOCK_TOKENS + log.usage.get("reasoning_tokens", 0):
        return False
    unshown = tokens - _MOST_TOKENS_A_CHAR * sum(log.chunk_chars)
    return unshown > _MOST_TOKENS_A_SECOND * ((log.ended or log.began) - log.began)


def counted_by(by_server: int | None, tokens: int | None) -> CountedBy | None:
    if tokens is None:
        return None
    return "tokenizer" if by_server is None else "server"


def log_of(record: RequestRecord) -> ReplyLog:
    """Return what a record kept of its reply, without the server's counts."""
    log = ReplyLog(Clock(now=lambda: 0.0))
    log.text, log.reasoning = [record.text or ""], [record.reasoning or ""]
    log.tool_calls = {n: ([call.name], [call.arguments]) for n, call in enumerate(record.tool_calls)}
    log.finish_reason, log.chunk_times = record.finish_reason, list(record.chunk_times)
    if any(record.chunk_chars) and len(record.chunk_chars) == len(record.chunk_times):
        log.chunk_chars = list(record.chunk_chars)
    else:
        log.chunk_chars = [0] * len(record.chunk_times)
    return log
