"""How often compare is wrong, in a seeded simulation, and how long it takes. About three minutes."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import llmperf_sdk as lp
from llmperf_sdk.readers import imported

REQUESTS, SIGMA = 400, 0.25
METRICS = ("latency.p50", "latency.mean", "latency.p90")
CASES = {
    "one system, independent": {},
    "one system, lag-one correlation 0.9": {"correlation": 0.9},
    "one system, 5 repeats that drift by 5%": {"repeats": 5, "drift": 0.05},
    "15% slower, independent": {"slowdown": 1.15},
}


def simulated_run(random: np.random.Generator, correlation: float, scale: float) -> lp.Result:
    noise = random.normal(size=REQUESTS)
    for n in range(1, REQUESTS):
        noise[n] = correlation * noise[n - 1] + np.sqrt(1 - correlation**2) * noise[n]
    latencies = (scale * np.exp(SIGMA * noise)).tolist()
    records = (lp.RequestRecord(index=n, status="ok", latency=value) for n, value in enumerate(latencies))
    return imported("simulation", records=records)


def verdicts(random, correlation=0.0, repeats=1, drift=0.0, slowdown=1.0) -> list[str]:
    sides = (
        [simulated_run(random, correlation, scale * np.exp(random.normal(0, drift))) for _ in range(repeats)]
        for scale in (1.0, slowdown)
    )
    comparison = lp.compare(*sides)
    return [comparison[metric].verdict for metric in METRICS]


def long_run(seed: int, path: Path) -> None:
    """100,000 requests of 128 tokens in and 64 out, with their text and every token's time."""
    random = np.random.default_rng(seed)
    same = {
        "status": "ok",
        "prompt": "word " * 128,
        "text": " the" * 64,
        "prompt_tokens": 128,
        "output_tokens": 64,
    }

    def record(index: int) -> lp.RequestRecord:
        times = (0.04 + np.cumsum(0.01 * random.lognormal(0, SIGMA, 64))).tolist()
        return lp.RequestRecord(
            index=index, sent_at=index / 400, ttft=times[0], chunk_times=times, chunk_chars=[4] * 64, **same
        )

    imported("simulation", records=map(record, range(100_000))).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"| Called different, of {trials} | {' | '.join(METRICS)} |\n|---|---|---|---|")
    for seed, (name, case) in enumerate(CASES.items() if trials else ()):
        random = np.random.default_rng(seed)
        found = np.array([verdicts(random, **case) for _ in range(trials)])
        shares = np.isin(found, ["worse"] if "slowdown" in case else ["better", "worse"]).mean(axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in "ab"]
        for seed, path in enumerate(paths):
            long_run(seed, path)
        began = time.perf_counter()
        runs = [lp.load_result(path) for path in paths]
        opened = time.perf_counter()
        lp.compare(*runs)
        print(
            f"100,000 a side: {opened - began:.2f} s to open, {time.perf_counter() - opened:.2f} s to compare"
        )


if __name__ == "__main__":
    main()
