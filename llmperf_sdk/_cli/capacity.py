"""``llmperf capacity``."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import attrs
import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.dry_run import print_search_budget
from llmperf_sdk._cli.flags import given, panel, with_flag_groups
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.plan import PlanFile, with_plan
from llmperf_sdk._cli.run import Objectives
from llmperf_sdk._cli.targets import TargetFlags, Targets
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._cli.workloads import target_and_workload
from llmperf_sdk._model.server_model import load_model
from llmperf_sdk._render.text import printable
from llmperf_sdk._studies.capacity import Search, find_capacity, plan_search
from llmperf_sdk._studies.trials import Trial

flag = panel("Search")


@attrs.frozen
class SearchFlags:
    by: Annotated[
        str, flag("The load to vary: rate (requests per second), concurrency, or a trace's speed.")
    ] = "rate"
    arrivals: Annotated[str, flag("How requests are spaced in a search by rate: poisson or constant.")] = (
        "poisson"
    )
    start: Annotated[float | None, flag("The first rate, concurrency or speed to try.")] = None
    highest: Annotated[float | None, flag("The highest rate, concurrency or speed to try.")] = None
    precision: Annotated[float, flag("Stop when the limit is known to within this fraction.")] = 0.05
    max_runs: Annotated[int, flag("The most runs that the search may make.")] = 10
    max_seconds: Annotated[float | None, flag("The time budget of the whole search, in seconds.")] = None
    duration: Annotated[
        float | None, flag("Seconds of sending in each run.", show_default="30, and up to 120 near the limit")
    ] = None
    repeats: Annotated[int, flag("How many trials to make at each level.")] = 1

    def options(self) -> dict[str, Any]:
        options = given(**attrs.asdict(self))
        for name in ("start", "highest"):
            if name in options and options[name] % 1 == 0:  # a concurrency must be an int
                options[name] = int(options[name])
        return options


Folder = Annotated[
    Path | None, typer.Option(help="A folder for the results. Give the same one again to resume.")
]


def print_trial(by: str, trial: Trial, target: str = "") -> None:
    line = f"{target and target + ', '}{by} {trial.level:.4g}: {trial.verdict} {trial.reason}"
    print(printable(line), file=sys.stderr)


@with_plan
@with_flag_groups
def capacity(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    target_flags: TargetFlags,
    workload: WorkloadFlags,
    search: SearchFlags,
    each_run: OptionFlags,
    plan: PlanFile = None,
    server_model: Annotated[
        Path | None, flag("A file of llmperf probe. The search starts from it, and needs about three runs.")
    ] = None,
    objective: Objectives = None,
    out: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Find the highest request rate or concurrency that meets your latency objectives (SLOs).

    Exit codes: 0 some load met the objectives, 1 no request succeeded, 2 bad input, 3 some measurements were
    lost, 4 no load met the objectives, 5 a trial could not be judged, 130 interrupted.
    """
    setup, source = target_and_workload(Targets(plan, backend, tokenizer, target_flags), workload)
    options = (
        search.options() | given(prices=setup.settings.get("prices"), out=out) | each_run.with_plan(plan)
    )
    options |= given(model=server_model and load_model(server_model))
    arguments = setup.backend, source, objective or ()
    if target_flags.dry_run:
        return print_search_budget([cast(Search, plan_search(*arguments, **options))], as_json)
    find = partial(find_capacity, *arguments, progress=partial(print_trial, search.by), **options)
    measure_and_print(find, as_json=as_json)
