"""Plots a run from start to end, in panels over one time axis."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.rates import tokens_as_made, tokens_have_times, totals_by_step
from llmperf_sdk._core.results.window import Window, measured
from llmperf_sdk._result import Result, data_of
from llmperf_sdk.report._plots.groups import goals_on, sample, sample_note
from llmperf_sdk.report._plots.plot import (
    BAD,
    UNSURE,
    Panel,
    Plot,
    Trace,
    axis,
    band,
    color,
    numbers,
    objective_line,
    objectives_note,
    time_axis,
    trace,
)
from llmperf_sdk.report._wording import FROM_DUE, has_waited, with_wait

_MOST_STEPS = 200
_MOST_SAMPLES = 1000
_SERVER_COUNTS = {"running": ("server: running", 3), "waiting": ("server: waiting", 4)}
_SERVER_POWER = {"power": ("server: GPU power", 1)}
_SERVER_SHARES = {
    "kv_cache_usage": ("server: KV cache in use", 5),
    "cache_hit_rate": ("server: cache hits", 6),
}


def timeline(result: Result) -> Plot | None:
    parts = [records.columns for records in (result.warmup_records, result.records)]
    spans = [part.timed for part in parts]
    if not (window := data_of(result).window) or not (sent := sum(map(len, spans))):
        return None
    starts, ends = (np.concatenate([getattr(part, at) for part in spans]) for at in ("sent_at", "ended_at"))
    first, last = min(window.start, starts.min()), max(window.end, ends.max())
    whole = Window(first, last, whole_run=True, shortest_wait=window.shortest_wait)
    if whole.length <= 0:
        return None
    edges = np.linspace(whole.start, whole.end, int(np.clip(sent // 8, 10, _MOST_STEPS)) + 1)
    ok = measured(parts[1], window).ok
    some = ok[sample(len(ok))]
    stride = len(result.server_metrics) // _MOST_SAMPLES + 1
    times = [*_times(result, some)]
    throughput = [*_throughput([part.ok for part in spans], whole, edges)]
    requests = [
        _steps("in flight", edges, _mean_count(starts, ends, edges), color(7), "requests"),
        *([_waiting(spans, edges)] if has_waited(result) else []),
        *_server(result, _SERVER_COUNTS, stride, " requests"),
    ]
    ceilings = goals_on([result], *(each["name"].removesuffix("_from_due") for each in times))
    floors = goals_on([result], "output_tokens_per_second") if throughput else []
    extent = [time for each in times for time in each["y"] if time is not None]
    rows = [
        (times, time_axis("time", extent + [1000 * goal.limit for goal in ceilings] or [0]), ceilings),
        (throughput, axis("output tokens/s"), floors),
        (requests, axis("requests"), []),
        ([*_server(result, _SERVER_SHARES, stride, "%", 100)], axis("% at the server"), []),
        ([*_server(result, _SERVER_POWER, stride, " W")], axis("watts"), []),
        ([*_losses(parts[1], edges)], axis("requests not ok"), []),
    ]
    outside = [band(a, b) for a, b in ((whole.start, window.start), (window.end, whole.end)) if a < b]
    x = axis("seconds from the start", rangemode="normal")
    panels = [
        Panel(traces, x, y, [*outside, *(objective_line("y", goal) for goal in goals)])
        for traces, y, goals in rows
        if traces
    ]
    is_from_due = with_wait("latency", [result]) != "latency"
    moment = f"fell due. Its times count {FROM_DUE}" if is_from_due else "was sent"
    notes = [
        f"A dot is a request, at the time it {moment}." if some else "",
        objectives_note([*ceilings, *floors]),
        "Shaded spans are outside the measured window." if outside else "",
        sample_note(len(some), len(ok)).replace("A random", "The dots are a random"),
        f"One server sample in {stride} is drawn." if stride > 1 else "",
    ]
    return Plot(
        "Timeline", notes, panels, stacked=True, wide=True, height=70 + 150 * len(panels), legend=True
    )


def _steps(name: str, edges: FloatArray, values: FloatArray, line_color: str, unit: str) -> Trace:
    # The last point only closes the last step, and so names that one.
    spans = [*pairwise(numbers(edges))]
    return trace(
        name,
        edges,
        [*values, values[-1]],
        line_color,
        line={"shape": "hv", "width": 1.5},
        customdata=[*spans, spans[-1]],
        hover=f"%{{y:,.4~r}} {unit}<br>from %{{customdata[0]:,.4~r}} to %{{customdata[1]:,.4~r}} s",
    )


def _mean_count(starts: FloatArray, ends: FloatArray, edges: FloatArray) -> FloatArray:
    """Return the mean number of spans that are open, between each two edges."""
    return np.asarray(np.diff(_elapsed(starts, edges) - _elapsed(ends, edges)) / np.diff(edges))


def _waiting(spans: Sequence[Columns], edges: FloatArray) -> Trace:
    due, sent = (np.concatenate([getattr(part, at) for part in spans]) for at in ("began_at", "sent_at"))
    return _steps("waiting to be sent", edges, _mean_count(due, sent, edges), UNSURE, "requests")


def _elapsed(moments: FloatArray, edges: FloatArray) -> FloatArray:
    """Return, for each edge, the sum of the times since all earlier moments."""
    ordered = np.sort(moments - edges[0])
    before = np.searchsorted(ordered, edges - edges[0])
    return np.asarray(before * (edges - edges[0]) - np.concatenate([[0], np.cumsum(ordered)])[before])


def _times(result: Result, ok: Columns) -> Iterator[Trace]:
    for n, plain in enumerate(("latency", "ttft")):
        metric = with_wait(plain, [result])
        if not_nan(values := getattr(ok, metric)).any():
            moments = ok.sent_at if metric == plain else ok.due_at
            dots, hover = {"size": 4, "opacity": 0.55}, "%{y:,.4~r} ms, at %{x:,.4~r} s"
            yield trace(metric, moments, 1000 * values, color(n), "markers", marker=dots, hover=hover)


def _throughput(ok: Sequence[Columns], whole: Window, edges: FloatArray) -> Iterator[Trace]:
    if any(ok) and tokens_have_times(ok):
        step = whole.length / (len(edges) - 1)
        tokens = totals_by_step(tokens_as_made(ok, whole), whole, step * (1 + 1e-9))
        if not_nan(tokens).all():
            yield _steps("output tokens/s", edges, tokens / step, color(2), "tokens/s")


def _losses(records: Columns, edges: FloatArray) -> Iterator[Trace]:
    lost = records[~records.has("status", "ok")]
    moments = fill_nan(lost.ended_at, lost.began_at)
    if not_nan(moments).any():
        counts = np.histogram(np.clip(moments[not_nan(moments)], edges[0], edges[-1]), edges)[0]
        yield _steps("failed, cancelled or dropped", edges, counts.astype(float), BAD, "requests")


def _server(
    result: Result, fields: dict[str, tuple[str, int]], stride: int, unit: str, scale: int = 1
) -> Iterator[Trace]:
    samples = result.server_metrics[::stride]
    for field, (name, color_number) in fields.items():
        if not_nan(values := np.array([getattr(each, field) for each in samples], float)).any():
            times = [each.at for each in samples]
            hover, dots = f"%{{y:,.4~r}}{unit}, at %{{x:,.4~r}} s", {"size": 4}
            yield trace(
                name, times, scale * values, color(color_number), "lines+markers", marker=dots, hover=hover
            )
