"""Opens gzip files, and limits what a packed file may unpack to."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.reading import MAX_FILE_BYTES, open_bytes

_ALWAYS_ALLOWED = 256 * 2**20
_MAX_RATIO = 100


def is_gzip(path: Path) -> bool:
    with open_bytes(path) as raw:
        return raw.read(2) == b"\x1f\x8b"


def open_unpacked(path: Path) -> AbstractContextManager[io.BufferedIOBase]:
    """Open a file, or if it is gzipped, what it holds."""
    return _open_gzip(path) if is_gzip(path) else open_bytes(path)


@contextmanager
def _open_gzip(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a gzip file. Damage to it raises ConfigError."""
    try:
        with gzip.open(path) as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ConfigError(f"{path} is a gzip file that is damaged or cut off: {error}") from None


def check_gzip(path: Path) -> None:
    """Raise ConfigError if a gzip file is damaged or too large. This is far quicker than reading its rows."""
    with _open_gzip(path) as stream:
        while stream.read(2**20):
            check_unpacked(path, stream.tell())


def check_unpacked(path: Path, size: int) -> None:
    """Raise ConfigError if this many bytes are more than the file may unpack to."""
    if size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB once unpacked")
    if size > _ALWAYS_ALLOWED and size > _MAX_RATIO * path.stat().st_size:
        raise ConfigError(
            f"{path} is over the limit once unpacked, which is {_ALWAYS_ALLOWED >> 20} MiB or {_MAX_RATIO} "
            "times its size, whichever is more; save it as uncompressed JSON Lines or CSV"
        )
