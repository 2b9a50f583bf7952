"""Finds a server's step costs and limits with a bounded set of requests, and checks the model."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from random import Random
from typing import Any, Unpack

from attrs import evolve

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.options import SHARED_OPTIONS, SharedOptions, check_options, spell_out_options
from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._core.loads import MAX_STREAMS
from llmperf_sdk._core.protocols import Backend, Finding, Form, Tokenizer
from llmperf_sdk._core.request import MAX_TOKENS
from llmperf_sdk._core.results.prices import Prices
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._model.misfits import drift_of, misfit_of
from llmperf_sdk._model.observations import Observations
from llmperf_sdk._model.prediction import errors_text, predict
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._model.traits import Traits
from llmperf_sdk._prompts.counting import COUNTS, Count, check_tokenizer
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.driver import Steps, Study, asynchronous, blocking
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._studies.probe_plan import MOST_CHECKED, Experiments, Unsuitable
from llmperf_sdk._studies.probe_runs import OutOfTime, ProbeRuns, Shape, failure_of

_CHECKED = [f"{metric}.{statistic}" for metric in ("latency", "tpot", "ttft") for statistic in ("p50", "p90")]
_MOST_ERRORS = {"latency.p50": 0.1, "tpot.p50": 0.1, "ttft.p50": 0.3}  # other loads can be off by far more
_SHARE_OF_SATURATION = 0.6
_FEWEST_CHECKED = 8
_OUT_OF_TIME = Finding(
    "probe_unfinished",
    "The time ran out before the model was checked.",
    "Probe again with a higher max_seconds.",
)


@spell_out_options
def plan_probe(
    backend: Backend,
    tokenizer: Tokenizer,
    *,
    max_seconds: float = 120,
    max_prompt_tokens: int = 8192,
    max_concurrency: int = 256,
    context_tokens: int | None = None,
    count: Count = "model",
    prices: Prices | None = None,
    progress: Callable[[str, Result], object] | None = None,
    **options: Unpack[SharedOptions],
) -> Study[ServerModel]:
    """Find what a server's steps cost and what limits them, for predictions. Nothing else should be using it.

    It ends with a load that it did not fit, and the model keeps its errors there. If the server does not suit
    the model, the model has the reason among its findings, and refuses to predict.

    Args:
        max_seconds, max_prompt_tokens, max_concurrency: the most that it takes and sends.
        context_tokens: the most tokens in one request, if the backend does not know.
        progress: called with a few words on each run, and its result.
    """
    check_tokenizer(tokenizer)
    check_choice("count", count, COUNTS)
    check_amount("max_seconds", max_seconds)
    check_count("max_prompt_tokens", max_prompt_tokens, 64, MAX_TOKENS)
    check_count("max_concurrency", max_concurrency, maximum=MAX_STREAMS)
    if context_tokens is not None:
        check_count("context_tokens", context_tokens, 128)
    check_options({**options, "prices": prices}, (*SHARED_OPTIONS, "prices"))
    if not isinstance(backend, Backend) or getattr(backend, "task", "generate") != "generate":
        raise ConfigError("a probe needs a backend that generates text")
    if options.get("warmup") or options.get("retries"):
        raise ConfigError("a probe takes no warmup, since it has its own, and no retries")
    sizes = max_seconds, max_prompt_tokens, max_concurrency
    return _Probe(backend, tokenizer, count, sizes, context_tokens, {**options, "prices": prices}, progress)


probe = blocking("probe", plan_probe)
aprobe = asynchronous("aprobe", plan_probe)


class _Probe(Study[ServerModel]):
    def __init__(
        self,
        backend: Backend,
        tokenizer: Tokenizer,
        count: Count,
        sizes: tuple[float, int, int],
        context_tokens: int | None,
        options: Mapping[str, Any],
        progress: Callable[..., object] | None,
    ) -> None:
        self._backend, self._seconds, self.progress = backend, sizes[0], progress
        self._runs = ProbeRuns(
            backend, tokenizer, count, options, sizes[2], lambda: self._seconds - self.seconds_spent
        )
        self._found = Experiments(self._runs, *sizes)
        self._found.context_tokens = context_tokens or getattr(backend, "context_tokens", None) or math.inf
        self._started = datetime.now(UTC).isoformat(timespec="milliseconds")

    def steps(self, folder: StudyFolder) -> Steps[ServerModel]:
        try:
            yield from self._found.all()
            return ServerModel((yield from self._checked(self._traits())))
        except Unsuitable as misfit:  # its costs and limits would mislead
            return ServerModel(self._described(Traits(refusal=misfit.finding)))
        except OutOfTime:
            return ServerModel(evolve(self._traits(), refusal=_OUT_OF_TIME))

    def so_far(self, error: BaseException, last_run: Result | None) -> ServerModel | None:
        stopped = Finding("interrupted", "The probe stopped before the model was checked.", "Probe again.")
        return ServerModel(evolve(self._traits(), refusal=stopped)) if self._runs.kept else None

    def _traits(self) -> Traits:
        found = self._found
        costs = getattr(found, "costs", None)
        return self._described(
            Traits(costs=costs, limits=found.limits, caching=found.caching, reach=found.reach)
        )

    def _described(self, traits: Traits) -> Traits:
        backend = self._runs.kept[0].settings.backend if self._runs.kept else describe(self._backend)
        form: Form = getattr(self._backend, "form", "text")
        return evolve(traits, backend=without_prompts(backend), form=form, started=self._started)

    def _checked(self, traits: Traits) -> Steps[Traits]:
        """Send random arrivals of mixed lengths, and hold the prediction against them."""
        workload, load = (
            self._runs.workload(self._unseen_shapes()),
            self._runs.timetable,
        )
        measured = yield from self._runs.run("a load that was not fitted", workload, load)
        if measured.summary.error_rate:
            return evolve(traits, refusal=failure_of(measured))
        timeline = Observations([data_of(measured)]).timeline
        if misfit := misfit_of(timeline, [data_of(measured)]):
            raise Unsuitable(misfit)
        predicted = predict(traits, workload, load, {})
        errors = {figure: _value(predicted, figure) / _value(measured, figure) - 1 for figure in _CHECKED}
        traits = evolve(traits, errors={figure: round(error, 4) for figure, error in errors.items()})
        if drift := drift_of(self._runs.seen.timeline) or drift_of(timeline):  # the check may have been lucky
            return evolve(traits, refusal=drift)
        if all(abs(errors[figure]) <= most for figure, most in _MOST_ERRORS.items()):
            return traits
        message = f"On a load that it did not fit, the model was off by: {errors_text(errors)}."
        remedy = "The server schedules in another way, or something else uses it. Measure it instead."
        return evolve(traits, refusal=Finding("model_misfit", message, remedy))

    def _unseen_shapes(self) -> list[Shape]:
        found, chance = self._found, Random(1)
        seconds = min(0.15 * self._seconds, 0.7 * self._runs.seconds_left())
        step = found.costs.of_streams(1)
        outputs = int(min(max(seconds / 40 / step, 8), 96, found.context_tokens / 8))
        per_token = max(found.costs.of_prefill(1024) / 1024, 1e-9)
        prompts = min(found.reach.prompt_tokens / 2, 1024, outputs * step / per_token / 4)

        def draw() -> Shape:
            tokens = found.shortest + round(prompts * chance.uniform(0.2, 1.5))
            return Shape(
                "check", min(tokens, found.reach.prompt_tokens), round(outputs * chance.uniform(0.5, 1.5))
            )

        crowd = [draw() for _ in range(4 * min(max(found.reach.streams, 2), 64))]
        rate = _SHARE_OF_SATURATION * len(crowd) / found.seconds_for(crowd, at_most=found.reach.streams)
        count = min(max(round(rate * seconds), _FEWEST_CHECKED), MOST_CHECKED)
        moments = sorted(chance.uniform(0, count / rate) for _ in range(count))  # Poisson, with a known end
        shapes = [draw()._replace(at=at - moments[0]) for at in moments]
        while len(shapes) > 2 and found.seconds_for(shapes) > 0.5 * self._runs.seconds_left():
            del shapes[len(shapes) * 9 // 10 :]
        return shapes


def _value(result: Result, figure: str) -> float:
    metric, _, statistic = figure.partition(".")
    return float(getattr(getattr(result.summary, metric), statistic) or math.nan)
