"""Results go to standard output; progress and complaints to standard error."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Annotated

import msgspec
import typer

from llmperf_sdk._engine.options import Progress
from llmperf_sdk._results.objective import ERROR_RATE
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print settings, summary and findings as JSON.")]


class Exit(IntEnum):
    OK = 0
    ALL_FAILED = 1
    BAD_INPUT = 2
    SOME_FAILED = 3
    CHECK_FAILED = 4
    INCONCLUSIVE = 5
    UNUSABLE = 6
    INTERRUPTED = 130


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def exit_code(result: Result) -> Exit:
    summary = result.summary
    if not summary.succeeded:
        return Exit.ALL_FAILED
    incomplete = any(finding.code in ("stopped_early", "write_failed") for finding in result.findings)
    if not summary.objectives_met:
        return Exit.CHECK_FAILED
    # An objective for the error rate says how many failures are acceptable.
    tolerated = any(outcome.objective.startswith(ERROR_RATE) for outcome in summary.objectives)
    return Exit.SOME_FAILED if incomplete or (summary.error_rate and not tolerated) else Exit.OK


@contextmanager
def live_progress(
    requests: int | None, duration: float | None
) -> Iterator[Callable[[Progress], None] | None]:
    """One line, rewritten in place. It is drawn cheaply, since it shares a process with the measurement."""
    if not sys.stderr.isatty():
        yield None
        return

    def draw(now: Progress) -> None:
        done = now.succeeded + now.failed
        share = min(1.0, max(done / (requests or math.inf), now.elapsed / (duration or math.inf)))
        bar = f"[{'#' * round(20 * share):.<20}] " if requests or duration else ""
        counts = f"{now.succeeded} ok, {now.failed} failed" if done else f"{now.warmed_up} warmed up"
        line = f"{bar}{now.elapsed:.0f} s, {counts}, {now.in_flight} in flight"
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    print("Making prompts...", end="", file=sys.stderr, flush=True)
    try:
        yield draw
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
