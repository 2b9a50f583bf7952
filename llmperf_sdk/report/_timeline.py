"""A run from start to end, in panels over one time axis."""

from collections.abc import Iterator, Sequence

import numpy as np

from llmperf_sdk._results.columns import Columns, Values, either, known
from llmperf_sdk._results.rates import placed_in_time, tokens_by_second
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import Window, measured
from llmperf_sdk.report._plot import BAD, QUIET, Plot, Trace, axis, color, domains, plot, suffix, trace
from llmperf_sdk.report._requests import sample, sample_note

_MOST_STEPS = 200
_MOST_SAMPLES = 1000
_SERVER_COUNTS = {"running": ("server: running", 3), "waiting": ("server: waiting", 4)}
_SERVER_SHARES = {
    "kv_cache_usage": ("server: KV cache in use", 5),
    "cache_hit_rate": ("server: cache hits", 6),
}


def timeline(result: Result) -> Plot | None:
    parts = [records._columns for records in (result.warmup_records, result.records)]
    spans = [part[known(part.sent_at) & known(part.ended_at)] for part in parts]
    if not (window := result._window) or not (sent := sum(map(len, spans))):
        return None
    starts, ends = (np.concatenate([getattr(part, at) for part in spans]) for at in ("sent_at", "ended_at"))
    whole = Window(min(window.start, starts.min()), max(window.end, ends.max()), whole_run=True)
    if whole.length <= 0:
        return None
    edges = np.linspace(whole.start, whole.end, int(np.clip(sent // 8, 10, _MOST_STEPS)) + 1)
    ok = measured(parts[1], window).ok
    some = ok[sample(len(ok))]
    in_flight = np.diff(_elapsed(starts, edges) - _elapsed(ends, edges)) / np.diff(edges)
    stride = len(result.server_metrics) // _MOST_SAMPLES + 1
    panels = {
        "time (ms)": [*_times(some)],
        "output tokens/s": [*_throughput([part.ok for part in spans], whole, edges)],
        "requests": [
            _steps("in flight", edges, in_flight, color(7)),
            *_server(result, _SERVER_COUNTS, stride),
        ],
        "% at the server": [*_server(result, _SERVER_SHARES, stride, 100)],
        "requests not ok": [*_losses(parts[1], edges)],
    }
    panels = {title: traces for title, traces in panels.items() if traces}
    outside = [span for span in ((whole.start, window.start), (window.end, whole.end)) if span[0] < span[1]]
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
    notes = [
        "A dot is a request, at the time it was sent." * bool(some),
        "Shaded spans are outside the measured window." * bool(outside),
        sample_note(len(some), len(ok)).replace("A random", "The dots are a random"),
        f"One server sample in {stride} is drawn." * (stride > 1),
    ]
    bands = domains(len(panels), 0.05)[::-1]
    return plot(
        "Timeline",
        [" ".join(filter(None, notes))],
        [each | {"yaxis": f"y{suffix(n)}"} for n, traces in enumerate(panels.values()) for each in traces],
        wide=True,
        height=170 + 135 * len(panels),
        shapes=[shade | {"x0": a, "x1": b, "fillcolor": QUIET, "opacity": 0.1} for a, b in outside],
        xaxis=axis("seconds from the start", anchor=f"y{suffix(len(panels) - 1)}", rangemode="normal"),
        showlegend=True,
        **{f"yaxis{suffix(n)}": axis(title, domain=bands[n]) for n, title in enumerate(panels)},
    )


def _steps(name: str, edges: Values, values: Values, paint: str) -> Trace:
    return trace(name, edges, [*values, values[-1]], paint, line={"shape": "hv", "width": 1.5})


def _elapsed(moments: Values, edges: Values) -> Values:
    """At each edge, the time since each earlier moment, all together."""
    ordered = np.sort(moments - edges[0])
    before = np.searchsorted(ordered, edges - edges[0])
    return np.asarray(before * (edges - edges[0]) - np.concatenate([[0], np.cumsum(ordered)])[before])


def _times(ok: Columns) -> Iterator[Trace]:
    for n, metric in enumerate(("latency", "ttft")):
        if known(values := getattr(ok, metric)).any():
            dots = {"size": 4, "opacity": 0.55}
            yield trace(metric, ok.sent_at, 1000 * values, color(n), "markers", marker=dots)


def _throughput(ok: Sequence[Columns], whole: Window, edges: Values) -> Iterator[Trace]:
    if any(ok) and placed_in_time(ok):
        step = whole.length / (len(edges) - 1)
        tokens = tokens_by_second(ok, whole, step * (1 + 1e-9))
        if known(tokens).all():
            yield _steps("output tokens/s", edges, tokens / step, color(2))


def _losses(records: Columns, edges: Values) -> Iterator[Trace]:
    lost = records[~records.has("status", "ok")]
    moments = either(lost.ended_at, lost.began_at)
    if known(moments).any():
        counts = np.histogram(np.clip(moments[known(moments)], edges[0], edges[-1]), edges)[0]
        yield _steps("failed, cancelled or dropped", edges, counts.astype(float), BAD)


def _server(
    result: Result, fields: dict[str, tuple[str, int]], stride: int, scale: int = 1
) -> Iterator[Trace]:
    samples = result.server_metrics[::stride]
    for field, (name, paint) in fields.items():
        if known(values := np.array([getattr(each, field) for each in samples], float)).any():
            times = [each.at for each in samples]
            yield trace(name, times, scale * values, color(paint), "lines+markers", marker={"size": 4})
