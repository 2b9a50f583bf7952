"""Says what the sides of a comparison or a sizing are, and in which settings they differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._render.text import money
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import median_of
from llmperf_sdk.report._pages.content import Table, as_text, settings_of
from llmperf_sdk.report._plots.plot import shortened
from llmperf_sdk.report._wording import goals_of, worded, worded_prices

_SERVER = ("name", "api", "url", "urls")
_MAIN = ("server", "model", "load", "workload", "objectives", "prices", "tags")
_AMOUNTS = ("requests", "duration", "warmup")
_OPTIONS = ("tool", "predicted", *_AMOUNTS, "retries", "timeout")
_COSTS = {
    "cost_per_request": "cost of a request",
    "cost_per_million_tokens": "cost of a million output tokens",
}
_MOST_VALUES = 6
_LONGEST_VALUE = 240


def sides_of(comparison: Comparison) -> tuple[str, Table]:
    """Return a sentence on what differs, and a table with a column for each side."""
    names, sides = _runs_by_side(comparison)
    rows = [*_setting_rows(sides)]
    differing = ", ".join(row[0] for row in rows if row[-1])
    rows += [[*row, ""] for row in _about_runs(sides, are_repeats=comparison.pairs[0].cell is None)]
    line = f"The sides differ in: {differing}." if differing else "The sides have the same settings."
    return line, Table("What was compared", [["", *names, ""], *rows], is_text=True)


def searched(trials_by_target: Mapping[str, Sequence[Result]]) -> Table:
    """Return a table with a column for each target of a sizing, without what a search varies."""
    begun = {target: runs for target, runs in trials_by_target.items() if runs}
    rows = [row for row in _setting_rows(list(begun.values())) if row[0] not in ("load", *_AMOUNTS)]
    return Table("What was searched", [["", *begun, ""], *rows], is_text=True)


def _setting_rows(sides: Sequence[Sequence[Result]]) -> Iterator[list[str]]:
    """Yield a row for each main setting, and for any other in which the sides differ."""
    facts = [[_facts(run) for run in runs] for runs in sides]
    for key in dict.fromkeys(key for side in facts for run in side for key in run):
        values = [list(dict.fromkeys(run.get(key) or "-" for run in side)) for side in facts]
        differs = any(set(each) != set(values[0]) for each in values)
        if differs or (key in _MAIN and values[0] != ["-"]):
            yield [key, *map(_listed, values), "differs" if differs else ""]


def _runs_by_side(comparison: Comparison) -> tuple[list[str], list[list[Result]]]:
    baseline = {id(run): run for pair in comparison.pairs for run in pair.baseline_runs}
    candidates: dict[str, list[Result]] = {}
    for pair in comparison.pairs:
        candidates.setdefault(pair.candidate, []).extend(pair.candidate_runs)
    return [comparison.pairs[0].baseline, *candidates], [list(baseline.values()), *candidates.values()]


def _facts(run: Result) -> dict[str, str]:
    settings = settings_of(run)
    backend = settings["backend"]
    return {
        "server": " ".join(as_text(backend[key]) for key in _SERVER if backend.get(key)),
        "model": as_text(backend.get("model") or ""),
        "load": _in_words({key: value for key, value in settings["load"].items() if key != "name"}),
        "workload": _in_words(settings["workload"]),
        "objectives": ", ".join(sorted(map(worded, goals_of([run])))),
        "prices": worded_prices(run.settings.prices),
        "tags": ", ".join(f"{name}={as_text(value)}" for name, value in sorted(settings["tags"].items())),
        "tokenizer": as_text((settings["tokenizer"] or {}).get("name") or ""),
        **{
            f"backend.{key}": _in_words(value)
            for key, value in backend.items()
            if key not in (*_SERVER, "model")
        },
        **{key: _in_words(settings[key]) for key in _OPTIONS},
    }


def _in_words(value: Any) -> str:
    if not isinstance(value, Mapping):
        return "" if value is None else as_text(value)
    given = {key: each for key, each in value.items() if key != "seed" and each not in (None, (), [], {})}
    return ", ".join(
        as_text(each) if key == "name" else f"{key} {as_text(each)}" for key, each in given.items()
    )


def _listed(values: Iterable[str]) -> str:
    texts = [shortened(value, _LONGEST_VALUE) for value in values]
    more = [f"and {len(texts) - _MOST_VALUES} more"] if len(texts) > _MOST_VALUES else []
    return "; ".join([*texts[:_MOST_VALUES], *more])


def _about_runs(sides: Sequence[Sequence[Result]], *, are_repeats: bool) -> Iterator[list[str]]:
    for figure, name in _COSTS.items():
        if are_repeats and any(run.settings.prices for runs in sides for run in runs):
            yield [name, *(money(median_of(runs, figure)) for runs in sides)]
        elif any(run.settings.prices for runs in sides for run in runs):
            yield [name, *(_cost_range(runs, figure) for runs in sides)]
    yield ["runs", *(f"{len(runs):,}" for runs in sides)]
    starts = [min(filter(None, (run.settings.started for run in runs)), default="-") for runs in sides]
    if set(starts) != {"-"}:
        yield ["started", *starts]


def _cost_range(runs: Sequence[Result], figure: str) -> str:
    costs = [cost for run in runs if (cost := getattr(run.summary, figure)) is not None]
    return f"{money(min(costs))} to {money(max(costs))}, by cell" if costs else "unknown"
