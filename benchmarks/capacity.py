"""How close find_capacity lands on queues whose capacity is known. About five minutes.

The searches run in virtual time, with Poisson arrivals, ten runs, and about 300 requests in a run near the
limit, as the default duration gives. The truth is from half a million requests through the same queue.
"""

import heapq
from functools import partial
from itertools import count
from random import Random
from statistics import fmean
from typing import NamedTuple

import anyio
import numpy as np
import trio
import trio.testing

import llmperf_sdk as lp
from llmperf_sdk.types import Capacity

SEEDS = 10
REQUESTS_IN_A_RUN = 300
TOKEN_SECONDS = 0.0001
LENGTHS = {
    "fixed": lambda random: 100,
    "exponential": lambda random: max(1, round(random.expovariate(1 / 100))),
    "lognormal": lambda random: max(1, round(random.lognormvariate(4.43, 0.6))),
}


class Case(NamedTuple):
    slots: int
    lengths: str
    statistic: str
    limit: float


CASES = [
    Case(1, "fixed", "p90", 0.03),
    Case(1, "exponential", "p90", 0.06),
    Case(2, "fixed", "p90", 0.02),
    Case(2, "lognormal", "p95", 0.04),
    Case(4, "exponential", "p50", 0.005),
    Case(4, "exponential", "p90", 0.015),
    Case(4, "lognormal", "mean", 0.005),
    Case(8, "lognormal", "p90", 0.003),
    Case(8, "fixed", "p95", 0.008),
    Case(16, "lognormal", "p90", 0.004),
]


class Lengths:
    generates_prompts = True

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.seed = kind, seed

    def requests(self, context: lp.Context):
        random = Random(self.seed)
        return (lp.Request(f"{self.seed} {n}", output_tokens=LENGTHS[self.kind](random)) for n in count())


class Queue:
    """Serves requests in order. The first token leaves as soon as a request has a slot."""

    def __init__(self, slots: int) -> None:
        self.slots = slots

    async def __aenter__(self) -> None:
        self.free = anyio.Semaphore(self.slots)

    async def __aexit__(self, *error: object) -> None:
        pass

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        async with self.free:
            reply.text("a")
            await anyio.sleep(request.output_tokens * TOKEN_SECONDS)
        reply.text("b")
        reply.finish("length", output_tokens=request.output_tokens)


def true_capacity(case: Case) -> float:
    random = Random(0)
    services = [LENGTHS[case.lengths](random) * TOKEN_SECONDS for _ in range(500_000)]
    arrivals = np.cumsum([random.expovariate(1) for _ in services])
    low, high = 0.0, case.slots / fmean(services)
    for _ in range(10):
        rate, free, waits = (low + high) / 2, [0.0] * case.slots, []
        for arrival, service in zip((arrivals / rate).tolist(), services, strict=True):
            waits.append(max(0.0, free[0] - arrival))
            heapq.heapreplace(free, arrival + waits[-1] + service)
        value = fmean(waits) if case.statistic == "mean" else np.percentile(waits, int(case.statistic[1:]))
        low, high = (rate, high) if value <= case.limit else (low, rate)
    return (low + high) / 2


def search(case: Case, seed: int, duration: float) -> Capacity:
    objectives = [f"ttft.{case.statistic} <= {case.limit}"]
    find = partial(
        lp.afind_capacity, Queue(case.slots), Lengths(case.lengths, seed), objectives, duration=duration
    )
    return trio.run(find, clock=trio.testing.MockClock(autojump_threshold=0))


def main() -> None:
    ratios, covered = [], 0
    for number, case in enumerate(CASES):
        truth = true_capacity(case)
        searches = [search(case, number * SEEDS + seed, REQUESTS_IN_A_RUN / truth) for seed in range(SEEDS)]
        found = [(found.capacity or 0) / truth for found in searches]
        covered += sum((s.interval[0] or 0) <= truth <= (s.interval[1] or np.inf) for s in searches)
        ratios += found
        print(f"{case}: {min(found):.0%} to {max(found):.0%} of {truth:.4g}/s", flush=True)
    within = sum(0.85 <= ratio <= 1.05 for ratio in ratios)
    print(f"{within} of {len(ratios)} gave 85% to 105% of the truth, and {fmean(ratios):.1%} on average")
    print(f"{covered} intervals held the truth")


if __name__ == "__main__":
    main()
