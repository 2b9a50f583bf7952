import json
import re
import subprocess
import sys
from functools import cache
from itertools import islice
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from trained_tokenizers import KINDS, trained

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_exact_prompts, prompt_cases
from llmperf_sdk.testing._cases import PASSAGES, PromptCase


@pytest.fixture(scope="module")
def of_kind(tmp_path_factory):
    return cache(lambda kind: trained(kind, tmp_path_factory.mktemp(kind)))


def requests(tokenizer, n=1, context=None, **options):
    workload = lp.Synthetic(tokenizer, output_tokens=1, **options)
    return list(islice(workload.requests(context or lp.Context()), n))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100)
@given(case=prompt_cases(max_tokens=400))
def test_prompts_are_exact(of_kind, kind, case):
    tokenizer, judge = of_kind(kind)
    check_exact_prompts(tokenizer, case, judge=judge)


@given(prompt_cases(max_tokens=100))
def test_a_plugin_author_needs_no_judge(case):
    check_exact_prompts(SimulatedTokenizer(), case)


@pytest.mark.parametrize("tokens", [1, 131_072])
@pytest.mark.parametrize("kind", KINDS)
def test_the_shortest_and_longest_prompts(of_kind, kind, tokens):
    tokenizer, judge = of_kind(kind)
    assert len(judge.encode(lp.exact_prompt(tokenizer, tokens, seed=0))) == tokens


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("corpus", ["".join(PASSAGES), "." * 500, "x" + " " * 100_000 + "y"], ids=len)
def test_a_hard_corpus_takes_few_passes(of_kind, kind, corpus, tmp_path):
    tokenizer, judge = of_kind(kind)
    sizes = []

    def encode(text):
        sizes.append(len(ids := tokenizer.encode(text)))
        return ids

    counted = SimpleNamespace(name=kind, encode=encode, decode=tokenizer.decode)
    (path := tmp_path / "corpus.txt").write_text(corpus, encoding="utf-8")
    (request,) = requests(counted, prompt_tokens=3000, text=path)
    assert len(judge.encode(request.prompt)) == 3000
    assert sum(size > 1500 for size in sizes) <= 12


def test_random_vocabulary_encodes_again_to_its_length(of_kind):
    tokenizer, judge = of_kind("byte-bpe")
    assert len(judge.encode(requests(tokenizer, prompt_tokens=4000, text="random")[0].prompt)) == 4000


def test_one_token_beside_bos_is_never_an_empty_prompt(of_kind):
    tokenizer, judge = of_kind("sentencepiece")
    with pytest.raises(lp.ConfigError, match="Ask for at least 2"):
        requests(tokenizer, prompt_tokens=1)
    assert len(judge.encode(requests(tokenizer, prompt_tokens=1, count="text")[0].prompt)) == 1
    assert (
        lp.Synthetic(tokenizer, prompt_tokens=1, output_tokens=1, count="text").describe()["count"] == "text"
    )


def test_a_template_of_nine_leaves_119_of_128(simulated):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=128, output_tokens=1)
    (record,) = lp.run(backend, workload, lp.Concurrency(1), requests=1).records
    assert (len(SimulatedTokenizer().encode(record.prompt)), record.server_prompt_tokens) == (119, 128)
    with pytest.raises(lp.ConfigError, match="Ask for at least 10"):
        requests(SimulatedTokenizer(), context=lp.Context(form="chat"), prompt_tokens=9)


def test_a_template_that_writes_bos_gets_no_second(of_kind):
    assert (
        list(of_kind("sentencepiece-chat")[0].encode_chat([{"role": "user", "content": "a"}])).count(1) == 1
    )


@pytest.mark.parametrize("count", ["model", "text", "server"])
def test_the_length_includes_the_prefix(of_kind, count):
    tokenizer, judge = of_kind("sentencepiece-chat")
    case = PromptCase(tokens=8000, prefix_tokens=2000, count=count, form="chat")
    check_exact_prompts(tokenizer, case, judge=judge)


@pytest.mark.parametrize("kind", ["sentencepiece", "tiktoken"])
def test_every_prompt_joins_an_unseen_template_as_the_probes_did(of_kind, kind):
    tokenizer, judge = of_kind(kind)

    def on_server(request):
        return len(judge.encode(f"user:\n{request.prompt}\nassistant:"))

    context = lp.Context(form="chat", count_on_server=on_server)
    assert set(map(on_server, requests(tokenizer, 300, context, prompt_tokens=60, count="server"))) == {60}


def test_shared_blocks_stay_whole_in_an_unseen_template(of_kind, tmp_path):
    tokenizer, judge = of_kind("sentencepiece")

    def on_server(request):
        return judge.encode(f"user:\n{request.prompt}")

    rows = (
        {"timestamp": n, "input_length": 60, "output_length": 1, "hash_ids": [n // 2, 100 + n]}
        for n in range(50)
    )
    (path := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    context = lp.Context(form="chat", count_on_server=lambda request: len(on_server(request)))
    seen = list(map(on_server, lp.Trace(path, tokenizer, count="server", block_tokens=30).requests(context)))
    assert list(map(len, seen)) == [60] * 50
    assert all(first[:30] == second[:30] for first, second in zip(seen[::2], seen[1::2], strict=True))


def test_words_that_are_unknown_side_by_side_are_left_out(tmp_path):
    class Picky(SimulatedTokenizer):
        special_ids = (0,)

        def encode(self, text):
            return super().encode(re.sub("a1", "\0", text))

    (path := tmp_path / "corpus.txt").write_text("one two a1 three four", encoding="utf-8")
    prompts = [request.prompt for request in requests(Picky(), 2, prompt_tokens=500, text=path)]
    assert all("two three" in prompt and "a1" not in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("case", "flaw", "fault"),
    [
        (PromptCase(tokens=40), {"encode": lambda text: list(text.encode())}, "tokens in"),
        (
            PromptCase(tokens=40),
            {"encode_prompt": lambda text: [1, *SimulatedTokenizer().encode(text)]},
            "41",
        ),
        (PromptCase(tokens=40), {"special_tokens": ["."]}, "special"),
        (PromptCase(tokens=40, token_ids=True), {"special_ids": [ord(".")]}, "special"),
        (PromptCase(tokens=5, form="chat"), {}, "refused"),
        (
            PromptCase(tokens=40),
            {"encode": lambda text: [7] * len(SimulatedTokenizer().encode(text))},
            "alike",
        ),
        (
            PromptCase(tokens=40, prefix_tokens=9),
            {"encode": lambda text: SimulatedTokenizer().encode(text)[::-1]},
            "not shared",
        ),
    ],
)
def test_the_check_can_fail(case, flaw, fault):
    judge = SimpleNamespace(**{"encode": SimulatedTokenizer().encode} | flaw)
    with pytest.raises(AssertionError, match=fault):
        check_exact_prompts(SimulatedTokenizer(), case, judge=judge)


def test_hypothesis_loads_only_when_it_is_used():
    code = "import sys; from llmperf_sdk.testing import *; assert 'hypothesis' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
