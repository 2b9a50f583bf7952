"""Changes one value at a time inside any text that holds JSON-like values: events, JSON Lines, TOML, CSV."""

import json
import re
from random import Random

_ODD = [
    *"null true false 0 -1 1 2 0.5 -0.0 1e-320 1e9 1e15 1e30 1e308 1e999 -1e308 NaN Infinity nan inf".split(),
    *map(str, (2**31, 2**32 - 1, 2**32, 2**63, 2**64, -(2**64), 10**400)),
    "9" * 5000,
    *'"" "x" "0" "-1" "1e999" "nan" "\\u0000" "\\ud800" "\u00b2" [] {} [null] [[]] [{}] [1] ["x"]'.split(),
    *'{"x":1} {x=1} [1,"x"] 2024-01-01'.split(),
    '"' + "9" * 5000 + '"',
    *("[" * depth + "]" * depth for depth in (90, 400, 950, 3000)),
    '{"a":' * 450 + "1" + "}" * 450,
]
_START = re.compile(r'[\[{"]|(?<![\w.])(?:-?\d|true|false|null)')
_DECODER = json.JSONDecoder()


def mutate(data: bytes, seed: int) -> bytes:
    random, text = Random(seed), data.decode(errors="surrogateescape")
    start, end = _value(text, random)
    match random.randrange(10):
        case 0:
            lines = text.splitlines(keepends=True) or [""]
            at = random.randrange(len(lines))
            lines[at : at + random.randrange(2)] = random.choices(lines, k=random.randrange(3))
            text, start, end, new = "".join(lines), 0, 0, ""
        case 1:
            new = text[slice(*_value(text, random))]
        case 2 | 3:
            new = _reshaped(text[start:end], random)
        case _:
            new = random.choice(_ODD)
    return (text[:start] + new + text[end:]).encode(errors="surrogateescape")


def _value(text: str, random: Random) -> tuple[int, int]:
    """The span of some value that is not a key."""
    for _ in range(20):
        if found := _START.search(text, random.randrange(len(text) + 1)):
            try:
                end = _DECODER.raw_decode(text, found.start())[1]
            except (ValueError, RecursionError):
                continue
            before = text[: found.start()].rstrip(" ")[-1:]
            if before in ":,[=\n\t;{}" and text[end : end + 1] != ":":
                return found.start(), end
    return (at := random.randrange(len(text) + 1)), at


def _reshaped(spelled: str, random: Random) -> str:
    """With a member fewer, or one more, or inside a list."""
    try:
        value = json.loads(spelled)
        if isinstance(value, dict) and value:
            del value[random.choice(list(value))]
        elif isinstance(value, list | str) and value:
            at = random.randrange(len(value))
            value = value[:at] + value[at : at + 1] * random.choice((0, 2, 200)) + value[at + 1 :]
        else:
            value = [value]
        return json.dumps(value)
    except (ValueError, RecursionError):
        return ""
