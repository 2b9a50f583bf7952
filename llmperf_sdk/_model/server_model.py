"""The model of one server that ``probe`` returns, and its file."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from attrs import frozen

from llmperf_sdk._core.errors import MAX_FILE_DEPTH, LLMPerfError, check_depth
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Finding, Workload
from llmperf_sdk._core.reading import check_format
from llmperf_sdk._core.results.objective import Objective
from llmperf_sdk._core.results.prices import Prices
from llmperf_sdk._core.results.record import Note, Settings
from llmperf_sdk._core.writing import atomic_write
from llmperf_sdk._model.costs import StepCosts
from llmperf_sdk._model.prediction import errors_text, predict
from llmperf_sdk._model.traits import Traits
from llmperf_sdk._parsing.json_file import read_json
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.summary import title
from llmperf_sdk._render.text import finding_lines, milliseconds, wrapped
from llmperf_sdk._result import Result

_FORMAT, _VERSION = "llmperf_sdk.model", 1


@frozen(repr=False)
class ServerModel:
    """A batching server's costs and limits, as ``probe`` found them. Printing it lists them."""

    _traits: Traits

    @property
    def max_batch(self) -> int | None:
        """The most requests that run at once. Each limit is None if the probe did not reach it."""
        return self._traits.limits.max_batch

    @property
    def step_tokens(self) -> int | None:
        """The token budget of a step."""
        return self._traits.limits.step_tokens

    @property
    def kv_tokens(self) -> int | None:
        """The KV cache's capacity."""
        return self._traits.limits.kv_tokens

    @property
    def costs(self) -> StepCosts | None:
        """What steps take. None if the probe could not tell."""
        return self._traits.costs

    @property
    def errors(self) -> dict[str, float]:
        """Its relative errors on a load that it did not fit, by figure, such as "latency.p90"."""
        return self._traits.errors

    @property
    def can_predict(self) -> bool:
        """Whether the server suits the model. If not, the first finding says why."""
        return self._traits.refusal is None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Reasons not to trust it."""
        return (*filter(None, [self._traits.refusal]), *self._traits.findings)

    def predict(
        self,
        workload: Workload,
        load: Load,
        *,
        requests: int | None = None,
        duration: float | None = None,
        warmup: int | None = None,
        objectives: Iterable[Objective | str] = (),
        prices: Prices | None = None,
        tags: Mapping[str, Note] | None = None,
    ) -> Result:
        """Return the result that ``run`` would give, marked as predicted. It sends nothing.

        A workload's seed gives the same requests and due times as in a run. If the server does not suit the
        model, this raises ``LLMPerfError`` with the reason.
        """
        if refusal := self._traits.refusal:
            raise LLMPerfError(f"this server cannot be predicted: {refusal.message} {refusal.remedy}")
        limits = {"requests": requests, "duration": duration, "warmup": warmup}
        return predict(
            self._traits, workload, load, limits | {"objectives": objectives, "prices": prices, "tags": tags}
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the model as JSON values."""
        return {"kind": "model", **msgspec.json.decode(msgspec.json.encode(self._traits))}

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as JSON, for ``load_model``. An existing file is an error, unless ``overwrite``."""
        whole = {"format": _FORMAT, "version": _VERSION, "model": self._traits}
        with atomic_write(path, overwrite=overwrite) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n")

    def __str__(self) -> str:
        return "\n".join([self._title, *map(wrapped, _lines(self._traits)), *finding_lines(self.findings)])

    def __repr__(self) -> str:
        return f"<ServerModel of {title(Settings(backend=self._traits.backend))}>"

    def _repr_html_(self) -> str:
        return section(self._title, _lines(self._traits), (), (), self.findings)

    _repr_pretty_ = pretty

    @property
    def _title(self) -> str:
        return f"a model of {title(Settings(backend=self._traits.backend))}"


def load_model(path: str | PathLike[str]) -> ServerModel:
    """Open a model that ``ServerModel.save`` wrote."""
    stored = read_json(Path(path))
    try:
        check_format(stored, _FORMAT, _VERSION)
        check_depth("its content", stored, MAX_FILE_DEPTH)
        traits = msgspec.convert(stored.get("model"), Traits)
        if not (traits.costs or traits.refusal):
            raise ValueError("it has no costs")
    except ValueError as error:
        raise LLMPerfError(f"{path}: {error}") from None
    return ServerModel(traits)


def _lines(traits: Traits) -> list[str]:
    if (costs := traits.costs) is None:
        return []
    limits, reach = traits.limits, traits.reach

    def limit(value: int | None, reached: str) -> str:
        return f"not reached {reached}" if value is None else f"{value:,}"

    most = max(reach.streams, 1)
    steps = ", ".join(f"{milliseconds(costs.of_streams(n))} ms for {n}" for n in dict.fromkeys([1, most]))
    thousand = min(1000, reach.prompt_tokens)
    chunks = -(-thousand // (limits.step_tokens or max(thousand, 1))) or 1
    prefill = costs.of_prefill(thousand) + chunks * costs.of_any_prefill(thousand / chunks, 0)
    return [
        f"sequences at once: {limit(limits.max_batch, f'at {reach.streams:,}')}",
        f"tokens in a step: {limit(limits.step_tokens, f'with prompts of {reach.prompt_tokens:,}')}",
        f"tokens in the KV cache: {limit(limits.kv_tokens, f'at {reach.kv_tokens:,}')}",
        f"a step, by streams: {steps}",
        f"each 1,000 tokens of context: {milliseconds(costs.per_context_token * 1000)} ms more",
        f"a prompt of {thousand:,} tokens: {milliseconds(prefill)} ms, "
        + ("beside the streams" if limits.mixes_prefill else "ahead of the streams"),
        f"prefix cache: {'yes' if traits.caching.has_prefix_cache else 'no'}",
        *[f"errors on a load that it did not fit: {errors_text(traits.errors)}"] * bool(traits.errors),
    ]
