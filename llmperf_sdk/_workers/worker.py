"""Runs a worker: it takes its share of the plan, waits for the start, and streams its records back."""

import pickle
import platform
import threading
import time
from contextlib import suppress

import anyio

from llmperf_sdk._core.engine.loop import OwnLoop
from llmperf_sdk._core.engine.messages import Batch, End
from llmperf_sdk._core.engine.session import Session
from llmperf_sdk._core.engine.tuning import start_lean, tune_process
from llmperf_sdk._core.errors import ConfigError, explain
from llmperf_sdk._core.executor import Link
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._prompts.counting import PromptCounter
from llmperf_sdk._prompts.sizer import RequestSizer
from llmperf_sdk._workers import messages


class _Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._start: float | None = None
        self._end: End | None = None

    def send(self, message: messages.Message) -> None:
        with self._sending, suppress(OSError, EOFError):  # the listener sees the broken link too
            self._link.send(messages.encode(message))

    async def begin(self, settings: Settings) -> float:
        tune_process()  # again, now that the first requests are made
        self.send(messages.Ready(settings, platform.node()))
        while self._start is None:
            await anyio.sleep(0.001)
        return self._start

    def add(self, batch: Batch) -> None:
        self.send(batch)

    def end(self, end: End) -> None:
        self._end = end

    def serve(self, session: Session) -> None:
        loop = OwnLoop(session)
        threading.Thread(target=self._listen, args=[loop], name="llmperf listener", daemon=True).start()
        try:
            loop.run()
        except Exception as error:  # the session has ended too, but this must count as a loss
            self.send(messages.Refused(explain(error), isinstance(error, ConfigError)))
        else:
            if self._end:
                self.send(self._end)

    def _listen(self, loop: OwnLoop) -> None:
        with suppress(OSError, EOFError):
            while (command := self._link.receive()) != messages.STOP:
                if command == messages.TIME:
                    self.send(messages.Time(time.perf_counter(), time.time()))
                else:
                    self._start = float(command)
        loop.stop()


def main(link: Link) -> None:
    start_lean()
    worker = _Worker(link)
    try:
        backend, workload = pickle.loads(link.receive())
        plan, seed = pickle.loads(link.receive())
    except Exception as error:
        return worker.send(
            messages.Refused(f"the backend or workload does not load there: {explain(error)}", True)
        )
    tune_process()
    worker.serve(Session(backend, workload, plan, seed, worker, PromptCounter, RequestSizer))
