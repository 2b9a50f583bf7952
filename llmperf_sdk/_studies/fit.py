"""Fits a runtime model: HELM's published procedure, or ours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral, Real
from statistics import fmean, quantiles
from typing import Literal

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._core.results.findings.replies import was_prompt_cut
from llmperf_sdk._studies.cells import Cell, Sweep
from llmperf_sdk._studies.runtime import RuntimeModel

Size = tuple[int, int]
Times = Mapping[Size, float]
_MAX_KNOTS = 40
_MIN_SAMPLES_FOR_BAND = 20


def fit_runtime(
    cells: Iterable[Cell] | Iterable[tuple[int, int, float]],
    *,
    method: Literal["interpolated", "helm"] = "interpolated",
    denoise: bool = False,
) -> RuntimeModel:
    """Fit a model that predicts a request's latency from its prompt and output lengths.

    ``cells`` is a sweep of one target and one load, or (prompt_tokens, output_tokens, seconds) triples.

    Only whole prompts with replies of the full length count. Each size stands for its mean time, or with
    ``denoise`` for its fastest. "helm" is HELM's procedure, rounding and all; with ``denoise`` it also splits
    off the overhead.
    """
    check_choice("method", method, ("interpolated", "helm"))
    if not isinstance(cells, Iterable) or isinstance(cells, str):
        raise ConfigError("give a sweep, or (prompt_tokens, output_tokens, seconds) triples")
    given: list[Cell | tuple[int, int, float]] = list(cells)
    samples = defaultdict(list)
    for prompt_tokens, output_tokens, seconds in _triples(given):
        samples[prompt_tokens, output_tokens].append(seconds)
    if len({output_tokens for _, output_tokens in samples}) < 2:
        raise ConfigError(
            "a fit needs full-length replies of at least two output lengths; is the length forced?"
        )
    times = {size: min(values) if denoise else fmean(values) for size, values in sorted(samples.items())}

    def fit(times: Times) -> RuntimeModel:
        return _fit_helm(times, denoise) if method == "helm" else _fit_interpolated(times)

    model, predicted = fit(times), dict(_held_out(times, fit))
    if model.per_output_token < 0:
        raise ConfigError("longer outputs took less time here; measure more requests, or longer outputs")
    ratios = [
        seconds / prediction
        for size, prediction in predicted.items()
        for seconds in ([times[size]] if denoise else samples[size])
    ]
    cuts = quantiles(ratios, n=40) if len(ratios) >= _MIN_SAMPLES_FOR_BAND else None
    slowdowns = [fmean(values) / min(values) for values in samples.values() if len(values) > 1]
    errors = [abs(prediction / times[size] - 1) for size, prediction in predicted.items()]
    return evolve(
        model,
        held_out_error=fmean(errors) if errors else None,
        error_band=(min(cuts[0], 1.0), max(cuts[-1], 1.0)) if cuts else None,
        contention=fmean(slowdowns) if slowdowns else None,
        longest_output=max(output_tokens for _, output_tokens in times),
        findings=Sweep(cells=tuple(cell for cell in given if isinstance(cell, Cell))).findings,
    )


def _triples(cells: Iterable[Cell | tuple[int, int, float]]) -> Iterator[tuple[int, int, float]]:
    conditions = set()
    for cell in cells:
        if not isinstance(cell, Cell):
            yield _checked(cell)
            continue
        if cell.prompt_tokens is None or cell.output_tokens is None:
            raise ConfigError("a fit needs a sweep of prompt_tokens and output_tokens, not one of workloads")
        conditions.add((cell.target, cell.concurrency, cell.rate))
        if len(conditions) > 1:
            raise ConfigError(
                "this sweep has several targets or loads; pick one, as in sweep.select(target=...)"
            )
        for seconds in full_length_latencies(cell):
            yield cell.prompt_tokens, cell.output_tokens, seconds


def full_length_latencies(cell: Cell) -> list[float]:
    if cell.result is None:
        return []
    ok = cell.result.records.columns.ok
    # A tokenizer's count of generated text can be off, so there the finish reason decides.
    trusted = ~ok.has("output_counted_by", "server") & ok.has("finish_reason", "length")
    is_whole = (trusted | (ok.output_tokens == cell.output_tokens)) & ~was_prompt_cut(ok)
    return list(ok[is_whole & (ok.latency > 0)].latency.tolist())


def _checked(triple: object) -> tuple[int, int, float]:
    values = list(triple) if isinstance(triple, Iterable) else []
    if len(values) != 3 or not all(isinstance(v, Real) and not isinstance(v, bool) for v in values):
        raise ConfigError(f"{triple!r:.80} is not a triple of prompt_tokens, output_tokens and seconds")
    for name, value in zip(("prompt_tokens", "output_tokens"), values, strict=False):
        check_count(name, int(value) if isinstance(value, Integral) or float(value).is_integer() else value)
    check_amount("seconds", float(values[2]))
    return int(values[0]), int(values[1]), float(values[2])


def _held_out(times: Times, fit: Callable[[Times], RuntimeModel]) -> Iterator[tuple[Size, float]]:
    """Yield a prediction for each size with an inner prompt length, from a fit that left that length out."""
    inner = sorted({prompt_tokens for prompt_tokens, _ in times})[1:-1]
    for left_out in inner[:: len(inner) // _MAX_KNOTS + 1]:
        with suppress(ConfigError):  # the rest may be too few to fit
            model = fit({size: seconds for size, seconds in times.items() if size[0] != left_out})
            predictions = ((size, model.predict(*size)) for size in times if size[0] == left_out)
            yield from ((size, prediction) for size, prediction in predictions if prediction > 0)


def _fit_helm(times: Times, denoise: bool) -> RuntimeModel:
    """Fit as for HELM's published parameters: a line for each prompt length, rounded to milliseconds."""
    import numpy as np

    def line(points: list[tuple[int, float]]) -> tuple[float, float]:
        slope, intercept = np.polyfit([x for x, _ in points], [y for _, y in points], 1)
        return round(float(slope), 3), round(float(intercept), 3)

    by_prompt = defaultdict(list)
    for (prompt_tokens, output_tokens), seconds in times.items():
        by_prompt[prompt_tokens].append((output_tokens, seconds))
    if thin := [size for size, points in by_prompt.items() if len(points) < 2]:
        raise ConfigError(
            f"HELM's fit needs two output lengths for each prompt length, and {thin[0]} has one"
        )
    costs = {size: round(sum(line(points)), 3) for size, points in by_prompt.items()}
    floor = costs[min(costs)]
    costs = {size: max(cost, floor) for size, cost in costs.items()}
    per_token, _ = line(
        [(output - 1, seconds - costs[prompt]) for (prompt, output), seconds in times.items()]
    )
    overhead = round(floor - per_token, 3) if denoise else None
    costs = {size: round(cost - (overhead or 0.0), 3) for size, cost in costs.items()}
    return RuntimeModel(method="helm", prompt_costs=costs, per_output_token=per_token, overhead=overhead)


