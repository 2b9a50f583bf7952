"""Measures a Mooncake replay's cache-hit share, and the memory that a 1 GB dataset takes to start a run.

    python benchmarks/datasets.py conversation_trace.jsonl

Unix only. Each dataset is written to the temporary folder and deleted before the next.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, takewhile
from pathlib import Path

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

FREE = {"overhead": 0, "prefill_per_token": 0, "decode_per_token": 0}
LAYOUTS = {
    "prompts.jsonl": ("", '{{"prompt": "{}", "max_tokens": 4}}', "\n", "\n"),
    "prompts.json": ("[", '{{"prompt": "{}", "max_tokens": 4}}', ",", "]"),
    "prompts.csv": ("prompt,max_tokens\n", '"{}",4', "\n", "\n"),
}


def cache_share(trace: Path, rows: int, url: str) -> None:
    seen: set[int] = set()
    shared = total = 0
    with trace.open(encoding="utf-8") as lines:
        for row in map(json.loads, islice(lines, rows)):
            blocks = len(list(takewhile(seen.__contains__, row["hash_ids"])))
            shared += min(512 * blocks, row["input_length"])
            total += row["input_length"]
            seen.update(row["hash_ids"])
    began = time.perf_counter()
    backend = lp.get_backend("openai", url=url, model=SimulatedServer.model, stream=False)
    workload = lp.Trace(trace, SimulatedTokenizer())
    result = lp.run(backend, workload, lp.Replay(speed=1000, max_concurrency=8), requests=rows)
    hits = sum(record.cached_tokens or 0 for record in result.records)
    sent = sum(record.prompt_tokens or 0 for record in result.records)
    print(
        f"{result.summary.succeeded} of {rows} rows in {time.perf_counter() - began:.0f} s; {sent:,} prompt "
        f"tokens of {total:,}; cache hits {hits / sent:.2%}, implied by the hash ids {shared / total:.2%}"
    )


def peak_megabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def start_run(path: Path, url: str) -> str:
    backend = lp.get_backend("openai", url=url, model=SimulatedServer.model)
    idle, began = peak_megabytes(), time.perf_counter()
    # A run by duration fills the whole queue of prepared requests.
    result = lp.run(backend, lp.Dataset(path, SimulatedTokenizer()), lp.Concurrency(1), duration=0.2)
    return (
        f"{path.name}: {path.stat().st_size / 1e9:.2f} GB, {peak_megabytes() - idle:.0f} MB above idle, "
        f"{time.perf_counter() - began:.0f} s, {result.summary.succeeded} requests answered"
    )


def memory(size: float, url: str) -> None:
    text = lp.exact_prompt(SimulatedTokenizer(), 400, seed=0).replace('"', "").replace("\n", " ")
    for name, (head, row, between, tail) in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            with path.open("w", encoding="utf-8") as file:
                file.write(head + row.format(text))
                file.writelines(between + row.format(f"{n} {text}") for n in range(int(size / len(text))))
                file.write(tail)
            # A new process for each, since the peak never falls.
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                print(pool.submit(start_run, path, url).result(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="a Mooncake trace")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--gigabytes", type=float, default=1)
    arguments = parser.parse_args()
    with SimulatedServer(**FREE) as server:
        memory(arguments.gigabytes * 1e9, server.url)
    with SimulatedServer(**FREE) as server:
        cache_share(arguments.trace, arguments.rows, server.url)
