"""The server's process. It takes its options as JSON, and answers on stdout with its port or a fault."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import threading
from random import Random
from typing import Any

from llmperf_sdk._core.errors import ConfigError, explain
from llmperf_sdk._model.batching import Batcher
from llmperf_sdk._model.costs import Limits, StepCosts
from llmperf_sdk._model.prefix_cache import PrefixCache
from llmperf_sdk.testing._api import Api
from llmperf_sdk.testing._generations import Generations
from llmperf_sdk.testing._serving import serve
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _allow_many_connections()
    parent, sys.stdout = sys.stdout, sys.stderr  # a tokenizer plugin may print
    try:
        listener, api = _prepare(**json.loads(sys.argv[1]))
    except Exception as error:
        print(json.dumps({"error": explain(error)}), file=parent, flush=True)
        return
    print(json.dumps({"port": listener.getsockname()[1]}), file=parent, flush=True)
    asyncio.run(serve(listener, api))


def _prepare(
    port: int,
    tokenizer: str | None,
    context_tokens: int,
    cache_tokens: int,
    adapters: list[str],
    log: str | None,
    **model: Any,
) -> tuple[socket.socket, Api]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"port {port}: {reason}; choose another, or 0 for any free one") from None
    file = None if log is None else open(log, "a", encoding="utf-8")  # noqa: SIM115
    generations = Generations(_batcher(**model), PrefixCache(cache_tokens), file)
    context_tokens = min(context_tokens, model["kv_tokens"] or context_tokens)
    if tokenizer in (None, SimulatedTokenizer.name):
        return listener, Api(generations, SimulatedTokenizer(), context_tokens, adapters)
    from llmperf_sdk._registry import get_tokenizer

    return listener, Api(generations, get_tokenizer(tokenizer), context_tokens, adapters)


def _batcher(
    overhead: float,
    prefill_per_token: float,
    decode_per_token: float,
    decode_per_context_token: float,
    batch_slowdown: float,
    noise: float,
    **limits: Any,
) -> Batcher:
    costs = StepCosts(
        overhead=overhead,
        decode=((1, decode_per_token), (2, decode_per_token * (1 + batch_slowdown))),
        per_context_token=decode_per_context_token,
        per_prefill_token=prefill_per_token,
    )
    chance = Random(0)
    return Batcher(costs, Limits(**limits), (lambda: max(0.0, chance.gauss(1, noise))) if noise else None)


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent writes nothing, so this returns when its end closes, however it died
    os._exit(0)


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # the most that macOS grants
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


if __name__ == "__main__":
    main()
