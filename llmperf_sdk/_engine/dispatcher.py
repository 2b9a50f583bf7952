"""Decides when each request leaves.

Streams are tasks that send one request after another. In a closed loop each makes its own next job. Under a
timetable, jobs are queued as they fall due, and a stream is started for each while the limit allows.
"""

import math
from collections import Counter, deque
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from llmperf_sdk._engine.attempt import attempt
from llmperf_sdk._engine.feeder import Feeder, Planned
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.transcribe import Job
from llmperf_sdk._plan.loads import Concurrency, Rate, due_times
from llmperf_sdk._protocols import Backend
from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk._protocols.reply import Transcript

# A request due just before the deadline still leaves, although the loop reaches it just after.
_GRACE = 0.05
_HOPELESS_STREAK = 100


class Dispatcher:
    def __init__(
        self, backend: Backend, feeder: Feeder, options: Options, seed: int, record: Callable[[Job], None]
    ) -> None:
        self._backend = backend
        self._feeder = feeder
        self._options = options
        self._seed = seed
        self._record = record
        self._sending = anyio.CancelScope()
        self._waiting: deque[Job] = deque()
        self._streams = 0
        self._issued = 0
        self._refusals = 0
        self.clock = Clock()
        self.start = self.clock.now()
        self.deadline = math.inf
        self.reached_deadline = False
        self.gave_up: str | None = None
        self.in_flight = 0
        self.outcomes = Counter[str]()

    async def run(self) -> None:
        load = self._options.load
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self.clock.keep_beating)
                async with anyio.create_task_group() as streams:
                    with self._sending:
                        if isinstance(load, Concurrency):
                            await self._hold(load, streams)
                        else:
                            await self._pace(load, streams)
                background.cancel_scope.cancel()
        finally:
            for job in self._waiting:
                self._drop(job)

    async def _hold(self, load: Concurrency, streams: TaskGroup) -> None:
        for number in range(load.streams):
            await self.clock.sleep_until(self.start + load.ramp * number / load.streams)
            streams.start_soon(self._closed_stream)

    async def _closed_stream(self) -> None:
        while (planned := await self._next_request()) and (job := self._claim(self.clock.now())):
            await self._send(job, planned)
            if self._sending.cancel_called:
                break

    async def _pace(self, load: Rate, streams: TaskGroup) -> None:
        for offset in due_times(load, self._seed):
            due = self.start + offset
            await self.clock.sleep_until(min(due, self.deadline))
            if not (job := self._claim(due)):
                break
            job.due = due
            self._waiting.append(job)
            if self._streams < (load.max_concurrency or math.inf):
                self._streams += 1
                streams.start_soon(self._timed_stream)
            if self._sending.cancel_called:
                break
            await self.clock.share_loop()

    async def _timed_stream(self) -> None:
        while self._waiting and not self.gave_up and self.clock.now() <= self.deadline + _GRACE:
            job = self._waiting.popleft()
            planned = None
            try:
                planned = await self._next_request()
            finally:
                if not planned:
                    self._drop(job)
            if planned:
                await self._send(job, planned)
            if self.clock.now() > self.deadline:
                break
        self._streams -= 1

    async def _next_request(self) -> Planned | None:
        """None when there will be no more. Time spent waiting here shows as load not reached."""
        give_up_at = self.clock.now() + self._options.timeout
        while not (planned := self._feeder.take()):
            now = self.clock.now()
            if now > give_up_at:
                self.gave_up = f"the workload gave no request for {self._options.timeout:g} s"
            if self._feeder.exhausted or self.gave_up:
                self._sending.cancel()
                return None
            if now > self.deadline:
                self.reached_deadline = True
                return None
            await anyio.sleep(0.001)
        return planned

    def _claim(self, moment: float) -> Job | None:
        """The job that falls due at this moment, unless sending has stopped by then."""
        options = self._options
        index = self._issued - options.warmup
        if index == 0 and options.duration is not None:
            self.deadline = max(moment, self.start + options.ramp) + options.duration
        late = moment >= self.deadline - 1e-9
        self.reached_deadline |= late
        if late or self.gave_up or index == options.requests:
            self._sending.cancel()
            return None
        self._issued += 1
        if index + 1 == options.requests:
            self._sending.cancel()
        return Job(index + options.warmup if index < 0 else index, warmup=index < 0)

    async def _send(self, job: Job, planned: Planned) -> None:
        self.in_flight += 1
        try:
            transcript = await attempt(self._backend, job, planned, self.clock, self._options.timeout)
        finally:
            self.in_flight -= 1
            self.outcomes["warmup" if job.warmup else job.status] += 1
            self._record(job)
        self._watch_for_refusals(transcript)
        if transcript.failure and transcript.failure[0] == "client":
            await anyio.sleep(0.05)  # failing takes no time, so this stream would use up the whole run
        await self.clock.share_loop()

    def _watch_for_refusals(self, transcript: Transcript) -> None:
        """A wrong URL or key should not take the whole duration to show."""
        unreachable = transcript.failure is not None and transcript.failure[0] == "connection"
        self._refusals += unreachable or transcript.http_status in (401, 403, 404)
        if self._refusals == _HOPELESS_STREAK == self.outcomes.total() and self._options.requests is None:
            self.gave_up = f"the first {_HOPELESS_STREAK} requests were all refused"
            self._sending.cancel()

    def _drop(self, job: Job) -> None:
        # Past the end of a finite workload the timetable has times, but no requests.
        if self._feeder.take() or not self._feeder.exhausted or self._feeder.error:
            self.reached_deadline |= self.clock.now() > self.deadline
            self._record(job)
