"""Writes prompts that share exact prefixes: each is a row of segments, whose text follows from their ids.

Lengths and boundaries are positions in what the model sees, so the chat template's opening takes the place of
the first tokens, and its closing that of the last.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, islice
from random import Random
from typing import NamedTuple

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._prompts.lexicon import WORDS
from llmperf_sdk._prompts.sentences import Memo, measured_sentences
from llmperf_sdk._prompts.writer import UNPROVED, PromptWriter

_PAGES, _PAGE_WORDS = 128, 1024
_TITLE_WORDS = 3
_COUNTED_FIRST, _SAMPLE_GAP = 8, 32


class Segment(NamedTuple):
    parent: int
    """A hash of all that comes before it."""
    number: int
    """Tells it from others with that parent. Close numbers differ in their very first token."""
    tokens: int
    """A shorter segment is the start of a longer one."""


class _Page(NamedTuple):
    words: list[str]
    totals: list[int]
    """The tokens before each word, and after the last."""
    starts: list[int]
    """The words that have a space in front."""


class SegmentWriter:
    def __init__(self, writer: PromptWriter, longest: int, report: Callable[[Finding], None]) -> None:
        self._writer, self._lexicon, self._longest, self._report = (
            writer,
            writer.texts.lexicon,
            longest,
            report,
        )
        self._pages = Memo(self._page)
        # With words of one token each, a segment can end anywhere and still be the start of a longer one.
        self._only_single_tokens = writer.texts.is_prose and all(
            self._lexicon.piece(word)[1] == 1 for word in self._lexicon.words
        )
        self._measured = measured_sentences(self._lexicon) if self._only_single_tokens else None
        self._made, self._has_skipped_counts = 0, False

    def pieces(
        self, segments: Sequence[Segment], tokens: int, number: int, known: dict[tuple[int, ...], str]
    ) -> list[str]:
        """Return a prompt of this length, in pieces. After the segments it has this number's own text.

        ``known`` keeps the texts, so that the prompts of one session hold each only once.
        """
        writer = self._writer
        writer.check_growth(self._longest)
        tokens = writer.own_length(tokens)
        end, position, pieces = tokens - (writer.overhead - writer.opening), 0, list[str]()
        last = segments[-1]
        own = Segment(hash((last.parent, last.number, last.tokens)), 2 * number + 1, tokens)
        for parent, name, size in (*segments, own):
            start, position = (
                max(position, writer.opening),
                min(position + writer.texts.own_tokens(size), end),
            )
            if position > start:
                if (key := (parent, name, position - start, not pieces)) not in known:
                    known[key] = self._text(*key)
                pieces.append(known[key])
        if self._only_single_tokens and pieces[-1].endswith(self._merging_marks):
            pieces[-1] = pieces[-1][:-1] + self._lexicon.words[0]
        return pieces if self._is_exact(pieces, tokens) else self._corrected(pieces, tokens, number)

    @cached_property
    def _merging_marks(self) -> tuple[str, ...]:
        """The punctuation that cannot end a text, since it merges with the chat template."""
        text, measure = self._lexicon.first_words[0] + self._lexicon.words[0], self._writer.measure
        return tuple(mark for mark in ".," if measure(text + mark) != measure(text) + 1)

    def _text(self, parent: int, number: int, tokens: int, is_first: bool) -> str:
        lexicon, key, parts = self._lexicon, hash((parent, number)), list[str]()
        for index in range(_TITLE_WORDS):
            choices = lexicon.first_words if is_first and not index else lexicon.words
            even = len(choices) // 2 * 2 or 1  # so that even and odd numbers never meet
            word = choices[(hash((key, index)) if index else parent + number) % even]
            cost = lexicon.count(word) if choices is lexicon.first_words else lexicon.piece(word)[1]
            if cost <= tokens or (is_first and not index):
                parts.append(word)
                tokens -= cost
        page = self._pages[page_number := key % _PAGES]
        start = page.starts[(key >> 8) % len(page.starts)]
        while tokens > 0:
            stop = bisect_right(page.totals, page.totals[start] + tokens) - 1
            parts += page.words[start:stop]
            tokens -= page.totals[stop] - page.totals[start]
            if stop < len(page.words) or not page.totals[-1]:
                break
            page = self._pages[page_number := (page_number + (key >> 24 | 1)) % _PAGES]
            start = page.starts[0]
        while tokens > 0 and (word := lexicon.filler(tokens, Random(key + tokens))):
            parts.append(word)
            tokens -= lexicon.piece(word)[1]
        return "".join(parts)

    def _page(self, number: int) -> _Page:
        lexicon, source = self._lexicon, self._writer.texts.source
        words = (word for piece in source.pieces(lexicon, Random(number)) for word in WORDS.findall(piece))
        measured = map(lexicon.piece, islice(words, _PAGE_WORDS))
        kept, follows_word = [], False
        for word, cost in measured:
            is_word = word.startswith(" ")  # a mark goes with its word, since two marks may merge
            is_kept = not self._only_single_tokens or (cost == 1 and (is_word or follows_word))
            follows_word = is_kept and is_word
            if is_kept:
                kept.append((word, cost))
        kept.append(lexicon.piece(lexicon.words[0]))
        page = _Page(
            [word for word, _ in kept],
            list(accumulate((cost for _, cost in kept), initial=0)),
            [index for index, (word, _) in enumerate(kept) if word[:1] == " "],
        )
        if self._measured:
            text = lexicon.anchor + "".join(page.words)
            if lexicon.count(text) != lexicon.count(lexicon.anchor) + page.totals[-1]:
                self._measured = None
        return page

    def _is_exact(self, pieces: list[str], tokens: int) -> bool:
        """Tell whether the pieces have this length. They are counted unless counts are shown to add up."""
        writer, measured = self._writer, self._measured
        self._made += 1
        if not (writer.texts.source.checked and self._lexicon.ends_well("".join(pieces[-8:]))):
            return False
        is_sample = self._made <= _COUNTED_FIRST or self._made % _SAMPLE_GAP == 0
        if measured and not (is_sample or measured.refuted) and measured.proved[self._longest.bit_length()]:
            # Only the first word and the last meet the template.
            first, last = WORDS.findall(pieces[0][:64])[0], WORDS.findall(pieces[-1][-64:])[-1]
            if (
                writer.measure(first + last)
                == writer.overhead + 2
                == writer.overhead + self._lexicon.count(first) + 1
            ):
                self._has_skipped_counts = True
                return True
            return writer.measure("".join(pieces)) == tokens
        if (is_exact := writer.measure("".join(pieces)) == tokens) or not measured:
            return is_exact
        self._measured = None
        if self._has_skipped_counts:
            self._report(UNPROVED)
        return False

    def _corrected(self, pieces: list[str], tokens: int, number: int) -> list[str]:
        """Return the pieces with their end written anew, until a count finds the length exact."""
        words = [word for piece in pieces for word in WORDS.findall(piece)]
        text: str = self._writer.fields(tokens, number, lead=words)["prompt"]
        kept, position = [], 0
        for piece in pieces:
            if not text.startswith(piece, position):
                break
            kept.append(piece)
            position += len(piece)
        return [*kept, text[position:]]
