"""``llmperf report``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk import export
from llmperf_sdk._cli.opening import open_saved
from llmperf_sdk._errors import check_choice
from llmperf_sdk._results.file import check_free
from llmperf_sdk._results.table import printable
from llmperf_sdk.export._formats import WRITERS
from llmperf_sdk.report import write_html


def report(
    saved: Annotated[str, typer.Argument(help="A saved result, or a sweep's or a search's folder.")],
    out: Annotated[Path, typer.Option(help="A new .html, .json, .csv, .parquet or .arrow file.")] = Path(
        "report.html"
    ),
) -> None:
    """Write a page of plots that works offline, or export the figures."""
    check_choice("suffix", suffix := out.suffix.lower(), [".html", *WRITERS])
    check_free(out)
    (write_html if suffix == ".html" else export.write)(open_saved(saved), out)
    print(printable(f"wrote {out}"))
