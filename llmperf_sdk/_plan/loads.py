"""Load shapes: when requests fall due."""

from collections.abc import Iterator
from itertools import accumulate, count
from random import Random
from typing import Literal

from attrs import frozen

from llmperf_sdk._errors import check_amount, check_choice, check_count


@frozen
class Concurrency:
    """A closed loop: each of ``streams`` sends its next request when its last one ends.

    ``ramp`` spreads the first sends over that many seconds, which lie outside the window.
    """

    streams: int
    ramp: float = 0

    def __attrs_post_init__(self) -> None:
        check_count("concurrency", self.streams)
        check_amount("ramp", self.ramp, zero=True)

    def describe(self) -> dict[str, object]:
        return {"concurrency": self.streams, "ramp": self.ramp}


@frozen
class Rate:
    """An open loop: requests fall due ``per_second`` times a second, however the server copes.

    At ``max_concurrency`` requests in flight, those that fall due wait, and the wait shows as ``send_lag``.
    """

    per_second: float
    arrivals: Literal["poisson", "constant"] = "poisson"
    max_concurrency: int | None = None

    def __attrs_post_init__(self) -> None:
        check_amount("rate", self.per_second)
        check_choice("arrivals", self.arrivals, ("poisson", "constant"))
        if self.max_concurrency is not None:
            check_count("max_concurrency", self.max_concurrency)

    def describe(self) -> dict[str, object]:
        return {"rate": self.per_second, "arrivals": self.arrivals, "max_concurrency": self.max_concurrency}


Load = Concurrency | Rate


def due_times(rate: Rate, seed: int) -> Iterator[float]:
    """Seconds from the start. They have a generator of their own, so the rate leaves the prompts alone."""
    if rate.arrivals == "constant":
        return (n / rate.per_second for n in count())
    random = Random(f"arrivals {seed}")
    return accumulate((random.expovariate(rate.per_second) for _ in count()), initial=0.0)
