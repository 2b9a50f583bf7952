import json

import pytest
from command_line import llmperf

import llmperf_sdk as lp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("api", "options", "requests"),
    [
        ("completions", {}, 40),
        ("chat", {"transport": "httpx"}, 12),
        ("completions", {"stream": False}, 8),
    ],
)
def test_every_request_has_the_asked_lengths(llama_cpp, from_hub, api, options, requests):
    backend = lp.get_backend("openai", url=llama_cpp, api=api, server="llama.cpp", **options)
    workload = lp.Synthetic(from_hub(SMOL)[0], prompt_tokens=64, output_tokens=16)
    result = lp.run(backend, workload, lp.Concurrency(4), requests=requests)
    seen = [(r.status, r.error, r.server_prompt_tokens, r.server_output_tokens) for r in result.records]
    assert seen == [("ok", None, 64, 16)] * requests
    assert result.settings.backend["model"] == "smol"


def test_the_command_line_reports_a_prompt_that_is_too_long(llama_cpp):
    ran = llmperf(
        "run", "--url", llama_cpp, "--tokenizer", SMOL, "--prompt-tokens", 9000, "--requests", 2, "--json"
    )
    assert ran.returncode == 1
    assert "request (9000 tokens) exceeds" in json.loads(ran.stdout)["findings"][0]["message"]
