"""The result file: JSON Lines with a header, a line for each record as it finishes, and an ending."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Literal
from uuid import uuid4

import msgspec
from attrs import asdict, frozen

from llmperf_sdk._errors import ConfigError, LLMPerfError
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.summary import Summary

FORMAT = "llmperf_sdk.result"
VERSION = 1


@frozen
class Ending:
    """What only the running engine could know."""

    stopped_at: float | None = None
    """When sending stopped."""
    findings: tuple[Finding, ...] = ()
    reported: Summary | None = None
    """Another tool's own summary, where its file has no records."""


def record_line(encoded: bytes, *, warmup: bool) -> bytes:
    return (b'{"warmup":%b}\n' if warmup else b'{"record":%b}\n') % encoded


def line(key: Literal["server", "end"], part: ServerSample | Ending) -> bytes:
    kept = {name: value for name, value in asdict(part, recurse=False).items() if value not in (None, ())}
    return msgspec.json.encode({key: kept}) + b"\n"


def header_line(settings: Settings) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "version": VERSION, "settings": settings}) + b"\n"


def check_free(path: str | PathLike[str] | None) -> None:
    """For a file that is written only after traffic: refuse it before."""
    if path is not None:
        create(path).close()
        os.unlink(path)


def create(path: str | PathLike[str]) -> BinaryIO:
    try:
        return open(path, "xb")
    except FileExistsError:
        raise ConfigError(f"{path} exists already; remove it, or choose another name") from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def writing(path: str | PathLike[str], *, overwrite: bool) -> Iterator[BinaryIO]:
    """Write a file whole or not at all."""
    target = Path(f"{path}.{uuid4().hex[:8]}.tmp" if overwrite else path)
    stream = create(target)
    try:
        with stream:
            yield stream
        os.replace(target, path)
    except BaseException as error:
        with suppress(OSError):
            target.unlink()
        if isinstance(error, OSError):
            raise LLMPerfError(f"cannot write {path}: {error.strerror}") from None
        raise


@cache
def _converter() -> Any:
    from cattrs import Converter

    return Converter()


def structure(plain: object, kind: type[Any]) -> Any:
    """Raises ValueError, naming the fields that are wrong."""
    from cattrs import transform_error

    if not isinstance(plain, dict):
        raise ValueError(f"expected an object, not {plain!r:.40}")
    try:
        return _converter().structure(plain, kind)
    except Exception as error:
        raise ValueError("; ".join(transform_error(error))) from None
