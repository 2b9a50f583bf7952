"""The two ways in: ``arun`` on the caller's event loop, and ``run`` on one of its own."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike

from llmperf_sdk._engine.hosting import run_blocking
from llmperf_sdk._engine.options import Options, Progress
from llmperf_sdk._engine.recorder import Recorder
from llmperf_sdk._engine.session import Session
from llmperf_sdk._engine.workers.coordinator import Coordinator
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.loads import Load
from llmperf_sdk._protocols import Backend, Workload
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._results.prices import Prices
from llmperf_sdk._results.result import Result


async def arun(
    backend: Backend,
    workload: Workload,
    load: Load,
    *,
    requests: int | None = None,
    duration: float | None = None,
    warmup: int = 0,
    timeout: float = 600,
    retries: int = 0,
    objectives: Iterable[Objective | str] = (),
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], object] | None = None,
    workers: int = 1,
    executor: str | Executor | None = None,
) -> Result:
    """As ``run``, on the caller's event loop: asyncio or Trio.

    If it is cancelled, the cancellation's ``result`` attribute holds what was measured, or None.
    """
    options = Options(
        load,
        requests,
        duration,
        warmup,
        timeout,
        objectives,
        prices,
        out,
        progress,
        retries,
        workers,
        executor,
    )
    with _recording(backend, workload, options) as recorder:
        return await _measure(backend, workload, options, recorder)


def run(
    backend: Backend,
    workload: Workload,
    load: Load,
    *,
    requests: int | None = None,
    duration: float | None = None,
    warmup: int = 0,
    timeout: float = 600,
    retries: int = 0,
    objectives: Iterable[Objective | str] = (),
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], object] | None = None,
    workers: int = 1,
    executor: str | Executor | None = None,
) -> Result:
    """Measure a backend. It works in any thread and in a notebook, and returns even if every request fails.

    Args:
        requests: stop after this many measured requests.
        duration: stop sending after this many seconds, counted from the end of warm-up and ramp.
            With both, whichever comes first. Requests in flight then finish.
        warmup: requests to send first, on top of ``requests``. They are kept in ``warmup_records``.
        timeout: seconds for one request, connecting and retries included.
        retries: how many times to send a request again after a rate limit, a 5xx or a broken connection.
        objectives: limits to judge the run by, such as "ttft.p99 <= 500ms".
        prices: for a million tokens, {"input": ..., "output": ...}, or for the deployment, {"hour": ...}.
        out: a new file, to which records are appended as they finish.
        progress: called five times a second and at the end, from a helper thread.
        workers: split the load over this many processes. They get a pickled copy of backend and workload.
        executor: where those run, if not on this machine: "ray", or "ray:ADDRESS".

    On Ctrl-C, the KeyboardInterrupt's ``result`` attribute holds what was measured, or None.
    """
    options = Options(
        load,
        requests,
        duration,
        warmup,
        timeout,
        objectives,
        prices,
        out,
        progress,
        retries,
        workers,
        executor,
    )
    with _recording(backend, workload, options) as recorder:
        return run_blocking(lambda: _measure(backend, workload, options, recorder))


@contextmanager
def _recording(backend: Backend, workload: Workload, options: Options) -> Iterator[Recorder]:
    if faults := options.faults(backend, workload):
        raise ConfigError("; ".join(faults))
    recorder = Recorder(options)
    try:
        yield recorder
    except BaseException as error:
        if recorder.result is not None or not isinstance(error, Exception):
            error.result = recorder.result  # type: ignore[attr-defined]
        raise
    finally:
        recorder.close()


async def _measure(backend: Backend, workload: Workload, options: Options, recorder: Recorder) -> Result:
    seed = getattr(workload, "seed", None)
    seed = seed if isinstance(seed, int) else secrets.randbits(48)
    alone = options.workers == 1 and options.executor is None
    await (Session if alone else Coordinator)(backend, workload, options, seed, recorder).run()
    assert recorder.result is not None
    return recorder.result
