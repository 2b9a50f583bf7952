"""``llmperf capacity``."""

import sys
from pathlib import Path
from typing import Annotated

import attrs
import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.flags import given, panel, prices_from, with_executor, with_flag_groups
from llmperf_sdk._cli.measuring import Objectives, Price, tune_process
from llmperf_sdk._cli.output import AsJson, Exit, print_json
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._results.table import printable
from llmperf_sdk._studies.capacity import Trial, find_capacity

flag = panel("Search")


@attrs.frozen
class SearchFlags:
    by: Annotated[str, flag("rate or concurrency.")] = "rate"
    arrivals: Annotated[str, flag("poisson or constant.")] = "poisson"
    start: Annotated[float | None, flag("The first level.")] = None
    highest: Annotated[float | None, flag("Never try more than this.")] = None
    precision: Annotated[float, flag("Stop when the bracket is this narrow.")] = 0.05
    max_runs: Annotated[int, flag("The budget in runs.")] = 10
    max_seconds: Annotated[float | None, flag("The budget in time.")] = None
    duration: Annotated[float, flag("Seconds of sending in each run.")] = 30
    warmup: Annotated[int, flag("Unmeasured requests before each run.")] = 0
    timeout: Annotated[float, flag("Seconds for one request.")] = 600
    workers: Annotated[int, flag("Split each load over up to this many processes.")] = 1
    ray: Annotated[str | None, flag("Run them on the Ray cluster at this address, or auto.")] = None


@with_flag_groups
def capacity(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    workload: WorkloadFlags,
    search: SearchFlags,
    objective: Objectives = None,
    price: Price = None,
    out: Annotated[Path | None, typer.Option(help="A folder, which show and report open.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the highest load that meets the objectives.

    Exit codes: 0 some load met them, 2 bad input, 4 none did, 130 interrupted.
    """
    options = with_executor(given(**attrs.asdict(search), prices=prices_from(price), out=out))
    options |= {name: int(options[name]) for name in ("start", "highest") if options.get(name, 0.5) % 1 == 0}

    def report(trial: Trial) -> None:
        print(printable(f"{search.by} {trial.level:.4g}: {trial.verdict} {trial.reason}"), file=sys.stderr)

    target, source = backend.build(), workload.build(tokenizer)
    tune_process()
    try:
        found = find_capacity(target, source, objective or (), progress=report, **options)
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None
    print_json(found.to_dict()) if as_json else print(found)
    raise typer.Exit(Exit.CHECK_FAILED if found.capacity is None else Exit.OK)
