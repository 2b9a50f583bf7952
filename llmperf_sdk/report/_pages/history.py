"""The page of a history of runs."""

from llmperf_sdk._history import tables
from llmperf_sdk._history.answer import amount
from llmperf_sdk._history.changes import Change
from llmperf_sdk._history.history import History
from llmperf_sdk._render import summary as table
from llmperf_sdk._render.text import money
from llmperf_sdk.report._pages.content import Content, Plots, Table, Tone, setting_rows, settings_of
from llmperf_sdk.report._plots.trend import trend
from llmperf_sdk.report._wording import worded_prices


def plots(past: History) -> Plots:
    for metric in past.metrics:
        yield f"trend: {metric}", trend(past, metric)


def content(past: History) -> Content:
    newest = past[-1]
    lines = [f"From {past.labels[0]} to {past.labels[-1]}. The title and the settings are the newest run's."]
    if prices := dict.fromkeys(worded_prices(run.settings.prices) for run in past if run.settings.prices):
        lines.append(f"Prices: {'; '.join(prices)}")
    return Content(
        kind="History",
        title=table.title(newest.settings),
        verdict=past.answer(),
        tone=_tone(past),
        lines=lines,
        findings=past.findings,
        opening_tables=[_changes(past)],
        tables=[_runs(past)],
        settings=setting_rows(settings_of(newest)),
    )


def _lasting_changes(past: History) -> list[Change]:
    known = [metric for metric in past.metrics if len(past.left_out(metric)) < len(past)]
    return sorted((change for metric in known for change in past.changes(metric)), key=lambda c: c.index)


def _tone(past: History) -> Tone:
    """Return "bad" if some metric's last change was a loss. Only a gate can call a history good."""
    last = {change.metric: change.verdict for change in _lasting_changes(past)}
    return "bad" if "worse" in last.values() else "plain"


def _changes(past: History) -> Table:
    rows = [
        [
            f"{change.index + 1}: {past.labels[change.index]}",
            change.metric,
            *(amount(change.metric, level) for level in (change.before, change.after)),
            f"{change.ratio - 1:+.1%}",
            " to ".join(f"{end - 1:+.1%}" for end in change.interval),
            change.verdict or "-",
        ]
        for change in _lasting_changes(past)
    ]
    return Table(
        "Changes", [["run", "metric", "before", "after", "change", "95% interval", "verdict"], *rows]
    )


def _runs(past: History) -> Table:
    shown = past._shown()
    headings, *rows = tables.run_rows(past._runs, shown)
    headings = [text.replace("_per_second", "/s").replace("_", " ") for text in headings]  # so that they wrap
    rows = [[f"{number}: {label}", *rest] for number, (label, *rest) in enumerate(rows, 1)]
    if any(run.settings.prices for run in past):
        headings.append("cost of a million output tokens")
        rows = [
            [*row, money(run.summary.cost_per_million_tokens)] for row, run in zip(rows, past, strict=True)
        ]
    notes = ["* a change began here"] if _lasting_changes(past) else []
    notes += [note for note in tables.notes(shown) if not note.startswith("*")]
    return Table("Runs, oldest first", [headings, *rows], notes)
