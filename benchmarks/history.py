"""How often history misplaces a change or raises a false alarm, and how soon its gate catches a creep.

A seeded simulation, in which a run's latency is its true level times lognormal noise. About two minutes.
"""

import argparse
from collections import Counter
from functools import cache

import numpy as np

import llmperf_sdk as lp
from llmperf_sdk.readers import imported

METRIC, RULE = "latency.p50", "latency.p50 > 10%"
RUNS, NOISE = 30, 0.03
GRID = 0.0005  # runs within 0.05% of each other share one result, which makes thousands of histories quick


@cache
def result_at(grid_point: int) -> lp.Result:
    latency = float(np.exp(grid_point * GRID))
    records = [lp.RequestRecord(index=n, status="ok", latency=latency) for n in range(10)]
    return imported("simulation", records=records)


def history_of(levels, random, noise=NOISE, tail=None):
    luck = random.standard_t(tail, len(levels)) if tail else random.normal(size=len(levels))
    logs = np.log(levels) + noise * luck
    return lp.history([result_at(round(log / GRID)) for log in logs], metrics=[METRIC])


def stepped(ratio, start, end=RUNS):
    levels = np.ones(RUNS)
    levels[start:end] = ratio
    return levels


def flat(random, runs=RUNS, outlier=1.0, **noise):
    levels = np.ones(runs)
    levels[random.integers(runs - 1)] = outlier
    past = history_of(levels, random, **noise)
    change, gate = bool(past.changes(METRIC)), past.gate(RULE).decision
    return {
        "a change": change,
        "worse": gate == "worse",
        "inconclusive": gate == "inconclusive",
        "any alarm": change or gate != "passed",
    }


def step(random, ratio=1.1, edge=5):
    start = random.integers(edge, RUNS - edge + 1)
    found = [change.index for change in history_of(stepped(ratio, start), random).changes(METRIC)]
    near = any(abs(index - start) <= 1 for index in found)
    return {"within one run": near, "and no other change": near and len(found) == 1, "exact": start in found}


def step_and_revert(random, ratio):
    found = [change.index for change in history_of(stepped(ratio, 10, 20), random).changes(METRIC)]
    return {"both within one run": len(found) == 2 and abs(found[0] - 10) <= 1 and abs(found[1] - 20) <= 1}


def gate_after_step(random, ratio, runs_ago):
    decision = history_of(stepped(ratio, RUNS - runs_ago), random).gate(RULE).decision
    return {"worse": decision == "worse", "inconclusive": decision == "inconclusive"}


def first_failing_commit(random, flat_runs, noise):
    """Return the first of twenty commits, each 1.5% slower, that the gate fails. The 7th is over 10%."""
    past = history_of([*[1.0] * flat_runs, *1.015 ** np.arange(1, 21)], random, noise)
    return next((n for n in range(1, 21) if past[: flat_runs + n].gate(RULE).decision == "worse"), np.inf)


CASES = {
    "flat, 30 runs": (flat, {}),
    "flat, 10 runs": (flat, {"runs": 10}),
    "flat, 5 runs": (flat, {"runs": 5}),
    "flat, 100 runs": (flat, {"runs": 100}),
    "flat, one earlier run 50% slower": (flat, {"outlier": 1.5}),
    "flat, heavy tails (t with 3 degrees, scale 2%)": (flat, {"noise": 0.02, "tail": 3}),
    "flat, noise 0.2%": (flat, {"noise": 0.002}),
    "10% step, 5 runs or more from each end": (step, {}),
    "10% step, 2 runs or more from each end": (step, {"edge": 2}),
    "5% step": (step, {"ratio": 1.05}),
    "20% step": (step, {"ratio": 1.2}),
    "10% step, reverted 10 runs later": (step_and_revert, {"ratio": 1.1}),
    "20% step, reverted 10 runs later": (step_and_revert, {"ratio": 1.2}),
    "gate, 20% step in the newest run": (gate_after_step, {"ratio": 1.2, "runs_ago": 1}),
    "gate, 15% step in the last 10 runs": (gate_after_step, {"ratio": 1.15, "runs_ago": 10}),
    "gate, 5% step in the last 10 runs": (gate_after_step, {"ratio": 1.05, "runs_ago": 10}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"| History | Of {trials} |\n|---|---|")
    for seed, (name, (trial, options)) in enumerate(CASES.items()):
        random, counts = np.random.default_rng(seed), Counter()
        for _ in range(trials):
            counts.update({outcome: int(happened) for outcome, happened in trial(random, **options).items()})
        shares = ", ".join(f"{outcome} {count / trials:.1%}" for outcome, count in counts.items())
        print(f"| {name} | {shares} |", flush=True)
    print("\n| Creep after | Noise | First failing commit: 5th percentile, median, 95th |\n|---|---|---|")
    for flat_runs in (1, 10):
        for noise in (0.0, 0.01, NOISE):
            random = np.random.default_rng(flat_runs)
            firsts = [first_failing_commit(random, flat_runs, noise) for _ in range(max(1, trials // 5))]
            points = np.percentile(firsts, [5, 50, 95], method="nearest")
            print(f"| {flat_runs} flat | {noise:.0%} | {', '.join(f'{n:g}' for n in points)} |", flush=True)


if __name__ == "__main__":
    main()
