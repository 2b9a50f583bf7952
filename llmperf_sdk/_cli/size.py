"""``llmperf size``."""

from functools import partial
from typing import Annotated, Any, cast

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.capacity import Folder, SearchFlags, print_trial
from llmperf_sdk._cli.dry_run import print_search_budget
from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.plan import PlanFile, with_plan
from llmperf_sdk._cli.run import Objectives
from llmperf_sdk._cli.targets import TargetFlags, Targets
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._cli.workloads import one_workload
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._studies import size as study
from llmperf_sdk._studies.trials import Trial


@with_plan
@with_flag_groups
def size(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    target_flags: TargetFlags,
    workload: WorkloadFlags,
    search: SearchFlags,
    each_run: OptionFlags,
    plan: PlanFile = None,
    rate: Annotated[
        float | None, typer.Option(help="The load to serve: requests a second, or in the unit of --by.")
    ] = None,
    objective: Objectives = None,
    out: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Find each target's capacity, the replicas that a rate needs, their cost, and the cheapest.

    For searches that are already saved, use llmperf show A,B --rate.

    Exit codes: 0 some target will do, 1 no request succeeded, 2 bad input, 3 a target was not measured, 4 no
    target met the objectives, 5 the searches cannot tell, 130 interrupted.
    """
    if rate is None:
        raise ConfigError("give the load to serve: --rate, or rate under [size] in the plan")
    targets = Targets(plan, backend, tokenizer, target_flags).all()
    arguments = targets, one_workload(plan, workload, next(iter(targets.values())).tokenizer), objective or ()
    options: dict[str, Any] = search.options() | each_run.with_plan(plan) | {"rate": rate, "out": out}
    if target_flags.dry_run:
        sizing = cast(study.SizingStudy, study.plan_sizing(*arguments, **options))
        return print_search_budget(list(sizing.searches.values()), as_json)

    def report(target: str, trial: Trial) -> None:
        print_trial(search.by, trial, target)

    measure_and_print(partial(study.size, *arguments, progress=report, **options), as_json=as_json)
