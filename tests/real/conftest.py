import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

import pytest

from real import servers


def serve(server: AbstractContextManager[str]) -> Iterator[str]:
    try:
        with server as url:
            yield url
    except servers.Unavailable as reason:
        # In CI a skip would hide that nothing was checked against a real server.
        if os.environ.get("LLMPERF_REQUIRE_SERVERS") or os.environ.get("CI"):
            pytest.fail(str(reason), pytrace=False)
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def llama_cpp() -> Iterator[str]:
    """The base URL of a llama-server that has SmolLM2-135M-Instruct as "smol"."""
    yield from serve(servers.llama_cpp())


@pytest.fixture(scope="session")
def ollama() -> Iterator[str]:
    """The root URL of an Ollama that has the same model, also as "smol"."""
    yield from serve(servers.ollama())
