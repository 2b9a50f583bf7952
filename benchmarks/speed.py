"""What the SDK itself costs, against the metronome. Linux only; about five minutes.

python benchmarks/speed.py [--tuned-gc] [tokens] [requests] [lag] [streams] [import]
"""

import argparse
import gc
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bare_loop import bare_run
from metronome import metronome

import llmperf_sdk as lp

REPEATS = 3


def run(tokenizer, url: str, load, output_tokens: int, **options) -> lp.Result:
    """The default configuration, with prompts being made and results being written."""
    backend = lp.get_backend("openai", url=url, model="metronome", server=None)
    workload = lp.Synthetic(tokenizer, prompt_tokens=128, output_tokens=output_tokens)
    with tempfile.TemporaryDirectory() as folder:
        return lp.run(backend, workload, load, out=Path(folder, "run.jsonl"), **options)


def whole(result: lp.Result) -> lp.Summary:
    if result.summary.error_rate:
        raise SystemExit(f"some requests failed:\n{result}")
    return result.summary


def tokens(tokenizer) -> dict[str, float]:
    with metronome(keep_truth=False) as server:
        began = time.process_time()
        read = bare_run(server.url, 256, 2048, 64)
        between = time.process_time()
        result = run(tokenizer, server.url, lp.Concurrency(256, ramp=0), 64, requests=2048)
        bare, ours = (
            (between - began) / read,
            (time.process_time() - between) / (64 * whole(result).succeeded),
        )
    return {"CPU a token, us": ours * 1e6, "the bare loop's, us": bare * 1e6, "ratio": ours / bare}


def requests(tokenizer) -> dict[str, float]:
    with metronome(0, 0, keep_truth=False) as server:
        began = time.perf_counter()
        result = run(tokenizer, server.url, lp.Concurrency(64, ramp=0), 1, requests=100_000)
        seconds = time.perf_counter() - began
    return {
        "one-token requests a second, in the window": whole(result).requests_per_second,
        "over the whole call": len(result.records) / seconds,
    }


def lag(tokenizer) -> dict[str, float]:
    figures = {}
    for output_tokens in (1, 8):
        with metronome(keep_truth=False) as server:
            summary = run(tokenizer, server.url, lp.Rate(2000), output_tokens, duration=5).summary
        lags = summary.send_lag  # a lower bound, if any were dropped
        name = f"send lag at 2,000/s of {output_tokens} tokens"
        figures |= {f"{name}, p50, ms": lags.p50 * 1000, f"{name}, p99, ms": lags.p99 * 1000}
        figures[f"{name}, not sent"] = summary.dropped
    return figures


def streams(tokenizer) -> dict[str, float]:
    return slow_streams(tokenizer, 2000) | slow_streams(tokenizer, 500)


def slow_streams(tokenizer, gap_ms: int) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with metronome(gap_ms, gap_ms) as server:
        result = run(tokenizer, server.url, lp.Concurrency(10_000, ramp=4), 8, duration=9)
    whole(result)
    truth = [server.truth[record.response_id] for record in result.records]
    errors = sorted(
        abs(record.ttft * 1000 - (entry["first_ns"] - entry["arrived_ns"]) / 1e6)
        for record, entry in zip(result.records, truth, strict=True)
    )
    begin = min(entry["arrived_ns"] for entry in truth) + 4e9
    end = begin + 9e9
    held = sum(max(min(entry["last_ns"], end) - max(entry["arrived_ns"], begin), 0) for entry in truth)
    return {
        f"of 10,000 streams, {gap_ms} ms a token: open": held / (end - begin),
        f"their ttft error p99 at {gap_ms} ms a token, ms": errors[len(errors) * 99 // 100],
    }


def importing(tokenizer) -> dict[str, float]:
    code = "import time; t = time.perf_counter(); import llmperf_sdk; print(time.perf_counter() - t)"
    return {"import llmperf_sdk, s": float(subprocess.check_output([sys.executable, "-c", code]))}


CASES = {"tokens": tokens, "requests": requests, "lag": lag, "streams": streams, "import": importing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--tuned-gc", action="store_true", help="set the collector as the command line does")
    args = parser.parse_args()
    tokenizer = lp.get_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    if args.tuned_gc:
        gc.freeze()
        gc.set_threshold(50_000)
    for case in args.cases:
        runs = [CASES[case](tokenizer) for _ in range(REPEATS)]
        for name in runs[0]:
            values = [figures[name] for figures in runs]
            print(
                f"{name:50}{median(values):10.3f}   {'  '.join(f'{value:.3f}' for value in values)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
