"""Turns a comparison into one decision, for CI."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import Literal

from attrs import frozen

from llmperf_sdk._compare.metrics import LENGTHS, METRICS, RATES
from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import FINDINGS
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import printable
from llmperf_sdk._result import data_of

Decision = Literal["passed", "inconclusive", "worse", "unusable"]
_BY_SEVERITY: tuple[Decision, ...] = ("unusable", "worse", "inconclusive")
_RULE = re.compile(r"\s*([\w.]+)\s*(?:worse)?\s*(?:([<>])=?\s*([-+]?)(\d+\.?\d*)\s*%)?\s*")
_VOIDING_CODES = [code for code, kind in FINDINGS.items() if kind.voids]


@frozen(repr=False)
class Gate:
    """The decision of ``Comparison.gate``. It is true when the comparison passed."""

    decision: Decision
    reasons: tuple[str, ...]
    """Why it did not pass, most severe first, and any inconclusive rule that was ignored."""
    metrics: tuple[str, ...]
    """The metrics that the rules name."""

    def __bool__(self) -> bool:
        return self.decision == "passed"

    def __str__(self) -> str:
        return "\n".join([f"gate: {self.decision}", *(f"  {printable(reason)}" for reason in self.reasons)])

    def __repr__(self) -> str:
        why = f": {printable(self.reasons[0]):.100}" if self.reasons else ""  # pytest shows this
        return f"<Gate {self.decision}{why}>"

    def _repr_html_(self) -> str:
        return section(f"gate: {self.decision}", self.reasons)

    _repr_pretty_ = pretty


def parse_rule(rule: str) -> tuple[str, float | None]:
    if not (match := _RULE.fullmatch(rule) if isinstance(rule, str) else None):
        raise ConfigError(f'cannot read the rule {rule!r}; write it like "ttft.p50" or "ttft.p99 > 10%"')
    metric, sense, sign, percent = match.groups()
    check_choice("metric", metric, [name for name in METRICS if name not in LENGTHS])
    signed_loss = ("<", "-") if metric in RATES else (">", "+")
    if percent and (sense, sign) not in [(">", ""), signed_loss]:
        raise ConfigError(
            f'{rule!r} would fail on a gain; write "{metric} > {percent}%" to fail when it is '
            f"over {percent}% worse"
        )
    return metric, float(percent) / 100 if percent else None


def decide(pairs: Sequence[Pair], margin: float, rules: Sequence[str], ignore: Set[str]) -> Gate:
    if not (limits := [parse_rule(rule) for rule in rules]):
        raise ConfigError('a gate needs a rule, such as "ttft.p50"')
    for code in ignore:
        check_choice("thing to ignore", code, [*_VOIDING_CODES, "inconclusive"])
    metrics = tuple(dict.fromkeys(metric for metric, _ in limits))
    found: list[tuple[Decision, str]] = []
    for pair in pairs:
        where = ", ".join(filter(None, [pair.candidate, pair.cell]))
        is_whole = all(caution.code != "missing_cell" for caution in pair.cautions)
        outcomes = [_outcome(pair[metric], limit, margin) for metric, limit in limits if is_whole]
        is_worse = any(decision == "worse" for decision, _ in outcomes)
        baseline_overloaded = any(data_of(run).is_overloaded for run in pair.baseline_runs)
        # A longer run would only make an overloaded candidate worse still.
        excused = {"queue_growing"} if is_worse and not baseline_overloaded else set()
        outcomes = [*_blocking_cautions(pair, metrics, {*ignore, *excused}), *outcomes]
        found += [(decision, f"{where}: {why}") for decision, why in outcomes]
    failures = [(d, why) for level in _BY_SEVERITY for d, why in found if d == level and d not in ignore]
    waived = [f"inconclusive, and ignored: {why}" for decision, why in found if decision in ignore]
    return Gate(failures[0][0] if failures else "passed", (*(why for _, why in failures), *waived), metrics)


def _blocking_cautions(
    pair: Pair, metrics: Sequence[str], ignore: Set[str]
) -> Iterator[tuple[Decision, str]]:
    figures = {metric.partition(".")[0] for metric in metrics}
    for caution in voiding_cautions(pair):
        if caution.code not in ignore and _voided_by(caution, pair) & figures:
            yield "unusable", f"{caution.code}: {caution.message}"


def _voided_by(caution: Finding, pair: Pair) -> frozenset[str]:
    runs = (*pair.baseline_runs, *pair.candidate_runs)
    kind = FINDINGS[caution.code]
    return kind.voids.union(*(kind.voids_under(run.settings.load) for run in runs))


def voiding_cautions(pair: Pair) -> list[Finding]:
    """Return the cautions that void figures of a comparison, from its runs' own findings too."""
    old, new = (
        {finding.code for run in runs for finding in data_of(run).voiding_findings}
        for runs in (pair.baseline_runs, pair.candidate_runs)
    )
    alike = {code for code in old & new if FINDINGS[code].comparable}
    between = {code for code in _VOIDING_CODES if FINDINGS[code].cause == "unlike"}
    return [caution for caution in pair.cautions if caution.code in between | (old | new) - alike]


def _outcome(found: Difference, limit: float | None, margin: float) -> tuple[Decision, str]:
    if found.verdict is None or found.interval is None or found.ratio is None:
        return "inconclusive" if found.verdict else "unusable", f"{found.metric}: {found.reason}"
    low, high = found.interval
    least, most = (1 - high, 1 - low) if found.metric in RATES else (low - 1, high - 1)
    seen = f"{found.metric} changed by {found.ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
    loss = 1 - found.ratio if found.metric in RATES else found.ratio - 1
    if found.verdict == "worse" and (loss > margin if limit is None else least > limit):
        return "worse", seen
    if limit is not None and least > limit and not found.lower_bound:  # a limit inside the margin
        return "worse", seen
    if most <= (margin if limit is None else limit) and not found.lower_bound:
        return "passed", seen
    return "inconclusive", f"{seen}; {found.reason or 'more requests would decide it'}"
