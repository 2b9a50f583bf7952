"""A million 64-token requests with 5% injected faults: accounting, descriptors and memory. Linux only."""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from metronome import metronome

import llmperf_sdk as lp

KINDS = {
    "500": "http",
    "429": "http",
    "reset": "truncated",
    "cut": "truncated",
    "error": "server",
    "stall": "timeout",
}


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    requests = parser.parse_args().requests
    tenths = {}

    def watch(progress: lp.Progress) -> None:
        tenth = 10 * (progress.succeeded + progress.failed) // requests
        if tenth not in tenths:
            tenths[tenth] = len(os.listdir("/proc/self/fd")), resident_megabytes()
            print(f"{tenth * 10:3}%: {tenths[tenth][0]} descriptors, {tenths[tenth][1]:.0f} MB", flush=True)

    tokenizer = lp.get_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    workload = lp.Synthetic(tokenizer, prompt_tokens=128, output_tokens=64)
    began = time.perf_counter()
    with metronome(0, 0, faults=0.05, keep_truth=False) as server, tempfile.TemporaryDirectory() as folder:
        backend = lp.get_backend("openai", url=server.url, model="metronome", server=None)
        options = {"requests": requests, "timeout": 2, "out": Path(folder, "run.jsonl"), "progress": watch}
        result = lp.run(backend, workload, lp.Concurrency(256, ramp=0), **options)
    print(result)
    expected = {
        kind: sum(n for fault, n in server.faults.items() if KINDS[fault] == kind) for kind in KINDS.values()
    }
    print(f"the server finished {server.finished:,} and broke {dict(server.faults)}")
    print(f"we counted {result.summary.succeeded:,} ok and {result.summary.errors}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"peak memory, summary included: {peak:.0f} MB; {time.perf_counter() - began:.0f} s")
    if (len(result.records), result.summary.succeeded, result.summary.errors) != (
        requests,
        server.finished,
        expected,
    ):
        raise SystemExit("the accounts differ")


if __name__ == "__main__":
    main()
