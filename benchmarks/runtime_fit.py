"""How well runtime models predict: on published A100 times, and against the simulated server's known costs.

The CSV has the columns model, prompt_tokens, output_tokens and seconds, as logged in logs/a100 of
stanford-crfm/helm-efficiency (Narayanan et al., NeurIPS 2023).
"""

import argparse
import csv
from collections import defaultdict
from statistics import fmean

import llmperf_helm as helm
import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

METHODS = ("interpolated", "helm")
COSTS = {"overhead": 0.005, "prefill_per_token": 0.00004, "decode_per_token": 0.005}


def held_out(path: str) -> None:
    models = defaultdict(list)
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            seconds = float(row["seconds"]) * (3 if row["model"] == "mt_nlg" else 1)  # a third of it was run
            models[row["model"]].append((int(row["prompt_tokens"]), int(row["output_tokens"]), seconds))
    print(f"{'every second prompt size held out':<34}" + "".join(f"{method:>14}" for method in METHODS))
    errors = defaultdict(list)
    for name, rows in models.items():
        seen = sorted({p for p, _, _ in rows})[::2]
        for method in METHODS:
            model = lp.fit_runtime([row for row in rows if row[0] in seen], method=method)
            errors[method].append(
                fmean(abs(model.predict(p, o) / s - 1) for p, o, s in rows if p not in seen)
            )
        print(f"{name:<34}" + "".join(f"{errors[method][-1]:>14.2%}" for method in METHODS))
    print(f"{'mean relative error':<34}" + "".join(f"{fmean(errors[method]):>14.2%}" for method in METHODS))


def recovered(requests: int) -> None:
    with SimulatedServer(**COSTS) as server:
        backend = lp.get_backend("openai", url=server.url, model=server.model, api="completions")
        targets = {"simulated": lp.Target(backend, SimulatedTokenizer())}
        model = lp.fit_runtime(lp.sweep(targets, **{**helm.PRESET, "requests": requests}))
    found = {
        "overhead": model.prompt_costs[1] - model.per_prompt_token,
        "prefill_per_token": model.per_prompt_token,
        "decode_per_token": model.per_output_token,
    }
    print("\nthe simulated server's costs, in ms (target: within 5%)")
    for name, cost in COSTS.items():
        print(
            f"{name:<18} set {cost * 1e3:<5g} fitted {found[name] * 1e3:<8.4g} {found[name] / cost - 1:+.1%}"
        )
    print("The fitted overhead includes the time that the server and the loopback really take.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument(
        "--requests", type=int, default=10, help="in each cell of the simulated server's grid"
    )
    arguments = parser.parse_args()
    held_out(arguments.csv)
    recovered(arguments.requests)
