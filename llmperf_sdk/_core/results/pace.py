"""Finds a reply's time per token, from the arrivals that no buffer held back."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from llmperf_sdk._core.reply_log import ReplyLog

_FLUSH_GAP_SECONDS = 0.0003  # no model makes one stream's tokens faster
_FLUSH_TOKEN_SECONDS = 0.0005
FLUSH_SHARE = 0.05
"""A reply that arrives within this share of its time to first token may have been buffered."""
_FEWEST_REPLAYED, _REPLAY_SHARE, _REPLAY_GAP_SECONDS = 20, 0.15, 0.0015
_CATCH_UP_GAP_SECONDS, _CATCH_UP_FACTOR, _FEWEST_AFTER_CATCHING_UP = 0.0025, 3, 3
_JITTER = 0.1
TOLERANCE = 0.03
"""The share by which the evidence may leave a time per token open."""
_UNLIKE_BUNCHES = 0.25
_SAMPLE_CHUNKS = 8  # enough to tell whether chunks come in bunches


def paced(log: ReplyLog, chunk_tokens: list[int]) -> tuple[list[int], float | None]:
    """Return each chunk's tokens, with those of a held opening all in the first, and the time per token."""
    if not (timely := _first_timely_chunk(log, chunk_tokens)):
        tpot = None if _was_flushed(log, chunk_tokens) else _time_per_token(log, chunk_tokens, 0)
        return chunk_tokens, tpot
    has_enough = len(chunk_tokens) - arrival_end(log, timely) >= _FEWEST_AFTER_CATCHING_UP
    placed = [sum(chunk_tokens[:timely]), *[0] * (timely - 1), *chunk_tokens[timely:]]
    return placed, _time_per_token(log, chunk_tokens, timely) if has_enough else None


def together_within(log: ReplyLog) -> float:
    """Return the gap under which two chunks are one arrival: read at once, or flushed from a buffer."""
    return min(_FLUSH_GAP_SECONDS, (log.chunk_times[0] - (log.sent or 0.0)) / 1000)


def arrival_end(log: ReplyLog, chunk: int) -> int:
    """Return the next chunk that did not come together with this one."""
    times = log.chunk_times
    together = together_within(log) if times else 0.0
    return next((n for n in range(chunk + 1, len(times)) if times[n] - times[n - 1] > together), len(times))


def _time_per_token(log: ReplyLog, chunk_tokens: Sequence[int], since: int) -> float | None:
    """Return the span from this chunk's arrival to the last timely one, over the tokens made inside it."""
    first = arrival_end(log, since)
    late = _held_for_timer(log, first)
    if late and late - first < 1 / TOLERANCE:  # each flush may have just missed a chunk
        return None
    end = late or len(chunk_tokens)
    later = sum(chunk_tokens[first:end])
    return (log.chunk_times[end - 1] - log.chunk_times[since]) / later if later else None


def _held_for_timer(log: ReplyLog, first: int) -> int | None:
    """Return the last arrival's first chunk, if the reply had ended well before a proxy's timer passed it on.

    A timer sends like bunches at an even beat. Then a smaller last one on the same beat has waited.
    """
    times, together = log.chunk_times, together_within(log)
    sample = range(first + 1, min(len(times), first + _SAMPLE_CHUNKS))
    if 2 * sum(times[n] - times[n - 1] <= together for n in sample) <= len(sample):
        return None
    starts = [n for n in range(first, len(times)) if times[n] - times[n - 1] > together]
    *sizes, last_size = (end - start for start, end in pairwise([*starts, len(times)]))
    *gaps, last_gap = (times[n] - times[n - 1] for n in starts)
    if not sizes or last_size + 1 >= fmean(sizes) or abs(last_gap / median(gaps) - 1) > _JITTER:
        return None
    return starts[-1] if max(sizes) - min(sizes) <= max(1, _UNLIKE_BUNCHES * max(sizes)) else None


def _was_flushed(log: ReplyLog, chunk_tokens: Sequence[int]) -> bool:
    """Tell whether the whole reply may have come out of a buffer, in a few writes or in a quick replay."""
    span, wait = log.chunk_times[-1] - log.chunk_times[0], log.chunk_times[0] - (log.sent or 0.0)
    gaps = len(chunk_tokens) - 1
    if gaps >= _FEWEST_REPLAYED and span < min(_REPLAY_SHARE * wait, _REPLAY_GAP_SECONDS * gaps):
        return True
    if span >= FLUSH_SHARE * wait:
        return False
    first = arrival_end(log, 0)
    has_large_start = sum(log.chunk_chars[:first]) >= max(16, sum(log.chunk_chars) / 4)
    return has_large_start or span < sum(chunk_tokens[first:]) * _FLUSH_TOKEN_SECONDS


def _first_timely_chunk(log: ReplyLog, chunk_tokens: Sequence[int]) -> int:
    """Return 0, or if the opening was held back and then sent in quick succession, the chunk after it."""
    times, first = log.chunk_times, arrival_end(log, 0)
    slow = (n for n in range(first, len(times)) if times[n] - times[n - 1] > _CATCH_UP_GAP_SECONDS)
    timely = next(slow, 0)
    if timely < first + 2 or not (later := sum(chunk_tokens[timely:])):
        return 0
    caught_up_at = times[timely - 1]
    at_later_pace = sum(chunk_tokens[first:timely]) * (times[-1] - caught_up_at) / later
    was_quick = _CATCH_UP_FACTOR * (caught_up_at - times[0]) < at_later_pace
    had_time = at_later_pace <= (1 + _JITTER) * (caught_up_at - (log.sent or 0.0))
    return timely if was_quick and had_time else 0
