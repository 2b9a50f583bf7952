"""Where the words of a generated prompt come from."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import count
from os import PathLike, fspath
from pathlib import Path
from random import Random
from typing import Protocol
from unicodedata import normalize

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.reading import open_text
from llmperf_sdk._prompts import prose
from llmperf_sdk._prompts.lexicon import WORDS, Lexicon

Text = str | PathLike[str] | Iterable[str | PathLike[str]]
MAX_CORPUS_CHARS = 32_000_000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff]")
_SPACES_BEFORE_DIGIT = re.compile(r"\s+(\s\d)")
_LONG_SPACE = re.compile(r"(\s{128})\s+")
_LONG_RUN = re.compile(r"\S{48}(?=\S)")


class Source(Protocol):
    name: str | list[str]
    files: tuple[Path, ...]
    content: str | None
    """A hash of the files' text, by which runs compare alike wherever the files lie."""
    checked: bool
    """Whether its pieces are known to be safe side by side."""

    def pieces(self, lexicon: Lexicon, random: Random) -> Iterator[str]:
        """Yield text without end, a word or a sentence at a time, each with its leading space."""


class Prose:
    name: str | list[str] = "prose"
    files: tuple[Path, ...] = ()
    content: str | None = None
    checked = True

    def pieces(self, lexicon: Lexicon, random: Random) -> Iterator[str]:
        # An odd stride visits every sentence before any comes again.
        numbers = count(random.randrange(prose.SENTENCES), random.randrange(1, prose.SENTENCES, 2))
        return (prose.sentence(number % prose.SENTENCES) for number in numbers)


class Vocabulary:
    name: str | list[str] = "random"
    files: tuple[Path, ...] = ()
    content: str | None = None
    checked = True

    def pieces(self, lexicon: Lexicon, random: Random) -> Iterator[str]:
        words = lexicon.vocabulary or lexicon.words
        while True:
            yield from random.choices(words, k=64)


class Corpus:
    """Takes slices of the user's files, from a random place each time."""

    checked = False

    def __init__(self, paths: list[Path]) -> None:
        self.name: str | list[str] = [fspath(path) for path in paths]
        self.files = tuple(path.resolve() for path in paths)
        self._text = "".join(f" {_read(path, MAX_CORPUS_CHARS // len(paths))}" for path in paths)
        self.content: str | None = hashlib.sha256(self._text.encode()).hexdigest()[:16]
        self._cleaned: tuple[Lexicon, str] | None = None

    def pieces(self, lexicon: Lexicon, random: Random) -> Iterator[str]:
        if self._cleaned is None or self._cleaned[0] is not lexicon:
            self._cleaned = lexicon, self._clean(lexicon)
        text = self._cleaned[1]
        start = random.randrange(len(text))
        if (space := text.find(" ", start, start + 40)) >= 0:
            start = space
        words = WORDS.finditer(text, start)
        yield f" {next(words, ['.'])[0].lstrip()}"
        while True:
            yield from (word[0] for word in words)
            words = WORDS.finditer(text)

    def _clean(self, lexicon: Lexicon) -> str:
        text = self._text
        while lexicon.has_special(text):
            text = lexicon.special.sub(" ", text if lexicon.special.search(text) else normalize("NFKC", text))
        if lexicon.limits_word_length:
            text = _LONG_RUN.sub(r"\g<0> ", text)
        # Many tokenizers drop spaces, so without a limit a short prompt could take megabytes.
        text = _LONG_SPACE.sub(r"\1", text)
        # Implementations of one tokenizer disagree on a run of spaces before a digit.
        text = _SPACES_BEFORE_DIGIT.sub(r"\1", text).rstrip()
        if not any(lexicon.piece(word[0])[1] for word in WORDS.finditer(text)):
            raise ConfigError(f"the tokenizer can encode none of the text in {', '.join(self.name)}")
        return text


def _read(path: Path, chars: int) -> str:
    with open_text(path) as file:
        text = file.read(chars)
    if not (text := _CONTROLS.sub("", text).strip()):
        raise ConfigError(f"{path} holds no text")
    return text


def source_of(text: Text) -> Source:
    if isinstance(text, str) and text in ("prose", "random"):
        return Prose() if text == "prose" else Vocabulary()
    names = [text] if isinstance(text, str | PathLike) or not isinstance(text, Iterable) else list(text)
    if not names or not all(isinstance(name, str | PathLike) and Path(name).exists() for name in names):
        raise ConfigError(
            f'text must be "prose", "random" or the paths of text files that exist, not {text!r}'
        )
    return Corpus([Path(name) for name in names])
