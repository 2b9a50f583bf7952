"""One process's part in a run, from set-up to its last record."""

import gc
import platform
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import UTC, datetime
from functools import cache
from importlib import metadata

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread
from attrs import evolve

from llmperf_sdk._engine.attempt import attempt
from llmperf_sdk._engine.collector import Collector
from llmperf_sdk._engine.dispatcher import Dispatcher
from llmperf_sdk._engine.feeder import Feeder
from llmperf_sdk._engine.helper import dismiss
from llmperf_sdk._engine.messages import End, Sink
from llmperf_sdk._engine.observers import metrics_sampler
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.pacer import Pacer
from llmperf_sdk._engine.transcribe import Job, Transcriber
from llmperf_sdk._errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._plan.amend import share_of
from llmperf_sdk._plan.loads import Replay
from llmperf_sdk._plan.schedule import describe_load
from llmperf_sdk._protocols import Backend, Context, Finding, Form, Request, Tokenizer, Workload
from llmperf_sdk._protocols.abilities import OpensSessions, describe
from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk._results.objective import as_objective
from llmperf_sdk._results.record import ServerSample, Settings

_SPARE_DESCRIPTORS = 32
_WORTH_COLLECTING = 256


INTERRUPTED = Finding(
    "interrupted",
    "The run was interrupted.",
    "The records so far are true, but they cover less than was planned.",
)


