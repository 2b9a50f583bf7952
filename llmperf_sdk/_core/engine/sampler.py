"""Samples the server's metrics during a run."""

from collections.abc import Callable, Mapping
from typing import Any

from llmperf_sdk._core.engine.dispatcher import Dispatcher
from llmperf_sdk._core.engine.threads import BackgroundThread
from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.record import ServerSample

Report = Callable[[Finding], None]


def metrics_sampler(
    read: Callable[[], Mapping[str, Any]],
    dispatcher: Dispatcher,
    keep: Callable[[ServerSample], None],
    report: Report,
) -> BackgroundThread:
    def sample() -> None:
        try:
            keep(ServerSample(at=dispatcher.elapsed, **read()))
        except Exception as error:
            message = f"Reading the server's metrics failed at least once: {explain(error)}."
            report(Finding("server_metrics_failed", message, "The measurement is unaffected."))

    def work() -> None:
        while not thread.rest(0.5):
            sample()
        sample()

    thread = BackgroundThread("metrics", work)
    return thread
