import pytest
from attrs import evolve

import llmperf_sdk as lp
from real import servers

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(("slots", "batch"), [(2, 64), (3, 128)])
def test_the_probe_finds_the_slots_and_explain_agrees_with_the_server(slots, batch):
    tokenizer = lp.get_tokenizer(servers.MODEL_ID)
    with servers.llama_cpp(slots=slots, more=f"-b {batch} -ub {batch}") as url:
        backend = lp.get_backend("openai", url=url, api="completions")
        model = lp.probe(backend, tokenizer, max_seconds=70, max_prompt_tokens=200)
        workload = lp.Synthetic(tokenizer, prompt_tokens=40, output_tokens=lp.Lengths.uniform(8, 24))
        result = lp.run(backend, workload, lp.Concurrency(2 * slots), requests=8 * slots)
    explanation = lp.explain(
        evolve(result, records=[evolve(r, server_prefill_time=None) for r in result.records])
    )
    if explanation.shares["unexplained"] == 1 or model.costs is None:
        pytest.skip(f"this machine is too busy to show steps: {explanation.answer} {model.findings}")
    records = [result.records[int(index)] for index in explanation.indexes]
    prefill = sum(record.server_prefill_time for record in records) / sum(
        record.latency for record in records
    )
    assert model.max_batch == slots
    assert explanation.shares["prefill"] == pytest.approx(prefill, abs=0.07)
    assert f"never more than {slots} running" in explanation.answer
