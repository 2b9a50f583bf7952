"""Decides whether the newest run of a history is worse than the best level before it.

Three losses are held to a rule's limit: the newest run's, the last level's, and that of a steady drift.
All are in logarithms, with the sign turned for rates, so that more is always worse.
"""

import math
from collections.abc import Iterator, Sequence, Set

from attrs import frozen

from llmperf_sdk._compare.cautions import cautions
from llmperf_sdk._compare.compare import compare
from llmperf_sdk._compare.gate import Decision, Gate, parse_rule
from llmperf_sdk._compare.metrics import RATES, Side
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.findings.table import FINDINGS
from llmperf_sdk._history.levels import Level, Noise, drift_of, levels_of, noise_of
from llmperf_sdk._history.runs import Run
from llmperf_sdk._history.series import Series, series_of, too_few_values

Outcome = tuple[Decision, str]
_BY_SEVERITY: tuple[Decision, ...] = ("unusable", "worse", "inconclusive")
_LESS_WORK = ("more_errors", "shorter_outputs", "shorter_prompts")
_DEFAULT_LIMIT = 0.05  # the margin of compare
_FEWEST_EARLIER_RUNS = 3
_MOST_RUNS_FOR_CAUTIONS = 5
_ONE_SIDED_95 = 0.9


@frozen
class _Loss:
    what: str
    size: float
    variance: float
    """As a multiple of one run's."""
    noise: Noise

    @property
    def margin_of_error(self) -> float:
        """How much larger the true loss may be, at 95% confidence."""
        return self.noise.half_width(self.variance, _ONE_SIDED_95)


def decide(runs: Sequence[Run], rules: Sequence[str], ignore: Set[str], *, is_accepted: bool) -> Gate:
    """Return the gate for the last of these runs. ``is_accepted`` says that the user chose the first."""
    if not (limits := [parse_rule(rule) for rule in rules]):
        raise ConfigError('a gate needs a rule, such as "ttft.p90 > 10%"')
    metrics = tuple(dict.fromkeys(metric for metric, _ in limits))
    series = {metric: series_of(runs, metric, ignore) for metric in metrics}
    newest = runs[-1]
    outcomes: list[Outcome] = []
    for rule, (metric, limit) in zip(rules, limits, strict=True):
        if unknown := [why for run, why in series[metric].left_out if run is newest]:
            outcomes.append(("unusable", f"{newest.name} cannot show {metric}: {unknown[0]}"))
        elif is_accepted and len(runs) == 1:
            outcomes.append(("passed", f"{newest.name} is the accepted baseline"))
        elif len(series[metric].runs) <= _FEWEST_EARLIER_RUNS:
            outcomes += _by_comparison(series[metric], rule, ignore)
        else:
            outcomes += _by_levels(series[metric], _DEFAULT_LIMIT if limit is None else limit, ignore)
    failures = [(d, why) for level in _BY_SEVERITY for d, why in outcomes if d == level and d not in ignore]
    reasons = [
        *(why for _, why in failures),
        *(f"inconclusive, and ignored: {why}" for decision, why in outcomes if decision in ignore),
        *(why for decision, why in outcomes if decision == "passed"),
        *(
            f"left out of {metric}: {run.name}: {why}"
            for metric in metrics
            for run, why in series[metric].left_out
            if run is not newest
        ),
    ]
    return Gate(failures[0][0] if failures else "passed", tuple(dict.fromkeys(reasons)), metrics)


def _by_comparison(series: Series, rule: str, ignore: Set[str]) -> Iterator[Outcome]:
    """Compare the newest run with the best earlier one, since too few runs cannot show their noise."""
    *earlier, newest = series.runs
    if not earlier:
        yield "inconclusive", f"no run before {newest.name} shows {series.metric}"
        return
    best = earlier[(_sign(series) * series.logs[:-1]).argmin()]
    comparison = compare(best.result, newest.result, names=[best.name, newest.name])
    gate = comparison.gate(rule, ignore=ignore - {"inconclusive", "lengths_differ"})
    yield from ((gate.decision, f"against {best.name}, {why}") for why in gate.reasons)


