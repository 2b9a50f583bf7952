"""The scenario's grid and defaults, and how a description expands to runs."""

from collections.abc import Iterable, Mapping
from itertools import product
from types import MappingProxyType
from typing import Any

import llmperf_sdk as lp
from llmperf_helm._names import RunName, compose, parse
from llmperf_helm._tokenizers import default_for

PRESET: Mapping[str, Any] = MappingProxyType(
    {
        "prompt_tokens": (1, 256, 512, 1024, 1536),
        "output_tokens": (1, 2, 4, 8, 16, 32, 64),
        "requests": 10,
        "temperature": 0,
        "count": "text",
    }
)
"""The scenario as options of a sweep: ``lp.sweep(targets, **PRESET)``."""

_GROUPS = ("all", "text", "code", "text_code", "full_functionality_text", "limited_functionality_text")
_WITHOUT_NEWLINES = ("bigscience/t0pp", "google/t5", "google/ul2", "tsinghua/glm")


def expand(description: str, *, models: Iterable[str] = ()) -> list[RunName]:
    """Return the run names that a description expands to, in HELM's order.

    A group of HELM's registry, such as ``model=text``, stands for all of ``models``. ``tokenizer=default``
    stays as it is for a model that HELM's table lacks.
    """
    keys = parse(description)
    keys.setdefault("model", keys.get("model_deployment", "all"))
    axes = {key: [value] for key, value in keys.items()}
    if keys["model"] in _GROUPS:
        axes["model"] = [models] if isinstance(models, str) else list(models)
        if not axes["model"]:
            raise lp.ConfigError(f"model={keys['model']} is a group; name the models that it stands for")
    for axis in ("prompt_tokens", "output_tokens"):
        if keys.get(f"num_{axis}") == "default_sweep":
            axes[f"num_{axis}"] = list(map(str, PRESET[axis]))
    return [_with_model_defaults(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _with_model_defaults(keys: dict[str, str]) -> RunName:
    """Return the run name, with the tokenizer, stop and prefix that HELM gives its model."""
    tokenizer = default_for(keys["model"])
    if keys.get("tokenizer") == "default" and tokenizer:
        keys["tokenizer"] = tokenizer
    if tokenizer in _WITHOUT_NEWLINES:
        keys.setdefault("stop", "hash")
    if tokenizer == "google/ul2":
        keys.setdefault("global_prefix", "nlg")
    return compose(keys)
