"""Gives each of a study's runs prompts that no earlier one has left in the server's cache."""

import copy
from collections.abc import Iterator
from itertools import count
from random import Random

from attrs import evolve

from llmperf_sdk._core.protocols import Context, Share, Workload, in_round, picks_its_share, requests_in_share
from llmperf_sdk._core.request import Request
from llmperf_sdk._workloads.amend import Wrapped


def fresh(workload: Workload, purpose: str, study_seed: int, used: int) -> Workload:
    """Return the workload for one run: with another seed if that gives other prompts, else past ``used``."""
    if getattr(workload, "generates_prompts", False):
        return Endless(_reseeded(workload, purpose))
    return _Continued(workload, purpose, study_seed, used)


def _derived(seed: int, purpose: str) -> int:
    return Random(f"{seed} {purpose}").getrandbits(48)


def _reseeded(workload: Workload, purpose: str) -> Workload:
    if (seed := getattr(workload, "seed", None)) is None:
        return workload
    twin = copy.copy(workload)
    if isinstance(twin, Wrapped):
        twin.inner = _reseeded(twin.inner, purpose)
    object.__setattr__(twin, "seed", _derived(seed, purpose))  # it may be frozen
    return twin


class Endless(Wrapped):
    """Starts a workload over with other prompts, if it ends before the run does."""

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        yield from requests_in_share(self.inner, evolve(context, is_trial=context.bounded))
        for purpose in map(str, count(1) if context.bounded else ()):
            again = evolve(context, seed=_derived(context.seed, purpose))
            requests = iter(requests_in_share(_reseeded(self.inner, purpose), again))
            if (first := next(requests, None)) is None:
                return
            yield first
            yield from requests


class Looped(Wrapped):
    """Replays a timeline again and again, each time with prompts that no cache has."""

    def requests(self, context: Context) -> Iterator[Request]:
        shift = 0.0
        for round_number in count():
            workload = _reseeded(self.inner, str(round_number)) if self.generates_prompts else self.inner
            seed = _derived(context.seed, str(round_number))
            first, last, end, starts = None, 0.0, 0.0, 0
            for request in workload.requests(evolve(context, seed=seed)):
                if request.at is not None:
                    first, last, starts = request.at if first is None else first, request.at, starts + 1
                    end = max(end, last, *(turn.at or 0.0 for turn in request.follow_ups))
                request = _later_by(request, shift)
                yield request if self.generates_prompts else in_round(request, context, round_number)
            if first is None or end <= first:
                return
            # The next round starts one mean gap after the last start, or else when the sessions have ended.
            shift += (last - first) * starts / (starts - 1) if last > first else end - first


def _later_by(request: Request, seconds: float) -> Request:
    later = [_later_by(turn, seconds) for turn in request.follow_ups]
    return evolve(request, at=None if request.at is None else request.at + seconds, follow_ups=later or ())


class _Continued(Wrapped):
    """Goes on through a workload from where the study's earlier runs stopped.

    The workload keeps one seed, so that it is one sequence. Each run still has its own, for the arrivals.
    """

    def __init__(self, workload: Workload, purpose: str, study_seed: int, used: int) -> None:
        super().__init__(workload)
        self._inner_seed = study_seed if self.seed is None else self.seed
        self.seed, self._used = _derived(self._inner_seed, purpose), used

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        context = evolve(context, seed=self._inner_seed)
        if not context.bounded:  # the run is the whole workload
            whole = requests_in_share(self.inner, context)
            yield from (in_round(request, context, 1) for request in whole) if self._used else whole
            return
        share, number = Share(self._used + context.share.first, context.share.step), 0
        if picks_its_share(self.inner):  # it skips at little cost
            for request in self.inner.requests(evolve(context, share=share)):
                share = Share(share.first + share.step, share.step)
                yield request
        for round_number in count():
            before = number
            for request in self.inner.requests(evolve(context, share=Share())):
                if number in share:
                    yield in_round(request, context, round_number)
                number += 1
            if number == before:
                return