def _by_levels(series: Series, limit: float, ignore: Set[str]) -> Iterator[Outcome]:
    logs, newest = _sign(series) * series.logs, len(series.runs) - 1
    noise = noise_of(logs[:-1])
    best = _best(levels_of(logs[:-1], noise))
    yield from _less_work(series, best, ignore)
    if shortage := too_few_values(series.runs[newest].result, series.metric):
        yield "inconclusive", f"{series.metric} of {series.runs[newest].name}: {shortage}"
    what = f"in {series.runs[newest].name}, against {_level_name(series, best)}"
    losses = [_Loss(what, logs[newest] - best.mean, 1 + 1 / len(best), noise)]
    allowed = _as_loss(series, limit)
    # A run that is surely within the limit has mended whatever came before it.
    if losses[0].size + losses[0].margin_of_error > allowed:
        losses = [*_lasting_losses(series), *losses]
    outcomes = [outcome for loss in losses if (outcome := _judge(series, loss, allowed))]
    yield from sorted(outcomes, key=lambda outcome: _BY_SEVERITY.index(outcome[0]))[:1]


def _lasting_losses(series: Series) -> Iterator[_Loss]:
    """Yield the losses of a drift and of the last level, where those reach to the newest run."""
    logs = _sign(series) * series.logs
    noise = noise_of(logs)
    levels = levels_of(logs, noise)
    best, last = _best(levels), levels[-1]
    if last.positions[-1] != len(logs) - 1:
        return
    if drift := drift_of(logs, levels[levels.index(best) :], noise):
        what = f"little by little, over the {len(logs) - 1 - drift.start} runs after "
        yield _Loss(what + series.runs[drift.start].name, drift.rise, drift.variance, noise)
    if last is not best:
        first = series.runs[last.positions[0]]
        what = f"in the {len(last)} runs from {first.name} on, against {_level_name(series, best)}"
        yield _Loss(what, last.mean - best.mean, 1 / len(last) + 1 / len(best), noise)


def _judge(series: Series, loss: _Loss, allowed: float) -> Outcome | None:
    half_width, sign = loss.noise.half_width(loss.variance), _sign(series)
    low, change, high = (math.expm1(sign * loss.size + side * half_width) for side in (-1, 0, 1))
    seen = f"{series.metric} changed by {change:+.1%} ({low:+.1%} to {high:+.1%}) {loss.what}"
    if loss.size > max(allowed, half_width):
        return "worse", seen
    is_too_noisy = loss.margin_of_error > allowed and loss.size + loss.margin_of_error > allowed
    if loss.size > allowed or is_too_noisy:
        noise = f"runs vary by {loss.noise.deviation:.1%}"
        return "inconclusive", f"{seen}; {noise}, so deciding needs more or longer runs, or a wider limit"
    return None


def _less_work(series: Series, best: Level, ignore: Set[str]) -> Iterator[Outcome]:
    """Yield what makes the newest run look faster than it is: more errors, or shorter prompts or replies."""
    earlier = [series.runs[n].result for n in best.positions[:_MOST_RUNS_FOR_CAUTIONS]]
    newest, figure = series.runs[-1], series.metric.partition(".")[0]
    for caution in cautions(Side("the best earlier level", earlier), Side(newest.name, [newest.result])):
        is_blocking = caution.code in set(_LESS_WORK) - ignore
        if is_blocking and figure in FINDINGS[caution.code].voids_under(newest.result.settings.load):
            yield "unusable", f"{caution.code}: {caution.message}"


def _best(levels: Sequence[Level]) -> Level:
    return min(levels, key=lambda level: level.mean)


def _level_name(series: Series, level: Level) -> str:
    return f"the level that began at {series.runs[level.positions[0]].name}"


def _sign(series: Series) -> int:
    return -1 if series.metric in RATES else 1


def _as_loss(series: Series, limit: float) -> float:
    if series.metric not in RATES:
        return math.log1p(limit)
    return -math.log1p(-limit) if limit < 1 else math.inf
