"""A record as the SDK's own loops hold it: the same fields, but several times quicker to make and to code."""

from typing import TYPE_CHECKING, Any

import attrs
import msgspec

from llmperf_sdk._core.results.record import RequestRecord


def _spec(field: "attrs.Attribute[Any]") -> Any:
    if field.default is attrs.NOTHING:
        return field.name, field.type
    factory = getattr(field.default, "factory", None)
    return field.name, field.type, msgspec.field(default_factory=factory) if factory else field.default


if TYPE_CHECKING:

    class Row(RequestRecord): ...
else:
    Row = msgspec.defstruct("Row", map(_spec, attrs.fields(RequestRecord)), omit_defaults=True, gc=False)


def as_record(row: Row) -> RequestRecord:
    return RequestRecord(**msgspec.structs.asdict(row))  # type: ignore[arg-type]


def changed(row: Row, **fields: Any) -> Row:
    return msgspec.structs.replace(row, **fields)  # type: ignore[type-var]
