"""Shows a result as plain text and as HTML. Whatever a user or a server wrote stays text in both."""

import html
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.distribution import Distribution
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.summary import Summary

if TYPE_CHECKING:
    from llmperf_sdk._results.result import Result

Groups = Mapping[str, Mapping[Any, Summary]]
_GROUP_COLUMNS = (("ttft", "p50"), ("ttft", "p90"), ("tpot", "p50"), ("latency", "p50"))
_COLUMNS = ("mean", "min", "p50", "p90", "p99", "max")
_TIMES = "ttft time_to_answer tpot chunk_gap latency send_lag ttft_from_due latency_from_due"
_TIMES += " server_queue_time server_prefill_time server_decode_time server_total_time"
_COUNTS = "prompt_tokens cached_tokens intended_cached_tokens output_tokens reasoning_tokens"
_MARKS = {"*": "* too few samples", ">=": ">= a lower bound: timeouts or cancellations cut off the tail"}
_WRAPPER = textwrap.TextWrapper(100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shape(load: Mapping[str, Any]) -> str:
    if stages := load.get("stages"):
        return f"{len(stages)} stages"
    return ", ".join(f"{key} {value}" for key, value in load.items() if key != "name" and value)


def title(settings: Settings) -> str:
    backend = settings.backend
    target = " ".join(str(backend[key]) for key in ("name", "api", "model", "url") if backend.get(key))
    source = settings.tool and f"from {settings.tool}"
    return printable("; ".join(filter(None, [target, _shape(settings.load), source])))


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 or not value else 3}f}"


