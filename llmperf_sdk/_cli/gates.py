"""Writes what the commands with a gate give: the text or JSON, a comment, a page, and the exit code."""

from pathlib import Path
from typing import NoReturn

import typer

from llmperf_sdk._cli.output import Exit, print_json
from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.writing import atomic_write, check_free
from llmperf_sdk._history.history import History
from llmperf_sdk.report._document import plotly, write_html

_EXITS = {
    "passed": Exit.OK,
    "worse": Exit.CHECK_FAILED,
    "inconclusive": Exit.INCONCLUSIVE,
    "unusable": Exit.UNUSABLE,
}


def check_outputs(markdown: Path | None, html: Path | None) -> None:
    check_free(markdown)
    check_free(html)
    if html:
        plotly()
    if html and markdown and html.resolve() == markdown.resolve():
        raise ConfigError("--html and --markdown name the same file; give each its own")


def write_and_exit(
    subject: Comparison | History, gate: Gate | None, markdown: Path | None, html: Path | None, as_json: bool
) -> NoReturn:
    if as_json:
        print_json(subject.to_dict() | ({} if gate is None else {"gate": gate}))
    else:
        print(subject if gate is None else f"{subject}\n\n{gate}")
    if markdown:
        with atomic_write(markdown) as stream:
            stream.write(subject.to_markdown(gate).encode())
    if html:
        write_html(subject, html)
    raise typer.Exit(Exit.OK if gate is None else _EXITS[gate.decision])
