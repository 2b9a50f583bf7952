"""Formats numbers, tables and findings for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from decimal import Decimal

from llmperf_sdk._core.protocols import Finding

_WRAPPER = textwrap.TextWrapper(100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def printable(text: str) -> str:
    """Return the text with its control characters escaped, since a terminal would obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def wrapped(text: str) -> str:
    return _WRAPPER.fill(printable(text))


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    if value >= 1000:
        return f"{value:,.0f}"
    if value >= 10:
        return f"{value:,.1f}"
    return f"{value:,.2f}" if value >= 0.1 or value == 0 else f"{value:,.3f}"


def money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"{amount:,.2f}" if amount >= 1 else f"{Decimal(f'{amount:.3g}'):f}"


def milliseconds(seconds: float | None) -> str:
    return number(None if seconds is None else seconds * 1000)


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
