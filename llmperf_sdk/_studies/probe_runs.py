"""Makes a probe's runs, each from a list of lengths, and keeps them within its time."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from attrs import frozen

from llmperf_sdk._core.loads import Concurrency, Load, Replay
from llmperf_sdk._core.protocols import Backend, Context, Finding, Tokenizer, Workload
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._model.observations import Observations
from llmperf_sdk._prompts.counting import Count
from llmperf_sdk._prompts.writer import PromptWriter
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.driver import RunWanted, Steps, Update

_LEAST_TEXT = 16
_SHORTEST_TIMEOUT = 1.0


class Shape(NamedTuple):
    label: str
    prompt_tokens: int
    """It is raised to what the chat template leaves room for."""
    output_tokens: int
    at: float = 0.0
    has_turn: bool = False


@frozen
class Shapes:
    """A workload of these lengths, whose prompts share nothing."""

    tokenizer: Tokenizer
    count: Count
    shapes: Sequence[Shape]
    seed: int
    finite = generates_prompts = True
    source_files = ()

    def describe(self) -> dict[str, object]:
        return {"count": self.count}

    def requests(self, context: Context) -> Iterator[Request]:
        writer = PromptWriter(self.tokenizer, self.count, context, self.seed)
        for number, shape in zip(count(), self.shapes):
            later = [Request("Go on.", output_tokens=1, label="turn")] * shape.has_turn
            fields = writer.fields(max(shape.prompt_tokens, writer.overhead + _LEAST_TEXT), number)
            yield Request(
                **fields, output_tokens=shape.output_tokens, label=shape.label, at=shape.at, follow_ups=later
            )


class OutOfTime(Exception):
    """A request outlasted the probe's time."""


def failure_of(result: Result) -> Finding:
    return next((finding for finding in result.findings if finding.code == "failures"), result.findings[0])


class ProbeRuns:
    def __init__(
        self,
        backend: Backend,
        tokenizer: Tokenizer,
        count: Count,
        options: Mapping[str, Any],
        most_streams: int,
        seconds_left: Callable[[], float],
    ) -> None:
        self._backend, self._tokenizer, self._count, self._options = backend, tokenizer, count, options
        self.seconds_left, self.timetable = seconds_left, Replay(max_concurrency=most_streams)
        self.kept: list[RunData] = []
        """The runs to fit."""
        self.seen = Observations([])

    def workload(self, shapes: Sequence[Shape]) -> Shapes:
        return Shapes(self._tokenizer, self._count, shapes, secrets.randbits(48))

    def in_turn(self, what: str, shapes: Sequence[Shape], *, keep: bool = True) -> Steps[Result]:
        return self._kept(what, shapes, Concurrency(1), keep)

    def at_their_times(self, what: str, shapes: Sequence[Shape]) -> Steps[Result]:
        return self._kept(what, shapes, self.timetable, True)

    def run(self, what: str, workload: Workload, load: Load) -> Steps[Result]:
        if (left := self.seconds_left()) <= 0:
            raise OutOfTime
        timeout = min(self._options.get("timeout", left), max(left, _SHORTEST_TIMEOUT))
        options = {**self._options, "warmup": 0, "timeout": timeout, "duration": max(left, _SHORTEST_TIMEOUT)}
        result: Result = yield RunWanted(self._backend, workload, load, options)
        yield Update((what, result))
        if "timeout" in result.summary.errors or self.seconds_left() < 0:
            raise OutOfTime
        return result

    def _kept(self, what: str, shapes: Sequence[Shape], load: Load, keep: bool) -> Steps[Result]:
        result = yield from self.run(what, self.workload(shapes), load)
        if keep and not result.summary.error_rate:
            self.kept.append(data_of(result))
            self.seen = Observations(self.kept)
        return result
