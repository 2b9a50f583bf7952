"""Measures the share of prompts that are exact by the library's own count, and a long one's CPU time.

python benchmarks/exactness.py [--prompts 10000] [KIND ...]
"""

import argparse
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from random import Random
from statistics import median

import llmperf_sdk as lp
from llmperf_sdk.testing._cases import PASSAGES, SYSTEMS, PromptCase
from llmperf_sdk.testing._exactness import ReferenceCounter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from trained_tokenizers import KINDS, from_ranks, tokenizers_judge, trained

HUB = {
    "byte-bpe": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "unigram": "google/flan-t5-small",
    "wordpiece": "google-bert/bert-base-uncased",
    "tiktoken": "openai-community/gpt2",
}
BATCH = 20
# The first composed prompts are always counted, so only a longer run puts the sums to the test.
PROSE_BATCH = 100


def load(kind: str, folder: Path):
    """Return a tokenizer, an independent encoder to check it with, and where the vocabulary is from."""
    from transformers import AutoTokenizer

    try:
        library = AutoTokenizer.from_pretrained(HUB[kind])
    except (KeyError, OSError):
        return *trained(kind, folder), "trained"
    if kind != "tiktoken":
        encoder = tokenizers_judge(library.backend_tokenizer, library.chat_template)
        return lp.get_tokenizer(HUB[kind]), encoder, HUB[kind]
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible} | {chr(256 + n): byte for n, byte in enumerate(hidden)}
    ranks = {bytes(map(byte_of.get, token)): n for token, n in library.get_vocab().items() if n < 50_256}
    return *from_ranks(ranks, folder / "gpt2.tiktoken"), HUB[kind]


def exactness(tokenizer, encoder, prompts: int, corpus: Path) -> tuple[int, int, int]:
    """Return how many prompts were exact and asked for, and how many settings were rightly refused.

    A wrong refusal counts as inexact prompts.
    """
    random, exact, asked, refused = Random(0), 0, 0, 0
    while asked < prompts:
        tokens, form = int(2 ** random.uniform(0, 10)), random.choice(["text", "chat"])
        options = {
            "seed": random.getrandbits(48),
            "count": random.choice(["model", "text", "server"]),
            "system": random.choice([None, None, None, *SYSTEMS]),
            "prefix_tokens": random.choice([0, random.randrange(tokens)]),
            "token_ids": form == "text" and random.random() < 0.25,
        }
        reference = ReferenceCounter(encoder, PromptCase(tokens=tokens, form=form, **options))
        text = random.choice(["prose", "random", corpus])
        batch = PROSE_BATCH if text == "prose" else BATCH
        workload = lp.Synthetic(tokenizer, prompt_tokens=tokens, output_tokens=1, text=text, **options)
        try:
            requests = workload.requests(lp.Context(form=form, count_on_server=reference.length))
            exact += sum(reference.length(request) == tokens for request in list(islice(requests, batch)))
        except lp.ConfigError:
            if reference.may_refuse():
                refused += 1
                continue
        asked += batch
    return exact, asked, refused


def cpu_seconds(tokenizer, encoder, tokens: int) -> tuple[float, float]:
    """Return the CPU seconds to make a prompt, and to encode it once, which is the floor. Medians of five."""
    making, encoding = [], []
    for length in range(tokens, tokens + 5):  # a new length is always counted, which is the slower case
        start = time.process_time()
        prompt = lp.exact_prompt(tokenizer, length, seed=length)
        making.append(time.process_time() - start)
        start = time.process_time()
        tokenizer.encode(prompt)
        encoding.append(time.process_time() - start)
        assert len(encoder.encode(prompt)) == length
    return median(making), median(encoding)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=", ".join(KINDS))
    parser.add_argument("--prompts", type=int, default=10_000)
    options, misses = parser.parse_args(), 0
    print("| Kind | Vocabulary | Exact | No room | 13,000 tokens | 131,072 tokens | Ratio | Encoding's |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_text("".join(PASSAGES), encoding="utf-8")
        for kind in options.kinds:
            tokenizer, encoder, origin = load(kind, Path(folder))
            exact, asked, refused = exactness(tokenizer, encoder, options.prompts, corpus)
            long, short = (cpu_seconds(tokenizer, encoder, tokens) for tokens in (131_072, 13_000))
            ratios = " | ".join(f"{a / b:.1f}" for a, b in zip(long, short, strict=True))
            times = f"{short[0] * 1000:.0f} ms | {long[0] * 1000:.0f} ms | {ratios}"
            print(f"| {kind} | {origin} | {exact:,} of {asked:,} | {refused} | {times} |", flush=True)
            misses += asked - exact
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
