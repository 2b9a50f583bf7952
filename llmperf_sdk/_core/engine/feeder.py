"""Makes and encodes requests ahead of their due time, in a bounded queue."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sized
from itertools import count, islice, starmap

import anyio
from attrs import evolve
from msgspec import Struct

from llmperf_sdk._core.abilities import Prepares
from llmperf_sdk._core.engine.conversation import NO_ANSWER, next_turn
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.threads import BackgroundThread
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._core.loads import Concurrency, Replay
from llmperf_sdk._core.protocols import Backend, Form, Share
from llmperf_sdk._core.request import Request, prompt_json

_MAX_REQUESTS = 4096
_FEWEST_REQUESTS, _ROUNDS_AHEAD = 1024, 4
_MAX_BYTES = 32_000_000
_LARGE_BYTES = 100_000  # encoding one holds the GIL for so long that the loop needs a turn after each
_MAX_UNRECORDED_BYTES = 64_000_000
_HEAD_START_SECONDS = 1.0
_REPLAY_HEAD_START_SECONDS = 10.0  # traces come in bursts, and have very long prompts
_FIRST_REQUEST_SECONDS = 300.0  # the first requests may have to load a tokenizer or a data set


class PreparedRequest(Struct, frozen=True, gc=False):
    request: Request
    prepared: object
    size: int


class Feeder:
    def __init__(
        self, requests: Callable[[Share], Iterable[Request]], backend: Backend, plan: RunPlan
    ) -> None:
        self._requests = requests
        self._prepare = backend.prepare if isinstance(backend, Prepares) else lambda request: None
        self.form: Form = getattr(backend, "form", "text")
        self._plan = plan
        pays_for_output = plan.options["max_cost"] and (plan.options["prices"] or {}).get("output")
        self._needs_limits = pays_for_output and getattr(backend, "task", "generate") == "generate"
        self._initial_concurrency = initial_concurrency = plan.initial_concurrency
        self._replaying = isinstance(plan.load, Replay)
        self._trace_seconds = plan.seconds * plan.load.speed if isinstance(plan.load, Replay) else math.inf
        self._is_past_the_end = False
        self._ready: deque[PreparedRequest] = deque()
        self._capacity = _MAX_REQUESTS + initial_concurrency
        if isinstance(plan.load, Concurrency):  # it has no bursts beyond its streams, and so starts sooner
            self._capacity = min(self._capacity, max(_FEWEST_REQUESTS, _ROUNDS_AHEAD * initial_concurrency))
        self._bytes_made = self._bytes_taken = 0  # each is written by one thread
        self._latest_size = 0
        self.unrecorded: Sized = ()
        """The finished requests that wait for their records. They hold memory too, if the disk is slow."""
        self._running = False
        self._done = False
        self.first_at: float | None = None
        self.measured_at: float | None = None
        """In a replay: the times of the whole trace's first request, and of its first measured one."""
        self.error: BaseException | None = None
        self.background = BackgroundThread("feeder", self._work)

    async def fill(self, timeout: float) -> int:
        """Make requests before the load starts, and return how many. An error until then is raised."""
        self.background.start()
        began = None
        made, made_at, patience = 0, anyio.current_time(), max(timeout, _FIRST_REQUEST_SECONDS)
        while not self._done and not self._full():
            if len(self._ready) >= self._initial_concurrency:
                began = began or time.perf_counter()
                if time.perf_counter() - began > (
                    _REPLAY_HEAD_START_SECONDS if self._replaying else _HEAD_START_SECONDS
                ):
                    break
            elif len(self._ready) > made:
                made, made_at = len(self._ready), anyio.current_time()
            elif anyio.current_time() - made_at > patience:
                raise ConfigError(f"the workload gave no request for {patience:g} s")
            await anyio.sleep(0.002)
        if isinstance(self.error, LLMPerfError):
            raise self.error
        if self.error:
            raise ConfigError(f"making a request raised {explain(self.error)}") from self.error
        if not self._ready and not self._plan.worker:
            raise ConfigError("the workload gave no requests")
        # From here on, replace only what is taken: running flat out would compete with the loop.
        self._capacity = max(len(self._ready), 2 * self._initial_concurrency)
        self._running = True
        return len(self._ready)

    @property
    def exhausted(self) -> bool:
        return self._done and not self._ready

    @property
    def known_size(self) -> int | None:
        """How many requests are left, if the last one has been made."""
        return len(self._ready) if self._done else None

    def upcoming(self, most: int) -> list[Request]:
        """Return the next requests that are ready, and leave them in place."""
        return [prepared.request for prepared in islice(self._ready.copy(), most)]

    def take(self) -> PreparedRequest | None:
        if not self._ready:
            return None
        prepared = self._ready.popleft()
        self._bytes_taken += prepared.size
        return prepared

    def prepare(self, request: object) -> PreparedRequest:
        """Have the backend encode a request, or refuse it with ConfigError."""
        if not isinstance(request, Request):
            raise ConfigError(
                f"a workload must give llmperf_sdk.Request objects, not {type(request).__name__}"
            )
        prompt = request.prompt
        size = len(prompt if isinstance(prompt, str) and prompt.isascii() else prompt_json(request))
        if request.documents:
            size += sum(len(document.encode(errors="replace")) for document in request.documents)
        if self._needs_limits and not request.output_tokens:
            raise ConfigError(
                "max_cost needs output_tokens on every request, since a reply could cost any sum"
            )
        for turn in request.follow_ups:  # a later turn is refused now, and not in the middle of the run
            later = self.prepare(next_turn(request, NO_ANSWER, turn, self.form)).size
            size = size + later if turn.send_history else max(size, later)  # whole prompts share their text
        return PreparedRequest(request, self._prepare(request), size)

    def _full(self) -> bool:
        heavy = (
            self._bytes_made - self._bytes_taken > _MAX_BYTES
            and len(self._ready) >= self._initial_concurrency
        )
        is_clogged = (len(self.unrecorded) - 1) * self._latest_size > _MAX_UNRECORDED_BYTES
        return heavy or is_clogged or len(self._ready) >= self._capacity or self._is_past_the_end

    @property
    def _pause(self) -> float:
        """How long a full queue can be left alone. Waking up costs as much as making several requests."""
        return 0.02 if len(self._ready) >= _FEWEST_REQUESTS else 0.005

    def _own_requests(self) -> Iterable[Request]:
        plan = self._plan
        if self._replaying:  # every worker needs the whole trace's first times
            every = starmap(self._timed, enumerate(self._requests(Share())))
            return islice(every, plan.share.first, plan.limit, plan.share.step)
        return islice(self._requests(plan.share), plan.worker_limit)

    def _timed(self, number: int, request: Request) -> Request:
        if (at := getattr(request, "at", None)) is None:
            if number < self._plan.warmup and self.first_at is None:  # it goes before the trace begins
                return request
            raise ConfigError("Replay needs requests that have a time (`at`), as those of a Trace do")
        if self.first_at is None:
            self.first_at = at
        if number == self._plan.warmup:
            self.measured_at = at
        return request

    def _work(self) -> None:
        try:
            sessions = count(self._plan.share.first, self._plan.share.step)
            for request in self._own_requests():
                if isinstance(request, Request) and request.follow_ups:
                    request = evolve(request, session=next(sessions))
                prepared = self.prepare(request)
                self._bytes_made += prepared.size
                self._latest_size = prepared.size
                self._ready.append(prepared)
                if self._replaying and self.measured_at is not None:
                    self._is_past_the_end = (request.at or 0.0) > self.measured_at + self._trace_seconds
                if self._running and (prepared.size > _LARGE_BYTES or len(self._ready) > self._capacity / 2):
                    self.background.yield_gil()
                while self._full() and not self.background.rest(self._pause):
                    pass
                if self.background.stopping.is_set():
                    break
        except BaseException as error:
            self.error = error
        finally:
            self._done = True
