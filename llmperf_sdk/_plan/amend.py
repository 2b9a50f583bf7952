"""Changes every request of a workload."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from random import Random
from typing import Any

import attrs

from llmperf_sdk._errors import ConfigError, check_choice
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._protocols import Context, Request, Workload
from llmperf_sdk._protocols.abilities import describe

_AMENDABLE = (
    "constraint extra_body label output_tokens seed stop temperature token_detail tools top_k top_p".split()
)


def amend(workload: Workload, **settings: Any) -> Workload:
    """The same workload with these fields of ``Request`` set on every request and turn.

    For example ``amend(workload, constraint=Constraint(regex="yes|no"), token_detail=True)``.
    """
    if not isinstance(workload, Workload):
        raise ConfigError("the workload needs a requests(context) method")
    for name in settings:
        check_choice("setting", name, _AMENDABLE)
    example = Request("", **settings)
    return _Amended(workload, {name: getattr(example, name) for name in settings})


def reseed(workload: Workload, purpose: str) -> Workload:
    """Other prompts than the workload's own seed gives, for a study that runs it more than once."""
    seed = getattr(workload, "seed", None)
    if seed is None:
        return workload
    fresh = copy.copy(workload)
    if isinstance(fresh, Wrapped):
        fresh.inner = reseed(fresh.inner, purpose)
    object.__setattr__(fresh, "seed", Random(f"{seed} {purpose}").getrandbits(48))  # it may be frozen
    return fresh


def share_of(workload: Workload, context: Context, first: int, step: int) -> Iterable[Request]:
    """Every ``step``-th request. Our own workloads leave the others unwritten; a subclass may differ."""
    if type(workload) is _Amended:
        return workload.requests(context, first, step)
    if type(workload) is Synthetic:
        return workload._share(context, first, step)
    return islice(workload.requests(context), first, None, step)


@attrs.frozen
class Repeated:
    """One request, over and over."""

    request: Request

    def requests(self, context: Context) -> Iterable[Request]:
        return repeat(self.request)


class Wrapped:
    """A workload that stands for another."""

    def __init__(self, workload: Workload) -> None:
        self.inner = workload
        self.tokenizer = getattr(workload, "tokenizer", None)
        self.seed = getattr(workload, "seed", None)
        self.finite = getattr(workload, "finite", False)

    def describe(self) -> dict[str, object]:
        return describe(self.inner)

    def requests(self, context: Context) -> Iterable[Request]:
        return self.inner.requests(context)


class _Amended(Wrapped):
    def __init__(self, workload: Workload, settings: Mapping[str, Any]) -> None:
        super().__init__(workload)
        self._settings = settings

    def describe(self) -> dict[str, object]:
        shown = dict(self._settings)
        if shown.get("extra_body"):  # its values may hold a credential
            shown["extra_body"] = list(shown["extra_body"])
        if constraint := shown.get("constraint"):
            shown["constraint"] = {constraint.kind: getattr(constraint, constraint.kind)}
        return super().describe() | shown

    def requests(self, context: Context, first: int = 0, step: int = 1) -> Iterator[Request]:
        checking = attrs.evolve(context, check=lambda request: context.check(self._amended(request)))
        return map(self._amended, share_of(self.inner, checking, first, step))

    def _amended(self, request: Request) -> Request:
        later = [self._amended(turn) for turn in request.follow_ups]
        return attrs.evolve(request, **self._settings, follow_ups=later)
