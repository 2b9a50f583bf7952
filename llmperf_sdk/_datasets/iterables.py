"""Makes rows held in Python readable any number of times."""

import io
import threading
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import count
from typing import Any

from llmperf_sdk._core.errors import ConfigError


def repeatable(source: Any) -> Iterable[Any]:
    """Return the rows as an iterable that can be read again. It is ``Sized`` if it is known to end."""
    if isinstance(source, io.IOBase):
        raise ConfigError("give a dataset the file's path, not the open file")
    if isinstance(source, Mapping):
        raise ConfigError(
            f"a dataset takes rows, not a mapping; pick one of {list(source)!r:.100}, or pass a list"
        )
    if hasattr(source, "columns"):  # iterating a data frame gives its columns
        for method, args in (("to_pylist", ()), ("to_dicts", ()), ("to_dict", ("records",))):
            if hasattr(source, method):
                return list(getattr(source, method)(*args))
        raise ConfigError(f"give the rows of this {type(source).__name__} as a list of dicts")
    if isinstance(source, bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ConfigError(f"a dataset takes a path or an iterable of rows, not {source!r:.60}")
    rows: Iterable[Any] = source
    return rows if isinstance(rows, Sized) and not isinstance(rows, Iterator) else _CachedIterator(rows)


class _CachedIterator:
    """Keeps a generator's rows. It reads only as far as needed, since the generator may never end."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = iter(source)
        self._rows: list[Any] = []
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        for index in count():
            with self._lock:
                if index == len(self._rows) and not self._read_next():
                    return
            yield self._rows[index]

    def _read_next(self) -> bool:
        # A generator that raised looks finished, and a second run would take part of it for the whole.
        if self._error:
            raise self._error
        try:
            row = next(self._source)
        except StopIteration:
            return False
        except Exception as error:
            self._error = error
            raise
        self._rows.append(dict(row) if isinstance(row, dict) else row)
        return True
