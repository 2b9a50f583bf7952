"""The parts of a run that the checks look at."""

from attrs import frozen

from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.store import Records
from llmperf_sdk._core.results.window import Window


@frozen
class Evidence:
    settings: Settings
    records: Records
    warmups: Columns
    summary: Summary
    window: Window | None
    was_staggered: bool
    server_metrics: tuple[ServerSample, ...] = ()

    @property
    def due(self) -> Columns:
        return self.records.columns

    @property
    def ok(self) -> Columns:
        return self.due.ok

    @property
    def steady(self) -> Window | None:
        return None if self.window is None or self.window.whole_run else self.window
