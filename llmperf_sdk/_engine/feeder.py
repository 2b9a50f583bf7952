"""Makes and encodes requests ahead of their due time, in a bounded queue."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice, starmap

import anyio
from attrs import evolve
from msgspec import Struct

from llmperf_sdk._engine.conversation import next_turn
from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.transcribe import well_formed
from llmperf_sdk._errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._plan.loads import Replay
from llmperf_sdk._protocols import Backend, Form, Request
from llmperf_sdk._protocols.abilities import Prepares
from llmperf_sdk._protocols.reply import Transcript
from llmperf_sdk._protocols.request import prompt_json

_MAX_REQUESTS = 4096
_MAX_BYTES = 32_000_000
_HEAD_START = 1.0
_REPLAY_HEAD_START = 10.0  # traces come in bursts, and have very long prompts
_PATIENCE = 300.0  # the first requests may have to load a tokenizer or a data set


class Planned(Struct, frozen=True, gc=False):
    request: Request
    prepared: object
    size: int


class Feeder:
    def __init__(
        self, requests: Callable[[int, int], Iterable[Request]], backend: Backend, options: Options
    ) -> None:
        self._requests = requests
        self._prepare = backend.prepare if isinstance(backend, Prepares) else lambda request: None
        self._form: Form = getattr(backend, "form", "text")
        self._options = options
        self._first_wave = first_wave = options.first_wave
        self._replaying = isinstance(options.load, Replay)
        self._ready: deque[Planned] = deque()
        self._capacity = _MAX_REQUESTS + first_wave
        self._bytes_made = self._bytes_taken = 0  # each is written by one thread
        self._running = False
        self._done = False
        self.first_at = 0.0
        self.measured_at: float | None = None
        """In a replay: the times of the whole trace's first request, and of its first measured one."""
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
                if time.perf_counter() - began > (_REPLAY_HEAD_START if self._replaying else _HEAD_START):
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
        if not self._ready and not self._options.worker:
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
        prompt = request.prompt
        size = len(prompt if isinstance(prompt, str) and prompt.isascii() else prompt_json(request))
        for turn in request.follow_ups:  # a later turn is refused now, and not in the middle of the run
            size += self.plan(next_turn(evolve(request, follow_ups=[turn]), "", self._form)).size
        return Planned(request, self._prepare(request), size)

    def plan_next_turn(self, earlier: Request, reply: Transcript) -> Planned:
        so_far = reply.usage.get("prompt_tokens", earlier.prompt_tokens)
        if so_far is not None:
            so_far += reply.usage.get("output_tokens", 0) - reply.usage.get("reasoning_tokens", 0)
        request = next_turn(earlier, well_formed("".join(reply.text)), self._form, so_far and max(so_far, 0))
        return Planned(request, self._prepare(request), 0)

    def _full(self) -> bool:
        heavy = self._bytes_made - self._bytes_taken > _MAX_BYTES and len(self._ready) >= self._first_wave
        return heavy or len(self._ready) >= self._capacity

    def _own_requests(self) -> Iterable[Request]:
        options = self._options
        first, step = options.stride
        if self._replaying:
            return islice(starmap(self._timed, enumerate(self._requests(0, 1))), first, options.limit, step)
        return islice(self._requests(first, step), options.own_limit)

    def _timed(self, number: int, request: Request) -> Request:
        if (at := getattr(request, "at", None)) is None:
            raise ConfigError("Replay needs requests that have a time (`at`), as those of a Trace do")
        if number == 0:
            self.first_at = at
        if number == self._options.warmup:
            self.measured_at = at
        return request

    def _work(self) -> None:
        try:
            for planned in map(self.plan, self._own_requests()):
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
