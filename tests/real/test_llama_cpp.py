import json

import pytest
from command_line import llmperf

import llmperf_sdk as lp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("api", "options", "requests"),
    [
        ("completions", {}, 10),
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


@pytest.mark.heavy
def test_a_url_and_a_tokenizer_are_enough_for_exact_lengths(llama_cpp):
    flags = "--prompt-tokens 48 --output-tokens 80 --requests 2 --json".split()
    shown = json.loads(llmperf("run", "--url", llama_cpp, "--tokenizer", SMOL, *flags).stdout)
    lengths = [
        shown["summary"][f"{part}_tokens"][end] for part in ("prompt", "output") for end in ("min", "max")
    ]
    assert (lengths, shown["settings"]["backend"]["server"]) == ([48, 48, 80, 80], "llama.cpp")


def test_a_row_that_is_sent_again_is_not_answered_from_the_cache(llama_cpp):
    backend = lp.get_backend("openai", url=llama_cpp, api="completions")
    result = lp.run(
        backend, lp.Dataset(["One two three four five"], output_tokens=1), lp.Concurrency(1), requests=3
    )
    assert [(r.cached_tokens, r.repeated_prompt) for r in result.records[1:]] == [(0, False)] * 2


def test_the_command_line_reports_a_prompt_that_is_too_long(llama_cpp):
    ran = llmperf(
        "run", "--url", llama_cpp, "--tokenizer", SMOL, "--prompt-tokens", 9000, "--requests", 2, "--json"
    )
    assert ran.returncode == 1
    assert "request (9000 tokens) exceeds" in json.loads(ran.stdout)["findings"][0]["message"]
