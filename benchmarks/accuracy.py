"""The SDK's own error: each request's reported times against the metronome's log. Linux only.

python benchmarks/accuracy.py [--streams 256] [--transport tuned] [--repeats 3]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from metronome import metronome

import llmperf_sdk as lp


def streams_open(truth: list[dict]) -> tuple[float, float]:
    """The mean by the server's log: from its first request to its last, and to the end of the drain."""
    arrived, ended = (np.array([entry[key] for entry in truth]) for key in ("arrived_ns", "last_ns"))
    return tuple(
        (np.minimum(ended, until) - arrived).sum() / (until - arrived.min())
        for until in (arrived.max(), ended.max())
    )


def measure(tokenizer: lp.Tokenizer, streams: int, transport: str) -> dict[str, float]:
    with metronome() as server, tempfile.TemporaryDirectory() as folder:
        backend = lp.get_backend("openai", url=server.url, model="metronome", transport=transport)
        workload = lp.Synthetic(tokenizer, prompt_tokens=128, output_tokens=64)
        cpu = time.process_time()
        result = lp.run(
            backend, workload, lp.Concurrency(streams), requests=8 * streams, out=Path(folder, "run.jsonl")
        )
        cpu = time.process_time() - cpu
    if result.summary.succeeded != 8 * streams:
        raise SystemExit(f"some requests failed:\n{result}")
    truth = [server.truth[record.response_id] for record in result.records]
    figures = {}
    for metric, key in (("ttft", "first_ns"), ("latency", "last_ns")):
        true_ms = np.array([entry[key] - entry["arrived_ns"] for entry in truth]) / 1e6
        errors = abs(np.array([getattr(record, metric) for record in result.records]) * 1000 - true_ms)
        figures |= {f"{metric} error p{p}, ms": np.percentile(errors, p) for p in (50, 99)}
    figures["streams open while sending"], figures["streams open, drain included"] = streams_open(truth)
    figures["records marked as lagging"] = sum(bool(record.client_lag) for record in result.records)
    figures["CPU s for the run"] = cpu
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    tokenizer = lp.get_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    runs = [measure(tokenizer, args.streams, args.transport) for _ in range(args.repeats)]
    print(f"{'':32}{'median':>9}   each run")
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:32}{np.median(values):9.3f}   {'  '.join(f'{value:.3f}' for value in values)}")


if __name__ == "__main__":
    main()
