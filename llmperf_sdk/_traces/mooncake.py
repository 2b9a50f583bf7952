"""Reads aiperf's sessions in Mooncake's format: a turn has a timestamp, or a delay after a reply."""

from collections.abc import Iterator
from itertools import pairwise

from llmperf_sdk._core.errors import ConfigError, check_amount
from llmperf_sdk._datasets.values import decimal
from llmperf_sdk._traces import columns
from llmperf_sdk._traces.disk import grouped
from llmperf_sdk._traces.source import Source, naming
from llmperf_sdk._traces.steps import Session, Step
from llmperf_sdk._traces.time_units import PER_SECOND

BLOCK_TOKENS = 512


def sessions(source: Source) -> Iterator[Session]:
    for session in grouped(_steps(source)):
        for before, step in pairwise(session):
            step.waits_for = [before]
            if not step.is_timed:
                step.pause = step.pause or 0.0
                step.start = before.start + step.pause
            elif step.start < before.start:
                raise ConfigError(f"{step.where}: its time is before that of the session's turn above it")
        yield session


def _steps(source: Source) -> Iterator[tuple[str, Step]]:
    for where, row in source.rows():
        with naming(where):
            kind, keys = columns.layout(tuple(row), source.names)
            unit = "ms" if kind == "Mooncake" else "s"
            step = columns.step_of(where, row, keys, source.block_tokens or BLOCK_TOKENS)
            time, delay, name = (columns.value_of(row, keys, f) for f in ("timestamp", "delay", "session_id"))
            step.is_timed = time is not None
            if step.is_timed:
                step.start = source.seconds(time, columns.unit_in_name(keys["timestamp"]) or unit)
            if delay is not None:
                check_amount("delay", delay := decimal("delay", delay), zero=True)
                step.pause = (
                    delay / PER_SECOND[columns.unit_in_name(keys["delay"]) or source.time_unit or unit]
                )
        yield (where if name is None else f"session {name}"), step
