"""``llmperf fit``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.flags import given
from llmperf_sdk._cli.output import AsJson, print_json
from llmperf_sdk._core.errors import build
from llmperf_sdk._studies.fit import fit_runtime
from llmperf_sdk._studies.sweep_folder import load_sweep


def fit(
    folder: Annotated[Path, typer.Argument(help="The folder of a saved sweep.")],
    method: Annotated[
        str, typer.Option(help="How to fit: interpolated, or helm for HELM's published procedure.")
    ] = "interpolated",
    denoise: Annotated[
        bool,
        typer.Option(
            "--denoise", help="Fit the fastest latency at each pair of lengths, instead of the mean."
        ),
    ] = False,
    target: Annotated[str | None, typer.Option(help="The target to fit, if the sweep has several.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="The concurrency to fit, if the sweep has several loads.")
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(help="The rate to fit, in requests per second, if the sweep has several loads."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model that predicts a request's latency from its prompt and output lengths, using a sweep."""
    cells = load_sweep(folder).select(**given(target=target, concurrency=concurrency, rate=rate))
    model = build("fit", fit_runtime, cells, method=method, denoise=denoise)
    if as_json:
        print_json(model)
    else:
        print(model)
