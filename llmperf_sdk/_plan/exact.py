"""Composes text of an exact length in tokens."""

from collections.abc import Callable, Iterator
from random import Random

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.lexicon import WORDS, Lexicon

_ATTEMPTS = 200
_OPENING_WORDS = 4
_LARGE_PRIME = 2**61 - 1
_MAX_USELESS_PIECES = 4096


def opening(lexicon: Lexicon, start: int, number: int, *, first: bool) -> list[str]:
    """A title of four words. For one ``start``, numbers get titles that differ as early as they can.

    The words are the digits of the number, lowest first, so a few hundred prompts all differ in their first.
    ``first`` says that no text comes before it.
    """
    words = []
    for place in range(_OPENING_WORDS):
        choices = lexicon.first_words if first and not place else lexicon.words
        number, digit = divmod(number, len(choices))
        words.append(choices[(start + digit) * _LARGE_PRIME % len(choices)])
        start = start // len(choices) + digit * 7919
    return [*words, "."]


class Draft:
    """Pieces of text, added by their estimated costs. ``first`` says that no text comes before them."""

    def __init__(self, lexicon: Lexicon, pieces: Iterator[str], random: Random, *, first: bool) -> None:
        self._lexicon = lexicon
        self._pieces = pieces
        self._random = random
        self._first = first
        self._costs: list[int] = []
        self._cost = 0
        self.parts: list[str] = []

    def fit(self, tokens: int, measure: Callable[[str], int], overhead: int, *, checked: bool) -> str:
        """Text for which ``measure`` gives exactly ``tokens``, about ``overhead`` of them not the text's.

        A miss corrects the estimate, and the end is written anew.
        """
        lexicon, budget = self._lexicon, tokens - overhead
        for attempt in range(_ATTEMPTS):
            # Later attempts rewrite more, in case the end sits on a merge that skips the wanted length.
            self._shorten(budget - (self._random.randint(0, 2 + attempt // 8) if attempt > 1 else 0))
            self.extend(budget)
            text = "".join(self.parts).rstrip()
            found = measure(text) if text else overhead
            if found != tokens or not text:
                budget = max(1, self._cost + tokens - found)
            elif lexicon.has_special(text) or (not checked and lexicon.has_unknown(text)):
                self._shorten(0)
            else:
                return text
        raise ConfigError(
            f"no text of exactly {tokens} tokens was found for this tokenizer; try another length"
        )

    def extend(self, budget: int) -> None:
        useless = 0
        while self._cost < budget and useless < _MAX_USELESS_PIECES:
            piece, before = next(self._pieces), self._cost
            if not self._add(piece, budget) and not all(self._add(w, budget) for w in WORDS.findall(piece)):
                break
            useless = useless + 1 if self._cost == before else 0
        while self._cost < budget and (word := self._lexicon.filler(budget - self._cost, self._random)):
            if not self._add(word, budget):
                break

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
