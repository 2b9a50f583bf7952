"""Sends requests, and decides when sending stops.

Streams are tasks that send one request after another. In a closed loop each makes its own next job. Under a
timetable, jobs are queued as they fall due, and a stream is woken or started for each while the limit
allows. A stream sees a conversation through all its turns.
"""

import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import closing
from itertools import accumulate

import anyio
import anyio.lowlevel

from llmperf_sdk._engine.attempt import attempt, retry
from llmperf_sdk._engine.feeder import Feeder, Planned
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.refusals import Refusals
from llmperf_sdk._engine.timeouts import Limit, Timeouts
from llmperf_sdk._engine.transcribe import Job
from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Backend
from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk._protocols.reply import Transcript

# A request due just before the deadline still leaves, although the loop reaches it just after.
_GRACE = 0.05
_ROUNDING = 1e-9


class Dispatcher:
    def __init__(self, backend: Backend, feeder: Feeder, options: Options, start: float | None) -> None:
        self._backend = backend
        self._feeder = feeder
        self._options = options
        self._first, self._step = options.stride
        self._refusals = Refusals()
        self._stage_starts = [*accumulate((s.seconds for s in options.stages[:-1]), initial=0.0)]
        self._pacing = anyio.CancelScope()
        self._stopped = anyio.Event()
        self._waiting: deque[tuple[Job, Planned | None]] = deque()
        self._idle: dict[anyio.Event, None] = {}
        self._closed_loop = self._paced = False
        self._limit = 0.0
        self._streams = self._conversations = 0
        self.clock = Clock()
        self._timeouts = Timeouts(self.clock, options.timeout)
        self.start = self.clock.now() if start is None else start
        self.measuring = anyio.Event()
        self.origin = self.deadline = math.inf
        """When the measured part begins and ends. Both are known once ``measuring`` is set."""
        self.reached_deadline = False
        self.gave_up: str | None = None
        self.issued = self.in_flight = 0
        self.finished: deque[Job] = deque()
        self.outcomes = Counter[str]()

    async def run(self, pace: Callable[[], Awaitable[None]]) -> None:
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self.clock.keep_beating)
                background.start_soon(self._timeouts.enforce)
                async with anyio.create_task_group() as self._tasks:
                    with self._pacing:
                        await pace()
                    self._paced = True
                    for call in self._idle:
                        call.set()
                background.cancel_scope.cancel()
        finally:
            for job, planned in self._waiting:
                self._drop(job, planned)

    @property
    def elapsed(self) -> float:
        """To within a heartbeat, and safe to read from any thread."""
        return max(0.0, self.clock.last_beat - self.start)

    def keep_busy(self, streams: int) -> None:
        self._closed_loop, self._limit = True, self._options.own(streams)
        self._add_streams(streams)

    def follow_timetable(self, max_concurrency: int | None) -> None:
        self._closed_loop = False
        self._limit = self._options.own(max_concurrency) if max_concurrency else math.inf
        self._add_streams(len(self._waiting))

    def measure_from(self, moment: float) -> float:
        """The first call counts."""
        if self.origin == math.inf:
            self.origin = max(moment, self.start + self._options.ramp)
            self.deadline = self.origin + self._options.seconds
            self.measuring.set()
        return self.origin

    async def wait_until(self, moment: float) -> None:
        """For the pacer, which is cancelled instead if sending stops first."""
        await self.clock.wake_at(min(moment, self.deadline))
        if self._is_over(moment):
            self._pacing.cancel()
            await anyio.lowlevel.checkpoint()

    async def fall_due(self, due: float, planned: Planned | None = None) -> None:
        if job := self._claim(due):
            job.due = due
            self._waiting.append((job, planned))
            self._add_streams(1)
        await self.clock.share_loop()

    async def next_request(self) -> Planned | None:
        """None when there will be no more. Time spent waiting here shows as load not reached."""
        give_up_at = self.clock.now() + self._options.timeout
        while not (planned := self._feeder.take()):
            now = self.clock.now()
            if now > give_up_at:
                self._give_up(f"the workload gave no request for {self._options.timeout:g} s")
            if self._feeder.exhausted or self.gave_up:
                self._pacing.cancel()
                return None
            if now > self.deadline:
                self.reached_deadline = True
                return None
            await anyio.sleep(0.001)
        return planned

    def _add_streams(self, most: int) -> None:
        for _ in range(int(min(most, self._limit - self._streams))):
            self._streams += 1
            if self._idle:
                self._idle.popitem()[0].set()
            else:
                self._tasks.start_soon(self._stream)

    async def _stream(self) -> None:
        with closing(Limit(self._timeouts)) as limit:
            await self._work(limit)
            while not self._paced:  # waking a task costs less than starting one
                self._idle[call := anyio.Event()] = None
                await call.wait()
                if call not in self._idle:
                    await self._work(limit)

    async def _work(self, limit: Limit) -> None:
        while self._streams <= self._limit and (work := await self._next_work()):
            job, planned = work
            await (self._converse if planned.request.follow_ups else self._send)(job, planned, limit)
            if self._waiting and self.clock.now() > self.deadline:
                break
        self._streams -= 1

    async def _next_work(self) -> tuple[Job, Planned] | None:
        if self._waiting:
            if self.gave_up or self.clock.now() > self.deadline + _GRACE:
                return None
            job, planned = self._waiting.popleft()
            try:
                planned = planned or await self.next_request()
            finally:
                if not planned:
                    self._drop(job, None)
            return (job, planned) if planned else None
        if self._closed_loop and not self._stopped.is_set() and (planned := await self.next_request()):
            return (claimed, planned) if (claimed := self._claim(self.clock.now())) else None
        return None

    async def _converse(self, job: Job, planned: Planned, limit: Limit) -> None:
        job.conversation, job.turn = self._first + self._step * self._conversations, 1
        self._conversations += 1
        transcript = await self._send(job, planned, limit)
        while planned.request.follow_ups and job.status == "ok":
            due = (transcript.ended or self.clock.now()) + planned.request.follow_ups[0].think_time
            try:
                planned = self._feeder.plan_next_turn(planned.request, transcript)
            except Exception as error:
                return self._give_up(f"making a request raised {explain(error)}")
            while (
                wait := min(due, self.deadline) - self.clock.now()
            ) > _ROUNDING and not self._stopped.is_set():
                with anyio.move_on_after(wait):
                    await self._stopped.wait()
            earlier = job
            if not (claimed := self._claim(due)):
                return
            job = claimed
            job.due = None if earlier.due is None else due
            job.conversation, job.turn = earlier.conversation, (earlier.turn or 0) + 1
            transcript = await self._send(job, planned, limit)

    def _claim(self, moment: float) -> Job | None:
        """The job that falls due at this moment, unless sending has stopped by then."""
        if self._is_over(moment):
            return None
        options, number = self._options, self._first + self._step * self.issued
        self.issued += 1
        if self._all_issued:
            self._stop()
        if number < options.warmup:
            return Job(number, number, warmup=True)
        job = Job(number, number - options.warmup)
        origin = self.measure_from(moment)
        if options.staged:
            job.stage = max(1, bisect_right(self._stage_starts, moment - origin + _ROUNDING))
        return job

    @property
    def _all_issued(self) -> bool:
        return self.issued == self._options.own_limit

    def _is_over(self, moment: float) -> bool:
        if self._all_issued or self.gave_up:
            return True
        late = moment >= self.deadline - _ROUNDING
        self.reached_deadline |= late
        return late

    def _stop(self) -> None:
        self._stopped.set()
        self._pacing.cancel()

    def _give_up(self, reason: str) -> None:
        self.gave_up = reason
        self._stop()

    async def _send(self, job: Job, planned: Planned, limit: Limit) -> Transcript:
        options, began = self._options, self.clock.now()
        self.in_flight += 1
        try:
            transcript = await attempt(self._backend, job, planned, self.clock, options.timeout, limit)
            if transcript.failure and options.retries:
                transcript = await retry(self._backend, job, planned, began, options)
        finally:
            self.in_flight -= 1
            self.outcomes["warmup" if job.warmup else job.status] += 1
            self.finished.append(job)
        if (reason := self._refusals.hopeless(transcript)) and not self._all_issued:
            self._give_up(reason)
        elif transcript.failure and (transcript.failure[0] == "client" or self._refusals.many):
            await anyio.sleep(0.05)  # failing takes no time, so this stream would use up the whole run
        await self.clock.share_loop()
        return transcript

    def _drop(self, job: Job, planned: Planned | None) -> None:
        planned = planned or self._feeder.take()
        # Past the end of a finite workload the timetable has times, but no requests.
        if planned or not self._feeder.exhausted or self._feeder.error:
            self.reached_deadline |= self.clock.now() > self.deadline
            job.request = planned.request if planned else None
            self.finished.append(job)
