"""The coordinator's view of one worker."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from llmperf_sdk._core.engine.messages import Batch, End
from llmperf_sdk._core.engine.recorder import Recorder
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._core.executor import Link
from llmperf_sdk._workers import messages

_PINGS = 16
_PING_SECONDS = 30


class Remote:
    def __init__(
        self, number: int, link: Link, recorder: Recorder, plan: list[bytes], mask: Callable[[str], str]
    ) -> None:
        self.number = number
        self._link = link
        self._recorder = recorder
        self._mask = mask
        self._sending = threading.Lock()
        self._times: SimpleQueue[tuple[messages.Time, float] | None] = SimpleQueue()
        self._offset = 0.0
        self.ready: messages.Ready | None = None
        self.end: End | None = None
        self.fault: LLMPerfError | None = None
        self.last_message_at = time.perf_counter()
        self.issued = 0
        self.outcomes: dict[str, int] = {}
        self.reported = bytearray()
        """For each of its own requests in turn, whether the record has come."""
        self._lock = threading.Lock()
        self.thread = threading.Thread(target=self._listen, args=[plan], name="llmperf link", daemon=True)

    @property
    def done(self) -> bool:
        return self.end is not None or self.fault is not None

    @property
    def reached(self) -> int:
        """The least number of requests in the whole run, judging by the last that this worker reported."""
        own = self.reported.rfind(True)
        return 0 if own < 0 else self.number + own * self._recorder.workers + 1

    def send(self, message: bytes) -> None:
        with self._sending, suppress(OSError, EOFError):  # the listener sees the broken link too
            self._link.send(message)

    def measure_clock(self) -> dict[str, Any]:
        """Measure the offset of the worker's clock, from the quickest of several round trips.

        The worker read its clock within half a round trip of that trip's midpoint.
        """
        assert self.ready
        trips = []
        for _ in range(_PINGS):
            asked = time.perf_counter()
            self.send(messages.TIME)
            try:
                answer = self._times.get(timeout=_PING_SECONDS)
            except Empty:
                answer = None
            if answer is None:
                cause = self.fault or f"worker {self.number} stopped answering"
                raise LLMPerfError(f"{cause} before the run began")
            reading, answered = answer
            trips.append(((answered - asked) / 2, (answered + asked) / 2, reading.monotonic, reading.wall))
        uncertainty, middle, monotonic, wall = min(trips)
        self._offset = monotonic - middle
        wall_offset = wall - (middle + time.time() - time.perf_counter())
        return {
            "host": self.ready.host,
            "clock_offset": wall_offset,
            "monotonic_offset": self._offset,
            "clock_uncertainty": uncertainty,
        }

    def start_at(self, moment: float) -> None:
        self.send(repr(moment + self._offset).encode())

    def mark_lost(self, why: str, kind: type[LLMPerfError] = LLMPerfError) -> None:
        """Record the worker's fault. From here on, nothing that it sends is recorded."""
        with self._lock:
            if not self.done:
                self.fault = kind(self._mask(f"worker {self.number} {why}"))
                self._times.put(None)

    def _listen(self, plan: list[bytes]) -> None:
        try:
            for part in plan:
                self.send(part)
            while not self.done:
                message = messages.decode(self._link.receive())
                self.last_message_at = time.perf_counter()
                self._handle(message)
        except (OSError, EOFError):
            self.mark_lost("died")
        except Exception as error:
            kind = ConfigError if isinstance(error, ConfigError) else LLMPerfError
            self.mark_lost(f"{'was lost' if self.ready else 'could not start'}: {explain(error)}", kind)

    def _handle(self, message: messages.Message) -> None:
        if isinstance(message, messages.Time):
            self._times.put((message, self.last_message_at))
        elif isinstance(message, messages.Ready):
            self.ready = message
        elif isinstance(message, messages.Refused):
            self.mark_lost(
                f"could not run: {message.message}", ConfigError if message.bad_input else LLMPerfError
            )
        else:
            with self._lock:
                if self.done:
                    return
                if isinstance(message, End):
                    self.end = message
                else:
                    self._record_batch(message)

    def _record_batch(self, batch: Batch) -> None:
        self.reported += bytes(batch.issued - self.issued)
        self.issued, self.outcomes = batch.issued, batch.outcomes
        for finished in batch.finished:
            self.reported[finished.number // self._recorder.workers] = True
        self._recorder.add(batch, self.number)
