import llmperf_sdk as lp


def test_llama_cpp_gives_the_same_tokens_under_load_and_shows_its_metrics(llama_cpp):
    backend = lp.get_backend("openai", url=llama_cpp, api="completions", server="llama.cpp", metrics=True)
    request = lp.Request("One, two, three, four, five,", output_tokens=8)
    # Quantized kernels differ with the batch size, by more than half-precision ones do.
    outcome = lp.check_consistency(backend, request, absolute_tolerance=0.2)
    assert outcome.consistent, str(outcome)
    assert outcome.compared == ("text", "finish reason", "tokens", "logprobs")
    assert outcome.result.records[0].text.startswith(" six, seven")
    assert outcome.result.server_metrics[0].waiting == 0
