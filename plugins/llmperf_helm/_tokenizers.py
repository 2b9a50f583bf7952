"""HELM's names for tokenizers, and which of them each of its models uses."""

import re
from typing import Any

import llmperf_sdk as lp
from llmperf_helm._names import flat

_PUBLIC = {
    "huggingface/gpt2": "openai-community/gpt2",
    "meta/opt": "facebook/opt-66b",
    "bigscience/bloom": "bigscience/bloom",
    "bigscience/t0pp": "bigscience/T0pp",
    "google/t5": "google-t5/t5-11b",
    "google/ul2": "google/ul2",
    "eleutherai/gptj": "EleutherAI/gpt-j-6B",
    "eleutherai/gptneox": "EleutherAI/gpt-neox-20b",
    "openai/cl100k_base": "tiktoken:cl100k_base",
}
_REMOTE = 'an object with name, encode and decode that asks {}\'s API, or "server:URL"'
_TO_SUPPLY = {
    "yandex/yalm": '"sentencepiece:PATH/voc_100b.sp", a file that comes with HELM',
    "tsinghua/glm": '"sentencepiece:PATH/ice_text.model", a file that icetk downloads to ~/.icetk_models',
    "ai21/j1": _REMOTE.format("AI21"),
    "cohere/cohere": _REMOTE.format("Cohere"),
}
_ALIASES = [*_PUBLIC, *_TO_SUPPLY]
# Run names flatten the slash, and those of 2022 have one half only.
_SPELLINGS = {
    **{spelling: alias for alias in _ALIASES for spelling in (flat(alias), alias.partition("/")[2])},
    "ai21": "ai21/j1",
    "google_t5-11b": "google/t5",
    "tsinghuakeg_ice": "tsinghua/glm",
}
_MODELS = {
    r"openai_(ada|babbage|curie|davinci|gpt2|(text|code)-[a-z]+-00[123])": "huggingface/gpt2",
    r"huggingface_gpt2|microsoft_TNLGv2_.*|anthropic_stanford-online-.*": "huggingface/gpt2",
    r"\w+_gpt-?j[-_]6b": "eleutherai/gptj",
    r"\w+_gpt-neox?-20b": "eleutherai/gptneox",
    r"(together|meta)_opt-.*": "meta/opt",
    r"(together|bigscience)_bloom": "bigscience/bloom",
    r"(together|bigscience)_t0pp": "bigscience/t0pp",
    r"(together|google)_(t5-11b|flan-t5-xxl)": "google/t5",
    r"(together|google)_ul2": "google/ul2",
    r"(together|yandex)_yalm": "yandex/yalm",
    r"(together|tsinghua)_glm": "tsinghua/glm",
    r"ai21_j1-.*": "ai21/j1",
    r"cohere_(small|medium|large|xlarge)-.*": "cohere/cohere",
}


def load_alias(alias: str, **options: Any) -> lp.Tokenizer:
    """Load a tokenizer by HELM's name for it, such as "huggingface/gpt2"."""
    full_name = _SPELLINGS.get(flat(alias).lower())
    if full_name is None:
        raise lp.ConfigError(f"unknown HELM tokenizer {alias!r}; choose from: {', '.join(_ALIASES)}")
    if full_name in _TO_SUPPLY:
        raise lp.ConfigError(
            f"the vocabulary of {full_name} cannot be downloaded; "
            f"give the model its own tokenizer: {_TO_SUPPLY[full_name]}"
        )
    return lp.get_tokenizer(_PUBLIC[full_name], **options)


def alias_of(tokenizer_name: str) -> str:
    """Return a loaded tokenizer's name as a run name spells it."""
    alias = next((alias for alias, spec in _PUBLIC.items() if spec == tokenizer_name), tokenizer_name)
    return flat(alias).replace(",", "_")


def default_for(model: str) -> str | None:
    """Return the alias of the tokenizer that HELM uses for a model, or None if it is unknown."""
    return next((alias for pattern, alias in _MODELS.items() if re.fullmatch(pattern, flat(model))), None)
