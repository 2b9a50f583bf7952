"""Embeddings and an agent's trace on llama.cpp."""

import json

import pytest
from fakes import codes

import llmperf_sdk as lp
from real import servers
from real.conftest import serve


@pytest.fixture(scope="module")
def embedding_server():
    yield from serve(servers.llama_cpp(slots=2, context_tokens=256, more="--embeddings --pooling mean"))


@pytest.fixture(scope="module")
def one_slot():
    yield from serve(servers.llama_cpp(slots=1, context_tokens=2048))


@pytest.mark.parametrize("encoding_format", [None, "base64"])
def test_embeddings_have_their_lengths(embedding_server, from_hub, encoding_format):
    workload = lp.Synthetic(from_hub(servers.MODEL_ID)[0], prompt_tokens=17, batch_size=3)
    backend = lp.get_backend(
        "openai", url=embedding_server, api="embeddings", encoding_format=encoding_format
    )
    result = lp.run(backend, workload, lp.Concurrency(1), requests=3)
    assert [(r.status, r.inputs, r.server_prompt_tokens, r.ttft) for r in result.records] == [
        ("ok", 3, 51, None)
    ] * 3
    assert result.summary.prompt_tokens_per_second == pytest.approx(17 * result.summary.inputs_per_second)


def test_an_agent_gets_the_cache_hits_that_its_trace_implies(one_slot, from_hub, tmp_path):
    lengths = [(108, 0), (158, 100), (208, 120), (258, 190)]  # blocks in all, and those of the turn before
    calls, ids = [], []
    for n, (blocks, known) in enumerate(lengths):
        ids = [*ids[:known], *range(1000 * n, 1000 * n + blocks - known)]
        calls.append({"t": n, "in": 64 * blocks, "out": 100, "hash_ids": ids})
    (path := tmp_path / "agent.json").write_text(json.dumps({"block_size": 64, "requests": calls}))
    backend, tokenizer = lp.get_backend("openai", url=one_slot), from_hub(servers.MODEL_ID)[0]
    with pytest.raises(lp.ConfigError, match="the context has 2,048"):
        lp.run(backend, lp.Trace(path, tokenizer), lp.Replay())
    result = lp.run(backend, lp.Trace(path, tokenizer, prompt_scale=1 / 64, output_scale=0.02), lp.Replay(10))
    assert [record.server_prompt_tokens for record in result.records] == [108, 158, 208, 258]
    assert [record.cached_tokens for record in result.records[1:]] == [100, 120, 190]
    assert [record.intended_cached_tokens for record in result.records] == [0, 100, 120, 190]
    assert not codes(result) & {"cache_hits", "cache_misses", "prompt_count_differs"}
