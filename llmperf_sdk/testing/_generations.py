"""Plays the model of a batching server token by token, and keeps each request's true time by cause."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import IO

import attrs

from llmperf_sdk._model.batching import Batcher, Job, Step
from llmperf_sdk._model.prefix_cache import BLOCK_TOKENS, PrefixCache, block_keys, usable_tokens

_CAUSES = ("queue", "prefill", "decode", "batching", "others_prefill", "paused")


@attrs.define(eq=False)
class Generation:
    id: str
    job: Job
    on_token: Callable[["Generation"], None]
    generated: int = 0
    latest_token_at: float = 0.0
    seconds: dict[str, float] = attrs.Factory(lambda: dict.fromkeys(_CAUSES, 0.0))

    @property
    def done(self) -> bool:
        return self.generated == self.job.output_tokens


class Generations:
    def __init__(self, batcher: Batcher, cache: PrefixCache, log: IO[str] | None) -> None:
        self.batcher, self.cache, self._log = batcher, cache, log
        self.totals = Counter[str]()
        """Tokens so far: "prompt", "cached" and "generated"."""
        self._by_job: dict[Job, Generation] = {}

    def submit(
        self,
        name: str,
        prompt: Sequence[int],
        output_tokens: int,
        arrived: float,
        salt: str,
        on_token: Callable[[Generation], None],
    ) -> Generation:
        def find_cached() -> int:
            hits = self.cache.admit(block_keys(tuple(prompt), BLOCK_TOKENS, salt))
            cached = usable_tokens(hits * BLOCK_TOKENS, len(prompt))
            self.totals.update(prompt=len(prompt), cached=cached)
            return cached

        self.batcher.waiting.append(job := Job(len(prompt), output_tokens, arrived, find_cached))
        self._by_job[job] = Generation(name, job, on_token)
        return self._by_job[job]

    def cancel(self, generation: Generation) -> None:
        self.batcher.cancel(generation.job)
        self._by_job.pop(generation.job, None)

    def end_step(self, step: Step) -> None:
        finished = self.batcher.end_step()
        for job in [*finished, *self.batcher.decoding]:
            generation = self._by_job[job]
            if (generated := self.batcher.generated(job)) > generation.generated:
                if self._log:
                    self._account(generation, step)
                generation.generated = generated
                self.totals["generated"] += 1
                if self._log and generation.done:  # before the client can learn that it has ended
                    print(json.dumps({"id": generation.id, **generation.seconds}), file=self._log, flush=True)
                generation.on_token(generation)
        for job in finished:
            del self._by_job[job]

    def _account(self, generation: Generation, step: Step) -> None:
        job, seconds = generation.job, generation.seconds
        gap, generation.latest_token_at = step.end - generation.latest_token_at, step.end
        if not generation.generated:
            began = job.began or step.start
            seconds.update(queue=began - job.arrived, prefill=step.end - began)
        elif job.spells[-1].at == step.end:
            seconds["paused"] += gap
        else:
            lone = self.batcher.costs.of_decoding(1, job.prompt_tokens + generation.generated) * step.noise
            seconds["decode"] += lone
            seconds["batching"] += step.decode_seconds - lone
            seconds["others_prefill"] += gap - step.decode_seconds
