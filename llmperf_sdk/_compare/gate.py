"""Turns a comparison into one decision, for CI."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import TYPE_CHECKING, Literal

from attrs import frozen

from llmperf_sdk._compare.metrics import LENGTHS, METRICS, RATES, is_in_tokens
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._errors import ConfigError, check_choice
from llmperf_sdk._results.table import printable

if TYPE_CHECKING:
    from llmperf_sdk._compare.comparison import Comparison, Pair

Decision = Literal["passed", "inconclusive", "worse", "unusable"]
_GRAVITY: tuple[Decision, ...] = ("unusable", "worse", "inconclusive")
_RULE = re.compile(r"\s*([\w.]+)\s*(?:worse)?\s*(?:([<>])=?\s*([-+]?)(\d+\.?\d*)\s*%)?\s*")
_UNUSABLE = """workload_differs load_differs transport_differs tool_differs objectives_differ more_errors
counted_differently missing_cell interrupted stopped_early unfinished_file worker_lost""".split()


@frozen
class Gate:
    """It is true when the comparison passed."""

    decision: Decision
    reasons: tuple[str, ...]
    metrics: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.decision == "passed"

    def __str__(self) -> str:
        return "\n".join([f"gate: {self.decision}", *(f"  {printable(reason)}" for reason in self.reasons)])


def parse_rule(rule: str) -> tuple[str, float | None]:
    if not (match := _RULE.fullmatch(rule) if isinstance(rule, str) else None):
        raise ConfigError(f'cannot read the rule {rule!r}; write it like "ttft.p50" or "ttft.p99 > 10%"')
    metric, sense, sign, percent = match.groups()
    check_choice("metric", metric, [name for name in METRICS if name not in LENGTHS])
    if percent and (sense, sign) not in [(">", ""), ("<", "-") if metric in RATES else (">", "+")]:
        raise ConfigError(f'{rule!r} would fail on a gain; write "{metric} > {percent}%" for worse by more')
    return metric, float(percent) / 100 if percent else None


def decide(comparison: "Comparison", rules: Sequence[str], ignore: Set[str]) -> Gate:
    if not (limits := [parse_rule(rule) for rule in rules]):
        raise ConfigError('a gate needs a rule, such as "ttft.p50"')
    for code in ignore:
        check_choice("thing to ignore", code, [*_UNUSABLE, "inconclusive"])
    metrics = tuple(dict.fromkeys(metric for metric, _ in limits))
    found: list[tuple[Decision, str]] = []
    for pair in comparison.pairs:
        where = ", ".join(filter(None, [pair.candidate, pair.cell]))
        outcomes = [*_obstacles(pair, metrics, ignore)]
        if all(caution.code != "missing_cell" for caution in pair.cautions):
            outcomes += [_outcome(pair[metric], limit, comparison.margin) for metric, limit in limits]
        found += [(decision, f"{where}: {why}") for decision, why in outcomes]
    failures = [(d, why) for grave in _GRAVITY for d, why in found if d == grave and d not in ignore]
    waived = [f"inconclusive, and ignored: {why}" for decision, why in found if decision in ignore]
    return Gate(failures[0][0] if failures else "passed", (*(why for _, why in failures), *waived), metrics)


def _obstacles(pair: "Pair", metrics: Sequence[str], ignore: Set[str]) -> Iterator[tuple[Decision, str]]:
    matters = {
        "counted_differently": any(map(is_in_tokens, metrics)),
        "objectives_differ": "goodput" in metrics,
    }
    for caution in pair.cautions:
        if caution.code in _UNUSABLE and caution.code not in ignore and matters.get(caution.code, True):
            yield "unusable", f"{caution.code}: {caution.message}"


def _outcome(found: Difference, limit: float | None, margin: float) -> tuple[Decision, str]:
    if found.verdict is None or found.interval is None or found.ratio is None:
        return "inconclusive" if found.verdict else "unusable", f"{found.metric}: {found.reason}"
    low, high = found.interval
    least, most = (1 - high, 1 - low) if found.metric in RATES else (low - 1, high - 1)
    seen = f"{found.metric} changed by {found.ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
    if found.verdict == "worse" and (limit is None or least > limit):
        return "worse", seen
    if limit is not None and least > limit and not found.lower_bound:  # a limit inside the margin
        return "worse", seen
    if most <= (margin if limit is None else limit) and not found.lower_bound:
        return "passed", seen
    return "inconclusive", f"{seen}; {found.reason or 'more requests would decide it'}"
