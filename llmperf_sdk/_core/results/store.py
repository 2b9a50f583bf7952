"""Holds a run's records as the JSON that the file has, so that a long run needs little memory."""

import threading
import time
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import overload
from weakref import ref

import attrs
import msgspec

from llmperf_sdk._core.errors import MAX_FILE_DEPTH, TOO_DEEP, LLMPerfError, check_depth
from llmperf_sdk._core.results.columns import Columns, ScannedBatch, Scanner
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.row import Row
from llmperf_sdk._core.results.spool import Spool

_BATCH = 512
_KEPT_SCANS = 4  # a comparison goes back and forth between two runs and their warm-ups
_BATCH_BYTES = 8 * 2**20
_YIELD_SECONDS = 0.0005  # lets the event loop have the GIL
_BLANK = attrs.asdict(RequestRecord(index=0, status="ok"), recurse=False)
_OTHER_DEFAULTS = [
    (name, value) for name, value in _BLANK.items() if value is not None and name not in ("index", "status")
]
_encode = msgspec.json.Encoder(enc_hook=lambda number: number.tolist()).encode  # NumPy's numbers
decode_record = msgspec.json.Decoder(RequestRecord).decode
_decode_row = msgspec.json.Decoder(Row).decode


class BadRecord(LLMPerfError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"record {number} is not valid: {cause}")
        self.number, self.cause = number, cause


def encode_record(record: RequestRecord) -> bytes:
    """Return a record as JSON without its default values, which halves the file."""
    try:
        return _encode(record if isinstance(record, Row) else _without_defaults(record))
    except (AttributeError, TypeError, ValueError) as error:
        raise BadRecord(record.index, error) from None


def _without_defaults(record: RequestRecord) -> dict[str, object]:
    fields = {name: value for name, value in vars(record).items() if value is not None}
    for name, default in _OTHER_DEFAULTS:
        if fields.get(name) == default:
            del fields[name]
    return fields


def decode_row(encoded: bytes) -> Row:
    """Return a record's fields. One that is not valid raises ValueError or RecursionError."""
    record = _decode_row(encoded)
    is_counted = record.output_tokens is not None or record.chunk_tokens
    if is_counted and len(record.chunk_tokens) != len(record.chunk_times):
        raise ValueError("chunk_times and chunk_tokens differ in length")
    if record.messages:
        check_depth("messages", record.messages, MAX_FILE_DEPTH)
    return record


class SharedStore:
    """Holds the records of all of a study's runs, so that memory does not grow with their number.

    They share one temporary file, and only the runs that were read last keep their columns.
    """

    def __init__(self) -> None:
        self.spool = Spool(in_memory_bytes=2**20)
        self._scanned: deque[ref[Records]] = deque()

    def note_scanned(self, records: "Records") -> None:
        self._scanned.append(ref(records))
        while len(self._scanned) > _KEPT_SCANS:
            if (oldest := self._scanned.popleft()()) is not None:
                oldest._columns = None


