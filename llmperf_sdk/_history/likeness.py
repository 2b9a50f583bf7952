"""Refuses a history whose runs differ in more than the thing under test."""

import math
from collections.abc import Iterable, Sequence, Set

from llmperf_sdk._compare.cautions import cautions
from llmperf_sdk._compare.metrics import Side
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import FINDINGS, caused_by
from llmperf_sdk._history.runs import Run
from llmperf_sdk._result import data_of

_REFUSED = "workload_differs load_differs transport_differs tool_differs counted_differently".split()
_IGNORABLE = [*(code for code, kind in FINDINGS.items() if kind.voids), "lengths_differ", "inconclusive"]
_LENGTH_FAULTS = {"short_outputs", "long_outputs", "no_output", "prompt_count_differs"}
# Hundreds of runs draw their lengths at random, and none of them may be refused for its luck.
_LENGTH_STANDARD_ERRORS = 6
_LENGTH_TOLERANCE = 0.05
_FEWEST_LENGTHS = 10
_MOST_NAMED = 5


def codes_to_ignore(ignore: Iterable[str]) -> frozenset[str]:
    codes = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    for code in codes:
        check_choice("thing to ignore", code, _IGNORABLE)
    return frozenset(codes)


def check_alike(runs: Sequence[Run], ignore: Set[str]) -> None:
    """Raise a ConfigError that names the runs that are unlike the rest, and how the first one differs."""
    # A run with no reply shows neither its lengths nor who counts tokens, so it would be like any other.
    answered = [run for run in runs if run.result.summary.succeeded]
    sound = [run for run in answered if not data_of(run.result).voiding_findings]
    usual = (sound or answered or runs)[0]
    odd = _unlike(usual, runs, ignore)
    if len(odd) > len(runs) / 2:
        usual = odd[0][0]
        odd = _unlike(usual, runs, ignore)
    if not odd:
        return
    (run, differences), *others = odd
    names = "; ".join(other.name for other, _ in others[:_MOST_NAMED])
    more = f"; and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
    raise ConfigError(
        f"{run.name} is unlike {usual.name}. {' '.join(found.message for found in differences)} "
        + (f"Also unlike it: {names}{more}. " if others else "")
        + f"Keep unlike runs in separate histories, or ignore {' and '.join(f.code for f in differences)}"
    )


def _unlike(usual: Run, runs: Sequence[Run], ignore: Set[str]) -> list[tuple[Run, list[Finding]]]:
    differences = ((run, _differences(run, usual, ignore)) for run in runs if run is not usual)
    return [(run, found) for run, found in differences if found]


def _differences(run: Run, usual: Run, ignore: Set[str]) -> list[Finding]:
    sides = Side(run.name, [run.result]), Side(usual.name, [usual.result])
    return [
        caution
        for caution in cautions(*sides)
        if caution.code not in ignore
        and (caution.code in _REFUSED or (caution.code == "lengths_differ" and _lengths_differ(*sides)))
    ]


def _lengths_differ(*sides: Side) -> bool:
    """Tell whether mean lengths differ beyond chance, and not through a fault that a finding reports."""
    for run in (side.runs[0] for side in sides):
        codes = {finding.code for finding in data_of(run).voiding_findings}
        if codes & _LENGTH_FAULTS or caused_by("incomplete", run.findings) or run.summary.error_rate:
            return False
    for name in ("prompt_tokens", "output_tokens"):
        one, other = (side.values(name) for side in sides)
        if min(len(one), len(other)) < _FEWEST_LENGTHS:
            continue
        standard_error = math.sqrt(one.var(ddof=1) / len(one) + other.var(ddof=1) / len(other))
        allowed = max(_LENGTH_TOLERANCE * other.mean(), _LENGTH_STANDARD_ERRORS * standard_error)
        if abs(one.mean() - other.mean()) > allowed:
            return True
    return False
