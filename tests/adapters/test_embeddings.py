"""Embeddings and reranking, on OpenAI's routes, Together and Text Embeddings Inference."""

import json

import pytest
from command_line import llmperf
from fakes import codes
from scripted import Listed, Server, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_backend

TOKENIZER = SimulatedTokenizer()
THREE = lp.Request("q", documents=["a", "b", "c"])


def vectors(*indexes, **more):
    return {"data": [{"index": n, "embedding": [0.5, 1]} for n in indexes], **more}


def ranks(*indexes, name="relevance_score", **more):
    return [{"index": n, name: 0.0, **more} for n in indexes]


def send(name, api, answer, request=THREE, headers=None, **options):
    with Server(whole(answer, **headers or {})) as server:
        backend = lp.get_backend(name, url=server.url, model="m", api=api, **options)
        result = lp.run(backend, Listed(request), lp.Concurrency(1))
    return server.requests[-1], result.records[0]


@pytest.mark.parametrize("api", ["embeddings", "rerank"])
def test_a_run_has_latency_and_rates_and_no_token_times(simulated, api):
    workload = lp.Synthetic(TOKENIZER, prompt_tokens=[30, 50], batch_size=4)
    backend = lp.get_backend("openai", url=simulated.url, api=api)
    result = lp.run(backend, workload, lp.Concurrency(2), requests=80, prices={"input": 1e6, "output": 0})
    summary = result.summary
    assert all(r.inputs == 4 and r.server_prompt_tokens == r.requested_prompt_tokens for r in result.records)
    assert {record.prompt_tokens for record in result.records} <= {120, 140, 160, 180, 200}
    assert (summary.succeeded, summary.ttft.count, summary.tpot.count) == (80, 0, 0)
    assert summary.latency.count > 70
    assert summary.inputs_per_second == pytest.approx(4 * summary.requests_per_second)
    assert summary.prompt_tokens_per_second == pytest.approx(40 * summary.inputs_per_second, rel=0.1)
    assert summary.cost_per_request == pytest.approx(summary.prompt_tokens.mean)
    assert codes(result) <= {"too_few_samples", "client_lag", "concurrency_not_reached"}
    assert "inputs/s" in str(result)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_each_input_has_its_length_as_the_model_sees_it(from_hub, name):
    tokenizer, judge = from_hub(name)
    workload = lp.Synthetic(tokenizer, prompt_tokens=40, batch_size=30)
    to_embed, to_rank = (next(workload.requests(lp.Context(task=task))) for task in ("embed", "rerank"))
    texts = [to_embed.prompt, *to_embed.documents]
    assert [len(judge.encode(text)) for text in set(texts)] == [40] * 30
    assert [len(judge.encode(to_rank.prompt, text)) for text in set(to_rank.documents)] == [40] * 30


def test_a_dataset_in_batches_and_one_to_rank(simulated):
    def run(api, rows, **options):
        backend = lp.get_backend("openai", url=simulated.url, api=api)
        records = lp.run(backend, lp.Dataset(rows, TOKENIZER, **options), lp.Concurrency(1)).records
        return [(r.inputs, r.requested_prompt_tokens, r.server_prompt_tokens) for r in records]

    assert run("embeddings", ["a b", "c", "d e f"], batch_size=2) == [(2, 3, 3), (1, 3, 3)]
    assert run("rerank", [{"query": "a b", "documents": ["c", "d e"]}], count="server") == [(2, 7, 7)]


@pytest.mark.parametrize("name", ["openai", "together"])
def test_the_bodies(name):
    seen, record = send(name, "embeddings", vectors(3, 2, 1, 0), encoding_format="base64")
    assert (seen.path, seen.json) == (
        "/v1/embeddings",
        {"model": "m", "input": list("qabc"), "encoding_format": "base64"},
    )
    assert (record.status, record.inputs, record.ttft, record.output_tokens) == ("ok", 4, None, 0)
    seen, record = send(name, "rerank", {"results": ranks(2, 0, 1), "usage": {"total_tokens": 9}})
    assert (seen.path, seen.json) == (
        "/v1/rerank",
        {"model": "m", "query": "q", "documents": list("abc"), "return_documents": False},
    )
    assert (record.status, record.inputs, record.prompt_tokens) == ("ok", 3, 9)


