"""``llmperf history``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.gates import check_outputs, write_and_exit
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._compare.gate import parse_rule
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._history import history as histories


def history(
    runs: Annotated[list[str], typer.Argument(help="A folder of saved results, or the files themselves.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A metric to show and to find changes in, such as ttft.p90. Repeatable."),
    ] = None,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            help="Fail on a regression: 'ttft.p90>10%' fails if the newest run is over 10% worse than the "
            "best earlier level, by a step or a slow creep. Repeatable."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            help="Accept a slowdown: --fail-if leaves out the runs before the one with this tag's value, "
            "NAME=VALUE or file name."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            help="A caution's code, or inconclusive, that should neither refuse a run nor fail --fail-if. "
            "Repeatable."
        ),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(help="A new file for the history as Markdown, such as for a pull request.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="A new file for an HTML report with trend plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show saved runs in the order in which they ran, and find the run at which each change began.

    Exit codes: 2 bad input or unlike runs. With --fail-if: 0 passed, 4 worse, 5 inconclusive, 6 unusable.
    """
    gated = [parse_rule(rule)[0] for rule in fail_if or ()]
    if since is not None and not fail_if:
        raise ConfigError("--since sets where the gate starts, so it needs --fail-if")
    check_outputs(markdown, html)
    past = histories.history(runs, metrics=[*(metric or ()), *gated], ignore=ignore or ())
    gate = past.gate(*fail_if, since=since) if fail_if else None
    write_and_exit(past, gate, markdown, html, as_json)
