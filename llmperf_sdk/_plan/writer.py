"""Writes prompts of exact lengths, in the form that one run sends them."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from random import Random
from typing import Any

from llmperf_sdk._errors import ConfigError, check_count
from llmperf_sdk._plan.composer import Composer
from llmperf_sdk._plan.counting import Count, PromptCounter, check_tokenizer, counter_for
from llmperf_sdk._plan.exact import Draft, opening
from llmperf_sdk._plan.lengths import check_length
from llmperf_sdk._plan.lexicon import Lexicon, lexicon_of
from llmperf_sdk._plan.sources import Prose, Source
from llmperf_sdk._plan.stock import stock_of
from llmperf_sdk._protocols import Context, Finding, Request, Tokenizer

_UNPROVED = Finding(
    "prompts_unproved",
    "The tokenizer's counts stopped adding up as they had, so earlier prompts may have had other lengths "
    "than was asked. Every later prompt was counted.",
    "Compare with the server's counts. Every prompt is counted for a tokenizer that has no vocab_size.",
)


@lru_cache
def _title_start(seed: int, series: str) -> int:
    return Random(f"{seed} {series}").getrandbits(64)


@lru_cache(8)
def _bare_composer(lexicon: Lexicon) -> Composer | None:
    """Kept, so that single prompts need not each prove the tokenizer anew."""
    stock = stock_of(lexicon)
    return Composer(lexicon, stock, lexicon.count) if stock else None


class TextWriter:
    """Numbered texts. Within a ``series``, each number opens with a title that no other has."""

    def __init__(self, tokenizer: Tokenizer, seed: int, source: Source | None = None) -> None:
        self.lexicon = lexicon_of(tokenizer)
        self._seed = seed
        self._source = source or Prose()
        self.is_prose = isinstance(self._source, Prose)

    def bare(self, tokens: int, number: int, series: str = "prompt") -> str:
        composer = _bare_composer(self.lexicon) if self.is_prose else None
        text = composer and composer.write(tokens, _title_start(self._seed, series), number)
        return text or self.write(tokens, number, self.lexicon.count, series=series)

    def write(
        self,
        tokens: int,
        number: int,
        measure: Callable[[str], int | None],
        overhead: int = 0,
        *,
        series: str = "prompt",
        first: bool = True,
        lead: Sequence[str] = (),
    ) -> str:
        """``lead`` holds pieces to use up before the text's own."""
        random = Random(f"{self._seed} {series} {number}")
        if first and lead and not self.lexicon.starts_well(self.lexicon.as_first(lead[0])):
            lead = [self.lexicon.first_words[0], *lead]
        pieces = chain(lead, self._pieces(series, number, random, first=first and not lead))
        draft = Draft(self.lexicon, pieces, random, first=first)
        return draft.fit(tokens, measure, overhead, checked=self._source.checked)

    def block(self, tokens: int, number: int) -> list[str]:
        """Pieces that are the same wherever this number comes."""
        random = Random(f"{self._seed} block {number}")
        draft = Draft(self.lexicon, self._pieces("block", number, random, first=False), random, first=False)
        draft.extend(tokens)
        return draft.parts

    def _pieces(self, series: str, number: int, random: Random, *, first: bool) -> Iterator[str]:
        title = opening(self.lexicon, _title_start(self._seed, series), number, first=first)
        return chain(title, self._source.pieces(self.lexicon, random))


class PromptWriter:
    """Gives the fields of a Request whose prompt has exactly the asked length, as ``count`` defines it."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        count: Count,
        context: Context,
        seed: int,
        *,
        source: Source | None = None,
        system: str | None = None,
        token_ids: bool = False,
    ) -> None:
        if token_ids and context.form == "chat":
            raise ConfigError(
                'token-id prompts need a backend that sends plain prompts, as api="completions"'
            )
        self.texts = TextWriter(tokenizer, seed, source)
        self._system = system
        self._as_messages = system is not None and context.form == "chat"
        self._encode = PromptCounter(tokenizer, "text", bare=count == "text").encode if token_ids else None
        self._tokenizer = tokenizer
        lexicon = self.texts.lexicon
        if count == "server":
            self.texts.lexicon = lexicon.steady
        samples = [self.texts.bare(size, size, "probe") for size in (12, 48)]
        probes = [Request(output_tokens=1, **self._shape(sample)) for sample in samples]
        self._counter = counter_for(tokenizer, count, context, probes)
        if not self._counter.added:  # nothing unseen surrounds the text
            self.texts.lexicon = lexicon
        self.overhead = self._measure(samples[0]) - 12
        """The tokens that special tokens, the chat template and the system prompt take."""
        stock = stock_of(self.texts.lexicon) if self.texts.is_prose else None
        doubt = partial(context.report, _UNPROVED)
        self._composer = Composer(self.texts.lexicon, stock, self._measure, doubt) if stock else None
        self._title_start = _title_start(seed, "prompt")

    def check_room(self, tokens: int, prefix_tokens: int = 0) -> None:
        if tokens <= (taken := self.overhead + prefix_tokens):
            users = [
                "special tokens",
                "the system prompt" * bool(self._system),
                "the prefix" * bool(prefix_tokens),
            ]
            remedy = "" if self._system or prefix_tokens else ', or use count="text"'
            raise ConfigError(
                f"a prompt of {tokens} tokens has no room for text: {', '.join(filter(None, users))} and the "
                f"chat template take {taken}. Ask for at least {taken + 1}{remedy}"
            )

    def fields(
        self, tokens: int, number: int, *, prefix: str = "", prefix_tokens: int = 0, lead: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The ``prefix`` is kept whole. The ``lead`` pieces are used as far as they fit."""
        self.check_room(tokens, prefix_tokens)
        composer = None if lead else self._composer
        text = composer and composer.write(tokens, self._title_start, number, prefix)
        fields = self._shape(text or self._search(tokens, number, prefix, prefix_tokens, lead))
        fields["prompt_tokens"] = tokens
        return fields

    def _search(self, tokens: int, number: int, prefix: str, prefix_tokens: int, lead: Sequence[str]) -> str:
        def measure(text: str) -> int | None:
            return self._measure(prefix + text) if self._keeps(prefix, text) else None

        overhead = self.overhead + prefix_tokens
        return prefix + self.texts.write(tokens, number, measure, overhead, first=not prefix, lead=lead)

    def _keeps(self, prefix: str, text: str) -> bool:
        """With no space between them, the text may change the prefix's last tokens."""
        if not prefix or text[0].isspace():
            return True
        ids = list(self._tokenizer.encode(prefix))
        return list(self._tokenizer.encode(prefix + text))[: len(ids)] == ids

    def _shape(self, text: str) -> dict[str, Any]:
        if self._as_messages:
            return {
                "messages": [{"role": "system", "content": self._system}, {"role": "user", "content": text}]
            }
        text = text if self._system is None else f"{self._system}\n\n{text}"
        return {"prompt": list(self._encode(text)) if self._encode else text}

    def _measure(self, text: str) -> int:
        shape = self._shape(text)
        return self._counter(shape.get("prompt"), shape.get("messages"))


def exact_prompt(tokenizer: Tokenizer, tokens: int, *, seed: int | None = None) -> str:
    """Readable text that encodes to exactly ``tokens`` tokens, special tokens apart.

    One seed always gives the same text, and different seeds open differently. Without a seed, one is drawn.
    """
    check_tokenizer(tokenizer)
    check_count("tokens", tokens)
    check_length(tokens)
    if seed is not None:
        check_count("seed", seed, 0)
    return TextWriter(tokenizer, 0).bare(tokens, secrets.randbits(48) if seed is None else seed)
