"""Holds a run's records as the JSON that the file has, so that a long run needs little memory."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import Annotated, Any, overload

import attrs
import msgspec

from llmperf_sdk._errors import LLMPerfError
from llmperf_sdk._results.columns import Columns, Rows
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.spool import Spool

_BATCH = 2048
_BATCH_BYTES = 8 * 2**20
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_FIELDS = attrs.fields(RequestRecord)
_EXACT_TYPES: dict[object, object] = {Sequence[int]: list[_Count], int: _Whole, int | None: _Whole | None}


def _check_lengths(row: Any) -> None:
    counted = row.output_tokens is not None or row.chunk_tokens
    if counted and len(row.chunk_tokens) != len(row.chunk_times):
        raise ValueError("chunk_times and chunk_tokens differ in length")


# A record's fields, which msgspec builds, encodes and decodes many times faster than the record itself.
Row: Any = msgspec.defstruct(
    "Row",
    [
        (
            f.name,
            _EXACT_TYPES.get(f.type, f.type),
            msgspec.NODEFAULT if f.default is attrs.NOTHING else f.default,
        )
        for f in _FIELDS
    ],
    namespace={"__post_init__": _check_lengths},
    omit_defaults=True,  # this halves the file
    gc=False,
)
_decode = msgspec.json.Decoder(Row).decode
encode_row = msgspec.json.Encoder(enc_hook=lambda packed: packed.tolist()).encode


class BadRecord(LLMPerfError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"record {number} is not valid: {cause}")
        self.number, self.cause = number, cause


def _encode_record(record: RequestRecord) -> bytes:
    values = ((field, getattr(record, field.name)) for field in _FIELDS)
    try:
        return encode_row({f.name: v for f, v in values if (len(v) if f.default == () else v != f.default)})
    except (AttributeError, TypeError, ValueError) as error:
        raise BadRecord(record.index, error) from None


class Records(Sequence[RequestRecord]):
    """A read-only sequence, in the order of the indexes. Each record is built when it is asked for."""

    def __init__(self, encoded: Iterable[bytes] = ()) -> None:
        self._spool = Spool()
        self._offsets = array("Q", [0])
        lines = iter(encoded)
        while batch := list(islice(lines, _BATCH // 8)):
            self._add(batch)

    def _add(self, encoded: Sequence[bytes]) -> None:
        """Only before anything is read."""
        start = self._spool.append(b"".join(encoded))
        self._offsets[-1:] = array("Q", accumulate(map(len, encoded), initial=start))

    def _encoded(self, number: int) -> bytes:
        return self._spool.read(self._offsets[number], self._offsets[number + 1] - self._offsets[number])

    def _each_encoded(self) -> Iterator[bytes]:
        return map(self._encoded, self._scanned[1])

    def _batches(self) -> Iterator[list[Any]]:
        rows, start = [], 0
        for number in range(len(self)):
            try:
                rows.append(_decode(self._encoded(number)))
            except (ValueError, RecursionError) as error:
                raise BadRecord(number, error) from None
            if len(rows) == _BATCH or self._offsets[number] - start > _BATCH_BYTES:
                yield rows
                rows, start = [], self._offsets[number]
        yield from filter(None, [rows])

    @cached_property
    def _scanned(self) -> tuple[Columns, Rows]:
        return Columns.of(self._batches())

    @property
    def _columns(self) -> Columns:
        return self._scanned[0]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[RequestRecord]:
        return map(_record, self._each_encoded())

    @overload
    def __getitem__(self, key: int) -> RequestRecord: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[RequestRecord, ...]: ...
    def __getitem__(self, key: int | slice) -> RequestRecord | tuple[RequestRecord, ...]:
        if isinstance(key, slice):
            return tuple(self[position] for position in range(len(self))[key])
        return _record(self._encoded(self._scanned[1][range(len(self))[key]]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Records | tuple | list):
            return NotImplemented
        return len(self) == len(other) and all(
            mine == theirs for mine, theirs in zip(self, other, strict=True)
        )

    def __reduce__(self) -> tuple[type["Records"], tuple[list[bytes]]]:
        return Records, (list(self._each_encoded()),)

    def __repr__(self) -> str:
        return f"<{len(self)} records>"


def _record(encoded: bytes) -> RequestRecord:
    return RequestRecord(**msgspec.structs.asdict(_decode(encoded)))


def as_records(records: Iterable[RequestRecord]) -> Records:
    return records if isinstance(records, Records) else Records(map(_encode_record, records))
