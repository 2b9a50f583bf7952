"""``llmperf report``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk import export
from llmperf_sdk._cli.saved import open_saved
from llmperf_sdk._core.errors import check_choice
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._render.text import printable
from llmperf_sdk.export._formats import WRITERS
from llmperf_sdk.report import write_html


def report(
    saved: Annotated[
        str,
        typer.Argument(
            help="A saved result or a study's folder, or several searches with commas between them."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new .html, .json, .csv, .parquet or .arrow file.")] = Path(
        "report.html"
    ),
) -> None:
    """Write an HTML report with plots that works offline, or export to JSON, CSV, Parquet or Arrow."""
    check_choice("suffix", suffix := out.suffix.lower(), [".html", *WRITERS])
    check_free(out)
    write = write_html if suffix == ".html" else export.write
    write(open_saved(saved), out)
    print(printable(f"wrote {out}"))
