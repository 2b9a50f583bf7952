"""Runs workers on the nodes of a Ray cluster: ``executor="ray"``, or ``"ray:ADDRESS"``."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_ray._executor import RayExecutor
from llmperf_sdk.types import Executor

__all__ = ["RayExecutor"]


@lp.hookimpl
def llmperf_executors() -> dict[str, Callable[..., Executor]]:
    return {"ray": RayExecutor}
