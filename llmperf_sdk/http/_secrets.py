"""Keeps credentials out of whatever is recorded, shown or raised. It never changes what is sent."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

HIDDEN = "***"
_SECRET_NAME = re.compile(r"key|secret|passw|auth|credential|cookie|signature|^sig$|token$", re.IGNORECASE)
# Any header or query value may be a credential, but masking "1" or "true" would mangle the model's text.
_SHORTEST_SUSPECT = 8
_SHORTEST_SECRET = 3


class Mask:
    def __init__(self, secrets: Iterable[str | None], suspects: Iterable[tuple[str, str]]) -> None:
        """``suspects`` are named values, such as headers."""
        values = {secret for secret in secrets if secret and len(secret) >= _SHORTEST_SECRET}
        for name, value in suspects:
            if _SECRET_NAME.search(name):
                values.update(part for part in _credential_parts(value) if len(part) >= _SHORTEST_SECRET)
            elif len(value) >= _SHORTEST_SUSPECT:
                values.add(value)
        self._values = values
        spellings = {spelling for value in values for spelling in _spellings(value)}
        self._patterns = [(text, _pattern(text)) for text in sorted(spellings, key=len, reverse=True)]

    def extended(self, suspects: Iterable[tuple[str, str]]) -> "Mask":
        return Mask(self._values, suspects)

    def __call__(self, text: str) -> str:
        for secret, pattern in self._patterns:
            if secret in text:
                text = pattern.sub(HIDDEN, text)
        return text


def _pattern(secret: str) -> re.Pattern[str]:
    """A placeholder key such as "test" or "EMPTY" is hidden only where it stands as a word."""
    edges = (r"(?<![\w\\])", r"(?!\w)") if len(secret) < _SHORTEST_SUSPECT else ("", "")
    return re.compile(re.escape(secret).join(edges))


def _credential_parts(value: str) -> Iterator[str]:
    """A server may echo "Bearer KEY" without the scheme, or one cookie of several."""
    yield value
    for part in value.split(";"):
        yield part.strip().rpartition(" ")[2].rstrip("=").rpartition("=")[2]


def _spellings(value: str) -> set[str]:
    escaped = json.dumps(value)[1:-1]
    return {value, quote(value, safe=""), quote_plus(value), escaped, escaped.replace("/", r"\/")}


def secrets_in(body: object, secret: bool = False) -> Iterator[str]:
    """The text under names such as "api_key", anywhere in a JSON value."""
    if isinstance(body, Mapping):
        for name, value in body.items():
            yield from secrets_in(value, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(body, list | tuple):
        for value in body:
            yield from secrets_in(value, secret)
    elif secret and isinstance(body, str):
        yield body


def masked(value: object, mask: Mask) -> object:
    if isinstance(value, Mapping):
        return {name: masked(item, mask) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value
