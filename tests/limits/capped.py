"""Runs code in a process that has little memory and processor time, so a missing limit kills only that."""

import json
import os
import subprocess
import sys

import pytest

needs_caps = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

_PROGRAM = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({mebibytes} * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import llmperf_helm as helm
import llmperf_sdk as lp
{setup}
for expression in json.load(sys.stdin):
    try:
        outcome = str(eval(expression))
    except BaseException as error:
        outcome = ("refused" if isinstance(error, lp.LLMPerfError) else repr(type(error))) + f": {{error}}"
    print(json.dumps(outcome[:1000]), flush=True)
"""


def outcomes(expressions, setup, *, mebibytes, cwd=None):
    """For each expression, its value as text, or "refused: " and the message. One process serves all."""
    # Every thread reserves address space: a stack, and an arena of malloc's.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", _PROGRAM.format(mebibytes=mebibytes, setup=setup)]
    done = subprocess.run(
        command, input=json.dumps(expressions), capture_output=True, text=True, cwd=cwd, env=environment
    )
    found = list(map(json.loads, done.stdout.splitlines()))
    return found + [f"died with {done.returncode}: {done.stderr[-500:]}"] * (len(expressions) - len(found))
