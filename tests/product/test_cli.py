import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import httpx
import pytest
from command_line import llmperf

import llmperf_sdk as lp


@pytest.fixture
def run(simulated):
    return ["run", "--url", simulated.url, "--tokenizer", "simulated", "--output-tokens", "4"]


def test_run_prints_a_table_and_show_repeats_it(run, tmp_path):
    ran = llmperf(*run, "--concurrency", 4, "--requests", 12, "--out", tmp_path / "a.jsonl")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "12 succeeded" in ran.stdout
    assert "ttft (ms)" in ran.stdout
    assert llmperf("show", tmp_path / "a.jsonl").stdout == ran.stdout


def test_json_holds_settings_summary_and_findings(run):
    flags = "--rate 200 --arrivals constant --requests 9 --warmup 2 --prompt-tokens 40 --seed 7 --json"
    more = ["--api", "completions", "--no-stream", "--objective", "latency<=60s", "--temperature", 0]
    printed = json.loads(llmperf(*run, *flags.split(), *more).stdout)
    summary, settings = printed["summary"], printed["settings"]
    assert (summary["succeeded"], summary["prompt_tokens"]["max"], summary["ttft"]["p50"]) == (9, 40, None)
    assert (settings["seed"], settings["load"]["rate"], settings["backend"]["temperature"]) == (7, 200, 0)
    assert settings["setup_requests"] == ["GET /models"]
    assert "too_few_samples" in [finding["code"] for finding in printed["findings"]]


def test_a_wrong_model_exits_1_with_the_cause(run):
    ran = llmperf(*run, "--model", "nope", "--requests", 3)
    assert ran.returncode == 1
    assert "HTTP 404" in ran.stdout
    assert "Check the model's name" in ran.stdout


def test_a_dead_server_is_named(run):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        dead = ["--url", f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"]
        discovering, measuring = llmperf(*run, *dead), llmperf(*run, *dead, "--model", "m", "--duration", 120)
    assert (discovering.returncode, measuring.returncode) == (2, 1)
    assert "Connection refused" in discovering.stderr
    assert "that the server is running" in " ".join(measuring.stdout.split())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--url localhost:8000", "must have http://"),
        ("--backend opnai", "did you mean 'openai'"),
        ("--tokenizer ./nowhere", "no such folder"),
        ("--server vlm", "vllm"),
        ("--concurrency 0", "concurrency must be"),
        ("--concurrency 2 --rate 3", "exclude each other"),
        ("--prompt-tokens 9", "at least 10"),
        ("--extra-body {", "not valid JSON"),
        ("--backend-option temprature=1", "did you mean 'temperature'"),
        ("--header nocolon", "NAME:VALUE"),
        ("--out no/such/folder.jsonl", "cannot write"),
    ],
)
def test_bad_input_exits_2_with_the_cause(run, flags, cause):
    ran = llmperf(*run, *flags.split())
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr


def test_show_refuses_a_file_that_is_no_result(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    shown = llmperf("show", tmp_path / "notes.txt")
    assert shown.returncode == 2
    assert "is not a result" in shown.stderr


def test_progress_shows_on_a_terminal_and_ctrl_c_keeps_the_records(run, tmp_path):
    terminal, theirs = pty.openpty()
    command = [sys.executable, "-m", "llmperf_sdk", *run, "--duration", "120", "--out", tmp_path / "a.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True) as process:
        os.close(theirs)
        drawn = b""
        while b" ok, 0 failed" not in drawn:
            drawn += os.read(terminal, 1000)
        process.send_signal(signal.SIGINT)
        printed = process.stdout.read()
    os.close(terminal)
    assert process.returncode == 130
    assert "interrupted" in printed
    assert f"{lp.load_result(tmp_path / 'a.jsonl').summary.succeeded} succeeded" in printed


def test_some_failures_exit_3():
    command = [sys.executable, "-m", "llmperf_sdk", "simulate", "--port", "0", "--decode-per-token", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().split()[-1]
        flags = ["run", "--url", url, "--tokenizer", "simulated", "--rate", "20", "--duration", "2"]
        flags += ["--warmup", "0"]
        with subprocess.Popen(
            [sys.executable, "-m", "llmperf_sdk", *flags], stdout=subprocess.DEVNULL
        ) as ran:
            while generated(url) < 200:
                time.sleep(0.02)
            server.send_signal(signal.SIGINT)
    assert (ran.returncode, server.returncode) == (3, 0)


def generated(url):
    lines = httpx.get(url.replace("/v1", "/metrics")).text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith("vllm:generation_tokens"))


def test_the_version_is_the_installed_one():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    assert llmperf("--version").stdout == f"llmperf_sdk {project['project']['version']}\n"
