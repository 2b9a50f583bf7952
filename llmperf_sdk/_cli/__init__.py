"""The ``llmperf`` command: a thin layer over the SDK. Unlike the library, it owns its process."""

import sys
import warnings
from importlib import metadata
from typing import Annotated

import typer

from llmperf_sdk._cli import (
    checking,
    comparing,
    inspecting,
    measuring,
    prompting,
    reporting,
    searching,
    simulating,
    sweeping,
)
from llmperf_sdk._cli.output import Exit, complain
from llmperf_sdk._errors import LLMPerfError

app = typer.Typer(
    help="Measure how fast LLM inference services are.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)
for command in (
    measuring.run,
    sweeping.sweep,
    sweeping.fit,
    searching.capacity,
    comparing.compare,
    checking.check,
    prompting.prompts,
    inspecting.show,
    reporting.report,
    inspecting.plugins,
    simulating.demo,
    simulating.simulate,
):
    paragraphs = (command.__doc__ or "").split("\n\n")  # typer would keep the source's line ends
    app.command(help="\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs))(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"llmperf_sdk {metadata.version('llmperf-sdk')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print it.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *where, **more: complain("warning", message)
    try:
        app(prog_name="llmperf")
    except LLMPerfError as error:
        complain("error", error)
        sys.exit(Exit.BAD_INPUT)
