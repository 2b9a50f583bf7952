"""Sends requests, and decides when sending stops.

Streams are tasks that send one request after another. In a closed loop each takes the next at once. Under a
timetable, requests are queued as they fall due, and a stream is woken or started for each while the limit
allows. A stream sees a conversation through all its turns.
"""

import copy
import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import closing
from itertools import accumulate, count

import anyio
import anyio.lowlevel
from attrs import evolve

from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.engine.budget import Budget
from llmperf_sdk._core.engine.circuit_breaker import CircuitBreaker
from llmperf_sdk._core.engine.conversation import Conversation
from llmperf_sdk._core.engine.feeder import Feeder, PreparedRequest
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.send import attempt, retry
from llmperf_sdk._core.engine.timeouts import RequestTimeout, Timeouts
from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.build import DueRequest
from llmperf_sdk._core.results.sessions import SessionTimer

# A request due just before the deadline still leaves, although the loop reaches it just after.
_GRACE = 0.05
_ROUNDING = 1e-9


class Dispatcher:
    def __init__(
        self, backend: Backend, feeder: Feeder, plan: RunPlan, start: float | None, budget: Budget | None
    ) -> None:
        self._budget = budget
        self._backend = backend
        self._feeder = feeder
        self._plan = plan
        self._circuit_breaker = CircuitBreaker()
        self._stage_starts = [*accumulate((s.seconds for s in plan.stages[:-1]), initial=0.0)]
        self._scheduling = anyio.CancelScope()
        self._stopped = anyio.Event()
        self._waiting_for_feeder = anyio.Lock(fast_acquire=True)
        self._waiting: deque[tuple[DueRequest, PreparedRequest | None]] = deque()
        self._idle: dict[anyio.Event, None] = {}
        self._closed_loop = self._schedule_ended = False
        self._max_streams = 0.0
        self._streams = 0
        self._conversation_numbers = count(plan.share.first, plan.share.step)
        self._ramping_to = 0
        self.level = 0
        """The streams of the closed loop, over all workers."""
        self.last_ended: DueRequest | None = None
        self.clock = Clock()
        self._timeouts = Timeouts(self.clock, plan.options["timeout"])
        self.start = self.clock.now() if start is None else start
        self.measuring = anyio.Event()
        self.window_start = self.deadline = math.inf
        """When the measured part begins and ends. Both are known once ``measuring`` is set."""
        self.reached_deadline = False
        self.gave_up: str | None = None
        self.gave_up_on: Request | None = None
        """The request whose error that reason quotes."""
        self.issued = 0
        self.in_flight: dict[int, DueRequest] = {}
        """By number, in the order in which they began."""
        self.finished: deque[DueRequest] = deque()
        self.outcomes = Counter[str]()

    async def run(self, schedule: Callable[[], Awaitable[None]]) -> None:
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self.clock.keep_beating)
                background.start_soon(self._timeouts.enforce)
                async with anyio.create_task_group() as self._tasks:
                    with self._scheduling:
                        await schedule()
                    self._schedule_ended = True
                    for wake_up in self._idle:
                        wake_up.set()
                background.cancel_scope.cancel()
        finally:
            for due, prepared in self._waiting:
                self._drop(due, prepared)
            self._waiting.clear()

    @property
    def elapsed(self) -> float:
        """Seconds since the start, to within a heartbeat. Any thread may read it."""
        return max(0.0, self.clock.last_beat - self.start)

    @property
    def is_overdue(self) -> bool:
        """Whether requests are in flight, and all are past their timeout. Any thread may read it."""
        latest = next(reversed(self.in_flight.copy().values()), None)
        return latest is not None and self.clock.now() > (latest.began or 0.0) + self._plan.options["timeout"]

    def unreported(self) -> deque[DueRequest]:
        """Return all requests that have no record yet, as they stand. Any thread may call it."""
        now, timeout = self.clock.now(), self._plan.options["timeout"]
        found = {
            due.number: evolve(due, request=prepared.request if prepared else None)
            for due, prepared in self._waiting.copy()
        }
        for due in self.in_flight.copy().values():
            found[due.number] = due = evolve(due, log=copy.copy(due.log))
            if due.log and due.status == "cancelled":
                due.log.ended = now
                if now > (due.began or now) + timeout:
                    due.log.time_out(-math.inf, timeout)
                    due.status = "failed"
        return deque((found | {due.number: due for due in self.finished.copy()}).values())

    def keep_busy(self, streams: int) -> None:
        """Run a closed loop of this many streams, from now on."""
        self._closed_loop, self._max_streams, self.level = True, self._plan.worker_share(streams), streams
        self._add_streams(streams)

    def ramp_up_to(self, streams: int) -> None:
        """Have measuring wait until this many streams have started."""
        self._ramping_to = streams

    def follow_timetable(self, max_concurrency: int | None) -> None:
        """Send requests only as they fall due, from now on."""
        self._closed_loop, self.level = False, self._streams * self._plan.share.step
        self._max_streams = self._plan.worker_share(max_concurrency) if max_concurrency else math.inf
        self._add_streams(len(self._waiting))

    def measure_from(self, moment: float) -> float:
        """Start the measured window at this moment, and return its start. Later calls change nothing."""
        if self.window_start == math.inf:
            self.window_start = max(moment, self.start + self._plan.ramp)
            self.deadline = self.window_start + self._plan.seconds
            if self._budget:
                self.deadline = min(self.deadline, self.start + self._budget.seconds)
            self.measuring.set()
        return self.window_start

    async def wait_until(self, moment: float) -> None:
        """Wait for a moment of the schedule. If sending stops first, the scheduler is cancelled."""
        await self.clock.wake_at(min(moment, self.deadline))
        if self._is_over(moment):
            self._scheduling.cancel()
            await anyio.lowlevel.checkpoint()

    async def fall_due(self, due_at: float, prepared: PreparedRequest | None = None) -> None:
        """Queue a request of the timetable, and wake or start a stream for it."""
        if due := self._claim(due_at):
            due.due_at = due_at
            self._waiting.append((due, prepared))
            self._add_streams(1)
        await self.clock.yield_if_overdue()

    async def next_request(self) -> PreparedRequest | None:
        """Return the next request, or None if there will be no more. A wait shows as load not reached."""
        if prepared := self._feeder.take():
            return prepared
        give_up_at = self.clock.now() + self._plan.options["timeout"]
        async with self._waiting_for_feeder:  # hundreds that asked would take the time that it needs
            return await self._wait_for_request(give_up_at)

    async def _wait_for_request(self, give_up_at: float) -> PreparedRequest | None:
        while not (prepared := self._feeder.take()):
            now = self.clock.now()
            if now > give_up_at:
                self._give_up(f"the workload gave no request for {self._plan.options['timeout']:g} s")
            if self._feeder.exhausted or self.gave_up:
                self._scheduling.cancel()
                return None
            if now > self.deadline:
                self.reached_deadline = True
                return None
            await anyio.sleep(0.001)
        return prepared

    def _add_streams(self, most: int) -> None:
        for _ in range(int(min(most, self._max_streams - self._streams))):
            self._streams += 1
            if self._idle:
                self._idle.popitem()[0].set()
            else:
                self._tasks.start_soon(self._stream)

    async def _stream(self) -> None:
        with closing(RequestTimeout(self._timeouts)) as timeout:
            await self._work(timeout)
            while not self._schedule_ended:  # waking a task costs less than starting one
                self._idle[wake_up := anyio.Event()] = None
                await wake_up.wait()
                if wake_up not in self._idle:
                    await self._work(timeout)

    async def _work(self, timeout: RequestTimeout) -> None:
        while self._streams <= self._max_streams and (work := await self._next_work()):
            due, prepared = work
            if self._budget and not self._can_afford(due, prepared):
                continue
            if prepared.request.follow_ups:
                await self._converse(due, prepared)
            else:
                await self._send(due, prepared, timeout)
            if self._waiting and self.clock.now() > self.deadline:
                break
        self._streams -= 1

    async def _next_work(self) -> tuple[DueRequest, PreparedRequest] | None:
        if self._waiting:
            if self.gave_up or self.clock.now() > self.deadline + _GRACE:
                return None
            due, prepared = self._waiting.popleft()
            try:
                prepared = prepared or await self.next_request()
            finally:
                if not prepared:
                    self._drop(due, None)
            return (due, prepared) if prepared else None
        if self._closed_loop and not self._stopped.is_set() and (prepared := await self.next_request()):
            return (claimed, prepared) if (claimed := self._claim(self.clock.now())) else None
        return None

    async def _converse(self, first: DueRequest, opening: PreparedRequest) -> None:
        """Send all of a conversation's turns, each when the replies that it waits for have come."""
        conversation = Conversation(opening.request, self._feeder.form, self._conversation_numbers.__next__)
        began, session = first.due_at or self.clock.now(), SessionTimer.of(opening.request)

        async def send_turn(number: int, due: DueRequest, prepared: PreparedRequest) -> None:
            (due.conversation, due.turn, due.parent), due.session = conversation.places[number], session
            log = await self._send(due, prepared, None)
            if due.status == "ok":
                start_followers(number, prepared.request, log)

        def start_followers(number: int, sent: Request, log: ReplyLog | None) -> None:
            ready_at = (log.ended or self.clock.now()) if log else began
            try:
                for turn, request in conversation.turns_after(number, sent, log):
                    pause = max(request.think_time, began + self._offset(opening.request, request) - ready_at)
                    turns.start_soon(think_and_send, turn, self._feeder.prepare(request), ready_at, pause)
            except Exception as error:
                self._give_up(f"making a request raised {explain(error)}", sent)

        async def think_and_send(turn: int, prepared: PreparedRequest, ready_at: float, pause: float) -> None:
            due_at = ready_at + pause
            await self._sleep_unless_stopped(min(due_at, self.deadline))
            if (due := self._claim(due_at)) and self._can_afford(due, prepared):
                due.due_at, due.think_time = None if first.due_at is None else due_at, pause
                await send_turn(turn, due, prepared)

        async with anyio.create_task_group() as turns:
            start_followers(0, opening.request, None)
            await send_turn(1, first, opening)

    def _offset(self, first: Request, turn: Request) -> float:
        """Return how long after a conversation's start its timeline has a turn, or 0 if it has none."""
        if first.at is None or turn.at is None:
            return 0.0
        return (turn.at - first.at) / (self._plan.load.speed if isinstance(self._plan.load, Replay) else 1)

    def _can_afford(self, due: DueRequest, prepared: PreparedRequest) -> bool:
        """Set aside the most that a request can cost, or stop the run. It then leaves no record."""
        if self._budget is None or self._budget.reserve(due.number, prepared, self.clock.now() - self.start):
            return True
        self._stop()
        return False

    async def _sleep_unless_stopped(self, until: float) -> None:
        while (wait := until - self.clock.now()) > _ROUNDING and not self._stopped.is_set():
            with anyio.move_on_after(wait):
                await self._stopped.wait()

    def _claim(self, moment: float) -> DueRequest | None:
        """Return a new request that is due at this moment, or None if sending has stopped by then."""
        if self._is_over(moment):
            return None
        plan = self._plan
        number = plan.share.first + plan.share.step * self.issued
        self.issued += 1
        if self._all_issued:
            self._stop()
        is_warmup = number < plan.warmup
        due = DueRequest(number, number if is_warmup else number - plan.warmup, is_warmup)
        if self._ramping_to:
            self._count_in_ramp(due)
        if not (is_warmup or self._ramping_to):
            window_start = self.measure_from(moment)
            if plan.staged:
                due.stage = max(1, bisect_right(self._stage_starts, moment - window_start + _ROUNDING))
        return due

    def _count_in_ramp(self, due: DueRequest) -> None:
        """Mark a request of the ramp, which ends with the last stream's first."""
        due.in_ramp = True
        if self.issued >= 2 * self._plan.worker_share(self._ramping_to):  # the rest are needed for measuring
            self.keep_busy(self._ramping_to)
        if self.level == self._ramping_to:
            self._ramping_to = 0

    @property
    def _all_issued(self) -> bool:
        return self.issued == self._plan.worker_limit

    def _is_over(self, moment: float) -> bool:
        if self._stopped.is_set() or self._all_issued:
            return True
        late = moment >= self.deadline - _ROUNDING
        self.reached_deadline |= late
        return late

    def _stop(self) -> None:
        self._stopped.set()
        self._scheduling.cancel()

    def _give_up(self, reason: str, request: Request | None = None) -> None:
        self.gave_up, self.gave_up_on = reason, request
        self._stop()

    async def _send(
        self, due: DueRequest, prepared: PreparedRequest, timeout: RequestTimeout | None
    ) -> ReplyLog:
        plan, began = self._plan, self.clock.now()
        due.began, self.in_flight[due.number] = began, due
        try:
            log = await attempt(self._backend, due, prepared, self.clock, plan.options["timeout"], timeout)
            if self._budget:
                self._budget.settle(due.number, prepared, log)
            if log.failure and plan.options["retries"]:
                log = await retry(self._backend, due, prepared, began, plan, self._budget)
        finally:
            self.last_ended = due
            self.outcomes["warmup" if due.warmup else due.status] += 1
            self.finished.append(due)
            del self.in_flight[due.number]  # only now, so that another thread finds it in one or the other
        if (reason := self._circuit_breaker.reason_to_stop(log)) and not self._all_issued:
            self._give_up(reason, prepared.request)
        elif log.failure and (log.failure[0] == "client" or self._circuit_breaker.is_backing_off):
            await anyio.sleep(0.05)  # failing takes no time, so this stream would use up the whole run
        await self.clock.yield_if_overdue()
        return log

    def _drop(self, due: DueRequest, prepared: PreparedRequest | None) -> None:
        prepared = prepared or self._feeder.take()
        # Past the end of a finite workload the timetable has times, but no requests.
        if prepared or not self._feeder.exhausted or self._feeder.error:
            self.reached_deadline |= self.clock.now() > self.deadline
            due.request = prepared.request if prepared else None
            self.finished.append(due)
