"""Starts the workers together, watches them, and ends the run."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import anyio
import anyio.to_thread
from attrs import evolve

from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.messages import Batch, End
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.recorder import Recorder
from llmperf_sdk._engine.session import INTERRUPTED
from llmperf_sdk._engine.workers import talk, worker
from llmperf_sdk._engine.workers.local import LocalExecutor
from llmperf_sdk._engine.workers.losses import lost_requests
from llmperf_sdk._engine.workers.remote import Remote
from llmperf_sdk._errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._plan.loads import Replay
from llmperf_sdk._plan.schedule import ClosedStage
from llmperf_sdk._protocols import Backend, Finding, Workload
from llmperf_sdk._registry import get_executor

_SETUP_SECONDS = 600
_GRACE = 5.0
_LONGEST_SILENCE = 30.0  # a worker reports twenty times a second
_LEAD = 0.1


class Coordinator:
    def __init__(
        self, backend: Backend, workload: Workload, options: Options, seed: int, recorder: Recorder
    ) -> None:
        self._parts = backend, workload
        self._mask: Callable[[str], str] = getattr(backend, "mask", str)
        self._options = options
        self._seed = seed
        self._recorder = recorder
        self._remotes: list[Remote] = []

    async def run(self) -> None:
        stack = ExitStack()
        try:
            await anyio.to_thread.run_sync(self._launch, stack)
            await self._until(
                lambda remote: remote.ready or any(r.fault for r in self._remotes), _SETUP_SECONDS
            )
            if fault := next((remote.fault for remote in self._remotes if remote.fault), None):
                raise fault
            await self._measure(await self._start())
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._dismiss, stack)

    def _launch(self, stack: ExitStack) -> None:
        import cloudpickle

        options = self._options
        try:
            parts = cloudpickle.dumps(self._parts)
        except Exception as error:
            raise ConfigError(
                f"workers get a pickled copy of the backend and the workload, and pickling raised "
                f"{self._mask(explain(error))}; open connections and files when they are first used, "
                "or use one process"
            ) from None
        executor = get_executor(options.executor) if isinstance(options.executor, str) else options.executor
        try:
            links = stack.enter_context((executor or LocalExecutor()).start(options.workers, worker.main))
        except OSError as error:
            raise LLMPerfError(f"starting the workers raised {explain(error)}") from error
        if len(links) != options.workers:  # the others' shares would go missing unnoticed
            raise LLMPerfError(f"the executor started {len(links)} of {options.workers} workers")
        for number, link in enumerate(links):
            share = evolve(options, worker=number, out=None, progress=None, executor=None)
            plan = [parts, cloudpickle.dumps((share, self._seed))]
            self._remotes.append(Remote(number, link, self._recorder, plan, self._mask))
            self._remotes[-1].thread.start()

    def _dismiss(self, stack: ExitStack) -> None:
        stack.close()
        for remote in self._remotes:
            remote.thread.join(_GRACE)

    async def _until(
        self, reached: Callable[[Remote], object], silence: float, seconds: float = math.inf
    ) -> None:
        give_up_at = time.perf_counter() + seconds
        while waiting := [remote for remote in self._remotes if not (remote.done or reached(remote))]:
            now = time.perf_counter()
            for remote in waiting:
                if now > min(remote.heard_at + silence, give_up_at):
                    remote.give_up("stopped answering")
                    # Should it wake up, it must not add load that nobody records.
                    Helper("order", partial(remote.tell, talk.STOP)).thread.start()
            await anyio.sleep(0.02)

    async def _start(self) -> float:
        clocks = [
            await anyio.to_thread.run_sync(remote.measure_clock, abandon_on_cancel=True)
            for remote in self._remotes
        ]
        every = [remote.ready.settings for remote in self._remotes if remote.ready]
        await self._recorder.begin(
            evolve(
                every[0],
                workers=tuple(clocks),
                setup_requests=tuple(request for settings in every for request in settings.setup_requests),
                started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            )
        )
        return float(time.perf_counter() + _LEAD + 4 * sum(clock["clock_uncertainty"] for clock in clocks))

    async def _measure(self, start: float) -> None:
        silence = min(self._options.timeout, _LONGEST_SILENCE) + _GRACE
        interrupted: list[Finding] = []
        try:
            self._tell_all(lambda remote: remote.start_at(start))
            await self._until(lambda remote: False, silence)
        except BaseException:
            interrupted.append(INTERRUPTED)
            self._tell_all(lambda remote: remote.tell(talk.STOP))
            with anyio.CancelScope(shield=True):
                await self._until(lambda remote: False, silence, _GRACE)
            raise
        finally:
            elapsed = time.perf_counter() - start if interrupted else math.inf
            losses = [self._account_for(remote, elapsed) for remote in self._remotes if remote.fault]
            with anyio.CancelScope(shield=True):
                await self._recorder.end(self._merged([*interrupted, *losses]))

    def _tell_all(self, tell: Callable[[Remote], None]) -> None:
        """Each from a thread of its own, since a link may be slow or stuck."""
        for remote in self._remotes:
            Helper("order", partial(tell, remote)).thread.start()

    def _account_for(self, remote: Remote, elapsed: float) -> Finding:
        lost = list(lost_requests(remote, self._options, self._seed, elapsed, self._known_size(elapsed)))
        self._recorder.add(Batch(lost, [], remote.issued, 0, remote.outcomes), remote.number)
        return Finding(
            "worker_lost",
            f"Part of the load is missing: {remote.fault}. "
            f"{len(lost)} of its requests have no outcome, and are recorded as cancelled or dropped.",
            "Look for the cause, such as a lack of memory, and run again.",
        )

    def _known_size(self, elapsed: float) -> int | None:
        """Where the options do not say how many requests there are, the workers' records must."""
        options = self._options
        told = {finding.code for remote in self._remotes if remote.end for finding in remote.end.findings}
        cut_short = elapsed < math.inf or told & {"workload_ended", "stopped_early"}
        if cut_short or not options.bounded or isinstance(options.load, Replay):
            return max(remote.reached for remote in self._remotes)
        return None

    def _merged(self, own: Sequence[Finding]) -> End:
        ends = [remote.end for remote in self._remotes if remote.end]
        stops = [end.stopped_at for end in ends if end.stopped_at is not None]
        # In a closed loop, the load is no longer whole once the first worker has sent its last request.
        closed = any(isinstance(stage, ClosedStage) for stage in self._options.stages)
        told = {finding.code: finding for end in reversed(ends) for finding in end.findings}
        findings = [*own, *(finding for finding in told.values() if finding not in own)]
        return End((min if closed else max)(stops, default=None), findings)
