"""Works out which fields a request sets, and encodes a body with its extra fields."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.request import REQUEST_FIELDS, Request

_OPTIONAL = [name for name, about in REQUEST_FIELDS.items() if about.needs_support]
_optional_fields = attrgetter(*_OPTIONAL)
UNSET = dict(zip(_OPTIONAL, _optional_fields(Request("")), strict=True))
_NONE_SET = tuple(UNSET.values())


def fields_set(request: Request) -> list[str]:
    """Return the fields that a request sets, of those that a backend must support."""
    if (values := _optional_fields(request)) == _NONE_SET:
        return []
    return [
        name for name, value in zip(_OPTIONAL, values, strict=True) if value not in (UNSET[name], None, ())
    ]


def merged_with(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return a body with extra fields. Objects merge, so that an option can join the dialect's own."""
    merged = dict(body)
    for name, value in extra.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = merged_with(merged[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None}


def encode(body: Mapping[str, Any] | bytes, *extras: Mapping[str, Any] | None) -> bytes:
    """Return a dialect's body as it is sent, with the user's extra fields."""
    if isinstance(body, bytes):
        if any(extras):
            raise ConfigError("this backend's body is not JSON, so it cannot send extra_body")
        return body
    for extra in filter(None, extras):
        if extra.get("n") not in (None, 1) and "n" not in body:
            raise ConfigError("n must be 1: servers differ in whether their counts cover one choice or all")
        body = merged_with(body, extra)
    try:
        return msgspec.json.encode(
            {n: value for n, value in body.items() if value is not None}, enc_hook=dict
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the request's body is not JSON: {error}") from None
