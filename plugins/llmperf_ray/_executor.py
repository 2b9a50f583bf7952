"""Checks the options, and picks the connection: the caller's own, or one in a child process."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec

import cloudpickle

import llmperf_sdk as lp
from llmperf_ray import _actors, _relay
from llmperf_sdk.types import Link


class RayExecutor:
    """Runs each worker in a Ray actor, spread over the nodes of a cluster that is already running.

    Args:
        address: the head node's HOST:PORT. "auto" means the connection that ``ray.init`` has made in this
            process, else RAY_ADDRESS, else the cluster that this machine is a node of.
        cpus: how many of Ray's CPUs each worker reserves.
        resources: custom resources that each worker needs, which keeps it to the nodes that have them.
        timeout: seconds to wait for the cluster, and then again for room in it.
    """

    def __init__(
        self,
        address: str = "auto",
        *,
        cpus: float = 1,
        resources: Mapping[str, float] | None = None,
        timeout: float = 60,
    ) -> None:
        if not isinstance(address, str) or not address:
            raise lp.ConfigError(f'a Ray address is HOST:PORT or "auto", not {address!r}')
        if not isinstance(resources, Mapping | None):
            raise lp.ConfigError('resources must map names to amounts, like {"loadgen": 1}')
        for name, value in [("cpus", cpus), ("timeout", timeout), *(resources or {}).items()]:
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise lp.ConfigError(f"{name} must be a number above 0, not {value!r}")
        self._address = address
        self._cpus, self._resources, self._timeout = cpus, dict(resources or {}), timeout

    def start(self, workers: int, main: Callable[[Link], None]) -> AbstractContextManager[Sequence[Link]]:
        """Start the workers, and return a context manager that gives a link to each.

        It does not wait for them, so that Ctrl-C works at once. The links raise any error in starting.
        """
        spec = _actors.ActorSpec(workers, cloudpickle.dumps(main), self._cpus, self._resources, self._timeout)
        if self._is_connected():
            return _actors.start(spec)
        address = self._address
        if address == "auto":
            address = os.environ.get("RAY_ADDRESS") or address
        if address == "local":
            raise lp.ConfigError(
                'the Ray address "local" would start a cluster; start one first, with ray start or ray.init'
            )
        if find_spec("ray") is None:
            raise lp.ConfigError("running on Ray needs ray: install llmperf_sdk with its extra, [ray]")
        if sys.platform == "win32":
            raise lp.ConfigError('on Windows, call ray.init first, and pass executor="ray"')
        return _relay.start(address, spec)

    def _is_connected(self) -> bool:
        ray = sys.modules.get("ray")
        if ray is None or not ray.is_initialized():
            return False
        return self._address == "auto" or self._address == ray.get_runtime_context().gcs_address
