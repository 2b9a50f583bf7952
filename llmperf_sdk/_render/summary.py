"""Shows a result as plain text and as HTML. Whatever a user or a server wrote stays text in both."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llmperf_sdk._core.results.distribution import Distribution
from llmperf_sdk._core.results.metrics import REQUEST_METRICS, VERDICTS, Outcome, Summary
from llmperf_sdk._core.results.objective import without_floors
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.server_samples import rise, seen
from llmperf_sdk._render.notebook import section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds, money, number, printable

_GROUP_COLUMNS = (("ttft", "p50"), ("ttft", "p90"), ("tpot", "p50"), ("latency", "p50"))
_COLUMNS = ("mean", "min", "p50", "p90", "p99", "max")
_MARKS = {"*": "* too few samples", ">=": ">= a lower bound: timeouts or cancellations cut off the tail"}


def _shape(load: Mapping[str, Any]) -> str:
    if stages := load.get("stages"):
        return f"{len(stages)} stages"
    return ", ".join(f"{key} {value}" for key, value in load.items() if key != "name" and value)


def title(settings: Settings) -> str:
    backend = settings.backend
    target = " ".join(str(backend[key]) for key in ("name", "api", "model", "url") if backend.get(key))
    source = settings.tool and f"from {settings.tool}"
    return "PREDICTED: " * settings.predicted + printable(
        "; ".join(filter(None, [target, _shape(settings.load), source]))
    )


def server_title(settings: Settings) -> str:
    """Return what ``discover`` learnt of the server, or nothing."""
    if not isinstance(info := settings.backend.get("server_info"), dict):
        return ""
    sizes = {"slots": "{} slots", "context_tokens": "a context of {} tokens"}
    parts = [
        " ".join(str(info[key]) for key in ("kind", "version") if info.get(key)),
        *(text.format(info[key]) for key, text in sizes.items() if info.get(key)),
    ]
    return printable(", ".join(filter(None, parts)).replace("1 slots", "1 slot", info.get("slots") == 1))


def _server_line(summary: Summary, samples: Sequence[ServerSample]) -> str:
    parts = [f"up to {max(n):g} {name}" for name in ("running", "waiting") if (n := seen(samples, name))]
    if usage := seen(samples, "kv_cache_usage"):
        parts.append(f"KV cache up to {max(usage):.0%} full")
    hits, queries = rise(samples, "cache_hits"), rise(samples, "cache_queries")
    if hits is not None and queries:
        parts.append(f"{hits / queries:.0%} cache hits")
    if summary.preemptions:
        parts.append(f"{summary.preemptions:,.0f} preemptions")
    if summary.speculative_acceptance is not None:
        parts.append(f"{summary.speculative_acceptance:.0%} of guessed tokens kept")
    if summary.power is not None:
        gpus = max(seen(samples, "gpus"), default=1)
        parts.append(f"{number(summary.power)} W on {gpus:g} GPU{'s' * (gpus > 1)}")
    if summary.joules_per_token is not None:
        parts.append(f"{number(summary.joules_per_token)} J a token")
    return f"the server's metrics: {', '.join(parts)}" if parts else ""


def overview(settings: Settings, summary: Summary, samples: Sequence[ServerSample]) -> list[str]:
    outcomes = {"failed": summary.failed, "cancelled": summary.cancelled, "dropped": summary.dropped}
    counts = [f"{summary.succeeded} succeeded", *(f"{n} {name}" for name, n in outcomes.items() if n)]
    how = [f"seed {settings.seed}"] if settings.seed is not None else []
    if transport := settings.backend.get("transport"):
        how.append(f"{transport} transport")
    if settings.tokenizer:
        how.append(f"tokenizer {settings.tokenizer.get('name')}")
    lines = [server_title(settings), "; ".join(filter(None, [", ".join(counts), ", ".join(how)]))]
    if summary.window is not None and summary.succeeded:
        goodput = (
            f", {number(summary.goodput)} within objectives" if without_floors(settings.objectives) else ""
        )
        work = f"{number(summary.output_tokens_per_second)} output tokens/s"
        if summary.inputs_per_second is not None:
            inputs, tokens = map(number, (summary.inputs_per_second, summary.prompt_tokens_per_second))
            work = f"{inputs} inputs/s, {tokens} tokens/s"
        lines.append(
            f"{work}, "
            f"{number(summary.requests_per_second)} requests/s{goodput}, "
            f"{number(summary.concurrency)} in flight, over a window of {number(summary.window)} s"
        )
    lines += map(_outcome_line, summary.objectives)
    if summary.attainment is not None:
        lines.append(f"{summary.attainment:.1%} of requests were within every limit")
    if settings.prices:
        million = money(summary.cost_per_million_tokens)
        of_output = "" if "task" in settings.backend else f", {million} a million output tokens"
        lines.append(f"cost: {money(summary.cost_per_request)} a request{of_output}")
    if summary.conforming_share is not None:
        verdicts = ", ".join(f"{name} {count}" for name, count in sorted(summary.conformance.items()))
        lines.append(f"{summary.conforming_share:.1%} meet the constraint ({verdicts})")
    return [printable(line) for line in (*lines, _server_line(summary, samples)) if line]


def _outcome_line(outcome: Outcome) -> str:
    seen = None if outcome.value is None else f"it was {outcome.value:.4g}"
    verdict = "met" if outcome.met else VERDICTS[outcome.met].upper()
    return f"{verdict}: {outcome.objective} ({'; '.join(filter(None, [seen, outcome.reason]))})"


def cell(summary: Summary, metric: str, statistic: str) -> str:
    values: Distribution = getattr(summary, metric)
    if (value := getattr(values, statistic)) is None:
        return "- "
    if REQUEST_METRICS[metric].unit == "tokens":
        return f"{value:,.1f}".removesuffix(".0") + " "
    bound = ">=" if statistic in values.lower_bounds else ""
    return bound + milliseconds(value) + ("*" if statistic in values.too_few else " ")


def _metric_rows(summary: Summary) -> Iterator[list[str]]:
    yield ["", *(f"{name} " for name in ("count", *_COLUMNS))]
    for metric, about in REQUEST_METRICS.items():
        if about.printed and _is_worth_showing(summary, metric):
            name = f"{metric} (ms)" if about.unit == "seconds" else metric
            cells = [cell(summary, metric, column) for column in _COLUMNS]
            yield [name, f"{getattr(summary, metric).count:,} ", *cells]


def _is_worth_showing(summary: Summary, metric: str) -> bool:
    values: Distribution = getattr(summary, metric)
    if not values.count or (metric == "time_to_answer" and values == summary.ttft):
        return False
    if metric == "cached_tokens" and summary.intended_cached_tokens.count:  # even zero hits matter then
        return True
    return REQUEST_METRICS[metric].unit == "seconds" or bool(values.max or values.mean)


def _group_rows(settings: Settings, key: str, groups: Mapping[Any, Summary]) -> Iterator[list[str]]:
    headings = ("ok", "not ok", "prompt", "output/s", *(f"{metric} {p}" for metric, p in _GROUP_COLUMNS))
    yield [f"{printable(key)} (times in ms)", *(f"{heading} " for heading in headings)]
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


def summary_tables(run: RunData) -> tuple[list[list[list[str]]], list[str]]:
    """Return the table of metrics and those of the groups, and the legend of the marks in them."""
    groups = ([*_group_rows(run.settings, key, summaries)] for key, summaries in run.groups.items())
    tables = [[*_metric_rows(run.summary)], *groups]
    return [rows for rows in tables if len(rows) > 1], _legend(tables)


def group_table(
    settings: Settings, key: str, groups: Mapping[Any, Summary]
) -> tuple[list[list[str]], list[str]]:
    """Return the table of one set of groups, and the legend of the marks in it."""
    rows = [*_group_rows(settings, key, groups)]
    return rows, _legend([rows])


def _legend(tables: list[list[list[str]]]) -> list[str]:
    figures = "".join(text for rows in tables for row in rows for text in row[1:])
    return [note for mark, note in _MARKS.items() if mark in figures]


def part_lines(run: RunData) -> list[str]:
    """Return a line that says that a result is filtered, if it is."""
    if not (whole := run.ending.part_of):
        return []
    return [f"filtered: {len(run.records):,} of the run's {whole.requests:,} requests, over its window"]


def _opening(run: RunData) -> list[str]:
    offer = ["lp.explain or llmperf explain says where the time went"] * (run.summary.objectives_met is False)
    return [*part_lines(run), *overview(run.settings, run.summary, run.server_metrics), *offer]


def as_text(run: RunData) -> str:
    tables, legend = summary_tables(run)
    blocks = [[title(run.settings), *_opening(run)], *map(aligned, tables)]
    blocks[-1] += legend
    blocks.append(finding_lines(run.findings))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(run: RunData) -> str:
    tables, legend = summary_tables(run)
    return section(title(run.settings), _opening(run), tables, legend, run.findings)
