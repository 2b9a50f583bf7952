"""Turns finished requests into encoded records, beside the event loop, and hands them on in batches."""

import time
from collections import deque

from llmperf_sdk._engine.dispatcher import Dispatcher
from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.messages import Batch, Finished, Sink
from llmperf_sdk._engine.transcribe import Transcriber
from llmperf_sdk._results.record import ServerSample

_BACKLOG = 1024
_REPORT_EVERY = 0.05
# Finished requests that pile up set off the garbage collector, whose full passes stall the loop.
_PILE = 24


class Collector:
    def __init__(self, dispatcher: Dispatcher, transcriber: Transcriber, sink: Sink) -> None:
        self._dispatcher = dispatcher
        self._transcriber = transcriber
        self._sink = sink
        self._encoded: list[Finished] = []
        self.samples: deque[ServerSample] = deque()
        self.helper = Helper("collector", self._work)

    def finish(self) -> None:
        """Call once no more requests can end."""
        self.helper.stopping.set()
        self.helper.thread.join()
        while self._encode():
            self._report()
        self._report()

    def _work(self) -> None:
        pause, reported_at = _REPORT_EVERY, time.perf_counter()
        while not self.helper.rest(pause if len(self._dispatcher.finished) < _BACKLOG else 0):
            pause = min(max(pause * _PILE / (self._encode() + 1), 0.001), 2 * pause, _REPORT_EVERY)
            if (now := time.perf_counter()) - reported_at >= _REPORT_EVERY - pause / 2:
                reported_at = now
                self._report()

    def _encode(self) -> int:
        jobs, start = self._dispatcher.finished, self._dispatcher.start
        for _ in range(count := min(len(jobs), _BACKLOG)):
            self._encoded.append(self._transcriber.finish(jobs.popleft(), start))
            if len(jobs) < _BACKLOG:
                self.helper.give_way()
        return count

    def _report(self) -> None:
        dispatcher, encoded, self._encoded = self._dispatcher, self._encoded, []
        samples = [self.samples.popleft() for _ in range(len(self.samples))]
        self._sink.add(
            Batch(encoded, samples, dispatcher.issued, dispatcher.in_flight, {**dispatcher.outcomes})
        )
