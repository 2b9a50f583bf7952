"""Asserts that a run or a sweep met its objectives, for a test suite."""

from collections.abc import Iterator

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.metrics import VERDICTS, Outcome
from llmperf_sdk._core.results.objective import ERROR_RATE, Objective, as_objective
from llmperf_sdk._model.explanation import why_missed
from llmperf_sdk._render.text import aligned, finding_lines, printable, wrapped
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import NOT_RUN, Sweep, title_of

_NO_OBJECTIVES = 'there are no objectives; give some to run or reassess, such as "ttft.p99 <= 500ms"'


def assert_objectives(result: Result | Sweep) -> None:
    """Raise AssertionError, with a table of the objectives, unless every one was met.

    An unknown outcome fails, and so does a run with no objectives, so that a test passes only on evidence. In
    a sweep, every cell must have been measured and have met them.
    """
    __tracebackhide__ = True
    if isinstance(result, Result):
        faults = [_fault_of(result)]
    elif isinstance(result, Sweep):
        faults = [*_faults_of_cells(result)]
    else:
        raise ConfigError(f"assert_objectives takes a Result or a Sweep, not a {type(result).__name__}")
    if any(faults):
        raise AssertionError("\n\n".join(faults))


def _faults_of_cells(sweep: Sweep) -> Iterator[str]:
    if not sweep:
        yield "the sweep has no cells"
    for cell in sweep:
        if fault := _fault_of(cell.result) if cell.result else printable(cell.error or NOT_RUN):
            yield f"{printable(title_of(cell))}: {fault}"


def _fault_of(result: Result) -> str:
    """Return why the run does not pass, or nothing if it does."""
    if not (outcomes := result.summary.objectives):
        return _NO_OBJECTIVES
    if result.summary.objectives_met:
        return ""
    verdicts = [outcome.met for outcome in outcomes]
    counts = [f"{verdicts.count(met)} {VERDICTS[met]}" for met in (False, None, True) if met in verdicts]
    rows = aligned([["objective", "limit", "measured", "outcome"], *map(_row, outcomes)])
    reasons = ["", *(outcome.reason or "" for outcome in outcomes)]
    table = [printable(f"{row}  {reason}".rstrip()) for row, reason in zip(rows, reasons, strict=True)]
    table += [wrapped(f"Why: {why}")] if (why := why_missed(result)) else []
    return "\n".join([f"objectives: {', '.join(counts)}", *table, *finding_lines(result.findings)])


def _row(outcome: Outcome) -> list[str]:
    goal = as_objective(outcome.objective)
    limit = f"{'>=' if goal.is_floor else '<='} {_amount(goal, goal.limit)}"
    verdict = VERDICTS[outcome.met]
    return [goal.metric, limit, _amount(goal, outcome.value), verdict if outcome.met else verdict.upper()]


def _amount(goal: Objective, value: float | None) -> str:
    if value is None:
        return "-"
    if goal.is_floor:
        return f"{value:,.6g}/s"
    return f"{100 * value:.4g}%" if goal.metric == ERROR_RATE else f"{1000 * value:,.6g} ms"
