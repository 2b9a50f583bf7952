"""Refuses a tokenizer whose count does not follow its text, since no prompt could be exact by it."""

from collections.abc import Callable, Mapping
from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Tokenizer

_MARGIN = 8
_WORDS_IN_SAMPLE, _SAMPLES = 40, 32  # short ones, since a tokenizer may refuse long text


def length_of(tokenizer: Tokenizer, method: str, ids: Any) -> int:
    """Return how many ids a tokenizer gave. A mapping or a batch has a length too, but of something else."""
    if type(ids) is list and not (ids and isinstance(ids[0], list)):
        return len(ids)
    is_sequence = (
        hasattr(ids, "__len__") and hasattr(ids, "__getitem__") and not isinstance(ids, Mapping | str)
    )
    if not is_sequence or getattr(ids, "ndim", 1) != 1 or (len(ids) and isinstance(ids[0], list | tuple)):
        raise ConfigError(
            f"{method} of the tokenizer {tokenizer.name} must return one sequence of token ids, "
            f"not {ids!r:.60}"
        )
    return len(ids)


def check_repeatable(tokenizer: Tokenizer, words: list[str]) -> None:
    sample = "".join((words * _WORDS_IN_SAMPLE)[:_WORDS_IN_SAMPLE]).strip()
    if len({tuple(tokenizer.encode(sample)) for _ in range(_SAMPLES)}) > 1:
        raise ConfigError(
            f"the tokenizer {tokenizer.name} gives one text different tokens each time; turn off its "
            "dropout or sampling"
        )


class GrowthCheck:
    """Checks, once for each new longest length, that a count goes on rising past it."""

    def __init__(self, name: str, word: str, count: Callable[[str], int]) -> None:
        self._name, self._word, self._count = name, word, count
        self._reached = 0

    def __call__(self, tokens: int) -> None:
        if tokens < self._reached:
            return
        words, last = tokens + _MARGIN, self._count(self._word)
        while (found := self._count(" ".join([self._word] * words))) > last:
            if found > tokens:
                self._reached = found
                return
            words, last = 2 * words, found
        raise ConfigError(
            f"the tokenizer {self._name} counts {found} tokens however long the text grows, so it cannot "
            f"measure {tokens}. Turn off its truncation or padding, or check its chat template"
        )
