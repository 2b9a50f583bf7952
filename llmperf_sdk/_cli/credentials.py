"""Finds the credentials that a command was given, before any backend exists to know them."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from llmperf_sdk._core.mask import Mask, is_credential_name, looks_generated

KEY_VARIABLE = "LLMPERF_API_KEY"
_CREDENTIAL_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
_NAMED_VALUE = re.compile(r"(?=(?:^|=)([\w-]+)[=:]\s*(.+))", re.DOTALL)

mask = Mask()
"""Hides credentials in everything that this process prints about an error."""


def learn_credentials(arguments: Sequence[str]) -> None:
    """Add to the mask every credential in the environment and the arguments, even in mistyped flags."""
    mask.add(*(value for name, value in os.environ.items() if _CREDENTIAL_VARIABLE.search(name)))
    follows_name = False
    for argument in arguments:
        mask.add_url(argument)
        for name, value in _NAMED_VALUE.findall(argument):
            if _names_a_credential(name):
                mask.add_headers({name: value})
        with suppress(ValueError, RecursionError):
            mask.add_fields(json.loads(argument[argument.index("{") :]))
        if argument.startswith("-"):
            follows_name = "=" not in argument and _names_a_credential(argument)
        elif follows_name:  # as in the unquoted --header Authorization: Bearer KEY
            mask.add(None if argument.lower() in ("bearer", "basic") else argument)
            follows_name = argument.lower() in ("bearer", "basic")
        else:
            follows_name = _names_a_credential(argument.partition(":")[0]) and ":" in argument


def _names_a_credential(name: str) -> bool:
    return is_credential_name(name) and not name.endswith(("-file", "-ids", "-detail", "per-token"))


def masked_usage_error(message: str, arguments: Sequence[str]) -> str:
    """Return a usage error's message, hiding any stray argument that may be a key."""
    strays = Mask(*(part for word in arguments for part in word.split("=") if looks_generated(part)))
    return strays(mask(message))
