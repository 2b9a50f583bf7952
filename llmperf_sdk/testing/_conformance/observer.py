"""Runs a backend inside a wrapper that watches ``generate``, so that no verdict rests on the engine's."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Generator, Iterator, Sequence
from contextlib import (
    asynccontextmanager,
    contextmanager,
    suppress,
)
from time import perf_counter
from typing import Any, cast

import anyio
import attrs

from llmperf_sdk._core.abilities import Describes, Prepares
from llmperf_sdk._core.backend_sessions import opened
from llmperf_sdk._core.errors import LLMPerfError
from llmperf_sdk._core.loads import Concurrency
from llmperf_sdk._core.protocols import Backend, Context
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import REQUEST_FIELDS, Request
from llmperf_sdk._run.functions import run
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.trial import Output, Trial
from llmperf_sdk.testing._conformance.verdicts import require

LONGEST_TIMEOUT = 120.0
_MOST_CANCELLATIONS = 100  # anyio raises one at each await, so honest clean-up sees a few
_SAMPLE_SECONDS = 0.001
_NOT_THE_PLUGIN = ("asyncio", "anyio", "selectors", "uvloop", "llmperf_sdk")


class Observer:
    """Sends trials through a backend, a run at a time, and checks each run for leaked credentials."""

    def __init__(self, backend: Backend, credentials: Credentials) -> None:
        self.backend, self.credentials = backend, credentials
        self.timeout = LONGEST_TIMEOUT
        self.settings: dict[str, Any] = {}
        """The backend's settings in the last run's result."""

    def run(self, *requests: Request | Trial, at_once: bool = False) -> list[Trial]:
        """Send the requests in one new run, and return what was seen of each."""
        trials = [item if isinstance(item, Trial) else Trial(item) for item in requests]
        watched = _WatchedBackend(self.backend, trials)
        load = Concurrency(len(trials) if at_once else 1, ramp=0)
        try:
            result = run(watched, _Numbered(trials), load, timeout=self.timeout)
        except LLMPerfError as error:
            self.credentials.learn(self.backend)
            self.credentials.check_error(str(error))
            raise
        self.settings = result.settings.backend
        self.credentials.learn(self.backend, watched.session_backend)
        self.credentials.check_shown(watched.session_backend, watched.told)
        for record in result.records:
            trial = trials[int(record.label or 0)]
            trial.record = record
            self.credentials.check_reply(trial)
        errors = [record.error for record in result.records if record.error]
        require(len(result.records) == len(trials), f"a run stopped early: {errors[:1]}")
        return trials


@attrs.frozen
class _Numbered:
    """The trials' requests, each with its number as its label."""

    trials: Sequence[Trial]
    finite = True

    def requests(self, context: Context) -> list[Request]:
        return [attrs.evolve(trial.request, label=str(number)) for number, trial in enumerate(self.trials)]


class _WatchedBackend:
    """Stands in for a backend during one run."""

    def __init__(self, backend: Backend, trials: Sequence[Trial]) -> None:
        self.session_backend = backend
        self.told: dict[str, object] = {}
        """What ``describe`` gave inside the session, before the engine masked it."""
        self._trials = trials
        self._requests = [_WatchedRequest.of(trial) for trial in trials]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session_backend, name)

    def describe(self) -> dict[str, object]:
        backend = self.session_backend
        self.told = dict(backend.describe()) if isinstance(backend, Describes) else {}
        return self.told

    def prepare(self, request: Request) -> object:
        backend = self.session_backend
        return (
            backend.prepare(self._requests[int(request.label or 0)])
            if isinstance(backend, Prepares)
            else None
        )

    @asynccontextmanager
    async def session(self) -> AsyncIterator["_WatchedBackend"]:
        async with opened(self.session_backend) as self.session_backend:
            yield self

    async def generate(self, request: Request, reply: Reply) -> None:
        number = int(request.label or 0)
        trial, own_request = self._trials[number], self._requests[number]
        with _sampling(trial), anyio.CancelScope() as scope:
            stepper = _Stepper(trial, scope)
            watched_reply = cast(Reply, _WatchedReply(reply, own_request, stepper))
            try:
                await stepper.drive(self.session_backend.generate(own_request, watched_reply))
            except BaseException as error:
                trial.ending = "cancelled" if _is_cancellation(error) else "raised"
                raise
            finally:
                trial.response_id = reply.response_id
            trial.ending = trial.ending or "returned"


