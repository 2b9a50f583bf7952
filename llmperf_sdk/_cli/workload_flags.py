"""The flags that choose a tokenizer and a workload."""

from pathlib import Path
from typing import Annotated, Any

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel, plugin_options
from llmperf_sdk._cli.toml_file import read_toml
from llmperf_sdk._errors import ConfigError, build, check_amount
from llmperf_sdk._plan.lengths import parse_lengths
from llmperf_sdk._plan.mix import Mix
from llmperf_sdk._plan.recorded import Dataset, Trace
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._protocols import Tokenizer, Workload
from llmperf_sdk._registry import get_tokenizer, get_workload

flag = panel("Workload")
_LENGTHS = "512, a list (128,512), uniform:MIN,MAX, normal:MEAN,DEVIATION or lognormal:MEDIAN,SIGMA"
_NO_TOKENIZER = "name the model's tokenizer with --tokenizer: a hub id, a folder or tiktoken:NAME"
_SOURCES = ("dataset", "trace", "workload")


@frozen(repr=False)
class TokenizerFlags:
    tokenizer: Annotated[str | None, flag("A hub id, a folder, or such as tiktoken:o200k_base.")] = None
    tokenizer_revision: Annotated[str | None, flag("A branch, tag or commit on the hub.")] = None
    trust_remote_code: Annotated[bool, flag("Run the tokenizer's own code.", "--trust-remote-code")] = False
    tokenizer_option: Annotated[list[str] | None, flag("Any other option, as NAME=VALUE. Repeatable.")] = None

    def build(self) -> Tokenizer | None:
        if self.tokenizer is None:
            return None
        options = given(revision=self.tokenizer_revision, trust_remote_code=self.trust_remote_code or None)
        options |= plugin_options("--tokenizer-option", self.tokenizer_option)
        return get_tokenizer(self.tokenizer, **options)

    def required(self) -> Tokenizer:
        if (tokenizer := self.build()) is None:
            raise ConfigError(_NO_TOKENIZER)
        return tokenizer


@frozen
class WorkloadFlags:
    prompt_tokens: Annotated[str | None, flag(f"{_LENGTHS}.", show_default="512")] = None
    output_tokens: Annotated[str | None, flag("The same, for the reply.", show_default="64")] = None
    count: Annotated[str | None, flag("What the length includes: model, text or server.")] = None
    seed: Annotated[int | None, flag("Repeat an earlier run's prompts and arrival times.")] = None
    text: Annotated[list[str] | None, flag("prose, random, or a text file to slice. Repeatable.")] = None
    system: Annotated[str | None, flag("A system prompt.")] = None
    prefix_tokens: Annotated[int | None, flag("Start each prompt with a shared text this long.")] = None
    prefixes: Annotated[int | None, flag("How many different shared texts.")] = None
    token_ids: Annotated[bool, flag("Send ids in place of text.", "--token-ids")] = False
    turns: Annotated[int | None, flag("Requests in each conversation.")] = None
    turn_tokens: Annotated[str | None, flag("The length of each later message.")] = None
    think_time: Annotated[float | None, flag("Seconds between turns.")] = None
    dataset: Annotated[Path | None, flag("Send the prompts in this file.")] = None
    column: Annotated[str | None, flag("The dataset's prompt column.")] = None
    multi_turn: Annotated[bool, flag("Send all of the dataset's user turns.", "--multi-turn")] = False
    trace: Annotated[Path | None, flag("Replay a Mooncake, Azure or BurstGPT trace.")] = None
    mix: Annotated[
        Path | None, flag("A TOML file: a table of these options and a weight for each label.")
    ] = None
    workload: Annotated[str | None, flag("A plugin's workload.")] = None
    workload_option: Annotated[list[str] | None, flag("Any other option, as NAME=VALUE. Repeatable.")] = None

    def build(self, tokenizer: TokenizerFlags) -> Workload:
        names = "prompt_tokens output_tokens count system prefix_tokens prefixes turns turn_tokens think_time"
        options = given(
            tokenizer=tokenizer.build(),
            text=self.text[0] if self.text and len(self.text) == 1 else self.text or None,
            token_ids=self.token_ids or None,
            multi_turn=self.multi_turn or None,
            **{name: getattr(self, name) for name in (*names.split(), "column", *_SOURCES)},
        ) | plugin_options("--workload-option", self.workload_option)
        return _mix(self.mix, options, self.seed) if self.mix else _single(options | given(seed=self.seed))


def _single(options: dict[str, Any]) -> Workload:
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
    if "workload" in sources:
        return get_workload(sources["workload"], **options)
    if "dataset" in sources:
        return build("dataset", Dataset, sources["dataset"], **options)
    if "tokenizer" not in options:
        raise ConfigError(_NO_TOKENIZER)
    if "trace" in sources:
        return build("trace", Trace, sources["trace"], **options)
    return build("workload", Synthetic, **{"prompt_tokens": 512, "output_tokens": 64} | options)


def _mix(path: Path, defaults: dict[str, Any], seed: int | None) -> Mix:
    parts, weights = {}, {}
    for label, table in read_toml(path).items():
        if not isinstance(table, dict):
            raise ConfigError(f"{path}: {label} must stand in a table, such as [chat]")
        options = {name.replace("-", "_"): value for name, value in table.items()}
        try:
            if len(options) < len(table):
                raise ConfigError("an option comes twice, once with - and once with _")
            weights[label] = options.pop("weight", 1)
            check_amount("weight", weights[label])
            parts[label] = _single(defaults | options)
        except ConfigError as error:
            raise ConfigError(f"{path}, [{label}]: {error}") from None
    if not parts:
        raise ConfigError(f"{path} is empty; write a table for each part, such as [chat]")
    return Mix(parts, weights=weights, seed=seed)
