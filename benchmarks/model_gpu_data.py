"""Holds the batching model against published GPU measurements, with data held out.

    python benchmarks/model_gpu_data.py FOLDER

The folder has llm-inferno's two open-loop sweeps (sweep_*.csv), LLMServingSim's vLLM runs (requests_*.csv)
and Splitwise's static batches. None has each token's time, so costs are fitted here, and not by the probe.
"""

import csv
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from random import Random

import numpy as np

from llmperf_sdk._model.batching import Batcher, Job
from llmperf_sdk._model.costs import Limits, StepCosts
from llmperf_sdk._model.regression import fit_costs

GUESS = np.array([8e-3, 3e-5, 5e-8, 3e-5, 1e-9, 5e-4, 8e-3])
RUNS = {
    "rtx4090_llama31_8b": Limits(max_batch=256, step_tokens=2048, kv_tokens=41_408),
    "rtxpro6000_llama31_8b": Limits(max_batch=128, step_tokens=2048),
    "rtxpro6000_qwen3_32b_tp2": Limits(max_batch=128, step_tokens=2048),
}
SWEEP_LIMITS = Limits(step_tokens=8192)  # unpublished, so vLLM's default on large GPUs


def read(path):
    with path.open(encoding="utf-8") as file:
        return [
            {k: float(v) if v[:1].isdigit() else v for k, v in row.items()} for row in csv.DictReader(file)
        ]


def play(values, limits, requests, until=np.inf):
    """Return each finished request's number, queue time, ttft and latency."""
    step, per_stream, per_context, per_prefill, per_attended, mixed, overhead = values
    costs = StepCosts(
        overhead=overhead,
        decode=((1, step + per_stream), (2, step + 2 * per_stream)),
        per_context_token=per_context,
        per_prefill_token=per_prefill,
        per_attended_token=per_attended,
        prefill_step=step,
        mixed_step=mixed,
    )
    batcher, done = Batcher(costs, limits), []
    numbers = {Job(int(prompt), int(output), at): n for n, (at, prompt, output) in enumerate(requests)}
    batcher.waiting += numbers
    while batcher.next_start < until:
        end = batcher.begin_step().end
        for job in batcher.end_step():
            done.append((numbers[job], *(at - job.arrived for at in (job.began, job.spells[0].at, end))))
    return np.array(sorted(done)).T


def fitted(errors_of, values, rounds=7):
    """Gauss-Newton with damping, on the logarithms of the costs."""
    errors, damping = errors_of(values), 1e-3
    for _ in range(rounds):
        nudged = (errors_of(values * np.exp(0.1 * unit)) for unit in np.eye(len(values)))
        slopes = np.column_stack([(each - errors) / 0.1 for each in nudged])
        for _ in range(6):
            move = np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(values)), -slopes.T @ errors)
            after = errors_of(tried := values * np.exp(move.clip(-1, 1)))
            if after @ after < errors @ errors:
                values, errors, damping = tried, after, damping / 3
                break
            damping *= 10
    return values


def row_times(values, row, seconds):
    """Return the mean gap, weighted by tokens, and the median ttft, both in ms."""
    chance, rate = Random(0), row["offered_rate"]
    seconds = min(seconds, row["duration_s"], 4000 / rate)
    lengths = [(int(row[f"{name}_min"]), int(row[f"{name}_max"])) for name in ("prompt", "output")]
    requests = [
        (n / rate, *(chance.randint(*ends) for ends in lengths)) for n in range(int(seconds * rate) + 1)
    ]
    numbers, _, ttft, latency = play(values, SWEEP_LIMITS, requests, seconds)
    gaps = sum(requests[int(number)][2] - 1 for number in numbers)
    return np.array([(latency - ttft).sum() / gaps, np.median(ttft)]) * 1000


def baseline(train, rows):
    """itl = a / (1 - rate * (b1 p + b2 o + g o (p + o / 2))), by relative least squares."""

    def amounts(part):
        p, o, rate = (
            np.array([row[k] for row in part]) for k in ("prompt_nominal", "output_nominal", "offered_rate")
        )
        return np.column_stack([rate * p, rate * o, rate * o * (p + o / 2)])

    itl = np.array([row["itl_mean_ms"] for row in train])
    a, *b = np.linalg.lstsq(np.column_stack([1 / itl, amounts(train)]), np.ones(len(itl)), rcond=None)[0]
    return a / (1 - amounts(rows) @ b)


