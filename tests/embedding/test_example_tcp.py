"""The example plugin that is not HTTP, installed from a copy outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import llmperf
from frames_server import KEY, frames_server

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_backend, check_workload

QUESTIONS = "--workload questions --tokenizer simulated --prompt-tokens 80 --output-tokens 4 --seed 3".split()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(Path(__file__).parents[2] / "plugins/example_tcp", folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", folder / "source"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
        yield


@pytest.fixture
def server(installed):
    with frames_server() as server:
        yield server


def questions(**options):
    return lp.get_workload("questions", tokenizer=SimulatedTokenizer(), prompt_tokens=80, **options)


def test_it_conforms(server):
    check_backend(lp.get_backend("frames", port=server.port, api_key=KEY))
    check_workload(questions())


def test_it_outlasts_its_tickets_with_workers_and_keeps_none(server, tmp_path):
    backend = lp.get_backend("frames", port=server.port, api_key=KEY)
    result = lp.run(
        backend, questions(output_tokens=6), lp.Rate(20), duration=1.2, workers=2, out=tmp_path / "a"
    )
    assert result.summary.error_rate == 0 and len(server.tickets) > 2
    assert {(r.server_prompt_tokens, r.chunk_tokens) for r in result.records} == {(80, (2, 2, 2))}
    assert list(result.summary_by("replica")) == ["***"] and "ticket0" not in (tmp_path / "a").read_text()


def test_a_wrong_key_stops_the_run_early_and_is_not_shown(server):
    backend = lp.get_backend("frames", port=server.port, api_key="wrong-key-0123456789")
    result = lp.run(backend, questions(), lp.Concurrency(1), requests=150)
    assert result.summary.errors == {"http": 100} and "unknown key ***" in result.findings[0].message


def test_its_workload_follows_the_seed_in_every_command(server):
    backend = ["--backend", "frames", "--backend-option", f"port={server.port}", "--api-key", KEY]
    done = llmperf("run", *backend, *QUESTIONS, "--requests", 3, "--warmup", 0, "--json")
    assert (done.returncode, json.loads(done.stdout)["settings"]["seed"]) == (0, 3)
    written = llmperf("prompts", *QUESTIONS, "--api", "completions", "--requests", 3).stdout
    assert [json.loads(line)["prompt"] for line in written.splitlines()] == server.prompts
    search = "--objective latency<=9 --by concurrency --highest 1 --duration 0.2".split()
    assert llmperf("capacity", *backend, *QUESTIONS, *search).returncode == 0
    assert len(set(server.prompts)) == len(server.prompts) > 6
