"""Creates files: never over another, whole or not at all, and no more readable than their text's source."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, WriteError

Sources = tuple[Path, ...] | None
"""The files that some text was copied from. None: it came from elsewhere, and so counts as private."""

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_OWNER_ONLY, _ANYONE = 0o600, 0o666


def joined_sources(parts: Iterable[Iterable[str | PathLike[str]] | None]) -> Sources:
    """Return the sources of text that is made of all these parts."""
    paths: list[Path] = []
    for part in parts:
        if part is None:
            return None
        paths += (Path(path).resolve() for path in part)
    return tuple(paths)


def write_failure(path: str | PathLike[str], error: OSError) -> LLMPerfError:
    """Return the error for a file that cannot be made: the disk's fault, or else the path's."""
    kind = WriteError if error.errno in DISK_FAULTS else ConfigError
    return kind(f"cannot write {path}: {error.strerror}")


def create(path: str | PathLike[str], sources: Sources = ()) -> BinaryIO:
    """Open a new file, to append to."""
    try:
        return _open_new(path, _permissions(Path(path), sources))
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        raise write_failure(path, error) from None


def check_free(path: str | PathLike[str] | None) -> None:
    """Refuse, before any traffic, a path that is taken or cannot be written. A full disk may yet clear."""
    if path is not None:
        with suppress(WriteError), create(path):
            os.unlink(path)


@contextmanager
def atomic_write(
    path: str | PathLike[str], *, overwrite: bool = False, sources: Sources = ()
) -> Iterator[BinaryIO]:
    """Give a binary stream, whose content appears at the path only if the block ends without an error.

    An existing file is a ``ConfigError``, unless ``overwrite`` is set. ``sources`` are the files whose text
    it copies: unless anyone may read those, only its owner may read this one.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".llmperf-{uuid4().hex[:12]}.tmp") if target.name else target
    try:
        permissions = _permissions(target, sources)
        with suppress(FileNotFoundError):
            before = target.stat().st_mode
            if not overwrite or not stat.S_ISREG(before):
                raise _exists(path)
            permissions &= before
        stream = _open_new(draft, permissions)
    except OSError as error:
        raise write_failure(path, error) from None
    try:
        with stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if not overwrite and os.path.lexists(path):  # another process was quicker
            raise _exists(path)
        os.replace(draft, target)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _open_new(path: str | PathLike[str], permissions: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions))


def _exists(path: str | PathLike[str]) -> ConfigError:
    return ConfigError(f"{path} exists already; remove it, or choose another name")


def _permissions(path: Path, sources: Sources) -> int:
    """Return the mode to create a file with. The umask applies on top."""
    if sources is None:
        return _OWNER_ONLY
    own_folders = path.resolve().parents
    try:
        for source in sources:
            # A closed folder hides the source, and hides the copy too if that is inside it.
            other_folders = [folder for folder in source.parents if folder not in own_folders]
            if not (_allows_all(source, 0o044) and all(_allows_all(f, 0o011) for f in other_folders)):
                return _OWNER_ONLY
    except OSError:
        return _OWNER_ONLY
    return _ANYONE


def _allows_all(path: Path, bits: int) -> bool:
    return path.stat().st_mode & bits == bits
