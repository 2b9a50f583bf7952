"""Makes and encodes requests ahead of their due time, in a bounded queue."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

import anyio
from attrs import frozen

from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._protocols import Request
from llmperf_sdk._protocols.request import prompt_json

_MAX_REQUESTS = 4096
_MAX_BYTES = 16_000_000
_HEAD_START = 1.0
_PATIENCE = 300.0  # the first requests may have to load a tokenizer or a data set


@frozen
class Planned:
    request: Request
    prepared: object
    size: int


class Feeder:
    def __init__(
        self,
        requests: Callable[[], Iterable[Request]],
        prepare: Callable[[Request], object],
        limit: int | None,
        first_wave: int,
    ) -> None:
        self._requests = requests
        self._prepare = prepare
        self._limit = limit
        self._first_wave = first_wave
        self._ready: deque[Planned] = deque()
        self._capacity = _MAX_REQUESTS + first_wave
        self._bytes_made = self._bytes_taken = 0  # each is written by one thread
        self._running = False
        self._done = False
        self.error: BaseException | None = None
        self.helper = Helper("feeder", self._work)

    async def fill(self, timeout: float) -> int:
        """Get ahead before the clock starts, and say how far. What goes wrong by then is raised."""
        self.helper.thread.start()
        began = None
        made, made_at, patience = 0, time.perf_counter(), max(timeout, _PATIENCE)
        while not self._done and not self._full():
            if len(self._ready) >= self._first_wave:
                began = began or time.perf_counter()
                if time.perf_counter() - began > _HEAD_START:
                    break
            elif len(self._ready) > made:
                made, made_at = len(self._ready), time.perf_counter()
            elif time.perf_counter() - made_at > patience:
                raise ConfigError(f"the workload gave no request for {patience:g} s")
            await anyio.sleep(0.002)
        if isinstance(self.error, LLMPerfError):
            raise self.error
        if self.error:
            raise ConfigError(f"making a request raised {explain(self.error)}") from self.error
        if not self._ready:
            raise ConfigError("the workload gave no requests")
        # From here on, replace only what is taken: running flat out would compete with the loop.
        self._capacity = max(len(self._ready), 2 * self._first_wave)
        self._running = True
        return len(self._ready)

    @property
    def exhausted(self) -> bool:
        return self._done and not self._ready

    def take(self) -> Planned | None:
        if not self._ready:
            return None
        planned = self._ready.popleft()
        self._bytes_taken += planned.size
        return planned

    def plan(self, request: object) -> Planned:
        if not isinstance(request, Request):
            raise ConfigError(
                f"a workload must give llmperf_sdk.Request objects, not {type(request).__name__}"
            )
        size = len(prompt_json(request))
        return Planned(request, self._prepare(request), size)

    def _full(self) -> bool:
        heavy = self._bytes_made - self._bytes_taken > _MAX_BYTES and len(self._ready) >= self._first_wave
        return heavy or len(self._ready) >= self._capacity

    def _work(self) -> None:
        try:
            for request in islice(self._requests(), self._limit):
                planned = self.plan(request)
                self._bytes_made += planned.size
                self._ready.append(planned)
                if self._running and len(self._ready) > self._capacity / 2:
                    self.helper.give_way()
                while self._full() and not self.helper.rest(0.005):
                    pass
                if self.helper.stopping.is_set():
                    break
        except BaseException as error:
            self.error = error
        finally:
            self._done = True
