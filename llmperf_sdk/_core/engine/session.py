"""Carries out one process's part of a run, from set-up to its last record."""

import gc
import platform
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread
from attrs import evolve

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.backend_sessions import InnerSessions, opened, setup_requests_of
from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.engine.budget import Budget, limit_reached
from llmperf_sdk._core.engine.collector import Collector
from llmperf_sdk._core.engine.dispatcher import Dispatcher
from llmperf_sdk._core.engine.feeder import Feeder
from llmperf_sdk._core.engine.messages import INTERRUPTED, End, Sink
from llmperf_sdk._core.engine.options import kept_options
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.sampler import metrics_sampler
from llmperf_sdk._core.engine.scheduler import Scheduler
from llmperf_sdk._core.engine.send import attempt
from llmperf_sdk._core.engine.threads import stop_threads
from llmperf_sdk._core.engine.tuning import make_room_for_descriptors
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_choice, explain
from llmperf_sdk._core.installed import installed_plugins
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.mask import include, mask_of, masked_values, masking_errors
from llmperf_sdk._core.protocols import (
    FORMS,
    TASKS,
    Backend,
    Context,
    Finding,
    Form,
    Share,
    Sizer,
    Task,
    Tokenizer,
    Workload,
    requests_in_share,
)
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.build import CountPrompt, DueRequest, RecordBuilder
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.redaction import Redactor
from llmperf_sdk._core.schedule import describe_load

_SPARE_DESCRIPTORS = 32
_ROOM_TO_THINK = 1024
_REQUESTS_WORTH_A_COLLECTION = 256


