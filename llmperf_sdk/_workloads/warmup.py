"""Puts warm-up requests in front of a workload that has none to spare."""

from collections.abc import Iterator
from itertools import chain, cycle, islice
from random import Random
from typing import Any

from attrs import evolve

from llmperf_sdk._core.protocols import Context, Workload
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.marks import marked
from llmperf_sdk._workloads.amend import Wrapped


class WithWarmup(Wrapped):
    """Opens with altered copies of the first requests, which leave nothing in the cache for the real ones.

    A workload that is not marked as finite gets them only if it ends within twice the warm-up.
    """

    def __init__(self, workload: Workload, warmup: int) -> None:
        super().__init__(workload)
        self._warmup = warmup

    def requests(self, context: Context) -> Iterator[Request]:
        rest = iter(self.inner.requests(context))
        first = list(islice(rest, 2 * self._warmup))
        if len(first) == 2 * self._warmup and not self.finite:
            return chain(first, rest)
        random = Random(f"{context.seed} warm-up")
        return chain(
            (_altered(request, random) for request in islice(cycle(first), self._warmup)), first, rest
        )


def _altered(request: Request, random: Random) -> Request:
    if not isinstance(request, Request):  # the engine refuses it, and says why
        return request
    prompt, messages, mark = request.prompt, request.messages, f"{random.randrange(10**6)} "
    if isinstance(prompt, str):
        prompt = mark + prompt
    elif prompt:
        prompt = random.sample(list(prompt), len(prompt))
    elif messages:
        first = next((n for n, message in enumerate(messages) if message["role"] == "user"), 0)
        messages = marked(messages, mark, first)
    unset: dict[str, Any] = dict.fromkeys(("prompt_tokens", "intended_cached_tokens", "at"))
    documents = [mark + document for document in request.documents] or ()
    return evolve(
        request,
        prompt=prompt,
        messages=messages,
        documents=documents,
        follow_ups=(),
        is_repeat=False,
        **unset,
    )
