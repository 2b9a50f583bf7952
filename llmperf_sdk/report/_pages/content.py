"""The parts of a page, as plain text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from attrs import frozen

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.privacy import shareable
from llmperf_sdk._result import Result
from llmperf_sdk.report._plots.plot import Plot
from llmperf_sdk.report._wording import goals_of, worded, worded_prices

Tone = Literal["good", "bad", "unsure", "plain"]
Plots = Iterator[tuple[str, Plot | None]]
"""Plots by name. One with nothing to show is None."""


@frozen
class Tile:
    name: str
    value: str
    note: str = ""
    """It may have several lines."""
    tone: Tone = "plain"


@frozen
class Table:
    title: str
    rows: Sequence[Sequence[str]]
    """The headings first. A column of prose is headed "note"."""
    notes: Sequence[str] = ()
    is_text: bool = False
    """Whether all its columns are words, and not figures."""


@frozen(kw_only=True)
class Content:
    kind: str
    title: str
    verdict: str
    tone: Tone
    lines: Sequence[str]
    opening_tables: Sequence[Table] = ()
    """The tables that stand before the plots."""
    tiles: Sequence[Tile] = ()
    findings: Sequence[Finding]
    tables: Sequence[Table] = ()
    settings: Sequence[Sequence[str]] = ()
    headings: Mapping[str, str] = {}
    """The heading over the "tiles", and over the plots that start with the plot of each name."""


def tone_of(*, bad: bool, good: bool) -> Tone:
    if bad:
        return "bad"
    return "good" if good else "unsure"


def sentence(text: str) -> str:
    """Return the text with a capital first letter, and the rest as it is, since it may hold names."""
    return text[:1].upper() + text[1:]


def objective_lines(runs: Iterable[Result]) -> list[str]:
    goals = goals_of(runs)
    return [f"Objectives: {', '.join(map(worded, goals))}"] if goals else []


def price_lines(runs_by_target: Mapping[str, Sequence[Result]]) -> list[str]:
    prices = {target: runs[0].settings.prices for target, runs in runs_by_target.items() if runs}
    priced = [f"{target} at {worded_prices(each)}" for target, each in prices.items() if each]
    return [f"Prices: {'; '.join(priced)}"] if priced else []


def settings_of(run: Result) -> dict[str, Any]:
    """Return a run's settings as JSON values, without any prompt."""
    return dict(msgspec.to_builtins(shareable(run.settings)))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def setting_rows(settings: Mapping[str, Any]) -> list[list[str]]:
    return [
        [name, as_text(value)]
        for name, value in settings.items()
        # A default says nothing, and another tool's file may not have had it.
        if value not in (None, (), [], {}) and (name, value) not in (("warmup", 0), ("retries", 0))
    ]
