"""Wraps tiktoken, which is imported on first use."""

import base64
import json
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING

import llmperf_sdk as lp

if TYPE_CHECKING:
    from tiktoken import Encoding

# A vocabulary file does not say how text is split first, but the published ones can be told by their size.
_ENCODING_BY_SIZE = {50_256: "r50k_base", 50_280: "p50k_base", 100_256: "cl100k_base", 199_998: "o200k_base"}
_SAMPLE = "The 12 foxes can't jump; naïve 東京\n\tend."


class TiktokenTokenizer:
    """Loads a tiktoken encoding by its name, by a model's name, or from a local vocabulary file.

    Args:
        pattern: for a file that is not one of OpenAI's: the regular expression that splits text, or the name
            of an encoding that splits it the same way.
    """

    def __init__(self, name: str, *, pattern: str | None = None) -> None:
        self.name = f"tiktoken:{name}"
        self._pattern = pattern
        path = Path(name).expanduser()
        if path.is_file():
            self._encoding = _from_file(path, pattern)
        elif pattern is None:
            self._encoding = _published(name)
        else:
            raise lp.ConfigError(f"pattern goes with a vocabulary file, and there is no file {name}")
        self.vocab_size = self._encoding.n_vocab
        self.special_tokens = self._encoding.special_tokens_set

    def encode(self, text: str) -> Sequence[int]:
        try:
            return self._encoding.encode_ordinary(text)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which is no Exception
                raise
            raise ValueError(f"tiktoken cannot split this text: {error}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return self._encoding.decode(list(ids))

    def describe(self) -> dict[str, object]:
        library = f"tiktoken {metadata.version('tiktoken')}"
        return {"pattern": self._pattern, "vocab_size": self.vocab_size, "library": library}

    def __repr__(self) -> str:
        return f"<tokenizer {self.name}>"


def _published(name: str) -> "Encoding":
    import tiktoken

    encodings = tiktoken.list_encoding_names()
    try:
        encoding = name if name in encodings else tiktoken.encoding_name_for_model(name)
    except KeyError:
        raise lp.ConfigError(
            f"{name!r} is not a file, an OpenAI model or one of the encodings: {', '.join(encodings)}"
        ) from None
    try:
        return tiktoken.get_encoding(encoding)
    except (OSError, ValueError) as error:
        raise lp.ConfigError(
            f"cannot download the vocabulary of {encoding} ({type(error).__name__}); "
            f"give a local copy, as tiktoken:path/to/{encoding}.tiktoken"
        ) from error


def _from_file(path: Path, pattern: str | None) -> "Encoding":
    import tiktoken

    ranks = _read_ranks(path)
    pattern = pattern or _ENCODING_BY_SIZE.get(len(ranks))
    if pattern is None:
        raise lp.ConfigError(
            f"{path} is not one of OpenAI's vocabularies, so how it splits text is unknown; set pattern "
            "to the model's regular expression, or to an encoding that shares it, such as cl100k_base"
        )
    if pattern in tiktoken.list_encoding_names():
        pattern = _pattern_of(pattern)
    try:
        encoding = tiktoken.Encoding(path.stem, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    except ValueError as error:
        raise lp.ConfigError(f"pattern is not a valid regular expression: {error}") from None
    if encoding.decode(encoding.encode_ordinary(_SAMPLE)) != _SAMPLE:  # it keeps only what matches
        raise lp.ConfigError(
            "pattern must match all of any text, or name one of the encodings: "
            + ", ".join(tiktoken.list_encoding_names())
        )
    return encoding


def _pattern_of(encoding: str) -> str:
    """Return an encoding's regular expression without downloading its vocabulary.

    tiktoken only gives both together, so this runs a copy of its constructor with the loaders stubbed out.
    """
    from tiktoken_ext import openai_public

    scope = dict(vars(openai_public))
    for name, value in vars(openai_public).items():
        if isinstance(value, FunctionType):
            is_constructor = value.__module__ == openai_public.__name__
            scope[name] = (
                FunctionType(value.__code__, scope) if is_constructor else lambda *args, **options: {}
            )
    return str(scope[encoding]()["pat_str"])


def _read_ranks(path: Path) -> dict[bytes, int]:
    """Return each token's rank. tiktoken's own reader caches by path, and would miss a changed file."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise lp.ConfigError(f"cannot read {path}: {error.strerror}") from None
    ranks = {}
    for number, line in enumerate(raw.decode(json.detect_encoding(raw), "replace").splitlines(), 1):
        try:
            if line.strip():
                token, rank = line.split()
                if not 0 <= int(rank) < 2**32:
                    raise ValueError
                ranks[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError:
            raise lp.ConfigError(f"{path}, line {number}: expected a base64 token and its rank") from None
    # tiktoken panics on either of these, and only later.
    if len(set(ranks.values())) != len(ranks) or any(bytes([byte]) not in ranks for byte in range(256)):
        raise lp.ConfigError(f"{path} must give each token a rank of its own, and hold all 256 single bytes")
    return ranks
