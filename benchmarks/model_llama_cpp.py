"""Holds probe, explain and predict against a real llama-server. It needs `make servers`, and an idle machine.

python benchmarks/model_llama_cpp.py [--seconds 120] [SLOTS:BATCH ...]
"""

import argparse
import sys
from pathlib import Path

from attrs import evolve

import llmperf_sdk as lp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/real"))
import servers

FIGURES = [(metric, statistic) for metric in ("latency", "tpot", "ttft") for statistic in ("p50", "p90")]
WORKLOADS = {"chat": ((40, 80), (16, 48)), "long prompts": ((150, 300), (8, 24))}


def errors(predicted, measured):
    ratios = (
        getattr(getattr(predicted.summary, m), s) / getattr(getattr(measured.summary, m), s)
        for m, s in FIGURES
    )
    return " ".join(f"{ratio - 1:+6.0%}" for ratio in ratios)


def without_server_times(result):
    def blind(records):
        return [evolve(record, server_prefill_time=None, server_decode_time=None) for record in records]

    return evolve(result, records=blind(result.records), warmup_records=blind(result.warmup_records))


def agreement(result):
    """The shares of queue and prefill by the client's times alone, each before that by the server's."""
    ours = lp.explain(without_server_times(result))
    records = [result.records[int(index)] for index in ours.indexes]
    latency, prefill = (sum(getattr(r, name) for r in records) for name in ("latency", "server_prefill_time"))
    queue = sum(record.ttft for record in records) - prefill
    shares = ours.shares
    return (
        f"queue {shares['queue']:.1%} / {queue / latency:.1%}, prefill {shares['prefill']:.1%} / "
        f"{prefill / latency:.1%}, unexplained {shares['unexplained']:.1%} "
        f"{[finding.code for finding in ours.findings][:1]}"
    )


def check(slots, batch, seconds, tokenizer):
    with servers.llama_cpp(slots=slots, more=f"-b {batch} -ub {batch}") as url:
        backend = lp.get_backend("openai", url=url, api="completions", cache=False)
        model = lp.probe(backend, tokenizer, max_seconds=seconds, context_tokens=1024)
        print(f"\n{slots} slots, a batch of {batch}\n{model}", flush=True)
        print(" " * 24 + " ".join(f"{metric[:3]}{statistic[1:]:>3}" for metric, statistic in FIGURES))
        for seed, (name, lengths) in enumerate(WORKLOADS.items()):
            prompts, outputs = (lp.Lengths.uniform(*ends) for ends in lengths)
            workload = lp.Synthetic(tokenizer, prompt_tokens=prompts, output_tokens=outputs, seed=seed)
            crowded = lp.run(backend, workload, lp.Concurrency(2 * slots), requests=8 * slots, warmup=1)
            print(f"{name}, twice the slots: {agreement(crowded)}", flush=True)
            workload.seed += 10
            load = lp.Rate(0.5 * crowded.summary.requests_per_second)
            measured, again = (lp.run(backend, workload, load, requests=24) for _ in range(2))
            print(f"{name}, half the load: {agreement(measured)}")
            print(f"{'  the same run again':24}{errors(again, measured)}")
            if model.costs:  # even one that would refuse, to show by how much it is off
                predicted = type(model)(evolve(model._traits, refusal=None)).predict(
                    workload, load, requests=24
                )
                print(f"{'  predicted':24}{errors(predicted, measured)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("setups", nargs="*", default=["2:64", "4:128", "8:256"])
    arguments = parser.parse_args()
    tokenizer = lp.get_tokenizer(servers.MODEL_ID)
    for setup in arguments.setups:
        check(*map(int, setup.split(":")), arguments.seconds, tokenizer)


if __name__ == "__main__":
    main()
