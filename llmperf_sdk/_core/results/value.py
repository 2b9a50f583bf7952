"""Looks up one figure of a run by its name: a number that can be relied on, or an error that says why not."""

import re
from decimal import Decimal
from typing import get_args

from attrs import fields

from llmperf_sdk._core.constraint import Conformance
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._core.reply_log import ErrorKind
from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import scalar_type
from llmperf_sdk._core.results.distribution import (
    STATISTICS,
    Distribution,
    fewest_samples,
    in_order,
    interpolate,
    is_lower_bound,
)
from llmperf_sdk._core.results.metrics import RATE_METRICS, REQUEST_METRICS, Summary
from llmperf_sdk._core.results.objective import without_floors
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.summary import NO_WINDOW, UNCOUNTED, noted_numbers, sample_of
from llmperf_sdk._core.results.window import measured

_SCALARS = [field.name for field in fields(Summary) if scalar_type(field.type) in (int, float)]
_TALLIES = {"errors": (*get_args(ErrorKind), "unknown"), "conformance": get_args(Conformance)}
_PERCENTILE = r"p[0-9]{1,9}(?:\.[0-9]{1,9})?"
_NOTE_AND_STATISTIC = re.compile(rf"(.*?)\.({_PERCENTILE}|[^.]*)", re.DOTALL)
_SO_FAR = ("running", "interrupted")  # whoever takes a snapshot or stops a run wants its figures so far
_OF_POWER = ("power", "joules_per_token")
_ONLY_A_SUMMARY = "the file has only another tool's summary, which does not give it"


class _Unknown(Exception):
    """The name is valid, but the run cannot show the figure. The message is the reason."""


def value_of(run: RunData, name: str) -> float:
    """Return a figure. Raise ConfigError for a bad name, and LLMPerfError for a figure that is unknown."""
    if not isinstance(name, str):
        raise ConfigError(f'a figure is named by text, such as "ttft.p99", not by {name!r:.100}')
    figure, dot, rest = name.partition(".")
    check_choice("figure", figure, [*REQUEST_METRICS, *_SCALARS, *_TALLIES, "extra"])
    note = None
    if figure == "extra":
        note, rest = _note_and_statistic(run, rest)
    if figure in _TALLIES:
        check_choice(f"entry of {figure}", rest, _TALLIES[figure])
    elif figure not in _SCALARS:
        rest = _statistic(rest, figure if note is None else f"extra.{note}")
    elif dot:
        raise ConfigError(f'{figure} is one figure for the run and has no statistic; ask for "{figure}"')
    try:
        lasting = [finding for finding in run.voiding_findings if finding.code not in _SO_FAR]
        if finding := run.voided_by(lasting).get(figure):
            raise _Unknown(f"the finding {finding.code} voids it. {finding.message} {finding.remedy}".strip())
        if figure in _TALLIES:
            return _tally(run, figure, rest)
        return _scalar(run, figure) if figure in _SCALARS else _of_distribution(run, figure, note, rest)
    except _Unknown as reason:
        raise LLMPerfError(f"{name} is unknown: {reason}") from None


def _note_and_statistic(run: RunData, text: str) -> tuple[str, str]:
    """Split "NAME.p99.9" in two. A note's own name may have dots."""
    noted = run.summary.extra
    match = _NOTE_AND_STATISTIC.fullmatch(text)
    note, statistic = (match[1], match[2]) if match else (text, "")
    if note in noted:
        return note, statistic
    if text in noted:
        return text, ""
    if not text:
        raise ConfigError('name a note and a statistic, as in "extra.cost.p50"')
    if noted and note not in run.records.columns.notes():
        check_choice("note", note, noted)
    raise LLMPerfError(
        f"extra.{text} is unknown: no measured request that succeeded noted a number as {note!r}"
    )


