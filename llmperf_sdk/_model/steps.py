"""Finds a batching server's steps in the arrival times: one step's tokens reach all streams together."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import frozen

from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan

_SAME_STEP = 0.15  # of a short gap: arrivals that are closer belong together
_SPLIT_STEP = 0.5
_MOST_OVER_DECODING = 4
_MOST_SHORTENED = 5  # a run's last few gaps may be tiny because they were read late
_LONGEST_WITHOUT_GAPS = 0.003
_FEWEST_TO_JUDGE = 30


@frozen(kw_only=True, eq=False)
class Steps:
    """Arrays by step, by request and by pause. A request without output has the step -1."""

    ends: FloatArray
    streams: FloatArray
    """How many streams got their next token. First tokens, and those after a pause, are not counted."""
    rounds: FloatArray
    """Their tokens for each. It is above 1 where the writes of several steps ran together."""
    context: FloatArray
    """Their prompts and output so far, in tokens."""
    sent: FloatArray
    ended: FloatArray
    new_tokens: FloatArray
    """The part of each prompt that had to be computed, or NaN if the cache may have held some of it."""
    first: IndexArray
    last: IndexArray
    paused: IndexArray
    """The request of each pause, whose tokens before and after it came in the next two."""
    pause_from: IndexArray
    pause_to: IndexArray
    short_gap: float
    together: float
    """The share of tokens that came together with the other streams'."""
    tokens_an_arrival: float
    tokens_a_chunk: float

    def count_over(self, starts: IndexArray, stops: IndexArray) -> IndexArray:
        """Return how many of these ranges of steps, with both ends, hold each step."""
        return _count_over(len(self.ends), starts, stops)

    @property
    def seconds(self) -> FloatArray:
        """Each step's time, or NaN if no stream shows when it began."""
        has_output = self.first >= 0
        is_timed = self.count_over(self.first[has_output] + 1, self.last[has_output]) > 0
        return np.where(is_timed, np.diff(self.ends, prepend=np.nan), np.nan)

    @property
    def ends_a_prompt(self) -> BoolArray:
        ending = np.concatenate([self.first[self.first >= 0], self.pause_to])
        return np.bincount(ending, minlength=len(self.ends)) > 0

    @property
    def waiting(self) -> IndexArray:
        """How many requests had been sent or paused by each step's end, and had no token before it."""
        was_sent = not_nan(self.sent)
        starts = np.searchsorted(self.ends, self.sent[was_sent])
        gave_up = np.searchsorted(self.ends, fill_nan(self.ended[was_sent], np.inf))
        stops = np.where(self.first[was_sent] >= 0, self.first[was_sent], gave_up)
        return self.count_over(starts, stops) + self.count_over(self.pause_from + 1, self.pause_to)


class _Chunks:
    """The chunks of some whole requests. Batches of this size stay in the processor's cache."""

    def __init__(self, rows: IndexArray, moments: FloatArray, tokens: AnyArray) -> None:
        follows = np.concatenate([[False], rows[1:] == rows[:-1]])
        self.follows: BoolArray = follows
        """Which chunks are not their request's first."""
        self.openings = np.flatnonzero(~follows)
        self.closings = np.append(self.openings[1:], len(rows)) - 1
        self.rows, self.moments, self.tokens = rows[self.openings], moments, np.maximum(tokens, 1)
        self.step: AnyArray = np.empty(0, np.int32)

    @property
    def gaps(self) -> FloatArray:
        return np.diff(self.moments, prepend=self.moments[0]) * self.follows

    def rise(self, by_step: AnyArray | None = None) -> AnyArray:
        """Return how much the step, or a count by step, rose since the request's last chunk."""
        values = self.step if by_step is None else by_step[self.step]
        return np.asarray(np.diff(values, prepend=values[0]) * self.follows)

    def add_to(self, by_step: FloatArray, weights: AnyArray) -> None:
        totals = np.bincount(self.step - (least := self.step.min()), weights)
        by_step[least : least + len(totals)] += totals


def find_steps(parts: Sequence[Columns], offsets: Sequence[float]) -> Steps | None:
    """Return the steps that these records show, or None if none has output. Offsets align their clocks."""
    sent, ended = (
        np.concatenate([getattr(part, name) + offset for part, offset in zip(parts, offsets, strict=True)])
        for name in ("sent_at", "ended_at")
    )
    if not (batches := list(_batches(parts, sent))):
        return None
    short_gap = _short_gap(batches)
    ends = _bursts(batches, _SAME_STEP * short_gap)
    for chunks in batches:
        chunks.step = (np.searchsorted(ends, chunks.moments, "right") - 1).astype(np.int32)
    together = _share_together(batches, len(ends), len(sent), short_gap)
    ends = _with_splits_joined(batches, ends, short_gap)
    prompts = fill_nan(np.concatenate([part.prompt_tokens for part in parts]), 0)
    streams, made, context = np.zeros((3, len(ends)))
    decoding_steps, pauses, arrivals = _decoding_steps(batches, len(ends)), [], 0
    for chunks in batches:
        is_resumed = chunks.rise(decoding_steps) > chunks.tokens + 1
        is_next = (chunks.rise() > 0) & ~is_resumed
        lengths = np.repeat(prompts[chunks.rows] - chunks.openings, chunks.closings - chunks.openings + 1)
        chunks.add_to(streams, is_next)
        chunks.add_to(made, chunks.tokens * (chunks.follows & ~is_resumed))
        chunks.add_to(context, (lengths + np.arange(len(lengths))) * is_next)
        arrivals += int(np.count_nonzero(chunks.gaps))
        resumes = np.flatnonzero(is_resumed)
        rows = chunks.rows[np.searchsorted(chunks.closings, resumes)]
        pauses.append(np.stack([rows, chunks.step[resumes - 1], chunks.step[resumes]]))
    first, last = _spans(batches, len(sent))
    paused, pause_from, pause_to = np.concatenate(pauses, axis=1)
    return Steps(
        ends=ends,
        streams=streams,
        rounds=np.maximum(made / np.maximum(streams, 1), 1),
        context=context,
        sent=sent,
        ended=ended,
        new_tokens=np.concatenate([_new_tokens(part) for part in parts]),
        first=first,
        last=last,
        paused=paused,
        pause_from=pause_from,
        pause_to=pause_to,
        short_gap=short_gap,
        together=together,
        tokens_an_arrival=float(made.sum() / max(streams.sum(), 1)),
        tokens_a_chunk=float(made.sum() / max(arrivals, 1)),
    )


