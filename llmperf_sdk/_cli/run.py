"""``llmperf run``."""

import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.constraint_flags import ConstraintFlags
from llmperf_sdk._cli.flags import given, with_flag_groups
from llmperf_sdk._cli.live import LiveView
from llmperf_sdk._cli.load_flags import LoadFlags
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.plan import LOAD_FLAGS, Plan, PlanFile, with_plan
from llmperf_sdk._cli.targets import TargetFlags, Targets
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._cli.workloads import target_and_workload
from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.errors import ConfigError, check_count
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._result import Result
from llmperf_sdk._run.functions import run as run_to_its_end
from llmperf_sdk._run.functions import start
from llmperf_sdk._run.job import result_or_interrupt
from llmperf_sdk._studies.defaults import warmed_up
from llmperf_sdk._workloads.amend import amend

Objectives = Annotated[
    list[str] | None,
    typer.Option(
        help="An objective (SLO) for latency, the error rate or a rate, such as 'ttft.p99<=500ms' for the "
        "time to first token, or 'requests_per_second>=5'. Repeatable."
    ),
]
Out = Annotated[
    Path | None, typer.Option(help="A new file for the result. Each request is appended as it finishes.")
]


@with_plan
@with_flag_groups
def run(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    target_flags: TargetFlags,
    workload: WorkloadFlags,
    load: LoadFlags,
    each_run: OptionFlags,
    constraint: ConstraintFlags,
    plan: PlanFile = None,
    constraint_cost: Annotated[
        bool,
        typer.Option("--constraint-cost", help="Also run without the constraint, to measure its overhead."),
    ] = False,
    token_detail: Annotated[
        bool, typer.Option("--token-detail", help="Keep the id and logprob of each token.")
    ] = False,
    objective: Objectives = None,
    repeats: Annotated[
        int,
        typer.Option(help="How many runs to make. With several, --out a.jsonl writes a-1.jsonl and so on."),
    ] = 1,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Measure a server's latency, time to first token and throughput under one load.

    --url is enough: what no flag says is asked of the server. In place of a plan, a saved result is run
    again against --url.

    Exit codes: 0 all requests succeeded, 1 none did, 2 bad input, 3 only some did, 4 an objective was
    missed, 5 the run cannot tell whether one was met, 130 interrupted.
    """
    shape, rule = _load_of(plan, load, workload), constraint.build()  # before the tokenizer loads
    check_count("repeats", repeats)
    if constraint_cost and (rule is None or repeats > 1):
        raise ConfigError("--constraint-cost needs a constraint, such as --json-schema, and takes no repeats")
    if repeats == 1 and not constraint_cost:
        check_free(out)  # before any look-up
    setup, source = target_and_workload(Targets(plan, backend, tokenizer, target_flags), workload)
    if settings := given(constraint=rule, token_detail=token_detail or None):
        source = amend(source, **settings)
    options = load.limits(source, shape, objective or ()) | each_run.with_plan(plan)
    options |= {"objectives": objective or (), "prices": setup.settings.get("prices"), "out": out}
    if target_flags.dry_run:
        from llmperf_sdk._cli.dry_run import print_run_budget

        return print_run_budget(setup.backend, source, shape, options, repeats, as_json)
    if constraint_cost and rule:
        _measure_cost(setup.backend, source, shape, rule, as_json, options)
    if repeats > 1:
        _measure_repeats(setup.backend, source, shape, repeats, as_json, options)
    source, options = warmed_up(source, shape, options)
    measure(setup.backend, source, shape, as_json, **options)


def _load_of(plan: Plan, flags: LoadFlags, workload: WorkloadFlags) -> Load:
    if plan.saved and not plan.typed & LOAD_FLAGS:
        from llmperf_sdk._rerun import load_of

        if stray := plan.typed & {"ramp", "arrivals", "cv", "max_concurrency"}:
            raise ConfigError(f"--{min(stray).replace('_', '-')} needs its load too, such as --rate")
        return load_of(plan.saved)
    tables = [table for name, table in plan.workloads.items() if workload.workload in (None, name)]
    return flags.build(replay=bool(workload.trace or (len(tables) == 1 and "trace" in tables[0])))


def measure(backend: Backend, workload: Workload, load: Load, as_json: bool, **options: Any) -> NoReturn:
    """Make a run under a live view, print its result, and exit."""

    def watch() -> Result:
        with LiveView(load, options) as view:
            if not view.is_shown:
                return run_to_its_end(backend, workload, load, **options)
            job = start(backend, workload, load, **options)
            with view.following(job):
                return result_or_interrupt(job)

    measure_and_print(watch, as_json=as_json)


def _measure_cost(
    backend: Backend, workload: Workload, load: Load, rule: Constraint, as_json: bool, options: dict[str, Any]
) -> NoReturn:
    from llmperf_sdk._studies.constraint_cost import ConstraintCost, constraint_cost

    def watch() -> ConstraintCost:
        with LiveView(load, options) as view:
            return constraint_cost(backend, workload, load, rule, progress=view.draw, **options)

    measure_and_print(watch, as_json=as_json)


def _measure_repeats(
    backend: Backend, workload: Workload, load: Load, repeats: int, as_json: bool, options: dict[str, Any]
) -> NoReturn:
    from llmperf_sdk._studies.repeats import repeat

    def report(number: int, result: Result) -> None:
        print(f"run {number} of {repeats}: {result.summary.succeeded} ok", file=sys.stderr, flush=True)

    measure_and_print(lambda: repeat(backend, workload, load, repeats, options, report), as_json=as_json)
