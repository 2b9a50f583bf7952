"""Says in one sentence what a history shows."""

import math
from collections.abc import Sequence

from llmperf_sdk._compare.metrics import LENGTHS, RATES
from llmperf_sdk._history.changes import Change, changes_in
from llmperf_sdk._history.levels import levels_of, noise_of
from llmperf_sdk._history.runs import Run
from llmperf_sdk._history.series import Series
from llmperf_sdk._render.text import milliseconds, number

_FEWEST_RUNS = 4  # two on each side of a change


def answer(runs: Sequence[Run], shown: Sequence[Series]) -> str:
    """Return the largest loss that still holds, or else the last change, and whether the newest run fits."""
    count = f"{len(runs)} runs" if len(runs) > 1 else "1 run"
    known = [series for series in shown if len(series.runs) >= _FEWEST_RUNS]
    if not known:
        return f"Of {count}, too few have the figures to show a change, which takes {_FEWEST_RUNS}."
    changed = [changes for series in known if (changes := changes_in(series))]
    if changed:
        sentence = f"Over {count}, {_main_change(runs, changed)}"
    else:
        sentence = f"No lasting change in {', '.join(series.metric for series in known)} over {count}"
    doubts = [doubt for series in known if (doubt := _doubt_about_newest(runs[-1], series))]
    return f"{sentence}, but the newest run {doubts[0]}." if doubts else f"{sentence}."


def is_time(metric: str) -> bool:
    return metric not in (*RATES, *LENGTHS)


def amount(metric: str, value: float) -> str:
    return f"{milliseconds(value)} ms" if is_time(metric) else number(value)


def _main_change(runs: Sequence[Run], changed: Sequence[Sequence[Change]]) -> str:
    if losses := [steps for changes in changed if (steps := _since_best(changes))]:
        steps = max(losses, key=lambda steps: abs(math.log(steps[-1].after / steps[0].before)))
    else:
        steps = [max((changes[-1] for changes in changed), key=lambda change: change.index)]
    metric, before, after = steps[0].metric, steps[0].before, steps[-1].after
    where = runs[steps[0].index].label
    when = f"at {where}" if len(steps) == 1 else f"in {len(steps)} changes, starting at {where}"
    moved = f"{'rose' if after > before else 'fell'} by {abs(after / before - 1):.1%}"
    return f"{metric} {moved} {when}, from {amount(metric, before)} to {amount(metric, after)}"


def _since_best(changes: Sequence[Change]) -> Sequence[Change]:
    """Return the changes from a metric's best level to its last, or none if the last is about as good."""
    last = changes[-1]
    if last.metric in LENGTHS:
        return []
    sign = -1 if last.metric in RATES else 1
    first = min(changes, key=lambda change: sign * change.before)
    margin_of_error = max(change.interval[1] / change.ratio for change in (first, last))
    is_worse = (last.after / first.before) ** sign > margin_of_error
    return changes[changes.index(first) :] if is_worse else []


def _doubt_about_newest(newest: Run, series: Series) -> str | None:
    if series.runs[-1] is not newest:
        return f"cannot show {series.metric}"
    logs = series.logs
    last = levels_of(logs, noise_of(logs))[-1]
    if last.positions[-1] == len(logs) - 1:
        return None
    change = math.expm1(logs[-1] - last.mean)
    side = "higher" if change > 0 else "lower"
    return f"stands out: {series.metric} is {abs(change):.1%} {side} than the last level"
