"""Reads Mooncake's, Azure's, BurstGPT's, Vidur's and plain traces: single requests, in the order of time."""

from collections.abc import Iterator

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._traces import columns
from llmperf_sdk._traces.mooncake import BLOCK_TOKENS
from llmperf_sdk._traces.source import Source
from llmperf_sdk._traces.steps import Session
from llmperf_sdk._traces.time_units import MOONCAKE_KEYS
from llmperf_sdk._traces.times import ORDERS, Timeline


class Arrivals:
    """The rows as sessions of one step. The first pass over them settles the order of day and month."""

    def __init__(self, source: Source) -> None:
        self._source, self._orders = source, list(ORDERS)

    def __iter__(self) -> Iterator[Session]:
        source, first_kind, time_kind = self._source, "", ""
        timeline = Timeline(self._orders, source.time_unit)
        for where, row in source.rows():
            try:
                kind, keys = columns.layout(tuple(row), source.names)
                if "timestamp" not in keys:
                    raise columns.lacking("timestamp", tuple(row))
                if not first_kind:
                    first_kind = kind
                    time_kind = MOONCAKE_KEYS if kind == "Mooncake" and "hash_ids" not in keys else kind
                if kind != first_kind:
                    raise ConfigError(
                        f"this row is in the {kind} format, and the first in the {first_kind} one"
                    )
                time, unit = row[keys["timestamp"]], columns.unit_in_name(keys["timestamp"])
                dot_may_group = getattr(row, "delimiter", "") == ";"
                start = timeline.offset(where, time, time_kind, unit, dot_may_group=dot_may_group)
                step = columns.step_of(where, row, keys, source.block_tokens or BLOCK_TOKENS)
            except ConfigError as error:
                raise ConfigError(f"{where}: {error}") from None
            step.start = start
            yield [step]
        if ambiguity := timeline.ambiguity():
            raise ConfigError(": ".join(ambiguity))
        self._orders = timeline.orders[:1]