def money(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def milliseconds(seconds: float | None) -> str:
    return number(None if seconds is None else seconds * 1000)


def _server_line(samples: Sequence[ServerSample]) -> str:
    def seen(name: str) -> list[float]:
        return [value for sample in samples if (value := getattr(sample, name)) is not None]

    parts = [f"up to {max(seen(name)):g} {name}" for name in ("running", "waiting") if seen(name)]
    if usage := seen("kv_cache_usage"):
        parts.append(f"KV cache up to {max(usage):.0%} full")
    hits, queries = seen("cache_hits"), seen("cache_queries")
    if hits and queries and queries[-1] > queries[0] and queries == sorted(queries):  # else it restarted
        parts.append(f"{(hits[-1] - hits[0]) / (queries[-1] - queries[0]):.0%} cache hits")
    return f"the server's metrics: {', '.join(parts)}" if parts else ""


def _overview(settings: Settings, summary: Summary, samples: Sequence[ServerSample]) -> list[str]:
    outcomes = {"failed": summary.failed, "cancelled": summary.cancelled, "dropped": summary.dropped}
    counts = [f"{summary.succeeded} succeeded", *(f"{n} {name}" for name, n in outcomes.items() if n)]
    how = [f"seed {settings.seed}"] if settings.seed is not None else []
    if transport := settings.backend.get("transport"):
        how.append(f"{transport} transport")
    if settings.tokenizer:
        how.append(f"tokenizer {settings.tokenizer.get('name')}")
    lines = ["; ".join(filter(None, [", ".join(counts), ", ".join(how)]))]
    if summary.window is not None and summary.succeeded:
        goodput = f", {number(summary.goodput)} within objectives" if settings.objectives else ""
        lines.append(
            f"{number(summary.output_tokens_per_second)} output tokens/s, "
            f"{number(summary.requests_per_second)} requests/s{goodput}, "
            f"{number(summary.concurrency)} in flight, over a window of {number(summary.window)} s"
        )
    for outcome in summary.objectives:
        value = "unknown" if outcome.value is None else f"{outcome.value:.4g}"
        lines.append(f"{'met' if outcome.met else 'MISSED'}: {outcome.objective} (it was {value})")
    if summary.attainment is not None:
        lines.append(f"{summary.attainment:.1%} of requests were within every limit")
    if settings.prices:
        lines.append(
            f"cost: {money(summary.cost_per_request)} a request, "
            f"{money(summary.cost_per_million_tokens)} a million output tokens"
        )
    if summary.conforming_share is not None:
        fates = ", ".join(f"{fate} {count}" for fate, count in sorted(summary.conformance.items()))
        lines.append(f"{summary.conforming_share:.1%} meet the constraint ({fates})")
    return [printable(line) for line in (*lines, _server_line(samples)) if line]


def cell(summary: Summary, metric: str, statistic: str) -> str:
    values: Distribution = getattr(summary, metric)
    if (value := getattr(values, statistic)) is None:
        return "- "
    if metric in _COUNTS.split():
        return f"{value:,.1f}".removesuffix(".0") + " "
    bound = ">=" if statistic in values.lower_bounds else ""
    return bound + milliseconds(value) + ("*" if statistic in values.too_few else " ")


def _metric_rows(summary: Summary) -> Iterator[list[str]]:
    yield ["", *(f"{name} " for name in ("count", *_COLUMNS))]
    for metric in (*_TIMES.split(), *_COUNTS.split()):
        values: Distribution = getattr(summary, metric)
        is_time = metric in _TIMES.split()
        # No cache hits are news only where some were intended.
        worth_a_zero = is_time or (metric == "cached_tokens" and summary.intended_cached_tokens.count)
        if (
            values.count
            and (values.max or values.mean or worth_a_zero)
            and (metric, values) != ("time_to_answer", summary.ttft)
        ):
            cells = [cell(summary, metric, column) for column in _COLUMNS]
            yield [f"{metric} (ms)" if is_time else metric, f"{values.count:,} ", *cells]


def _group_rows(settings: Settings, key: str, groups: Mapping[Any, Summary]) -> Iterator[list[str]]:
    headings = ("ok", "not ok", "prompt", "output/s", *(f"{metric} {p}" for metric, p in _GROUP_COLUMNS))
    yield [f"{key} (times in ms)", *(f"{heading} " for heading in headings)]
    stages = settings.load.get("stages") if key == "stage" else None
    for name, summary in groups.items():
        yield [
            printable(f"{name}: {_level(stages[name - 1])}" if stages else str(name)),
            f"{summary.succeeded:,} ",
            f"{summary.failed + summary.cancelled + summary.dropped:,} ",
            cell(summary, "prompt_tokens", "mean"),
            f"{number(summary.output_tokens_per_second)} ",
            *(cell(summary, *column) for column in _GROUP_COLUMNS),
        ]


def _level(stage: Mapping[str, Any]) -> str:
    kind = "rate" if "rate" in stage else "concurrency"
    return f"{kind} {' to '.join(f'{stage[key]:.4g}' for key in (kind, 'to') if key in stage)}"


def _tables(settings: Settings, summary: Summary, groups: Groups) -> tuple[list[list[list[str]]], list[str]]:
    tables = [[*_metric_rows(summary)], *([*_group_rows(settings, *group)] for group in groups.items())]
    figures = "".join(text for rows in tables for row in rows for text in row[1:])
    return [rows for rows in tables if len(rows) > 1], [note for m, note in _MARKS.items() if m in figures]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    return [
        _WRAPPER.fill(indent + printable(text))
        for f in findings
        for indent, text in (("! ", f"{f.code}: {f.message}"), ("  ", f.remedy))
    ]


def as_text(result: "Result") -> str:
    settings, summary, findings = result.settings, result.summary, result.findings
    tables, legend = _tables(settings, summary, result._groups)
    blocks = [[title(settings), *_overview(settings, summary, result.server_metrics)], *map(aligned, tables)]
    blocks[-1] += legend
    blocks.append(finding_lines(findings))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(result: "Result") -> str:
    settings, summary, findings = result.settings, result.summary, result.findings

    def tag(name: str, text: str) -> str:
        return f"<{name}>{html.escape(text.strip())}</{name}>"

    tables, legend = _tables(settings, summary, result._groups)

    def row_of(cells: Sequence[str], heading: bool) -> str:
        tags = (tag("th" if heading or not column else "td", text) for column, text in enumerate(cells))
        return f"<tr>{''.join(tags)}</tr>"

    grids = ("".join(row_of(row, not line) for line, row in enumerate(rows)) for rows in tables)
    notes = (f"<li>{tag('b', f.code)} {tag('span', f.message)} {tag('i', f.remedy)}</li>" for f in findings)
    # The classes keep Jupyter from reading dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{tag("h4", title(settings))}'
        + "".join(tag("div", line) for line in _overview(settings, summary, result.server_metrics))
        + "".join(f"<table>{grid}</table>" for grid in grids)
        + "".join(tag("div", note) for note in legend)
        + f"<ul>{''.join(notes)}</ul></div>"
    )
