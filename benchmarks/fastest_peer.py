"""Runs llmperf beside vLLM's Rust load generator, as whole processes in turn. Linux only.

python benchmarks/fastest_peer.py [--repeats 3] [--ours FLAGS] [reference] [many] [short] [long] [huge]

It needs `make .venv-demo/.installed .cache/vllm/.installed`. Both tools read the tokenizer from a folder, and
neither ramps or warms up.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import streams_open
from huggingface_hub import hf_hub_download
from metronome import metronome
from peers import environment

import llmperf_sdk as lp

ROOT = Path(__file__).resolve().parents[1]
LLMPERF = ROOT / ".venv-demo/bin/llmperf"  # a user's install: httpx would import the tests' Trio
VLLM_RS = ROOT / ".cache/vllm/bin/vllm-rs"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Case(NamedTuple):
    streams: int
    requests: int
    prompt_tokens: int = 128
    output_tokens: int = 64
    delays_ms: tuple[int, int] = (50, 10)
    tools: tuple[str, ...] = ("llmperf", "vllm-rs")


CASES = {
    "reference": Case(256, 2048),
    "many": Case(1024, 4096),
    "short": Case(64, 40_000, output_tokens=1, delays_ms=(0, 0)),
    "long": Case(32, 1000, 8192, 16),
    "huge": Case(256, 2048, 100_000, tools=("llmperf",)),  # vllm-rs would first make all 2 x 10^8 tokens
}


def ours(case: Case, url: str, tokenizer: Path, more: str) -> list:
    flags = f"""run --url {url} --model metronome --tokenizer {tokenizer} --prompt-tokens {case.prompt_tokens}
        --output-tokens {case.output_tokens} --concurrency {case.streams} --requests {case.requests}
        --ramp 0 --warmup 0 --out run.jsonl {more}"""
    return [LLMPERF, *flags.split()]


def theirs(case: Case, url: str, tokenizer: Path) -> list:
    flags = f"""bench serve --backend openai-chat --base-url {url.removesuffix("/v1")} --model metronome
        --tokenizer {tokenizer} --dataset-name random --random-input-len {case.prompt_tokens}
        --random-output-len {case.output_tokens} --max-concurrency {case.streams}
        --num-prompts {case.requests} --num-warmups 0 --ready-check-timeout-sec 0 --disable-tqdm
        --metric-percentiles 50,99 --save-result --result-filename run.json"""
    return [VLLM_RS, *flags.split()]


def reported(tool: str, folder: Path) -> tuple[int, float, float]:
    """The requests that succeeded, and the p50 and p99 of their ttft in milliseconds."""
    if tool == "llmperf":
        ttft = lp.load_result(folder / "run.jsonl").summary.ttft
        return ttft.count, ttft.p50 * 1000, ttft.p99 * 1000
    report = json.loads((folder / "run.json").read_text())
    return report["completed"], report["p50_ttft_ms"], report["p99_ttft_ms"]


def run_alone(command: list, folder: Path) -> tuple[int, float, float]:
    """Returns when it started, its CPU seconds, and the peak megabytes of its largest process."""
    # A child inherits its parent's peak memory, so a small process starts it and reports.
    starter = (
        "import os, sys, time; began = time.monotonic_ns(); "
        "_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0); "
        "print(status, began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    arguments = [sys.executable, "-S", "-c", starter, *map(str, command)]
    done = subprocess.run(
        arguments, cwd=folder, env=environment(command[0]), capture_output=True, text=True, timeout=600
    )
    status, began, cpu, peak = done.stdout.split()[-4:]
    if int(status):
        raise SystemExit(f"{command[0].name} failed:\n{done.stdout}{done.stderr}")
    return int(began), float(cpu), float(peak)


def measure(tool: str, case: Case, tokenizer: Path, more: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        with metronome(*case.delays_ms, prompt_tokens=case.prompt_tokens) as server:
            url, folder = server.url, Path(name)
            command = ours(case, url, tokenizer, more) if tool == "llmperf" else theirs(case, url, tokenizer)
            began, cpu, peak = run_alone(command, folder)
        count, p50, p99 = reported(tool, folder)
    truth = list(server.truth.values())
    if not count == len(truth) == case.requests or {e["tokens"] for e in truth} != {case.output_tokens}:
        raise SystemExit(f"{tool}: of {case.requests} requests, {len(truth)} served and {count} reported")
    true_p50, true_p99 = np.percentile([(e["first_ns"] - e["arrived_ns"]) / 1e6 for e in truth], (50, 99))
    first, last = min(e["arrived_ns"] for e in truth), max(e["last_ns"] for e in truth)
    return {
        "ttft error p50, ms": abs(p50 - true_p50),
        "ttft error p99, ms": abs(p99 - true_p99),
        "CPU s": cpu,
        "peak MB": peak,
        "to first request, s": (first - began) / 1e9,
        "requests/s": len(truth) / (last - first) * 1e9,
        "streams held, drain included": streams_open(truth)[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ours", default="--workers 1", help="more flags for llmperf (default: %(default)s)")
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as name:
        tokenizer = Path(name)
        for file in ("config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(hf_hub_download(TOKENIZER, file), tokenizer)
        for tool in ("llmperf", "vllm-rs"):
            measure(tool, Case(4, 4), tokenizer, args.ours)
        for title in args.cases:
            case = CASES[title]
            runs = {tool: [] for tool in case.tools}
            for tool in case.tools * args.repeats:
                runs[tool].append(measure(tool, case, tokenizer, args.ours))
                os.sync()
                time.sleep(0.5)
            print(f"\n{title:32}{'llmperf':>10}{'vllm-rs':>10}{'ratio':>10}   our runs")
            for figure in runs["llmperf"][0]:
                medians = [np.median([run[figure] for run in each]) for each in runs.values()]
                cells = [*medians, medians[0] / medians[1]] if len(medians) == 2 else medians
                each = " ".join(f"{run[figure]:.4g}" for run in runs["llmperf"])
                print(f"{figure:32}{''.join(f'{cell:10.4g}' for cell in cells):30}   {each}", flush=True)


if __name__ == "__main__":
    main()