class _WatchedRequest(Request):
    """A request that notes which of its fields are read."""

    @classmethod
    def of(cls, trial: Trial) -> Request:
        request = cls(**{name: getattr(trial.request, name) for name in REQUEST_FIELDS})
        vars(request)["read"] = trial.fields_read
        return request

    def __getattribute__(self, name: str) -> Any:
        if name in REQUEST_FIELDS:
            vars(self).get("read", set()).add(name)
        # attrs compares and copies by __class__, so this equals the plain request, and evolves into one.
        return Request if name == "__class__" else super().__getattribute__(name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return attrs.evolve, (attrs.evolve(self),)


class _Stepper:
    """Drives ``generate`` one step at a time, to time the steps and to disturb it between two."""

    def __init__(self, trial: Trial, scope: anyio.CancelScope) -> None:
        self.trial, self._scope = trial, scope
        self._thread = threading.get_ident()
        self._step_began: float | None = None
        self._busy = 0.0

    def note_output(self, text: str, *, is_answer: bool) -> None:
        began = self._step_began if threading.get_ident() == self._thread else None
        step = None if began is None else len(self.trial.steps)
        busy = self._busy + (0.0 if began is None else perf_counter() - began)
        self.trial.outputs.append(Output(text, is_answer, step, busy, self.trial.position()))
        if threading.get_ident() == self._thread:
            self._cancel_if_due()

    def _cancel_if_due(self) -> None:
        trial = self.trial
        after_output = trial.disturbance == "cancel after output" and trial.outputs
        if trial.cancelled_at_step is None and (trial.disturbance == "cancel at once" or after_output):
            trial.cancelled_at_step = len(trial.steps)
            self._scope.cancel()

    def drive(self, work: Awaitable[None]) -> Awaitable[None]:
        return _Awaitable(self._steps(work.__await__()))

    def _steps(self, work: Generator[Any, Any, None]) -> Generator[Any, Any, None]:
        trial = self.trial
        value, error = None, cast(BaseException | None, None)
        while trial.cancellations <= _MOST_CANCELLATIONS:
            self._step_began = began = perf_counter()
            try:
                awaited = work.send(value) if error is None else work.throw(error)
            except StopIteration:
                return
            finally:
                ended, self._step_began = perf_counter(), None
                trial.steps.append(ended - began)
                self._busy += ended - began
            self._cancel_if_due()
            try:
                value, error = (yield awaited), None
            except BaseException as thrown:
                value, error = None, thrown
                trial.cancellations += isinstance(thrown, asyncio.CancelledError)
            trial.waits.append(perf_counter() - ended)
            if trial.disturbance == "break the connection" and len(trial.waits) == 1 and error is None:
                error = ConnectionResetError("the conformance kit broke the connection")
        trial.ending = "abandoned"  # or the run would never end
        with suppress(RuntimeError):
            work.close()


@attrs.frozen
class _Awaitable:
    steps: Generator[Any, Any, None]

    def __await__(self) -> Generator[Any, Any, None]:
        return self.steps


class _WatchedReply:
    """Passes every use on to the engine's reply, and notes the output and the notes as they are given."""

    _reply: Reply
    _stepper: _Stepper

    def __init__(self, reply: Reply, request: Request, stepper: _Stepper) -> None:
        vars(self).update(_reply=reply, _stepper=stepper, request=request)

    def __getattribute__(self, name: str) -> Any:
        # isinstance asks for __class__, which also tells whether the reply is sealed.
        return type(self._reply) if name == "__class__" else super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reply, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._reply, name, value)

    def text(self, text: str) -> None:
        self._reply.text(text)
        if text:
            self._stepper.note_output(text, is_answer=True)
        else:
            self._stepper.trial.blanks += 1

    def reasoning(self, text: str) -> None:
        self._reply.reasoning(text)
        if text:
            self._stepper.note_output(text, is_answer=False)

    def tool_call(self, **part: Any) -> None:
        self._reply.tool_call(**part)
        self._stepper.note_output(part.get("arguments") or "", is_answer=False)

    def output(self) -> None:
        self._reply.output()
        self._stepper.note_output("", is_answer=False)

    def note(self, /, **values: Any) -> None:
        self._stepper.trial.notes.append(values)
        self._reply.note(**values)


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return isinstance(error, asyncio.CancelledError)


@contextmanager
def _sampling(trial: Trial) -> Iterator[None]:
    """Count where this thread is found. That shows a blocking call in a task or callback of the backend's."""
    loop_thread, stop = threading.get_ident(), threading.Event()

    def sample() -> None:
        while not stop.wait(_SAMPLE_SECONDS) and (frame := sys._current_frames().get(loop_thread)):
            module = str(frame.f_globals.get("__name__"))
            is_ours = module.partition(".")[0] in _NOT_THE_PLUGIN
            trial.samples[None if is_ours else f"{module}.{frame.f_code.co_qualname}"] += 1

    thread = threading.Thread(target=sample, name="llmperf conformance", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
