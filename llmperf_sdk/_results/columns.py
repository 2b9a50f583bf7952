"""The numbers of many records, field by field. What is unknown is NaN."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from llmperf_sdk._results.spool import Spool

Values: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = NDArray[np.intp]

_NUMBERS = """
index http_status rate_limited attempts retry_time stage turn think_time due_at sent_at ended_at connect_time
client_lag ttft time_to_answer latency tpot server_queue_time server_prefill_time server_decode_time
server_total_time prompt_tokens output_tokens requested_prompt_tokens requested_output_tokens
server_prompt_tokens server_output_tokens cached_tokens intended_cached_tokens reasoning_tokens
repeated_prompt""".split()
_WORDS = "status error_kind label finish_reason conformance prompt_counted_by output_counted_by".split()


def known(values: Values) -> Mask:
    return ~np.isnan(values)


def either(values: Values, fallback: Values | float) -> Values:
    return np.where(np.isnan(values), fallback, values)


class _Table:
    """Rows are in the order of their indexes. Chunks are far too many for memory, and stay in batches."""

    def __init__(self, batches: Iterable[Sequence[Any]]) -> None:
        self._chunks = Spool()
        self._batches: list[tuple[int, int, int, int]] = []
        self._words: dict[str | None, str | None] = {}
        parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self.size = 0
        for rows in batches:
            for name, values in self._transposed(rows):
                parts[name].append(values)
            self.size += len(rows)
        self.order: Rows = np.argsort(_joined(parts["index"]), kind="stable")
        self._rank = np.argsort(self.order)
        names = (*_NUMBERS, *_WORDS, "chunks", "shown_tokens", "first_chunk_at")
        self.data = {name: _picked(_joined(parts.pop(name, [])), self.order) for name in names}

    def _transposed(self, rows: Sequence[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
        fields = dict(zip(rows[0].__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True))
        for name in _NUMBERS:
            yield name, _array(fields[name], float)
        for name in _WORDS:
            yield name, _array(tuple(map(self._words.setdefault, fields[name], fields[name])), object)
        series, shares = fields["chunk_times"], fields["chunk_tokens"]
        counts = tuple(map(len, series))
        filled = (share or [0] * count for share, count in zip(shares, counts, strict=True))
        times = np.fromiter(chain.from_iterable(series), np.float64, sum(counts))
        tokens = np.fromiter(chain.from_iterable(filled), np.uint32, len(times))
        offset = self._chunks.append(times.tobytes() + tokens.tobytes())
        self._batches.append((self.size, len(rows), offset, len(times)))
        yield "chunks", _array(counts, float)
        yield "shown_tokens", _array(tuple(map(sum, shares)), float)
        yield "first_chunk_at", _array(tuple(each[0] if each else None for each in series), float)

    def each_batch(self) -> Iterator[tuple[Rows, Values, NDArray[np.uint32]]]:
        for first, size, offset, chunks in self._batches:
            rows, data = self._rank[first : first + size], self._chunks.read(offset, 12 * chunks)
            owners = np.repeat(rows, self.data["chunks"][rows].astype(np.intp))
            yield (
                owners,
                np.frombuffer(data, np.float64, chunks),
                np.frombuffer(data, np.uint32, -1, 8 * chunks),
            )


def _array(values: tuple[Any, ...], kind: type) -> NDArray[Any]:
    """Most fields are the same in every record, and then take no memory."""
    if values.count(values[0]) == len(values):
        return np.broadcast_to(np.array(values[:1], kind)[0, ...], len(values))
    return np.array(values, kind)


def _is_constant(values: NDArray[Any]) -> bool:
    return len(values) > 0 and values.strides == (0,)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if all(map(_is_constant, parts)) and len({repr(part[0]) for part in parts}) == 1:
        return np.broadcast_to(parts[0][0, ...], sum(map(len, parts)))
    return np.concatenate(parts) if parts else np.empty(0)


def _picked(values: NDArray[Any], rows: Rows) -> NDArray[Any]:
    return values[: len(rows)] if _is_constant(values) else values[rows]


class Columns:
    """``columns.ttft`` is an array, and ``columns[mask]`` a view of some records.

    Beside the fields of a record there are ``chunks``, ``shown_tokens`` (those that the chunks hold) and
    ``first_chunk_at``.
    """

    def __init__(self, table: _Table, rows: Rows) -> None:
        self._table = table
        self.rows = rows
        """Each one's position among all the records."""

    @classmethod
    def of(cls, batches: Iterable[Sequence[Any]]) -> tuple["Columns", Rows]:
        """Also gives where each row stood in the batches."""
        table = _Table(batches)
        return cls(table, np.arange(table.size)), table.order

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Mask | Rows | slice) -> "Columns":
        return Columns(self._table, self.rows[which])

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name.startswith("_") or name not in self._table.data:
            raise AttributeError(name)
        return _picked(self._table.data[name], self.rows)

    def has(self, name: str, *words: str | None) -> Mask:
        found: Mask = np.zeros(len(self), bool)
        for word in words if len(self) else ():
            found |= getattr(self, name) == word
        return found

    @property
    def ok(self) -> "Columns":
        return self[self.has("status", "ok")]

    @property
    def send_lag(self) -> Values:
        return np.asarray(self.sent_at - either(self.retry_time, 0) - self.due_at)

    @property
    def ttft_from_due(self) -> Values:
        return np.asarray(self.sent_at - self.due_at + self.ttft)

    @property
    def latency_from_due(self) -> Values:
        return np.asarray(self.sent_at - self.due_at + self.latency)

    @property
    def began_at(self) -> Values:
        return either(self.due_at, self.sent_at)

    def each_chunk(self) -> Iterator[tuple[Rows, Values, NDArray[np.uint32]]]:
        """In batches of whole records: each chunk's row in this view, time from sending, and tokens."""
        position = np.full(self._table.size, -1)
        position[self.rows] = np.arange(len(self))
        for owners, times, tokens in self._table.each_batch() if len(self) else ():
            rows = position[owners]
            kept = rows >= 0
            yield (rows, times, tokens) if kept.all() else (rows[kept], times[kept], tokens[kept])

    def each_gap(self) -> Iterator[tuple[Rows, Values]]:
        """In batches: the row and the length of each gap between two chunks of one reply."""
        for rows, times, _ in self.each_chunk():
            within = rows[1:] == rows[:-1]
            yield rows[1:][within], np.diff(times)[within]
