import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import llmperf
from histories import run_at, runs_at, saved
from typer.testing import CliRunner

import llmperf_sdk as lp
from llmperf_sdk._cli import app
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

PAGE = Path(__file__).parents[2] / "docs/history.md"


def history(*args):
    return CliRunner().invoke(app, ["history", *map(str, args)], catch_exceptions=False)


@pytest.mark.heavy
def test_the_docs_recipe_fails_the_commit_that_slowed_the_server(tmp_path):
    (recipe,) = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)

    def ci_job(server, commit):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "URL": server.url, "TOKENIZER": "simulated", "COMMIT": commit}
        (tmp_path / "comment.md").unlink(missing_ok=True)
        return subprocess.run(["sh", "-ec", recipe], cwd=tmp_path, env=env, capture_output=True, text=True)

    quick = {"prefill_per_token": 0, "decode_per_token": 0.0005, "batch_slowdown": 0}
    with SimulatedServer(overhead=0.1, **quick) as server:
        (tmp_path / "runs").mkdir()
        for n in range(3):  # in this process, which is quicker
            workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=256, output_tokens=32)
            options = {
                "requests": 40,
                "warmup": 8,
                "tags": {"commit": n},
                "out": tmp_path / f"runs/{n}.jsonl",
            }
            lp.run(lp.get_backend("openai", url=server.url), workload, lp.Concurrency(8), **options)
        same = ci_job(server, "same")
    assert same.returncode in (0, 5), same.stdout + same.stderr  # a busy machine makes it inconclusive
    with SimulatedServer(overhead=0.15, **quick) as server:
        slow = ci_job(server, "slow")
    assert slow.returncode == 4, slow.stdout + slow.stderr
    assert re.search(r"gate: worse\n  ttft.p90 changed by \+[3-6]\d.* \(commit=slow\)", slow.stdout)
    assert (tmp_path / "comment.md").read_text().startswith("## Performance gate: worse")


@pytest.mark.parametrize(
    ("runs", "flags", "code"),
    [
        (runs_at([1] * 4 + [1.3] * 4), [], 0),
        (runs_at([1] * 4 + [1.3] * 4), ["--fail-if", "ttft.p90>10%"], 4),
        (runs_at([1] * 4 + [1.3] * 4), ["--fail-if", "ttft.p90>10%", "--since", "c4.jsonl"], 0),
        (runs_at([1]), ["--fail-if", "ttft.p50"], 5),
        (runs_at([1]), ["--fail-if", "ttft.p50", "--ignore", "inconclusive"], 0),
        ([*runs_at([1] * 4), run_at(4, failed=9)], ["--fail-if", "ttft.p50"], 6),
    ],
)
def test_exit_codes_are_those_of_compare(runs, flags, code, tmp_path):
    assert history(saved(runs, tmp_path), *flags).exit_code == code


def test_json_has_the_chosen_metrics_and_the_gate(tmp_path):
    files = saved(runs_at([1] * 4 + [1.3] * 4), tmp_path).iterdir()
    plain = json.loads(history(*files, "--metric", "tpot.mean", "--fail-if", "ttft.p90", "--json").stdout)
    assert [(change["metric"], change["tags"]) for change in plain["changes"]] == [
        ("tpot.mean", {"commit": "c4"}),
        ("ttft.p90", {"commit": "c4"}),
    ]
    assert plain["gate"]["decision"] == "worse"


def test_an_unlike_run_is_bad_input(tmp_path):
    done = llmperf("history", saved([*runs_at([1] * 3), run_at(3, load={"rate": 5})], tmp_path))
    assert done.returncode == 2
    assert "c3.jsonl (commit=c3) is unlike" in done.stderr


def test_the_page_opens_with_the_answer(tmp_path):
    history(saved(runs_at([1] * 4 + [1.3] * 4), tmp_path), "--html", page := tmp_path / "trend.html")
    assert "rose by 30.0% at commit=c4" in page.read_text(encoding="utf-8")