def _statistic(text: str, metric: str) -> str:
    """Return a statistic's name as a ``Distribution`` spells it."""
    if not text:
        raise ConfigError(f'{metric} has a value for each request; name a statistic, as in "{metric}.p50"')
    if re.fullmatch(_PERCENTILE, text):
        if not 0 < (percent := Decimal(text[1:])) < 100:
            raise ConfigError(
                f"a percentile lies between 0 and 100, as p99.9 does; for {text}, use min or max"
            )
        return f"p{percent.normalize():f}"
    try:
        check_choice("statistic", "p50" if text == "median" else text, ("count", *STATISTICS))
    except ConfigError as error:
        raise ConfigError(f"{error}, or any other percentile, such as p99.9") from None
    return "p50" if text == "median" else text


def _tally(run: RunData, figure: str, entry: str) -> float:
    counts = getattr(run.summary, figure)
    if run.ending.reported and entry not in counts:
        raise _Unknown(_ONLY_A_SUMMARY)
    return float(counts.get(entry, 0))


def _scalar(run: RunData, figure: str) -> float:
    if (value := getattr(run.summary, figure)) is None:
        raise _Unknown(_why_none(run, figure))
    return float(value)


def _why_none(run: RunData, figure: str) -> str:
    summary, prices, is_cost = run.summary, run.settings.prices, figure.startswith("cost_")
    if run.ending.reported:
        return _ONLY_A_SUMMARY
    if figure == "attainment" and not without_floors(run.settings.objectives):
        return "the run has no objective that limits its requests; give it one with reassess"
    if figure == "inputs_per_second" and "task" not in run.settings.backend:
        return "only embeddings and reranking have inputs"
    if figure in ("preemptions", "speculative_acceptance") or (figure in _OF_POWER and not summary.power):
        return "the run has no page of metrics that gives it; see the backend's metrics option"
    if figure == "conforming_share":
        return "no reply had a constraint"
    if is_cost and not prices:
        return "the run has no prices; give it some with reassess"
    if is_cost and "hour" in prices and run.ending.part_of:
        return "the price of an hour cannot be charged to a part of a run"
    if figure in ("error_rate", "attainment"):
        return "no request was measured"
    if is_cost and not run.measured:
        return "no measured request succeeded"
    if summary.window is None:
        return NO_WINDOW
    if is_cost or figure in RATE_METRICS or summary.output_tokens_per_second is None:
        return UNCOUNTED
    return "it needs a window of a whole second, and the times at which tokens were made"


def _of_distribution(run: RunData, figure: str, note: str | None, statistic: str) -> float:
    values: Distribution = getattr(run.summary, figure) if note is None else run.summary.extra[note]
    is_reported = run.ending.reported is not None
    if is_reported and (getattr(values, statistic, None) is None or values == Distribution()):
        raise _Unknown(_ONLY_A_SUMMARY)
    if statistic == "count":
        return float(values.count)
    if not values.count and not is_reported:
        raise _Unknown(f"no request has a {figure}" if run.measured else "no measured request succeeded")
    if 0 < values.count < (needed := fewest_samples(statistic)):
        raise _Unknown(f"{statistic} needs {needed:,} values, and there are {values.count:,}")
    if statistic in STATISTICS:
        value, is_cut = float(getattr(values, statistic)), statistic in values.lower_bounds
    else:
        quantile = float(Decimal(statistic[1:]) / 100)
        value, worst = (interpolate(ordered, quantile) for ordered in _sample(run, figure, note))
        is_cut = is_lower_bound(value, worst)
    if is_cut:
        raise _Unknown(
            f"requests that timed out, were cancelled or were never sent cut off the tail, so {value:.4g} is "
            "only a lower bound"
        )
    return value


def _sample(run: RunData, figure: str, note: str | None) -> tuple[FloatArray, FloatArray]:
    if note is not None:
        return in_order(noted_numbers(run.measured)[note])
    records = run.records.columns
    return sample_of(figure, records, measured(records, run.window), run.measured)
