"""Follows a load through time, and tells the dispatcher when requests fall due or streams come and go."""

import math

from llmperf_sdk._core.engine.dispatcher import Dispatcher
from llmperf_sdk._core.engine.feeder import Feeder, PreparedRequest
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.results.build import DueRequest
from llmperf_sdk._core.schedule import Arrivals, ClosedStage, OpenStage, Stage
from llmperf_sdk._core.stagger import LOOK_AHEAD, ROUNDS, ReplySoFar, Stagger

_FEWEST_IN_A_STAGE = 8  # fewer are no burst worth the stage's time


class Scheduler:
    def __init__(self, dispatcher: Dispatcher, feeder: Feeder, plan: RunPlan, seed: int) -> None:
        self._dispatcher = dispatcher
        self._feeder = feeder
        self._plan = plan
        self._arrived = 0
        self._arrivals = Arrivals(seed)

    async def run(self) -> None:
        await self._dispatcher.clock.sleep_until(self._dispatcher.start)
        if isinstance(self._plan.load, Replay):
            return await self._replay(self._plan.load)
        begin = await self._warm_up(self._plan.stages[0])
        for stage in self._plan.stages:
            if isinstance(stage, ClosedStage):
                await self._run_closed(stage, begin)
            else:
                await self._run_open(stage, begin)
            begin += stage.seconds

    async def _warm_up(self, first: Stage) -> float:
        """Warm up and ramp under the first stage's opening load. Return when measuring begins."""
        dispatcher, plan = self._dispatcher, self._plan
        if isinstance(first, ClosedStage):
            await self._start_streams(first)
            await dispatcher.measuring.wait()
            return dispatcher.window_start
        dispatcher.follow_timetable(first.shape.max_concurrency)
        offsets = self._arrivals.lead_in(first)
        for _ in range(plan.warmup):
            await self._arrive_at(dispatcher.start + next(offsets))
        return dispatcher.measure_from(dispatcher.start + next(offsets))

    async def _start_streams(self, first: ClosedStage) -> None:
        dispatcher, plan, streams = self._dispatcher, self._plan, first.levels[0][1]
        if plan.ramp:
            for number in range(streams):
                await dispatcher.clock.sleep_until(dispatcher.start + plan.ramp * number / streams)
                dispatcher.keep_busy(number + 1)
            return
        if not plan.staged and self._has_room_to_stagger(first, streams):
            dispatcher.ramp_up_to(streams)
        await self._change_level(first, streams, plan.seconds)

    def _has_room_to_stagger(self, stage: ClosedStage, streams: int) -> bool:
        plan, size = self._plan, self._feeder.known_size
        has_enough = size is None or size + self._dispatcher.issued >= ROUNDS * plan.worker_share(streams)
        is_limited = plan.limit is not None and plan.limit < ROUNDS * streams
        return stage.is_staggered and streams > plan.workers and has_enough and not is_limited

    async def _change_level(self, stage: ClosedStage, streams: int, seconds: float) -> None:
        fewest = _FEWEST_IN_A_STAGE if self._plan.staged else 2
        if streams - self._dispatcher.level >= fewest and self._has_room_to_stagger(stage, streams):
            # A stage's streams join inside the stage, so they may take only a small part of it.
            longest = min(seconds, stage.seconds / len(stage.levels) / ROUNDS)
            await self._stagger(streams, longest)
        self._dispatcher.keep_busy(streams)

    async def _stagger(self, streams: int, longest: float) -> None:
        """Start this process's streams one by one."""
        dispatcher, clock, own = self._dispatcher, self._dispatcher.clock, self._plan.worker_share
        level, start = max(dispatcher.level, self._plan.workers), clock.now()
        stagger = Stagger(level, streams, start, self._feeder.upcoming(LOOK_AHEAD))
        spare_requests = math.inf if self._plan.staged else own(streams)
        while own(level := max(level, dispatcher.level)) < own(streams):
            dispatcher.keep_busy(level)
            await clock.sleep_until(stagger.next_look)
            oldest = next(iter(dispatcher.in_flight.values()), None)
            replies, now = (_so_far(oldest), _so_far(dispatcher.last_ended)), clock.now()
            spent = max((now - start) / longest, dispatcher.outcomes.total() / spare_requests)
            level = stagger.level_at(now, *replies, spent=spent)

    async def _run_closed(self, stage: ClosedStage, begin: float) -> None:
        for offset, streams in stage.levels:
            await self._dispatcher.wait_until(begin + offset)
            await self._change_level(stage, streams, self._dispatcher.deadline - begin - offset)

    async def _run_open(self, stage: OpenStage, begin: float) -> None:
        await self._dispatcher.wait_until(begin)
        self._dispatcher.follow_timetable(stage.shape.max_concurrency)
        for offset in self._arrivals.within(stage):
            await self._arrive_at(begin + offset)
        if stage is self._plan.stages[-1]:
            await self._dispatcher.wait_until(math.inf)

    async def _arrive_at(self, due: float) -> None:
        """Have the next request of the timetable fall due at this time, if it is this process's."""
        number, self._arrived = self._arrived, self._arrived + 1
        if number in self._plan.share:
            await self._dispatcher.wait_until(due)
            await self._dispatcher.fall_due(due)

    async def _replay(self, load: Replay) -> None:
        dispatcher = self._dispatcher
        dispatcher.follow_timetable(load.max_concurrency)

        origin = dispatcher.start

        def due_at(at: float) -> float:
            return origin + (at - (self._feeder.first_at or 0.0)) / load.speed

        while prepared := await dispatcher.next_request():
            if prepared.request.at is None:
                origin = await self._send_and_wait(prepared)
                continue
            if self._feeder.measured_at is not None:
                dispatcher.measure_from(due_at(self._feeder.measured_at))
            due = due_at(prepared.request.at)
            await dispatcher.wait_until(due)
            await dispatcher.fall_due(due, prepared)

    async def _send_and_wait(self, warmup: PreparedRequest) -> float:
        """Send a warm-up request that has no time of its own, and return when it has ended."""
        dispatcher = self._dispatcher
        await dispatcher.fall_due(dispatcher.clock.now(), warmup)
        while dispatcher.outcomes.total() < dispatcher.issued:
            await dispatcher.clock.sleep_until(dispatcher.clock.now() + 0.002)
        return dispatcher.clock.now()


def _so_far(due: DueRequest | None) -> ReplySoFar | None:
    if due is None or due.request is None or due.log is None:
        return None
    log, failed = due.log, due.status == "failed"
    if log.decode_now:
        log.decode_now()
    return ReplySoFar(due.request.output_tokens, log.began, log.chunk_times, log.ended, failed)
