"""Holds explain, probe and predict against the simulated server's own log and runs, with 3% noise on steps.

python benchmarks/model_simulator.py
"""

import json
import tempfile
import time
from pathlib import Path

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
FIGURES = [(metric, statistic) for metric in ("latency", "tpot", "ttft") for statistic in ("p50", "p90")]
SERVER = {"max_batch": 24, "step_tokens": 512, "kv_tokens": 20_000, "decode_per_context_token": 2e-7}
SITUATIONS = {
    "light load": ({}, (300, 50), lp.Rate(5), 40),
    "too few slots": ({"max_batch": 8}, (200, 50), lp.Concurrency(24), 120),
    "long prompts": ({"step_tokens": 512}, (3000, 40), lp.Concurrency(8), 48),
    "a full KV cache": ({"kv_tokens": 3000, "step_tokens": 512}, (100, 200), lp.Concurrency(20), 80),
}
WORKLOADS = {
    "chat": ((600, 120), {}),
    "long prompts": ((3000, 30), {}),
    "shared prefix": ((1200, 60), {"prefix_tokens": 500}),
    "conversations": ((300, 40), {"turns": 3, "turn_tokens": 60}),
}


def workload(prompts, outputs, seed=None, **options):
    prompts, outputs = (lp.Lengths.uniform(mean // 2, mean * 3 // 2) for mean in (prompts, outputs))
    return lp.Synthetic(TOKENIZER, prompt_tokens=prompts, output_tokens=outputs, seed=seed, **options)


def worst_share(explanation, result, truth):
    records = sorted((result.records[int(n)] for n in explanation.indexes), key=lambda record: record.latency)
    worst = []
    for shares, part in (
        (explanation.shares, records),
        (explanation.slowest, records[-len(records) // 10 :]),
    ):
        seconds = {cause: sum(truth[r.response_id].get(cause, 0) for r in part) for cause in shares}
        worst.append(max(abs(shares[cause] - seconds[cause] / sum(seconds.values())) for cause in shares))
    return f"off by at most {100 * worst[0]:.1f} points, and {100 * worst[1]:.1f} for the slowest tenth"


def explanations(folder):
    for name, (limits, lengths, load, requests) in SITUATIONS.items():
        with SimulatedServer(noise=0.03, log=(log := folder / name), **limits) as server:
            result = lp.run(
                lp.get_backend("openai", url=server.url), workload(*lengths), load, requests=requests
            )
        truth = {row["id"]: row for row in map(json.loads, log.read_text().splitlines())}
        print(f"{name}: {worst_share(lp.explain(result), result, truth)}", flush=True)


def predictions(backend, model):
    for seed, (name, (lengths, options)) in enumerate(WORKLOADS.items()):
        flat_out = model.predict(workload(*lengths, **options), lp.Concurrency(48), requests=2000)
        saturation = flat_out.summary.requests_per_second / options.get("turns", 1)
        for share in (0.5, 0.8):
            arguments = (
                workload(*lengths, seed=10 * seed + int(10 * share), **options),
                lp.Rate(share * saturation),
            )
            began, measured = time.perf_counter(), lp.run(backend, *arguments, duration=15)
            ended, predicted = time.perf_counter(), model.predict(*arguments, duration=15)
            speed = (ended - began) / (time.perf_counter() - ended)
            ratios = (
                getattr(getattr(predicted.summary, m), s) / getattr(getattr(measured.summary, m), s)
                for m, s in FIGURES
            )
            errors = ", ".join(
                f"{m} {s} {ratio - 1:+.1%}" for (m, s), ratio in zip(FIGURES, ratios, strict=True)
            )
            print(f"{name} at {share:.0%}: {errors}; {speed:.0f} times real time", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        explanations(Path(folder))
    with SimulatedServer(noise=0.03, **SERVER) as server:
        backend, began = lp.get_backend("openai", url=server.url), time.perf_counter()
        model = lp.probe(backend, TOKENIZER)
        print(f"{model}\nthe probe took {time.perf_counter() - began:.0f} s", flush=True)
        predictions(backend, model)
    large, began = (
        model.predict(workload(200, 200), lp.Concurrency(40), requests=100_000),
        time.perf_counter(),
    )
    lp.explain(large)
    print(f"100,000 requests of 200 tokens, explained and summarized in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
