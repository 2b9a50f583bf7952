"""Reads Weka's traces of coding agents: an object for each session, with its subagents' requests inside."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec

from llmperf_sdk._traces.columns import set_blocks
from llmperf_sdk._traces.source import Seconds, Source, Tokens, naming
from llmperf_sdk._traces.steps import Session, Step, link_by_time


class _Recorded(msgspec.Struct):
    requests: list[dict[str, Any]]
    block_size: Annotated[int, msgspec.Meta(ge=1)] = 64


class _Request(msgspec.Struct):
    t: Seconds
    prompt_tokens: Tokens = msgspec.field(name="in")
    out: Tokens
    hash_ids: list[int] | None = None
    api_time: Seconds | None = None
    think_time: float | None = None
    input_types: list[str] | None = None


class _Subagent(msgspec.Struct):
    t: Seconds
    requests: list[dict[str, Any]] = []
    duration_ms: float | None = 0


def sessions(source: Source) -> Iterator[Session]:
    for where, row in source.rows():
        with naming(where):
            recorded = msgspec.convert(row, _Recorded)
        reader = _Reader(source.block_tokens or recorded.block_size)
        reader.add(where, recorded.requests, None, 0.0)
        if reader.steps:
            yield link_by_time(reader.steps, reader.parents, reader.detached)


class _Reader:
    def __init__(self, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self.steps: list[Step] = []
        self.parents: dict[str, str | None] = {}
        self.detached: set[str] = set()

    def add(self, within: str, entries: Sequence[dict[str, Any]], agent: str | None, began: float) -> None:
        # Older files count a subagent's times from its own start, and newer ones from the session's.
        times = (entry.get("t") for entry in entries)
        origin = began if any(isinstance(time, int | float) and time < began for time in times) else 0.0
        for number, entry in enumerate(entries, 1):
            where = f"{within}, request {number}"
            if entry.get("type") == "subagent":
                with naming(where):
                    subagent = msgspec.convert(entry, _Subagent)
                self.parents[name := f"subagent {len(self.parents) + 1}"] = agent
                if subagent.duration_ms is None:  # it was left to run in the background
                    self.detached.add(name)
                self.add(where, subagent.requests, name, origin + subagent.t)
                continue
            with naming(where):
                request = msgspec.convert(entry, _Request)
                step = Step(where, origin + request.t, request.prompt_tokens, request.out, subagent=agent)
                set_blocks(step, request.hash_ids, self._block_tokens)
            step.duration, step.has_images = request.api_time, "image" in (request.input_types or ())
            if request.think_time is not None and 0 <= request.think_time < 1e12:
                step.pause = request.think_time
            self.steps.append(step)
