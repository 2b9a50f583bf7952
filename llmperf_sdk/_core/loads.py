"""Load shapes, as users write them."""

from collections.abc import Iterable
from typing import Literal

from attrs import field, frozen

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count

MAX_STREAMS = 1_000_000
MAX_RATE = MAX_SECONDS = 1e9
MAX_STAGES = 10_000


@frozen
class Concurrency:
    """A closed loop: each of ``streams`` sends its next request when its last one ends.

    The first sends are spread over ``ramp`` seconds, which lie outside the window. By default that is about
    one request's time, if the run is long enough. With 0, all streams start at once.
    """

    streams: int
    ramp: float | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_count("concurrency", self.streams, maximum=MAX_STREAMS)
        if self.ramp is not None:
            check_amount("ramp", self.ramp, zero=True, maximum=MAX_SECONDS)

    def describe(self) -> dict[str, object]:
        return {"concurrency": self.streams, **({} if self.ramp is None else {"ramp": self.ramp})}


@frozen
class Rate:
    """An open loop: requests fall due ``per_second`` times a second, however the server copes.

    At ``max_concurrency`` requests in flight, those that fall due wait, and the wait shows as ``send_lag``.
    ``cv`` goes with "gamma" arrivals: the gaps' deviation over their mean. Poisson has 1; more is burstier.
    """

    per_second: float
    arrivals: Literal["poisson", "constant", "gamma"] = field(default="poisson", kw_only=True)
    max_concurrency: int | None = field(default=None, kw_only=True)
    cv: float | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_amount("rate", self.per_second, maximum=MAX_RATE)
        check_choice("arrivals", self.arrivals, ("poisson", "constant", "gamma"))
        if self.max_concurrency is not None:
            check_count("max_concurrency", self.max_concurrency)
        if (self.arrivals == "gamma") != (self.cv is not None):
            raise ConfigError("gamma arrivals and cv go together: cv is 1 for Poisson, and 2 or 3 for bursts")
        if self.cv is not None:
            check_amount("cv", self.cv)
            if not 0.01 <= self.cv <= 100:
                raise ConfigError(f"cv must lie between 0.01 and 100, not {self.cv}")

    def describe(self) -> dict[str, object]:
        shape = {"arrivals": self.arrivals, **({"cv": self.cv} if self.cv else {})}
        return {"rate": self.per_second, **shape, "max_concurrency": self.max_concurrency}


@frozen
class Replay:
    """A load in which each request falls due at its own ``at``, as in a ``Trace``.

    ``speed=2`` replays twice as fast.
    """

    speed: float = 1
    max_concurrency: int | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_amount("speed", self.speed)
        if self.max_concurrency is not None:
            check_count("max_concurrency", self.max_concurrency)

    def describe(self) -> dict[str, object]:
        return {"speed": self.speed, "max_concurrency": self.max_concurrency}


@frozen
class Ramp:
    """A load that moves evenly from ``first`` to ``last`` over ``duration`` seconds.

    It is summarized as ``stages`` equal parts.
    """

    first: Concurrency | Rate
    last: Concurrency | Rate
    duration: float
    stages: int = field(default=5, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_amount("the ramp's duration", self.duration, maximum=MAX_SECONDS)
        check_count("stages", self.stages, maximum=MAX_STAGES)
        _check_steady(self.first)
        _check_steady(self.last)
        first, last = (
            load.describe() | {"rate": 0, "concurrency": 0, "ramp": 0} for load in (self.first, self.last)
        )
        if first != last or type(self.first) is not type(self.last):
            raise ConfigError("the ends of a ramp must differ only in their rate or their concurrency")


Part = Ramp | tuple[Concurrency | Rate, float]


def _parts(parts: Iterable[Part]) -> tuple[Part, ...]:
    found = tuple(parts) if isinstance(parts, Iterable) else ()
    if not found or not all(
        isinstance(p, Ramp) or (isinstance(p, tuple | list) and len(p) == 2) for p in found
    ):
        raise ConfigError("stages are a list of ramps and (load, seconds) pairs, like [(Rate(2), 60), ...]")
    for part in found:
        if not isinstance(part, Ramp):
            _check_steady(part[0])
            check_amount("a stage's seconds", part[1], maximum=MAX_SECONDS)
    return found


@frozen
class Stages:
    """Loads one after another, with no draining in between: each a ``(load, seconds)`` pair or a ``Ramp``."""

    parts: tuple[Part, ...] = field(converter=_parts)


Load = Concurrency | Rate | Replay | Ramp | Stages


def _check_steady(load: object) -> None:
    if not isinstance(load, Concurrency | Rate) or (isinstance(load, Concurrency) and load.ramp):
        raise ConfigError(f"a stage needs a Rate, or a Concurrency with no ramp of its own, not {load!r}")
