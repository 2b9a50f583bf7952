"""Changes every request of a workload."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, repeat
from random import Random
from typing import Any

import attrs

from llmperf_sdk._core.abilities import describe, source_files_of
from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Context, Workload, requests_in_share
from llmperf_sdk._core.request import REQUEST_FIELDS, Request

_SETTINGS = [name for name, about in REQUEST_FIELDS.items() if about.is_setting]


def amend(workload: Workload, **settings: Any) -> Workload:
    """Return the workload with these fields of ``Request`` set on every request and turn.

    For example ``amend(workload, constraint=Constraint(regex="yes|no"), token_detail=True)``. ``model`` may
    also map names to weights, such as ``{"adapter-a": 3, "adapter-b": 1}``: each conversation then draws one.
    """
    if not isinstance(workload, Workload):
        raise ConfigError("the workload needs a requests(context) method")
    for name in settings:
        check_choice("setting", name, _SETTINGS)
    if isinstance(settings.get("model"), Mapping):
        models = settings.pop("model")
        return _ModelMix(amend(workload, **settings) if settings else workload, models)
    example = Request("", **settings)
    return _Amended(workload, {name: getattr(example, name) for name in settings})


@attrs.frozen
class Repeated:
    """A workload that repeats one request."""

    request: Request

    def requests(self, context: Context) -> Iterable[Request]:
        return repeat(self.request)


class Wrapped:
    """The base of a workload that wraps another, and keeps its attributes."""

    def __init__(self, workload: Workload) -> None:
        self.inner = workload
        self.tokenizer = getattr(workload, "tokenizer", None)
        self.seed = getattr(workload, "seed", None)
        self.finite = getattr(workload, "finite", False)
        self.generates_prompts = getattr(workload, "generates_prompts", False)
        self.source_files = source_files_of(workload)
        self.mask = mask_of(workload)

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
        for name in ("extra_body", "headers"):  # their values may hold a credential
            if shown.get(name):
                shown[name] = list(shown[name])
        if constraint := shown.get("constraint"):
            shown["constraint"] = {constraint.kind: getattr(constraint, constraint.kind)}
        return super().describe() | shown

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        def count_on_server(probe: Request) -> int:
            return context.count_on_server(
                attrs.evolve(self._amended(probe), output_tokens=probe.output_tokens)
            )

        amending = attrs.evolve(
            context,
            check=lambda request: context.check(self._amended(request)),
            as_sent=lambda request: context.as_sent(self._amended(request)),
            count_on_server=count_on_server,
        )
        return map(self._amended, requests_in_share(self.inner, amending))

    def _amended(self, request: Request) -> Request:
        later = [self._amended(turn) for turn in request.follow_ups]
        return attrs.evolve(request, **self._settings, follow_ups=later)


class _ModelMix(_Amended):
    """Gives each conversation one of several models. Checks and set-up requests name the first."""

    def __init__(self, workload: Workload, weights: Mapping[str, float]) -> None:
        if not weights or not all(isinstance(name, str) and name for name in weights):
            raise ConfigError('a mix of models maps names to weights, like {"adapter-a": 3, "adapter-b": 1}')
        for name, weight in weights.items():
            check_amount(f"the weight of {name}", weight)
        super().__init__(workload, {"model": next(iter(weights))})
        self._weights = dict(weights)

    def describe(self) -> dict[str, object]:
        return super().describe() | {"model": self._weights}

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        names, weights = list(self._weights), list(self._weights.values())
        for number, request in zip(count(context.share.first, context.share.step), super().requests(context)):
            (model,) = Random(f"{context.seed} model {number}").choices(names, weights)
            later = [attrs.evolve(turn, model=model) for turn in request.follow_ups]
            yield attrs.evolve(request, model=model, follow_ups=later or ())
