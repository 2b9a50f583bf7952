"""The shape of what ``to_dict`` gives. The parts inside come from their own classes."""

import json
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.record import RequestRecord, ServerSample, Settings
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._studies.capacity_file import By, StoppedBy, Verdict


class _Run(Struct, kw_only=True):
    settings: Settings
    summary: Summary
    findings: list[Finding]
    by_stage: dict[str, Summary] | UnsetType = UNSET
    by_label: dict[str, Summary] | UnsetType = UNSET
    by_turn: dict[str, Summary] | UnsetType = UNSET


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
    """One with no result has an error, and no settings, summary or findings."""

    index: int
    target: str
    prompt_tokens: int
    output_tokens: int
    concurrency: int | None
    rate: float | None
    repeat: int
    error: str | None


class Sweep(Struct, tag_field="kind", tag="sweep"):
    plan: dict[str, Any]
    seed: int | None
    cells: list[Cell]


class Trial(_Run):
    level: float
    verdict: Verdict
    reason: str


class Capacity(Struct, tag_field="kind", tag="capacity"):
    by: By
    capacity: float | None
    bracket: tuple[float | None, float | None]
    stopped_by: StoppedBy
    trials: list[Trial]


def json_schema() -> dict[str, Any]:
    """The JSON Schema of every ``to_dict()``. Later releases may add keys."""
    schema = msgspec.json.schema(Result | Comparison | Sweep | Capacity)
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
    """The text of docs/schema.json: compact, with a line for each definition."""
    text = json.dumps(schema := json_schema(), separators=(",", ":"))
    for name in schema["$defs"]:
        text = text.replace(f'"{name}":{{', f'\n"{name}":{{')
    return text
