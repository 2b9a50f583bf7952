"""Searches for text of an exact length in tokens, counting each attempt."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from random import Random

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._prompts.lexicon import WORDS, Lexicon

_ATTEMPTS = 200
_ATTEMPTS_WITH_SOURCE = 6
_NEAR = 16
_LARGE_PRIME = 2**61 - 1
_MAX_USELESS_PIECES = 4096


def title_words(lexicon: Lexicon, start: int, number: int, *, first: bool) -> list[str]:
    """Return four words to start a text. For one ``start``, numbers' titles differ as early as they can.

    The words are the digits of the number, lowest first, so a few hundred prompts all differ in their first.
    ``first`` says that no text comes before it.
    """
    title, words = [], lexicon.words
    for choices in (lexicon.first_words if first else words, words, words, words):
        size = len(choices)
        digit = number % size
        title.append(choices[(start + digit) * _LARGE_PRIME % size])
        number, start = number // size, start // size + digit * 7919
    return [*title, "."]


class LengthSearch:
    """Adds pieces of text by their estimated tokens. ``first`` says that no text comes before them."""

    def __init__(self, lexicon: Lexicon, pieces: Iterator[str], random: Random, *, first: bool) -> None:
        self._lexicon = lexicon
        self._pieces = pieces
        self._random = random
        self._first = first
        self._costs: list[int] = []
        self._cost = 0
        self.parts: list[str] = []

    def fit(self, tokens: int, measure: Callable[[str], int | None], overhead: int, *, checked: bool) -> str:
        """Return text for which ``measure`` gives exactly ``tokens``.

        About ``overhead`` of them are not the text's. A miss corrects the estimate, and the end is written
        anew. ``measure`` rejects a text by returning None.
        """
        lexicon, budget, misses = self._lexicon, tokens - overhead, 0
        for _ in range(_ATTEMPTS):
            # Later attempts rewrite more, in case the end sits on a merge that skips the wanted length.
            rewritten = self._random.randint(0, 2 + misses // 8) if misses > 1 else 0
            self._shorten(budget - rewritten)
            # Plain words cost what they are estimated to, so they finish where the source keeps missing.
            if misses < _ATTEMPTS_WITH_SOURCE:
                self.extend(budget)
            else:
                self._fill(budget)
            text = "".join(self.parts).rstrip()
            found = measure(text) if text else overhead
            if found is None or (text and self._first and not lexicon.starts_well(text)):
                self._shorten(0)
            elif abs(tokens - found) > _NEAR and found > overhead:
                budget = max(1, self._cost * (tokens - overhead) // (found - overhead))
            elif found != tokens or not text or not lexicon.ends_well(text):
                budget, misses = max(1, self._cost + tokens - found), misses + 1
            elif self._is_unsafe(text, checked):
                self._drop_unsafe(checked)
                misses = 0
            else:
                return text
        beside = f" (about {overhead} are special tokens, template or shared text)" if overhead else ""
        raise ConfigError(
            f"no text of exactly {tokens} tokens was found for this tokenizer{beside}; try another length"
        )

    def extend(self, budget: int) -> None:
        """Add pieces, and then filler words, until the estimate reaches ``budget`` tokens."""
        useless = 0
        while self._cost < budget and useless < _MAX_USELESS_PIECES:
            piece, before = next(self._pieces), self._cost
            if not self._add(piece, budget) and not all(self._add(w, budget) for w in WORDS.findall(piece)):
                break
            useless = useless + 1 if self._cost == before else 0
        self._fill(budget)

    def _fill(self, budget: int) -> None:
        while self._cost < budget and (word := self._lexicon.filler(budget - self._cost, self._random)):
            if not self._add(word, budget):
                break

    def _is_unsafe(self, text: str, checked: bool) -> bool:
        return self._lexicon.has_special(text) or (not checked and self._lexicon.has_unknown(text))

    def _drop_unsafe(self, checked: bool) -> None:
        """Remove the words that hold special or unknown tokens.

        Starting over would lose the title, and never end for a long text.
        """
        starts = [at for at, part in enumerate(self.parts) if not at or part[0].isspace()]
        words = [range(*span) for span in pairwise([*starts, len(self.parts)])]
        is_unsafe = cache(lambda text: self._is_unsafe(text, checked))
        kept = [at for w in words if not is_unsafe("".join(self.parts[w.start : w.stop])) for at in w]
        keeps_first_word = bool(kept) and kept[0] == 0
        if len(kept) == len(self.parts) or not keeps_first_word:
            kept = []
        self.parts, self._costs = [self.parts[at] for at in kept], [self._costs[at] for at in kept]
        self._cost = sum(self._costs)

    def _shorten(self, budget: int) -> None:
        while self.parts and (self._cost > budget or budget <= 0):
            self.parts.pop()
            self._cost -= self._costs.pop()

    def _add(self, piece: str, budget: int) -> bool:
        if self._first and not self.parts:
            text = self._lexicon.as_first(piece)
            cost = self._lexicon.count(text) if text else 0
        else:
            text, cost = self._lexicon.piece(piece)
        if self._cost + cost > budget:
            return False
        if text:
            self.parts.append(text)
            self._costs.append(cost)
            self._cost += cost
        return True
