"""The flags that shape the load."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel
from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Concurrency, Load, Part, Ramp, Rate, Replay, Stages
from llmperf_sdk._core.protocols import Workload
from llmperf_sdk._studies.defaults import requests_needed

flag = panel("Load")
DEFAULT_REQUESTS = 100
_STAGE = re.compile(r"(rate|concurrency)=([\d.]+?)(?:\.\.([\d.]+))?:([\d.]+)s?")
_TIMED = ("arrivals", "cv", "max_concurrency")
_GOES_WITH = {"concurrency": ("ramp",), "rate": _TIMED, "stage": _TIMED, "speed": ("max_concurrency",)}


@frozen
class LoadFlags:
    concurrency: Annotated[
        int | None, flag("Requests to keep in flight (a closed loop).", show_default="1")
    ] = None
    ramp: Annotated[
        float | None,
        flag(
            "With --concurrency, spread the first requests over this many seconds. 0 sends them at once.",
            show_default="about one request's time",
        ),
    ] = None
    rate: Annotated[float | None, flag("Requests per second (an open loop), instead of --concurrency.")] = (
        None
    )
    arrivals: Annotated[
        str | None,
        flag("How requests are spaced at a given rate: poisson, constant or gamma.", show_default="poisson"),
    ] = None
    cv: Annotated[
        float | None,
        flag("The coefficient of variation of gamma arrivals: 1 is Poisson, and more is burstier."),
    ] = None
    max_concurrency: Annotated[
        int | None, flag("The most requests in flight at a given rate or in a replay. Further requests wait.")
    ] = None
    stage: Annotated[
        list[str] | None,
        flag(
            "A stage of the load, with its length in seconds: rate=2:60, concurrency=8:60, or a ramp "
            "such as rate=2..10:60. Repeatable."
        ),
    ] = None
    speed: Annotated[
        float | None, flag("Replay requests at their recorded times, this many times as fast.")
    ] = None
    requests: Annotated[
        int | None,
        flag(
            "Stop after this many requests.", show_default="100, or more as the load and the objectives need"
        ),
    ] = None
    duration: Annotated[float | None, flag("Stop sending after this many seconds.")] = None

    def limits(self, workload: Workload, load: Load, objectives: Iterable[str]) -> dict[str, Any]:
        """Return the options that say when a run stops."""
        ends = self.duration is not None or isinstance(load, Stages) or getattr(workload, "finite", False)
        if self.requests is None and not ends:
            return {"requests": max(DEFAULT_REQUESTS, requests_needed(load, objectives, describe(workload)))}
        return {"requests": self.requests, "duration": self.duration}

    def build(self, *, replay: bool = False) -> Load:
        """Return the load. If no flag names one, it is a replay if ``replay`` is set, and else one stream."""
        named = given(
            concurrency=self.concurrency, rate=self.rate, stage=self.stage or None, speed=self.speed
        )
        if len(named) > 1:
            raise ConfigError(f"{' and '.join(f'--{name}' for name in named)} exclude each other")
        kind = next(iter(named), "speed" if replay else "concurrency")
        details = given(
            ramp=self.ramp, arrivals=self.arrivals, cv=self.cv, max_concurrency=self.max_concurrency
        )
        if stray := [name for name in details if name not in _GOES_WITH[kind]]:
            raise ConfigError(f"--{stray[0].replace('_', '-')} does not go with --{kind}")
        if self.cv is not None:
            details.setdefault("arrivals", "gamma")
        if self.stage:
            return Stages(_stage(text, details) for text in self.stage)
        shapes: dict[str, Callable[..., Load]] = {"concurrency": Concurrency, "rate": Rate, "speed": Replay}
        return shapes[kind](named.get(kind, 1), **details)


def _stage(text: str, details: dict[str, Any]) -> Part:
    try:
        if not (match := _STAGE.fullmatch(text)):
            raise ValueError
        kind, first, last, seconds = match.groups()
        levels = [float(level) if kind == "rate" else int(level) for level in (first, last) if level]
        duration = float(seconds)
    except ValueError:
        raise ConfigError(
            f"cannot read --stage {text}; write rate=2:60, concurrency=8:60 or rate=2..10:60"
        ) from None
    loads = [Rate(n, **details) if isinstance(n, float) else Concurrency(n) for n in levels]
    return Ramp(loads[0], loads[1], duration) if last else (loads[0], duration)
