"""Peak memory for running and showing a sweep, by its number of cells.

Ten times the cells must take under twice the memory.

python benchmarks/sweep_memory.py [cells]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

LIMIT = 2
SWEEP = "import sys; from sweep_memory import sweep; sweep(sys.argv[1], int(sys.argv[2]))"


class Wordy:
    """Answers at once with 50 kB, so that a cell's file is about 5 MB."""

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        reply.text("word " * 10_000)
        reply.finish("length", output_tokens=request.output_tokens)


def sweep(folder: str, cells: int) -> None:
    target = lp.Target(Wordy(), SimulatedTokenizer())
    print(lp.sweep({"a": target}, prompt_tokens=32, output_tokens=4, repeats=cells, requests=100, out=folder))


def peak_megabytes(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss / 1000


def main(few: int) -> None:
    peaks: dict[str, list[float]] = {"run": [], "show": []}
    for cells in (few, 10 * few):
        with tempfile.TemporaryDirectory() as folder:
            peaks["run"].append(peak_megabytes("-c", SWEEP, folder, cells))
            peaks["show"].append(peak_megabytes("-m", "llmperf_sdk", "show", folder))
    for step, (small, large) in peaks.items():
        sizes = f"{small:.0f} MB for {few} cells, {large:.0f} MB for {10 * few}"
        print(f"{step}: {sizes}; ratio {large / small:.2f}")
    if any(large >= LIMIT * small for small, large in peaks.values()):
        raise SystemExit(f"over the limit of {LIMIT} times")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 16)
