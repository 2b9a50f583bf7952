import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from fakes import Calls, Numbered, Steady, codes
from scripted import HOLD, Server, chat, stream

import llmperf_sdk as lp

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")
IMPORTS = "import llmperf_sdk as lp\nfrom fakes import *\n"


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_process_is_left_as_it_was(tmp_path):
    code = f"""
import asyncio, gc, logging, os, random, signal, sys, threading, numpy
def state():
    return (
        type(asyncio.get_event_loop_policy()), logging.root.level, logging.root.handlers[:],
        [signal.getsignal(number) for number in signal.Signals], sys.getswitchinterval(),
        gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), dict(os.environ),
        random.getstate(), numpy.random.get_state()[1].tolist(), numpy.random.get_state()[2],
        threading.enumerate(),
    )
import warnings; warnings.filterwarnings("ignore", ".*get_event_loop_policy")
before = state()
{IMPORTS}
result = lp.run(Steady(), Numbered(seed=None), lp.Rate(3000), requests=300, out=sys.argv[1])
assert result.summary.succeeded == 300 and state() == before
"""
    assert python(code, tmp_path / "a") == ""


def test_arun_on_plain_asyncio_leaves_no_task_and_run_works_inside_a_loop():
    async def main():
        awaited = await lp.arun(Steady(), Numbered(3), lp.Concurrency(2))
        return awaited, lp.run(Steady(), Numbered(2), lp.Concurrency(2)), len(asyncio.all_tasks())

    awaited, blocking, tasks = asyncio.run(main())
    assert (awaited.summary.succeeded, blocking.summary.succeeded, tasks) == (3, 2, 1)


def test_two_runs_at_once_in_threads():
    both_started = threading.Barrier(2)

    async def generate(request, reply):
        if request.prompt == "0":
            await anyio.to_thread.run_sync(both_started.wait, 60)
        reply.finish()

    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(lp.run, Calls(generate), Numbered(n, seed=None), lp.Concurrency(1)) for n in (3, 5)
        ]
    first, second = (run.result() for run in runs)
    assert (first.summary.succeeded, second.summary.succeeded) == (3, 5)
    assert first.settings.seed != second.settings.seed


@posix
def test_ctrl_c_keeps_the_records(tmp_path):
    code = f"""{IMPORTS}
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
async def generate(request, reply):
    if request.prompt == "2":
        await anyio.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
        await anyio.sleep_forever()
    reply.finish()
try:
    lp.run(Calls(generate), Numbered(9), lp.Concurrency(1), out=sys.argv[1])
except KeyboardInterrupt as interrupt:
    assert interrupt.result == lp.load_result(sys.argv[1])
    print(*(record.status for record in interrupt.result.records), interrupt.result.findings[0].code)
"""
    assert python(code, tmp_path / "a") == "ok ok cancelled interrupted\n"


@posix
def test_a_full_disk_costs_only_the_file(tmp_path):
    code = f"""{IMPORTS}
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
result = lp.run(Steady(), Numbered(50), lp.Concurrency(50), out=sys.argv[1])
try:
    result.save(sys.argv[2])
except lp.LLMPerfError as error:
    print(result.summary.succeeded, result.findings[0].code, error)
"""
    assert python(code, tmp_path / "a", tmp_path / "b").startswith("50 write_failed cannot write")
    assert "unfinished_file" in codes(lp.load_result(tmp_path / "a"))
    assert not (tmp_path / "b").exists()


@posix
def test_a_low_descriptor_limit_warns_first(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (40, 40))
    with pytest.warns(RuntimeWarning, match="ulimit"):
        assert "descriptor_limit" in codes(lp.run(Steady(), Numbered(20), lp.Concurrency(20), requests=20))


@posix
def test_too_many_connections_fail_as_the_clients_fault():
    code = f"""{IMPORTS}
import resource, sys, warnings
warnings.simplefilter("ignore")
backend = lp.get_backend("openai", url=sys.argv[1], model="m", transport=sys.argv[2])
lp.run(backend, Numbered(1), lp.Concurrency(1)).findings  # imports need descriptors too
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
result = lp.run(backend, Numbered(400), lp.Concurrency(64), requests=400)
print(result.summary.succeeded > 48, *result.summary.errors, "descriptor_limit" in codes(result))
"""
    for transport in ("tuned", "httpx"):
        with Server([0.05, *stream(*chat("a"))]) as server:
            assert python(code, server.url, transport) == "True client True\n"
        assert server.connections < 48


@posix
@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_run_loses_at_most_its_last_second(tmp_path, workers):
    code = f"""{IMPORTS}
import sys
backend = lp.get_backend("openai", url=sys.argv[1], model="m")
lp.run(backend, Numbered(), lp.Concurrency(4), duration=100, out=sys.argv[2], workers={workers})
"""
    enough = threading.Event()

    def script(seen):
        if len(server.requests) > 200:
            enough.set()
        return [HOLD] if enough.is_set() else stream(*chat("a"))

    with Server(script) as server:
        command = [sys.executable, "-c", code, server.url, tmp_path / "a"]
        with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as process:
            enough.wait(100)
            time.sleep(1)
            process.kill()
    with (tmp_path / "a").open("ab") as file:
        file.write(b'{"record":{"index":999,"sta')
    result = lp.load_result(tmp_path / "a")
    assert result.summary.succeeded == sum(bool(seen.writes) for seen in server.requests) > 190
    assert result.findings[0].code == "unfinished_file"


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_cancellation_carries_the_partial_result(library):
    async def main():
        async def generate(request, reply):
            if request.prompt == "2":
                scope.cancel()
                await anyio.sleep_forever()
            reply.finish()

        with anyio.CancelScope() as scope:
            try:
                await lp.arun(Calls(generate), Numbered(9), lp.Concurrency(1))
            except BaseException as error:
                kept.append(error.result)
                raise

    kept = []
    anyio.run(main, backend=library)
    assert [record.status for record in kept[0].records] == ["ok", "ok", "cancelled"]


def test_a_cancelled_asyncio_task_does_too():
    async def main():
        async def generate(request, reply):
            if request.prompt == "1":
                task.cancel()
                await anyio.sleep_forever()
            reply.finish()

        task = asyncio.create_task(lp.arun(Calls(generate), Numbered(9), lp.Concurrency(1)))
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.result

    assert [record.status for record in asyncio.run(main()).records] == ["ok", "cancelled"]
