from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
HUB = [GPT2, SMOL, "google/flan-t5-small", "google-bert/bert-base-uncased"]
seeds = st.integers(0, 2**64)


def prompts(workload, n, **context):
    return [request.prompt for request in islice(workload.requests(lp.Context(**context)), n)]


def in_template(judge, prompt):
    messages = [{"role": "user", "content": prompt}]
    return judge.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


@pytest.mark.parametrize("name", HUB)
@settings(max_examples=40)
@given(tokens=st.integers(1, 12) | st.integers(1, 4000), seed=seeds)
def test_exact_prompt_has_the_asked_length(from_hub, name, tokens, seed):
    tokenizer, judge = from_hub(name)
    prompt = lp.exact_prompt(tokenizer, tokens, seed=seed)
    ids = judge.encode(prompt, add_special_tokens=False)
    assert len(ids) == tokens
    assert not set(ids) & set(judge.all_special_ids)
    assert prompt == prompt.strip() == lp.exact_prompt(tokenizer, tokens, seed=seed)


@pytest.mark.parametrize("name", HUB)
@settings(max_examples=25)
@given(tokens=st.integers(3, 600), seed=seeds)
def test_a_plain_prompt_includes_its_special_tokens(from_hub, name, tokens, seed):
    tokenizer, judge = from_hub(name)
    workload = lp.Synthetic(tokenizer, prompt_tokens=tokens, output_tokens=1)
    assert [len(judge.encode(prompt)) for prompt in prompts(workload, 3, seed=seed)] == [tokens] * 3


@settings(max_examples=40)
@given(tokens=st.integers(31, 40) | st.integers(31, 2000), seed=seeds)
def test_a_chat_prompt_includes_its_template(from_hub, tokens, seed):
    tokenizer, judge = from_hub(SMOL)
    workload = lp.Synthetic(tokenizer, prompt_tokens=tokens, output_tokens=1)
    for prompt in prompts(workload, 3, seed=seed, form="chat"):
        assert len(in_template(judge, prompt)) == tokens


def test_a_text_count_leaves_the_template_out(from_hub):
    tokenizer, judge = from_hub(SMOL)
    workload = lp.Synthetic(tokenizer, prompt_tokens=20, output_tokens=1, count="text")
    assert len(judge.encode(prompts(workload, 1, form="chat")[0])) == 20


def test_a_length_within_the_template_is_refused(from_hub):
    workload = lp.Synthetic(from_hub(SMOL)[0], prompt_tokens=30, output_tokens=1)
    with pytest.raises(lp.ConfigError, match=r"take 30\. Ask for at least 31"):
        prompts(workload, 1, form="chat")


def test_an_unknown_template_counts_the_text_and_says_so(from_hub):
    tokenizer, judge = from_hub(GPT2)
    findings = []
    workload = lp.Synthetic(tokenizer, prompt_tokens=20, output_tokens=1)
    assert len(judge.encode(prompts(workload, 1, form="chat", report=findings.append)[0])) == 20
    assert [finding.code for finding in findings] == ["template_unknown"]


@pytest.mark.parametrize("name", HUB)
def test_no_two_prompts_start_alike(from_hub, name):
    tokenizer, judge = from_hub(name)
    workload = lp.Synthetic(tokenizer, prompt_tokens=12, output_tokens=1)
    runs = [
        [tuple(judge.encode(p, add_special_tokens=False)) for p in prompts(workload, 1500, seed=seed)]
        for seed in (1, 2)
    ]
    assert len({ids[0] for ids in runs[0][:128]}) == 128
    assert len({ids[:2] for ids in runs[0]}) == 1500
    assert len({ids[:4] for ids in runs[0] + runs[1]}) == 3000


def test_the_seed_is_drawn_recorded_and_repeatable(simulated):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)

    def run(seed=None):
        workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=80, output_tokens=1, seed=seed)
        return lp.run(backend, workload, lp.Concurrency(1), requests=10, warmup=1)

    first, second = run(), run()
    again = run(first.settings.seed)
    sent = [r.prompt for result in (first, second) for r in (*result.warmup_records, *result.records)]
    assert len({tuple(prompt.split()[:4]) for prompt in sent}) == 22
    assert second.summary.cached_tokens.max == 0
    assert [r.prompt for r in again.records] == [r.prompt for r in first.records]
    assert again.summary.cached_tokens.min == 64
    assert "cache_hits" in [finding.code for finding in again.findings]


class NoTemplate:
    name = "no template"
    encode, decode = SimulatedTokenizer().encode, SimulatedTokenizer().decode


def test_a_server_count_allows_for_a_template_that_the_tokenizer_lacks(simulated):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    workload = lp.Synthetic(NoTemplate(), prompt_tokens=128, output_tokens=1, count="server")
    result = lp.run(backend, workload, lp.Concurrency(2), requests=6)
    assert {record.server_prompt_tokens for record in result.records} == {128}
    assert {len(NoTemplate().encode(record.prompt)) for record in result.records} == {119}
    assert sum("generation" in request for request in result.settings.setup_requests) == 2


class Characters:
    name = "characters"

    def encode(self, text):
        return [ord(char) for char in text]

    def decode(self, ids):
        return "".join(map(chr, ids))


def test_a_server_count_with_the_wrong_tokenizer_is_refused(simulated):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    workload = lp.Synthetic(Characters(), prompt_tokens=128, output_tokens=1, count="server")
    with pytest.raises(lp.ConfigError, match="does not count text as the tokenizer characters does"):
        lp.run(backend, workload, lp.Concurrency(1), requests=1)


class CountsOnly:
    name = "counts only"

    def encode(self, text):
        return [len(word) for word in text.split()]

    def decode(self, ids):
        raise NotImplementedError


@given(tokens=st.integers(1, 300), seed=seeds)
def test_the_least_of_tokenizers_is_enough(tokens, seed):
    assert len(lp.exact_prompt(Characters(), tokens, seed=seed)) == tokens
    assert len(lp.exact_prompt(CountsOnly(), tokens, seed=seed).split()) == tokens


def test_an_impossible_length_is_an_error_and_never_a_near_miss():
    class Pairs(Characters):
        def encode(self, text):
            return list(text.encode("utf-16-le"))

        def decode(self, ids):
            return bytes(ids).decode("utf-16-le")

    assert len(lp.exact_prompt(Pairs(), 10)) == 5
    with pytest.raises(lp.ConfigError, match="exactly 11 tokens"):
        lp.exact_prompt(Pairs(), 11)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt_tokens": 0}, "prompt_tokens must be"),
        ({"output_tokens": 2.5}, "output_tokens must be"),
        ({"count": "models"}, "did you mean 'model'"),
        ({"tokenizer": "gpt2"}, "get_tokenizer loads one"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        lp.Synthetic(**{"tokenizer": Characters(), "prompt_tokens": 8, "output_tokens": 8} | options)
