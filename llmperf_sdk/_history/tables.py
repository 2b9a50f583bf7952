"""Shows a history as plain text, HTML and Markdown. Tags and file names stay text in all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.tables import as_markdown_text
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._history.answer import amount, answer, is_time
from llmperf_sdk._history.changes import Change, changes_in
from llmperf_sdk._history.runs import Run
from llmperf_sdk._history.series import Series
from llmperf_sdk._render.notebook import section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds, number, printable

_MOST_NAMED = 3
_MOST_MARKDOWN_ROWS = 50  # a pull request's comment has a limit on its size


def run_rows(runs: Sequence[Run], shown: Sequence[Series]) -> Iterator[list[str]]:
    """Yield the headings, and then a row for each run. A figure at which a change began has a star."""
    headings = [f"{series.metric} (ms)" if is_time(series.metric) else series.metric for series in shown]
    yield ["run", "started", "ok", "not ok", *headings]
    columns = [_cells(series) for series in shown]
    for run in runs:
        summary = run.result.summary
        not_ok = summary.failed + summary.cancelled + summary.dropped
        started = (run.result.settings.started or "-")[:16].replace("T", " ")
        figures = (column.get(run.number, "-") for column in columns)
        yield [printable(run.label), printable(started), str(summary.succeeded), str(not_ok), *figures]


def _cells(series: Series) -> dict[int, str]:
    as_text = milliseconds if is_time(series.metric) else number
    cells = {run.number: as_text(value) for run, value in zip(series.runs, series.values, strict=True)}
    return cells | {change.index + 1: f"* {cells[change.index + 1]}" for change in changes_in(series)}


def notes(shown: Sequence[Series]) -> list[str]:
    """Return a line for each change, and one for each reason that left runs out."""
    changes = sorted((change for series in shown for change in changes_in(series)), key=lambda c: c.index)
    metrics_of = defaultdict[tuple[str, tuple[str, ...]], list[str]](list)
    for series in shown:
        names_by_reason = defaultdict[str, list[str]](list)
        for run, why in series.left_out:
            names_by_reason[why].append(run.name)
        for why, names in names_by_reason.items():
            metrics_of[why, tuple(names)].append(series.metric)
    left_out = (
        f"- left out of {', '.join(metrics)}: {_some_of(names)}: {why}"
        for (why, names), metrics in metrics_of.items()
    )
    return [*map(_change_line, changes), *left_out]


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _change_line(change: Change) -> str:
    low, high = change.interval
    before, after = (amount(change.metric, value) for value in (change.before, change.after))
    size = f"{change.ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
    return f"* {change.verdict or 'changed'} at {change.name}: {change.metric} {size}, {before} to {after}"


def as_text(runs: Sequence[Run], shown: Sequence[Series], findings: Sequence[Finding]) -> str:
    blocks = [
        [printable(answer(runs, shown))],
        aligned([*run_rows(runs, shown)]),
        [*map(printable, notes(shown))],
        finding_lines(findings),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(runs: Sequence[Run], shown: Sequence[Series], findings: Sequence[Finding]) -> str:
    return section(answer(runs, shown), (), [[*run_rows(runs, shown)]], notes(shown), findings)


def as_markdown(
    runs: Sequence[Run], shown: Sequence[Series], findings: Sequence[Finding], gate: Gate | None
) -> str:
    blocks = []
    if gate is not None:
        blocks += [
            [f"## Performance gate: {gate.decision}"],
            [f"- {as_markdown_text(why)}" for why in gate.reasons],
        ]
    headings, *rows = ([*map(as_markdown_text, row)] for row in run_rows(runs, shown))
    table = [headings, [":--", *["--:"] * (len(headings) - 1)], *rows[-_MOST_MARKDOWN_ROWS:]]
    blocks += [
        [f"### {as_markdown_text(answer(runs, shown))}"],
        [f"- {as_markdown_text(note[2:])}" for note in notes(shown)],
        [f"The newest {_MOST_MARKDOWN_ROWS} runs:"] if len(rows) > _MOST_MARKDOWN_ROWS else [],
        [f"| {' | '.join(row)} |" for row in table],
        [
            f"- **{as_markdown_text(finding.code)}**: {as_markdown_text(finding.message)}"
            for finding in findings
        ],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
