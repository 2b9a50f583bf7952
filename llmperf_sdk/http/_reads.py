"""What a connection has read and not yet decoded, and what a dialect may say of many events at once."""

from collections.abc import Sequence
from typing import NamedTuple


class Reads:
    """Reads of a body, in lists side by side, which spares the garbage collector an object for each."""

    __slots__ = ("arrivals", "data", "doubts")

    def __init__(self) -> None:
        self.data: list[bytes] = []
        self.arrivals: list[float] = []
        self.doubts: dict[int, tuple[float, bool]] = {}
        """For a read that waited out a stall: since when, and whether its time is the kernel's."""


class PlainEvents(NamedTuple):
    """What ``HTTPBackend.plain_events`` returns: events in a row that each hold one piece of text."""

    texts: Sequence[str]
    """One for each event. None is empty."""
    is_reasoning: bool = False
    output_tokens: Sequence[int] = ()
    """The server's count so far at each event, if it sends that."""
    prompt_tokens: int | None = None
    """The server's count of the prompt, if each event has it."""
