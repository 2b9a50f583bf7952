"""Measures words in one tokenizer, so that text can be composed to a length and not searched for."""

import re
import string
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import chain, islice
from random import Random
from unicodedata import normalize

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._prompts import prose
from llmperf_sdk._prompts.soundness import GrowthCheck, check_repeatable, length_of

# A word with the space before it, or a few characters of a script that has no spaces.
WORDS = re.compile(r"\s*(?:[A-Za-z]{1,24}|\S{1,6})")
_LOOKS_SPECIAL = (
    r"<[|\uff5c][^|<>\s]{0,40}[|\uff5c]>|<</?SYS>>|\[(?:/?INST|CLS|SEP|PAD|UNK|g?MASK|/?TOOL_[A-Z]+)\]"
    r"|</?(?:s|unk|pad|mask|cls|sep|bos|eos|think|tool_call|(?:start|end)_of_turn|extra_id_\d+)>"
)
_MAX_CACHED = 200_000
_ENOUGH_WORDS = 32
_NEIGHBOURS = ("\n", " ")


def raise_outage(error: Exception) -> None:
    """Raise the error again if it means that the tokenizer could not be reached.

    Tokenizers refuse input with errors of any type, and an outage must not pass for a refusal.
    """
    if isinstance(error, OSError | LLMPerfError) and not isinstance(error, ConfigError):
        raise error


