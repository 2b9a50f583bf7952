"""Refuses a pattern that would fill the memory: the ``regex`` library writes out every required repeat."""

import re

from llmperf_sdk._core.errors import ConfigError

_MAX_SIZE = 500_000
_TOKEN = re.compile(
    r"\\(?:U\w{8}|.)|\[\^?\]?(?:[^\]\\]|\\.)*+\]?|\{\s*(?P<least>[0-9]+)[\s0-9,]*\}|.", re.DOTALL
)


def check_size(kind: str, pattern: str) -> None:
    groups, last = [0], 0  # the size of each open group, and of what a repeat would apply to
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            last = 0
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token["least"] or token[0] == "+":
            digits = (token["least"] or "1").lstrip("0")[:12]
            copies = last * int(digits or 0)
            groups[-1], last = groups[-1] + copies, last + copies
        else:
            last = 1
            groups[-1] += 1
        if groups[-1] > _MAX_SIZE:
            raise ConfigError(
                f"the {kind} is too large: with its repeats written out, the limit is {_MAX_SIZE:,} parts"
            )
