"""The README's example and the walk-through, as they stand in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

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
        else:
            exits.append(subprocess.run(["sh", "-ec", code], env=env, timeout=150).returncode)
    return scope, exits


def test_the_readme(llama_cpp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("README.md", "python", {"http://127.0.0.1:8080/v1": llama_cpp})
    records = lp.load_result("run.jsonl").records
    seen = [(r.status, r.server_prompt_tokens, r.server_output_tokens) for r in records]
    assert seen == [("ok", 64, 16)] * 40


def test_the_walkthrough(llama_cpp, ollama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    addresses = {"http://127.0.0.1:8080/v1": llama_cpp, "http://127.0.0.1:11434": ollama}
    scope, (compared, gated) = follow("docs/walkthrough.md", "python|sh", addresses)
    assert [scope[name].summary.succeeded for name in ("result", "other")] == [10, 10]
    assert scope["found"].trials[0].result.summary.succeeded
    assert scope["model"].predict(32, 4) > 0
    assert (compared, "Ollama" in str(scope["comparison"]), Path("report.html").exists()) == (0, True, True)
    assert gated in (0, 4)  # a busy machine does slow the server down
    assert "latency.mean" in Path("comment.md").read_text(encoding="utf-8")
    assert scope["answer"]["summary"]["succeeded"] == 4
