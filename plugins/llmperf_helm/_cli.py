"""The ``llmperf-helm`` command."""

import re
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from attrs import evolve

import llmperf_helm as helm
import llmperf_sdk as lp
from llmperf_helm._names import SCENARIO
from llmperf_sdk import cli, readers, types

app = typer.Typer(
    help="Run HELM's synthetic_efficiency scenario, and use its parameter files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)
Folder = Annotated[Path, typer.Argument(help="A sweep's folder.")]


@app.command()
def run(
    runs: Annotated[list[str], typer.Argument(help="Descriptions, run names, or files of them.")],
    models: Annotated[Path, typer.Option(help="A TOML file, with a table for each model.")],
    priority: Annotated[int | None, typer.Option(help="Skip entries with a higher priority number.")] = None,
    requests: Annotated[int, typer.Option(help="Requests (HELM's instances) in each run.")] = helm.PRESET[
        "requests"
    ],
    repeats: Annotated[int, typer.Option(help="How many times to repeat every run.")] = 1,
    warmup: Annotated[int, typer.Option(help="Unmeasured requests before each run.")] = 0,
    timeout: Annotated[float, typer.Option(help="Timeout for one request, in seconds.")] = 600,
    out: Annotated[Path | None, typer.Option(help="A folder for results. Reuse it to resume.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the run names only.")] = False,
) -> None:
    """Measure runs against your backends.

    Exit codes: 0 all that was sent succeeded, 1 nothing did, 2 bad input, 3 only some did, 130 interrupted.
    """
    descriptions = []
    for given in runs:
        inline = given.startswith(f"{SCENARIO}:")
        descriptions += [given] if inline else helm.read_entries(given, priority=priority)
    options = {"requests": requests, "repeats": repeats, "warmup": warmup, "timeout": timeout, "out": out}
    sweep = partial(helm.run, descriptions, _read_models(models), **options)
    if dry_run:
        return _print(*helm.run_names(sweep(dry_run=True)))
    cli.measure_and_print(partial(sweep, progress=_progress))


@app.command()
def names(folder: Folder) -> None:
    """Print HELM's name for each measured cell of a sweep."""
    _print(*(name for name, cell in helm.run_names(lp.load_sweep(folder)).items() if not cell.error))


@app.command()
def fit(
    folder: Folder,
    out: Annotated[Path, typer.Option(help="The parameter file to write.")],
    denoise: Annotated[bool, typer.Option("--denoise", help="Fit the fastest times.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    """Fit each model of a sweep by HELM's procedure, and write a parameter file."""
    groups, fitted = defaultdict(list), {}
    for cell in lp.load_sweep(folder):
        target = re.sub(",random=[^,]*", "", cell.target)  # these are repeats of one another
        groups[target].append(evolve(cell, target=target))
    models = {target: target.partition(",")[0] for target in sorted(groups)}
    for target, model in models.items():
        name = model if list(models.values()).count(model) == 1 else target
        try:
            fitted[name] = lp.fit_runtime(groups[target], method="helm", denoise=denoise)
        except lp.ConfigError as error:
            raise lp.ConfigError(f"{target}: {error}") from None
    helm.write_parameters(out, fitted, overwrite=overwrite)


@app.command()
def estimate(
    files: Annotated[list[Path], typer.Argument(help="Parameter files.")],
    prompt_tokens: Annotated[int, typer.Option(help="The prompt's length in tokens.")],
    output_tokens: Annotated[int, typer.Option(help="The output's length in tokens.")],
) -> None:
    """Print HELM's estimate of one request's latency in seconds, for each model in the files."""
    rows = []
    for path in files:
        source = f"  ({path})" if len(files) > 1 else ""
        for name, model in helm.read_parameters(path).items():
            rows.append(f"{model.predict(prompt_tokens, output_tokens):9.3f} s  {name}{source}")
    _print(*rows)


def _read_models(path: Path) -> dict[str, lp.Backend | lp.Target]:
    tables = readers.read_toml(path)
    if not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise lp.ConfigError(f'{path} needs a table for each model, such as ["openai/davinci"]')
    models, faults = {}, []
    for name, table in tables.items():
        try:
            models[name] = _model(readers.resolve_paths({"model": name} | table, path))
        except (lp.LLMPerfError, TypeError) as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise lp.ConfigError(f"{path}: {'; '.join(faults)}")
    return models


def _model(table: dict[str, Any]) -> lp.Backend | lp.Target:
    tokenizer, context = table.pop("tokenizer", None), table.pop("context_tokens", None)
    if fixed := table.keys() & {"stop", "temperature"}:
        raise lp.ConfigError(f"{min(fixed)} is set by the scenario and the run's name")
    backend = lp.get_backend(table.pop("backend", "openai"), **table)
    if tokenizer is None and context is not None:
        raise lp.ConfigError('context_tokens needs a tokenizer, such as "helm:huggingface/gpt2"')
    if tokenizer is None:
        return backend
    return lp.Target(backend, lp.get_tokenizer(tokenizer), context_tokens=context)


def _progress(cell: types.Cell, left: int) -> None:
    what = f"{cell.target}, {cell.prompt_tokens} in, {cell.output_tokens} out"
    _print(f"[{left} left] {what}: {cell.error or 'done'}", file=sys.stderr)


def _print(*lines: object, file: Any = None) -> None:
    """Print lines with control characters escaped, since files and servers can supply those."""
    for line in lines:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(line)), file=file, flush=True)


def main() -> None:
    cli.run_app(app, "llmperf-helm")
