"""Shows a result as plain text and as HTML. Whatever a user or a server wrote stays text in both."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.distribution import Distribution
from llmperf_sdk._results.record import Settings
from llmperf_sdk._results.summary import Summary

_COLUMNS = ("mean", "min", "p50", "p90", "p99", "max")
_TIMES = "ttft time_to_answer tpot chunk_gap latency send_lag ttft_from_due latency_from_due"
_COUNTS = "prompt_tokens cached_tokens output_tokens reasoning_tokens"
_MARKS = {"*": "* too few samples", ">=": ">= a lower bound: timeouts or cancellations cut off the tail"}
_WRAPPER = textwrap.TextWrapper(100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def title(settings: Settings) -> str:
    backend, load = settings.backend, settings.load
    shape = ", ".join(f"{key} {value}" for key, value in load.items() if key != "name" and value)
    target = " ".join(str(backend[key]) for key in ("name", "api", "model", "url") if backend.get(key))
    return printable("; ".join(filter(None, [target, shape])))


def _number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 or not value else 3}f}"


def _overview(settings: Settings, summary: Summary) -> list[str]:
    outcomes = {"failed": summary.failed, "cancelled": summary.cancelled, "dropped": summary.dropped}
    counts = [f"{summary.succeeded} succeeded", *(f"{n} {name}" for name, n in outcomes.items() if n)]
    how = [f"seed {settings.seed}"] if settings.seed is not None else []
    if transport := settings.backend.get("transport"):
        how.append(f"{transport} transport")
    if settings.tokenizer:
        how.append(f"tokenizer {settings.tokenizer.get('name')}")
    lines = ["; ".join(filter(None, [", ".join(counts), ", ".join(how)]))]
    if summary.window is not None and summary.succeeded:
        goodput = f", {_number(summary.goodput)} within objectives" if settings.objectives else ""
        lines.append(
            f"{_number(summary.output_tokens_per_second)} output tokens/s, "
            f"{_number(summary.requests_per_second)} requests/s{goodput}, "
            f"{_number(summary.concurrency)} in flight, over a window of {_number(summary.window)} s"
        )
    return [printable(line) for line in lines]


def _rows(summary: Summary) -> Iterator[list[str]]:
    for metric in (*_TIMES.split(), *_COUNTS.split()):
        values: Distribution = getattr(summary, metric)
        is_time = metric not in _COUNTS
        if not values.count or not (is_time or values.max):
            continue
        if metric == "time_to_answer" and values == summary.ttft:
            continue
        cells = []
        for column in _COLUMNS:
            value = getattr(values, column)
            number = _number(value * 1000) if is_time else f"{value:,.1f}".removesuffix(".0")
            bound = ">=" if column in values.lower_bounds else ""
            cells.append(bound + number + ("*" if is_time and column in values.too_few else " "))
        yield [f"{metric} (ms)" if is_time else metric, f"{values.count:,} ", *cells]


def _table(summary: Summary) -> tuple[list[list[str]], list[str]]:
    rows = list(_rows(summary))
    legend = [note for mark, note in _MARKS.items() if any(mark in cell for row in rows for cell in row)]
    return ([["", *(f"{name} " for name in ("count", *_COLUMNS))], *rows] if rows else []), legend


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]


def as_text(settings: Settings, summary: Summary, findings: Sequence[Finding]) -> str:
    rows, legend = _table(summary)
    notes = [
        _WRAPPER.fill(indent + printable(text))
        for f in findings
        for indent, text in (("! ", f"{f.code}: {f.message}"), ("  ", f.remedy))
    ]
    blocks = [[title(settings), *_overview(settings, summary)], [*aligned(rows), *legend], notes]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(settings: Settings, summary: Summary, findings: Sequence[Finding]) -> str:
    def tag(name: str, text: str) -> str:
        return f"<{name}>{html.escape(text.strip())}</{name}>"

    rows, legend = _table(summary)
    cells = (
        "".join(tag("td" if line and column else "th", cell) for column, cell in enumerate(row))
        for line, row in enumerate(rows)
    )
    notes = (f"<li>{tag('b', f.code)} {tag('span', f.message)} {tag('i', f.remedy)}</li>" for f in findings)
    # The classes keep Jupyter from reading dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{tag("h4", title(settings))}'
        + "".join(tag("div", line) for line in _overview(settings, summary))
        + f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
        + "".join(tag("div", note) for note in legend)
        + f"<ul>{''.join(notes)}</ul></div>"
    )
