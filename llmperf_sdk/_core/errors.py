"""The errors raised to callers, and the checks that word them."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
MAX_FILE_DEPTH = 100
MAX_VALUE_DEPTH = 90  # leaving room for the levels of the file that keeps it
TOO_DEEP = f"values are nested too deeply; the limit is {MAX_FILE_DEPTH} levels"


class LLMPerfError(Exception):
    """The base of every error that the SDK raises. A failed request is data on its record, not an error."""


class ConfigError(LLMPerfError, ValueError):
    """An option, name or input that cannot be used. It is raised before any measured request is sent."""


class WriteError(LLMPerfError):
    """Output was lost, through no fault of the input: the disk is full, or it failed."""


def attach_result(error: BaseException, result: object) -> None:
    """Hand the caller what was measured before an interrupt or an error, as the exception's ``result``."""
    vars(error)["result"] = result


def result_of(error: BaseException) -> Any:
    return vars(error).get("result")


def explain(error: BaseException) -> str:
    """Return one line that describes an exception."""
    if isinstance(error, LLMPerfError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def check_count(name: str, value: object, minimum: int = 1, maximum: int = 2**63 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {_brief(value)}")
    if value > maximum:
        raise ConfigError(f"{name} is over the limit of {maximum:,}")


def check_seed(seed: object) -> None:
    if seed is not None:
        check_count("seed", seed, 0, 2**128 - 1)


def check_amount(name: str, value: object, *, zero: bool = False, maximum: float = 1e300) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and isinstance(value, int | float) and (value >= 0 if zero else value > 0)):
        least = "of at least 0" if zero else "above 0"
        raise ConfigError(f"{name} must be a number {least}, not {_brief(value)}")
    if value > maximum:
        raise ConfigError(f"{name} must be a number that is not over the limit of {maximum:g}")


def _brief(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 200:  # Python refuses to spell the longest
        return "one so long"
    return f"{value!r:.100}"


def check_depth(name: str, value: object, limit: int = MAX_VALUE_DEPTH) -> None:
    """Refuse a JSON value that is nested too deeply for the code that later walks it."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, Mapping | list | tuple)]
        if not containers:
            return
        unique = {id(item): item for item in containers}.values()  # a value may hold itself
        level = [inner for item in unique for inner in (item.values() if isinstance(item, Mapping) else item)]
    raise ConfigError(f"{name} is nested too deeply; the limit is {limit} levels")


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        close = difflib.get_close_matches(str(value)[:100], known, n=1)
        guess = f" (did you mean {close[0]!r}?)" if close else ""
        raise ConfigError(f"unknown {name} {_brief(value)}{guess}; choose from: {', '.join(sorted(known))}")


def build(what: str, factory: Callable[..., T], *args: object, **options: object) -> T:
    """Call a factory, naming a wrong or missing option in place of Python's TypeError."""
    parameters = parameters_of(factory)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options:
            check_choice(f"{what} option", option, list(parameters)[len(args) :])
    try:
        inspect.signature(factory).bind(*args, **options)
    except TypeError as error:
        raise ConfigError(f"{what}: {error}") from None
    return factory(*args, **options)


def parameters_of(factory: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Return a factory's parameters. A class that hands ``**options`` to its base has the base's too."""
    found: dict[str, inspect.Parameter] = {}
    for owner in factory.__mro__[:-1] if isinstance(factory, type) else [factory]:
        if owner is not factory and "__init__" not in vars(owner):
            continue
        found = {name: p for name, p in found.items() if p.kind is not p.VAR_KEYWORD}
        found |= inspect.signature(owner).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in found.values()):
            break
    return found
