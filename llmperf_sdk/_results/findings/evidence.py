"""What the checks look at."""

from functools import cached_property

from attrs import frozen

from llmperf_sdk._results.columns import Columns
from llmperf_sdk._results.record import Settings
from llmperf_sdk._results.records import Records
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._results.window import Window


@frozen
class Evidence:
    settings: Settings
    records: Records
    summary: Summary
    window: Window | None

    @property
    def due(self) -> Columns:
        return self.records._columns

    @cached_property
    def ok(self) -> Columns:
        return self.due.ok

    @property
    def steady(self) -> Window | None:
        return None if self.window is None or self.window.whole_run else self.window
