"""The life of a worker: it takes its share of the plan, waits for the start, and streams its records back."""

import pickle
import platform
import threading
import time
from contextlib import suppress

import anyio

from llmperf_sdk._engine.hosting import run_blocking, tune_process
from llmperf_sdk._engine.messages import Batch, End
from llmperf_sdk._engine.session import Session
from llmperf_sdk._engine.workers import talk
from llmperf_sdk._errors import ConfigError, explain
from llmperf_sdk._protocols.executor import Link
from llmperf_sdk._results.record import Settings


class _Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._start: float | None = None
        self._stopping = False
        self._end: End | None = None

    def send(self, message: talk.Message) -> None:
        with self._sending, suppress(OSError, EOFError):  # the listener hears of it too
            self._link.send(talk.encode(message))

    async def begin(self, settings: Settings) -> float:
        tune_process()  # again, now that the first requests are made
        self.send(talk.Ready(settings, platform.node()))
        while self._start is None:
            await anyio.sleep(0.001)
        return self._start

    def add(self, batch: Batch) -> None:
        self.send(batch)

    async def end(self, end: End) -> None:
        # A session that is about to raise ends too, and that must count as a loss and not as an end.
        if self._stopping:
            self.send(end)
        else:
            self._end = end

    def listen(self) -> None:
        with suppress(OSError, EOFError):
            while (order := self._link.receive()) != talk.STOP:
                if order == talk.TIME:
                    self.send(talk.Time(time.perf_counter(), time.time()))
                else:
                    self._start = float(order)
        self._stopping = True

    async def serve(self, session: Session) -> None:
        async def watch() -> None:
            while not self._stopping:
                await anyio.sleep(0.05)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            try:
                await session.run()
            except Exception as error:
                self.send(talk.Refused(session.mask(explain(error)), isinstance(error, ConfigError)))
            else:
                if self._end:
                    self.send(self._end)
            group.cancel_scope.cancel()


def main(link: Link) -> None:
    worker = _Worker(link)
    try:
        backend, workload = pickle.loads(link.receive())
        options, seed = pickle.loads(link.receive())
    except Exception as error:
        return worker.send(
            talk.Refused(f"the backend or workload does not load there: {explain(error)}", True)
        )
    tune_process()
    threading.Thread(target=worker.listen, name="llmperf listener", daemon=True).start()
    run_blocking(lambda: worker.serve(Session(backend, workload, options, seed, worker)))
