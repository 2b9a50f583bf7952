"""The first line of a result file, which holds the run's settings."""

from typing import Annotated, Any

import msgspec

from llmperf_sdk._core.errors import MAX_FILE_DEPTH, ConfigError, check_depth
from llmperf_sdk._core.reading import MAX_LINE_CHARS, check_format
from llmperf_sdk._core.results.file import FORMAT, VERSION
from llmperf_sdk._core.results.objective import as_objective
from llmperf_sdk._core.results.prices import check_prices
from llmperf_sdk._core.results.record import Settings

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _Level(msgspec.Struct):
    """The parts of a load's description that summaries and findings compute with."""

    concurrency: _Amount = 0
    rate: _Amount = 0
    to: _Amount = 0


class _Stage(_Level, kw_only=True):
    seconds: Annotated[float, msgspec.Meta(gt=0, le=1e15)]


class _Load(_Level):
    ramp: _Amount = 0
    stages: tuple[_Stage, ...] = ()


def read_settings(header: dict[str, Any]) -> Settings:
    """Return the settings in a header, or raise ValueError."""
    check_format(header, FORMAT, VERSION)
    check_depth("the header", header, MAX_FILE_DEPTH)
    settings = msgspec.convert(header.get("settings"), Settings)
    try:
        msgspec.convert(settings.load, _Load)
    except ValueError as error:
        raise ValueError(f"the load is not valid: {error}") from None
    check_prices(settings.prices)
    for objective in settings.objectives:
        as_objective(objective)
    return settings


def check_header(line: bytes) -> None:
    """Refuse, before any traffic, settings that would keep the run's file from opening."""
    try:
        if len(line.decode()) > MAX_LINE_CHARS:
            raise ValueError(f"they are over the limit of {MAX_LINE_CHARS:,} characters")
        read_settings(msgspec.json.decode(line))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the run's settings cannot be kept: {error}") from None
