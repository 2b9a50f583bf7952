"""Words that pages and plots share. Times are milliseconds in all of them."""

from collections.abc import Iterable, Iterator, Mapping

from llmperf_sdk._core.results.objective import ERROR_RATE, Objective, as_objective
from llmperf_sdk._render.text import milliseconds
from llmperf_sdk._result import Result, data_of

TITLES = {"ttft": "Time to first token", "tpot": "Time per output token", "latency": "Request latency"}
FROM_DUE = "from the due time"
_PRICES = {
    "hour": "an hour",
    "input": "a million input tokens",
    "cached": "a million cached tokens",
    "output": "a million output tokens",
}


def with_wait(metric: str, runs: Iterable[Result]) -> str:
    """Return the metric counted from the due time, as objectives count it, if all the runs have that.

    "ttft.p90" becomes "ttft_from_due.p90" under a timetable, and stays as it is in a closed loop.
    """
    name, dot, statistic = metric.partition(".")
    if name not in ("ttft", "latency"):
        return metric
    summaries = [run.summary for run in runs if getattr(run.summary, name).count]
    has_timetable = summaries and all(getattr(summary, f"{name}_from_due").count for summary in summaries)
    return f"{name}_from_due{dot}{statistic}" if has_timetable else metric


def has_waited(run: Result) -> bool:
    """Tell whether the wait before sending is long enough to show beside the times themselves."""
    shortest_time = run.summary.ttft.p50 or run.summary.latency.p50 or 0
    return (run.summary.send_lag.p99 or 0) > max(0.005, shortest_time / 10)


def title_of(metric: str) -> str:
    """Return a metric in words, such as "Time to first token, p50"."""
    name, _, statistic = metric.partition(".")
    if (plain := name.removesuffix("_from_due")) not in TITLES:
        return metric.replace("_per_", " a ").replace("_", " ").capitalize()
    return ", ".join(filter(None, [TITLES[plain], statistic, FROM_DUE if plain != name else ""]))


def goals_of(runs: Iterable[Result]) -> list[Objective]:
    """Return each objective that any of the runs has, once."""
    return list(dict.fromkeys(as_objective(text) for run in runs for text in run.settings.objectives))


def is_time(goal: Objective) -> bool:
    return goal.metric != ERROR_RATE and not goal.is_floor


def amount(goal: Objective, value: float | None) -> str:
    """Format a value of the objective's metric, with its unit."""
    if value is None:
        return "unknown"
    if goal.is_floor:
        return f"{round(value, 3):,.9g}"
    if goal.metric == ERROR_RATE:
        return f"{100 * value:.4g}%"
    rounded, exact = milliseconds(value), f"{1000 * value:,.6g}"
    # Rounding must not make a miss look equal to its limit, nor change the limit.
    is_near_limit = rounded == milliseconds(goal.limit)
    return f"{exact if is_near_limit else rounded.removesuffix('.0')} ms"


def worded(goal: Objective) -> str:
    return f"{goal.metric} {'≥' if goal.is_floor else '≤'} {amount(goal, goal.limit)}"


def misses(result: Result) -> Iterator[str]:
    """Yield each way in which a run missed its objectives, or cannot tell."""
    for outcome in result.summary.objectives:
        goal = as_objective(outcome.objective)
        if outcome.met is False:
            side = "under" if goal.is_floor else "over"
            yield f"{goal.metric} was {amount(goal, outcome.value)}, {side} {amount(goal, goal.limit)}"
        elif outcome.met is None and not (outcome.reason or "").startswith("queue_growing"):
            yield f"{goal.metric}: {outcome.reason}"
    if data_of(result).is_overloaded:
        yield "the queue was still growing"


def worded_prices(prices: Mapping[str, float]) -> str:
    return ", ".join(f"{prices[name]:,g} {unit}" for name, unit in _PRICES.items() if name in prices)


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
