"""The words and tables of each subject's page, as plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from attrs import evolve, frozen

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.comparison import Comparison, Pair
from llmperf_sdk._compare.gate import _UNUSABLE
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results import table
from llmperf_sdk._results.objective import as_objective
from llmperf_sdk._results.result import Result
from llmperf_sdk._studies import capacity, cells
from llmperf_sdk.report._curve import amount, worded
from llmperf_sdk.report._figures import Subject, at_capacity
from llmperf_sdk.report._plot import TITLES
from llmperf_sdk.report._ratios import HEADLINE

Tone = Literal["good", "bad", "unsure", "plain"]
_TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad", "inconclusive": "unsure"}
_CUT_SHORT = ("interrupted", "stopped_early", "unfinished_file")
_NAMES = {f"{metric}.p50": f"{title}, p50" for metric, title in TITLES.items()}
_NAMES["output_tokens_per_second"] = "Output tokens a second"


@frozen
class Tile:
    name: str
    value: str
    note: str = ""
    tone: Tone = "plain"


@frozen
class Table:
    title: str
    rows: Sequence[Sequence[str]]
    """The headings first. A column of prose is headed "note"."""
    notes: Sequence[str] = ()


@frozen(kw_only=True)
class Content:
    kind: str
    title: str
    verdict: str
    tone: Tone
    lines: Sequence[str]
    tiles: Sequence[Tile] = ()
    findings: Sequence[Finding]
    tables: Sequence[Table]
    settings: Sequence[Sequence[str]] = ()
    headings: Mapping[str, str] = {}
    """Over the "tiles", and over the plots from the one of that name on."""


def content(subject: Subject) -> Content:
    if isinstance(subject, Result):
        return _of_result(subject)
    if isinstance(subject, Comparison):
        return _of_comparison(subject)
    return _of_sweep(subject) if isinstance(subject, cells.Sweep) else _of_capacity(subject)


def _of_result(result: Result) -> Content:
    summary = result.summary
    verdict, tone = _outcome(result)
    grids, legend = table._tables(result.settings, summary, result._groups)
    found = [Table("Groups" if rows[0][0] else "Metrics", rows, legend) for rows in grids]
    if summary.errors:
        errors = [[kind, f"{count:,}"] for kind, count in summary.errors.items()]
        found.append(Table("Failures", [["kind", "requests"], *errors]))
    return Content(
        kind="Run",
        title=table.title(result.settings),
        verdict=verdict,
        tone=tone,
        lines=[
            *_objectives(result),
            *table._overview(result.settings, evolve(summary, objectives=()), result.server_metrics),
        ],
        tiles=_tiles(result),
        findings=result.findings,
        tables=found,
        settings=_settings(msgspec.to_builtins(result.settings)),
    )


def _objectives(result: Result) -> Iterator[str]:
    """In the units of the rest of the page."""
    for outcome in result.summary.objectives:
        goal = as_objective(outcome.objective)
        from_due = bool(result.summary.send_lag.count) and goal.metric.startswith(("ttft", "latency"))
        value = amount(goal, outcome.value) + ", from the due time" * from_due
        yield f"{'Met' if outcome.met else 'Missed'}: {worded(goal)} (it was {value})"


def _outcome(result: Result) -> tuple[str, Tone]:
    summary = result.summary
    lost = summary.failed + summary.cancelled + summary.dropped
    if not summary.succeeded:
        return "No request succeeded", "bad"
    if not result.records:
        return f"Another tool's summary of {_count(summary.succeeded + lost, 'request')}", "plain"
    if missed := sum(not outcome.met for outcome in summary.objectives):
        return f"Missed {missed} of {_count(len(summary.objectives), 'objective')}", "bad"
    verdict = f"{summary.succeeded:,} of {_count(summary.succeeded + lost, 'request')} succeeded"
    if summary.objectives:
        verdict = "Met every objective" + f", but {_count(lost, 'request')} did not succeed" * bool(lost)
    if cut := any(finding.code in _CUT_SHORT for finding in result.findings):
        verdict += ", in a run that was cut short"
    return verdict, "unsure" if lost or cut else "good"


def _tiles(result: Result) -> list[Tile]:
    summary, tiles = result.summary, []
    for metric in TITLES:
        p50, p90 = (table.cell(summary, metric, p).strip().replace(">=", "≥") for p in ("p50", "p90"))
        note = "" if p90 == "-" else f"p90 {p90} ms" + " (* too few samples)" * ("*" in p90)
        tiles.append(Tile(_NAMES[f"{metric}.p50"], "unknown" if p50 == "-" else f"{p50} ms", note))
    rate, requests = map(table.number, (summary.output_tokens_per_second, summary.requests_per_second))
    tiles.append(Tile(_NAMES["output_tokens_per_second"], rate, f"{requests} requests a second"))
    return tiles if summary.succeeded else []


def _of_comparison(comparison: Comparison) -> Content:
    pairs, verdicts = comparison.pairs, defaultdict[str, Counter[str]](Counter)
    for pair in pairs:
        verdicts[pair.candidate].update(found.verdict for found in tables.shown(pair) if found.verdict)
    seen = sum(verdicts.values(), Counter[str]())
    tallies = [
        f"{name}: {', '.join(f'{n:,} {verdict}' for verdict, n in counts.most_common()) or 'no verdicts'}"
        for name, counts in verdicts.items()
    ]
    # What would stop the gate must not pass for good news here either.
    unlike = any(caution.code in _UNUSABLE for pair in pairs for caution in pair.cautions)
    good = not unlike and (seen["better"] or set(seen) == {"same"})
    scope = ", over the metrics in the tables below."
    return Content(
        kind="Comparison",
        title=f"{', '.join(verdicts)} against {pairs[0].baseline}",
        verdict="; ".join(f"{name} {_standing(counts)}" for name, counts in verdicts.items())
        + ", but the runs may not be comparable" * unlike,
        tone="bad" if seen["worse"] else "good" if good else "unsure",
        lines=["; ".join(tallies) + scope, tables.method(comparison)],
        tiles=[_change(pairs[0], metric) for metric in HEADLINE] if len(pairs) == 1 else (),
        findings=_merged([(tables.heading(pair), pair.cautions) for pair in pairs], "pairs"),
        tables=[
            Table(
                tables.heading(pair),
                [[*tables.HEADINGS, "note"], *tables.rows(pair)],
                [f"{c.code}: {c.message}" for c in pair.cautions if len(pairs) > 1],
            )
            for pair in pairs
        ],
    )


def _standing(verdicts: Counter[str]) -> str:
    if found := [
        f"{way} on {_count(verdicts[way], 'metric')}" for way in ("worse", "better") if verdicts[way]
    ]:
        return f"is {' and '.join(found)}"
    if verdicts["inconclusive"]:
        return "was not shown to differ"
    return "is the same" if verdicts else "cannot be judged"


def _change(pair: Pair, metric: str) -> Tile:
    found = pair[metric]
    if found.ratio is None:
        return Tile(_NAMES[metric], "unknown", found.reason or "")
    ends = " to ".join(f"{end - 1:+.1%}" for end in found.interval or ())
    note = ", ".join(
        filter(None, [found.verdict or "no verdict", ends, "cut off by timeouts" * found.lower_bound])
    )
    return Tile(_NAMES[metric], f"{found.ratio - 1:+.1%}", note, _TONES.get(found.verdict, "plain"))


def _of_sweep(sweep: cells.Sweep) -> Content:
    runs = [cell.result for cell in sweep if cell.result and not cell.error]
    missed = sum(not run.summary.objectives_met for run in runs)
    whole = len(runs) == len(sweep) and not missed and not any(run.summary.error_rate for run in runs)
    succeeded = sum(run.summary.succeeded for run in runs)
    total = sum(len(cell.result.records) for cell in sweep if cell.result)
    places = [
        (
            f"{cell.target}, {cell.prompt_tokens} in, {cell.output_tokens} out, {cells.load_of(cell)}",
            cell.result.findings
            if cell.result
            else [Finding("not_measured", cell.error or "not run yet", "")],
        )
        for cell in sweep
    ]
    return Content(
        kind="Sweep",
        title=", ".join(sorted({cell.target for cell in sweep})),
        verdict=f"Measured {len(runs):,} of {_count(len(sweep), 'cell')}"
        + f", and {missed:,} missed an objective" * bool(missed),
        tone="bad" if not runs else "good" if whole else "unsure",
        lines=[f"{succeeded:,} of {_count(total, 'request')} succeeded.", *_goals(runs)],
        findings=_merged(places, "cells"),
        tables=[Table("Cells, at the median of their repeats", _cell_rows(sweep))],
        settings=_settings({**sweep.plan, "seed": sweep.seed}),
    )


def _cell_rows(sweep: cells.Sweep) -> list[list[str]]:
    rows = [*cells.table_rows(sweep)]
    places = ([cell.result for cell in place if cell.result] for place in cells.by_place(sweep).values())
    measured = [runs for runs in places if runs]
    if not any(run.settings.objectives for runs in measured for run in runs):
        return rows
    verdicts = ("met" if all(run.summary.objectives_met for run in runs) else "missed" for runs in measured)
    return [[*row, verdict] for row, verdict in zip(rows, ["verdict", *verdicts], strict=True)]


def _goals(runs: Iterable[Result]) -> list[str]:
    goals = dict.fromkeys(worded(as_objective(text)) for run in runs for text in run.settings.objectives)
    return [f"Objectives: {', '.join(goals)}"] * bool(goals)


def _of_capacity(search: capacity.Capacity) -> Content:
    unit, best = capacity.UNITS[search.by], at_capacity(search)
    rows = [
        [
            f"{trial.level:.4g}",
            table.number(trial.result.summary.output_tokens_per_second),
            *(table.cell(trial.result.summary, metric, "p50") for metric in TITLES),
            trial.verdict,
            trial.reason,
        ]
        for trial in search.trials
    ]
    headings = [unit, "output/s", *(f"{metric} p50 (ms)" for metric in TITLES), "verdict", "note"]
    settings = (best or search.trials[0]).result.settings
    at_best = f"The run at {best.level:.4g} {unit}" if best else ""
    return Content(
        kind="Capacity search",
        title=table.title(evolve(settings, load={})),
        verdict=capacity.headline(search).capitalize(),
        tone="bad" if not best else "good" if search.stopped_by == "precision" else "unsure",
        lines=[capacity.ENDINGS[search.stopped_by], *_goals(trial.result for trial in search.trials)],
        tiles=_tiles(best.result) if best else (),
        findings=_merged([(f"{t.level:.4g} {unit}", t.result.findings) for t in search.trials], "trials"),
        tables=[
            Table("Trials, in the order of running", [headings, *rows], ["Times in the notes are seconds."])
        ],
        settings=_settings(msgspec.to_builtins(settings)),
        headings={"tiles": "At capacity", "timeline": at_best},
    )


def _merged(places: Sequence[tuple[str, Iterable[Finding]]], noun: str) -> list[Finding]:
    """Among several places, one finding stands for all of its code."""
    if len(places) == 1:
        return list(places[0][1])
    by_code = defaultdict[str, dict[int, Finding]](dict)
    for n, (_, findings) in enumerate(places):
        for finding in findings:
            by_code[finding.code].setdefault(n, finding)
    merged = []
    for found in by_code.values():
        n, first = next(iter(found.items()))
        where = f"In {len(found)} of {len(places)} {noun}, {'such as' if len(found) > 1 else 'at'}"
        merged.append(evolve(first, message=f"{where} {places[n][0]}: {first.message}"))
    return merged


def _settings(settings: Mapping[str, Any]) -> list[list[str]]:
    return [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in settings.items()
        # A default says nothing, and another tool's file may not have had it.
        if value not in (None, (), [], {}) and (name, value) not in (("warmup", 0), ("retries", 0))
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