class Session:
    """Opens the backend, and wires the feeder, scheduler, dispatcher and collector together."""

    def __init__(
        self,
        backend: Backend,
        workload: Workload,
        plan: RunPlan,
        seed: int,
        sink: Sink,
        prompt_counter: Callable[[Tokenizer, Form, Task], CountPrompt],
        sizer: Callable[[Context], Sizer],
    ) -> None:
        self._prompt_counter, self._sizer = prompt_counter, sizer
        self._backend = backend
        self._workload = workload
        self._plan = plan
        self._seed = seed
        self._sink = sink
        tokenizer = getattr(workload, "tokenizer", None)
        self._tokenizer = tokenizer if isinstance(tokenizer, Tokenizer) else None
        self.mask = mask_of(backend, workload, tokenizer)
        self._redactor = Redactor(self.mask)
        self._findings: list[Finding] = []
        self._setup_requests: list[str] = []
        self._listed_by_backend = 0
        self._inner_sessions = InnerSessions(self.mask)
        self._running: tuple[Dispatcher, Collector] | None = None
        self._ending = threading.Lock()
        self._budget = Budget(plan, generates=self._task == "generate") if plan.options["max_cost"] else None

    @property
    def is_sending(self) -> bool:
        return bool((running := self._running) and running[0].in_flight)

    @property
    def is_overdue(self) -> bool:
        return bool((running := self._running) and running[0].is_overdue)

    def end(self, cause: Finding | None = None) -> None:
        """Hand on the last records, and end the run. Another thread calls it if the loop is stuck."""
        with self._ending:
            if not self._running:
                return
            (dispatcher, collector), self._running = self._running, None
            collector.finish()
            stopped = dispatcher.deadline - dispatcher.start if dispatcher.reached_deadline else None
            findings = [*filter(None, [cause]), *self._findings]
            late = setup_requests_of(self._backend)[self._listed_by_backend :]
            self._sink.end(
                End(
                    collector.last_sent if stopped is None else stopped,
                    findings,
                    tuple(map(self.mask, (*late, *self._inner_sessions.setup_requests))),
                    self._budget.spent if self._budget else None,
                )
            )

    async def run(self) -> None:
        self._check_descriptors()
        with masking_errors(self.mask):
            await self._run()

    async def _run(self) -> None:
        async with AsyncExitStack() as sources:
            await self._open_backend(sources)
            self._redactor.add_settings(describe(self._backend), describe(self._workload))
            feeder = self._make_feeder()
            sources.push_async_callback(stop_threads, feeder.background)
            made = await feeder.fill(self._plan.options["timeout"])
            if made >= _REQUESTS_WORTH_A_COLLECTION and gc.isenabled() and not gc.get_freeze_count():
                gc.collect()  # else making those requests sets off a full collection as the first ones leave
            await self._measure(feeder, sources)

    async def _open_backend(self, stack: AsyncExitStack) -> None:
        try:
            self._backend = await stack.enter_async_context(opened(self._backend))
            include(self.mask, self._backend)
            check_choice("form of the backend", self._form, FORMS)
            check_choice("task of the backend", self._task, TASKS)
        except LLMPerfError:
            raise
        except Exception as error:
            raise LLMPerfError(f"setting up the backend raised {explain(error)}") from error

    async def _close_backend(self, stack: AsyncExitStack) -> None:
        try:
            await stack.aclose()
        except Exception as error:
            message = self.mask(f"Closing the backend raised {explain(error)}.")
            self._findings.append(Finding("close_failed", message, "The measurement is unaffected."))

    @property
    def _form(self) -> Form:
        return getattr(self._backend, "form", "text")

    @property
    def _task(self) -> Task:
        return getattr(self._backend, "task", "generate")

    @property
    def _as_sent(self) -> Callable[[Request], Request]:
        return getattr(self._backend, "with_defaults", lambda request: request)

    def _make_feeder(self) -> Feeder:
        loop = anyio.lowlevel.current_token()

        def count_on_server(request: Request) -> int:
            return anyio.from_thread.run(self._count_on_server, feeder, request, token=loop)

        def requests(share: Share) -> Iterable[Request]:
            context = Context(
                seed=self._seed,
                form=self._form,
                task=self._task,
                context_tokens=getattr(self._backend, "context_tokens", None),
                load=self._plan.load,
                bounded=self._plan.bounded and not isinstance(self._plan.load, Replay),
                share=share,
                cache_salt=self._plan.cache_salt,
                check=feeder.prepare,
                as_sent=self._as_sent,
                count_on_server=count_on_server,
                report=self._report,
                tokenizer=self._tokenizer,
                sizer=self._sizer,
            )
            return requests_in_share(self._workload, context)

        feeder = Feeder(requests, self._backend, self._plan)
        return feeder

    async def _count_on_server(self, feeder: Feeder, request: Request) -> int:
        # A reasoning model may refuse a limit that leaves it no room to think.
        for probe in (request, evolve(request, output_tokens=_ROOM_TO_THINK)):
            self._setup_requests.append("a short generation, to learn how the server counts a prompt")
            prepared, timeout = feeder.prepare(probe), self._plan.options["timeout"]
            if self._budget and not self._budget.reserve(-1, prepared):
                raise ConfigError("max_cost does not cover the requests that learn how the server counts")
            async with self._inner_sessions.hosting():
                reply = await attempt(self._backend, DueRequest(0, 0), prepared, Clock(), timeout)
            if self._budget:
                self._budget.settle(-1, prepared, reply)
            if not (reply.failure and reply.http_status == 400 and "token" in reply.failure[1]):
                break
        if reply.failure and not reply.usage.get("prompt_tokens"):
            cause = self._redactor.error(reply.failure[1], request)
            raise ConfigError(f"asking the server to count a prompt failed: {cause}")
        if not reply.usage.get("prompt_tokens"):
            raise ConfigError('this server does not report prompt counts; use count="model" or "text"')
        return reply.usage["prompt_tokens"]

    async def _measure(self, feeder: Feeder, sources: AsyncExitStack) -> None:
        tokenizer = self._tokenizer
        counter = None if tokenizer is None else self._prompt_counter(tokenizer, self._form, self._task)
        count_prompt = counter and (lambda request: counter(self._as_sent(request)))
        builder = RecordBuilder(
            self._redactor,
            tokenizer=None
            if getattr(tokenizer, "server_scale", None)
            else tokenizer,  # that one only estimates
            count_prompt=count_prompt,
            trusts_lengths=bool(counter) and "count" in describe(self._workload),
            task=self._task,
            worker=self._plan.worker,
            report=self._report,
        )
        first_sample = await self._first_sample()
        settings = self._settings(await _template_tokens(count_prompt))
        await anyio.lowlevel.checkpoint()  # a run that was stopped during its set-up sends nothing
        start = await self._sink.begin(settings)
        dispatcher = Dispatcher(self._backend, feeder, self._plan, start, self._budget)
        feeder.unrecorded = dispatcher.finished
        collector = Collector(
            dispatcher, builder, self._sink, "is_repeat" in getattr(self._backend, "supports", ())
        )
        feeder.background.loop_is_late = collector.background.loop_is_late = dispatcher.clock.is_late
        observers = []
        if first_sample and self._read_metrics:
            collector.samples.append(first_sample)
            observers.append(
                metrics_sampler(self._read_metrics, dispatcher, collector.samples.append, self._report)
            )
        for thread in (collector.background, *observers):
            thread.start()
        self._running, cause = (dispatcher, collector), None
        try:
            async with self._inner_sessions.hosting():
                await dispatcher.run(Scheduler(dispatcher, feeder, self._plan, self._seed).run)
            self._note_early_stop(feeder, dispatcher)
            await stop_threads(*observers)
            await self._close_backend(sources)
        except BaseException:
            cause = INTERRUPTED
            raise
        finally:
            try:
                await stop_threads(*observers, collector.background)
            finally:
                self.end(cause)

    def _note_early_stop(self, feeder: Feeder, dispatcher: Dispatcher) -> None:
        plan, budget = self._plan, self._budget
        is_out_of_time = budget and dispatcher.deadline == dispatcher.start + budget.seconds
        if budget and (budget.is_used_up or (is_out_of_time and dispatcher.reached_deadline)):
            return self._findings.append(limit_reached(plan.options["max_cost"] or 0))
        if dispatcher.reached_deadline or dispatcher.outcomes.total() == plan.worker_limit:
            return
        only_warmup = dispatcher.outcomes.total() == dispatcher.outcomes["warmup"]
        if feeder.error or dispatcher.gave_up:
            cause = dispatcher.gave_up or f"making a request raised {explain(feeder.error or Exception())}"
            message = f"The run stopped early: {self._redactor.error(cause, dispatcher.gave_up_on)}."
            self._findings.insert(0, Finding("stopped_early", message, "Mend that, and run again."))
        elif plan.bounded or only_warmup:
            message = f"The workload ran out after {dispatcher.outcomes.total()} requests."
            self._findings.append(Finding("workload_ended", message, "Supply more, or ask for less."))

    def _report(self, finding: Finding) -> None:
        if all(finding.code != known.code for known in self._findings):
            self._findings.append(
                Finding(finding.code, self.mask(finding.message), self.mask(finding.remedy))
            )

    @property
    def _read_metrics(self) -> Callable[[], Mapping[str, Any]] | None:
        return None if self._plan.worker else getattr(self._backend, "read_metrics", None)

    async def _first_sample(self) -> ServerSample | None:
        """Read the server's metrics before any traffic, which also shows a wrong address."""
        if not self._read_metrics:
            return None
        try:
            return ServerSample(at=0.0, **await anyio.to_thread.run_sync(self._read_metrics))
        except Exception as error:
            raise ConfigError(f"reading the server's metrics failed: {explain(error)}") from None

    def _check_descriptors(self) -> None:
        if sys.platform == "win32":
            return
        import resource

        allowed, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], self._plan.initial_concurrency
        make_room_for_descriptors(needed + _SPARE_DESCRIPTORS)
        if 0 <= allowed < needed + _SPARE_DESCRIPTORS:
            message = f"This process may open {allowed} files, which is too few for {needed} connections."
            finding = Finding("descriptor_limit", message, "Raise the limit with ulimit -n.")
            self._findings.append(finding)
            warnings.warn(f"{finding.message} {finding.remedy}", RuntimeWarning, stacklevel=2)

    def _settings(self, template: Mapping[str, int]) -> Settings:
        def described(part: object) -> dict[str, Any]:
            return dict(masked_values(describe(part), self.mask))

        plan, backend = self._plan, described(self._backend) | {"form": self._form}
        if getattr(self._backend, "stream", True) is False:
            backend["stream"] = False
        if self._task != "generate":
            backend["task"] = self._task
        by_backend = backend.pop("setup_requests", ())
        self._listed_by_backend = len(by_backend)
        return Settings(
            setup_requests=(*by_backend, *self._setup_requests),
            backend=backend,
            workload=described(self._workload),
            load=describe_load(plan.load),
            tokenizer=None if self._tokenizer is None else described(self._tokenizer) | {**template},
            seed=self._seed,
            **kept_options(plan.options, self.mask),
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            versions=dict(_versions()),
        )


async def _template_tokens(count_prompt: CountPrompt | None) -> dict[str, int]:
    """Return how many tokens every prompt has around its text, which a server's cache may rightly hold."""
    with suppress(Exception):  # a tokenizer that fails on this must not cost the run
        if count_prompt:
            return {
                "template_tokens": await anyio.to_thread.run_sync(
                    count_prompt, Request(""), abandon_on_cancel=True
                )
            }
    return {}


@cache
def _versions() -> dict[str, str]:
    plugins = {plugin.distribution: plugin.version for plugin in installed_plugins()}
    libraries = {name: metadata.version(name) for name in ("anyio", "httpx")}
    return {**plugins, **libraries, "python": platform.python_version(), "system": platform.platform()}
