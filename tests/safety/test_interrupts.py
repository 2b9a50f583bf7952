"""Signals keep what was measured."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from command_line import command, llmperf
from scripted import DONE, HOLD, Server, chat, delta, stream, usage

import llmperf_sdk as lp

GOOD = stream(*chat("a"))
SMALL = "--model m --tokenizer simulated --prompt-tokens 32 --output-tokens 1 --warmup 0".split()
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def default_signals():
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def wait_for(condition):
    give_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_at
        time.sleep(0.01)


@contextmanager
def started(*arguments, preexec_fn=default_signals, app="sdk", **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments, app=app), **pipes, preexec_fn=preexec_fn, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupted(number, answered, *arguments):
    """Answers so many requests, holds the next, and then sends the signal twice, as a closing shell does."""
    with (
        Server(*[GOOD] * answered, [HOLD]) as server,
        started(*arguments, "--url", server.url, "--json") as process,
    ):
        wait_for(lambda: len(server.requests) > answered)
        for _ in range(2):
            process.send_signal(number)
            time.sleep(0.005)
        shown, log = process.communicate()
    assert (process.returncode, "Traceback" in log) == (130, False)
    return json.loads(shown)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_run(number, tmp_path):
    shown = interrupted(number, 3, "run", *SMALL, "--out", tmp_path / "run.jsonl")
    saved = lp.load_result(tmp_path / "run.jsonl")
    assert (shown["summary"]["succeeded"], saved.summary.succeeded, saved.summary.cancelled) == (3, 3, 1)
    assert saved.findings[0].code == "interrupted"


@pytest.mark.parametrize("number", SIGNALS)
def test_a_sweep_with_no_folder(number):
    shown = interrupted(number, 5, "sweep", *SMALL, "--requests", 2, "--repeats", 4)
    cells = [(cell.get("summary", {}).get("succeeded"), cell["error"]) for cell in shown["cells"]]
    assert cells == [(2, None), (2, None), (1, "interrupted"), (None, "not run yet")]


def test_a_check(tmp_path):
    shown = interrupted(signal.SIGTERM, 2, "check", "--model", "m", "--out", tmp_path / "replies.jsonl")
    assert shown["summary"]["succeeded"] == lp.load_result(tmp_path / "replies.jsonl").summary.succeeded >= 1


@pytest.mark.parametrize(("answered", "constrained"), [(4, False), (6, True)])
def test_a_constraints_cost_keeps_the_plain_run(answered, constrained):
    flags = "--requests 3 --server vllm --choice a --constraint-cost".split()
    shown = interrupted(signal.SIGHUP, answered, "run", *SMALL, *flags)
    assert (shown["plain"] if constrained else shown)["summary"]["succeeded"] == 3


def test_a_search_with_no_folder():
    stalled = threading.Event()
    search = "--objective ttft.p50<=9 --by concurrency --duration 1 --json".split()
    # A wrong prompt count would leave the first trial undecided, and the search would end by itself.
    counted = stream(delta("a"), delta(finish="length"), usage(1, 32), DONE)
    with (
        Server(lambda seen: [HOLD] if stalled.is_set() else [0.01, *counted]) as server,
        started("capacity", "--url", server.url, *SMALL, *search) as process,
    ):
        assert "concurrency 1" in process.stderr.readline()
        stalled.set()
        process.terminate()
        shown = json.loads(process.stdout.read())
        assert process.wait() == 130
    assert (shown["stopped_by"], shown["trials"][0]["level"]) == ("unfinished", 1)


def test_helms_command(tmp_path):
    name = "synthetic_efficiency:model=m,num_prompt_tokens=16,num_output_tokens=1"
    with Server(GOOD, [HOLD]) as server:
        (tmp_path / "m.toml").write_text(f"[m]\nurl = '{server.url}'\ntokenizer = 'simulated'")
        flags = ["--models", tmp_path / "m.toml", "--requests", 1, "--repeats", 2]
        with started("run", name, *flags, app="helm") as process:
            wait_for(lambda: len(server.requests) == 2)
            process.terminate()
            shown, _ = process.communicate()
    assert (process.returncode, shown.splitlines()[1].split()[5]) == (130, "1")


def test_under_nohup_a_hangup_changes_nothing():
    release = threading.Event()
    with Server([release.wait, *GOOD]) as server:
        arguments = ["run", "--url", server.url, *SMALL, "--requests", 1]
        with started(*arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
            wait_for(lambda: server.requests)
            process.send_signal(signal.SIGHUP)
            release.set()
            assert process.wait() == 0


def test_an_error_in_the_middle_of_a_search_keeps_its_trials():
    def stop(trial):
        raise RuntimeError("the caller's own")

    with Server(GOOD) as server, pytest.raises(RuntimeError) as caught:
        backend, limits = lp.get_backend("openai", url=server.url, model="m"), ["ttft.p50 <= 9"]
        lp.find_capacity(backend, lp.Dataset(["p"]), limits, by="concurrency", duration=0.05, progress=stop)
    assert [trial.level for trial in caught.value.result.trials] == [1]


@pytest.mark.heavy
def test_a_suspended_run_loses_no_worker_and_no_record(tmp_path):
    """The pause is longer than a worker may be silent, which is the timeout and five seconds."""
    load = "--concurrency 4 --workers 2 --duration 9 --timeout 1 --objective error_rate<=50%".split()
    with Server([0.02, *GOOD]) as server:
        arguments = ["run", "--url", server.url, *SMALL, *load, "--out", tmp_path / "run.jsonl"]
        with started(*arguments, start_new_session=True) as process:
            wait_for(lambda: len(server.requests) > 8)
            os.killpg(process.pid, signal.SIGSTOP)
            time.sleep(7)
            os.killpg(process.pid, signal.SIGCONT)
            assert process.wait() == 0
    assert len(lp.load_result(tmp_path / "run.jsonl").records) == len(server.requests)


@pytest.mark.parametrize("second", ["sweep", "capacity"])
def test_a_folder_in_use_is_refused_until_its_process_is_gone(tmp_path, second):
    with Server([HOLD], GOOD) as server:
        flags = ["--url", server.url, *SMALL, "--out", tmp_path]
        with started("sweep", *flags) as first:
            wait_for(lambda: server.requests)
            done = llmperf(second, *flags, "--objective", "ttft.p50<=9")
            assert (done.returncode, "in use" in done.stderr, len(server.requests)) == (2, True, 1)
            first.kill()
        assert llmperf("sweep", *flags).returncode == 0
