import os
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import llmperf

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example"
CHECKS = """
import sys
import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend, check_tokenizer, check_workload

check_backend(lp.get_backend("native-llama", url=sys.argv[1]))
check_tokenizer(lp.get_tokenizer("bytes"))
check_workload(lp.get_workload("sums"))
print("conforms")
"""


@pytest.mark.heavy
def test_the_example_installs_is_found_and_conforms(llama_cpp, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path, EXAMPLE], check=True)
    env, url = os.environ | {"PYTHONPATH": str(tmp_path)}, llama_cpp.removesuffix("/v1")
    assert "native-llama   llmperf-example 1.0" in llmperf("plugins", env=env).stdout
    assert subprocess.check_output([sys.executable, "-c", CHECKS, url], env=env, text=True) == "conforms\n"
