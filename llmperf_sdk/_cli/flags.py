"""Groups of flags as classes, so that several commands can share one."""

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable
from typing import Any

import attrs
import typer

from llmperf_sdk._core.errors import MAX_VALUE_DEPTH, ConfigError, check_depth


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer a flag for each field of each parameter that is an attrs class."""
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if attrs.has(p.annotation)}
    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for p in parameters
        for flag in (inspect.signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]

    @functools.wraps(command)
    def grouped(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in attrs.fields_dict(group)})
        command(**values)

    grouped.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    grouped.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return grouped


def panel(title: str) -> Callable[..., Any]:
    """Return a function that makes options, which the help groups under this title."""
    return lambda text, *names, **more: typer.Option(*names, help=text, rich_help_panel=title, **more)


def given(**options: Any) -> dict[str, Any]:
    """Return only the options that the user set, so that a plugin is not handed options that it lacks."""
    return {name: value for name, value in options.items() if value is not None}


def pairs(flag: str, items: list[str] | None, separator: str) -> dict[str, str]:
    if not all(separator in item for item in items or ()):
        raise ConfigError(f"{flag} takes NAME{separator}VALUE")
    return {name.strip(): value for name, _, value in (item.partition(separator) for item in items or ())}


def plugin_options(flag: str, items: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE items. A value is decoded if it is valid JSON, and otherwise kept as text."""

    def value_of(text: str) -> Any:
        try:
            return _decoded(flag, text.lower() if text in ("True", "False") else text)
        except json.JSONDecodeError:
            return text

    return {name.replace("-", "_"): value_of(text) for name, text in pairs(flag, items, "=").items()}


def json_object(flag: str, text: str | None) -> dict[str, Any] | None:
    try:
        value = None if text is None else _decoded(flag, text)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{flag} is not valid JSON: {error}") from None
    if not isinstance(value, dict | None):
        raise ConfigError(f'{flag} must be a JSON object, like {{"min_p": 0.1}}')
    return value


def _decoded(flag: str, text: str) -> Any:
    """Decode JSON within the limits. Text that is not JSON raises JSONDecodeError."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise ConfigError(f"{flag} is nested too deeply; the limit is {MAX_VALUE_DEPTH} levels") from None
    except ValueError:
        digits = sys.get_int_max_str_digits()
        raise ConfigError(f"{flag} has a number over the limit of {digits:,} digits") from None
    check_depth(flag, value)
    return value


def numbers(flag: str, text: str) -> list[int | float]:
    words = [word.strip() for word in text.split(",")]
    try:
        if any(re.match(r"0\d", word) for word in words):  # "1,024" is not two lengths
            raise ValueError
        return [int(word) if word.isdigit() else float(word) for word in words]
    except ValueError:
        raise ConfigError(f"{flag} takes numbers with commas between them, such as 16,1024") from None


def prices_from(items: list[str] | None) -> dict[str, Any] | None:
    return plugin_options("--price", items) or None
