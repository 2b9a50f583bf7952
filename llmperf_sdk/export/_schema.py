"""Describes what ``to_dict`` returns, as a JSON Schema. Nested parts come from their own classes."""

import json
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.record import Note, RequestRecord, ServerSample, Settings
from llmperf_sdk._history.changes import Change
from llmperf_sdk._model.causes import Cause
from llmperf_sdk._model.costs import Limits, StepCosts
from llmperf_sdk._model.traits import Caching, Reach
from llmperf_sdk._studies.trials import By, StoppedBy
from llmperf_sdk._studies.verdict import TrialVerdict


class _Run(Struct, kw_only=True):
    settings: Settings
    summary: Summary
    findings: list[Finding]
    by_stage: dict[str, Summary] | UnsetType = UNSET
    by_label: dict[str, Summary] | UnsetType = UNSET
    by_model: dict[str, Summary] | UnsetType = UNSET
    by_url: dict[str, Summary] | UnsetType = UNSET
    by_turn: dict[str, Summary] | UnsetType = UNSET
    by_is_first_turn: dict[str, Summary] | UnsetType = UNSET
    by_is_subagent: dict[str, Summary] | UnsetType = UNSET


class Result(_Run, tag_field="kind", tag="result"):
    records: list[RequestRecord] | UnsetType = UNSET
    warmup_records: list[RequestRecord] | UnsetType = UNSET
    server_metrics: list[ServerSample] | UnsetType = UNSET


class Pair(Struct):
    baseline: str
    candidate: str
    cell: str | None
    cautions: list[Finding]
    differences: dict[str, Difference]


class Comparison(Struct, tag_field="kind", tag="comparison"):
    margin: float
    confidence: float
    tokenizer: str | None
    pairs: list[Pair]
    gate: Gate | UnsetType = UNSET


class Cell(_Run):
    """One run of a sweep. A cell with no result has an error, and no settings, summary or findings."""

    index: int
    target: str
    prompt_tokens: int | None
    output_tokens: int | None
    concurrency: int | None
    rate: float | None
    repeat: int
    error: str | None
    workload: str | UnsetType | None = UNSET
    speed: float | UnsetType | None = UNSET


class Sweep(Struct, tag_field="kind", tag="sweep"):
    plan: dict[str, Any]
    seed: int | None
    cells: list[Cell]
    frontier: list[int] | UnsetType = UNSET
    findings: list[Finding] | UnsetType = UNSET


class Trial(_Run):
    level: float
    verdict: TrialVerdict
    reason: str


class Capacity(Struct, tag_field="kind", tag="capacity"):
    by: By
    capacity: float | None
    bracket: tuple[float | None, float | None]
    stopped_by: StoppedBy
    trials: list[Trial]
    interval: tuple[float | None, float | None] | UnsetType = UNSET
    unit: str | UnsetType = UNSET
    findings: list[Finding] | UnsetType = UNSET


class Deployment(Struct):
    target: str
    capacity: float | None
    interval: tuple[float | None, float | None]
    replicas: int | None
    replicas_interval: tuple[int, int] | None
    headroom: float | None
    gpus: float | None
    cost_per_hour: float | None
    search: Capacity


class Sizing(Struct, tag_field="kind", tag="sizing"):
    rate: float | None
    unit: str
    best: str | None
    targets: list[Deployment]
    findings: list[Finding]


class Repeats(Struct, tag_field="kind", tag="repeats"):
    runs: list[Result]


class PastRun(_Run):
    index: int
    file: str | None
    tags: dict[str, Note]


class LeftOut(Struct):
    metric: str
    index: int
    reason: str


class History(Struct, tag_field="kind", tag="history"):
    answer: str
    runs: list[PastRun]
    values: dict[str, list[float | None]]
    changes: list[Change]
    left_out: list[LeftOut]
    findings: list[Finding]
    gate: Gate | UnsetType = UNSET


class Explanation(Struct, tag_field="kind", tag="explanation"):
    shares: dict[str, float]
    slowest: dict[str, float]
    cause: Cause
    answer: str
    advice: str
    findings: list[Finding]


class Model(Struct, tag_field="kind", tag="model"):
    costs: StepCosts | None
    limits: Limits
    caching: Caching
    reach: Reach
    errors: dict[str, float]
    refusal: Finding | None
    findings: list[Finding]
    form: str
    backend: dict[str, Any]
    started: str | None


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema that every ``to_dict()`` fits. Later releases may add keys."""
    schema = msgspec.json.schema(
        Result | Comparison | Sweep | Capacity | Sizing | Repeats | History | Explanation | Model
    )
    cell = schema["$defs"]["Cell"]
    cell["required"] = [name for name in cell["required"] if name not in _Run.__struct_fields__]
    for definition in schema["$defs"].values():
        for field in definition["properties"].values():
            field.pop("default", None)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "llmperf_sdk",
        "description": "Times are seconds, and what is unknown is null.",
        "anyOf": schema["anyOf"],
        "$defs": schema["$defs"],
    }


def published() -> str:
    """Return the text of docs/schema.json: compact, with a line for each definition."""
    text = json.dumps(schema := json_schema(), separators=(",", ":"))
    for name in schema["$defs"]:
        text = text.replace(f'"{name}":{{', f'\n"{name}":{{')
    return text
