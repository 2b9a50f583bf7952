"""Writes prose of an exact length by adding up known counts, and decides which texts to count as well."""

from bisect import bisect_left
from collections.abc import Callable

from llmperf_sdk._prompts import prose
from llmperf_sdk._prompts.length_search import title_words
from llmperf_sdk._prompts.lexicon import Lexicon
from llmperf_sdk._prompts.sentences import PARAGRAPHS, MeasuredSentences, Memo

_COUNTED_FIRST = 16
_MAX_GAP = 256
_FEWEST_SENTENCES = 512
_LONG = 16_384
"""Tokens from which a text is made of whole paragraphs, and is counted less often."""
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class Composer:
    """Writes texts for one surrounding, such as a chat template. ``measure`` counts a text in it.

    A text follows from the arguments alone. What came before decides only whether it is counted.
    ``on_wrong_sum`` is called if a sum proves wrong after texts were returned uncounted.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        measured: MeasuredSentences,
        measure: Callable[[str], int],
        on_wrong_sum: Callable[[], None] = lambda: None,
    ) -> None:
        self._lexicon, self._measured, self._measure = lexicon, measured, measure
        self._on_wrong_sum = on_wrong_sum
        # The ends meet the surrounding, so each first word, prefix and last word is measured in it.
        self._starts = Memo(self._start_cost)
        self._ends = Memo(self._ends_well)
        self._lengths: set[int] = set()
        self._longest = self._made = self._next_sample = 0
        self._uncounted = False

    def write(self, tokens: int, title_start: int, number: int, prefix: str = "") -> str | None:
        """Return the prefix and more text, ``tokens`` long in all, or None if that needs a search."""
        *title, stop = title_words(self._lexicon, title_start, number, first=not prefix)
        parts = [prefix or title.pop(0)]
        if (taken := self._starts[parts[0]]) is None or taken >= tokens:
            return None
        room, costs = tokens - taken, self._measured.costs
        for word in title:
            if not 0 < (cost := costs[word]) <= room:
                return None
            parts.append(word)
            room -= cost
            if not room:
                break
        else:
            if not 0 < costs[word + stop] <= room + cost:
                return None
            parts[-1] += stop
            self._add_prose(
                parts, room + cost - costs[word + stop], (title_start + number) * _HASH_MULTIPLIER
            )
        text = "".join(parts)
        last_word = text[text.rindex(" ") :]
        return text if self._ends[last_word] and self._is_exact(text, tokens) else None

    def _add_prose(self, parts: list[str], room: int, hashed: int) -> None:
        if room >= _LONG:
            room = self._add_paragraphs(parts, room, hashed)
        # Short texts draw on fewer sentences, which are sooner measured. An odd stride visits them all.
        size = _FEWEST_SENTENCES
        while size < room // 4 and size < prose.SENTENCES:
            size *= 2
        at, stride, sentences = (hashed >> 48) % size, (hashed >> 32) % size | 1, self._measured.sentences
        while room:
            text, cost, words, totals = sentences[at]
            at = (at + stride) % size
            if cost >= room:
                # A filler always comes last, so that there are few last words to measure.
                fitting, fillers = bisect_left(totals, room), self._measured.fillers
                parts += words[:fitting]
                used = totals[fitting - 1] if fitting else 0
                for left in range(room - used):
                    parts.append(fillers[(at + left * stride) % len(fillers)])
                return
            parts.append(text)
            room -= cost

    def _add_paragraphs(self, parts: list[str], room: int, hashed: int) -> int:
        """Add paragraphs while they leave some room, and return that."""
        at, stride = (hashed >> 24) % PARAGRAPHS, (hashed >> 12) % PARAGRAPHS | 1
        while 0 < (paragraph := self._measured.paragraphs[at])[1] < room:
            parts.append(paragraph[0])
            room, at = room - paragraph[1], (at + stride) % PARAGRAPHS
        return room

    def _start_cost(self, start: str) -> int | None:
        """Return the tokens of a first word or prefix, with the surrounding's own. None if unusable."""
        if not self._lexicon.starts_well(text := f"{start} the"):
            return None
        return self._measure(text) - self._measured.costs[" the"]

    def _ends_well(self, word: str) -> bool:
        start = self._lexicon.first_words[0]
        taken, text = self._starts[start], start + word
        if taken is None or not self._lexicon.ends_well(text):
            return False
        return self._measure(text) == taken + self._measured.costs[word]

    def _is_exact(self, text: str, tokens: int) -> bool:
        """Tell whether the text has this length. It is counted unless every check says that sums hold."""
        measured = self._measured
        self._made += 1
        # A tokenizer or a template may cut, pad or split text by its length in tokens or in characters.
        may_skip_count = (
            self._made < self._next_sample and tokens in self._lengths and len(text) <= self._longest
        )
        if may_skip_count and not measured.refuted and measured.proved[tokens.bit_length()]:
            self._uncounted = True
            return True
        exact = self._measure(text) == tokens
        if exact:
            self._lengths.add(tokens)
            self._longest = max(self._longest, len(text))
        else:
            measured.refuted = True
        if self._made >= max(self._next_sample, _COUNTED_FIRST):
            self._next_sample = self._made + min(self._made // 4, _MAX_GAP) * (1 + tokens // _LONG)
        if measured.refuted and self._uncounted:
            self._uncounted = False
            self._on_wrong_sum()
        return exact