def test_sglangs_bare_list_and_top_n():
    assert (
        send("openai", "rerank", ranks(0, 1, 2, name="score", meta_info={"prompt_tokens": 4}))[
            1
        ].prompt_tokens
        == 12
    )
    assert send("openai", "rerank", {"results": ranks(2)}, extra_body={"top_n": 1})[1].status == "ok"


def test_tei():
    headers = {"x_compute_tokens": 11, "x_queue_time": 2, "x_total_time": 9}
    seen, record = send("tei", "embeddings", [[0.1]] * 4, headers=headers)
    assert (seen.path, seen.json) == ("/v1/embed", {"inputs": list("qabc"), "truncate": False})
    assert (record.prompt_tokens, record.server_queue_time, record.server_total_time) == (11, 0.002, 0.009)
    seen, record = send("tei", "rerank", ranks(1, 0, 2, name="score"))
    assert (seen.json, record.status) == ({"query": "q", "texts": list("abc"), "truncate": False}, "ok")
    with pytest.raises(lp.ConfigError, match="takes 2 inputs a request, and this has 4"):
        send("tei", "embeddings", {"max_client_batch_size": 2})


@pytest.mark.parametrize(
    ("name", "api", "answer"),
    [
        ("openai", "embeddings", vectors(0, 1, 2)),
        ("openai", "embeddings", vectors(0, 1, 2, 3, 4)),
        ("openai", "embeddings", vectors(0, 1, 2, 2)),
        ("openai", "embeddings", {"data": [{"index": n, "embedding": []} for n in range(4)]}),
        ("openai", "embeddings", {"error": {"message": "no"}}),
        ("openai", "embeddings", b"data: [DONE]\n\n"),
        ("together", "rerank", {"results": ranks(0, 1)}),
        ("together", "rerank", {"results": [{"index": n} for n in range(3)]}),
        ("tei", "embeddings", [[0.1]] * 3),
        ("tei", "embeddings", [[0.1], [0.1], [0.1], None]),
        ("tei", "rerank", ranks(0, 0, 1, name="score")),
        ("tei", "rerank", {"error": "no"}),
    ],
)
def test_a_reply_with_the_wrong_results_fails(name, api, answer):
    record = send(name, api, answer)[1]
    assert (record.status, record.latency) == ("failed", None)
    assert record.error_kind in ("protocol", "server")


def test_an_echoed_document_is_taken_out_of_the_error():
    secret = "the merger with the northern bank closes on the ninth of May"
    _, record = send(
        "openai", "rerank", {"error": f"too long: {secret}"}, lp.Request("q", documents=[secret])
    )
    assert "merger" not in record.error


@pytest.mark.parametrize(
    ("api", "options", "error"),
    [
        ("chat", {"batch_size": 2, "output_tokens": 1}, "batch_size needs a backend for embeddings"),
        ("chat", {}, "give output_tokens"),
        ("embeddings", {"turns": 2}, "no turns"),
        ("embeddings", {"images": 1}, "images need"),
        ("rerank", {"query_tokens": 20}, "no room for text"),
    ],
)
def test_a_workload_that_does_not_suit_is_refused(simulated, api, options, error):
    backend = lp.get_backend("openai", url=simulated.url, api=api)
    with pytest.raises(lp.ConfigError, match=error):
        lp.run(backend, lp.Synthetic(TOKENIZER, prompt_tokens=20, **options), lp.Concurrency(1), requests=1)


def test_the_kit_passes_it(simulated):
    check_backend(lp.get_backend("openai", url=simulated.url, api="embeddings"))


def test_a_sweep_from_the_command_line_with_workers(simulated):
    flags = "--tokenizer simulated --api embeddings --prompt-tokens 20,40 --batch-size 3"
    flags += " --concurrency 2 --workers 2 --json"
    cells = json.loads(llmperf("sweep", "--url", simulated.url, *flags.split()).stdout)["cells"]
    assert sorted(cell["summary"]["prompt_tokens"]["max"] for cell in cells) == [60, 120]
    assert all(cell["summary"]["inputs_per_second"] > 0 for cell in cells)
