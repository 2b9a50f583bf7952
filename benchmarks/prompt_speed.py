"""How much faster exact prompts are made than encoded once, and what a short request costs. In CPU time.

python benchmarks/prompt_speed.py [--prompts 1000] [--tokens 1000] [KIND or HUB_ID ...]
"""

import argparse
import copy
import tempfile
import time
from itertools import count, islice
from pathlib import Path

from exactness import load

import llmperf_sdk as lp

DEFAULTS = ("byte-bpe", "openai-community/gpt2", "unigram", "wordpiece", "sentencepiece", "tiktoken")
SHORT_REQUESTS = 20_000


def timed(items, n: int) -> tuple[list, float]:
    start = time.process_time()
    taken = list(islice(items, n))
    return taken, time.process_time() - start


def in_workload(tokenizer, tokens: int, form: str = "chat"):
    workload = lp.Synthetic(tokenizer, prompt_tokens=tokens, output_tokens=1)
    return workload.requests(lp.Context(form=form))


def ratios(tokenizer, prompts, n: int) -> list[str]:
    """For the first ``n`` prompts, with all that is measured and proved on the way, and for the next."""
    cells = []
    for _ in range(2):
        texts, making = timed(prompts, n)
        encoding = timed((len(tokenizer.encode(text)) for text in texts), n)[1]
        cells.append(f"{encoding / making:.1f} ({making / n * 1e6:.0f} µs)")
    return cells


def row(tokenizer, tokens: int, n: int) -> list[str]:
    # What is known of a tokenizer is kept by its identity, so a copy starts from nothing.
    cells = [f"{timed(in_workload(copy.copy(tokenizer), tokens), 1)[1] * 1000:.0f} ms"]
    cells += ratios(tokenizer, (request.prompt for request in in_workload(copy.copy(tokenizer), tokens)), n)
    fresh = copy.copy(tokenizer)
    cells += ratios(tokenizer, (lp.exact_prompt(fresh, tokens, seed=seed) for seed in count()), n)
    for short in (32, 128):
        requests = (None for _ in in_workload(fresh, short))
        timed(requests, SHORT_REQUESTS)
        cells.append(f"{timed(requests, SHORT_REQUESTS)[1] / SHORT_REQUESTS * 1e6:.1f} µs")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULTS)
    parser.add_argument("--prompts", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=1000)
    options = parser.parse_args()
    print(
        "| Tokenizer | First prompt | Workload, from cold | Workload, warm | Single calls, from cold "
        "| Single calls, warm | Request of 32 | Request of 128 |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            if "/" in name:
                tokenizer, label = lp.get_tokenizer(name), name
            else:
                tokenizer, _, origin = load(name, Path(folder))
                label = f"{name}, {origin}"
            print(f"| {label} | {' | '.join(row(tokenizer, options.tokens, options.prompts))} |", flush=True)


if __name__ == "__main__":
    main()
