"""Composes text of an exact length in tokens."""

import secrets
from collections.abc import Callable, Iterator
from itertools import chain, count
from random import Random

from llmperf_sdk._errors import ConfigError, check_count
from llmperf_sdk._plan import prose
from llmperf_sdk._plan.counting import check_tokenizer
from llmperf_sdk._plan.lexicon import WORDS, Lexicon, lexicon_of
from llmperf_sdk._protocols import Tokenizer

_ATTEMPTS = 200
_OPENING_WORDS = 4
_LARGE_PRIME = 2**61 - 1


def opening(lexicon: Lexicon, start: int, number: int) -> list[str]:
    """A title of four words. For one ``start``, numbers get titles that differ as early as they can.

    The words are the digits of the number, lowest first, so a few hundred prompts all differ in their first.
    """
    words = []
    for choices in (lexicon.first_words, *[lexicon.words] * (_OPENING_WORDS - 1)):
        number, digit = divmod(number, len(choices))
        words.append(choices[(start + digit) * _LARGE_PRIME % len(choices)])
        start = start // len(choices) + digit * 7919
    return words


def sentences(lexicon: Lexicon, random: Random) -> Iterator[str]:
    """An odd stride visits the whole stock before any sentence comes again."""
    numbers = count(random.randrange(prose.SENTENCES), random.randrange(1, prose.SENTENCES, 2))
    return (prose.sentence(number % prose.SENTENCES) for number in numbers)


def compose(
    lexicon: Lexicon,
    tokens: int,
    pieces: Iterator[str],
    random: Random,
    measure: Callable[[str], int],
    overhead: int = 0,
) -> str:
    """Text for which ``measure`` gives exactly ``tokens``, of which about ``overhead`` are not the text's.

    Pieces are added by their estimated costs. A miss corrects the estimate, and the end is written anew.
    """
    draft = _Draft(lexicon, pieces, random)
    budget = tokens - overhead
    for attempt in range(_ATTEMPTS):
        # Later attempts rewrite more, in case the end sits on a merge that skips the wanted length.
        draft.shorten(budget - (random.randint(0, 2 + attempt // 8) if attempt > 1 else 0))
        draft.extend(budget)
        text = "".join(draft.parts).strip()
        if lexicon.special.search(text):
            draft.shorten(0)
            continue
        found = measure(text) if text else overhead
        if found == tokens and text:
            return text
        budget = max(1, draft.cost + tokens - found)
    raise ConfigError(f"no text of exactly {tokens} tokens was found for this tokenizer; try another length")


class _Draft:
    def __init__(self, lexicon: Lexicon, pieces: Iterator[str], random: Random) -> None:
        self._lexicon = lexicon
        self._pieces = pieces
        self._random = random
        self._costs: list[int] = []
        self.parts: list[str] = []
        self.cost = 0

    def shorten(self, budget: int) -> None:
        while self.parts and (self.cost > budget or budget <= 0):
            self.parts.pop()
            self.cost -= self._costs.pop()

    def extend(self, budget: int) -> None:
        useless = 0
        while self.cost < budget and useless < 64:
            piece = next(self._pieces)
            before = self.cost
            if not self._add(piece, budget) and not all(self._add(w, budget) for w in WORDS.findall(piece)):
                break
            useless = useless + 1 if self.cost == before else 0
        while self.cost < budget and (word := self._lexicon.filler(budget - self.cost, self._random)):
            if not self._add(word, budget):
                break

    def _add(self, piece: str, budget: int) -> bool:
        text, cost = self._lexicon.piece(piece)
        if not self.parts:
            text = piece.lstrip() if piece[:1].isalpha() and piece.isalpha() else text.lstrip()
            cost = self._lexicon.count(text)
        if self.cost + cost > budget:
            return False
        if text:
            self.parts.append(text)
            self._costs.append(cost)
            self.cost += cost
        return True


def fresh_text(
    lexicon: Lexicon, tokens: int, seed: int, number: int, measure: Callable[[str], int], overhead: int = 0
) -> str:
    """The ``number``-th text of a seed: a title that no other has, then prose."""
    random = Random(f"{seed} {number}")
    title = opening(lexicon, Random(f"titles {seed}").getrandbits(64), number)
    return compose(lexicon, tokens, chain(title, ".", sentences(lexicon, random)), random, measure, overhead)


def exact_prompt(tokenizer: Tokenizer, tokens: int, *, seed: int | None = None) -> str:
    """Readable text that encodes to exactly ``tokens`` tokens, special tokens apart.

    One seed always gives the same text, and different seeds open differently. Without a seed, one is drawn.
    """
    check_tokenizer(tokenizer)
    check_count("tokens", tokens)
    if seed is not None:
        check_count("seed", seed, 0)
    lexicon = lexicon_of(tokenizer)
    return fresh_text(lexicon, tokens, 0, secrets.randbits(48) if seed is None else seed, lexicon.count)
