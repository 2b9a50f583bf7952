"""``explain``, and the ``Explanation`` that it returns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import asdict, field, frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import fill_nan, not_nan
from llmperf_sdk._core.results.objective import ERROR_RATE, as_objective
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._model.advice import advise
from llmperf_sdk._model.causes import CAUSES, Cause, divide
from llmperf_sdk._model.misfits import drift_of, misfit_of
from llmperf_sdk._model.steps import find_steps
from llmperf_sdk._model.timeline import timeline_of
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds, wrapped
from llmperf_sdk._result import Result, data_of

_NEVER_ALONE = Finding(
    "never_alone",
    "The batch hardly changed its size, so nothing tells a lone request's decoding from what others add.",
    "Let the streams start one by one, which they do by default, or vary the output lengths.",
)


@frozen(kw_only=True, repr=False)
class Explanation:
    """Where a run's latency went. Printing it shows the answer and a table."""

    shares: dict[Cause, float]
    """Each cause's share of all measured requests' latency. They sum to 1."""
    slowest: dict[Cause, float]
    """The same for the slowest tenth."""
    cause: Cause
    """The largest of those."""
    answer: str
    """A sentence on it."""
    advice: str
    """What to try."""
    findings: tuple[Finding, ...]
    """Why time is unexplained, and then the run's own findings."""
    indexes: Sequence[int] = field(eq=False)
    """The ``index`` of each request that is explained."""
    seconds: dict[Cause, np.ndarray[Any, Any]] = field(eq=False)
    """Those requests' seconds, by cause."""

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON values, without the single requests."""
        names = ("shares", "slowest", "cause", "answer", "advice")
        findings = list(map(asdict, self.findings))
        return {"kind": "explanation", **{name: getattr(self, name) for name in names}, "findings": findings}

    def __str__(self) -> str:
        findings = finding_lines(f for f in self.findings if f.code != "too_few_samples")
        return "\n".join(
            [wrapped(self.answer), wrapped(self.advice), "", *aligned(table_rows(self)), *findings]
        )

    def __repr__(self) -> str:
        return f"<Explanation: {self.answer}>"

    def _repr_html_(self) -> str:
        return section(self.answer, [self.advice], [table_rows(self)], (), self.findings)

    _repr_pretty_ = pretty


def table_rows(explanation: Explanation) -> list[list[str]]:
    rows = [
        [
            cause,
            *(f"{shares[cause]:.0%}" for shares in (explanation.shares, explanation.slowest)),
            milliseconds(float(explanation.seconds[cause].mean())),
        ]
        for cause in CAUSES
    ]
    return [["cause", "all", "slowest tenth", "mean (ms)"], *rows]


def explain(result: Result) -> Explanation:
    """Divide each request's latency among its causes, from the arrival times of its tokens. It sends nothing.

    The server's own times and metrics are used where the run has them. Where the evidence does not suit one
    batching server, the time is "unexplained", and a finding says why.
    """
    if not isinstance(result, Result):
        raise ConfigError("explain takes one run: a Result, or the result of a cell or a trial")
    run = data_of(result)
    ok = run.measured[not_nan(run.measured.latency)]
    if not ok.latency.sum():
        raise ConfigError(
            "there is nothing to explain: the run has no record of a measured request that succeeded"
        )
    steps = find_steps([run.records.columns, run.warmup_records.columns], [0, 0])
    timeline = timeline_of(steps) if steps else None
    if doubt := misfit_of(timeline, [run]):
        timeline = None
    elif timeline and not (
        timeline.decoding.knows_lone_step if timeline.decoding else not timeline.steps.streams.any()
    ):
        doubt = _NEVER_ALONE
    doubt = doubt or drift_of(timeline)
    seconds = divide(ok, timeline)
    is_slow = ok.latency >= np.quantile(ok.latency, 0.9)
    slowest = _shares({cause: times[is_slow] for cause, times in seconds.items()})
    cause, answer, advice = advise(slowest, timeline, run, doubt)
    return Explanation(
        shares=_shares(seconds),
        slowest=slowest,
        cause=cause,
        answer=_with_context(answer, run),
        advice=advice,
        findings=(*filter(None, [doubt]), *result.findings),
        indexes=ok.index.astype(int).tolist(),
        seconds=seconds,
    )


def _shares(seconds: dict[Cause, FloatArray]) -> dict[Cause, float]:
    totals = {cause: float(times.sum()) for cause, times in seconds.items()}
    return {cause: total / sum(totals.values()) for cause, total in totals.items()}


def _with_context(answer: str, run: RunData) -> str:
    """Add what the shares cannot show: a wait before sending, and that the run was only predicted."""
    ok = run.measured
    if (lag := float(fill_nan(ok.send_lag, 0).mean())) > 0.1 * float(np.nanmean(ok.latency)):
        answer += (
            f" Before that, requests waited a mean of {milliseconds(lag)} ms in this process to be sent."
        )
    return f"Predicted: {answer}" if run.settings.predicted else answer


def why_missed(result: Result) -> str:
    """Return the explanation's answer and advice if the run missed a limit on its times, or else nothing."""
    missed = (
        as_objective(outcome.objective) for outcome in result.summary.objectives if outcome.met is False
    )
    if all(goal.metric == ERROR_RATE for goal in missed) or not result.summary.latency.max:
        return ""
    with suppress(ConfigError):
        found = explain(result)
        return f"{found.answer} {found.advice}"
    return ""
