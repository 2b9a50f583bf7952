import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NEED_REAL_SERVERS = ("README.md", "walkthrough.md")  # tests/real runs these


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in NEED_REAL_SERVERS],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for example in examples(page):
        exec(example, scope)
    for name in [name for name in scope if name.startswith("test_")]:
        scope[name]()
    # An example that only defines things would pass without having reached the SDK.
    assert any(type(value).__module__.startswith("llmperf_") for value in scope.values())


@pytest.mark.heavy
def test_the_embedding_examples_pass_strict_type_checking(tmp_path):
    (program := tmp_path / "embedding.py").write_text("\n".join(examples(ROOT / "docs/embedding.md")))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [
        name for name, text in pages.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text
    ]
    assert stale == [], "run make docs"


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    roots = [ROOT / "llmperf_sdk", ROOT / "llmperf_sdk/_core", ROOT]
    assert len(named) > 20
    assert [name for name in named if not any((root / name).is_file() for root in roots)] == []
