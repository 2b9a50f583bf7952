import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend
from real.servers import MODEL_ID


@pytest.mark.heavy
def test_llama_cpp_conforms_and_cached_tokens_count_in_the_prompt(llama_cpp, from_hub):
    backend = lp.get_backend("anthropic", url=llama_cpp, temperature=0)
    check_backend(backend)
    workload = lp.Synthetic(
        from_hub(MODEL_ID)[0], prompt_tokens=56, output_tokens=2, system="Be brief.", prefix_tokens=24, seed=0
    )
    records = lp.run(backend, workload, lp.Concurrency(1), requests=3).records
    assert [record.error or record.server_prompt_tokens for record in records] == [56] * 3
    assert records[-1].cached_tokens >= 24
