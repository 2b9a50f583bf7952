"""Writes prose of an exact length by adding up known counts, and decides which texts to count as well."""

from bisect import bisect_left
from collections.abc import Callable

from llmperf_sdk._plan import prose
from llmperf_sdk._plan.exact import opening
from llmperf_sdk._plan.lexicon import Lexicon
from llmperf_sdk._plan.stock import Memo, Stock

_COUNTED_FIRST = 16
_MAX_GAP = 256
_FEWEST_SENTENCES = 512
_GOLDEN = 0x9E3779B97F4A7C15


class Composer:
    """Texts for one surrounding, such as a chat template. ``measure`` counts a text in it.

    A text follows from the arguments alone. What came before decides only whether it is counted.
    ``doubt`` is called if sums prove wrong after texts were given out uncounted.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        stock: Stock,
        measure: Callable[[str], int],
        doubt: Callable[[], None] = lambda: None,
    ) -> None:
        self._lexicon, self._stock, self._measure, self._doubt = lexicon, stock, measure, doubt
        # The ends meet the surrounding, so each first word, prefix and last word is measured in it.
        self._starts = Memo(self._start_cost)
        self._ends = Memo(self._ends_well)
        self._lengths: set[int] = set()
        self._longest = self._made = self._next_sample = 0
        self._uncounted = False

    def write(self, tokens: int, title_start: int, number: int, prefix: str = "") -> str | None:
        """The prefix and more text, which measure ``tokens`` in all. None if they must be searched for."""
        *title, stop = opening(self._lexicon, title_start, number, first=not prefix)
        parts = [prefix or title.pop(0)]
        if (taken := self._starts[parts[0]]) is None or taken >= tokens:
            return None
        room, costs = tokens - taken, self._stock.costs
        for word in title:
            if not 0 < (cost := costs[word]) <= room:
                return None
            parts.append(word)
            if not (room := room - cost):
                break
        else:
            if not 0 < costs[word + stop] <= room + cost:
                return None
            parts[-1] += stop
            self._add_prose(parts, room + cost - costs[word + stop], (title_start + number) * _GOLDEN)
        text = "".join(parts)
        return text if self._ends[text[text.rindex(" ") :]] and self._is_exact(text, tokens) else None

    def _add_prose(self, parts: list[str], room: int, mixed: int) -> None:
        # Short texts draw on part of the stock, which is sooner measured. An odd stride visits all of it.
        size = _FEWEST_SENTENCES
        while size < room // 4 and size < prose.SENTENCES:
            size *= 2
        at, stride, sentences = (mixed >> 48) % size, (mixed >> 32) % size | 1, self._stock.sentences
        while room:
            text, cost, words, totals = sentences[at]
            at = (at + stride) % size
            if cost >= room:
                # A filler always comes last, so that there are few last words to measure.
                fitting, fillers = bisect_left(totals, room), self._stock.fillers
                parts += words[:fitting]
                for left in range(room - (fitting and totals[fitting - 1])):
                    parts.append(fillers[(at + left * stride) % len(fillers)])
                return
            parts.append(text)
            room -= cost

    def _start_cost(self, start: str) -> int | None:
        """With the surrounding's own tokens."""
        if not self._lexicon.starts_well(text := f"{start} the"):
            return None
        return self._measure(text) - self._stock.costs[" the"]

    def _ends_well(self, word: str) -> bool:
        start = self._lexicon.first_words[0]
        taken, text = self._starts[start], start + word
        if taken is None or not self._lexicon.ends_well(text):
            return False
        return self._measure(text) == taken + self._stock.costs[word]

    def _is_exact(self, text: str, tokens: int) -> bool:
        stock = self._stock
        self._made += 1
        # A tokenizer or a template may cut, pad or split text by its length in tokens or in characters.
        spared = self._made < self._next_sample and tokens in self._lengths and len(text) <= self._longest
        if spared and not stock.refuted and stock.proved[tokens.bit_length()]:
            self._uncounted = True
            return True
        exact = self._measure(text) == tokens
        if exact:
            self._lengths.add(tokens)
            self._longest = max(self._longest, len(text))
        else:
            stock.refuted = True
        if self._made >= max(self._next_sample, _COUNTED_FIRST):
            self._next_sample = self._made + min(self._made // 4, _MAX_GAP)
        if stock.refuted and self._uncounted:
            self._uncounted = False
            self._doubt()
        return exact
