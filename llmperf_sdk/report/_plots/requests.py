"""Plots of the requests that a summary counts, for one run or for the sides of a comparison."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray, IndexArray
from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk.report._plots.groups import (
    Group,
    goals_on,
    having,
    missing_sides_note,
    runs_of,
    sample,
    sample_note,
)
from llmperf_sdk.report._plots.histogram import histogram
from llmperf_sdk.report._plots.plot import (
    Panel,
    Plot,
    axis,
    color,
    numbers,
    objective_line,
    objectives_note,
    time_axis,
    trace,
    translucent,
)
from llmperf_sdk.report._wording import FROM_DUE, with_wait

_MOST_GAPS = 2**21
_POSITIONS = 128
_LENGTHS = 24


def request_plots(groups: Sequence[Group]) -> Iterator[tuple[str, Plot | None]]:
    for metric in ("ttft", "latency", "tpot"):
        yield metric, histogram(groups, metric)
    yield "lengths", _lengths(groups)
    yield "ttft_by_prompt", _ttft_by_prompt(groups)
    yield "gap_by_position", _gap_by_position(groups)


def _lengths(groups: Sequence[Group]) -> Plot | None:
    """Plot output length by prompt length as bubbles, since heatmaps cannot lie over one another."""
    if not (found := having(groups, "prompt_tokens", "output_tokens")):
        return None
    traces, binned = [], False
    for name, line_color, (prompt, output) in found:
        bins = _bin(prompt, _LENGTHS) * _LENGTHS + _bin(output, _LENGTHS)
        counts = np.bincount(bins)
        used = counts > 0
        x, y = (np.bincount(bins, values)[used] / counts[used] for values in (prompt, output))
        binned |= max(np.ptp(prompt), np.ptp(output)) >= _LENGTHS
        sizes = 4 + (14 if used.sum() > _LENGTHS else 26) * np.sqrt(counts[used] / counts.max())
        hover = "%{customdata:,} requests<br>%{x:,.0f} tokens in, %{y:,.0f} out"
        style: dict[str, Any] = {"customdata": counts[used].tolist(), "hover": hover, "cliponaxis": False}
        traces.append(
            trace(
                name, x, y, line_color, "markers", marker={"size": numbers(sizes), "opacity": 0.55}, **style
            )
        )
    note = "Larger bubbles hold more requests."
    if binned:
        note += " Near lengths are merged."
    return Plot(
        "Output length by prompt length",
        [note, missing_sides_note(groups, len(found))],
        [Panel(traces, axis("prompt tokens"), axis("output tokens"))],
        legend=len(groups) > 1,
    )


def _bin(values: FloatArray, most: int) -> IndexArray:
    """Return each value's bin. Whole numbers keep a bin each while there is room."""
    return np.asarray((values - values.min()) // (np.ptp(values) // most + 1), np.intp)


def _ttft_by_prompt(groups: Sequence[Group]) -> Plot | None:
    metric = with_wait("ttft", runs := runs_of(groups))
    if not (found := having(groups, "prompt_tokens", metric)):
        return None
    traces, goals = [], goals_on(runs, "ttft")
    for name, line_color, values in found:
        prompt, ttft = values[:, sample(values.shape[1])]
        hover, dots = "%{x:,} prompt tokens: %{y:,.4~r} ms", {"size": 5, "opacity": 0.45}
        traces.append(trace(name, prompt, 1000 * ttft, line_color, "markers", marker=dots, hover=hover))
    times = [time for each in traces for time in each["y"]] + [1000 * goal.limit for goal in goals]
    lines = [objective_line("y", goal) for goal in goals]
    notes = [
        f"Times count {FROM_DUE}." if metric != "ttft" else "",
        objectives_note(goals),
        sample_note(sum(len(each["x"]) for each in traces), sum(values.shape[1] for *_, values in found)),
        missing_sides_note(groups, len(found)),
    ]
    panel = Panel(traces, axis("prompt tokens"), time_axis("time", times), lines)
    return Plot("Time to first token by prompt length", notes, [panel], legend=len(groups) > 1)


def _gap_by_position(groups: Sequence[Group]) -> Plot | None:
    streamed = [[part[part.chunks > 1] for part in group.parts] for group in groups]
    in_tokens = all(part.shown_tokens.all() for parts in streamed for part in parts)
    unit = "output tokens" if in_tokens else "chunks"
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
        band: dict[str, Any] = {"fill": "toself", "fillcolor": translucent(color(n)), "line": {"width": 0}}
        outline = [*x, *x[::-1]], [*low, *high[::-1]]
        hover = f"%{{y:,.4~r}} ms, after %{{x:,.4~r}} {unit}"
        traces += [
            trace(group.name, *outline, color(n), hover="", showlegend=False, **band),
            trace(group.name, x, middle, color(n), "lines+markers", hover=hover, marker={"size": 4}),
        ]
    if not traces:
        return None
    return Plot(
        "Gap between chunks by position",
        [
            "The median, in a band from p10 to p90.",
            sample_note(shown, size),
            missing_sides_note(groups, len(traces) // 2),
        ],
        [Panel(traces, axis(f"{unit} before the gap"), axis("gap (ms)"))],
        legend=len(groups) > 1,
    )


def _gaps(records: Columns, in_tokens: bool) -> Iterator[FloatArray]:
    """Yield batches of two rows: how much of its reply came before each gap, and the gap."""
    for rows, times, tokens in records.each_chunk():
        sizes = tokens.astype(float) if in_tokens else np.ones(len(rows))
        totals, within = np.cumsum(sizes), rows[1:] == rows[:-1]
        earlier_replies = np.maximum.accumulate(np.where(within, 0, totals[:-1]))
        yield np.array([totals[:-1] - earlier_replies, np.diff(times)])[:, within]
