"""The README's example and the walk-through, as they stand in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

import llmperf_sdk as lp

ROOT = Path(__file__).parents[2]


def follow(page, languages, addresses):
    """Gives the names that the Python examples defined, and each shell example's exit code."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for written, actual in addresses.items():
        text = text.replace(written, actual)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    scope, exits = {"__name__": "example"}, []
    for language, code in re.findall(rf"^```({languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, scope)
        elif language == "toml":
            Path("plan.toml").write_text(code, encoding="utf-8")
        else:
            exits.append(subprocess.run(["sh", "-ec", code], env=env, timeout=150).returncode)
    return scope, exits


def test_the_readme(llama_cpp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("README.md", "python", {"http://127.0.0.1:8080": llama_cpp.removesuffix("/v1")})
    records = lp.load_result("run.jsonl").records
    seen = [(r.status, r.server_prompt_tokens, r.server_output_tokens) for r in records]
    assert seen == [("ok", 48, 8)] * 16


@pytest.mark.heavy
def test_the_walkthrough(llama_cpp, ollama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    addresses = {"http://127.0.0.1:8080": llama_cpp.removesuffix("/v1"), "http://127.0.0.1:11434": ollama}
    scope, (measured, compared, sized, gated) = follow("docs/walkthrough.md", "python|sh|toml", addresses)
    first, second = map(lp.load_result, ["llama.jsonl", "ollama.jsonl"])
    assert (measured, compared, sized) == (0, 0, 0)
    assert [record.server_prompt_tokens for record in first.records] == [40] * 10
    # With no tokenizer, single prompts stray by the words that they drew, and the result must say how far.
    errors = [record.server_prompt_tokens / 40 - 1 for record in second.records]
    (approximate,) = (finding for finding in second.findings if finding.code == "prompts_approximate")
    assert abs(fmean(errors)) <= 0.05
    assert f"from {min(errors):+.1%} to {max(errors):+.1%}" in approximate.message
    told = [run.settings.backend["server_info"] for run in (first, second)]
    assert [(info["kind"], info.get("slots"), info["context_tokens"]) for info in told] == [
        ("llama.cpp", 4, 1024),
        ("ollama", None, 1024),
    ]
    best = lp.load_sizing("sizing").best
    assert (best.replicas - 1) * best.capacity < 20 <= best.replicas * best.capacity
    assert gated in (0, 4)  # a busy machine does slow the server down
    assert "latency.mean" in Path("comment.md").read_text(encoding="utf-8")
    assert [Path(page).exists() for page in ("report.html", "sizing.html")] == [True, True]
    assert scope["answer"]["summary"]["succeeded"] == 4
