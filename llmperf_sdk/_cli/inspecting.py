"""``llmperf show`` and ``llmperf plugins``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.output import AsJson, complain, print_result
from llmperf_sdk._registry import KINDS, discover, load_result
from llmperf_sdk._results.table import printable


def show(file: Annotated[Path, typer.Argument(help="A saved result.")], as_json: AsJson = False) -> None:
    """Summarize a saved result."""
    print_result(load_result(file), as_json)


def plugins() -> None:
    """List what the installed plugins offer, and any that are broken."""
    catalogue = discover()
    for kind in KINDS:
        for name in sorted(catalogue.factories[kind]):
            print(printable(f"{kind:<10} {name:<14} {catalogue.providers[kind, name]}"))
    for problem in catalogue.problems:
        complain("warning", problem)
