import os

import pytest


@pytest.fixture(autouse=True)
def usual_process(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "LLMPERF_API")):
            monkeypatch.delenv(name)
    before = os.umask(0o022)
    yield
    os.umask(before)
