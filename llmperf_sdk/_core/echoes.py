"""Finds where an error message quotes other text, such as a prompt, and takes that out.

Servers quote in part, and with their own escapes and spacing. So both sides are compared by their letters and
digits alone, as UTF-8 bytes.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from os.path import commonprefix

MAX_ERROR_CHARS = 4000
"""A longer error is cut, since the search for a quotation takes its length times the prompt's."""

# How many letters in a row make a quotation. Fewer would match the server's own words by chance.
_ANYWHERE, _AT_AN_END, _WHOLE_TEXT = 16, 10, 5
_BLOCK = _ANYWHERE // 2
_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())
_ESCAPE = re.compile(
    r"""\\+u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\+u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
    | \\+(?:u|U(?=[0-9a-fA-F]{8})00)(?P<code>(?<=u)[0-9a-fA-F]{4}|0[0-9a-fA-F]{5})
    | (?:\\+x|%(?:25)?)(?P<byte>[0-9a-fA-F]{2})
    | (?P<entity>&(?:\#[0-9]{1,7}|\#x[0-9a-fA-F]{1,6}|[a-z]{2,8});)
    | \\+[nrt]?""",
    re.VERBOSE,
)


def without_prompt(error: str, *prompt_parts: object) -> str:
    """Return an error with "[prompt]" wherever it quotes the prompt: text, token ids, messages or tools."""
    if len(error) > MAX_ERROR_CHARS:
        error = f"{error[: MAX_ERROR_CHARS - 3]}..."
    return remove_echoes(error, (text for part in prompt_parts for text in _texts(part)), "[prompt]")


def _texts(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, Mapping):
        for name, value in part.items():
            if name not in ("role", "type"):
                yield from _texts(value)
    elif isinstance(part, list | tuple) and part and isinstance(part[0], int):
        yield str(part)
    elif isinstance(part, list | tuple):
        for item in part:
            yield from _texts(item)


def remove_echoes(message: str, texts: Iterable[str], replacement: str) -> str:
    """Return the message with each stretch that quotes one of the texts replaced."""
    quoted = _quoted_letters(_letters(message), [_letters(text) for text in texts])
    if not any(quoted):
        return message
    places = [(start, end) for start, end, letters in _pieces(message) for _ in letters]
    parts, done = [], 0
    for stretch in re.finditer(b"\x01+", quoted):
        parts += [message[done : places[stretch.start()][0]], replacement]
        done = places[stretch.end() - 1][1]
    return "".join(parts) + message[done:]


def _quoted_letters(message: bytes, texts: list[bytes]) -> bytes:
    """Return 1 for each letter of the message that is part of a quotation, and 0 for the others."""
    quoted = bytearray(len(message))
    every_text = b" ".join(texts)
    # Each long enough stretch holds one whole block, so most of the message needs no closer look.
    for block in range(0, len(message) - _BLOCK + 1, _BLOCK):
        if message[block : block + _BLOCK] in every_text:
            for start in range(max(0, block - _BLOCK), min(block, len(message) - _ANYWHERE) + 1):
                if message[start : start + _ANYWHERE] in every_text:
                    quoted[start : start + _ANYWHERE] = b"\x01" * _ANYWHERE
    for text in texts:
        if len(text) >= _WHOLE_TEXT:
            for start, length in _openings(message, text):
                quoted[start : start + length] = b"\x01" * length
            for from_end, length in _openings(message[::-1], text[: -len(message) - 1 : -1]):
                end = len(message) - from_end
                quoted[end - length : end] = b"\x01" * length
    return bytes(quoted)


def _openings(message: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and length of each place where the message has the beginning of the text."""
    start = message.find(opening := text[:_AT_AN_END]) if text else -1
    while start >= 0:
        length = len(commonprefix([message[start:], text[: len(message)]]))  # noqa: RUF071
        yield start, length
        start = message.find(opening, start + length)


def _letters(text: str) -> bytes:
    has_escapes = "\\" in text or "%" in text or "&" in text
    plain = b"".join(_between_escapes(text)) if has_escapes else _encoded(text)
    return plain.translate(None, _NOT_LETTERS)


def _between_escapes(text: str) -> Iterator[bytes]:
    done = 0
    for escape in _ESCAPE.finditer(text):
        yield _encoded(text[done : escape.start()]) + _unescaped(escape)
        done = escape.end()
    yield _encoded(text[done:])


def _pieces(message: str) -> Iterator[tuple[int, int, bytes]]:
    """Yield the start, end and letters of each escape and each other character."""
    start = 0
    while start < len(message):
        escape = _ESCAPE.match(message, start)
        end = escape.end() if escape else start + 1
        plain = _unescaped(escape) if escape else _encoded(message[start])
        yield start, end, plain.translate(None, _NOT_LETTERS)
        start = end


def _unescaped(escape: re.Match[str]) -> bytes:
    if escape["high"]:
        return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be").encode()
    if escape["code"]:
        return _encoded(chr(int(escape["code"], 16)))
    if escape["byte"]:
        return bytes.fromhex(escape["byte"])
    return _encoded(html.unescape(escape["entity"] or ""))


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
