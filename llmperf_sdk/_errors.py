"""The errors raised to callers, and the checks that word them."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

T = TypeVar("T")


class LLMPerfError(Exception):
    """The base of every error that the SDK raises. A failed request is data on its record, not an error."""


class ConfigError(LLMPerfError, ValueError):
    """An option, name or input that cannot be used. It is raised before any measured request is sent."""


def explain(error: BaseException) -> str:
    """One line for an exception that somebody else's code raised."""
    if isinstance(error, LLMPerfError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def check_amount(name: str, value: object, *, zero: bool = False) -> None:
    number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not (number and isinstance(value, int | float) and (value >= 0 if zero else value > 0)):
        raise ConfigError(f"{name} must be a number {'of at least' if zero else 'above'} 0, not {value!r}")


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        close = difflib.get_close_matches(str(value), known, n=1)
        guess = f" (did you mean {close[0]!r}?)" if close else ""
        raise ConfigError(f"unknown {name} {value!r}{guess}; choose from: {', '.join(sorted(known))}")


def build(what: str, factory: Callable[..., T], *args: object, **options: object) -> T:
    """Call a factory, naming a wrong or missing option in place of Python's TypeError."""
    parameters = _parameters(factory)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options:
            check_choice(f"{what} option", option, list(parameters)[len(args) :])
    try:
        inspect.signature(factory).bind(*args, **options)
    except TypeError as error:
        raise ConfigError(f"{what}: {error}") from None
    return factory(*args, **options)


def _parameters(factory: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """A class that takes ``**options`` hands them to its base, so the base's parameters are its own too."""
    found: dict[str, inspect.Parameter] = {}
    for owner in factory.__mro__[:-1] if isinstance(factory, type) else [factory]:
        if owner is not factory and "__init__" not in vars(owner):
            continue
        found = {name: p for name, p in found.items() if p.kind is not p.VAR_KEYWORD}
        found |= inspect.signature(owner).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in found.values()):
            break
    return found
