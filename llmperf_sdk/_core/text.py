"""Repairs text that holds half of a character."""

from typing import Any


def fix_surrogates(value: Any) -> Any:
    """Join surrogate pairs and replace lone halves, which UTF-8 cannot hold, in text or in a JSON value."""
    if isinstance(value, str):
        return (
            value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        )
    if isinstance(value, list):
        return [fix_surrogates(item) for item in value]
    if isinstance(value, dict):
        return {fix_surrogates(key): fix_surrogates(item) for key, item in value.items()}
    return value
