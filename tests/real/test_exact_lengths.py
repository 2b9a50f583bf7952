"""Servers confirm prompt lengths in their own counts."""

import pytest

import llmperf_sdk as lp
from real.servers import MODEL_ID, MODEL_NAME

SHARED = {"system": "Be brief.", "prefix_tokens": 16}


def server_counts(url, server, api, tokenizer, **options):
    backend = lp.get_backend("openai", url=url, model=MODEL_NAME, server=server, api=api)
    workload = lp.Synthetic(tokenizer, prompt_tokens=56, output_tokens=1, seed=0, **options)
    result = lp.run(backend, workload, lp.Concurrency(1), requests=4)
    return [record.error or record.server_prompt_tokens for record in result.records]


@pytest.fixture(scope="module")
def asking(llama_cpp):
    return lp.get_tokenizer(f"server:{llama_cpp}")


@pytest.mark.parametrize(
    ("api", "options"), [("chat", {}), ("chat", SHARED), ("completions", {"token_ids": True})]
)
def test_llama_cpp_with_its_own_tokenizer(llama_cpp, asking, api, options):
    assert asking.describe()["server"] == "llama.cpp"
    assert server_counts(llama_cpp, "llama.cpp", api, asking, **options) == [56] * 4


@pytest.mark.parametrize(
    ("api", "options"), [("chat", SHARED), ("completions", {"token_ids": True, **SHARED})]
)
def test_llama_cpp_with_the_models_files(llama_cpp, from_hub, api, options):
    assert server_counts(llama_cpp, "llama.cpp", api, from_hub(MODEL_ID)[0], **options) == [56] * 4


@pytest.mark.parametrize("options", [{}, SHARED])
def test_ollama_with_a_server_count(ollama, from_hub, options):
    counts = server_counts(f"{ollama}/v1", "ollama", "chat", from_hub(MODEL_ID)[0], count="server", **options)
    assert counts == [56] * 4
