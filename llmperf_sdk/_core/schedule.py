"""Lays a load out as stages and due times. It is arithmetic alone: nothing here waits."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, takewhile
from random import Random

from attrs import evolve, frozen

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.loads import Concurrency, Load, Ramp, Rate, Replay, Stages

_ROUNDING = 1e-9


@frozen
class ClosedStage:
    seconds: float
    levels: tuple[tuple[float, int], ...]
    """Seconds into the stage, and the number of streams from then on."""
    is_staggered: bool
    """Whether the streams that it adds at its start join one by one."""

    def describe(self) -> dict[str, object]:
        first, last = self.levels[0][1], self.levels[-1][1]
        return {"seconds": self.seconds, "concurrency": first, **({"to": last} if last != first else {})}


@frozen
class OpenStage:
    seconds: float
    shape: Rate
    first_rate: float
    last_rate: float

    def describe(self) -> dict[str, object]:
        ramp = {"to": self.last_rate} if self.last_rate != self.first_rate else {}
        return {"seconds": self.seconds, **self.shape.describe(), "rate": self.first_rate, **ramp}


Stage = ClosedStage | OpenStage


def stages_of(load: Load) -> list[Stage]:
    """Return a load's stages. A steady load is one with no end, and a replay has none."""
    if isinstance(load, Replay):
        return []
    if isinstance(load, Concurrency | Rate):
        return [_steady(load, math.inf)]
    parts = load.parts if isinstance(load, Stages) else [load]
    return [stage for part in parts for stage in (_cut(part) if isinstance(part, Ramp) else [_steady(*part)])]


def describe_load(load: Load) -> dict[str, object]:
    stages = {"stages": [s.describe() for s in stages_of(load)]} if isinstance(load, Ramp | Stages) else {}
    return describe(load) | stages


def _steady(load: Concurrency | Rate, seconds: float) -> Stage:
    if isinstance(load, Concurrency):
        return ClosedStage(seconds, ((0.0, load.streams),), is_staggered=load.ramp is None)
    return OpenStage(seconds, load, load.per_second, load.per_second)


def _cut(ramp: Ramp) -> Iterator[Stage]:
    first, last, seconds = ramp.first, ramp.last, ramp.duration / ramp.stages
    if isinstance(first, Rate) and isinstance(last, Rate):
        rise = (last.per_second - first.per_second) / ramp.stages
        rates = (first.per_second + rise * edge for edge in range(ramp.stages + 1))
        yield from (OpenStage(seconds, first, *ends) for ends in pairwise(rates))
    elif isinstance(first, Concurrency) and isinstance(last, Concurrency):
        step = 1 if last.streams > first.streams else -1
        counts = range(first.streams, last.streams + step, step)  # each holds for an equal time
        for stage in range(ramp.stages):
            held = range(stage * len(counts) // ramp.stages, -(-(stage + 1) * len(counts) // ramp.stages))
            starts = (max(0.0, ramp.duration * level / len(counts) - stage * seconds) for level in held)
            levels = tuple(zip(starts, (counts[level] for level in held), strict=True))
            yield ClosedStage(seconds, levels, is_staggered=first.ramp is None)


class Arrivals:
    """Draws due times, stage after stage, from its own generator, so that the load leaves the prompts alone.

    Gaps are drawn for a rate of one and then stretched, so a gap can span a change of rate.
    """

    def __init__(self, seed: int) -> None:
        self._random = Random(f"arrivals {seed}")
        self._next = 0.0
        """The next arrival, in expected requests from the start of the current stage."""

    def within(self, stage: OpenStage) -> Iterator[float]:
        """Yield arrivals, in seconds into the stage. One at which the caller stops opens the next stage."""
        expected = stage.seconds * (stage.first_rate + stage.last_rate) / 2
        slope = (stage.last_rate - stage.first_rate) / stage.seconds
        position, self._next = self._next, 0.0
        while position < expected - _ROUNDING:
            rate_then = math.sqrt(stage.first_rate**2 + 2 * slope * position) if slope else stage.first_rate
            yield 2 * position / (stage.first_rate + rate_then)
            position += self._gap(stage.shape)
        self._next = max(0.0, position - expected)

    def lead_in(self, first: OpenStage) -> Iterator[float]:
        """Yield arrivals for the warm-up, at the first stage's opening rate and without end."""
        return self.within(evolve(first, seconds=math.inf, last_rate=first.first_rate))

    def _gap(self, shape: Rate) -> float:
        if shape.cv:
            return self._random.gammavariate(shape.cv**-2, shape.cv**2)
        return 1.0 if shape.arrivals == "constant" else self._random.expovariate(1)


def timetable(
    stages: Sequence[OpenStage], seed: int, warmup: int, seconds: float, until: float
) -> Iterator[float]:
    """Yield every due time of a run, for ``seconds`` after its warm-up, and none past ``until``."""
    arrivals = Arrivals(seed)
    *lead_in, begin = islice(arrivals.lead_in(stages[0]), warmup + 1)
    yield from (due for due in lead_in if due < until)
    end = min(begin + seconds, until) - _ROUNDING
    for stage in stages:
        yield from takewhile(lambda due: due < end, (begin + offset for offset in arrivals.within(stage)))
        begin += stage.seconds
