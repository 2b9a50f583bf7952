"""The page of one run."""

from contextlib import suppress

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.findings.table import caused_by
from llmperf_sdk._core.results.metrics import VERDICTS, Outcome
from llmperf_sdk._core.results.objective import as_objective
from llmperf_sdk._model.explanation import explain
from llmperf_sdk._render import summary as table
from llmperf_sdk._render.text import money, number
from llmperf_sdk._result import Result, data_of
from llmperf_sdk.report._pages.content import Content, Plots, Table, Tile, Tone, setting_rows, settings_of
from llmperf_sdk.report._plots.causes import causes
from llmperf_sdk.report._plots.groups import Group, goals_on
from llmperf_sdk.report._plots.requests import request_plots
from llmperf_sdk.report._plots.timeline import timeline
from llmperf_sdk.report._wording import (
    FROM_DUE,
    TITLES,
    amount,
    count,
    has_waited,
    title_of,
    with_wait,
    worded,
    worded_prices,
)


def plots(result: Result) -> Plots:
    yield "timeline", timeline(result)
    with suppress(ConfigError):  # no request succeeded
        yield "causes", causes(explain(result))
    yield from request_plots([Group("requests", [result])])


def content(result: Result) -> Content:
    summary = result.summary
    verdict, tone = _outcome(result)
    grids, legend = table.summary_tables(data_of(result))
    found = [Table("Groups" if rows[0][0] else "Metrics", rows, legend) for rows in grids]
    if summary.errors:
        errors = [[kind, f"{count:,}"] for kind, count in summary.errors.items()]
        found.append(Table("Failures", [["kind", "requests"], *errors]))
    return Content(
        kind="Prediction" if result.predicted else "Run",
        title=table.title(result.settings),
        verdict=f"Predicted, not measured: {verdict}" if result.predicted else verdict,
        tone=tone,
        lines=[
            *table.part_lines(data_of(result)),
            *(_objective_line(result, outcome) for outcome in summary.objectives),
            *table.overview(result.settings, evolve(summary, objectives=()), result.server_metrics),
        ],
        tiles=tiles(result),
        findings=result.findings,
        tables=found,
        settings=setting_rows(settings_of(result)),
    )


def _objective_line(result: Result, outcome: Outcome) -> str:
    goal = as_objective(outcome.objective)
    value = amount(goal, outcome.value)
    if with_wait(goal.metric, [result]) != goal.metric:
        value += f", {FROM_DUE}"
    elif result.summary.retries and goal.metric.startswith(("ttft", "latency")):
        value += ", with the time of retries, which the tiles and plots leave out"
    reason = f"; {outcome.reason}" if outcome.reason else ""
    return f"{VERDICTS[outcome.met].capitalize()}: {worded(goal)} (it was {value}{reason})"


def _outcome(result: Result) -> tuple[str, Tone]:
    summary = result.summary
    lost = summary.failed + summary.cancelled + summary.dropped
    if not summary.succeeded:
        return "No request succeeded", "bad"
    if not result.records:
        return f"Another tool's summary of {count(summary.succeeded + lost, 'request')}", "plain"
    if missed := sum(outcome.met is False for outcome in summary.objectives):
        return f"Missed {missed} of {count(len(summary.objectives), 'objective')}", "bad"
    if unknown := sum(outcome.met is None for outcome in summary.objectives):
        return (
            f"Cannot tell whether it met {unknown} of {count(len(summary.objectives), 'objective')}",
            "unsure",
        )
    verdict = f"{summary.succeeded:,} of {count(summary.succeeded + lost, 'request')} succeeded"
    if summary.objectives:
        verdict = "Met every objective"
        if lost:
            verdict += f", but {count(lost, 'request')} did not succeed"
    if cut := caused_by("incomplete", result.findings):
        verdict += ", in a run that was cut short"
    return verdict, "unsure" if lost or cut else "good"


def tiles(result: Result) -> list[Tile]:
    summary, prices = result.summary, result.settings.prices
    if not summary.succeeded:
        return []
    found = [_time_tile(result, metric) for metric in TITLES]
    if has_waited(result):
        found.append(evolve(_time_tile(result, "send_lag"), name="Wait before sending, p50", tone="unsure"))
    rate, requests = map(number, (summary.output_tokens_per_second, summary.requests_per_second))
    found.append(Tile("Output tokens a second", rate, f"{requests} requests completed a second"))
    if prices:
        name, cost = "Cost of a million output tokens", summary.cost_per_million_tokens
        if cost is None:
            name, cost = "Cost of a request", summary.cost_per_request
        found.append(Tile(name, money(cost), f"at {worded_prices(prices)}"))
    return found


def _time_tile(result: Result, metric: str) -> Tile:
    """Return a time's median, over its p90 and the statistics that its objectives limit."""

    def figure(name: str, statistic: str) -> str:
        text = table.cell(result.summary, name, statistic).strip().replace(">=", "≥")
        return "unknown" if text == "-" else f"{text} ms"

    shown = with_wait(metric, [result])
    limited = [goal.metric.partition(".")[2] or "max" for goal in goals_on([result], metric)]
    others = [statistic for statistic in dict.fromkeys(["p90", *limited]) if statistic != "p50"]
    note = ", ".join(f"{p} {figure(shown, p)}" for p in others if figure(shown, p) != "unknown")
    if "*" in note + figure(shown, "p50"):
        note += " (* too few samples)"
    if shown != metric and has_waited(result):
        note += f"\nOnce sent: p50 {figure(metric, 'p50')}"
    origin = f"{FROM_DUE}\n" if shown != metric else ""
    return Tile(title_of(f"{metric}.p50"), figure(shown, "p50"), origin + note)
