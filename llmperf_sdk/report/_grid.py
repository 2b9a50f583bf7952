"""A sweep's runtimes by prompt and output length, with the model that fits them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._results.table import milliseconds
from llmperf_sdk._studies.cells import Cell
from llmperf_sdk._studies.fit import fit_runtime, full_length_latencies
from llmperf_sdk.report._plot import Plot, axis, color, literal, plot, trace


def grid(name: str, cells: Sequence[Cell]) -> Plot | None:
    """The cells are of one target and one load."""
    latencies = defaultdict(list)
    for cell in cells:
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
    traces = []
    if len(outputs) == 1:
        times = [1000 * seconds for seconds in means.values()]
        traces.append(trace(f"{outputs[0]:,} out", prompts, times, color(0), "markers", marker={"size": 8}))
    for n, prompt in enumerate(prompts if len(outputs) > 1 else ()):
        own = [output for output in outputs if (prompt, output) in means]
        times = [1000 * means[prompt, output] for output in own]
        traces.append(trace(f"{prompt:,} in", own, times, color(n), "markers", marker={"size": 8}))
        if model:
            steps = np.unique(np.linspace(outputs[0], outputs[-1], 20).round())
            guesses = [1000 * model.predict(prompt, int(output)) for output in steps]
            traces.append(trace(f"{prompt:,} in", steps, guesses, color(n), line={"width": 1.2}))
    return plot(
        f"Runtime: {literal(name)}",
        ["Dots: the mean of full-length replies.", fit],
        traces,
        height=400,
        xaxis=axis("output tokens" if len(outputs) > 1 else "prompt tokens"),
        yaxis=axis("latency (ms)"),
        showlegend=True,
    )