def _short_gap(batches: Sequence[_Chunks]) -> float:
    """Return a short gap between a stream's chunks, by which steps are told apart."""
    gaps = np.concatenate([chunks.gaps[:: len(batches) // 4 * 2 + 1] for chunks in batches])
    if not gaps.any():
        return _LONGEST_WITHOUT_GAPS
    short = float(np.quantile(gaps[gaps > 0], 0.25))
    # If prompts fill nearly every step, only those after the last prompt show decoding, and must stay apart.
    last_prompt = max(chunks.moments[chunks.openings].max() for chunks in batches)
    late = (chunks for chunks in batches if chunks.moments.max() > last_prompt)
    after = np.concatenate([[], *(chunks.gaps[chunks.moments > last_prompt] for chunks in late)])
    decoding = float(np.median(after[after > 0])) if after.any() else short
    return float(np.clip(_MOST_OVER_DECODING * decoding, short / _MOST_SHORTENED, short))


def _new_tokens(part: Columns) -> FloatArray:
    unreported = np.where(part.intended_cached_tokens > 0, np.nan, 0)
    return np.asarray(part.prompt_tokens - fill_nan(part.cached_tokens, unreported))


def _batches(parts: Sequence[Columns], sent: FloatArray) -> Iterator[_Chunks]:
    before = 0
    for part in parts:
        for rows, times, tokens in part.each_chunk():
            moments = times + sent[rows + before]
            if (known := np.isfinite(moments)).any():
                yield _Chunks(rows[known] + before, moments[known], tokens[known])
        before += len(part)


def _bursts(batches: Sequence[_Chunks], least_gap: float) -> FloatArray:
    """Return when each burst of arrivals began. Those of each batch are found first, and then joined."""
    spans = []
    for chunks in batches:
        ordered = np.sort(chunks.moments)
        begins = np.diff(ordered, prepend=-np.inf) > least_gap
        spans.append(np.stack([ordered[begins], ordered[np.roll(begins, -1)]]))
    starts, stops = np.sort(np.concatenate(spans, axis=1), axis=1)
    return np.asarray(starts[starts - np.concatenate([[-np.inf], stops[:-1]]) > least_gap])


def _spans(batches: Sequence[_Chunks], requests: int) -> tuple[IndexArray, IndexArray]:
    first, last = np.full((2, requests), -1)
    for chunks in batches:
        first[chunks.rows], last[chunks.rows] = chunks.step[chunks.openings], chunks.step[chunks.closings]
    return first, last


def _count_over(size: int, starts: AnyArray, stops: AnyArray) -> IndexArray:
    kept = starts <= stops
    entering, leaving = (
        np.bincount(np.minimum(at[kept], size), minlength=size + 1) for at in (starts, stops + 1)
    )
    return np.cumsum(entering - leaving)[:size]


def _decoding_steps(batches: Sequence[_Chunks], size: int) -> AnyArray:
    """Return how many steps up to each gave a stream its next token."""
    decodes = np.zeros(size, bool)
    for chunks in batches:
        decodes[chunks.step[chunks.follows]] = True
    return np.cumsum(decodes, dtype=np.int32)


def _share_together(batches: Sequence[_Chunks], size: int, requests: int, short_gap: float) -> float:
    """Return the share of gaps in which no other stream had a step of its own. Pauses are left out."""
    first, last = _spans(batches, requests)
    has_company, decoding_steps = _count_over(size, first + 1, last) > 1, _decoding_steps(batches, size)
    judged = together = 0
    for chunks in batches:
        passed = chunks.rise(decoding_steps)
        counts = chunks.follows & has_company[chunks.step] & ~((chunks.gaps > 3 * short_gap) & (passed > 2))
        judged += int(np.count_nonzero(counts))
        together += int(np.count_nonzero(counts & (passed <= 1)))
    return together / judged if judged >= _FEWEST_TO_JUDGE else 1.0


def _with_splits_joined(batches: Sequence[_Chunks], ends: FloatArray, short_gap: float) -> FloatArray:
    """Join the parts of a step whose writing was held up: they are close, and share no stream."""
    is_a_rest = np.diff(_decoding_steps(batches, len(ends)), prepend=0) > 0
    is_a_rest &= np.diff(ends, prepend=-np.inf) < _SPLIT_STEP * short_gap
    for chunks in batches:
        is_a_rest[chunks.step[chunks.rise() == 1]] = False
    joined = np.cumsum(~is_a_rest, dtype=np.int32) - 1
    for chunks in batches:
        chunks.step = joined[chunks.step]
    return ends[~is_a_rest]
