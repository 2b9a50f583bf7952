"""Finds each record's key, by which a run is split into groups or filtered."""

from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any, TypeVar

import attrs

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, np
from llmperf_sdk._core.results.columns import GROUPING_FIELDS, Columns, scalar_type
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.store import Records

T = TypeVar("T")
GroupKey = str | Callable[[RequestRecord], Hashable]
_FLAGS = [field.name for field in attrs.fields(RequestRecord) if scalar_type(field.type) is bool]
_KINDS: dict[str, Callable[[Columns], BoolArray]] = {
    "is_first_turn": lambda records: ~(records.turn > 1),
    "is_subagent": lambda records: records.parent >= 0,
}
_NOTE = "extra."


def called_on(record: RequestRecord, function: Callable[[RequestRecord], T], *, warmup: bool) -> T:
    """Call a user's function. Its error stays its own, with a note that names the record."""
    try:
        return function(record)
    except Exception as error:
        which = "warm-up record" if warmup else "record"
        error.add_note(f"The function was given {which} {record.index}, whose status is {record.status!r}.")
        raise


def check_key(key: GroupKey, records: Records) -> None:
    if not callable(key) and key not in (*GROUPING_FIELDS, *_FLAGS, *_KINDS):
        is_spelt_out = isinstance(key, str) and key.startswith(_NOTE)
        notes = list(records.columns.notes())
        spelt_out = [_NOTE + name for name in notes] if is_spelt_out else []
        check_choice("key", key, [*GROUPING_FIELDS, *_FLAGS, *_KINDS, *notes, *spelt_out])


def keys_of(records: Records, key: GroupKey, *, warmup: bool) -> AnyArray:
    """Return each record's value of a field, a note or a function. None and NaN are no key."""
    if callable(key):
        keys = [_as_key(called_on(record, key, warmup=warmup)) for record in records]
        return np.fromiter(keys, object, len(keys))
    if key in GROUPING_FIELDS:
        return records.columns.group_keys(key)
    if key in _KINDS:
        return _KINDS[key](records.columns).astype(object)
    if key in _FLAGS:
        return keys_of(records, attrgetter(key), warmup=warmup)
    name = key if key in records.columns.notes() else key.removeprefix(_NOTE)
    # The columns share notes that are equal, as True and 1 are, so only the records can tell those apart.
    if name in GROUPING_FIELDS or {0, 1} & set(notes := records.columns.group_keys(name)):
        return keys_of(records, lambda record: record.extra.get(name), warmup=warmup)
    return notes


def _as_key(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    try:
        hash(value)
    except TypeError:
        raise ConfigError(
            f"a key must be hashable, as text, a number or a tuple is, and a {type(value).__name__} is not"
        ) from None
    return None if value != value else value


def distinct(keys: Iterable[Any]) -> list[Any]:
    """Return each key once, in order."""
    typed = {(isinstance(key, bool), key) for key in keys if key is not None}
    names = {key for _, key in typed}
    if len(names) < len(typed):
        raise ConfigError(
            "the keys mix True or False with 1 or 0, which a dict takes for the same; "
            "group by a function that returns one kind, such as text"
        )
    try:
        return sorted(names)
    except TypeError:  # such as numbers beside text
        numbers = {name for name in names if isinstance(name, int | float)}
        return [*sorted(numbers), *sorted(names - numbers, key=repr)]


def equal_to(name: object, keys: AnyArray) -> BoolArray:
    one = np.fromiter([name], object)  # so that a tuple is one value
    return np.asarray(keys == one)
