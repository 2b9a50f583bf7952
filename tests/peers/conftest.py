import pytest
from peer_files import write

import llmperf_sdk as lp


@pytest.fixture
def opened(tmp_path):
    """Return a function that writes JSON values, one to a line, and opens the file."""
    return lambda *values, run=None: lp.load_result(write(tmp_path, *values), run=run)
