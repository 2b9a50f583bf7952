"""``llmperf show`` and ``llmperf plugins``."""

from typing import Annotated

import typer
from attrs import evolve

from llmperf_sdk._cli.flags import prices_from
from llmperf_sdk._cli.measuring import Objectives, Price
from llmperf_sdk._cli.opening import open_saved
from llmperf_sdk._cli.output import AsJson, complain, print_json, print_result, sweep_digest
from llmperf_sdk._registry import KINDS, discover
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import printable


def show(
    file: Annotated[str, typer.Argument(help="A saved result, or a sweep's folder.")],
    objective: Objectives = None,
    price: Price = None,
    as_json: AsJson = False,
) -> None:
    """Summarize a saved result, under other objectives or prices if you like."""

    def reassessed(result: Result) -> Result:
        return result.reassess(objectives=objective or None, prices=prices_from(price))

    if isinstance(sweep := open_saved(file), Result):
        return print_result(reassessed(sweep), as_json)
    sweep = evolve(sweep, cells=tuple(evolve(c, result=c.result and reassessed(c.result)) for c in sweep))
    print_json(sweep_digest(sweep)) if as_json else print(sweep)


def plugins() -> None:
    """List what the installed plugins offer, and any that are broken."""
    catalogue = discover()
    for kind in KINDS:
        for name in sorted(catalogue.factories[kind]):
            print(printable(f"{kind:<10} {name:<14} {catalogue.providers[kind, name]}"))
    for problem in catalogue.problems:
        complain("warning", problem)
