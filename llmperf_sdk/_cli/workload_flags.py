"""The flags that choose a tokenizer and a workload."""

import re
from pathlib import Path
from typing import Annotated, Any

from attrs import frozen

from llmperf_sdk._cli.flags import given, pairs, panel, plugin_options
from llmperf_sdk._cli.trace_flags import TraceFlags
from llmperf_sdk._core.errors import ConfigError, build, check_amount
from llmperf_sdk._core.protocols import Tokenizer, Workload
from llmperf_sdk._parsing.toml_file import read_toml
from llmperf_sdk._plan_paths import resolve_paths
from llmperf_sdk._prompts.lengths import parse_lengths
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._registry import get_tokenizer, get_workload
from llmperf_sdk._workloads.amend import amend
from llmperf_sdk._workloads.mix import Mix

flag = panel("Workload")
_LENGTHS = "512, a list (128,512), uniform:MIN,MAX, normal:MEAN,DEVIATION or lognormal:MEDIAN,SIGMA"
NO_TOKENIZER = "name the model's tokenizer with --tokenizer: a hub id, a folder or tiktoken:NAME"
_SOURCES = ("dataset", "trace", "workload")
_MEDIA = ("images", "image_size", "batch_size", "query_tokens")
_FILE_OPTIONS = ("column", "encoding", "sheet")


@frozen(repr=False)
class TokenizerFlags:
    tokenizer: Annotated[
        str | None,
        flag(
            "The model's tokenizer: a Hugging Face Hub id, a folder, or a name such as tiktoken:o200k_base."
        ),
    ] = None
    tokenizer_revision: Annotated[str | None, flag("The tokenizer's branch, tag or commit on the Hub.")] = (
        None
    )
    trust_remote_code: Annotated[
        bool, flag("Allow the tokenizer to run its own code.", "--trust-remote-code")
    ] = False
    tokenizer_option: Annotated[
        list[str] | None, flag("Any other tokenizer option, as NAME=VALUE. Repeatable.")
    ] = None

    def options(self) -> dict[str, Any]:
        options = given(revision=self.tokenizer_revision, trust_remote_code=self.trust_remote_code or None)
        return options | plugin_options("--tokenizer-option", self.tokenizer_option)

    def build(self) -> Tokenizer | None:
        return None if self.tokenizer is None else get_tokenizer(self.tokenizer, **self.options())


class NeedsTokenizer(ConfigError):
    """The workload cannot be built without a tokenizer."""


@frozen
class WorkloadFlags(TraceFlags):
    prompt_tokens: Annotated[
        str | None, flag(f"The prompt length in tokens: {_LENGTHS}.", show_default="512")
    ] = None
    output_tokens: Annotated[
        str | None,
        flag(
            f"The output length in tokens: {_LENGTHS}. The default does not apply to a dataset or a trace.",
            show_default="64",
        ),
    ] = None
    count: Annotated[
        str | None,
        flag(
            "What a prompt's length includes: model (with the chat template), text (the bare text) or "
            "server (with whatever the server adds)."
        ),
    ] = None
    seed: Annotated[
        int | None, flag("The random seed. An earlier run's seed repeats its prompts and arrival times.")
    ] = None
    text: Annotated[
        list[str] | None,
        flag("What prompts are made of: prose, random, or a text file to take slices of. Repeatable."),
    ] = None
    system: Annotated[str | None, flag("A system prompt.")] = None
    prefix_tokens: Annotated[
        int | None,
        flag("Start each prompt with a shared prefix of this many tokens, to test prefix caching."),
    ] = None
    prefixes: Annotated[int | None, flag("How many different shared prefixes there are.")] = None
    token_ids: Annotated[bool, flag("Send prompts as token ids instead of text.", "--token-ids")] = False
    turns: Annotated[int | None, flag("Requests in each conversation.")] = None
    turn_tokens: Annotated[
        str | None, flag("The length in tokens of each later message in a conversation.")
    ] = None
    think_time: Annotated[
        float | None, flag("Seconds from a reply to the next turn of its conversation.")
    ] = None
    dataset: Annotated[Path | None, flag("Send the prompts in this file.")] = None
    column: Annotated[str | None, flag("The column of the dataset that holds the prompts.")] = None
    multi_turn: Annotated[bool, flag("Send all of the dataset's user turns.", "--multi-turn")] = False
    images: Annotated[int | None, flag("Generated images in each prompt, beside its text.")] = None
    image_size: Annotated[
        str | None, flag("The images' size in pixels, such as 512 or 1024x768.", show_default="512")
    ] = None
    batch_size: Annotated[int | None, flag("The texts to embed, or documents to rank, in each request.")] = (
        None
    )
    query_tokens: Annotated[int | None, flag("For reranking, the query's part of each length.")] = None
    model_mix: Annotated[
        list[str] | None,
        flag("A model or LoRA adapter to draw for a share of the requests, as NAME=WEIGHT. Repeatable."),
    ] = None
    encoding: Annotated[
        str | None,
        flag("The encoding of the dataset or trace, such as cp1252, if it is not UTF-8 or UTF-16."),
    ] = None
    sheet: Annotated[str | None, flag("The sheet to read, if the dataset or trace is a workbook.")] = None
    mix: Annotated[
        Path | None,
        flag(
            "Mix workloads, from a TOML file that has a table of workload options and a weight for "
            "each label."
        ),
    ] = None
    workload: Annotated[str | None, flag("The name of a workload in the plan, or from a plugin.")] = None
    workload_option: Annotated[
        list[str] | None, flag("Any other workload option, as NAME=VALUE. Repeatable.")
    ] = None

    def build(self, tokenizer: TokenizerFlags) -> Workload:
        return self.build_with(tokenizer.build())

    def build_with(self, tokenizer: Tokenizer | None) -> Workload:
        options = given(tokenizer=tokenizer) | self.options()
        return self.with_models(
            _mix(self.mix, options, self.seed) if self.mix else workload_from(options | given(seed=self.seed))
        )

    def with_models(self, workload: Workload) -> Workload:
        return amend(workload, model=model_weights(self.model_mix)) if self.model_mix else workload

    def options(self) -> dict[str, Any]:
        """Return the workload's options that were given, but for the seed."""
        names = "prompt_tokens output_tokens count system prefix_tokens prefixes turns turn_tokens think_time"
        texts = self.text or []
        options = given(
            text=texts[0] if len(texts) == 1 else self.text or None,
            token_ids=self.token_ids or None,
            multi_turn=self.multi_turn or None,
            **{name: getattr(self, name) for name in (*names.split(), *_MEDIA, *_FILE_OPTIONS, *_SOURCES)},
        )
        return options | self.trace_options() | plugin_options("--workload-option", self.workload_option)


