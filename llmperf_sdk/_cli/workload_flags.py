"""The flags that choose a tokenizer and a workload."""

from typing import Annotated

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel, plugin_options
from llmperf_sdk._errors import ConfigError, build
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._protocols import Tokenizer, Workload
from llmperf_sdk._registry import get_tokenizer, get_workload

flag = panel("Workload")


@frozen
class WorkloadFlags:
    tokenizer: Annotated[str | None, flag("A hub id, a folder, or such as tiktoken:o200k_base.")] = None
    tokenizer_revision: Annotated[str | None, flag("A branch, tag or commit on the hub.")] = None
    trust_remote_code: Annotated[bool, flag("Run the tokenizer's own code.", "--trust-remote-code")] = False
    tokenizer_option: Annotated[list[str] | None, flag("Any other option, as NAME=VALUE. Repeatable.")] = None
    prompt_tokens: Annotated[int | None, flag("The exact prompt length.", show_default="512")] = None
    output_tokens: Annotated[int | None, flag("The output length.", show_default="64")] = None
    count: Annotated[str | None, flag("What the length includes: model, text or server.")] = None
    seed: Annotated[int | None, flag("Repeat an earlier run's prompts and arrival times.")] = None
    workload: Annotated[str | None, flag("A plugin's workload, in place of generated prompts.")] = None
    workload_option: Annotated[list[str] | None, flag("Any other option, as NAME=VALUE. Repeatable.")] = None

    def build(self) -> Workload:
        options = given(
            tokenizer=self._load_tokenizer(),
            prompt_tokens=self.prompt_tokens,
            output_tokens=self.output_tokens,
            count=self.count,
            seed=self.seed,
        ) | plugin_options("--workload-option", self.workload_option)
        if self.workload:
            return get_workload(self.workload, **options)
        if self.tokenizer is None:
            raise ConfigError(
                "name the model's tokenizer with --tokenizer: a hub id, a folder or tiktoken:NAME"
            )
        return build("workload", Synthetic, **{"prompt_tokens": 512, "output_tokens": 64} | options)

    def _load_tokenizer(self) -> Tokenizer | None:
        if self.tokenizer is None:
            return None
        options = given(revision=self.tokenizer_revision, trust_remote_code=self.trust_remote_code or None)
        options |= plugin_options("--tokenizer-option", self.tokenizer_option)
        return get_tokenizer(self.tokenizer, **options)
