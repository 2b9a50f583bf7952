import pytest
from scripted import Listed

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend
from real.servers import MODEL_ID


@pytest.mark.parametrize(("api", "count"), [("chat", "server"), ("generate", "model")])
def test_it_conforms_and_prompts_are_exact(ollama, from_hub, api, count):
    backend = lp.get_backend("ollama", url=ollama, api=api, temperature=0)
    check_backend(backend)
    workload = lp.Synthetic(from_hub(MODEL_ID)[0], prompt_tokens=48, output_tokens=2, seed=0, count=count)
    records = lp.run(backend, workload, lp.Concurrency(1), requests=3).records
    assert [record.error or record.server_prompt_tokens for record in records] == [48] * 3
    assert all(record.server_prefill_time < record.server_total_time for record in records)


def test_a_schema_token_detail_and_too_long_a_prompt(ollama):
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
    constraint = lp.Constraint(json_schema=schema | {"additionalProperties": False})
    requests = Listed(
        lp.Request("Are you sure?", output_tokens=30, constraint=constraint, token_detail=True),
        lp.Request("word " * 2000, output_tokens=1),
    )
    backend = lp.get_backend("ollama", url=ollama, temperature=0)
    constrained, long = lp.run(backend, requests, lp.Concurrency(1)).records
    assert constrained.conformance == "conforms"
    assert "".join(token.text for token in constrained.output_detail) == constrained.text
    assert long.http_status == 400 and "context length" in long.error
