"""The flags that shape the load."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel, with_executor
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.loads import Concurrency, Load, Part, Ramp, Rate, Replay, Stages
from llmperf_sdk._protocols import Workload

flag = panel("Load")
DEFAULT_REQUESTS = 100
_STAGE = re.compile(r"(rate|concurrency)=([\d.]+?)(?:\.\.([\d.]+))?:([\d.]+)s?")
_TIMED = ("arrivals", "cv", "max_concurrency")
_GOES_WITH = {"concurrency": ("ramp",), "rate": _TIMED, "stage": _TIMED, "speed": ("max_concurrency",)}


@frozen
class LoadFlags:
    concurrency: Annotated[int | None, flag("Requests to keep in flight.", show_default="1")] = None
    ramp: Annotated[float | None, flag("Spread the first sends over this many seconds.")] = None
    rate: Annotated[float | None, flag("Requests a second, in place of --concurrency.")] = None
    arrivals: Annotated[str | None, flag("poisson, constant or gamma.", show_default="poisson")] = None
    cv: Annotated[float | None, flag("For gamma: 1 is Poisson, and more is burstier.")] = None
    max_concurrency: Annotated[int | None, flag("With a timetable: at this many, requests wait.")] = None
    stage: Annotated[
        list[str] | None,
        flag("rate=2:60 or concurrency=8:60 for 60 s, or a ramp, rate=2..10:60. Repeatable."),
    ] = None
    speed: Annotated[float | None, flag("Send requests at their own times, this many times as fast.")] = None
    requests: Annotated[int | None, flag("Stop after this many.", show_default="100")] = None
    duration: Annotated[float | None, flag("Stop sending after this many seconds.")] = None
    warmup: Annotated[int, flag("Unmeasured requests to send first.")] = 0
    timeout: Annotated[float, flag("Seconds for one request.")] = 600
    retries: Annotated[int, flag("Send again after a rate limit, a 5xx or a broken connection.")] = 0
    workers: Annotated[int, flag("Split the load over this many processes.")] = 1
    ray: Annotated[str | None, flag("Run them on the Ray cluster at this address, or auto.")] = None

    def limits(self, workload: Workload) -> dict[str, Any]:
        """The options of a run."""
        ends = self.duration is not None or self.stage or getattr(workload, "finite", False)
        requests = DEFAULT_REQUESTS if self.requests is None and not ends else self.requests
        return {
            "requests": requests,
            "duration": self.duration,
            "warmup": self.warmup,
            "timeout": self.timeout,
            "retries": self.retries,
            "workers": self.workers,
            **with_executor(given(ray=self.ray)),
        }

    def build(self, *, replay: bool = False) -> Load:
        """``replay`` says what to do when no flag names a load."""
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
