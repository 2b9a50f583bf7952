"""Fuzzes the parsers with atheris, one after another on one core. Run it with ``make fuzz``.

A find does not stop a target. Its input and traceback go to .cache/fuzz/finds, and the exit code is 1.
"""

import argparse
import importlib
import os
import pkgutil
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
CACHE = TESTS.parent / ".cache" / "fuzz"
NAMES = "framing dialects prometheus results peers folders datasets traces agents toml entries".split()
NAMES += ["constraints", "eventstream"]
_CPU_SECONDS = 3
_MEMORY = 2 * 2**30
_FORBIDDEN = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen", "urllib.Request")
_INSTRUMENTED = "sdk anthropic bedrock gemini helm ollama openai peers tgi together triton".split()


class Misbehaved(BaseException):
    """Not an Exception, so that no reader can turn it into a proper refusal."""


def _forbid(event, arguments):
    if event in _FORBIDDEN:
        raise Misbehaved(f"the input led to {event}")


def _too_slow(*_):
    raise Misbehaved(f"the input took over {_CPU_SECONDS} s")


def _keep(name, data, error):
    """One find for each kind of exception and line of ours."""
    frames = traceback.extract_tb(error.__traceback__)
    place = ([frame for frame in frames if "llmperf_" in frame.filename] or frames)[-1]
    path = CACHE / "finds" / f"{name}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        report = "".join(traceback.format_exception(error, limit=-12))
        path.with_suffix(".txt").write_text(report, errors="replace")


def _fuzz(name, seconds):
    import atheris

    sys.path += [str(TESTS), str(TESTS / "peers"), str(TESTS / "adapters"), str(TESTS / "recorded")]
    packages = [f"llmperf_{package}" for package in _INSTRUMENTED]
    with atheris.instrument_imports(include=packages):
        for package in map(importlib.import_module, packages):
            for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
                if not module.name.endswith("__main__"):
                    importlib.import_module(module.name)
    import files
    import wire
    from mutation import mutate

    cases = (wire.TARGETS | files.TARGETS)[name]()
    corpus = CACHE / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    # An input's first byte picks the case.
    for number, (check, seed) in enumerate(cases):
        check(seed)
        (corpus / f"seed-{number}").write_bytes(bytes([number]) + seed)

    def test_one(data):
        if not data:
            return
        try:
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
            try:
                cases[data[0] % len(cases)][0](data[1:])
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, Misbehaved) as error:
            _keep(name, data, error)

    def mutator(data, most, seed):
        if seed % 5 == 0:
            return atheris.Mutate(data, most)
        return (data[:1] + mutate(data[1:], seed))[:most]

    signal.signal(signal.SIGPROF, _too_slow)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    sys.addaudithook(_forbid)
    flags = [f"-max_total_time={seconds}", "-max_len=32768", "-len_control=0", "-timeout=20"]
    flags += ["-print_final_stats=1", f"-artifact_prefix={CACHE}/finds/{name}-"]
    atheris.Setup([name, *flags, str(corpus)], test_one, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of: {' '.join(NAMES)}")
    parser.add_argument("--seconds", type=int, default=300, help="shared among the targets")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.targets or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no such target: {min(unknown)}")
    seconds = max(1, options.seconds // len(names))
    if options.child:
        return _fuzz(names[0], seconds)
    shutil.rmtree(CACHE / "finds", ignore_errors=True)
    (CACHE / "finds").mkdir(parents=True)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed = False
    for name in names:  # each in a process of its own, since libFuzzer never returns
        command = [sys.executable, Path(__file__).resolve(), name, "--child", f"--seconds={seconds}"]
        with tempfile.TemporaryDirectory() as scratch:
            done = subprocess.run(
                command, cwd=scratch, env=environment, capture_output=True, text=True, errors="replace"
            )
        runs = re.search(r"number_of_executed_units: (\d+)", done.stderr)
        finds = sorted(path for path in (CACHE / "finds").glob(f"{name}-*") if not path.suffix)
        print(f"{name}: {int(runs[1]) if runs else 0:,} runs in {seconds} s, {len(finds)} finds", flush=True)
        for line in [*finds, *[done.stderr[-1500:]] * bool(done.returncode)]:
            print(f"  {line}", flush=True)
        failed |= bool(finds or done.returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
