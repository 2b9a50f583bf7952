"""Keeps our requests out of httpx's logs, which quote URLs and headers. The host's own are still logged."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOGGERS = """
httpx httpcore.connection httpcore.http11 httpcore.http2 httpcore.proxy httpcore.socks hpack.hpack hpack.table
""".split()
_ours = ContextVar("ours", default=False)
_changing = threading.Lock()


@contextmanager
def as_ours() -> Iterator[None]:
    """Keep this task out of the logs too, while another one is inside ``unlogged``."""
    before = _ours.get()
    _ours.set(True)
    try:
        yield
    finally:
        _ours.set(before)


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep this thread or task, and the tasks that it starts, out of httpx's logs while the block lasts."""

    def is_the_hosts(record: logging.LogRecord) -> bool:
        return not _ours.get()

    loggers = list(map(logging.getLogger, _LOGGERS))
    # New lists, since another thread may be going through the old ones.
    with _changing:
        for logger in loggers:
            logger.filters = [*logger.filters, is_the_hosts]
    try:
        with as_ours():
            yield
    finally:
        with _changing:
            for logger in loggers:
                logger.filters = [kept for kept in logger.filters if kept is not is_the_hosts]