def _fit_interpolated(times: Times) -> RuntimeModel:
    """Fit by least squares on relative error, so that long requests do not drown out short ones."""
    import numpy as np

    prompt, output = np.array(list(times), dtype=float).T
    seconds = np.array(list(times.values()))
    sizes = np.unique(prompt)
    # Scattered data have another prompt length in each row: too few rows to fit a cost for each length.
    wanted = min(len(sizes), _MAX_KNOTS, max(2, len(times) // 2))
    knots = sizes[np.unique(np.linspace(0, len(sizes) - 1, wanted).round().astype(int))]
    basis = [np.interp(prompt, knots, unit) for unit in np.eye(len(knots))]
    decoding = [output - 1, (output - 1) * (prompt + output / 2)]
    # With one prompt length, only the output's own growth would show the context's cost: too little to tell.
    for terms in (2, 1) if len(knots) > 1 else (1,):
        design = np.column_stack([*basis, *decoding[:terms]]) / seconds[:, None]
        scale = np.linalg.norm(design, axis=0)
        weights, _, rank, _ = np.linalg.lstsq(design / scale, np.ones(len(seconds)), rcond=1e-9)
        weights /= scale
        if rank == len(weights) and (terms == 1 or min(weights[-2:]) >= 0):
            return RuntimeModel(
                method="interpolated",
                prompt_costs={int(knot): float(cost) for knot, cost in zip(knots, weights, strict=False)},
                per_output_token=float(weights[len(knots)]),
                per_context_token=float(weights[-1]) if terms == 2 else 0.0,
            )
    raise ConfigError("these sizes cannot tell the prompt's cost from the output's; vary each by itself")
