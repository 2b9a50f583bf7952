import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and the real servers should start once."""
    for item in items:
        group = "real" if item.path.parent.name == "real" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def shared():
    """Other projects' sample files, which lie beside the checkout where they are to be had."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the sample files in ../shared")
    return folder


@pytest.fixture(scope="session")
def from_hub():
    """Gives a hub id's tokenizer twice: ours, and transformers' own to judge it."""
    loaded = {}

    def load(name):
        from transformers import AutoTokenizer

        if name not in loaded:
            try:
                judge = AutoTokenizer.from_pretrained(name)
            except OSError:
                if os.environ.get("CI"):
                    raise
                pytest.skip(f"cannot download {name}")
            loaded[name] = lp.get_tokenizer(name), judge
        return loaded[name]

    return load


@pytest.fixture(scope="session")
def simulated():
    with SimulatedServer(overhead=0.001, prefill_per_token=0, decode_per_token=0.001) as server:
        yield server
