"""Words and sentences measured in one tokenizer, and the evidence that their counts add up."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import accumulate
from random import Random
from typing import NamedTuple, TypeVar

from llmperf_sdk._prompts import prose
from llmperf_sdk._prompts.lexicon import Lexicon, raise_outage

K = TypeVar("K")
V = TypeVar("V")

_PROSE = re.compile(r"[A-Za-z., ]+")
_CROSSES_A_JOIN = re.compile(r"[A-Za-z.,] ")
_MAX_VOCABULARY = 2**20
# Decoding may hold the GIL while a run is being timed.
_IDS_AT_ONCE = 256
_FILLERS = 32
_SENTENCES_IN_PARAGRAPH = 16
PARAGRAPHS = prose.SENTENCES // _SENTENCES_IN_PARAGRAPH
_SHUFFLE_ROUNDS = 8
_SHUFFLE_LENGTH_FACTOR = 4


class Memo(dict[K, V]):
    """A cache that costs no more to read than a dict."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


class Sentence(NamedTuple):
    text: str
    cost: int
    words: list[str]
    totals: list[int]
    """The cost up to the end of each word."""


class MeasuredSentences:
    """Holds the token counts of the built-in words and sentences in one tokenizer.

    A word here has its space in front and its punctuation behind, so that every join is at a space. Each is
    measured on first use. What is measured never depends on what was measured before.
    """

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._tokenizer = lexicon.tokenizer
        self._anchor_ids = list(self._tokenizer.encode(lexicon.anchor))
        self._ids = Memo(self._ids_of)
        self.costs = Memo[str, int](lambda word: len(self._ids[word]))
        """Each word's tokens, or 0 for a word that cannot be used."""
        self.sentences = Memo(self._sentence)
        self.paragraphs = Memo(self._paragraph)
        self.fillers = [word for word in lexicon.words if lexicon.piece(word)[1] == 1][:_FILLERS]
        self.proved = Memo(self._prove)
        """Whether counts are shown to add up, by the bit length of a text's count."""
        self.refuted = False
        """Whether any text has been seen not to add up."""

    def _ids_of(self, word: str) -> list[int]:
        if self._lexicon.piece(word)[0] != word:
            return []
        ids, size = list(self._tokenizer.encode(self._lexicon.anchor + word)), len(self._anchor_ids)
        if ids[:size] != self._anchor_ids:
            self.refuted = True
        return ids[size:]

    def _sentence(self, number: int) -> Sentence:
        words = [word for bare in prose.sentence(number).split() if self.costs[word := f" {bare}"]]
        text = "".join(words)
        # Compare ids, since errors in counts could cancel. A sentence follows another's full stop.
        expected = [*self._anchor_ids, *self._ids[" the."], *(n for word in words for n in self._ids[word])]
        if list(self._tokenizer.encode(f"{self._lexicon.anchor} the.{text}")) != expected:
            self.refuted = True
        totals = list(accumulate(self.costs[word] for word in words))
        return Sentence(text, totals[-1] if totals else 0, words, totals)

    def _paragraph(self, number: int) -> tuple[str, int]:
        sentences = [self.sentences[n] for n in range(number, prose.SENTENCES, PARAGRAPHS)]
        return "".join(each.text for each in sentences), sum(each.cost for each in sentences)

    def _prove(self, bits: int) -> bool:
        return self._splits_at_spaces and self._shuffled_words_add_up(_SHUFFLE_LENGTH_FACTOR << bits)

    def _shuffled_words_add_up(self, tokens: int) -> bool:
        """Tell whether all words, shuffled many times into a text of at least ``tokens``, add up.

        The text is far longer than the prompts: SentencePiece's Unigram sums its scores in single precision,
        so a near tie can go the other way deep in a text.
        """
        spelled = dict.fromkeys(f" {word}" for word in (*prose.CONTENT_WORDS, *prose.OTHER_WORDS))
        words, random = [word for word in spelled if self.costs[word]], Random(0)
        cost = sum(self.costs[word] for word in words)
        rounds = max(_SHUFFLE_ROUNDS, tokens // cost + 1)
        text = "".join("".join(random.sample(words, len(words))) for _ in range(rounds))
        try:
            return self._lexicon.count(self._lexicon.anchor + text) == len(self._anchor_ids) + rounds * cost
        except Exception as error:  # it may refuse a text that long
            raise_outage(error)
            return False

    @cached_property
    def _splits_at_spaces(self) -> bool:
        """Whether no token of the vocabulary can span a join, however rare the words that meet there."""
        decode, ids = self._tokenizer.decode, range(self._tokenizer.vocab_size)  # type: ignore[attr-defined]
        try:
            # A digit after each token shows where it ends, and whether decoding puts spaces between tokens.
            digit = self._tokenizer.encode(f"{self._lexicon.anchor} 77")[-1]
            mark = decode([*self._anchor_ids, digit]).removeprefix(decode(self._anchor_ids))
        except Exception as error:
            raise_outage(error)
            return False
        return bool(mark) and not any(
            _CROSSES_A_JOIN.search(self._decode_each(ids[at : at + _IDS_AT_ONCE], digit).replace(mark, "\0"))
            for at in ids[::_IDS_AT_ONCE]
        )

    def _decode_each(self, ids: range, separator: int) -> str:
        spaced = [separator] * (2 * len(ids))
        spaced[::2] = ids
        try:
            return self._tokenizer.decode(spaced)
        except Exception as error:  # a gap in the vocabulary
            raise_outage(error)
            if len(ids) == 1:
                return ""
            return "".join(self._decode_each(range(n, n + 1), separator) for n in ids)


@lru_cache(8)
def measured_sentences(lexicon: Lexicon) -> MeasuredSentences | None:
    """Return the tokenizer's measured sentences, or None if sums of their counts cannot be proved.

    That is so where the vocabulary cannot be read, or does not suit the built-in prose.
    """
    size = getattr(lexicon.tokenizer, "vocab_size", None)
    if not isinstance(size, int) or not 0 < size <= _MAX_VOCABULARY or not lexicon.decodes:
        return None
    specials = filter(str.strip, getattr(lexicon.tokenizer, "special_tokens", ()))
    if any(map(_PROSE.fullmatch, specials)) or not _PROSE.fullmatch("".join(lexicon.words)):
        return None
    measured = MeasuredSentences(lexicon)
    return measured if measured.fillers and measured.costs[" the"] and measured.costs[" the."] else None
