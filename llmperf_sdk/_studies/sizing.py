"""The outcome of ``size``: what each target needs for a load, and which is the cheapest."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from attrs import asdict, field, frozen

from llmperf_sdk._core.errors import check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import aligned, finding_lines, money, printable, wrapped
from llmperf_sdk._studies.replicas import Deployment, trial_at_capacity
from llmperf_sdk._studies.trials import ENDINGS, findings_shown
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.table import ExportTable, Kind, table_from

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS: dict[str, Kind] = {
    "target": "text",
    "capacity": "float",
    "replicas": "int",
    "headroom": "float",
    "gpus": "float",
    "cost_per_hour": "float",
}
_BALANCING = (
    "This assumes that the load is split evenly, with each replica's share like the traffic that was "
    "measured, its cache hits included. No replica is kept spare."
)


@frozen(kw_only=True, repr=False)
class Sizing:
    """The outcome of ``size``. ``sizing["name"]`` is a target's ``Deployment``; iterating gives them all."""

    deployments: tuple[Deployment, ...]
    rate: float | None
    """The load to serve. None if searches are only set side by side."""
    _own_findings: tuple[Finding, ...] = field(default=(), eq=False)

    def __getitem__(self, target: str) -> Deployment:
        by_name = {each.target: each for each in self}
        check_choice("target", target, by_name)
        return by_name[target]

    def __iter__(self) -> Iterator[Deployment]:
        return iter(self.deployments)

    def __len__(self) -> int:
        return len(self.deployments)

    @property
    def unit(self) -> str:
        """What the rate and the capacities count."""
        return next((each.search.unit for each in self if each.search.trials), "requests/s")

    @property
    def best(self) -> Deployment | None:
        """The cheapest deployment, or without prices the one of fewest GPUs. None if none will do.

        Without a rate, it is the one of the highest capacity.
        """
        rivals, cost = _rivals(self)
        if not self.rate:
            return max(rivals, key=lambda each: each.capacity or 0, default=None)
        return min(
            rivals, key=lambda each: (cost(each, each.replicas or 0), -(each.headroom or 0)), default=None
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What puts the choice in doubt, and then one finding for each code that the searches have."""
        places = [(each.target, each.search.findings) for each in self]
        return (*self._own_findings, *_doubts(self), *merged(places, "targets"))

    def to_dict(self) -> dict[str, Any]:
        """Return the sizing as JSON values, with each search but without the records."""
        targets = [
            {name: getattr(each, name) for name in _COLUMNS}
            | {"interval": list(each.interval), "search": each.search.to_dict()}
            | {"replicas_interval": each.replicas_interval and list(each.replicas_interval)}
            for each in self
        ]
        answer = {
            "kind": "sizing",
            "rate": self.rate,
            "unit": self.unit,
            "best": self.best and self.best.target,
        }
        return answer | {"targets": targets, "findings": list(map(asdict, self.findings))}

    def to_pandas(self) -> "DataFrame":
        """Return a row for each target. It needs the ``pandas`` extra."""
        return as_frame(sizing_table(self))

    def __str__(self) -> str:
        lines = [headline(self), "", *aligned(table_rows(self)), ""]
        return "\n".join(
            [*map(printable, lines), *map(wrapped, notes(self)), *finding_lines(shown_findings(self))]
        ).rstrip()

    def __repr__(self) -> str:
        return f"<Sizing of {len(self)} targets: {printable(headline(self))}>"

    def _repr_html_(self) -> str:
        return section(headline(self), (), [table_rows(self)], notes(self), shown_findings(self))

    _repr_pretty_ = pretty


def sizing_table(sizing: Sizing) -> ExportTable:
    ends = ("interval_low", "interval_high")
    rows = (
        {name: getattr(each, name) for name in _COLUMNS} | dict(zip(ends, each.interval, strict=True))
        for each in sizing
    )
    return table_from(_COLUMNS | dict.fromkeys(ends, "float"), rows)


def _rivals(sizing: Sizing) -> tuple[list[Deployment], Callable[[Deployment, int], float]]:
    """Return the deployments to choose among, and the measure of one with so many replicas."""
    if any(finding.code.endswith(("_differs", "_differ")) for finding in sizing._own_findings):
        return [], lambda each, replicas: 0
    able = [each for each in sizing if each.capacity]
    if priced := [each for each in able if each.cost_per_hour is not None]:
        return priced, lambda each, replicas: each.cost_of(replicas) or 0
    return able, lambda each, replicas: replicas * each.gpus_per_replica


def _doubts(sizing: Sizing) -> Iterator[Finding]:
    best, (rivals, _) = sizing.best, _rivals(sizing)
    if best and (
        close := [each.target for each in rivals if each is not best and _may_match(each, best, sizing)]
    ):
        yield Finding(
            "too_close",
            f"{', '.join(close)} cannot be told apart from {best.target}, given the capacities' intervals.",
            "Search for longer (duration, max_runs, repeats), or choose between them on other grounds.",
        )
    if ours := [each.target for each in sizing if each.search.stopped_by == "client"]:
        yield Finding(
            "client_limited",
            f"This process was the limit for {', '.join(ours)}, so fewer replicas may do.",
            "Search again with more workers, or from a larger machine.",
        )
    unseen = [e.target for e in sizing if e.capacity and e.interval[1] is None and e.replicas != 1]
    if unseen := [name for name in unseen if name not in ours]:
        yield Finding(
            "lower_bound",
            f"No load was found at which {', '.join(unseen)} missed, so fewer replicas may do.",
            "Raise highest or max_runs.",
        )
    if best and (unpriced := [each.target for each in sizing if each.capacity and each not in rivals]):
        yield Finding(
            "unpriced",
            f"The choice leaves out {', '.join(unpriced)}, whose cost is unknown.",
            "Give every target its prices.",
        )


def _may_match(rival: Deployment, best: Deployment, sizing: Sizing) -> bool:
    if not (rival.replicas_interval and best.replicas_interval):
        return (rival.interval[1] or float("inf")) >= (best.interval[0] or 0)
    _, cost = _rivals(sizing)
    return cost(rival, rival.replicas_interval[0]) <= cost(best, best.replicas_interval[1])


def shown_findings(sizing: Sizing) -> list[Finding]:
    """Return the findings to print, which leave out those of overloaded trials."""
    places = [(each.target, findings_shown(each.search)) for each in sizing]
    return [*sizing._own_findings, *_doubts(sizing), *merged(places, "targets")]


def headline(sizing: Sizing) -> str:
    """Return the answer, in a sentence."""
    if (best := sizing.best) is None:
        if any(each.capacity for each in sizing):
            return "The searches are unlike, so none is named the best."
        if any(each.search.stopped_by in ("unknown", "unfinished", "client") for each in sizing):
            return "No target was shown to meet the objectives."
        return "No target met the objectives at any load that was tried."
    if not (sizing.rate and best.replicas):
        return f"{best.target} has the highest capacity: {best.capacity:.4g} {sizing.unit}."
    take = f"{best.replicas:,} replica{'s' * (best.replicas > 1)} of {best.target}"
    cost = "" if best.cost_per_hour is None else f", at {money(best.cost_per_hour)} an hour"
    return f"For {sizing.rate:g} {sizing.unit}, take {take}{cost}."


def table_rows(sizing: Sizing) -> list[list[str]]:
    """Return the headings, and a row for each target. A column that no target has a value for is left out."""
    rows = [_cells(each, sizing) for each in sizing]
    headings = [name for name in rows[0] if name == "capacity" or any(row[name] for row in rows)]
    return [headings, *([row[name] or "-" for name in headings] for row in rows)]


def _cells(each: Deployment, sizing: Sizing) -> dict[str, str]:
    (low, high), trial = each.interval, trial_at_capacity(each.search)
    fewest, most = each.replicas_interval or (0, 0)
    million = trial.result.summary.cost_per_million_tokens if trial else None
    return {
        "target": each.target,
        "capacity": f"{each.capacity:.4g}" if each.capacity else "",
        "interval": "" if not low else f"{low:.4g} or more" if high is None else f"{low:.4g} to {high:.4g}",
        "replicas": f"{each.replicas:,}" if each.replicas else "",
        "range": f"{fewest:,} to {most:,}" if fewest != most else "",
        "headroom": "" if each.headroom is None else f"{each.headroom:.0%}",
        "GPUs": f"{each.gpus:g}" if each.gpus and any(e.gpus_per_replica != 1 for e in sizing) else "",
        "an hour": "" if each.cost_per_hour is None else money(each.cost_per_hour),
        "a million tokens at capacity": "" if million is None else money(million),
    }


def notes(sizing: Sizing) -> list[str]:
    """Return what the figures assume, and why any target has none."""
    lines = [f"Capacities are one replica's, in {sizing.unit}."]
    for each in sizing:
        if not each.capacity:
            reason = next((f" Its last trial: {t.reason}" for t in each.search.trials[-1:] if t.reason), "")
            lines.append(f"{each.target}: {ENDINGS[each.search.stopped_by]}{reason}")
    return lines + [_BALANCING] * bool(sizing.rate and sizing.best)
