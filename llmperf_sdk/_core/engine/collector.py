"""Turns finished requests into encoded records, beside the event loop, and hands them on in batches."""

import time
from collections import deque
from hashlib import sha256
from itertools import islice

from llmperf_sdk._core.engine.dispatcher import Dispatcher
from llmperf_sdk._core.engine.messages import Batch, EncodedRecord, Sink
from llmperf_sdk._core.engine.threads import BackgroundThread
from llmperf_sdk._core.request import prompt_json
from llmperf_sdk._core.results.build import DueRequest, RecordBuilder, encode_within_limit
from llmperf_sdk._core.results.record import ServerSample
from llmperf_sdk._core.results.row import changed

_BACKLOG = 1024
_BATCH_BYTES = 2**20
_REPORT_EVERY = 0.05
# Finished requests that pile up set off the garbage collector, whose full passes stall the loop.
_IDEAL_BATCH = 24


class Collector:
    def __init__(
        self, dispatcher: Dispatcher, builder: RecordBuilder, sink: Sink, avoids_cache: bool
    ) -> None:
        """``avoids_cache``: the backend keeps a prompt that is marked as a repeat from the server's cache."""
        self._avoids_cache = avoids_cache
        self._dispatcher = dispatcher
        self._finished = dispatcher.finished
        self._builder = builder
        self._sink = sink
        self._encoded: list[EncodedRecord] = []
        self._encoded_bytes = 0
        self.last_sent: float | None = None
        """When the last measured request left, in seconds from the start."""
        self.samples: deque[ServerSample] = deque()
        self.background = BackgroundThread("collector", self._work)

    def finish(self) -> None:
        """Stop the thread, and hand on the remaining records, with any request that is still in flight."""
        self.background.stopping.set()
        self.background.join()
        self._finished = self._dispatcher.unreported()
        while self._encode():
            self._report()
        self._report()

    def _work(self) -> None:
        pause, reported_at = _REPORT_EVERY, time.perf_counter()
        while not self.background.rest(pause if len(self._finished) < _BACKLOG else 0):
            # Aim for the pause in which that many requests finish.
            ideal = pause * _IDEAL_BATCH / (self._encode() + 1)
            pause = min(max(ideal, 0.001), 2 * pause, _REPORT_EVERY)
            if (now := time.perf_counter()) - reported_at >= _REPORT_EVERY - pause / 2:
                reported_at = now
                self._report()

    def _encode(self) -> int:
        finished, start = self._finished, self._dispatcher.start
        for _ in range(count := min(len(finished), _BACKLOG)):
            due = finished.popleft()
            record = self._builder.build(due, start)
            digest = _prompt_digest(due)
            if due.request and due.request.is_repeat:  # perhaps of an earlier run, which no digest shows
                record, digest = changed(record, repeated_prompt=not self._avoids_cache), None
            self._encoded.append(EncodedRecord(due.number, encoded := encode_within_limit(record), digest))
            self._encoded_bytes += len(encoded)
            if self._encoded_bytes > _BATCH_BYTES:
                self._report()
            if not due.warmup and record.sent_at is not None:
                self.last_sent = max(record.sent_at, self.last_sent or record.sent_at)
            if len(finished) < _BACKLOG:
                self.background.yield_gil()
        return count

    def _report(self) -> None:
        dispatcher, encoded, self._encoded = self._dispatcher, self._encoded, []
        self._encoded_bytes = 0
        samples = [self.samples.popleft() for _ in range(len(self.samples))]
        settled = dispatcher.elapsed
        in_flight = dispatcher.in_flight.copy()
        oldest = islice(in_flight.values(), 1)
        for due in (*oldest, *self._finished.copy()):
            if due.began is not None:
                settled = min(settled, due.began - dispatcher.start)
        outcomes = {**dispatcher.outcomes}
        self._sink.add(Batch(encoded, samples, dispatcher.issued, len(in_flight), outcomes, settled))


def _prompt_digest(due: DueRequest) -> int | None:
    """Return a hash of the prompt that was sent, by which the recorder finds repeats."""
    if due.request is None or due.log is None:
        return None
    prompt = due.request.prompt
    content = prompt.encode() if isinstance(prompt, str) else prompt_json(due.request)
    if due.request.documents:
        content += "\0".join(due.request.documents).encode(errors="replace")
    return int.from_bytes(sha256(content).digest()[:8])
