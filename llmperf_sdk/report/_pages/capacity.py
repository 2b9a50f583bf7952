"""The page of a capacity search."""

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.objective import Objective, as_objective
from llmperf_sdk._render import summary as table
from llmperf_sdk._render.text import money, number
from llmperf_sdk._result import Result
from llmperf_sdk._studies.replicas import trial_at_capacity
from llmperf_sdk._studies.trials import ENDINGS, Capacity, Trial, headline
from llmperf_sdk.report._pages import run
from llmperf_sdk.report._pages.content import (
    Content,
    Plots,
    Table,
    objective_lines,
    sentence,
    setting_rows,
    settings_of,
    tone_of,
)
from llmperf_sdk.report._plots.curve import Point, curve
from llmperf_sdk.report._wording import FROM_DUE, amount, goals_of, misses, worded_prices


def plots(search: Capacity) -> Plots:
    series = {"trials": points_of(search)}
    yield "levels", curve(series, by_level=load_unit(search))
    yield "curve", curve(series)
    if best := trial_at_capacity(search):
        yield from run.plots(best.result)


def content(search: Capacity) -> Content:
    if not search.trials:
        raise ConfigError("this search has no finished trial to report")
    best = trial_at_capacity(search)
    shown = (best or search.trials[0]).result
    lines = [ENDINGS[search.stopped_by], *objective_lines(trial.result for trial in search.trials)]
    if shown.settings.prices:
        lines.append(f"Prices: {worded_prices(shown.settings.prices)}")
    headings = {}
    if best:
        name = f"The trial at {best.level:.4g} {search.unit}"
        is_capacity = best.level == search.capacity
        relation = "which is the capacity" if is_capacity else "the nearest to the capacity of those that met"
        headings = {"tiles": f"{name}, {relation}", "levels": "All trials", "timeline": name}
        if not is_capacity:
            lines.insert(
                1, "The capacity is estimated from all trials together, so it is no trial's own load."
            )
    return Content(
        kind="Capacity search",
        title=table.title(evolve(shown.settings, load={})),
        verdict=sentence(headline(search)),
        tone=tone_of(bad=not best and search.stopped_by != "unknown", good=search.stopped_by == "precision"),
        lines=lines,
        opening_tables=[trial_table("Trials, in the order of running", search)],
        tiles=run.tiles(best.result) if best else (),
        findings=search.findings,
        settings=setting_rows(settings_of(shown)),
        headings=headings,
    )


def load_unit(search: Capacity) -> str:
    return f"offered {search.unit}" if search.by == "rate" else search.unit


def points_of(search: Capacity) -> list[Point]:
    trials = sorted(search.trials, key=lambda trial: trial.level)
    return [Point(search.by, t.level, t.verdict, [t.result]) for t in trials]


def trial_table(title: str, search: Capacity) -> Table:
    runs = [trial.result for trial in search.trials]
    goals, is_priced = goals_of(runs), any(each.settings.prices for each in runs)
    headings = [
        load_unit(search),
        "completed requests/s",
        "output tokens/s",
        *(["cost of a million output tokens"] if is_priced else []),
        *(goal.metric for goal in goals),
        "verdict",
        "note",
    ]
    rows = [
        [
            f"{trial.level:.4g}",
            number(trial.result.summary.requests_per_second),
            number(trial.result.summary.output_tokens_per_second),
            *([money(trial.result.summary.cost_per_million_tokens)] if is_priced else []),
            *(amount(goal, _value(trial.result, goal)) for goal in goals),
            trial.verdict,
            reason_of(trial),
        ]
        for trial in search.trials
    ]
    notes = []
    if search.by == "rate":
        notes.append(
            "A trial is named by the rate that it offered. The completed rate differs from that by the "
            "chance of random arrivals, and falls behind when the server does."
        )
    if any(each.summary.send_lag.count for each in runs):
        notes.append(f"ttft and latency count {FROM_DUE}.")
    return Table(title, [headings, *rows], notes)


def _value(result: Result, goal: Objective) -> float | None:
    return next((o.value for o in result.summary.objectives if as_objective(o.objective) == goal), None)


def reason_of(trial: Trial) -> str:
    """Return why a trial did not meet the objectives. Its own ``reason`` has times in seconds."""
    if trial.verdict in ("met", "client"):
        return trial.reason
    return "; ".join(misses(trial.result)) or trial.reason
