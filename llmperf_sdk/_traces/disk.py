"""Sorts and groups through a temporary file, so that memory does not follow a trace's size."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from llmperf_sdk._core.errors import LLMPerfError

T = TypeVar("T")


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """Yield a private database, whose file has no name and goes when it is closed."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise LLMPerfError(f"sorting the trace in a temporary file failed: {error}") from None


@contextmanager
def sorted_on_disk(items: Iterable[tuple[float | bytes, T]]) -> Iterator[Callable[[], Iterator[T]]]:
    """Store items by their keys, and yield a function that reads them in order. Ties keep their order."""
    with scratch_database() as database:
        database.execute("CREATE TABLE items (key, item)")
        database.executemany(
            "INSERT INTO items VALUES (?, ?)", ((k, pickle.dumps(item)) for k, item in items)
        )
        database.execute("CREATE INDEX by_key ON items (key)")
        query = "SELECT item FROM items ORDER BY key, rowid"
        yield lambda: (pickle.loads(item) for (item,) in database.execute(query))


def as_key(name: object) -> bytes:
    """Return an id as SQLite can hold it. 7 and "7" are the same."""
    return str(name).encode(errors="surrogatepass")


def grouped(items: Iterable[tuple[object, T]]) -> Iterator[list[T]]:
    """Yield the items of each name together, however far apart they came."""
    keyed = ((as_key(name), item) for name, item in items)
    with sorted_on_disk((pair[0], pair) for pair in keyed) as read:
        for _, group in groupby(read(), itemgetter(0)):
            yield [item for _, item in group]
