"""Shows tables in notebooks and in IPython. Whatever a user or a server wrote stays text."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._render.text import printable

Rows = Sequence[Sequence[str]]
"""A table, whose first row has the headings."""


def pretty(subject: object, printer: Any, cycle: bool) -> None:
    """Serve as ``_repr_pretty_``, so that IPython shows what ``print`` does."""
    printer.text(str(subject))


def section(
    title: str,
    lines: Iterable[str] = (),
    tables: Iterable[Rows] = (),
    notes: Iterable[str] = (),
    findings: Iterable[Finding] = (),
) -> str:
    """Return HTML with a heading, lines, tables, notes on those, and findings."""
    items = "".join(
        f"<li>{_tag('b', f.code)} {_tag('span', f.message)} {_tag('i', f.remedy)}</li>" for f in findings
    )
    parts = [
        _tag("h4", title),
        *(_tag("div", line) for line in lines),
        *(_table(rows) for rows in tables if len(rows) > 1),
        *(_tag("div", note) for note in notes),
        items and f"<ul>{items}</ul>",
    ]
    # The classes keep Jupyter from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(printable(text.strip()))}</{name}>"


def _table(rows: Rows) -> str:
    def row_of(cells: Sequence[str], heading: bool) -> str:
        tags = (_tag("th" if heading or not column else "td", text) for column, text in enumerate(cells))
        return f"<tr>{''.join(tags)}</tr>"

    return f"<table>{''.join(row_of(row, not line) for line, row in enumerate(rows))}</table>"
