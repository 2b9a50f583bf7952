"""``llmperf show``."""

from typing import Annotated

import typer
from attrs import evolve

from llmperf_sdk._cli.flags import prices_from
from llmperf_sdk._cli.output import AsJson, print_json
from llmperf_sdk._cli.run import Objectives
from llmperf_sdk._cli.saved import open_saved
from llmperf_sdk._cli.targets import Price
from llmperf_sdk._core.errors import ConfigError, check_amount
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.sizing_folder import side_by_side
from llmperf_sdk._studies.trials import Capacity


def show(
    file: Annotated[
        str,
        typer.Argument(
            help="A saved result or a study's folder, or several searches with commas between them."
        ),
    ],
    objective: Objectives = None,
    price: Price = None,
    rate: Annotated[
        float | None, typer.Option(help="For searches or a sizing: the load to work out replicas for.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the summary of a saved result, optionally with other objectives, prices or rate to serve."""

    def reassessed(result: Result) -> Result:
        if not objective and not price:
            return result
        result = result.reassess(objectives=objective or None, prices=prices_from(price))
        data_of(result).compute_figures()
        return result

    def repriced(search: Capacity) -> Capacity:
        return evolve(search, trials=tuple(evolve(t, result=reassessed(t.result)) for t in search.trials))

    saved = open_saved(file)
    if rate is not None:
        check_amount("rate", rate)
        if not isinstance(saved, Capacity | Sizing):
            raise ConfigError("--rate goes with capacity searches or a sizing")
        saved = side_by_side({file: saved}, rate) if isinstance(saved, Capacity) else saved
    if isinstance(saved, Result):
        saved = reassessed(saved)
    elif isinstance(saved, Sweep):
        saved = evolve(saved, cells=tuple(evolve(c, result=c.result and reassessed(c.result)) for c in saved))
    elif objective:
        raise ConfigError(
            "a capacity search picks its loads by its objectives, so other objectives need a new search"
        )
    elif isinstance(saved, Capacity):
        saved = repriced(saved)
    else:
        rate = rate or saved.rate
        deployments = tuple(evolve(each, search=repriced(each.search), rate=rate) for each in saved)
        saved = evolve(saved, deployments=deployments, rate=rate)
    if as_json:
        print_json(saved.to_dict())
    else:
        print(saved)
