"""HELM's parameter files, such as inference_idealized_runtimes.json."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Any

import msgspec

import llmperf_sdk as lp
from llmperf_helm._json import read_json
from llmperf_sdk.export import atomic_write

# The fit can leave the overhead below zero. The bounds keep out NaN and Infinity.
_Overhead = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, lt=1e9)]
_Size = Annotated[str, msgspec.Meta(pattern=r"^[1-9][0-9]{0,8}\Z")]


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    runtime_per_output_token: _Seconds
    runtime_for_prompt_tokens: Annotated[dict[_Size, _Seconds], msgspec.Meta(min_length=1)]
    overhead: _Overhead | None = None


def read_parameters(path: str | PathLike[str]) -> dict[str, lp.RuntimeModel]:
    """Return the runtime models in a parameter file, by name. Their ``predict`` gives HELM's estimate."""
    models = {}
    for name, plain in read_json(path, dict[str, Any]).items():
        entry = _checked(f"{path}: {name}", plain)
        models[name] = lp.RuntimeModel(
            method="helm",
            prompt_costs=dict(sorted((int(k), v) for k, v in entry.runtime_for_prompt_tokens.items())),
            per_output_token=entry.runtime_per_output_token,
            overhead=entry.overhead,
        )
    if not models:
        raise lp.ConfigError(f"{path} holds no model")
    return models


def write_parameters(
    path: str | PathLike[str], models: Mapping[str, lp.RuntimeModel], *, overwrite: bool = False
) -> None:
    """Write a parameter file of models that were fitted with ``method="helm"``, or read from such a file."""
    if not isinstance(models, Mapping) or not models:
        raise lp.ConfigError('models must map names to RuntimeModels, like {"org/model": model}')
    entries = {}
    for name, model in models.items():
        if not isinstance(model, lp.RuntimeModel) or model.method != "helm" or model.per_context_token:
            raise lp.ConfigError(f'{name}: HELM would misread any model but one fitted with method="helm"')
        plain = {
            "runtime_per_output_token": model.per_output_token,
            "runtime_for_prompt_tokens": {str(k): v for k, v in sorted(model.prompt_costs.items())},
            "overhead": model.overhead,
        }
        entries[str(name)] = msgspec.to_builtins(_checked(name, plain))
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(json.dumps(entries, indent=2).encode() + b"\n")


def _checked(where: str, plain: object) -> _Entry:
    try:
        return msgspec.convert(plain, _Entry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise lp.ConfigError(f"{where} does not fit HELM's parameter format: {error}") from None
