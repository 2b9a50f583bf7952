"""What a probe learns of a server, and what a model's file holds."""

from typing import Any

from attrs import Factory, frozen

from llmperf_sdk._core.protocols import Finding, Form
from llmperf_sdk._model.costs import Limits, StepCosts


@frozen(kw_only=True)
class Caching:
    has_prefix_cache: bool = False
    keeps_replies: bool = False
    """A conversation's next turn finds the last reply in the cache too."""
    template_tokens: int = 0
    """The tokens that every prompt finds there."""


@frozen(kw_only=True)
class Reach:
    """The most that a run asked of a server."""

    prompt_tokens: int = 0
    streams: int = 0
    kv_tokens: int = 0


@frozen(kw_only=True)
class Traits:
    costs: StepCosts | None = None
    limits: Limits = Factory(Limits)
    caching: Caching = Factory(Caching)
    reach: Reach = Factory(Reach)
    errors: dict[str, float] = Factory(dict)
    """By how much predictions were off on a load that was not fitted, such as 0.02 for "ttft.p50"."""
    refusal: Finding | None = None
    """Why the server does not suit the model."""
    findings: tuple[Finding, ...] = ()
    form: Form = "text"
    backend: dict[str, Any] = Factory(dict)
    """As a result's settings describe it, without prompts."""
    started: str | None = None
