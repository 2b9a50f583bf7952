"""The thread that generates, for one request at a time in the order of arrival."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter
from typing import Any

import anyio
import anyio.lowlevel

import llmperf_sdk as lp
from llmperf_transformers._model import Model, Step


class Worker:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llmperf-transformers")
        # anyio's own calls from a thread wait for the loop, which would then pace the model.
        loop: Any = anyio.lowlevel.current_token().native_token
        self._post: Callable[..., object] = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    async def close(self) -> None:
        """Stop the thread, after waiting for the forward pass under way, which nothing can interrupt."""
        idle = self._thread.submit(int)
        self._thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            while not idle.done():
                await anyio.sleep(0.001)
        self._thread.shutdown()

    async def serve(self, request: lp.Request, prompt: list[int], limit: int, reply: lp.Reply) -> None:
        sender, receiver = anyio.create_memory_object_stream[Step | str](math.inf)
        abandoned = threading.Event()
        times = [perf_counter()]  # arrival, start, and then each token

        def deliver(item: Step | str) -> None:
            with suppress(anyio.ClosedResourceError):
                sender.send_nowait(item)

        def emit(step: Step) -> bool:
            times.append(perf_counter())
            self._post(deliver, step)
            return not abandoned.is_set()

        def work() -> None:
            try:
                with self._model.lock:
                    times.append(perf_counter())
                    if not abandoned.is_set():
                        self._model.generate(request, prompt, limit, emit)
            except Exception as error:
                self._post(deliver, f"the model raised {type(error).__name__}: {error}")
            finally:
                self._post(sender.close)

        with sender, receiver:
            try:
                self._thread.submit(work)
                count = 0
                async for item in receiver:
                    if isinstance(item, str):
                        return reply.fail(item)
                    count += 1
                    _report(item, count, reply)
                    if item.finish_reason:
                        return _finish(item.finish_reason, len(prompt), times, reply)
            finally:
                abandoned.set()


def _report(step: Step, count: int, reply: lp.Reply) -> None:
    if step.text or step.finish_reason != "stop":  # the engine allows for an end token itself
        reply.text(step.text)
    reply.usage(output_tokens=count)  # tells how many tokens each chunk held
    if token := step.detail:
        reply.token(id=token.id, text=token.text, logprob=token.logprob, special=token.special)


def _finish(reason: str, prompt_tokens: int, times: list[float], reply: lp.Reply) -> None:
    arrived, started, *tokens = times
    reply.timings(
        queue=started - arrived,
        prefill=tokens[0] - started,
        decode=tokens[-1] - tokens[0],
        total=tokens[-1] - arrived,
    )
    reply.finish(reason, prompt_tokens=prompt_tokens, output_tokens=len(tokens))
