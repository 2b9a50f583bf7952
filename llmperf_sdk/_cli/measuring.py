"""``llmperf run``."""

import math
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.constraint_flags import ConstraintFlags
from llmperf_sdk._cli.flags import given, prices_from, with_flag_groups
from llmperf_sdk._cli.load_flags import LoadFlags
from llmperf_sdk._cli.output import AsJson, Exit, exit_code, live_progress, print_json, print_result
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._engine import hosting
from llmperf_sdk._engine import run as engine
from llmperf_sdk._engine.options import Progress
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.amend import amend
from llmperf_sdk._plan.loads import Load
from llmperf_sdk._plan.schedule import stages_of
from llmperf_sdk._protocols import Backend, Workload
from llmperf_sdk._protocols.constraint import Constraint
from llmperf_sdk._studies.constraint_cost import constraint_cost

Objectives = Annotated[list[str] | None, typer.Option(help="Such as 'ttft.p99<=500ms'. Repeatable.")]
Price = Annotated[
    list[str] | None, typer.Option(help="input=X and output=X for a million tokens, or hour=X. Repeatable.")
]
Out = Annotated[Path | None, typer.Option(help="A new file, to which records are appended as they finish.")]


@with_flag_groups
def run(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    workload: WorkloadFlags,
    load: LoadFlags,
    constraint: ConstraintFlags,
    cost: Annotated[bool, typer.Option("--constraint-cost", help="Also run without the constraint.")] = False,
    token_detail: Annotated[bool, typer.Option("--token-detail", help="Keep ids and logprobs.")] = False,
    objective: Objectives = None,
    price: Price = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Measure a server.

    Exit codes: 0 all requests succeeded, 1 none did, 2 bad input, 3 only some did, 4 an objective was
    missed, 130 interrupted.
    """
    shape, rule = load.build(replay=bool(workload.trace)), constraint.build()  # before the tokenizer loads
    if cost and rule is None:
        raise ConfigError("--constraint-cost needs a constraint, such as --json-schema")
    target, source = backend.build(), workload.build(tokenizer)
    if settings := given(constraint=rule, token_detail=token_detail or None):
        source = amend(source, **settings)
    options = load.limits(source) | {"objectives": objective or (), "prices": prices_from(price), "out": out}
    if cost and rule:
        _measure_cost(target, source, shape, rule, as_json, **options)
    else:
        measure(target, source, shape, as_json, **options)


def measure(backend: Backend, workload: Workload, load: Load, as_json: bool, **options: Any) -> None:
    with _measuring(load, options, as_json) as progress:
        result = engine.run(backend, workload, load, progress=progress, **options)
    print_result(result, as_json)
    raise typer.Exit(exit_code(result))


def _measure_cost(
    backend: Backend, workload: Workload, load: Load, constraint: Constraint, as_json: bool, **options: Any
) -> None:
    with _measuring(load, options, as_json) as progress:
        cost = constraint_cost(backend, workload, load, constraint, progress=progress, **options)
    if as_json:
        uses = {"first_use_ttft": cost.first_use.ttft, "second_use_ttft": cost.second_use.ttft}
        ratios = {metric: cost.ratio(metric) for metric in ("ttft", "tpot", "latency")}
        print_json({**cost.constrained.to_dict(), "plain": cost.plain.to_dict(), "ratios": ratios, **uses})
    else:
        print(cost)
    raise typer.Exit(exit_code(cost.constrained) or exit_code(cost.plain))


@contextmanager
def _measuring(
    load: Load, options: Mapping[str, Any], as_json: bool
) -> Iterator[Callable[[Progress], None] | None]:
    tune_process()
    seconds = options.get("duration") or sum(stage.seconds for stage in stages_of(load))
    try:
        with live_progress(options.get("requests"), seconds if 0 < seconds < math.inf else None) as progress:
            yield progress
    except KeyboardInterrupt as interrupt:
        if (partial := getattr(interrupt, "result", None)) is not None:
            print_result(partial, as_json)
        raise typer.Exit(Exit.INTERRUPTED) from None


def tune_process() -> None:
    hosting.tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
