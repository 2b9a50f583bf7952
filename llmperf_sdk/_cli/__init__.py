"""The ``llmperf`` command: a thin layer over the SDK. Unlike the library, it owns its process."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module, metadata
from itertools import pairwise
from typing import Annotated

import typer

from llmperf_sdk._cli.process import run_app
from llmperf_sdk._core.engine.tuning import start_lean

_COMMANDS = (
    "run sweep fit capacity size compare history explain probe predict check prompts show report plugins "
    "demo simulate"
).split()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"llmperf_sdk {metadata.version('llmperf-sdk')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _app_with(commands: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Measure the latency and throughput of LLM inference services.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they would print local variables, keys among them
    )
    app.callback()(_options)
    for name in commands:
        command = getattr(import_module(f"{__name__}.{name}"), name)
        paragraphs = (command.__doc__ or "").split("\n\n")  # typer would keep the source's line ends
        app.command(help="\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs))(command)
    return app


def __getattr__(name: str) -> typer.Typer:
    """Build the ``app`` with all commands. The process itself imports only the one that it runs."""
    if name != "app":
        raise AttributeError(name)
    return _app_with(_COMMANDS)


def _complete_wait(arguments: list[str]) -> None:
    """Give a bare --wait its seconds. Typer has no flag whose value may be left out."""
    for place, (argument, following) in enumerate(pairwise([*arguments, ""])):
        if argument == "--wait" and not re.fullmatch(r"-?[0-9.]+", following):
            from llmperf_sdk._cli.targets import WAIT_SECONDS

            arguments[place] = f"--wait={WAIT_SECONDS}"


def main() -> None:
    start_lean()
    named = [name for name in sys.argv[1:2] if name in _COMMANDS]
    _complete_wait(sys.argv)
    run_app(_app_with(named or _COMMANDS), "llmperf")
