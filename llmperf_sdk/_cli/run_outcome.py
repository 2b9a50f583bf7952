"""Gives a run's exit code."""

from collections.abc import Iterable

from llmperf_sdk._cli.output import Exit
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import caused_by
from llmperf_sdk._core.results.objective import ERROR_RATE
from llmperf_sdk._result import Result


def exit_code_of_run(result: Result) -> Exit:
    return Exit.SOME_FAILED if lost_output(result.findings) else run_verdict(result)


def lost_output(findings: Iterable[Finding]) -> bool:
    return any(finding.code == "write_failed" for finding in findings)


def run_verdict(result: Result) -> Exit:
    summary = result.summary
    if not summary.succeeded:
        return Exit.ALL_FAILED
    if summary.objectives_met is False:
        return Exit.CHECK_FAILED
    if caused_by("incomplete", result.findings):
        return Exit.SOME_FAILED
    if summary.objectives and summary.objectives_met is None:
        return Exit.INCONCLUSIVE
    # An objective for the error rate says how many failures are acceptable.
    tolerated = any(outcome.objective.startswith(ERROR_RATE) for outcome in summary.objectives)
    return Exit.SOME_FAILED if summary.error_rate and not tolerated else Exit.OK
