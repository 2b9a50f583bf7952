"""``llmperf sweep``."""

import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import attrs

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.capacity import Folder
from llmperf_sdk._cli.dry_run import print_sweep_budget
from llmperf_sdk._cli.flags import given, numbers, panel, with_flag_groups
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.plan import PlanFile, with_plan
from llmperf_sdk._cli.run import Objectives
from llmperf_sdk._cli.targets import TargetFlags, Targets
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._cli.workloads import named_workloads
from llmperf_sdk._core.errors import ConfigError, build
from llmperf_sdk._core.loads import Concurrency, Rate, Replay
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._render.text import printable
from llmperf_sdk._studies import sweep as study
from llmperf_sdk._studies.cells import Cell, title_of

flag = panel("Grid")


@attrs.frozen
class GridFlags:
    concurrency: Annotated[
        str | None,
        flag(
            "Numbers of requests in flight, such as 1,4,16. auto doubles the number until throughput "
            "stops growing.",
            show_default="1",
        ),
    ] = None
    rate: Annotated[str | None, flag("Rates in requests per second, such as 1,2,4.")] = None
    speed: Annotated[str | None, flag("Speeds at which to replay a trace, such as 1,2,4.")] = None
    arrivals: Annotated[str | None, flag("How requests are spaced with --rate: poisson or constant.")] = None
    repeats: Annotated[
        int | None, flag("How many times to run each cell (a combination of model, lengths and load).")
    ] = None
    requests: Annotated[
        int | None,
        flag(
            "Requests to send in each cell.", show_default="10, or more as the load and the objectives need"
        ),
    ] = None
    duration: Annotated[float | None, flag("Seconds of sending in each cell.")] = None

    def options(self) -> dict[str, Any]:
        limits = given(repeats=self.repeats, requests=self.requests, duration=self.duration)
        if self.arrivals and not self.rate:
            raise ConfigError("arrivals goes with rate; give a rate, or leave arrivals out")
        if self.concurrency == "auto" and not (self.rate or self.speed):
            return limits | {"loads": "auto"}
        streams, rates, speeds = (
            [] if (text := getattr(self, name)) is None else numbers(f"--{name}", text)
            for name in ("concurrency", "rate", "speed")
        )
        loads = [
            *(build("concurrency", Concurrency, number) for number in streams),
            *(build("rate", Rate, rate, **given(arrivals=self.arrivals)) for rate in rates),
            *map(Replay, speeds),
        ]
        return limits | given(loads=loads or None)


def _work_options(flags: WorkloadFlags, tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the lengths to cross, or else the workloads that the flags describe."""
    texts = given(prompt_tokens=flags.prompt_tokens, output_tokens=flags.output_tokens)
    source = flags.dataset or flags.trace or flags.mix or flags.workload
    if source or any(":" in text for text in texts.values()):
        name = Path(source).stem if source else "generated"
        return given(seed=flags.seed, workloads={name: flags.build_with(tokenizer)})
    lengths = {name: numbers(f"--{name.replace('_', '-')}", text) for name, text in texts.items()}
    if not flags.model_mix and flags.options().keys() <= {"prompt_tokens", "output_tokens", "count", "text"}:
        return flags.options() | lengths | given(seed=flags.seed)
    workloads = {
        f"{p} in, {o} out": attrs.evolve(flags, prompt_tokens=str(p), output_tokens=str(o)).build_with(
            tokenizer
        )
        for p, o in product(lengths.get("prompt_tokens", [512]), lengths.get("output_tokens", [64]))
    }
    return given(seed=flags.seed, workloads=workloads)


@with_plan
@with_flag_groups
def sweep(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    target_flags: TargetFlags,
    workload: WorkloadFlags,
    grid: GridFlags,
    each_run: OptionFlags,
    plan: PlanFile = None,
    objective: Objectives = None,
    out: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Measure latency and throughput for every combination of models, lengths or workloads, and loads.

    Lengths with commas between them, such as --prompt-tokens 128,512, each get cells of their own.

    Exit codes: 0 all requests sent succeeded, 1 none did, 2 bad input, 3 only some did, 4 a cell missed an
    objective, 5 a cell cannot tell whether it met one, 130 interrupted.
    """
    options = grid.options() | each_run.with_plan(plan) | given(objectives=objective or None, out=out)
    if "temperature" not in plan.typed:  # a plan's is the sweep's own, whatever the backends are
        options["temperature"], backend = backend.temperature, attrs.evolve(backend, temperature=None)
    targets = Targets(plan, backend, tokenizer, target_flags).all()
    first = next(iter(targets.values())).tokenizer
    if named := named_workloads(plan, workload, first):
        options |= given(workloads=named, seed=workload.seed)
    else:
        options |= _work_options(workload, first)
    run = partial(build, "sweep", study.sweep, targets, **options)
    if target_flags.dry_run:
        return print_sweep_budget(run(dry_run=True), as_json)
    measure_and_print(partial(run, progress=_Progress()), as_json=as_json)


class _Progress:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._done = 0

    def __call__(self, cell: Cell, left: int) -> None:
        self._done += 1
        minutes, seconds = divmod(round((time.monotonic() - self._began) / self._done * left), 60)
        how = cell.error or f"{cell.result and cell.result.summary.succeeded} ok"
        line = (
            f"[{self._done}/{self._done + left}, about {minutes}:{seconds:02} left] {title_of(cell)}: {how}"
        )
        print(printable(line), file=sys.stderr, flush=True)