class Lexicon:
    """Holds words and their costs in tokens. Costs are estimates, since tokens may merge across words."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        length_of(tokenizer, "encode", tokenizer.encode(""))
        specials = sorted(filter(str.strip, getattr(tokenizer, "special_tokens", ())), key=len, reverse=True)
        self.special = re.compile("|".join([*map(re.escape, specials), _LOOKS_SPECIAL]))
        self._pieces: dict[str, tuple[str, int]] = {}
        self._required_start: tuple[int, ...] | None = None
        self._required_end: tuple[int, ...] | None = None
        self.anchor = next(filter(self._round_trips, chain(("the", "a"), self._entries(range(512)))), "the")
        self._anchor_cost = self.count(self.anchor)
        self.check_growth = GrowthCheck(tokenizer.name, self.anchor, self.count)
        # A tokenizer that only counts may not decode at all. Then unknown words cannot be detected.
        self.decodes = self._round_trips(self.anchor)

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def piece(self, text: str) -> tuple[str, int]:
        """Return the text without words that the tokenizer does not know, and its cost after other text."""
        if (known := self._pieces.get(text)) is None:
            words = WORDS.findall(text)
            if len(words) > 1:
                kept, costs = zip(*map(self.piece, words), strict=True)
                known = "".join(kept), sum(costs)
            elif words and (not self.decodes or self._round_trips(self.anchor + text)):
                known = text, max(0, self.count(self.anchor + text) - self._anchor_cost)
            else:
                known = "", 0
            if len(self._pieces) >= _MAX_CACHED:
                self._pieces = {}
            self._pieces[text] = known
        return known

    def as_first(self, piece: str) -> str:
        """Return the piece as spelled at the start of a text, or an empty string if it cannot start one."""
        text = piece if piece.isalpha() else self.piece(piece)[0].lstrip()
        return text if not self.decodes or self._round_trips(text) else ""

    def has_special(self, text: str) -> bool:
        """Tell whether the text holds a special token, or looks as if it did.

        Some tokenizers normalize first, which turns full-width brackets into plain ones.
        """
        return bool(self.special.search(text if text.isascii() else text + normalize("NFKC", text)))

    def has_unknown(self, text: str) -> bool:
        """Tell whether the text encodes to an unknown or special id, as known words side by side can."""
        return bool(self._special_ids) and not self._special_ids.isdisjoint(self.tokenizer.encode(text))

    @cached_property
    def _special_ids(self) -> set[int]:
        spellings = map(self.tokenizer.encode, getattr(self.tokenizer, "special_tokens", ()))
        return {ids[0] for ids in spellings if len(ids) == 1} | {*getattr(self.tokenizer, "special_ids", ())}

    @cached_property
    def limits_word_length(self) -> bool:
        """Whether very long words become unknown, as those over 100 characters do in WordPiece."""
        return self.decodes and not self._round_trips(self.anchor * 120)

    def _round_trips(self, text: str) -> bool:
        """Tell whether decoding gives the text back, apart from case and spacing. Unknown tokens fail."""
        try:
            decoded = self.tokenizer.decode(self.tokenizer.encode(text))
        except Exception as error:  # how some tokenizers refuse a character
            raise_outage(error)
            return False
        return "".join(decoded.casefold().split()) == "".join(text.casefold().split())

    def _entries(self, ids: Iterable[int]) -> Iterator[str]:
        for token in ids:
            try:
                entry = self.tokenizer.decode([token]).strip().removeprefix("##")
            except Exception as error:  # a gap in the vocabulary
                raise_outage(error)
                continue
            if entry.isalpha() and len(entry) <= 24 and not self.special.search(entry):
                yield entry

    @cached_property
    def vocabulary(self) -> list[str]:
        """A fixed sample of the tokenizer's own words, each with a space in front."""
        return list(dict.fromkeys(self._sampled_words()))

    def telltale_words(self, count: int) -> list[str]:
        """Return words of one token each that another vocabulary would mostly need more tokens for."""
        return list(islice((word for word in self._sampled_words() if self.piece(word)[1] == 1), count))

    def _sampled_words(self) -> Iterator[str]:
        size = getattr(self.tokenizer, "vocab_size", 4096)
        entries = self._entries(Random(0).sample(range(size), min(size, 8192)))
        return (word for entry in entries if (word := self.piece(f" {entry}")[0]) == f" {entry}")

    @cached_property
    def words(self) -> list[str]:
        """The built-in words that the tokenizer can spell; only those of one token, if there are plenty."""
        words = [f" {word}" for word in dict.fromkeys(prose.CONTENT_WORDS) if self.piece(f" {word}")[1]]
        if len(words) < _ENOUGH_WORDS:
            words = [word for word in dict.fromkeys(words + self.vocabulary) if self.piece(word)[1]]
        if not words:
            raise ConfigError(f"the tokenizer {self.tokenizer.name} cannot encode any word")
        single = [word for word in words if self.piece(word)[1] == 1]
        return single if len(single) >= 4 * _ENOUGH_WORDS else words

    @cached_property
    def first_words(self) -> list[str]:
        """Words to start a text with, where there is no space in front: no two alike, and cheap."""
        forms = (form for word in self.words for form in (word[1:].capitalize(), word[1:]))
        by_ids = {
            tuple(self.tokenizer.encode(f)): f for f in forms if not self.decodes or self._round_trips(f)
        }
        single = [form for ids, form in by_ids.items() if len(ids) == 1]
        return single if len(single) >= 4 * _ENOUGH_WORDS else list(by_ids.values())

    @cached_property
    def for_unknown_template(self) -> "Lexicon":
        """A copy whose texts all join a chat template in the same way, for when the template is unknown.

        "Teacher" may be one token alone and three after a line end, and "." may merge with what follows.
        """
        effects = {word: self._start_effect(word) for word in self.first_words}
        restricted = copy(self)
        restricted._required_start = commonest = Counter(effects.values()).most_common(1)[0][0]
        restricted.first_words = [word for word, effect in effects.items() if effect == commonest]
        endings = Counter(self._end_effect(self.anchor + word) for word in self.words[:_ENOUGH_WORDS])
        restricted._required_end = endings.most_common(1)[0][0]
        return restricted

    def starts_well(self, text: str) -> bool:
        """Tell whether the text's start joins an unknown template as required. True if there is none."""
        return self._required_start is None or self._start_effect(text[:32]) == self._required_start

    def ends_well(self, text: str) -> bool:
        """Tell whether the text's end joins an unknown template as required. True if there is none."""
        return self._required_end is None or self._end_effect(text[-32:]) == self._required_end

    def _start_effect(self, text: str) -> tuple[int, ...]:
        return tuple(self.count(self.anchor + gap + text) - self.count(text) for gap in _NEIGHBOURS)

    def _end_effect(self, text: str) -> tuple[int, ...]:
        return tuple(self.count(text + gap + self.anchor) - self.count(text) for gap in _NEIGHBOURS)

    @cached_property
    def _endings(self) -> list[str]:
        letters = dict.fromkeys([*string.ascii_lowercase, *"".join(self.words).replace(" ", "")][:200])
        marks = [".", ",", *letters, *(f" {letter}" for letter in letters)]
        return [mark for mark in marks if self.piece(mark)[1]]

    def filler(self, room: int, random: Random) -> str:
        """Return a word of at most ``room`` tokens, or else a letter or mark, or else an empty string."""
        for choices in (self.words, self._endings):
            if not choices:
                continue
            for word in random.choices(choices, k=8):
                if self.piece(word)[1] <= room:
                    return word
        return ""


_recent: deque[tuple[Tokenizer, Lexicon]] = deque(maxlen=4)


def lexicon_of(tokenizer: Tokenizer) -> Lexicon:
    """Return the tokenizer's lexicon.

    The last few are cached by identity, since a tokenizer need be neither hashable nor weakly referable.
    """
    for known, lexicon in tuple(_recent):
        if known is tokenizer:
            return lexicon
    lexicon = Lexicon(tokenizer)
    lexicon.check_growth(1)
    check_repeatable(tokenizer, lexicon.words)
    _recent.append((tokenizer, lexicon))
    return lexicon
