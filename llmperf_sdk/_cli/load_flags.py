"""The flags that shape the load."""

from typing import Annotated

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.loads import Concurrency, Load, Rate

flag = panel("Load")


@frozen
class LoadFlags:
    concurrency: Annotated[int | None, flag("Requests to keep in flight.", show_default="1")] = None
    ramp: Annotated[float | None, flag("Spread the first sends over this many seconds.")] = None
    rate: Annotated[float | None, flag("Requests a second, in place of --concurrency.")] = None
    arrivals: Annotated[str | None, flag("poisson or constant.", show_default="poisson")] = None
    max_concurrency: Annotated[int | None, flag("With --rate: at this many in flight, requests wait.")] = None
    requests: Annotated[int | None, flag("Stop after this many.", show_default="100")] = None
    duration: Annotated[float | None, flag("Stop sending after this many seconds.")] = None
    warmup: Annotated[int, flag("Unmeasured requests to send first.")] = 0
    timeout: Annotated[float, flag("Seconds for one request.")] = 600

    def build(self) -> Load:
        closed = given(concurrency=self.concurrency, ramp=self.ramp)
        timed = given(arrivals=self.arrivals, max_concurrency=self.max_concurrency)
        if self.rate is not None:
            if closed:
                raise ConfigError("--rate excludes --concurrency and --ramp; --max-concurrency caps a rate")
            return Rate(self.rate, **timed)
        if timed:
            raise ConfigError("--arrivals and --max-concurrency go with --rate")
        return Concurrency(closed.pop("concurrency", 1), **closed)
