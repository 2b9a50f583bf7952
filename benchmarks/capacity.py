"""How close find_capacity lands to a fine scan of the simulated server. About two minutes."""

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

OBJECTIVES = ["ttft.p90 <= 100ms", "tpot.p90 <= 12ms"]
SECONDS = 4


def main() -> None:
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=128, output_tokens=16)
    with SimulatedServer() as server:
        backend = lp.get_backend("openai", url=server.url, model=server.model)
        found = lp.find_capacity(backend, workload, OBJECTIVES, arrivals="constant", duration=SECONDS)
        print(found)

        def meets(rate: float) -> bool:
            load = lp.Rate(rate, arrivals="constant")
            return lp.run(
                backend, workload, load, duration=SECONDS, objectives=OBJECTIVES
            ).summary.objectives_met

        # Steps of 1% on either side. A search further off would show at an end of the scan.
        rates = [found.capacity * 1.01**step for step in range(-10, 11)]
        met = [rate for rate in rates if meets(rate)]
    print(
        f"the scan met the objectives at {len(met)} of {len(rates)} rates, the highest being {max(met):.4g}"
    )
    print(f"the search is {found.capacity / max(met) - 1:+.1%} from it, after {len(found.trials) + 1} runs")


if __name__ == "__main__":
    main()
