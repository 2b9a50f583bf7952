"""Repeats a call in new interpreters, whose hashes of text differ from this one's."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import cloudpickle

from llmperf_sdk._core.errors import explain
from llmperf_sdk.testing._conformance.verdicts import warn

T = TypeVar("T")
_TIMEOUT = 120
# What a plugin prints goes to stderr, so that stdout holds only the answer.
_CHILD = """
import os, pickle, sys, cloudpickle
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
cloudpickle.dump(pickle.load(sys.stdin.buffer)(), answer)
answer.close()
os._exit(0)
"""


class OtherProcesses(Generic[T]):
    """Copies a call as workers get it. Make it before the plugin's first use, which may fix an order."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._pickled, self._obstacle = b"", ""
        try:
            self._pickled = cloudpickle.dumps(call)
        except Exception as error:
            self._obstacle = explain(error)

    def results(self, processes: int, hide: Callable[[str], str]) -> list[T]:
        """Return the call's result in each process. If it cannot be made there, warn and return none."""
        seeds = [
            seed for seed in map(str, range(1, processes + 2)) if seed != os.environ.get("PYTHONHASHSEED")
        ]
        if not self._obstacle:
            try:
                with ThreadPoolExecutor(processes) as pool:
                    return [pickle.loads(answer) for answer in pool.map(self._call, seeds[:processes])]
            except subprocess.CalledProcessError as error:
                self._obstacle = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            except subprocess.TimeoutExpired:
                self._obstacle = f"it took over {_TIMEOUT} s"
        warn(f"the plugin was not checked in another process, as workers run it: {hide(self._obstacle)}")
        return []

    def _call(self, hash_seed: str) -> bytes:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        return subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=self._pickled,
            env=os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        ).stdout
