"""Prompts that are added up from pieces, and the tokenizers and templates for which that would go wrong."""

import re
from itertools import islice, pairwise
from zlib import crc32

import pytest

import llmperf_sdk as lp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB = ["openai-community/gpt2", SMOL, "google/flan-t5-small", "google-bert/bert-base-uncased"]


class Words:
    """A token for each word or mark, and for each of ``phrases``. It keeps the sizes of what it encodes."""

    name = "words"
    vocab_size = 2000

    def __init__(self, *phrases):
        self._pattern = re.compile("|".join([*map(re.escape, phrases), r" ?[A-Za-z]+|."]), re.DOTALL)
        self._ids = {phrase: n for n, phrase in enumerate(phrases)}
        self._pieces = list(phrases)
        self.sizes = []

    def split(self, text):
        return self._pattern.findall(text)

    def encode(self, text):
        self.sizes.append(len(pieces := self.split(text)))
        for piece in pieces:
            if piece not in self._ids:
                self._ids[piece] = len(self._pieces)
                self._pieces.append(piece)
        return [self._ids[piece] for piece in pieces]

    def decode(self, ids):
        return "".join(self._pieces[n] for n in ids)


def with_extra(extra, **attributes):
    """Words, with as many more tokens as ``extra`` gives for a text."""

    def split(self, text):
        pieces = Words.split(self, text)
        more = extra(text, pieces)
        return pieces + [""] * more if more >= 0 else pieces[:more]

    return type("Odd", (Words,), {"split": split, **attributes})()


def with_template(render, *phrases):
    def encode_chat(self, messages):
        return self.encode(render(messages[-1]["content"]))

    return type("Chat", (Words,), {"encode_chat": encode_chat})(*phrases)


def prompts(tokenizer, n, tokens, context=None, **options):
    workload = lp.Synthetic(tokenizer, prompt_tokens=tokens, output_tokens=1, **options)
    return [request.prompt for request in islice(workload.requests(context or lp.Context()), n)]


def lengths(tokenizer, texts):
    return {len(tokenizer.encode(text)) for text in texts}


@pytest.mark.parametrize("name", HUB)
def test_uncounted_prompts_are_exact(from_hub, name):
    tokenizer, judge = from_hub(name)
    texts = prompts(tokenizer, 600, 60, prefix_tokens=9, prefixes=3) + prompts(tokenizer, 600, 60)
    assert set(map(len, judge(texts)["input_ids"])) == {60}


@pytest.mark.parametrize("tokens", [32, 37, 128])
def test_uncounted_chat_prompts_are_exact(from_hub, tokens):
    tokenizer, judge = from_hub(SMOL)
    chats = [
        [{"role": "user", "content": p}] for p in prompts(tokenizer, 500, tokens, lp.Context(form="chat"))
    ]
    ids = judge.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert set(map(len, ids)) == {tokens}


@pytest.mark.parametrize("single", [False, True])
def test_samples_are_counted_densely_and_then_sparsely(single):
    tokenizer = Words()
    workload = lp.Synthetic(tokenizer, prompt_tokens=100, output_tokens=1).requests(lp.Context())
    made = (lp.exact_prompt(tokenizer, 100, seed=n) for n in range(9999)) if single else workload
    counted = []
    for n in (16, 984, 1000):
        tokenizer.sizes.clear()
        assert len(list(islice(made, n))) == n
        counted.append(tokenizer.sizes.count(100))
    assert counted[0] == 16
    assert 3 <= counted[2] < counted[1] < 50


def test_every_prompt_is_counted_where_the_vocabulary_is_unknown():
    tokenizer = with_extra(lambda text, pieces: crc32(text.encode()) % 200 == 0 < len(pieces) - 20)
    tokenizer.vocab_size = None
    assert lengths(tokenizer, prompts(tokenizer, 1000, 30)) == {30}


def test_one_token_that_spans_a_rare_join_is_found_before_it_is_met():
    title = prompts(Words(), 900, 30)[-1].split()
    tokenizer, findings = Words(f" {title[1]} {title[2]}"), []
    texts = prompts(tokenizer, 900, 30, lp.Context(report=findings.append))
    assert texts[-1].split()[:3] == title[:3]
    assert (lengths(tokenizer, texts), findings) == ({30}, [])


