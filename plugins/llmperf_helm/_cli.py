"""The ``llmperf-helm`` command."""

import re
import sys
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from attrs import evolve

import llmperf_helm as helm
import llmperf_sdk as lp
from llmperf_helm._names import SCENARIO
from llmperf_sdk import readers, types

_MAX_TOML_BYTES = 2**20
_MAX_DOTS = 100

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
    priority: Annotated[int | None, typer.Option(help="Skip entries with a higher number.")] = None,
    requests: Annotated[int, typer.Option(help="Instances in each run.")] = helm.PRESET["requests"],
    repeats: Annotated[int, typer.Option(help="Rounds of all runs.")] = 1,
    warmup: Annotated[int, typer.Option(help="Unmeasured requests before each run.")] = 0,
    timeout: Annotated[float, typer.Option(help="Seconds for one request.")] = 600,
    out: Annotated[Path | None, typer.Option(help="A folder. The same one resumes.")] = None,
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
    sweep = helm.run(descriptions, _read_models(models), **options, dry_run=dry_run, progress=_progress)
    if dry_run:
        return _print(*helm.run_names(sweep))
    print(sweep)
    sent = [cell for cell in sweep if not str(cell.error).startswith("not sent")]
    if all(cell.error for cell in sent):
        raise typer.Exit(1)
    raise typer.Exit(0 if all(cell.result and not cell.result.summary.error_rate for cell in sent) else 3)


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
    prompt_tokens: Annotated[int, typer.Option(help="The prompt's length.")],
    output_tokens: Annotated[int, typer.Option(help="The output's length.")],
) -> None:
    """Print HELM's estimate of one request's seconds, for each model in the files."""
    rows = [
        f"{model.predict(prompt_tokens, output_tokens):9.3f} s  {name}" + f"  ({path})" * (len(files) > 1)
        for path in files
        for name, model in helm.read_parameters(path).items()
    ]
    _print(*rows)


def _read_models(path: Path) -> dict[str, lp.Backend | lp.Target]:
    text = readers.read_text(path, limit=_MAX_TOML_BYTES)
    # The parser's time and memory grow with the square of a key's parts.
    if any(line.count(".") >= _MAX_DOTS for line in text.split("\n")):
        raise lp.ConfigError(f"{path}: values are nested too deeply; a line has {_MAX_DOTS} dots or more")
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise lp.ConfigError(f"{path}: {error}") from None
    if not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise lp.ConfigError(f'{path} needs a table for each model, such as ["openai/davinci"]')
    models, faults = {}, []
    for name, table in tables.items():
        try:
            models[name] = _model({"model": name} | table)
        except (lp.LLMPerfError, TypeError) as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise lp.ConfigError(f"{path}: {'; '.join(faults)}")
    return models


def _model(table: dict[str, Any]) -> lp.Backend | lp.Target:
    tokenizer, context = table.pop("tokenizer", None), table.pop("context_tokens", None)
    if fixed := table.keys() & {"stop", "temperature"}:
        raise lp.ConfigError(f"{min(fixed)} is set by the scenario and the run's name")
    if table.get("trust_remote_code", False) is not False:
        raise lp.ConfigError("a file cannot set trust_remote_code; use Python for such a model")
    backend = lp.get_backend(table.pop("backend", "openai"), **table)
    if tokenizer is None and context is not None:
        raise lp.ConfigError('context_tokens goes with a tokenizer, such as "helm:huggingface/gpt2"')
    if tokenizer is None:
        return backend
    return lp.Target(backend, lp.get_tokenizer(tokenizer), context_tokens=context)


def _progress(cell: types.Cell, left: int) -> None:
    what = f"{cell.target}, {cell.prompt_tokens} in, {cell.output_tokens} out"
    _print(f"[{left} left] {what}: {cell.error or 'done'}", file=sys.stderr)


def _print(*lines: object, file: Any = None) -> None:
    """Files and servers can put control characters in what is shown."""
    for line in lines:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(line)), file=file, flush=True)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="llmperf-helm")
    except lp.LLMPerfError as error:
        _print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
