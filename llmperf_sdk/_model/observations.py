"""Reads a server's costs and limits from a probe's runs."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from attrs import evolve

from llmperf_sdk._core.results.arrays import AnyArray, IndexArray
from llmperf_sdk._core.results.columns import fill_nan, not_nan
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._model.costs import StepCosts, with_decoding_scaled
from llmperf_sdk._model.regression import fit_costs
from llmperf_sdk._model.steps import find_steps
from llmperf_sdk._model.timeline import Timeline, timeline_of

_HELD_STEPS = 4
_ROUND_ENOUGH = 0.03
_FREE_TOKENS = tuple(round(16 * 1.15**power) for power in range(26))
_WORTH_A_KNEE = 1.5
_ENOUGH_ALIKE = 4


class Crowd(NamedTuple):
    """What a server did with many requests at once."""

    streams: int
    """The most that decoded together."""
    was_held: bool
    """Some waited while the steps had no prompt to work on."""
    tokens: int
    """The most context in a step."""
    preempted_at: int | None
    """The context at which a stream was first paused."""


class Observations:
    """The runs of a probe on one timeline, as if they had followed each other. Labels tell their parts."""

    def __init__(self, runs: Sequence[RunData]) -> None:
        self._parts = parts = [run.records.columns for run in runs]
        lengths = (float(np.nanmax(part.ended_at, initial=0)) + 1 for part in parts)
        self._offsets = list(accumulate(lengths, initial=0.0))
        steps = find_steps(parts, self._offsets[:-1]) if parts else None
        self.timeline: Timeline | None = timeline_of(steps) if steps else None

    def column(self, name: str) -> AnyArray:
        return np.concatenate([getattr(part, name) for part in self._parts])

    def rows(self, label: str) -> IndexArray:
        return np.flatnonzero((self.column("label") == label) & (self.column("status") == "ok"))

    @property
    def _timeline(self) -> Timeline:
        assert self.timeline
        return self.timeline

    @cached_property
    def _new_tokens(self) -> AnyArray:
        return np.asarray(self.column("prompt_tokens") - fill_nan(self.column("cached_tokens"), 0))

    def latest_crowd(self) -> Crowd:
        """Return what happened in the last run."""
        timeline, steps = self._timeline, self._timeline.steps
        inside = steps.ends >= self._offsets[-2]
        streams, context = steps.streams * inside, steps.context * inside
        is_held = inside & (steps.waiting > 0) & ~timeline.prefills & (streams > 0)
        held_for = np.convolve(is_held, np.ones(_HELD_STEPS + 2), "same")[: len(is_held)]
        # A request that is merely on its way in is admitted before any other has left.
        has_left = np.cumsum(np.bincount(steps.last[steps.last >= 0], minlength=len(inside)) * inside) > 0
        is_late = (steps.first >= 0) & has_left[np.maximum(timeline.opening - 1, 0)]
        paused = steps.pause_from[inside[steps.pause_from]]
        return Crowd(
            streams=int(streams.max()),
            was_held=bool(held_for.max() >= _HELD_STEPS and is_late.any()),
            tokens=int(context.max()),
            preempted_at=int(context[paused].max()) if len(paused) else None,
        )

    @cached_property
    def _injections(self) -> IndexArray:
        """The prompts that arrived alone while one stream decoded, and ended before it did."""
        timeline, steps, rows = self._timeline, self._timeline.steps, self.rows("injected")
        rows = rows[steps.first[rows] >= 0]
        was_alone = steps.waiting[steps.first[rows]] == 1
        was_timed = not_nan(steps.seconds[timeline.opening[rows]] + steps.seconds[steps.first[rows]])
        return np.asarray(rows[was_alone & was_timed])

    @property
    def mixes_prefill(self) -> bool:
        steps, rows = self._timeline.steps, self._injections
        if not len(rows) or self.step_tokens:
            return True
        return bool(np.mean(steps.streams[steps.first[rows]] > 0) >= 0.5)

    @cached_property
    def step_tokens(self) -> int | None:
        """The budget of a step, if the longest injected prompts were cut into several."""
        timeline, rows = self._timeline, self._injections
        tokens, chunks = self._new_tokens[rows], timeline.steps.first[rows] - timeline.opening[rows] + 1
        is_long, estimates = tokens >= tokens.max(initial=0) / 2, []
        for row in rows[is_long & (chunks > 1)]:
            *full, rest = timeline.excess[timeline.opening[row] : timeline.steps.first[row] + 1]
            if len(full) > 1 or rest < 1.2 * full[0]:  # else the slow step before it was a stall
                estimates.append(self._new_tokens[row] / (len(full) + np.clip(rest / full[-1], 0, 1)))
        if len(estimates) <= is_long.sum() / 2 or timeline.decoding is None:
            return None
        # The last chunk's time places the budget roughly, and the numbers of chunks rule values out.
        near = _near(float(np.median(estimates)) + 1, max(_ROUND_ENOUGH, timeline.decoding.noise))
        agreeing = [int(np.sum(np.ceil(tokens / (budget - 1)) == chunks)) for budget in near]
        return _roundest([budget for budget, n in zip(near, agreeing, strict=True) if n == max(agreeing)])

    def latest_budget(self) -> int | None:
        """Return a step's budget, if the last run's burst of prompts ended in several even groups."""
        steps, rows = self._timeline.steps, self.rows("burst")
        rows = rows[steps.sent[rows] >= self._offsets[-2]]
        _, sizes = np.unique(steps.first[rows], return_counts=True)
        full = sizes[1:-1]
        if len(full) < 2 or full.mean() < 1.5 or np.ptp(full) > 1:
            return None
        tokens = float(self._new_tokens[rows].mean())
        return _roundest(_near(full.mean() * tokens, max(_ROUND_ENOUGH, 1 / full.sum())))

    def costs(self, step_tokens: int | None, *, thoroughly: bool = False) -> StepCosts | None:
        """Return the costs. Only ``thoroughly`` looks for a number of tokens that ride along for free."""
        timeline = self._timeline
        if timeline.decoding is None or not len(self.rows("lone")):
            return None
        is_quiet = (timeline.steps.waiting == 0) & not_nan(timeline.steps.seconds)
        drift, expected = (
            part[is_quiet].sum() for part in (timeline.decoding.drift, timeline.decoding.expected)
        )
        lost = (timeline.stray[is_quiet].sum() + drift) / max(expected - drift, 1e-9)  # stalls take time too
        decoding = with_decoding_scaled(timeline.decoding.costs, 1 + max(float(lost), 0))
        fits = [self._with_prefill(decoding, step_tokens, free) for free in (0, *_FREE_TOKENS * thoroughly)]
        return min(fits, key=lambda fit: fit[0] * (_WORTH_A_KNEE if fit[1].free_tokens else 1))[1]

    def _with_prefill(
        self, decoding: StepCosts, step_tokens: int | None, free: int
    ) -> tuple[float, StepCosts]:
        """Fit the times of lone prompts, and what injected ones added. Return the mean error too."""
        timeline, lone, injected = self._timeline, self.rows("lone"), self._injections
        rows, overhead, total = np.concatenate([lone, injected]), self._overhead(), np.cumsum(timeline.excess)
        added = total[timeline.steps.first[injected]] - total[timeline.opening[injected] - 1]
        seconds = np.concatenate([self.column("ttft")[lone] - overhead, added])
        is_lone = np.arange(len(rows)) < len(lone)
        is_mixed = ~is_lone & self.mixes_prefill
        tokens, whole = self._new_tokens[rows], self.column("prompt_tokens")[rows]
        room = (step_tokens or tokens.max() + 1) - is_mixed
        chunks = np.ceil(tokens / room).clip(1)
        paid = (chunks - 1) * (room - free).clip(0) + (tokens - (chunks - 1) * room - free).clip(0)
        columns = [paid, chunks * ~is_mixed, tokens * (whole - tokens / 2), chunks * is_mixed, -1.0 * is_lone]
        amounts, scale = np.column_stack(columns), np.abs(seconds) + chunks * decoding.of_streams(1)
        _, kind, alike = np.unique(
            2 * np.log2(whole).round() + is_lone, return_inverse=True, return_counts=True
        )
        worth = np.minimum(1, _ENOUGH_ALIKE / alike[kind])
        per_token, fixed, attention, mixed, sooner = costs = fit_costs(amounts, seconds, scale, worth)
        errors = np.minimum(abs(seconds - amounts @ costs) / scale, 0.5)
        return float(np.average(errors, weights=worth)), evolve(
            decoding,
            overhead=max(0.0, float(overhead - sooner)),
            per_prefill_token=float(per_token),
            per_attended_token=float(attention),
            prefill_step=float(fixed),
            mixed_step=float(mixed),
            free_tokens=free,
        )

    def _overhead(self) -> float:
        """Return the time until a request can join a step. One that finds a stream waits half a step more."""
        timeline, rows = self._timeline, self._injections
        if not len(rows) or timeline.decoding is None:
            return 0.0
        waits = timeline.steps.ends[timeline.opening[rows] - 1] - timeline.steps.sent[rows]
        low, high = np.quantile(waits, [0.1, 0.9])
        return max(0.0, float(waits.clip(low, high).mean()) - timeline.decoding.costs.of_streams(1) / 2)


def _near(estimate: float, margin: float) -> range:
    return range(max(2, math.floor(estimate * (1 - margin))), max(2, math.ceil(estimate * (1 + margin))) + 1)


def _roundest(numbers: Sequence[int]) -> int:
    """Return the one that a person would have set: a power of two, or else a round number."""
    return max(numbers, key=lambda n: (n & (n - 1) == 0, n % 100 == 0, n & -n))