class Records(Sequence[RequestRecord]):
    """A read-only sequence, in the order of the indexes. Each record is built when it is asked for."""

    def __init__(self, encoded: Iterable[bytes] = (), spool: Spool | None = None) -> None:
        self._spool = spool or Spool()
        self._offsets = array("Q", [0])
        self._store: SharedStore | None = None
        self._columns: Columns | None = None
        lines = iter(encoded)
        while batch := list(islice(lines, _BATCH // 8)):
            self.append_encoded(batch)

    def append_encoded(self, encoded: Sequence[bytes]) -> None:
        """Add records. This is allowed only before any is read, other than through ``Prefixes``."""
        start = self._spool.append(b"".join(encoded))
        self._offsets[-1:] = array("Q", accumulate(map(len, encoded), initial=start))

    def each_encoded(self) -> Iterator[bytes]:
        """Yield each record's JSON, in the order of the indexes."""
        return map(self._encoded, self.columns.stored_order)

    @property
    def columns(self) -> Columns:
        """The records' numbers, field by field. Making them raises BadRecord for one that is not valid."""
        if (columns := self._columns) is None:
            columns = self._columns = Columns.of(self._scanned())
            if self._store and len(self):
                self._store.note_scanned(self)
        return columns

    def move_to(self, store: SharedStore) -> None:
        """Give up the records' memory, and keep them in the store."""
        if len(self):
            moved = Records(map(self._encoded, range(len(self))), store.spool)
            self._spool, self._offsets, self._store, self._columns = store.spool, moved._offsets, store, None

    def in_stored_order(self, number: int) -> RequestRecord:
        """Return the record that was added as this number. It may be called while others are added."""
        return decode_record(self._encoded(number))

    def _scanned(self) -> Iterable[ScannedBatch]:
        return map(Scanner().scan, self._batches())

    def _encoded(self, number: int) -> bytes:
        return self._spool.read(self._offsets[number], self._offsets[number + 1] - self._offsets[number])

    def _batches(self, first: int = 0) -> Iterator[list[Row]]:
        batch, start = [], self._offsets[first]
        for number in range(first, len(self)):
            try:
                batch.append(decode_row(self._encoded(number)))
            except RecursionError:
                raise BadRecord(number, TOO_DEEP) from None
            except ValueError as error:
                raise BadRecord(number, error) from None
            if len(batch) == _BATCH or self._offsets[number] - start > _BATCH_BYTES:
                yield batch
                batch, start = [], self._offsets[number]
        if batch:
            yield batch

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[RequestRecord]:
        return map(decode_record, self.each_encoded())

    @overload
    def __getitem__(self, key: int) -> RequestRecord: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[RequestRecord, ...]: ...
    def __getitem__(self, key: int | slice) -> RequestRecord | tuple[RequestRecord, ...]:
        if isinstance(key, slice):
            return tuple(self[position] for position in range(len(self))[key])
        return decode_record(self._encoded(self.columns.stored_order[range(len(self))[key]]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Records | tuple | list):
            return NotImplemented
        return len(self) == len(other) and all(
            mine == theirs for mine, theirs in zip(self, other, strict=True)
        )

    def __reduce__(self) -> tuple[type["Records"], tuple[list[bytes]]]:
        return Records, (list(self.each_encoded()),)

    def __repr__(self) -> str:
        return f"<{len(self)} records>"


class Prefixes:
    """Gives the records so far of a run that goes on. They copy nothing, and share what any has scanned."""

    def __init__(self, growing: Records) -> None:
        self._growing = growing
        self._scanner, self._scanning = Scanner(), threading.Lock()
        self._whole_batches: list[ScannedBatch] = []

    def so_far(self) -> Records:
        return _Prefix(self._growing, self._scan)

    def _scan(self, prefix: Records) -> list[ScannedBatch]:
        with self._scanning:
            ends = list(accumulate((batch.size for batch in self._whole_batches), initial=0))
            reused = bisect_right(ends, len(prefix)) - 1
            batches, end = self._whole_batches[:reused], ends[reused]
            for rows in prefix._batches(end):
                end += len(rows)
                # The last batch may yet grow, and keeping it would leave thousands of small ones.
                is_whole = end < len(prefix) and len(batches) == len(self._whole_batches)
                batches.append((self._scanner if is_whole else Scanner()).scan(rows))
                if is_whole:
                    self._whole_batches.append(batches[-1])
                time.sleep(_YIELD_SECONDS)
            return batches


class _Prefix(Records):
    def __init__(self, whole: Records, scan: Callable[[Records], Iterable[ScannedBatch]]) -> None:
        super().__init__(spool=whole._spool)
        self._offsets, self._length, self._scan = whole._offsets, len(whole), scan

    def __len__(self) -> int:
        return self._length

    def _scanned(self) -> Iterable[ScannedBatch]:
        return self._scan(self)


class RecordLoader:
    """Gathers records that were decoded as they were read, so that none is decoded twice."""

    def __init__(self) -> None:
        self._records, self._scanner = Records(), Scanner()
        self._scanned: list[ScannedBatch] = []
        self._encoded: list[bytes] = []
        self._bytes = 0

    def add(self, encoded: bytes, row: Row) -> None:
        self._encoded.append(encoded)
        self._scanner.add(row)
        self._bytes += len(encoded)
        if len(self._encoded) == _BATCH or self._bytes > _BATCH_BYTES:
            self._flush()

    def finish(self) -> Records:
        if self._encoded:
            self._flush()
        self._records._columns = Columns.of(self._scanned)
        return self._records

    def _flush(self) -> None:
        self._records.append_encoded(self._encoded)
        self._scanned.append(self._scanner.take_batch())
        self._encoded, self._bytes = [], 0


def as_records(records: Iterable[RequestRecord]) -> Records:
    return records if isinstance(records, Records) else Records(map(encode_record, records))
