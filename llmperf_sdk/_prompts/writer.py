"""Writes prompts of exact lengths, in the form that one run sends them."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain, takewhile
from random import Random
from typing import Any

from llmperf_sdk._core.errors import ConfigError, check_count, check_seed
from llmperf_sdk._core.protocols import Context, Finding, Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.composer import Composer
from llmperf_sdk._prompts.counting import (
    PROBE_OUTPUT_TOKENS,
    Count,
    PromptCounter,
    check_tokenizer,
    counter_for,
    template_options,
)
from llmperf_sdk._prompts.length_search import LengthSearch, title_words
from llmperf_sdk._prompts.lengths import check_length
from llmperf_sdk._prompts.lexicon import Lexicon, lexicon_of
from llmperf_sdk._prompts.sentences import measured_sentences
from llmperf_sdk._prompts.soundness import GrowthCheck
from llmperf_sdk._prompts.sources import Prose, Source

_LENGTHS_TRIED = 6
_SHORT_PROBE, _LONG_PROBE, _LONGEST_PROBE = 12, 48, 1500
_TELLTALE_WORDS = 24
_USUAL_CHARS = 5  # of a token
UNPROVED = Finding(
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
    """Return the composer of bare text. It is cached, so that single prompts share its checks."""
    measured = measured_sentences(lexicon)
    return Composer(lexicon, measured, lexicon.count) if measured else None


class TextWriter:
    """Writes numbered texts. Within a ``series``, each starts with a title that no other has."""

    def __init__(self, tokenizer: Tokenizer, seed: int, source: Source | None = None) -> None:
        self.lexicon = lexicon_of(tokenizer)
        self._seed, self._scale = seed, getattr(tokenizer, "server_scale", None) or 1
        self.source = source or Prose()
        self.is_prose = isinstance(self.source, Prose)

    def own_tokens(self, tokens: int) -> int:
        """Return the tokenizer's count for so many of the server's. They differ only if it estimates."""
        return tokens if self._scale == 1 or tokens < 1 else max(1, round(tokens / self._scale))

    def bare(self, tokens: int, number: int, series: str = "prompt") -> str:
        """Return text of exactly ``tokens`` tokens, without special tokens or a chat template."""
        tokens = self.own_tokens(tokens)
        self.lexicon.check_growth(tokens)
        composer = _bare_composer(self.lexicon) if self.is_prose else None
        text = composer and composer.write(tokens, _title_start(self._seed, series), number)
        return text or self.write(tokens, number, self.lexicon.count, series=series)

    def about(self, tokens: int, series: str) -> str:
        """Return text of this length, or of the next that the tokenizer has a text for."""
        for length in range(tokens, tokens + _LENGTHS_TRIED):
            with suppress(ConfigError):
                return self.bare(length, length, series)
        return self.bare(tokens, tokens, series)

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
        """Search for text that measures ``tokens``. ``lead`` holds pieces to use before the text's own."""
        random = Random(f"{self._seed} {series} {number}")
        if first and lead and not self.lexicon.starts_well(self.lexicon.as_first(lead[0])):
            lead = [self.lexicon.first_words[0], *lead]
        pieces = chain(lead, self._pieces(series, number, random, first=first and not lead))
        search = LengthSearch(self.lexicon, pieces, random, first=first)
        return search.fit(tokens, measure, overhead, checked=self.source.checked)

    def _pieces(self, series: str, number: int, random: Random, *, first: bool) -> Iterator[str]:
        title = title_words(self.lexicon, _title_start(self._seed, series), number, first=first)
        return chain(title, self.source.pieces(self.lexicon, random))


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
        usual_tokens: int = 0,
        has_prefix: bool = False,
        query_tokens: int = 0,
    ) -> None:
        """``usual_tokens`` and ``has_prefix`` make the probes of the server like the prompts.

        With ``query_tokens``, each text is a document to rank, and is measured beside a query of that length.
        """
        if token_ids and context.form == "chat":
            raise ConfigError(
                'token-id prompts need a backend that sends plain prompts, as api="completions"'
            )
        self.texts = TextWriter(tokenizer, seed, source)
        self._system = system
        self._as_messages = system is not None and context.form == "chat"
        self._encode = PromptCounter(tokenizer, "text", bare=count == "text").encode if token_ids else None
        self._tokenizer, self._as_sent, self._prefix = tokenizer, context.as_sent, ""
        self._is_prediction = context.is_prediction
        self._query = self.texts.bare(query_tokens, 0, "probe") if query_tokens else None
        lexicon = self.texts.lexicon
        if count == "server":
            self.texts.lexicon = lexicon.for_unknown_template
        self._options = template_options(context.as_sent(Request(""))) if context.form == "chat" else {}
        sample = self.texts.about(_SHORT_PROBE, "probe")
        probes = self._probes(sample, usual_tokens, has_prefix) if count == "server" else []
        self._counter = counter_for(tokenizer, count, context, probes)
        if not self._counter.added:  # nothing unseen surrounds the text
            self.texts.lexicon = lexicon
        self.check_growth = GrowthCheck(tokenizer.name, lexicon.anchor, self.measure)
        self.overhead = self.measure(sample) - lexicon.count(sample)
        """The tokens that special tokens, the chat template, tools and the system prompt take."""
        self.tool_tokens = (
            self.measure(sample) - self.measure(sample, with_options=False) if "tools" in self._options else 0
        )
        measured = measured_sentences(self.texts.lexicon) if self.texts.is_prose else None
        on_wrong_sum = partial(context.report, UNPROVED)
        self._composer = (
            Composer(self.texts.lexicon, measured, self.measure, on_wrong_sum) if measured else None
        )
        self._title_start = _title_start(seed, "prompt")

    def _probes(self, short: str, usual_tokens: int, has_prefix: bool) -> list[Request]:
        """Return two requests that show what the server adds, and whether it has another vocabulary."""
        room = usual_tokens - self.texts.lexicon.count(self._system or "")
        length = min(max(room * 3 // 4, _LONG_PROBE), _LONGEST_PROBE) - _TELLTALE_WORDS
        # In prose alone, another vocabulary's gains and losses can cancel.
        first, space, rest = self.texts.about(length, "probe").partition(" ")
        long = "".join([first, *self.texts.lexicon.telltale_words(_TELLTALE_WORDS), space, rest])
        fields = (self._prompt_fields(text, text.rfind(" ") if has_prefix else 0) for text in (short, long))
        return [Request(output_tokens=PROBE_OUTPUT_TOKENS, **each) for each in fields]

    @cached_property
    def opening(self) -> int:
        """The part of the overhead that comes before the text. What only the server adds is taken to."""
        words = self.texts.lexicon.first_words
        ids = [list(self._counter.ids(f"{word} the", self._options)) for word in (words[0], words[-1], "77")]
        same = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*ids, strict=False))
        return min(len(list(same)) + self._counter.added, self.overhead)

    def count(self, request: Request) -> int:
        """Return the length of a request that was not written here."""
        return self._counter(self._as_sent(request))

    def check_room(self, tokens: int, prefix_tokens: int = 0) -> None:
        """Raise ConfigError if a prompt of this length would have no tokens left for its own text."""
        if tokens <= (taken := self.overhead + prefix_tokens):
            parts = ["special tokens"]
            if self._system:
                parts.append("the system prompt")
            if self.tool_tokens:
                parts.append("the tools")
            if prefix_tokens:
                parts.append("the prefix")
            if self._query:
                parts.append("the query")
            remedy = "" if self._system or prefix_tokens else ', or use count="text"'
            raise ConfigError(
                f"a prompt of {tokens} tokens has no room for text: {', '.join(parts)} and the "
                f"chat template take {taken}. Ask for at least {taken + 1}{remedy}"
            )

    def fields(
        self, tokens: int, number: int, *, prefix: str = "", prefix_tokens: int = 0, lead: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Return a request's prompt fields. ``prefix`` is kept whole, and ``lead`` as far as it fits."""
        self.check_room(tokens, prefix_tokens)
        if self._is_prediction:  # writing would take longer than predicting
            filler = f" {number}".ljust(_USUAL_CHARS * (tokens - self.overhead - prefix_tokens), ".")
            return {"prompt": f"{self._system or ''}{prefix}{filler}", "prompt_tokens": tokens}
        self.check_growth(tokens)
        self._prefix = prefix
        composer = None if lead else self._composer
        own, own_prefix = self.own_length(tokens, prefix_tokens), self.texts.own_tokens(prefix_tokens)
        text = composer and composer.write(own, self._title_start, number, prefix)
        fields = self._prompt_fields(text or self._search(own, number, prefix, own_prefix, lead), len(prefix))
        fields["prompt_tokens"] = tokens
        return fields

    def own_length(self, tokens: int, prefix_tokens: int = 0) -> int:
        """Return the tokenizer's length for a prompt that the server should count as ``tokens``."""
        return self.overhead + sum(
            map(self.texts.own_tokens, (prefix_tokens, tokens - self.overhead - prefix_tokens))
        )

    def _search(self, tokens: int, number: int, prefix: str, prefix_tokens: int, lead: Sequence[str]) -> str:
        def measure(text: str) -> int | None:
            return self.measure(prefix + text) if self._keeps_prefix(prefix, text) else None

        overhead = self.overhead + prefix_tokens
        return prefix + self.texts.write(tokens, number, measure, overhead, first=not prefix, lead=lead)

    def _keeps_prefix(self, prefix: str, text: str) -> bool:
        """Tell whether the prefix keeps its tokens. With no space between, the text may change them."""
        if not prefix or text[0].isspace():
            return True
        ids = list(self._tokenizer.encode(prefix))
        return list(self._tokenizer.encode(prefix + text))[: len(ids)] == ids

    def _prompt_fields(self, text: str, prefix_chars: int = 0) -> dict[str, Any]:
        if self._query:
            return {"prompt": self._query, "documents": [text]}
        shared = {"prefix_chars": prefix_chars} if prefix_chars > 0 else {}
        if self._as_messages:
            system, user = {"role": "system", "content": self._system}, {"role": "user", "content": text}
            return {"messages": [system, user], **shared}
        if self._system is not None:
            text = f"{self._system}\n\n{text}"
            shared = {"prefix_chars": len(self._system) + 2 + max(prefix_chars, 0)}
        return {"prompt": list(self._encode(text))} if self._encode else {"prompt": text, **shared}

    def measure(self, text: str, *, with_options: bool = True) -> int:
        """Return the length of the prompt that has this text."""
        if self._prefix and text.startswith(self._prefix):  # a backend may send it as a part of its own
            return self._counter(self._as_sent(Request(**self._prompt_fields(text, len(self._prefix)))))
        if self._query:
            return self._counter.count_pair(self._query, text)
        shape = self._prompt_fields(text)
        return self._counter.count(
            shape.get("prompt"), shape.get("messages"), self._options if with_options else None
        )


def exact_prompt(tokenizer: Tokenizer, tokens: int, *, seed: int | None = None) -> str:
    """Return readable text that encodes to exactly ``tokens`` tokens, not counting special tokens.

    One seed always gives the same text, and different seeds start differently. The default is random.
    """
    check_tokenizer(tokenizer)
    check_count("tokens", tokens)
    check_length(tokens)
    check_seed(seed)
    return TextWriter(tokenizer, 0).bare(tokens, secrets.randbits(48) if seed is None else seed)
