"""Runs llmperf and other load generators against the metronome, as whole processes. Linux only.

python benchmarks/peers.py --plot error.svg     install what is missing, measure, print
python benchmarks/peers.py --tools llmperf      measure one again, and print it beside the others
python benchmarks/peers.py --replay             print the latest figures again
"""

import argparse
import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from accuracy import streams_open
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from metronome import metronome
from peers_install import CACHE
from peers_report import REFERENCE_STREAMS, latest, plot, tables
from peers_tools import OUTPUT_TOKENS, PROMPT_TOKENS, TOKENIZER, TOOLS, Job, Tool

PR_SET_CHILD_SUBREAPER = 36


def cache_tokenizer() -> None:
    for name in ("config.json", "merges.txt", "tokenizer.json", "tokenizer_config.json", "vocab.json"):
        if not isinstance(try_to_load_from_cache(TOKENIZER, name), str):
            hf_hub_download(TOKENIZER, name)


def environment(program: Path) -> dict[str, str]:
    """Inherits little: proxies, keys and exporters' addresses would send a tool elsewhere."""
    kept = ("HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE")
    switches = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK")
    inherited = {name: os.environ[name] for name in kept if name in os.environ}
    return inherited | dict.fromkeys(switches, "1") | {"PATH": f"{program.parent}:{os.defpath}"}


def children() -> set[int]:
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(stat.parent.name))
    return found


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_tree(command: list, folder: Path, timeout: float) -> tuple[int, float]:
    """Returns when the command started, and the CPU seconds of every process that came of it."""
    # Orphans become our children, so workers that the tool never waits for are counted and ended too.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise RuntimeError("cannot adopt orphans, so CPU time would be too low")
    others, cpu, env = children(), children_cpu(), environment(command[0])
    with (folder / "output.txt").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        started_ns = time.monotonic_ns()
        process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)
    try:
        code = process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"not done in {timeout:g} s") from None
    finally:
        process.kill()
        process.wait()
        while orphans := children() - others:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    if code:
        raise RuntimeError(f"exit code {code}")
    return started_ns, children_cpu() - cpu


def measure(tool: Tool, program: Path, streams: int, requests: int, timeout: float) -> dict[str, float]:
    folder = CACHE / "runs" / f"{tool.name}-{streams}"  # kept until the next such run, to explain a failure
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with metronome(prompt_tokens=PROMPT_TOKENS) as server:
        job = Job(server.url.removesuffix("/v1"), streams, requests, folder)
        started_ns, cpu = run_tree([program, *tool.arguments(job).split()], folder, timeout)
        wall = (time.monotonic_ns() - started_ns) / 1e9
    reported, truth = tool.read(folder), list(server.truth.values())
    # Few tools keep response ids. Equal counts show that both percentiles are over the same requests.
    if not reported.requests == len(truth) == requests:
        raise RuntimeError(f"of {requests} requests, {len(truth)} served and {reported.requests} reported")
    if (lengths := {entry["tokens"] for entry in truth}) != {OUTPUT_TOKENS}:
        raise RuntimeError(f"asked for {sorted(lengths)} tokens")
    true_ms = [(entry["first_ns"] - entry["arrived_ns"]) / 1e6 for entry in truth]
    true_p50, true_p99 = np.percentile(true_ms, (50, 99), method=tool.percentile_method)
    held, held_with_drain = streams_open(truth)
    return {
        "error_p50_ms": reported.p50_ms - true_p50,
        "error_p99_ms": reported.p99_ms - true_p99,
        "true_p50_ms": true_p50,
        "true_p99_ms": true_p99,
        "held": held,
        "held_with_drain": held_with_drain,
        "cpu_s": cpu,
        "start_s": (min(entry["arrived_ns"] for entry in truth) - started_ns) / 1e9,
        "wall_s": wall,
    }


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, RuntimeError) else f"{type(error).__name__}: {error}"


def sitting(args: argparse.Namespace) -> None:
    began = datetime.now(UTC).isoformat(timespec="seconds")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # often 1,024: too few sockets
    cache_tokenizer()
    programs, broken = {}, {}
    for name in args.tools:
        try:
            programs[name] = TOOLS[name].install(args.python)
            print(f"warming {name}", file=sys.stderr)
            measure(TOOLS[name], programs[name], 4, 4, args.timeout)
        except Exception as error:
            broken[name] = f"while {'warming' if name in programs else 'installing'}: {describe(error)}"
    args.raw.parent.mkdir(parents=True, exist_ok=True)
    for streams in args.streams:
        reference = streams == REFERENCE_STREAMS
        # With under three waves, the median would be that of the first, which has to connect.
        requests = streams * (args.waves or (8 if reference else 3))
        # The tools take turns, so that a slow spell of the machine is not one tool's alone.
        for name in args.tools * (args.repeats if reference else 1):
            tool = TOOLS[name]
            row = {"sitting": began, "tool": name, "version": tool.version}
            row |= {"streams": streams, "requests": requests}
            try:
                if name in broken:
                    raise RuntimeError(broken[name])
                row |= measure(tool, programs[name], streams, requests, args.timeout)
            except Exception as error:
                row["failed"] = describe(error)
            with args.raw.open("a") as raw:
                print(json.dumps(row), file=raw)
            outcome = f"failed: {row['failed']}" if "failed" in row else f"{row['wall_s']:.0f} s"
            print(f"{name}, {streams} streams: {outcome}", file=sys.stderr)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def counts(text: str) -> list[int]:
    return [positive(word) for word in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--streams", type=counts, default="16,64,256,512,1024", help="default: %(default)s")
    add("--tools", type=lambda text: text.split(","), default=",".join(TOOLS), help="default: %(default)s")
    add("--repeats", type=positive, default=3, help="runs at 256 streams, for a median (default: 3)")
    add("--waves", type=positive, help="requests for each stream (default: 8 at 256 streams, else 3)")
    add("--timeout", type=positive, default=180, help="seconds for one run (default: 180)")
    add("--python", help="for a peer that needs a newer one (default: from PATH, else from micromamba)")
    add("--raw", type=Path, default=CACHE / "figures.jsonl", help="each run's figures are appended here")
    add("--plot", type=Path, help="write error against streams to this SVG file")
    add("--replay", action="store_true", help="measure nothing")
    args = parser.parse_args()
    if unknown := set(args.tools) - set(TOOLS):
        parser.error(f"unknown tools: {', '.join(sorted(unknown))}")
    if args.replay and not args.raw.exists():
        parser.error(f"no figures in {args.raw}")
    if not args.replay:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running tool is ended too
        sitting(args)
    cells = latest(args.raw)
    print(tables(cells))
    if args.plot:
        args.plot.write_text(plot(cells))


if __name__ == "__main__":
    main()
