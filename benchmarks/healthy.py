"""Makes 50 varied healthy runs on the simulator, and counts their findings. About five minutes.

It also holds each closed loop's rate against Little's law: streams over the mean latency.
"""

from collections import Counter
from random import Random

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

RUNS = 50


def draw(random: Random) -> tuple[lp.Workload, lp.Concurrency | lp.Rate, dict[str, object]]:
    shape = random.choice(
        [{}, {}, {"prefix_tokens": 64}, {"turns": 2}, {"system": "Answer briefly and politely."}]
    )
    workload = lp.Synthetic(
        SimulatedTokenizer(),
        prompt_tokens=random.choice([128, 512, [128, 1024], lp.Lengths.uniform(128, 768)]),
        output_tokens=random.choice([1, 8, 32, 64, lp.Lengths.uniform(8, 64)]),
        seed=random.getrandbits(32),
        **shape,
    )
    if random.random() < 0.6:
        streams = random.choice([1, 2, 4, 8, 16, 32])
        limit = random.choice([{"requests": max(12, 8 * streams)}, {"duration": 5}])
        return workload, lp.Concurrency(streams), limit
    rate = random.choice([4, 8, 12])
    load = lp.Rate(rate, arrivals=random.choice(["poisson", "constant"]))
    return workload, load, random.choice([{"requests": 6 * rate}, {"duration": 6}])


def main() -> None:
    random, codes, errors = Random(0), Counter(), []
    with SimulatedServer() as server:
        backend = lp.get_backend("openai", url=server.url)
        for _ in range(RUNS):
            workload, load, limit = draw(random)
            result = lp.run(backend, workload, load, **limit)
            codes.update(finding.code for finding in result.findings)
            for finding in result.findings:
                if finding.code != "too_few_samples":
                    print(load, limit, result.settings.workload, finding, flush=True)
            summary = result.summary
            if isinstance(load, lp.Concurrency) and summary.latency.count:
                errors.append(summary.requests_per_second * summary.latency.mean / load.streams - 1)
    print(f"findings in {RUNS} runs: {dict(codes)}")
    print(f"{len(errors)} closed loops against Little's law: {min(errors):+.1%} to {max(errors):+.1%}")


if __name__ == "__main__":
    main()
