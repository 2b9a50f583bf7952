"""Follows a load through time, and tells the dispatcher when requests fall due or streams come and go."""

import math

from llmperf_sdk._engine.dispatcher import Dispatcher
from llmperf_sdk._engine.feeder import Feeder
from llmperf_sdk._engine.options import Options
from llmperf_sdk._plan.loads import Replay
from llmperf_sdk._plan.schedule import Arrivals, ClosedStage, OpenStage, Stage


class Pacer:
    def __init__(self, dispatcher: Dispatcher, feeder: Feeder, options: Options, seed: int) -> None:
        self._dispatcher = dispatcher
        self._feeder = feeder
        self._options = options
        self._arrived = 0
        self._arrivals = Arrivals(seed)

    async def run(self) -> None:
        await self._dispatcher.clock.sleep_until(self._dispatcher.start)
        if isinstance(self._options.load, Replay):
            return await self._replay(self._options.load)
        begin = await self._lead_in(self._options.stages[0])
        for stage in self._options.stages:
            if isinstance(stage, ClosedStage):
                await self._hold(stage, begin)
            else:
                await self._pace(stage, begin)
            begin += stage.seconds

    async def _lead_in(self, first: Stage) -> float:
        """Warm up and ramp under the first stage's opening load. Gives the time at which measuring begins."""
        dispatcher, options = self._dispatcher, self._options
        if isinstance(first, ClosedStage):
            streams = first.levels[0][1]
            for number in range(streams):
                await dispatcher.clock.sleep_until(dispatcher.start + options.ramp * number / streams)
                dispatcher.keep_busy(number + 1)
            await dispatcher.measuring.wait()
            return dispatcher.origin
        dispatcher.follow_timetable(first.shape.max_concurrency)
        offsets = self._arrivals.lead_in(first)
        for _ in range(options.warmup):
            await self._at(dispatcher.start + next(offsets))
        return dispatcher.measure_from(dispatcher.start + next(offsets))

    async def _hold(self, stage: ClosedStage, begin: float) -> None:
        for offset, streams in stage.levels:
            await self._dispatcher.wait_until(begin + offset)
            self._dispatcher.keep_busy(streams)

    async def _pace(self, stage: OpenStage, begin: float) -> None:
        await self._dispatcher.wait_until(begin)
        self._dispatcher.follow_timetable(stage.shape.max_concurrency)
        for offset in self._arrivals.within(stage):
            await self._at(begin + offset)
        if stage is self._options.stages[-1]:
            await self._dispatcher.wait_until(math.inf)

    async def _at(self, due: float) -> None:
        options, self._arrived = self._options, self._arrived + 1
        if options.worker in (None, (self._arrived - 1) % options.workers):
            await self._dispatcher.wait_until(due)
            await self._dispatcher.fall_due(due)

    async def _replay(self, load: Replay) -> None:
        dispatcher = self._dispatcher
        dispatcher.follow_timetable(load.max_concurrency)

        def due_at(at: float) -> float:
            return dispatcher.start + (at - self._feeder.first_at) / load.speed

        while planned := await dispatcher.next_request():
            if self._feeder.measured_at is not None:
                dispatcher.measure_from(due_at(self._feeder.measured_at))
            due = due_at(planned.request.at or 0.0)
            await dispatcher.wait_until(due)
            await dispatcher.fall_due(due, planned)
