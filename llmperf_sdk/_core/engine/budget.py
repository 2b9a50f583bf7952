"""Keeps a run within ``max_cost``: a request leaves only if the most that it can cost still fits."""

import math

from llmperf_sdk._core.engine.feeder import PreparedRequest
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.request import Request, count_images
from llmperf_sdk._core.results.prices import token_cost

# What a server may add to a prompt, until its counts have shown that.
_TEMPLATE_TOKENS, _IMAGE_TOKENS = 64, 4096
_ROUNDING = 1 + 1e-9


def limit_reached(max_cost: float) -> Finding:
    return Finding(
        "max_cost_reached",
        f"Sending stopped, since more could have cost over max_cost ({max_cost:g}).",
        "Raise max_cost to measure more. A study with an output folder then resumes.",
    )


class Budget:
    def __init__(self, plan: RunPlan, *, generates: bool) -> None:
        self._prices = prices = plan.options["prices"] or {}
        self._generates, self._has_other_limit = generates, plan.bounded
        max_cost = plan.options["max_cost"] or 0.0
        self._limit = max_cost / plan.share.step
        self.seconds = max_cost / prices["hour"] * 3600 if prices.get("hour") else math.inf
        """How long the run may last, at a price by the hour."""
        self.spent = 0.0
        """What tokens have cost so far. A request in flight counts as the most that it can cost."""
        self.is_used_up = False
        self._reserved: dict[int, float] = {}
        self._added_to_prompt: dict[int, int] = {}  # by the number of images
        self._added_to_output = 0
        self._longest_seconds = 0.0

    def reserve(self, number: int, prepared: PreparedRequest, elapsed: float = 0.0) -> bool:
        """Set aside the most that a request can cost, or return False if that is more than is left."""
        most = token_cost(
            self._prices, self._most_prompt_tokens(prepared), self._most_output(prepared.request)
        )
        if self.spent + most > self._limit * _ROUNDING or elapsed + self._longest_seconds > self.seconds:
            self.is_used_up = True
        if not self.is_used_up:
            self._reserved[number] = most
            self.spent += most
        return not self.is_used_up

    def settle(self, number: int, prepared: PreparedRequest, log: ReplyLog) -> None:
        """Replace what was set aside by what the server counted. Without its counts, the most stands."""
        request, usage = prepared.request, log.usage
        self._longest_seconds = max(self._longest_seconds, (log.ended or log.began) - log.began)
        prompt, output = usage.get("prompt_tokens"), usage.get("output_tokens") if log.finished else None
        if prompt and request.prompt_tokens is not None:
            images = count_images(request)
            added = max(prompt - request.prompt_tokens, self._added_to_prompt.get(images, 0))
            self._added_to_prompt[images] = added
        if output and request.output_tokens:  # some services count reasoning beside the limit
            self._added_to_output = max(self._added_to_output, output - request.output_tokens)
        was_refused = log.failure is not None and (log.sent is None or log.failure[0] == "http")
        prompt = prompt or self._most_prompt_tokens(prepared)
        cost = token_cost(
            self._prices,
            prompt,
            output or self._most_output(request),
            min(usage.get("cached_tokens", 0), prompt),
        )
        # Refusals are free, but a run that only its cost limits must still end.
        self.spent += (0.0 if was_refused and self._has_other_limit else cost) - self._reserved.pop(number)

    def _most_prompt_tokens(self, prepared: PreparedRequest) -> int:
        request = prepared.request
        if request.prompt_tokens is None:  # no token is shorter than a byte
            encoded = prepared.prepared if isinstance(prepared.prepared, bytes) else b""
            return max(prepared.size, len(encoded)) + _TEMPLATE_TOKENS
        images = count_images(request)
        assumed = _TEMPLATE_TOKENS + images * _IMAGE_TOKENS
        return request.prompt_tokens + self._added_to_prompt.get(images, assumed)

    def _most_output(self, request: Request) -> int:
        return (request.output_tokens or 0) + self._added_to_output if self._generates else 0