def model_weights(items: list[str]) -> dict[str, float]:
    try:
        return {name: float(weight) for name, weight in pairs("--model-mix", items, "=").items()}
    except ValueError:
        raise ConfigError("--model-mix takes NAME=WEIGHT, such as adapter-a=3") from None


def workload_from(options: dict[str, Any]) -> Workload:
    sources = {name: options.pop(name) for name in _SOURCES if name in options}
    if len(sources) > 1:
        raise ConfigError(f"{' and '.join(f'--{name}' for name in sources)} exclude each other")
    for name in ("prompt_tokens", "output_tokens", "turn_tokens"):
        if isinstance(text := options.get(name), str):
            try:
                options[name] = parse_lengths(text)
            except ValueError as error:
                cause = error if isinstance(error, ConfigError) else f"write {_LENGTHS}"
                raise ConfigError(f"cannot read --{name.replace('_', '-')} {text}: {cause}") from None
    if isinstance(size := options.get("image_size"), str):
        if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})?", size):
            raise ConfigError(f"cannot read --image-size {size}; write 512 or 1024x768")
        options["image_size"] = tuple(map(int, size.split("x"))) if "x" in size else int(size)
    if "workload" in sources:
        return get_workload(sources["workload"], **options)
    if "dataset" in sources:
        from llmperf_sdk._datasets.dataset import Dataset

        return build("dataset", Dataset, sources["dataset"], **options)
    if "tokenizer" not in options:
        raise NeedsTokenizer(NO_TOKENIZER)
    if "trace" in sources:
        from llmperf_sdk._traces.trace import Trace

        return build("trace", Trace, sources["trace"], **options)
    return build("workload", Synthetic, **{"prompt_tokens": 512, "output_tokens": 64} | options)


def workload_of_table(
    table: dict[str, Any], defaults: dict[str, Any], path: Path, typed: dict[str, Any] | None = None
) -> Workload:
    """Return the workload that a table of a TOML file describes, by the names of the flags."""
    options = {name.replace("-", "_"): value for name, value in table.items()}
    if len(options) < len(table):
        raise ConfigError("an option comes twice, once with - and once with _")
    models = options.pop("model_mix", None)
    workload = workload_from(defaults | resolve_paths(options, path) | (typed or {}))
    return workload if models is None else amend(workload, model=models)


def _mix(path: Path, defaults: dict[str, Any], seed: int | None) -> Mix:
    parts, weights = {}, {}
    for label, table in read_toml(path).items():
        if not isinstance(table, dict):
            raise ConfigError(f"{path}: {label} must be inside a table, such as [chat]")
        try:
            weights[label] = table.pop("weight", 1)
            check_amount("weight", weights[label])
            parts[label] = workload_of_table(table, defaults, path)
        except ConfigError as error:
            kind = NeedsTokenizer if isinstance(error, NeedsTokenizer) else ConfigError
            raise kind(f"{path}, [{label}]: {error}") from None
    if not parts:
        raise ConfigError(f"{path} is empty; write a table for each part, such as [chat]")
    return Mix(parts, weights=weights, seed=seed)
