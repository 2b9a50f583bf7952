"""How a check reports a fault, or that it could not be made."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def require(holds: object, fault: str) -> None:
    """Raise AssertionError unless the condition holds. python -O would drop an assert."""
    if not holds:
        raise AssertionError(fault)


@contextmanager
def only_when(fault: str) -> Iterator[None]:
    """Report any failed check inside as a symptom of this fault."""
    try:
        yield
    except AssertionError as symptom:
        raise AssertionError(f"{fault}. The symptom: {symptom}") from None


def warn(message: str) -> None:
    """Warn, at the line that called the kit, of a doubt that the kit cannot settle."""
    level = 1
    while os.path.dirname(sys._getframe(level - 1).f_code.co_filename) == os.path.dirname(__file__):
        level += 1
    warnings.warn(message, UserWarning, stacklevel=level)
