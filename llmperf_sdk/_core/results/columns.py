"""Holds many records as arrays, one for each field of ``RequestRecord``. What is unknown is NaN."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, CountArray, FloatArray, IndexArray, np
from llmperf_sdk._core.results.record import Note, RequestRecord
from llmperf_sdk._core.results.spool import Spool

_TEXTS = ("error", "prompt", "text", "reasoning", "response_id")  # too large to hold for every record


def scalar_type(annotation: object) -> object:
    """Return the type behind an annotation: int for ``Int64 | None``, and str for a choice of words."""
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        return scalar_type(parts[0])
    return type(parts[0]) if origin is Literal else annotation


_TYPES = {f.name: scalar_type(f.type) for f in attrs.fields(RequestRecord)}
_NUMBERS = [name for name, kind in _TYPES.items() if kind in (int, float, bool)]
_WORDS = [name for name, kind in _TYPES.items() if kind is str and name not in _TEXTS]
_NAMES = (*_NUMBERS, *_WORDS, "extra")
GROUPING_FIELDS = (*_WORDS, *(name for name, kind in _TYPES.items() if kind is int))
_values_of = attrgetter(*_NAMES)


def not_nan(values: FloatArray) -> BoolArray:
    return ~np.isnan(values)


def fill_nan(values: FloatArray, fallback: FloatArray | float) -> FloatArray:
    return np.where(np.isnan(values), fallback, values)


@attrs.frozen
class ScannedBatch:
    """Some records as arrays. Their chunks are too many for memory, and lie in a spool."""

    size: int
    arrays: dict[str, AnyArray]
    chunks: tuple[Spool, int, int]
    """The spool, the offset in it, and the number of chunks."""


class Scanner:
    """Turns batches of records into arrays."""

    def __init__(self) -> None:
        self._chunks = Spool()
        self._words: dict[str | None, str | None] = {}
        self._values: list[tuple[Any, ...]] = []
        self._times: list[bytes] = []
        self._tokens: list[bytes] = []
        self._shown: list[int] = []
        self._firsts: list[float | None] = []

    def scan(self, rows: Iterable[RequestRecord]) -> ScannedBatch:
        for row in rows:
            self.add(row)
        return self.take_batch()

    def add(self, row: RequestRecord) -> None:
        """Take a record's numbers. Packing its chunks at once frees their objects while they are cached."""
        times, tokens = row.chunk_times, row.chunk_tokens
        pack_times, pack_tokens = _packers(len(times))
        self._values.append(_values_of(row))
        self._times.append(pack_times(*times))
        self._tokens.append(pack_tokens(*tokens) if tokens else bytes(4 * len(times)))
        self._shown.append(sum(tokens))
        self._firsts.append(times[0] if times else None)

    def take_batch(self) -> ScannedBatch:
        """Return the records that were added since the last batch."""
        fields = dict(zip(_NAMES, zip(*self._values, strict=True), strict=True))
        arrays = {name: _array(fields[name], float) for name in _NUMBERS}
        for name in _WORDS:
            arrays[name] = _array(tuple(map(self._words.setdefault, fields[name], fields[name])), object)
        arrays["extra"] = _array([notes or None for notes in fields["extra"]], object)
        counts = [len(packed) // 8 for packed in self._times]
        arrays["chunks"] = _array(counts, float)
        arrays["shown_tokens"] = _array(self._shown, float)
        arrays["first_chunk_at"] = _array(self._firsts, float)
        offset = self._chunks.append(b"".join(self._times + self._tokens))
        self._values, self._times, self._tokens, self._shown, self._firsts = [], [], [], [], []
        return ScannedBatch(len(counts), arrays, (self._chunks, offset, sum(counts)))


class _Table:
    """Holds the arrays, in the order of the indexes."""

    def __init__(self, batches: Iterable[ScannedBatch]) -> None:
        self._batches: list[tuple[int, int, Spool, int, int]] = []
        parts: dict[str, list[AnyArray]] = defaultdict(list)
        self.size = 0
        for batch in batches:
            for name, values in batch.arrays.items():
                parts[name].append(values)
            self._batches.append((self.size, batch.size, *batch.chunks))
            self.size += batch.size
        self.order: IndexArray = np.argsort(_joined(parts["index"]), kind="stable")
        self._rank = np.argsort(self.order)
        names = (*_NUMBERS, *_WORDS, "extra", "chunks", "shown_tokens", "first_chunk_at")
        self.data = {name: _picked(_joined(parts.pop(name, [])), self.order) for name in names}

    def each_batch(self) -> Iterator[tuple[IndexArray, IndexArray, FloatArray, CountArray]]:
        """Yield each batch's records, their numbers of chunks, and the times and tokens of all chunks."""
        for first, size, spool, offset, chunks in self._batches:
            rows, data = self._rank[first : first + size], spool.read(offset, 12 * chunks)
            yield (
                rows,
                self.data["chunks"][rows].astype(np.intp),
                np.frombuffer(data, np.float64, chunks),
                np.frombuffer(data, np.uint32, -1, 8 * chunks),
            )


@lru_cache(4096)
def _packers(chunks: int) -> tuple[Callable[..., bytes], Callable[..., bytes]]:
    return struct.Struct(f"={chunks}d").pack, struct.Struct(f"={chunks}I").pack


def _array(values: Sequence[Any], kind: type) -> AnyArray:
    """Return the values as an array. Most fields are the same in every record, and then take no memory."""
    if values.count(values[0]) == len(values):
        return np.broadcast_to(np.array(values[:1], kind)[0, ...], len(values))
    return np.array(values, kind)


def _is_constant(values: AnyArray) -> bool:
    return len(values) > 0 and values.strides == (0,)


def _joined(parts: list[AnyArray]) -> AnyArray:
    if all(map(_is_constant, parts)) and len({repr(part[0]) for part in parts}) == 1:
        return np.broadcast_to(parts[0][0, ...], sum(map(len, parts)))
    return np.concatenate(parts) if parts else np.empty(0)


def _picked(values: AnyArray, rows: IndexArray) -> AnyArray:
    return values[: len(rows)] if _is_constant(values) else values[rows]


class Columns:
    """A view of some records: ``columns.ttft`` is an array, and ``columns[which]`` a smaller view.

    Beside the fields of a record there are ``chunks``, ``shown_tokens`` (those that the chunks hold) and
    ``first_chunk_at``.
    """

    def __init__(self, table: _Table, rows: IndexArray) -> None:
        self._table = table
        self.rows = rows
        """Each one's position among all the records."""

    @classmethod
    def of(cls, batches: Iterable[ScannedBatch]) -> "Columns":
        table = _Table(batches)
        return cls(table, np.arange(table.size))

    @property
    def stored_order(self) -> IndexArray:
        """Where each of all the records stood in the batches."""
        return self._table.order

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: BoolArray | IndexArray | slice) -> "Columns":
        return Columns(self._table, self.rows[which])

    def __getattr__(self, name: str) -> AnyArray:
        if name.startswith("_") or name not in self._table.data:
            raise AttributeError(name)
        return _picked(self._table.data[name], self.rows)

    def notes(self) -> dict[str, list[Note]]:
        """Return the values that the records have under each name in ``extra``."""
        found = defaultdict(list)
        for notes in filter(None, self.extra):
            for name, value in notes.items():
                found[name].append(value)
        return dict(found)

    def group_keys(self, name: str) -> AnyArray:
        """Return each record's value of a field or a note, or None where it has none."""
        if name not in GROUPING_FIELDS:
            return np.array([notes.get(name) if notes else None for notes in self.extra], object)
        values = getattr(self, name)
        if name in _WORDS:
            return np.asarray(values)
        keys = np.full(len(self), None)
        keys[not_nan(values)] = values[not_nan(values)].astype(np.int64)
        return keys

    def has(self, name: str, *words: str | None) -> BoolArray:
        """Return which records have one of these values in a field."""
        found: BoolArray = np.zeros(len(self), bool)
        values = getattr(self, name)
        for word in words if len(self) else ():
            found |= (values[:1] if _is_constant(values) else values) == word
        return found

    @property
    def ok(self) -> "Columns":
        return self[self.has("status", "ok")]

    @property
    def timed(self) -> "Columns":
        """The requests that have both a time of sending and an end."""
        return self[not_nan(self.sent_at) & not_nan(self.ended_at)]

    @property
    def send_lag(self) -> FloatArray:
        return np.asarray(self.sent_at - fill_nan(self.retry_time, 0) - self.due_at)

    @property
    def ttft_from_due(self) -> FloatArray:
        return np.asarray(self.sent_at - self.due_at + self.ttft)

    @property
    def latency_from_due(self) -> FloatArray:
        return np.asarray(self.sent_at - self.due_at + self.latency)

    @property
    def began_at(self) -> FloatArray:
        return fill_nan(self.due_at, self.sent_at)

    @property
    def tokens_before_output(self) -> FloatArray:
        """The tokens that were made until the first output: one, or those that were hidden or held back."""
        later = np.divide(self.latency - self.ttft, self.tpot, out=np.zeros(len(self)), where=self.tpot > 0)
        return np.asarray(np.fmax(self.output_tokens - np.maximum(later, self.chunks - 1), 1))

    def each_chunk(self) -> Iterator[tuple[IndexArray, FloatArray, CountArray]]:
        """Yield each chunk's row in this view, time from sending and tokens, in batches of whole records."""
        position = np.full(self._table.size, -1)
        position[self.rows] = np.arange(len(self))
        for owners, counts, times, tokens in self._table.each_batch() if len(self) else ():
            rows = np.repeat(position[owners], counts)
            kept = rows >= 0
            yield (rows, times, tokens) if kept.all() else (rows[kept], times[kept], tokens[kept])

    def each_gap(self) -> Iterator[tuple[IndexArray, FloatArray]]:
        """Yield the row and the length of each gap between two chunks of one reply, in batches."""
        for rows, times, _ in self.each_chunk():
            within = rows[1:] == rows[:-1]
            yield rows[1:][within], np.diff(times)[within]
