"""One request of a check, and what the kit saw of the backend while it served it."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from attrs import Factory, define, field, frozen

from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.record import RequestRecord


@frozen
class Output:
    """One call that reported output."""

    text: str
    is_answer: bool
    """False for reasoning, tool calls and output that has no text."""
    step: int | None
    """The step of ``generate`` that made the call. None if a callback, another task or a thread did."""
    busy: float
    """Seconds for which ``generate`` had held the event loop by then."""
    position: int
    """In a replay: the bytes that had been delivered."""


@define(eq=False)
class Trial:
    """A step is what ``generate`` does from one suspension to the next."""

    request: Request
    disturbance: Literal["cancel at once", "cancel after output", "break the connection"] | None = None
    position: Callable[[], int] = lambda: 0

    record: RequestRecord = field(init=False)
    fields_read: set[str] = Factory(set)
    outputs: list[Output] = Factory(list)
    blanks: int = 0
    """Tokens that were reported with no text."""
    notes: list[object] = Factory(list)
    response_id: object = None

    steps: list[float] = Factory(list)
    """The seconds that each step took."""
    waits: list[float] = Factory(list)
    """The seconds from each step to the next."""
    samples: Counter[str | None] = Factory(Counter)
    """How often the loop's thread was found in each function. None stands for the loop and the SDK."""

    cancelled_at_step: int | None = None
    cancellations: int = 0
    """How often a cancellation was raised inside ``generate``."""
    ending: Literal["returned", "raised", "cancelled", "abandoned"] | None = None

    @property
    def ok(self) -> bool:
        return self.record.status == "ok"

    @property
    def pieces(self) -> list[str]:
        """The answer's text, as it was reported."""
        return [output.text for output in self.outputs if output.is_answer]

    @property
    def text(self) -> str:
        return self.record.text or ""
