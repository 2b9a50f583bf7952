"""``llmperf show`` and ``llmperf plugins``."""

from typing import Annotated

import typer
from attrs import evolve

from llmperf_sdk._cli.flags import prices_from
from llmperf_sdk._cli.measuring import Objectives, Price
from llmperf_sdk._cli.opening import open_saved
from llmperf_sdk._cli.output import AsJson, complain, print_json
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._registry import KINDS, discover
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import printable
from llmperf_sdk._studies.cells import Sweep


def show(
    file: Annotated[str, typer.Argument(help="A saved result, or a sweep's or a search's folder.")],
    objective: Objectives = None,
    price: Price = None,
    as_json: AsJson = False,
) -> None:
    """Summarize a saved result, under other objectives or prices if you like."""

    def reassessed(result: Result) -> Result:
        return result.reassess(objectives=objective or None, prices=prices_from(price))

    saved = open_saved(file)
    if isinstance(saved, Result):
        saved = reassessed(saved)
    elif isinstance(saved, Sweep):
        saved = evolve(saved, cells=tuple(evolve(c, result=c.result and reassessed(c.result)) for c in saved))
    elif objective:
        raise ConfigError("a search's objectives chose its loads, so other objectives need a new search")
    else:
        saved = evolve(saved, trials=tuple(evolve(t, result=reassessed(t.result)) for t in saved.trials))
    print_json(saved.to_dict()) if as_json else print(saved)


def plugins() -> None:
    """List what the installed plugins offer, and any that are broken."""
    catalogue = discover()
    for kind in KINDS:
        for name in sorted(catalogue.factories[kind]):
            print(printable(f"{kind:<10} {name:<14} {catalogue.providers[kind, name]}"))
    for problem in catalogue.problems:
        complain("warning", problem)
