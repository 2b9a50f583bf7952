"""Chooses the number of workers for ``workers="auto"``.

It goes by the load alone, before any traffic: a run that started over would send more than was asked for.
"""

import math
import os
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.schedule import ClosedStage, Stage

# What one process holds with room to spare; see docs/performance.md.
_STREAMS = 512
_TOKENS_PER_SECOND = 50_000
_TOKENS_THAT_A_REQUEST_COSTS = 16
_USUAL_OUTPUT_TOKENS = 256
_WATCH_SECONDS = 0.1


def with_chosen_workers(plan: RunPlan, backend: Backend, workload: Workload) -> RunPlan:
    """Return the plan with as many workers as its load may need and idle cores allow, and say so."""
    if plan.options["workers"] != "auto" or plan.options["executor"] is not None:
        return plan
    tokens = _output_tokens(workload)
    needed = max((math.ceil(_processes_for(stage, tokens, plan)) for stage in plan.stages), default=1)
    workers = min(needed, plan.most_workers or needed)
    if workers < 2 or (workers := min(workers, _idle_cores())) < 2 or not _can_travel(backend, workload):
        return plan
    message = f"one process may not hold this load, so {workers} workers share it; set workers to choose"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return evolve(plan, options=plan.options | {"workers": workers})


def _processes_for(stage: Stage, output_tokens: int, plan: RunPlan) -> float:
    if isinstance(stage, ClosedStage):
        return min(max(streams for _, streams in stage.levels), plan.limit or math.inf) / _STREAMS
    rate = min(max(stage.first_rate, stage.last_rate), plan.limit or math.inf)
    by_rate = rate * (output_tokens + _TOKENS_THAT_A_REQUEST_COSTS) / _TOKENS_PER_SECOND
    return min(by_rate, (stage.shape.max_concurrency or math.inf) / _STREAMS)


def _output_tokens(workload: Workload) -> int:
    with suppress(Exception):  # the run itself says what is wrong with a workload
        return int(describe(workload)["output_tokens"])
    return _USUAL_OUTPUT_TOKENS


def _can_travel(backend: Backend, workload: Workload) -> bool:
    from llmperf_sdk._workers.pickling import dumps

    try:
        dumps((backend, workload))
    except Exception:
        return False
    return True


def _idle_cores() -> int:
    """Return how many of the cores that this process may use are idle now."""
    if sys.platform != "linux":
        return (os.cpu_count() or 1) // 2
    try:
        before = _idle_seconds()
        time.sleep(_WATCH_SECONDS)
        return round(min((_idle_seconds() - before) / _WATCH_SECONDS, _container_limit()))
    except OSError:
        return 1


def _idle_seconds() -> float:
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in ours) / os.sysconf("SC_CLK_TCK")


def _container_limit() -> float:
    with suppress(OSError, ValueError):  # "max" is no limit
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return quota / period
    return math.inf
