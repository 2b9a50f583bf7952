"""Lengths that vary from request to request."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from random import Random
from typing import Literal

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError, check_amount, check_count
from llmperf_sdk._core.request import MAX_TOKENS

_DRAWS = 10_000


@frozen(kw_only=True)
class Lengths:
    """A distribution of lengths in tokens. Build one with ``uniform``, ``normal`` or ``lognormal``.

    A draw outside ``min`` and ``max`` is drawn again, so that no lengths pile up at the limits.
    """

    _kind: Literal["list", "uniform", "normal", "lognormal"]
    _values: tuple[float, ...]
    _min: int | None = None
    _max: int | None = None

    def __attrs_post_init__(self) -> None:
        if self._min is not None:
            check_count("the minimum length", self._min)
        if self._max is not None:
            check_count("the maximum length", self._max, self._min or 1)
        check_length(max(*self._values, self._min or 0, self._max or 0))

    @classmethod
    def uniform(cls, min: int, max: int) -> "Lengths":
        """Return lengths drawn evenly from ``min`` to ``max`` tokens, both included."""
        return cls(kind="uniform", values=(min, max), min=min, max=max)

    @classmethod
    def normal(
        cls, mean: float, deviation: float, *, min: int | None = None, max: int | None = None
    ) -> "Lengths":
        """Return normally distributed lengths, with this mean and standard deviation in tokens."""
        check_amount("mean", mean)
        check_amount("deviation", deviation, zero=True)
        return cls(kind="normal", values=(mean, deviation), min=min, max=max)

    @classmethod
    def lognormal(
        cls, median: float, sigma: float, *, min: int | None = None, max: int | None = None
    ) -> "Lengths":
        """Return log-normally distributed lengths, with this median in tokens.

        ``sigma`` is the standard deviation of the length's natural logarithm.
        """
        check_amount("median", median)
        check_amount("sigma", sigma, zero=True)
        if sigma > 4 and max is None:
            raise ConfigError(
                f"sigma is the standard deviation of the logarithm, and {sigma} needs a max; 1 is typical"
            )
        return cls(kind="lognormal", values=(median, sigma), min=min, max=max)

    def __str__(self) -> str:
        """Return the distribution as the command line spells it."""
        limits = {} if self._kind in ("list", "uniform") else {"min": self._min, "max": self._max}
        parts = [*map(str, self._values), *(f"{name}={n}" for name, n in limits.items() if n is not None)]
        return f"{self._kind}:{','.join(parts)}".removeprefix("list:")


Length = int | Iterable[int] | Lengths


def check_length(tokens: float) -> None:
    if tokens > MAX_TOKENS:
        raise ConfigError(f"a length is over the limit of {MAX_TOKENS:,} tokens")


def as_lengths(name: str, length: Length) -> Lengths:
    if isinstance(length, Lengths):
        return length
    values = tuple(length) if isinstance(length, Iterable) and not isinstance(length, str) else (length,)
    for value in values or [length]:
        check_count(name, value)
    return Lengths(kind="list", values=values, min=min(values), max=max(values))


def minimum_of(lengths: Lengths) -> int | None:
    """Return the shortest length that the user named, or None if there is no lower limit."""
    return lengths._min


def described(lengths: Lengths) -> int | str:
    """Return the lengths as a result's settings keep them: one number, or the command line's spelling."""
    return int(text) if (text := str(lengths)).isdigit() else text


def draw(lengths: Lengths, random: Random, at_least: int = 1) -> int:
    low, high = max(at_least, lengths._min or 1), lengths._max or MAX_TOKENS
    for _ in range(_DRAWS):
        match lengths._kind, lengths._values:
            case "uniform", (first, last):
                value: float = random.randint(int(first), int(last))
            case "normal", (mean, deviation):
                value = random.gauss(mean, deviation)
            case "lognormal", (median, sigma):
                value = median * math.exp(min(random.gauss(0, sigma), 50))
            case _, values:
                value = random.choice(values)
        if low <= round(value) <= high:
            return round(value)
    raise ConfigError(f"the lengths {lengths} hardly ever lie between {low} and {high} tokens")


def length_sampler(lengths: Lengths, random: Random, at_least: int = 1) -> Callable[[], int]:
    """Return a function that draws a length. It skips the random draw where there is only one length."""
    is_constant = lengths._kind == "list" and lengths._min == lengths._max
    if is_constant and lengths._min is not None and lengths._min >= at_least:
        return repeat(lengths._min).__next__
    return partial(draw, lengths, random, at_least)


def parse_lengths(text: str) -> Length:
    """Parse lengths as the command line spells them, the reverse of ``str``. Raises ValueError."""
    kind, _, rest = text.rpartition(":")
    words = [word.strip() for word in rest.split(",")]
    if not kind:
        if any(word.startswith("0") for word in words[1:]):
            raise ConfigError("a comma separates lengths; write a thousand as 1000")
        return int(rest) if len(words) == 1 else [int(word) for word in words]
    limits = {name: int(value) for name, equals, value in (word.partition("=") for word in words) if equals}
    first, second = (word for word in words if "=" not in word)
    if kind == "uniform" and not limits:
        return Lengths.uniform(int(first), int(second))
    if kind not in ("normal", "lognormal") or limits.keys() - {"min", "max"}:
        raise ValueError(text)
    return (Lengths.normal if kind == "normal" else Lengths.lognormal)(float(first), float(second), **limits)
