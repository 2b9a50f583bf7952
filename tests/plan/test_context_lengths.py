"""Exact lengths for workload plugins, judged by the simulated server's own counts."""

from itertools import count, islice

import pytest
from fakes import Steady

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOOL = {"type": "function", "function": {"name": "look_up", "description": "Finds a thing", "parameters": {}}}
SYSTEM = {"role": "system", "content": "Answer from the notes."}
SHAPES = {
    "text": lp.Request("Which is it?"),
    "empty": lp.Request(""),
    "chat": lp.Request(messages=[SYSTEM, {"role": "user", "content": "Which is it?"}]),
    "system only": lp.Request(messages=[SYSTEM]),
    "parts": lp.Request(messages=[{"role": "user", "content": [{"type": "text", "text": "Which is it?"}]}]),
}


class Padded:
    def __init__(self, request, tokens=200, seed=1, tokenizer=None):
        self.request, self.tokens, self.seed = request, tokens, seed
        self.tokenizer = tokenizer or SimulatedTokenizer()

    def requests(self, context):
        for extra in count():
            padded = context.fit(self.request, tokens=self.tokens + extra)
            assert context.count(padded) == padded.prompt_tokens
            yield padded


def measure(simulated, workload, api="chat", **options):
    backend = lp.get_backend("openai", url=simulated.url, api=api)
    return lp.run(
        backend, lp.amend(workload, output_tokens=1, **options), lp.Concurrency(1), requests=3
    ).records


@pytest.mark.parametrize(("shape", "api"), [*((name, "chat") for name in SHAPES), ("text", "completions")])
def test_a_request_is_padded_to_what_the_server_counts(simulated, shape, api):
    records = measure(simulated, Finite(Padded(SHAPES[shape])), api)
    assert [record.server_prompt_tokens for record in records] == [200, 201, 202]
    assert shape in ("empty", "system only") or all(
        "Which is it?" in str(r.prompt or r.messages) for r in records
    )


class Finite:
    """Keeps the run from making thousands of prompts ahead."""

    def __init__(self, inner):
        self.inner, self.tokenizer, self.seed = inner, inner.tokenizer, inner.seed

    def requests(self, context):
        return islice(self.inner.requests(context), 3)


def test_tools_that_are_added_later_count_too(simulated):
    records = measure(simulated, Finite(Padded(SHAPES["chat"])), tools=[TOOL])
    assert [record.server_prompt_tokens for record in records] == [200, 201, 202]


def test_token_ids_are_padded_with_ids(simulated):
    records = measure(simulated, Finite(Padded(lp.Request([5, 6, 7]))), "completions")
    assert [(r.server_prompt_tokens, r.prompt_ids[:3]) for r in records] == [
        (n, (5, 6, 7)) for n in (200, 201, 202)
    ]


def test_padding_differs_with_each_call_and_follows_the_seed(simulated):
    def starts(seed):
        return [
            record.prompt[:50] for record in measure(simulated, Finite(Padded(SHAPES["text"], seed=seed)))
        ]

    assert starts(1) == starts(1) and len({*starts(1), *starts(2)}) == 6


def test_a_real_template_is_counted(from_hub):
    ours, judge = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    seen = []

    class Chat:
        form = "chat"

        async def generate(self, request, reply):
            seen.append(request)

    workload = Padded(SHAPES["chat"], 400, tokenizer=ours)
    lp.run(Chat(), lp.Mix({"a": workload}), lp.Concurrency(1), requests=2)
    texts = [
        judge.apply_chat_template(list(r.messages), add_generation_prompt=True, tokenize=False) for r in seen
    ]
    assert [len(judge.encode(text, add_special_tokens=False)) for text in texts] == [400, 401]


def test_a_request_that_is_too_long_or_has_no_tokenizer_is_refused():
    with pytest.raises(lp.ConfigError, match="cannot be padded to 2"):
        lp.run(Steady(), Padded(SHAPES["text"], 2), lp.Concurrency(1), requests=1)
    without = Padded(SHAPES["text"])
    without.tokenizer = None
    with pytest.raises(lp.ConfigError, match="needs a tokenizer"):
        lp.run(Steady(), without, lp.Concurrency(1), requests=1)