def spread(predicted, true):
    errors = abs(np.asarray(predicted) / true - 1)
    return f"{np.median(errors):.1%}, {np.quantile(errors, 0.9):.0%}"


def sweep(path):
    rows = [row for row in read(path) if row["order"] >= 2]
    is_fitted = [
        r["prompt_nominal"] in (64, 4096) and r["output_nominal"] in (64, 1024) and r["order"] <= 5
        for r in rows
    ]
    train = [row for row, kept in zip(rows, is_fitted, strict=True) if kept]
    true = np.array([[row["itl_mean_ms"], row["ttft_p50_ms"]] for row in train])
    weights = [1, 0.2]  # a first token's time has the network and the tokenizer in it too
    values = fitted(
        lambda v: (np.log([row_times(v, row, 120) for row in train] / true) * weights).ravel(), GUESS
    )
    print(f"{path.stem}: errors as median, p90. Costs {values}")
    for name, orders in (("moderate rates", range(2, 8)), ("two highest", (8, 9))):
        held = [r for r, kept in zip(rows, is_fitted, strict=True) if not kept and r["order"] in orders]
        itl, ttft = np.array([[row["itl_mean_ms"], row["ttft_p50_ms"]] for row in held]).T
        our_itl, our_ttft = np.array([row_times(values, row, np.inf) for row in held]).T
        print(
            f"  {len(held)} rows at {name}: gap {spread(our_itl, itl)} "
            f"(formula {spread(baseline(train, held), itl)}); "
            f"ttft {spread(our_ttft, ttft)}",
            flush=True,
        )


def run(path, limits):
    """Fit the first half of the requests, and judge the second."""
    rows = read(path)
    requests = [(row["queued_s"], row["prompt_tokens"], row["output_tokens"]) for row in rows]
    true = np.array(
        [[r[k] - r["queued_s"] for r in rows] for k in ("scheduled_s", "first_token_s", "last_token_s")]
    )
    half = len(rows) // 2

    def errors_of(values):
        times = play([*values, 0], limits, requests)[2:]
        return ((times - true[1:]) / true[2])[:, :half].ravel()

    times = play([*fitted(errors_of, GUESS[:-1] * 2, 12), 0], limits, requests)[1:]
    figures = [f"mean queue {times[0, half:].mean() / true[0, half:].mean() - 1:+.1%}"]
    for name, ours, theirs in zip(("ttft", "latency"), times[1:, half:], true[1:, half:], strict=True):
        figures += [
            f"{name} p{q} {np.percentile(ours, q) / np.percentile(theirs, q) - 1:+.1%}" for q in (50, 90)
        ]
    print(f"{path.stem}: {', '.join(figures)}", flush=True)


def static_batches(path):
    """Leave out each size of each set-up in turn, and predict its prefill and its step from the others."""

    def setup_of(row):
        return row["model"], row["hardware"], row["tensor_parallel"]

    found = defaultdict(list)
    for _, group in groupby(sorted(read(path), key=setup_of), setup_of):
        rows = list(group)
        p, n, o = (np.array([row[k] for row in rows]) for k in ("prompt_size", "batch_size", "token_size"))
        sizes = np.unique(np.column_stack([p, n, o]), axis=0, return_inverse=True)[1]
        forms = {"prompt_time": [n**0, n * p, n * p * p / 2], "token_time": [n**0, n, n * (p + o / 2)]}
        for name, columns in forms.items():
            amounts, times = np.column_stack(columns), np.array([row[name] for row in rows])
            for held in (sizes == size for size in set(sizes)):
                costs = fit_costs(amounts[~held], times[~held], times[~held])
                found[name].append(amounts[held][0] @ costs / np.median(times[held]))
    print(f"{path.stem}: " + "; ".join(f"{name} {spread(ratios, 1)}" for name, ratios in found.items()))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    static_batches(folder / "static_batches_splitwise.csv")
    for name, limits in RUNS.items():
        run(folder / f"requests_{name}.csv", limits)
    for path in sorted(folder.glob("sweep_*.csv")):
        sweep(path)
