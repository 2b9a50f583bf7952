"""Pickles what travels to workers."""

import asyncio
import io
import threading
from collections.abc import Callable
from typing import Any

import cloudpickle

_NEW_LOCK: dict[type, Callable[[], object]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    asyncio.Lock: asyncio.Lock,
}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """Give each worker new locks, since an object that refreshes a token usually holds one."""
        if new_lock := _NEW_LOCK.get(type(value)):
            return new_lock, ()
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
