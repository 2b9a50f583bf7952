"""The SDK's own error: each request's reported times against the metronome's log. Linux only.

python benchmarks/accuracy.py [--streams 256] [--transport httpx] [--https] [--workers 2] [--blocked-host]
[--watched]
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from metronome import metronome

import llmperf_sdk as lp


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def streams_open(truth: list[dict]) -> tuple[float, float]:
    """The mean by the server's log: from its first request to its last, and to the end of the drain."""
    arrived, ended = (np.array([entry[key] for entry in truth]) for key in ("arrived_ns", "last_ns"))
    return tuple(
        (np.minimum(ended, until) - arrived).sum() / (until - arrived.min())
        for until in (arrived.max(), ended.max())
    )


async def in_a_busy_host(*arguments, **options) -> lp.Result:
    async def block() -> None:
        while True:
            time.sleep(0.005)
            await asyncio.sleep(0.005)

    blocking = asyncio.create_task(block())
    try:
        return await lp.arun(*arguments, **options)
    finally:
        blocking.cancel()


def watched(*arguments, **options) -> lp.Result:
    """With a callback for each record, and a snapshot's summary every second."""
    records = []
    job = lp.start(*arguments, on_record=records.append, **options)
    while not job.done:
        time.sleep(1)
        job.snapshot().summary  # noqa: B018
    if len(records) != len(job.result().records):
        raise SystemExit("on_record missed some records")
    return job.result()


def measure(tokenizer: lp.Tokenizer, args: argparse.Namespace) -> dict[str, float]:
    requests = max(8 * args.streams, 1024)
    with metronome(https=args.https) as server, tempfile.TemporaryDirectory() as folder:
        access = {"url": server.url, "verify": server.verify, "transport": args.transport}
        backend = lp.get_backend("openai", model="metronome", server=None, **access)
        plan = (
            backend,
            lp.Synthetic(tokenizer, prompt_tokens=128, output_tokens=64),
            lp.Concurrency(args.streams, ramp=0),
        )
        options = {"requests": requests, "workers": args.workers, "out": Path(folder, "run.jsonl")}
        cpu = cpu_seconds()
        if args.blocked_host:
            result = asyncio.run(in_a_busy_host(*plan, **options))
        else:
            result = (watched if args.watched else lp.run)(*plan, **options)
        cpu = cpu_seconds() - cpu
    if result.summary.succeeded != requests:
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
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--https", action="store_true")
    parser.add_argument("--blocked-host", action="store_true", help="block the event loop 5 ms in every 10")
    parser.add_argument("--watched", action="store_true", help="with on_record, and a snapshot each second")
    args = parser.parse_args()
    tokenizer = lp.get_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    runs = [measure(tokenizer, args) for _ in range(args.repeats)]
    print(f"{'':32}{'median':>9}   each run")
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:32}{np.median(values):9.3f}   {'  '.join(f'{value:.3f}' for value in values)}")


if __name__ == "__main__":
    main()
