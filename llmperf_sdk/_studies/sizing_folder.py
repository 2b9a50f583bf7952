"""A sizing's folder: sizing.json names the targets, each of whose searches has a folder inside."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated

import msgspec

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_amount
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._studies.capacity_folder import load_capacity
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._studies.replicas import Deployment
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.stored_plan import SEARCH_FILE, SIZING_FILE, SWEEP_FILE, read_stored
from llmperf_sdk._studies.trials import By, Capacity

_FORMAT, _VERSION = "llmperf_sdk.sizing", 1
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e18)]


class SavedTarget(msgspec.Struct):
    name: str
    gpus: _Positive


class SavedSizing(msgspec.Struct):
    rate: _Positive
    by: By
    targets: Annotated[list[SavedTarget], msgspec.Meta(min_length=1)]


def search_folder(folder: Path, number: int) -> Path:
    return folder / f"search-{number:02}"


def begin(folder: StudyFolder, sizing: SavedSizing) -> None:
    """Write the plan. A sizing that resumes may have another rate, and more targets at its end."""
    if (path := folder.path) is None:
        return
    if (path / SWEEP_FILE).exists() or (path / SEARCH_FILE).exists():
        raise ConfigError(f"{path} holds a sweep or a search; choose another folder")
    earlier = [target.name for target in _read(path).targets] if (path / SIZING_FILE).exists() else []
    if earlier != [target.name for target in sizing.targets][: len(earlier)]:
        raise ConfigError(f"{path} was begun with the targets {', '.join(earlier)}; choose another folder")
    folder.check_writable()
    whole = {"format": _FORMAT, "version": _VERSION, **msgspec.to_builtins(sizing)}
    folder.write(SIZING_FILE, json.dumps(whole, indent=1).encode())


def not_begun(by: By) -> Capacity:
    return Capacity(by=by, trials=(), stopped_by="unfinished")


def load_sizing(folder: str | PathLike[str], *, rate: float | None = None) -> Sizing:
    """Load a sizing from its folder, whether or not it has finished. ``rate`` sizes it for another load."""
    saved, deployments = _read(path := Path(folder)), []
    if rate is not None:
        check_amount("rate", rate)
    for number, target in enumerate(saved.targets, 1):
        inner = search_folder(path, number)
        search = load_capacity(inner) if (inner / SEARCH_FILE).exists() else not_begun(saved.by)
        deployments.append(
            Deployment(
                target=target.name, search=search, rate=rate or saved.rate, gpus_per_replica=target.gpus
            )
        )
    return Sizing(deployments=tuple(deployments), rate=rate or saved.rate)


def side_by_side(searches: Mapping[str, Capacity], rate: float | None) -> Sizing:
    """Return the sizing of searches that were made on their own."""
    if len(units := {search.unit for search in searches.values()}) > 1:
        raise ConfigError(f"the searches count different things: {' and '.join(sorted(units))}")
    deployments = (Deployment(target=name, search=search, rate=rate) for name, search in searches.items())
    return Sizing(deployments=tuple(deployments), rate=rate, own_findings=tuple(_unlike(searches)))


def _unlike(searches: Mapping[str, Capacity]) -> Iterator[Finding]:
    lasts = {name: search.trials[-1].result.settings for name, search in searches.items() if search.trials}
    traits = {
        ("workload_differs", "workloads"): [
            without_prompts(s.workload) | {"source": 0} for s in lasts.values()
        ],
        ("objectives_differ", "objectives"): [sorted(s.objectives) for s in lasts.values()],
        ("load_differs", "arrivals"): [s.load.get("arrivals") for s in lasts.values()],
    }
    for (code, what), values in traits.items():
        if others := [name for name, value in zip(lasts, values, strict=True) if value != values[0]]:
            message = f"{next(iter(lasts))} and {others[0]} had different {what}."
            yield Finding(code, message, f"Search them again with the same {what}.")


def _read(folder: Path) -> SavedSizing:
    if not (path := folder / SIZING_FILE).is_file():
        raise ConfigError(f"{folder} is not a sizing's folder: it has no {SIZING_FILE}")
    try:
        return msgspec.convert(read_stored(path, _FORMAT, _VERSION), SavedSizing)
    except msgspec.ValidationError as error:
        raise LLMPerfError(f"{path} is damaged: {error}") from None
