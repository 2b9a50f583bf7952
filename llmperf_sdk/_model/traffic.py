"""Plays a load against the model in virtual time, by the rules that the engine follows in real time."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count, islice
from typing import Protocol

from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.schedule import Arrivals, ClosedStage
from llmperf_sdk._core.stagger import LOOK_AHEAD, ROUNDS, ReplySoFar, Stagger

_ROUNDING = 1e-9


class Due:
    """A request that has been given its number."""

    __slots__ = ("at", "in_ramp", "number", "stage")

    def __init__(self, number: int, at: float | None, in_ramp: bool, stage: int | None) -> None:
        self.number, self.at, self.in_ramp, self.stage = number, at, in_ramp, stage


class Sender(Protocol):
    def send(self, due: Due, request: Request, on_end: Callable[[], None]) -> None:
        """Send a request and its later turns, and call ``on_end`` after the last."""

    def drop(self, due: Due, request: Request) -> None: ...

    def replies(self) -> tuple[ReplySoFar | None, ReplySoFar | None]:
        """Return the oldest reply in flight, and the last to end."""


class Traffic:
    sender: Sender

    def __init__(self, plan: RunPlan, requests: Iterator[Request], seed: int) -> None:
        self._plan, self._requests, self._arrivals = plan, requests, Arrivals(seed)
        self.now, self.window_start, self.deadline = 0.0, math.inf, math.inf
        self.reached_deadline = self.ran_out = False
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order, self._issued = count(), 0
        self._waiting = deque[tuple[Due, Request]]()
        self._streams, self._most_streams, self._is_closed = 0, 0.0, False
        self._ramping_to = 0
        self._on_measuring: Callable[[], object] | None = None
        self._stage_starts = [
            sum(stage.seconds for stage in plan.stages[:n]) for n in range(len(plan.stages))
        ]
        self._follow(self._replay(plan.load) if isinstance(plan.load, Replay) else self._schedule())

    def at(self, moment: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (moment, next(self._order), action))

    def act_until(self, horizon: Callable[[], float]) -> None:
        """Do all that is due by a moment, which may move nearer meanwhile."""
        events = self._events
        while events and events[0][0] <= horizon():
            self.now, _, action = heapq.heappop(events)
            action()

    def finish(self) -> None:
        for due, request in self._waiting:
            self.sender.drop(due, request)

    def claim(self, moment: float, *, is_timed: bool) -> Due | None:
        """Return a new request that is due at this moment, or None if sending has stopped by then."""
        if self._is_over(moment):
            return None
        number, self._issued = self._issued, self._issued + 1
        in_ramp, stage = bool(self._ramping_to), None
        if in_ramp and (self._issued >= 2 * self._ramping_to or self._most_streams == self._ramping_to):
            self._ramping_to, level = 0, self._ramping_to
            self.at(self.now, partial(self._keep_busy, level))
        if number >= self._plan.warmup and not self._ramping_to:
            since = moment - self._measure_from(moment) + _ROUNDING
            stage = max(1, sum(start <= since for start in self._stage_starts)) if self._plan.staged else None
        return Due(number, moment if is_timed else None, in_ramp, stage)

    def _is_over(self, moment: float) -> bool:
        if self._issued == self._plan.limit or self.ran_out:
            return True
        self.reached_deadline |= moment >= self.deadline - _ROUNDING
        return moment >= self.deadline - _ROUNDING

    def _measure_from(self, moment: float) -> float:
        if self.window_start == math.inf:
            self.window_start = max(moment, self._plan.ramp)
            self.deadline = self.window_start + self._plan.seconds
            if self._on_measuring:
                self.at(self.now, self._on_measuring)
        return self.window_start

    def _follow(self, schedule: Iterator[float | None]) -> None:
        """Go on with a schedule at each moment that it yields. None waits for the measuring to begin."""

        def go_on() -> None:
            if (moment := next(schedule, math.inf)) is None:
                self._on_measuring = go_on
            elif moment < math.inf and not self._is_over(moment):
                self.at(max(moment, self.now), go_on)

        self.at(0.0, go_on)

    def _schedule(self) -> Iterator[float | None]:
        plan, first = self._plan, self._plan.stages[0]
        if isinstance(first, ClosedStage):
            yield from self._start_streams(first)
            if self.window_start == math.inf:
                yield None
        else:
            self._keep_to_timetable(first.shape.max_concurrency)
            offsets = self._arrivals.lead_in(first)
            for _ in range(plan.warmup):
                yield from self._arrive_at(next(offsets))
            self._measure_from(next(offsets))
        for start, stage in zip(self._stage_starts, plan.stages, strict=True):
            if isinstance(stage, ClosedStage):
                for offset, streams in stage.levels:
                    yield self.window_start + start + offset
                    self._keep_busy(streams)
            else:
                yield self.window_start + start
                self._keep_to_timetable(stage.shape.max_concurrency)
                for offset in self._arrivals.within(stage):
                    yield from self._arrive_at(self.window_start + start + offset)
        self.at(self.deadline, partial(self._is_over, self.deadline))

    def _start_streams(self, stage: ClosedStage) -> Iterator[float]:
        plan, streams = self._plan, stage.levels[0][1]
        for number in range(streams if plan.ramp else 0):
            yield plan.ramp * number / streams
            self._keep_busy(number + 1)
        if stage.is_staggered and streams > 1 and (plan.limit or math.inf) >= ROUNDS * streams:
            self._ramping_to = 0 if plan.staged else streams
            longest = min(plan.seconds, stage.seconds / len(stage.levels) / ROUNDS)
            upcoming = list(islice(self._requests, LOOK_AHEAD))
            self._requests = chain(upcoming, self._requests)
            stagger = Stagger(1, streams, self.now, upcoming)
            spare_requests = math.inf if plan.staged else streams
            while self._most_streams < streams:
                spent = max(self.now / longest, (self._issued - self._streams) / spare_requests)
                self._keep_busy(stagger.level_at(self.now, *self.sender.replies(), spent=spent))
                yield stagger.next_look
        self._keep_busy(streams)

    def _replay(self, load: Replay) -> Iterator[float]:
        self._keep_to_timetable(load.max_concurrency)
        first_at = None
        for request in self._requests:
            if request.at is None and first_at is None and self._issued < self._plan.warmup:
                self._issued += 1  # a warm-up before the trace begins leaves no mark on the model
                continue
            if request.at is None:
                raise ConfigError("Replay needs requests that have a time (`at`), as those of a Trace do")
            first_at = request.at if first_at is None else first_at
            yield from self._arrive_at((request.at - first_at) / load.speed, request)

    def _arrive_at(self, moment: float, request: Request | None = None) -> Iterator[float]:
        yield moment
        if (request := request or self._next_request()) and (due := self.claim(moment, is_timed=True)):
            self._waiting.append((due, request))
            self._fill_streams()

    def _next_request(self) -> Request | None:
        request = None if self._is_over(self.now) else next(self._requests, None)
        self.ran_out |= request is None and not self._is_over(self.now)
        return request

    def _keep_busy(self, streams: int) -> None:
        self._is_closed, self._most_streams = True, streams
        self._fill_streams()

    def _keep_to_timetable(self, max_concurrency: int | None) -> None:
        self._is_closed, self._most_streams = False, max_concurrency or math.inf
        self._fill_streams()

    def _fill_streams(self) -> None:
        while self._streams < self._most_streams and (work := self._next_work()):
            self._streams += 1
            self.sender.send(*work, self._free_stream)

    def _next_work(self) -> tuple[Due, Request] | None:
        if self._waiting:
            self.reached_deadline |= self.now > self.deadline
            return self._waiting.popleft() if self.now <= self.deadline else None
        request = self._next_request() if self._is_closed else None
        due = self.claim(self.now, is_timed=False) if request else None
        return (due, request) if due and request else None

    def _free_stream(self) -> None:
        self._streams -= 1
        self._fill_streams()
