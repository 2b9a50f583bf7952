"""What watches a run from the side, each in a thread of its own: progress, and the server's metrics."""

from collections.abc import Callable, Mapping

from llmperf_sdk._engine.dispatcher import Dispatcher
from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.options import Progress
from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.record import ServerSample

Report = Callable[[Finding], None]


def progress_reporter(
    callback: Callable[[Progress], object], now: Callable[[], Progress], report: Report
) -> Helper:
    def work() -> None:
        stopping = False
        while not stopping:
            stopping = helper.rest(0.2)
            try:
                callback(now())
            except Exception as error:
                message = f"The progress callback raised {explain(error)}, and was not called again."
                return report(Finding("progress_failed", message, "The measurement is unaffected."))

    helper = Helper("progress", work)
    return helper


def metrics_sampler(
    read: Callable[[], Mapping[str, float]],
    dispatcher: Dispatcher,
    keep: Callable[[ServerSample], None],
    report: Report,
) -> Helper:
    def sample() -> None:
        try:
            keep(ServerSample(at=dispatcher.elapsed, **read()))
        except Exception as error:
            message = f"Reading the server's metrics failed at least once: {explain(error)}."
            report(Finding("server_metrics_failed", message, "The measurement is unaffected."))

    def work() -> None:
        while not helper.rest(0.5):
            sample()
        sample()

    helper = Helper("metrics", work)
    return helper
