"""Plots of the requests that a summary counts, for one run or for the sides of a comparison."""

from collections.abc import Iterator, Sequence

import numpy as np

from llmperf_sdk._results.columns import Columns, Rows, Values, known
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import cell
from llmperf_sdk._results.window import measured
from llmperf_sdk.report._plot import (
    INK,
    TITLES,
    Plot,
    axis,
    color,
    faint,
    log_scale,
    numbers,
    plot,
    rule,
    trace,
)

_MOST_POINTS = 3000
_MOST_GAPS = 2**21
_POSITIONS = 128
_LENGTHS = 24


class Group:
    """One run, or its repeats pooled."""

    def __init__(self, name: str, runs: Sequence[Result]) -> None:
        self.name, self.runs = name, runs
        self.parts = [measured(run.records._columns, run._window).ok for run in runs]

    def values(self, *names: str) -> Values:
        """A row for each name, of the requests that have them all."""
        values = np.array([np.concatenate([getattr(part, name) for part in self.parts]) for name in names])
        return values[:, known(values).all(axis=0)]


def sample(size: int, most: int = _MOST_POINTS) -> Rows:
    """At random, since a stride could fall in step with the load. The seed keeps a report reproducible."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def sample_note(shown: int, size: int) -> str:
    return f"A random sample: {shown:,} of {size:,} requests." if shown < size else ""


def request_plots(groups: Sequence[Group]) -> Iterator[tuple[str, Plot | None]]:
    for metric in ("ttft", "latency", "tpot"):
        yield metric, _distribution(groups, metric)
    yield "lengths", _lengths(groups)
    yield "ttft_by_prompt", _ttft_by_prompt(groups)
    yield "gap_by_position", _gap_by_position(groups)


def _having(groups: Sequence[Group], *names: str) -> list[tuple[str, str, Values]]:
    found = [(group.name, color(n), group.values(*names)) for n, group in enumerate(groups)]
    return [(name, paint, values) for name, paint, values in found if values.size]


def _lacking(groups: Sequence[Group], drawn: int) -> str:
    """A lone side has no legend, and could be taken for the other."""
    return f"Only {drawn} of the {len(groups)} sides measured this." * (drawn < len(groups))


def _distribution(groups: Sequence[Group], metric: str) -> Plot | None:
    if not (found := _having(groups, metric)):
        return None
    low = 1000 * min(values.min() for *_, values in found)
    high = 1000 * max(values.max() for *_, values in found)
    log = 0 < 30 * low < high
    bins = int(np.clip(2 * np.sqrt(max(values.size for *_, values in found)), 10, 70))
    slack = 1e-3 * (low if log else high or 1)
    edges = (np.geomspace if log else np.linspace)(low - slack, high + slack, bins + 1)
    traces = []
    for name, paint, values in found:
        shares = 100 * np.histogram(values * 1000, edges)[0] / values.size
        hover = "%{fullData.name}<br>%{y:.3~g}% from %{x:,.4~r} ms<extra></extra>"
        style = {"fill": "tozeroy", "fillcolor": faint(paint), "hovertemplate": hover}
        traces.append(trace(name, [edges[0], *edges], [0, *shares, 0], paint, line={"shape": "hv"}, **style))
    runs = [run for group in groups for run in group.runs]
    notes, marks = [_lacking(groups, len(found))], []
    if len(groups) == len(runs) == 1:
        summary, statistics = runs[0].summary, ("p50", "p90", "p99")
        marks = [rule("x", 1000 * getattr(getattr(summary, metric), p), INK) for p in statistics]
        texts = ", ".join(f"{p} {cell(summary, metric, p).strip()}" for p in statistics)
        notes.append(f"Dashes: {texts.replace('>=', '≥')} ms." + " * Too few samples." * ("*" in texts))
    if any(getattr(run.summary, metric).lower_bounds for run in runs):
        notes.append("Timeouts or cancellations cut off the tail.")
    return plot(
        TITLES[metric],
        notes,
        traces,
        xaxis=axis("ms, log scale", **log_scale(*edges[[0, -1]])) if log else axis("ms", rangemode="normal"),
        yaxis=axis("% of requests"),
        shapes=marks,
        showlegend=len(groups) > 1,
    )


def _lengths(groups: Sequence[Group]) -> Plot | None:
    """Bubbles, since heatmaps cannot lie over one another."""
    if not (found := _having(groups, "prompt_tokens", "output_tokens")):
        return None
    traces, binned = [], False
    for name, paint, (prompt, output) in found:
        bins = _bin(prompt, _LENGTHS) * _LENGTHS + _bin(output, _LENGTHS)
        counts = np.bincount(bins)
        used = counts > 0
        x, y = (np.bincount(bins, values)[used] / counts[used] for values in (prompt, output))
        binned |= max(np.ptp(prompt), np.ptp(output)) >= _LENGTHS
        sizes = 4 + (14 if used.sum() > _LENGTHS else 26) * np.sqrt(counts[used] / counts.max())
        hover = "%{fullData.name}<br>%{customdata:,} requests: %{x:,.0f} in, %{y:,.0f} out<extra></extra>"
        style = {"customdata": counts[used].tolist(), "hovertemplate": hover, "cliponaxis": False}
        traces.append(
            trace(name, x, y, paint, "markers", marker={"size": numbers(sizes), "opacity": 0.55}, **style)
        )
    note = "Larger bubbles hold more requests." + " Near lengths are merged." * bool(binned)
    return plot(
        "Output length by prompt length",
        [note, _lacking(groups, len(found))],
        traces,
        xaxis=axis("prompt tokens"),
        yaxis=axis("output tokens"),
        showlegend=len(groups) > 1,
    )


def _bin(values: Values, most: int) -> Rows:
    """Whole numbers keep a bin each while there is room."""
    return np.asarray((values - values.min()) // (np.ptp(values) // most + 1), np.intp)


def _ttft_by_prompt(groups: Sequence[Group]) -> Plot | None:
    if not (found := _having(groups, "prompt_tokens", "ttft")):
        return None
    traces = []
    for name, paint, values in found:
        prompt, ttft = values[:, sample(values.shape[1])]
        hover = "%{fullData.name}<br>%{x:,} tokens: %{y:,.4~r} ms<extra></extra>"
        dots = {"size": 5, "opacity": 0.45}
        traces.append(trace(name, prompt, 1000 * ttft, paint, "markers", marker=dots, hovertemplate=hover))
    note = sample_note(sum(len(each["x"]) for each in traces), sum(values.shape[1] for *_, values in found))
    return plot(
        "Time to first token by prompt length",
        [note, _lacking(groups, len(found))],
        traces,
        xaxis=axis("prompt tokens"),
        yaxis=axis("ms"),
        showlegend=len(groups) > 1,
    )


def _gap_by_position(groups: Sequence[Group]) -> Plot | None:
    streamed = [[part[part.chunks > 1] for part in group.parts] for group in groups]
    in_tokens = all(part.shown_tokens.all() for parts in streamed for part in parts)
    traces, shown, size = [], 0, 0
    for n, (group, parts) in enumerate(zip(groups, streamed, strict=True)):
        if not (chunks := sum(part.chunks.sum() for part in parts)):
            continue
        some = [part[sample(len(part), int(len(part) * _MOST_GAPS / chunks) + 1)] for part in parts]
        shown, size = shown + sum(map(len, some)), size + sum(map(len, parts))
        positions, gaps = np.hstack([batch for part in some for batch in _gaps(part, in_tokens)])
        bins = _bin(positions, _POSITIONS)
        order = np.argsort(bins, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(bins[order])) + 1)
        x = [positions[rows].mean() for rows in members]
        low, middle, high = 1000 * np.array([np.percentile(gaps[rows], [10, 50, 90]) for rows in members]).T
        band = {"fill": "toself", "fillcolor": faint(color(n)), "hoverinfo": "skip", "hovertemplate": ""}
        outline = [*x, *x[::-1]], [*low, *high[::-1]]
        traces.append(
            trace(group.name, *outline, color(n), "lines", line={"width": 0}, showlegend=False, **band)
        )
        traces.append(trace(group.name, x, middle, color(n), "lines+markers", marker={"size": 4}))
    if not traces:
        return None
    return plot(
        "Gap between chunks by position",
        [
            "The median, in a band from p10 to p90.",
            sample_note(shown, size),
            _lacking(groups, len(traces) // 2),
        ],
        traces,
        xaxis=axis(f"{'output tokens' if in_tokens else 'chunks'} before the gap"),
        yaxis=axis("ms"),
        showlegend=len(groups) > 1,
    )


def _gaps(records: Columns, in_tokens: bool) -> Iterator[Values]:
    """In batches: how much of its reply came before each gap, and the gap."""
    for rows, times, tokens in records.each_chunk():
        sizes = tokens.astype(float) if in_tokens else np.ones(len(rows))
        totals, within = np.cumsum(sizes), rows[1:] == rows[:-1]
        earlier_replies = np.maximum.accumulate(np.where(within, 0, totals[:-1]))
        yield np.array([totals[:-1] - earlier_replies, np.diff(times)])[:, within]
