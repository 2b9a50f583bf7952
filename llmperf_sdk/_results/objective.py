"""Limits that a run should meet, written as text: "ttft.p99 <= 500ms"."""

import re

from attrs import frozen

from llmperf_sdk._errors import ConfigError, check_choice
from llmperf_sdk._results.distribution import STATISTICS
from llmperf_sdk._results.record import RequestRecord

_PATTERN = re.compile(r"\s*(\w+)(?:\.(\w+))?\s*<=\s*(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(ms|s|)\s*")
_FROM_DUE = {"ttft": "ttft_from_due", "latency": "latency_from_due"}


@frozen
class Objective:
    metric: str
    statistic: str | None
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Objective":
        match = _PATTERN.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise ConfigError(f'cannot read the objective {text!r}; write it like "ttft <= 500ms"')
        metric, statistic, number, unit = match.groups()
        check_choice("metric", metric, ("ttft", "tpot", "latency"))
        if statistic:
            check_choice("statistic", statistic, STATISTICS)
        return cls(metric, statistic, float(number) / (1000 if unit == "ms" else 1))

    def met_by(self, record: RequestRecord) -> bool:
        """A missing value never passes. With a timetable, waiting on our side counts too."""
        metric = self.metric if record.due_at is None else _FROM_DUE.get(self.metric, self.metric)
        value: float | None = getattr(record, metric)
        return value is not None and value <= self.limit
