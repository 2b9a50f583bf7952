"""Reads one metric from each run of a history, and says why a run is left out."""

import math
from collections.abc import Sequence, Set
from statistics import median_low

import numpy as np
from attrs import frozen

from llmperf_sdk._compare.metrics import METRICS, goodput_limits
from llmperf_sdk._core.errors import check_choice
from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.distribution import fewest_samples
from llmperf_sdk._core.results.findings.table import FINDINGS
from llmperf_sdk._history.runs import Run
from llmperf_sdk._result import Result, data_of

_ERROR_RATE_TOLERANCE = 0.01


@frozen
class Series:
    """A metric over the runs that can show it."""

    metric: str
    runs: tuple[Run, ...]
    values: tuple[float, ...]
    left_out: tuple[tuple[Run, str], ...]
    """The other runs, each with the reason."""

    @property
    def logs(self) -> FloatArray:
        return np.log(self.values)


class _Unknown(Exception):
    """A run cannot show the figure. The message is the reason."""


def series_of(runs: Sequence[Run], metric: str, ignore: Set[str]) -> Series:
    check_choice("metric", metric, METRICS)
    answered = [run.result for run in runs if run.result.summary.succeeded]
    waived = ignore | _shared_findings(answered)
    usual_error_rate = median_low([result.summary.error_rate or 0.0 for result in answered] or [0.0])
    # A percentile of too few values is too low, which matters only beside runs that have enough.
    are_most_short = sum(bool(too_few_values(result, metric)) for result in answered) > len(answered) / 2
    kept, values, left_out = [], [], []
    for run in runs:
        try:
            _check_findings(run.result, metric, waived)
            if "more_errors" not in ignore:
                _check_errors(run.result, usual_error_rate)
            if metric == "goodput" and "objectives_differ" not in ignore:
                _check_objectives(run.result, runs[-1].result)
            if not are_most_short and (shortage := too_few_values(run.result, metric)):
                raise _Unknown(shortage)
            values.append(_figure(run.result, metric))
            kept.append(run)
        except _Unknown as reason:
            left_out.append((run, str(reason)))
    return Series(metric, tuple(kept), tuple(values), tuple(left_out))


def too_few_values(result: Result, metric: str) -> str | None:
    """Return why a run's sample has no room for a percentile, or None if it has."""
    name, _, statistic = metric.partition(".")
    count, needed = getattr(result.summary, name).count if statistic else 0, fewest_samples(statistic)
    return f"{statistic} needs {needed:,} values, and there are {count:,}" if 0 < count < needed else None


def _shared_findings(results: Sequence[Result]) -> set[str]:
    """Return the codes that void nothing here, since all runs have them and so can still be compared."""
    codes = [{finding.code for finding in data_of(result).voiding_findings} for result in results]
    return {code for code in set.intersection(*codes) if FINDINGS[code].comparable} if codes[1:] else set()


def _check_findings(result: Result, metric: str, waived: Set[str]) -> None:
    data = data_of(result)
    voided = data.voided_by([finding for finding in data.voiding_findings if finding.code not in waived])
    if finding := voided.get(metric.partition(".")[0]):
        raise _Unknown(f"{finding.code}: {finding.message}")
    if not result.summary.succeeded:
        raise _Unknown("no request succeeded")


def _check_errors(result: Result, usual: float) -> None:
    """Leave out a run that failed far more requests than is usual, since that can make it look faster."""
    rate, summary = result.summary.error_rate or 0.0, result.summary
    standard_error = math.sqrt(usual * (1 - usual) / (summary.succeeded + summary.failed))
    if rate - usual > max(_ERROR_RATE_TOLERANCE, 2 * standard_error):
        raise _Unknown(f"more_errors: its error rate is {rate:.2%}, and the usual one is {usual:.2%}")


def _check_objectives(result: Result, newest: Result) -> None:
    if goodput_limits(result) != goodput_limits(newest):
        raise _Unknown("objectives_differ: its objectives are not those of the newest run")


def _figure(result: Result, metric: str) -> float:
    name, _, statistic = metric.partition(".")
    part = getattr(result.summary, name)
    value = getattr(part, statistic) if statistic else part
    if value is None:
        raise _Unknown(f"{name} was not measured")
    if statistic and statistic in part.lower_bounds:
        raise _Unknown("timeouts or cancellations cut off the tail")
    if not 0 < value < math.inf:
        raise _Unknown(f"{metric} is {value:g}, which gives no ratio")
    return float(value)
