"""Finds reasoning that a server left in the reply's text, between <think> tags."""

import re

# Some templates open the tag themselves, so that the reply only closes it.
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>\s*|\Z)|(?:(?!<think>).)*?</think>\s*", re.DOTALL)
_TAGS = re.compile(r"\A\s*<think>|</think>\s*\Z")


def thoughts_in(text: str) -> int:
    """Return how many characters at the text's start are reasoning, with their tags."""
    found = _THOUGHTS.match(text) if "think>" in text else None
    return found.end() if found else 0


def without_tags(reasoning: str) -> str:
    return _TAGS.sub("", reasoning)
