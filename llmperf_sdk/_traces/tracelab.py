"""Reads TraceLab's rounds. It has no hashes: a round says how much of its prompt was there before."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated

import msgspec

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._traces.disk import grouped
from llmperf_sdk._traces.source import Source, Tokens, naming
from llmperf_sdk._traces.steps import Session, Step

_INPUTS = ("user_message", "tool_result")


class _Event(msgspec.Struct):
    event_type: str
    timestamp: str | float | None = None


class _Tool(msgspec.Struct):
    tool_wall_latency_ms: Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)] | None = None


class _Round(msgspec.Struct):
    session_id: str | int
    round_index: int
    input_tokens_total: Tokens
    output_tokens: Tokens | None
    prefix_tokens: Tokens | None = None
    timing_events: list[_Event] | None = None
    tools: list[_Tool] | None = None


def sessions(source: Source) -> Iterator[Session]:
    for rounds in grouped(_rounds(source)):
        rounds.sort(key=lambda pair: pair[0].round_index)
        rounds[0][1].continue_from(None, 0, 0)
        for number, ((earlier, before), (recorded, step)) in enumerate(pairwise(rounds), 1):
            if recorded.round_index == earlier.round_index:
                raise ConfigError(f"{step.where}: its session has round {recorded.round_index} twice")
            step.continue_from(before, recorded.prefix_tokens or 0, number)
            step.waits_for = [before]
            if step.is_timed and before.is_timed:
                step.start = max(step.start, before.start)
                step.pause = max(0.0, step.start - before.end)
            else:
                step.pause = max([0.0, *((t.tool_wall_latency_ms or 0) / 1000 for t in earlier.tools or ())])
                step.start, step.is_timed = before.end + step.pause, False
        yield [step for _, step in rounds]


def _rounds(source: Source) -> Iterator[tuple[object, tuple[_Round, Step]]]:
    for where, row in source.rows():
        with naming(where):
            recorded = msgspec.convert(row, _Round)
            events = [
                (source.seconds(event.timestamp, "s"), event.event_type in _INPUTS)
                for event in recorded.timing_events or ()
                if event.timestamp is not None
            ]
        step = Step(
            where, 0.0, recorded.input_tokens_total, recorded.output_tokens or 0, is_timed=bool(events)
        )
        if events:  # the request left with its last input, and ended with its last output
            outputs = [time for time, is_input in events if not is_input] or [max(events)[0]]
            inputs = (time for time, is_input in events if is_input and time <= min(outputs))
            step.start = max(inputs, default=min(outputs))
            step.duration = max(outputs) - step.start
        recorded.timing_events = None
        yield recorded.session_id, (recorded, step)
