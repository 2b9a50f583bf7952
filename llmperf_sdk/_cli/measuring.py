"""``llmperf run``."""

import gc
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.load_flags import LoadFlags
from llmperf_sdk._cli.output import AsJson, Exit, exit_code, live_progress, print_result
from llmperf_sdk._cli.workload_flags import WorkloadFlags
from llmperf_sdk._engine import run as engine
from llmperf_sdk._plan.recorded import Trace
from llmperf_sdk._plan.schedule import stages_of
from llmperf_sdk._protocols import Backend, Workload

Out = Annotated[Path | None, typer.Option(help="A new file, to which records are appended as they finish.")]
DEFAULT_REQUESTS = 100


@with_flag_groups
def run(
    backend: BackendFlags,
    workload: WorkloadFlags,
    load: LoadFlags,
    objective: Annotated[
        list[str] | None, typer.Option(help="For goodput: 'ttft<=500ms'. Repeatable.")
    ] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Measure a server.

    Exit codes: 0 all requests succeeded, 1 none did, 2 bad input, 3 only some did, 130 interrupted.
    """
    load.build(replay=bool(workload.trace))  # a wrong flag should not wait for the tokenizer to load
    measure(backend.build(), workload.build(), load, as_json, objectives=objective or (), out=out)


def measure(backend: Backend, workload: Workload, load: LoadFlags, as_json: bool, **options: Any) -> None:
    shape, requests = load.build(replay=isinstance(workload, Trace)), load.requests
    seconds = load.duration or (sum(stage.seconds for stage in stages_of(shape)) if load.stage else None)
    if requests is None and seconds is None and not getattr(workload, "finite", False):
        requests = DEFAULT_REQUESTS
    options |= {
        "requests": requests,
        "duration": load.duration,
        "warmup": load.warmup,
        "timeout": load.timeout,
    }
    _tune_process()
    try:
        with live_progress(requests, seconds) as progress:
            result = engine.run(backend, workload, shape, progress=progress, **options)
    except KeyboardInterrupt as interrupt:
        if (partial := getattr(interrupt, "result", None)) is not None:
            print_result(partial, as_json)
        raise typer.Exit(Exit.INTERRUPTED) from None
    print_result(result, as_json)
    raise typer.Exit(exit_code(result))


def _tune_process() -> None:
    gc.freeze()  # a full collection over transformers' objects stalls the loop for tens of milliseconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
