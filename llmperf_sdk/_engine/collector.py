"""Turns finished requests into encoded records, beside the event loop, and hands them on in batches."""

from collections import deque

from llmperf_sdk._engine.dispatcher import Dispatcher
from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.messages import Batch, Sink
from llmperf_sdk._engine.transcribe import Transcriber
from llmperf_sdk._results.record import ServerSample

_BACKLOG = 1024


class Collector:
    def __init__(self, dispatcher: Dispatcher, transcriber: Transcriber, sink: Sink) -> None:
        self._dispatcher = dispatcher
        self._transcriber = transcriber
        self._sink = sink
        self.samples: deque[ServerSample] = deque()
        self.helper = Helper("collector", self._work)

    def finish(self) -> None:
        """Call once no more requests can end."""
        self.helper.stopping.set()
        self.helper.thread.join()
        self._drain()
        while self._dispatcher.finished:
            self._drain()

    def _work(self) -> None:
        while not self.helper.rest(0.05 if len(self._dispatcher.finished) < _BACKLOG else 0):
            self._drain()

    def _drain(self) -> None:
        dispatcher, jobs, finished = self._dispatcher, self._dispatcher.finished, []
        for _ in range(min(len(jobs), _BACKLOG)):
            finished.append(self._transcriber.finish(jobs.popleft(), dispatcher.start))
            if len(jobs) < _BACKLOG:
                self.helper.give_way()
        samples = [self.samples.popleft() for _ in range(len(self.samples))]
        self._sink.add(
            Batch(finished, samples, dispatcher.issued, dispatcher.in_flight, {**dispatcher.outcomes})
        )
