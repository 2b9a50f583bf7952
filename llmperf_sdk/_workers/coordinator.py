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

from llmperf_sdk._core.engine.messages import INTERRUPTED, Batch, End
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.recorder import Recorder
from llmperf_sdk._core.engine.threads import BackgroundThread
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, explain
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Backend, Finding, Workload
from llmperf_sdk._core.schedule import ClosedStage
from llmperf_sdk._registry import get_executor
from llmperf_sdk._workers import messages, worker
from llmperf_sdk._workers.local import LocalExecutor
from llmperf_sdk._workers.losses import lost_requests
from llmperf_sdk._workers.remote import Remote

_SETUP_SECONDS = 600
_GRACE_SECONDS = 5.0
_MAX_SILENCE_SECONDS = 30.0  # a worker reports twenty times a second
_START_DELAY_SECONDS = 0.1
_MAX_POLL_SECONDS = 0.5
_MAX_STOP_SECONDS = 30.0  # a worker may have a backlog of records, if this process was suspended


class Coordinator:
    def __init__(
        self, backend: Backend, workload: Workload, plan: RunPlan, seed: int, recorder: Recorder
    ) -> None:
        self._parts = backend, workload
        self._mask = mask_of(backend, workload)
        self._plan = plan
        self._seed = seed
        self._recorder = recorder
        self._remotes: list[Remote] = []

    async def run(self) -> None:
        stack = ExitStack()
        try:
            await anyio.to_thread.run_sync(self._launch, stack)
            await self._wait_until(
                lambda remote: remote.ready or any(r.fault for r in self._remotes), _SETUP_SECONDS
            )
            if fault := next((remote.fault for remote in self._remotes if remote.fault), None):
                raise fault
            await self._measure(await self._start())
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._stop_workers, stack)

    def _launch(self, stack: ExitStack) -> None:
        from llmperf_sdk._workers.pickling import dumps

        plan = self._plan
        try:
            parts = dumps(self._parts)
        except Exception as error:
            raise ConfigError(
                f"workers get a pickled copy of the backend and the workload, and pickling raised "
                f"{self._mask(explain(error))}; open connections and files when they are first used, "
                "or use one process"
            ) from None
        executor = plan.options["executor"] or LocalExecutor()
        if isinstance(executor, str):
            executor = get_executor(executor)
        try:
            links = stack.enter_context(executor.start(plan.workers, worker.main))
        except OSError as error:
            raise LLMPerfError(f"starting the workers raised {explain(error)}") from error
        if len(links) != plan.workers:  # the others' shares would go missing unnoticed
            raise LLMPerfError(f"the executor started {len(links)} of {plan.options['workers']} workers")
        for number, link in enumerate(links):
            options = plan.options | {"out": None, "progress": None, "on_record": None, "executor": None}
            options["tags"] = dict(options["tags"] or {})
            share = evolve(plan, options=options, worker=number)
            pickled = [parts, dumps((share, self._seed))]
            self._remotes.append(Remote(number, link, self._recorder, pickled, self._mask))
            self._remotes[-1].thread.start()

    def _stop_workers(self, stack: ExitStack) -> None:
        stack.close()
        for remote in self._remotes:
            remote.thread.join(_GRACE_SECONDS)

    async def _wait_until(
        self, reached: Callable[[Remote], object], silence: float, seconds: float = math.inf
    ) -> None:
        """Wait for every worker, and give up on one that is silent or slow for so many seconds.

        Only time in which this process ran counts: while it is suspended, it receives no messages.
        """
        waited, looked_at = 0.0, time.perf_counter()
        last_seen = {remote: (remote.last_message_at, waited) for remote in self._remotes}
        while waiting := [remote for remote in self._remotes if not (remote.done or reached(remote))]:
            now = time.perf_counter()
            waited, looked_at = waited + min(now - looked_at, _MAX_POLL_SECONDS), now
            for remote in waiting:
                if last_seen[remote][0] != remote.last_message_at:
                    last_seen[remote] = remote.last_message_at, waited
                if waited > min(last_seen[remote][1] + silence, seconds):
                    remote.mark_lost("stopped answering")
                    # Should it wake up, it must not add load that nobody records.
                    BackgroundThread("order", partial(remote.send, messages.STOP)).start()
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
        return float(
            time.perf_counter()
            + _START_DELAY_SECONDS
            + 4 * sum(clock["clock_uncertainty"] for clock in clocks)
        )

    async def _measure(self, start: float) -> None:
        silence = min(self._plan.options["timeout"], _MAX_SILENCE_SECONDS) + _GRACE_SECONDS
        interrupted: list[Finding] = []
        try:
            self._send_to_all(lambda remote: remote.start_at(start))
            await self._wait_until(lambda remote: False, silence)
        except BaseException:
            interrupted.append(INTERRUPTED)
            self._send_to_all(lambda remote: remote.send(messages.STOP))
            with anyio.CancelScope(shield=True):
                await self._wait_until(lambda remote: False, _GRACE_SECONDS, _MAX_STOP_SECONDS)
            raise
        finally:
            elapsed = time.perf_counter() - start if interrupted else math.inf
            losses = [self._account_for(remote, elapsed) for remote in self._remotes if remote.fault]
            self._recorder.end(self._merged([*interrupted, *losses]))

    def _send_to_all(self, send: Callable[[Remote], None]) -> None:
        """Send to each worker from a thread of its own, since a link may be slow or stuck."""
        for remote in self._remotes:
            BackgroundThread("order", partial(send, remote)).start()

    def _account_for(self, remote: Remote, elapsed: float) -> Finding:
        lost = list(lost_requests(remote, self._plan, self._seed, elapsed, self._known_size(elapsed)))
        self._recorder.add(Batch(lost, [], remote.issued, 0, remote.outcomes), remote.number)
        return Finding(
            "worker_lost",
            f"Part of the load is missing: {remote.fault}. "
            f"{len(lost)} of its requests have no outcome, and are recorded as cancelled or dropped.",
            "Look for the cause, such as a lack of memory, and run again.",
        )

    def _known_size(self, elapsed: float) -> int | None:
        """Return the run's number of requests by the workers' records, or None if the options decide it."""
        plan = self._plan
        reported = {finding.code for remote in self._remotes if remote.end for finding in remote.end.findings}
        cut_short = elapsed < math.inf or reported & {"workload_ended", "stopped_early", "max_cost_reached"}
        if cut_short or not plan.bounded or isinstance(plan.load, Replay):
            return max(remote.reached for remote in self._remotes)
        return None

    def _merged(self, own: Sequence[Finding]) -> End:
        ends = [remote.end for remote in self._remotes if remote.end]
        stops = [end.stopped_at for end in ends if end.stopped_at is not None]
        # In a closed loop, the load is no longer whole once the first worker has sent its last request.
        closed = any(isinstance(stage, ClosedStage) for stage in self._plan.stages)
        reported = {finding.code: finding for end in reversed(ends) for finding in end.findings}
        findings = [*own, *(finding for finding in reported.values() if finding not in own)]
        stopped_at = min(stops, default=None) if closed else max(stops, default=None)
        setup_requests = tuple(request for end in ends for request in end.setup_requests)
        if (max_cost := self._plan.options["max_cost"]) is None:
            return End(stopped_at, findings, setup_requests)
        of_the_lost = max_cost * (1 - len(ends) / len(self._remotes))
        return End(stopped_at, findings, setup_requests, sum(end.spent or 0 for end in ends) + of_the_lost)