class Session:
    def __init__(self, backend: Backend, workload: Workload, options: Options, seed: int, sink: Sink) -> None:
        self._backend = backend
        self._workload = workload
        self._options = options
        self._seed = seed
        self._sink = sink
        tokenizer = getattr(workload, "tokenizer", None)
        self._tokenizer = tokenizer if isinstance(tokenizer, Tokenizer) else None
        self._findings: list[Finding] = []
        self._setup_requests: list[str] = []

    async def run(self) -> None:
        self._check_descriptors()
        async with AsyncExitStack() as sources:
            await self._open_backend(sources)
            feeder = self._make_feeder()
            sources.push_async_callback(dismiss, feeder.helper)
            if await feeder.fill(self._options.timeout) >= _WORTH_COLLECTING and gc.isenabled():
                gc.collect()  # else making those requests sets off a full collection as the first ones leave
            await self._measure(feeder, sources)

    async def _open_backend(self, stack: AsyncExitStack) -> None:
        backend = self._backend
        try:
            if isinstance(backend, OpensSessions):
                self._backend = await stack.enter_async_context(backend.session())
            elif isinstance(backend, AbstractAsyncContextManager):
                await stack.enter_async_context(backend)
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
    def mask(self) -> Callable[[str], str]:
        return getattr(self._backend, "mask", str)

    def _make_feeder(self) -> Feeder:
        loop = anyio.lowlevel.current_token()

        def count_on_server(request: Request) -> int:
            return anyio.from_thread.run(self._count_on_server, feeder, request, token=loop)

        def requests(first: int, step: int) -> Iterable[Request]:
            context = Context(
                seed=self._seed,
                form=self._form,
                bounded=self._options.bounded and not isinstance(self._options.load, Replay),
                check=feeder.plan,
                count_on_server=count_on_server,
                report=self._report,
            )
            return share_of(self._workload, context, first, step)

        feeder = Feeder(requests, self._backend, self._options)
        return feeder

    async def _count_on_server(self, feeder: Feeder, request: Request) -> int:
        self._setup_requests.append("a short generation, to learn how the server counts a prompt")
        planned = feeder.plan(request)
        reply = await attempt(self._backend, Job(0, 0), planned, Clock(), self._options.timeout)
        if reply.failure:
            raise ConfigError(self.mask(f"asking the server to count a prompt failed: {reply.failure[1]}"))
        if not reply.usage.get("prompt_tokens"):
            raise ConfigError('this server does not report prompt counts; use count="model" or "text"')
        return reply.usage["prompt_tokens"]

    async def _measure(self, feeder: Feeder, sources: AsyncExitStack) -> None:
        transcriber = Transcriber(self._tokenizer, self._form, self.mask, self._options.worker)
        first_sample = await self._first_sample()
        start = await self._sink.begin(self._settings())
        dispatcher = Dispatcher(self._backend, feeder, self._options, start)
        collector = Collector(dispatcher, transcriber, self._sink)
        observers = []
        if first_sample and self._read_metrics:
            collector.samples.append(first_sample)
            observers.append(
                metrics_sampler(self._read_metrics, dispatcher, collector.samples.append, self._report)
            )
        for helper in (collector.helper, *observers):
            helper.thread.start()
        try:
            await dispatcher.run(Pacer(dispatcher, feeder, self._options, self._seed).run)
            self._note_early_stop(feeder, dispatcher)
            await dismiss(*observers)
            await self._close_backend(sources)
        except BaseException:
            self._findings.insert(0, INTERRUPTED)
            raise
        finally:
            try:
                await dismiss(*observers, collector.helper)
            finally:
                collector.finish()
                stopped = dispatcher.deadline - dispatcher.start if dispatcher.reached_deadline else None
                await self._sink.end(
                    End(transcriber.last_sent if stopped is None else stopped, self._findings)
                )

    def _note_early_stop(self, feeder: Feeder, dispatcher: Dispatcher) -> None:
        options = self._options
        if dispatcher.reached_deadline or dispatcher.outcomes.total() == options.own_limit:
            return
        only_warmup = dispatcher.outcomes.total() == dispatcher.outcomes["warmup"]
        if feeder.error or dispatcher.gave_up:
            cause = dispatcher.gave_up or f"making a request raised {explain(feeder.error or Exception())}"
            message = self.mask(f"The run stopped early: {cause}.")
            self._findings.insert(0, Finding("stopped_early", message, "Mend that, and run again."))
        elif options.bounded or only_warmup:
            message = f"The workload ran out after {dispatcher.outcomes.total()} requests."
            self._findings.append(Finding("workload_ended", message, "Supply more, or ask for less."))

    def _report(self, finding: Finding) -> None:
        if all(finding.code != known.code for known in self._findings):
            self._findings.append(evolve(finding, message=self.mask(finding.message)))

    @property
    def _read_metrics(self) -> Callable[[], Mapping[str, float]] | None:
        return None if self._options.worker else getattr(self._backend, "read_metrics", None)

    async def _first_sample(self) -> ServerSample | None:
        """The counters' starting values. A wrong address shows now, before any traffic."""
        if not self._read_metrics:
            return None
        try:
            return ServerSample(at=0.0, **await anyio.to_thread.run_sync(self._read_metrics))
        except Exception as error:
            raise ConfigError(self.mask(f"reading the server's metrics failed: {explain(error)}")) from None

    def _check_descriptors(self) -> None:
        if sys.platform == "win32":
            return
        import resource

        allowed, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], self._options.first_wave
        if 0 <= allowed < needed + _SPARE_DESCRIPTORS:
            message = f"This process may open {allowed} files, which is too few for {needed} connections."
            finding = Finding("descriptor_limit", message, "Raise the limit with ulimit -n.")
            self._findings.append(finding)
            warnings.warn(f"{finding.message} {finding.remedy}", RuntimeWarning, stacklevel=2)

    def _settings(self) -> Settings:
        options, backend = self._options, describe(self._backend) | {"form": self._form}
        if getattr(self._backend, "stream", True) is False:
            backend["stream"] = False
        return Settings(
            setup_requests=(*backend.pop("setup_requests", ()), *self._setup_requests),
            backend=backend,
            workload=describe(self._workload),
            load=describe_load(options.load),
            tokenizer=None if self._tokenizer is None else describe(self._tokenizer),
            seed=self._seed,
            requests=options.requests,
            duration=options.duration,
            warmup=options.warmup,
            timeout=options.timeout,
            retries=options.retries,
            objectives=tuple(str(as_objective(text)) for text in options.objectives),
            prices={name: float(price) for name, price in (options.prices or {}).items()},
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            versions=dict(_versions()),
        )


@cache
def _versions() -> dict[str, str]:
    plugins = {e.dist.name: e.dist.version for e in metadata.entry_points(group="llmperf_sdk") if e.dist}
    libraries = {name: metadata.version(name) for name in ("anyio", "httpx")}
    return {**plugins, **libraries, "python": platform.python_version(), "system": platform.platform()}
