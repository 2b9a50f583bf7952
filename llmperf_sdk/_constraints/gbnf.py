"""Translates a GBNF grammar into a recursive pattern for the ``regex`` library, which does the parsing."""

import re

from llmperf_sdk._core.errors import ConfigError

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*) | (?P<rule>[\w-]+)\s*::= | (?P<name>[\w-]+)
    | "(?P<literal>(?:[^"\\]|\\.)*)" | \[(?P<range>(?:[^\]\\]|\\.)*)\]
    | (?P<operator>[()|*+?.]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|.", re.DOTALL)
_CONTROLS = {"\\n": "\n", "\\r": "\r", "\\t": "\t"}
_OPERATORS = {"(": "(?:", ".": "(?s:.)"}


def as_pattern(grammar: str) -> str:
    """Return the pattern that matches what the grammar's root rule does. Raises ConfigError."""
    bodies: dict[str, list[str]] = {}
    numbers: dict[str, int] = {"root": 0}  # a rule's name need not be a valid group name
    body: list[str] | None = None
    position = 0
    while position < len(grammar):
        token = _TOKEN.match(grammar, position)
        if not token or (body is None and token.lastgroup not in ("skip", "rule")):
            line = grammar.count("\n", 0, position) + 1
            raise ConfigError(
                f'the grammar is not GBNF at line {line}; write rules like root ::= "a" | [b-d]+'
            )
        position = token.end()
        if token["rule"]:
            numbers.setdefault(token["rule"], len(numbers))
            body = bodies[token["rule"]] = []
        elif body is not None and not token["skip"]:
            piece = _translate(token, numbers)
            if piece[0] in "*+?{" and body and body[-1][0] in "*+?{":  # "+?" would mean a lazy repeat
                raise ConfigError("the grammar has two repeats in a row; put the first in parentheses")
            body.append(piece)
    if missing := [name for name in numbers if name not in bodies]:
        raise ConfigError(f"the grammar has no rule named {missing[0]}")
    _refuse_left_recursion({numbers[name]: "".join(body) for name, body in bodies.items()})
    rules = "".join(f"(?P<r{numbers[name]}>{''.join(body)})" for name, body in bodies.items())
    return f"(?(DEFINE){rules})(?&r0)"


def _translate(token: re.Match[str], numbers: dict[str, int]) -> str:
    if token["name"]:
        return f"(?&r{numbers.setdefault(token['name'], len(numbers))})"
    if token["literal"] is not None:
        return f"(?:{''.join(map(_escaped, _CHARACTER.findall(token['literal'])))})"
    if token["range"] is not None:
        parts = _CHARACTER.findall(token["range"])
        return f"[{''.join(part if part in '^-' else _escaped(part) for part in parts)}]"
    return _OPERATORS.get(token["operator"], "".join(token["operator"].split()))


def _escaped(spelling: str) -> str:
    is_hex_escape = len(spelling) > 2
    code = int(spelling[2:], 16) if is_hex_escape else ord(_CONTROLS.get(spelling, spelling[-1]))
    return f"\\U{code:08x}"


def _refuse_left_recursion(patterns: dict[int, str]) -> None:
    """Refuse a rule that would recurse without reading anything, as llama.cpp does."""
    leading = re.compile(r"(?:^|\|)(?:\(\?:)*\(\?&r(\d+)\)")
    starts = {rule: set(map(int, leading.findall(_top_level(text)))) for rule, text in patterns.items()}
    for rule in starts:
        reached, frontier = set[int](), starts[rule]
        while frontier := frontier - reached:
            reached |= frontier
            frontier = set().union(*(starts[other] for other in frontier))
        if rule in reached:
            raise ConfigError("the grammar has a rule that begins with itself (left recursion); use * or +")


def _top_level(pattern: str) -> str:
    """Return the pattern without the bars inside groups, since what follows those need not begin the rule."""
    depth, kept = 0, []
    for char in pattern:
        if char == "(":
            depth += 1
        elif char == ")":
            depth -= 1
        kept.append(" " if char == "|" and depth else char)
    return "".join(kept)
