"""Starts the simulated server in its own process, where it cannot share a GIL with the client."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, ClassVar, Self

import attrs

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_amount, check_count
from llmperf_sdk.testing._api import MODEL


@attrs.frozen
class _Child:
    process: subprocess.Popen[bytes]
    log: IO[bytes]
    cleanup: contextlib.ExitStack
    port: int


@attrs.define(kw_only=True, eq=False)
class SimulatedServer:
    """An OpenAI-compatible server on 127.0.0.1 that models continuous batching. Use it in a ``with`` block.

    Alone, a request of ``p`` uncached prompt tokens and ``o`` output tokens takes
    ``overhead + prefill_per_token * p + decode_per_token * (o - 1)`` seconds.

    Args:
        port: The port to listen on; 0 takes any free one.
        tokenizer: A spec for ``get_tokenizer``. The default is ``SimulatedTokenizer``.
        overhead: Seconds from a request's arrival until it can join the batch.
        prefill_per_token: Seconds for each prompt token that is not cached. The whole batch waits for it.
        decode_per_token: Seconds for a decode step with one request in the batch.
        batch_slowdown: The fraction of ``decode_per_token`` that each further request adds to a step.
        max_batch: The most requests that run at once. The rest queue in order of arrival.
        step_tokens: The token budget of a step. Each stream takes one, and prompts are cut to fit the rest.
        kv_tokens: The KV cache's capacity. When it is full, the newest request is preempted.
        decode_per_context_token: Seconds that each token in the streams' contexts adds to a step.
        noise: The standard deviation of a step's time, as a share of it.
        log: A file to add a JSON line to for each finished request: its ``id`` and its seconds by cause.
        context_tokens: The most tokens in one request, prompt and output together.
        cache_tokens: The prefix cache's capacity; 0 turns it off.
        adapters: More model names that it serves, as LoRA adapters are. They share no cache.
    """

    model: ClassVar[str] = MODEL

    port: int = 0
    tokenizer: str | None = None
    overhead: float = 0.005
    prefill_per_token: float = 0.00004
    decode_per_token: float = 0.005
    batch_slowdown: float = 0.05
    max_batch: int = 32
    step_tokens: int | None = None
    kv_tokens: int | None = None
    decode_per_context_token: float = 0.0
    noise: float = 0.0
    log: str | os.PathLike[str] | None = None
    context_tokens: int = 262_144
    cache_tokens: int = 5_000_000
    adapters: Sequence[str] = ()
    _child: _Child | None = attrs.field(default=None, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        costs = ("overhead", "prefill_per_token", "decode_per_token", "decode_per_context_token")
        for name in (*costs, "batch_slowdown", "noise"):
            check_amount(name, getattr(self, name), zero=True, maximum=1e6)
        for name in ("step_tokens", "kv_tokens"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 2)
        if not isinstance(self.log, str | os.PathLike | None):
            raise ConfigError("log must be a path")
        for name, minimum in {"port": 0, "max_batch": 1, "context_tokens": 2, "cache_tokens": 0}.items():
            check_count(name, getattr(self, name), minimum)
        if not isinstance(self.adapters, list | tuple) or not all(isinstance(n, str) for n in self.adapters):
            raise ConfigError("adapters must be a list of names")
        if self.port > 65535:
            raise ConfigError(f"port must be at most 65535, not {self.port}")
        if not isinstance(self.tokenizer, str | None):
            raise ConfigError("tokenizer must be a name or a path: the server loads it in another process")

    @property
    def url(self) -> str:
        """The base URL, ending in ``/v1``."""
        return f"http://127.0.0.1:{self._running().port}/v1"

    def wait(self) -> None:
        """Block until interrupted, or until another thread leaves the ``with`` block."""
        child = self._running()
        child.process.wait()
        if self._child is child:
            raise _ended(child.process, child.log)

    def __enter__(self) -> Self:
        if self._child:
            raise LLMPerfError("this simulated server is already running")
        options = attrs.asdict(self, filter=lambda field, _: field.init)
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(_log_file())
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "llmperf_sdk.testing._child",
                    json.dumps(options, default=os.fspath),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # The child finds the same SDK and plugins, also where they are not installed.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                # Ctrl-C is for the parent, which may still want to drain its requests.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise _ended(process, log)
            answer = json.loads(line)
            if "error" in answer:
                raise ConfigError(f"the simulated server cannot start: {answer['error']}")
            self._child = _Child(process, log, stack.pop_all(), answer["port"])
        return self

    def __exit__(self, *exc_info: object) -> None:
        child, self._child = self._child, None
        if child:
            child.cleanup.close()

    def _running(self) -> _Child:
        if not self._child:
            raise LLMPerfError("the simulated server is not running: use `with SimulatedServer() as server:`")
        return self._child


def _log_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile()
    except OSError:  # the disk is full, and the server can do without a log
        return open(os.devnull, "r+b")


def _ended(process: subprocess.Popen[bytes], log: IO[bytes]) -> LLMPerfError:
    status = process.wait()
    log.seek(0)
    output = log.read()[-2000:].decode(errors="replace")
    return LLMPerfError(f"the simulated server ended with status {status}\n{output}".strip())
