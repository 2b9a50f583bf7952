"""Plots a sweep's latencies by prompt and output length, with the model that fits them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._render.text import milliseconds
from llmperf_sdk._studies.cells import Cell
from llmperf_sdk._studies.fit import fit_runtime, full_length_latencies
from llmperf_sdk.report._plots.plot import Panel, Plot, axis, color, trace


def grid(name: str, cells: Sequence[Cell]) -> Plot | None:
    """Plot the cells of one target and one load."""
    latencies = defaultdict(list)
    for cell in cells:
        if cell.prompt_tokens is None or cell.output_tokens is None:
            return None
        latencies[cell.prompt_tokens, cell.output_tokens].append(full_length_latencies(cell))
    pooled = {size: np.concatenate(parts) for size, parts in sorted(latencies.items())}
    means = {size: float(values.mean()) for size, values in pooled.items() if len(values)}
    if len(means) < 2:
        return None
    try:
        model = fit_runtime([(prompt, output, seconds) for (prompt, output), seconds in means.items()])
        fit = f"Lines: the fit, at {milliseconds(model.per_output_token)} ms a token"
        fit += " plus its context's cost." if model.per_context_token else "."
    except ConfigError:
        model, fit = None, "These sizes allow no fit."
    prompts, outputs = (sorted(set(lengths)) for lengths in zip(*means, strict=True))
    across = "output tokens" if len(outputs) > 1 else "prompt tokens"
    hover = f"%{{x:,}} {across}: %{{y:,.4~r}} ms"
    dots = partial(trace, mode="markers", marker={"size": 8}, hover=hover)
    traces = []
    if len(outputs) == 1:
        times = [1000 * seconds for seconds in means.values()]
        traces.append(dots(f"{outputs[0]:,} out", prompts, times, color(0)))
    for n, prompt in enumerate(prompts if len(outputs) > 1 else ()):
        label, own = f"{prompt:,} in", [output for output in outputs if (prompt, output) in means]
        traces.append(dots(label, own, [1000 * means[prompt, output] for output in own], color(n)))
        if model:
            steps = np.unique(np.linspace(outputs[0], outputs[-1], 20).round())
            fitted = [1000 * model.predict(prompt, int(output)) for output in steps]
            traces.append(
                trace(label, steps, fitted, color(n), line={"width": 1.2}, hover=f"{hover}, fitted")
            )
    notes = ["Dots: the mean of full-length replies.", fit]
    return Plot(f"Runtime: {name}", notes, [Panel(traces, axis(across), axis("latency (ms)"))], legend=True)
