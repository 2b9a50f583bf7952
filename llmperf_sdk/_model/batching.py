"""Continuous batching as arithmetic, with no clock and no I/O.

A step gives each decoding stream a token, and spends the rest of its budget on prompts, in order of arrival.
A prompt that is finished gives its first token. When the KV cache is full, the newest request is put back,
and later computes all that it had again. A step starts when the last one was due to end, so a late timer
delays no later token.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from attrs import Factory, define

from llmperf_sdk._model.costs import Limits, StepCosts


@define
class Spell:
    """A time in the batch: it opens with a token at ``at``, and then has one from each of its ticks."""

    at: float
    first_tick: int
    end_tick: int


@define(eq=False)
class Job:
    prompt_tokens: int
    output_tokens: int
    arrived: float
    find_cached: Callable[[], int] = lambda: 0
    cached_tokens: int = 0
    began: float | None = None
    """When the first step on its prompt started."""
    spells: list[Spell] = Factory(list)
    earlier_tokens: int = 0
    """The output of the spells that have ended."""
    computed: int = 0

    @property
    def length(self) -> int:
        """What it must have computed to go on."""
        return self.prompt_tokens + self.earlier_tokens


class Step(NamedTuple):
    start: float
    end: float
    streams: int
    decode_seconds: float
    """The part of it that decoding alone would take."""
    noise: float = 1.0
    """The factor by which chance stretched it."""


class Batcher:
    """Runs the jobs in ``waiting``. A step with no change of the batch takes the same work at any size."""

    def __init__(self, costs: StepCosts, limits: Limits, noise: Callable[[], float] | None = None) -> None:
        self.costs, self.limits, self._noise = costs, limits, noise
        self._of_streams = cache(costs.of_streams)
        self._budget, self._room = limits.step_tokens or math.inf, limits.kv_tokens or math.inf
        self._seats = min(limits.max_batch or math.inf, self._budget)
        self.waiting = deque[Job]()
        self.prefilling: list[Job] = []
        self.decoding: dict[Job, None] = {}
        self.ticks = 0
        """The steps so far that decoded."""
        self.preemptions = 0
        self._ending = defaultdict[int, list[Job]](list)
        self._context = self._reserved = 0
        self._step = Step(0.0, 0.0, 0, 0.0)

    @property
    def running(self) -> int:
        return len(self.prefilling) + len(self.decoding)

    @property
    def held_tokens(self) -> int:
        """The part of the KV cache that the next step needs."""
        if self.limits.reserves_output:
            return self._reserved
        return self._context + len(self.decoding) + sum(job.length + 1 for job in self.prefilling)

    @property
    def next_start(self) -> float:
        if self.decoding or self.prefilling:
            return self._step.end
        return (
            max(self._step.end, self.waiting[0].arrived + self.costs.overhead) if self.waiting else math.inf
        )

    def generated(self, job: Job) -> int:
        return job.earlier_tokens + (
            1 + self.ticks - job.spells[-1].first_tick if job in self.decoding else 0
        )

    def begin_step(self) -> Step:
        start, costs = self.next_start, self.costs
        while self._room < math.inf and self.held_tokens > self._room and self.running > 1:
            self._preempt()
        streams = len(self.decoding)
        prefill = self._prefill(start) if self.waiting or self.prefilling else None
        if prefill is not None and not self.limits.mixes_prefill:
            streams = 0
        decode = self._of_streams(streams) + costs.per_context_token * self._context if streams else 0.0
        extra = 0.0 if prefill is None else prefill[0] + costs.of_any_prefill(prefill[1], streams)
        factor = self._noise() if self._noise else 1.0
        self._step = Step(start, start + (decode + extra) * factor, streams, decode * factor, factor)
        return self._step

    def end_step(self) -> list[Job]:
        """Give out the step's tokens, and return the jobs that have finished."""
        finished = []
        if self._step.streams:
            self.ticks += 1
            self._context += len(self.decoding)
        while self.prefilling and self.prefilling[0].computed == self.prefilling[0].length:
            job = self.prefilling.pop(0)
            last_tick = self.ticks + job.output_tokens - job.earlier_tokens - 1
            job.spells.append(Spell(self._step.end, self.ticks, last_tick))
            self.decoding[job] = None
            self._ending[last_tick].append(job)
            self._context += job.length + 1
        for job in self._ending.pop(self.ticks, ()):
            if job in self.decoding and job.spells[-1].end_tick == self.ticks:  # else it has been put back
                self._leave(job)
                finished.append(job)
        return finished

    def cancel(self, job: Job) -> None:
        if job in self.decoding or job in self.prefilling:
            self._leave(job)
        elif job in self.waiting:
            self.waiting.remove(job)

    def _prefill(self, start: float) -> tuple[float, int] | None:
        """Spend the step's budget on prompts, and return their time and tokens, or None if none is ready."""
        budget = self._budget - len(self.decoding) * self.limits.mixes_prefill
        index, seconds, spent = 0, 0.0, 0
        while spent < budget and (index < len(self.prefilling) or self._admit(start)):
            job, index = self.prefilling[index], index + 1
            tokens = int(min(job.length - job.computed, budget - spent))
            seconds += self.costs.of_prefill(tokens, job.computed)
            job.computed += tokens
            spent += tokens
        return (seconds, spent) if spent else None

    def _admit(self, start: float) -> bool:
        if not self.waiting or self.running >= self._seats:
            return False
        job = self.waiting[0]
        whole = job.prompt_tokens + job.output_tokens
        needed = whole if self.limits.reserves_output else job.length + 1
        if job.arrived + self.costs.overhead > start:
            return False
        if self._room < math.inf and self.running and self.held_tokens + needed > self._room:
            return False
        if job.began is None:
            job.began = start
            job.computed = job.cached_tokens = job.find_cached()
        self.prefilling.append(self.waiting.popleft())
        self._reserved += whole
        return True

    def _preempt(self) -> None:
        job = self.prefilling[-1] if self.prefilling else next(reversed(self.decoding))
        self._leave(job)
        job.computed = 0
        self.waiting.appendleft(job)
        self.preemptions += 1

    def _leave(self, job: Job) -> None:
        self._reserved -= job.prompt_tokens + job.output_tokens
        if job not in self.decoding:
            return self.prefilling.remove(job)
        job.earlier_tokens, job.spells[-1].end_tick = self.generated(job), self.ticks
        self._context -= job.length
        del self.decoding[job]
