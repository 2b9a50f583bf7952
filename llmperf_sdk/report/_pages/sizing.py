"""The page of a sizing, or of several searches side by side."""

from llmperf_sdk._render.text import money
from llmperf_sdk._studies.sizing import Sizing, headline, notes, shown_findings, table_rows
from llmperf_sdk.report._pages import capacity
from llmperf_sdk.report._pages.content import (
    Content,
    Plots,
    Table,
    Tile,
    objective_lines,
    price_lines,
    tone_of,
)
from llmperf_sdk.report._pages.sides import searched
from llmperf_sdk.report._plots.curve import curve
from llmperf_sdk.report._plots.deployments import capacities, costs


def plots(sizing: Sizing) -> Plots:
    yield "capacities", capacities(sizing)
    yield "cost", costs(sizing)
    if begun := [each for each in sizing if each.search.trials]:
        series = {each.target: capacity.points_of(each.search) for each in sizing}
        yield "levels", curve(series, by_level=capacity.load_unit(begun[0].search))


def content(sizing: Sizing) -> Content:
    runs = {each.target: [trial.result for trial in each.search.trials] for each in sizing}
    findings = shown_findings(sizing)
    has_missed = all(not each.capacity and each.search.bracket[1] for each in sizing)
    trials = [capacity.trial_table(f"Trials of {each.target}", each.search) for each in sizing]
    return Content(
        kind="Sizing" if sizing.rate else "Capacity searches",
        title=", ".join(runs),
        verdict=headline(sizing),
        tone=tone_of(bad=has_missed, good=bool(sizing.best) and not findings),
        lines=[*objective_lines(run for own in runs.values() for run in own), *price_lines(runs)],
        findings=findings,
        tiles=_tiles(sizing),
        opening_tables=[Table("Targets", table_rows(sizing), _notes(sizing))],
        tables=[searched(runs), *trials],
        headings={"tiles": f"With {sizing.best.target}"} if sizing.best else {},
    )


def _notes(sizing: Sizing) -> list[str]:
    """Return the sizing's own notes, with each trial's reason in milliseconds."""
    lines = notes(sizing)
    for trial in (trial for each in sizing for trial in each.search.trials[-1:] if trial.reason):
        lines = [line.replace(trial.reason, capacity.reason_of(trial)) for line in lines]
    return lines


def _tiles(sizing: Sizing) -> list[Tile]:
    if not ((best := sizing.best) and best.replicas and best.replicas_interval):
        return []
    fewest, most = best.replicas_interval
    tiles = [
        Tile(
            "Replicas",
            f"{best.replicas:,}",
            f"the capacity's interval allows {fewest:,} to {most:,}" if fewest != most else "",
        ),
        Tile("Capacity of one", f"{best.capacity:.4g}", sizing.unit),
        Tile("Headroom", f"{best.headroom:.0%}", f"over {sizing.rate:g} {sizing.unit}"),
    ]
    if best.cost_per_hour is not None:
        tiles.append(Tile("Cost of an hour", money(best.cost_per_hour)))
    return tiles
