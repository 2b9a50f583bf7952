"""What a plain run leaves unloaded until it has measured, and what it shows on a terminal meanwhile."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from command_line import command


def test_a_run_loads_only_its_own_plugin_and_no_numpy(simulated):
    code = f"""if True:
        import json, sys, llmperf_sdk as lp
        from llmperf_sdk.testing import SimulatedTokenizer
        backend = lp.get_backend("openai", url={simulated.url!r})
        workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=32, output_tokens=2)
        lp.run(backend, workload, lp.Concurrency(1), requests=1)
        print(json.dumps(list(sys.modules)))"""
    for _ in range(2):  # the first may have to list the installed plugins
        loaded = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert {name for name in loaded if name.startswith("llmperf") and "." not in name} == {
        "llmperf_sdk",
        "llmperf_openai",
    }
    assert not loaded & {"numpy", "transformers", "typer", "llmperf_sdk._studies.sweep"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_figures_and_is_left_clean(simulated):
    ours, theirs = os.openpty()
    flags = "--tokenizer simulated --prompt-tokens 32 --output-tokens 2 --concurrency 2 --duration 2 --json"
    arguments = command("run", "--url", simulated.url, *flags.split())
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        drawn = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how Linux ends a terminal
            while data := terminal.read(4096):
                drawn += data
        shown = json.load(process.stdout)
    assert shown["summary"]["succeeded"] > 0
    assert b"0 failed" in drawn and b"ttft p50" in drawn
    assert drawn.endswith(b"\r\x1b[K\r\n\x1b[K\x1b[A\r")
