"""The workload of generated prompts."""

from collections.abc import Iterator
from itertools import count

from attrs import field, frozen

from llmperf_sdk._errors import ConfigError, check_choice, check_count
from llmperf_sdk._plan.counting import COUNTS, Count, check_tokenizer, counter_for
from llmperf_sdk._plan.exact import fresh_text
from llmperf_sdk._plan.lexicon import lexicon_of
from llmperf_sdk._protocols import Context, Request, Tokenizer


@frozen
class Synthetic:
    """Endless prompts of exactly ``prompt_tokens`` tokens, no two with the same opening.

    ``count`` says what the length includes: "model" is what the model sees, with special tokens and chat
    template; "text" is the bare text; "server" asks the server what it adds. Without a ``seed``, each run
    draws one and records it.
    """

    tokenizer: Tokenizer
    prompt_tokens: int = field(kw_only=True)
    output_tokens: int = field(kw_only=True)
    count: Count = field(default="model", kw_only=True)
    seed: int | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_tokenizer(self.tokenizer)
        check_count("prompt_tokens", self.prompt_tokens)
        check_count("output_tokens", self.output_tokens)
        check_choice("count", self.count, COUNTS)
        if self.seed is not None:
            check_count("seed", self.seed, 0)

    def describe(self) -> dict[str, object]:
        return {"prompt_tokens": self.prompt_tokens, "output_tokens": self.output_tokens, "count": self.count}

    def requests(self, context: Context) -> Iterator[Request]:
        seed = context.seed if self.seed is None else self.seed
        lexicon = lexicon_of(self.tokenizer)
        samples = [fresh_text(lexicon, size, ~seed, size, lexicon.count) for size in (12, 48)]
        probes = [Request(sample, output_tokens=1) for sample in samples]
        measure = counter_for(self.tokenizer, self.count, context, probes)
        overhead = measure(samples[0]) - lexicon.count(samples[0])
        if self.prompt_tokens <= overhead:
            raise ConfigError(
                f"prompt_tokens={self.prompt_tokens} leaves no room for text: special tokens and the chat "
                f'template take {overhead}. Ask for at least {overhead + 1}, or use count="text"'
            )
        for number in count():
            prompt = fresh_text(lexicon, self.prompt_tokens, seed, number, measure, overhead)
            yield Request(prompt, prompt_tokens=self.prompt_tokens, output_tokens=self.output_tokens)