def rare_pairs(text, pieces):
    return sum(crc32(f"{a}{b}".encode()) % 500 == 0 for a, b in pairwise(pieces) if a != "the")


ODD = {
    "merges after a full stop": lambda: Words(". Meanwhile"),
    "merges with a full stop": lambda: Words(" ladder."),
    "merges with a space": lambda: Words(" ladder "),
    "splits rare pairs": lambda: with_extra(rare_pairs),
    "splits one pair of a sentence": lambda: with_extra(lambda text, _: text.count("the storm, our")),
    "splits a word deep in a text": lambda: with_extra(lambda _, pieces: pieces[55:].count(" ladder")),
    "splits a last word": lambda: with_extra(lambda _, pieces: len(pieces) > 1 and pieces[-1] == " judge"),
    "splits long text": lambda: with_extra(lambda text, _: len(text) > 370),
    "refuses long text": lambda: with_extra(lambda _, pieces: 0 // (len(pieces) < 100)),
    "truncates": lambda: with_extra(lambda _, pieces: min(0, 64 - len(pieces))),
}


@pytest.mark.parametrize("kind", ODD)
def test_prompts_are_exact_where_counts_nearly_always_add_up(kind):
    tokenizer = ODD[kind]()
    assert lengths(tokenizer, prompts(tokenizer, 700, 60)) == {60}
    tokenizer = ODD[kind]()
    assert lengths(tokenizer, [lp.exact_prompt(tokenizer, 60, seed=seed) for seed in range(700)]) == {60}


def test_each_new_length_is_counted():
    tokenizer = with_extra(lambda _, pieces: len(pieces) == 40)
    assert lengths(tokenizer, [lp.exact_prompt(tokenizer, 60, seed=seed) for seed in range(100)]) == {60}
    with pytest.raises(lp.ConfigError, match="exactly 40 tokens"):
        lp.exact_prompt(tokenizer, 40, seed=0)


@pytest.mark.parametrize(
    ("render", "phrases"),
    [
        ("user\n{}\nreply".format, ["\nJudge", "\nRiver"]),
        ("user\n{}\nreply".format, [" judge\n", " river\n"]),
        (lambda text: f"user\n{text}\n" + "!" * (len(text) > 340), []),
    ],
)
def test_prompts_are_exact_in_a_template_that_joins_some_differently(render, phrases):
    tokenizer = with_template(render, *phrases)
    assert lengths(tokenizer, map(render, prompts(tokenizer, 900, 60, lp.Context(form="chat")))) == {60}


def test_a_sample_that_fails_late_is_a_finding_and_ends_the_trust():
    changed, findings = [], []
    tokenizer = with_extra(lambda _, pieces: bool(changed) and len(pieces) > 20)
    workload = lp.Synthetic(tokenizer, prompt_tokens=30, output_tokens=1)
    made = (request.prompt for request in workload.requests(lp.Context(report=findings.append)))
    assert lengths(tokenizer, islice(made, 500)) == {30}
    changed.append(True)
    assert lengths(tokenizer, list(islice(made, 600))[256:]) == {30}
    assert [finding.code for finding in findings] == ["prompts_unproved"]


@pytest.mark.parametrize("kind", ["plain", *ODD])
def test_a_seed_gives_one_text_whatever_came_before(kind):
    make = ODD.get(kind, Words)
    used, seeds = make(), range(200)
    forwards = [lp.exact_prompt(used, 60, seed=seed) for seed in seeds]
    other = make()
    assert [lp.exact_prompt(other, 60, seed=seed) for seed in reversed(seeds)][::-1] == forwards
    assert lp.exact_prompt(make(), 60, seed=199) == forwards[199]


def test_a_long_prompt_repeats_no_sentence():
    sentences = lp.exact_prompt(Words(), 20_000, seed=0).split(".")
    assert len(set(sentences)) > 0.99 * len(sentences)
