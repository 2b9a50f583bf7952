"""Continuous batching as arithmetic, with no clock and no I/O.

The model works in steps. A step prefills the jobs it admits, decodes for those already running, and ends
with one token for each. It starts when the last one was due to end, so a late timer delays no later token.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

import attrs

BLOCK_TOKENS = 16


@attrs.define
class PrefixCache:
    capacity_tokens: int
    _blocks: OrderedDict[int, None] = attrs.field(factory=OrderedDict, init=False)

    def admit(self, prompt: Sequence[int]) -> int:
        """Store a prompt's whole blocks, and return how many of its tokens were there already."""
        keys, key = [], 0
        for end in range(BLOCK_TOKENS, len(prompt) + 1, BLOCK_TOKENS):
            key = hash((key, *prompt[end - BLOCK_TOKENS : end]))
            keys.append(key)
        hits = next((index for index, key in enumerate(keys) if key not in self._blocks), len(keys))
        for key in reversed(keys):  # the tail goes first, since it is useless without its head
            self._blocks[key] = None
            self._blocks.move_to_end(key)
        while len(self._blocks) > self.capacity_tokens // BLOCK_TOKENS:
            self._blocks.popitem(last=False)
        # The last token is always computed: the first output comes from it.
        return min(hits, (len(prompt) - 1) // BLOCK_TOKENS) * BLOCK_TOKENS


@attrs.define(eq=False)
class Job:
    prompt: Sequence[int]
    output_tokens: int
    arrived: float
    on_token: Callable[["Job"], None]
    cached_tokens: int = 0
    generated: int = 0

    @property
    def done(self) -> bool:
        return self.generated == self.output_tokens


@attrs.define(kw_only=True)
class Batcher:
    overhead: float
    prefill_per_token: float
    decode_per_token: float
    batch_slowdown: float
    max_batch: int
    cache: PrefixCache
    waiting: deque[Job] = attrs.Factory(deque)
    running: list[Job] = attrs.Factory(list)
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    _step_end: float = 0.0

    def begin_step(self) -> float:
        """Admit the jobs that are ready and fit, and return the time at which the step ends."""
        start, cost = self._step_end, 0.0
        if self.running:
            cost = self.decode_per_token * (1 + self.batch_slowdown * (len(self.running) - 1))
        else:
            start = max(start, self.waiting[0].arrived + self.overhead)
        while self.waiting and len(self.running) < self.max_batch:
            if self.waiting[0].arrived + self.overhead > start:
                break
            job = self.waiting.popleft()
            job.cached_tokens = self.cache.admit(job.prompt)
            cost += self.prefill_per_token * (len(job.prompt) - job.cached_tokens)
            self.prompt_tokens += len(job.prompt)
            self.cached_tokens += job.cached_tokens
            self.running.append(job)
        self._step_end = start + cost
        return self._step_end

    def end_step(self) -> None:
        self.generated_tokens += len(self.running)
        for job in self.running:
            job.generated += 1
            job.on_token(job)
        self.running = [job for job in self.running if not job.done]

    def cancel(self, job: Job) -> None:
        for jobs in (self.running, self.waiting):
            if job in jobs:
                jobs.remove(job)
