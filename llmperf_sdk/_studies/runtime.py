"""A model of how long one request takes, by its prompt and output lengths."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from statistics import linear_regression
from typing import Literal

from attrs import field, frozen

from llmperf_sdk._errors import check_count
from llmperf_sdk._results.table import aligned, milliseconds


@frozen(kw_only=True)
class RuntimeModel:
    """Times are seconds. A request takes its prompt's cost, plus a cost for each token after the first."""

    method: Literal["interpolated", "helm"]
    prompt_costs: dict[int, float] = field(hash=False)
    """To the first token, for each measured prompt length."""
    per_output_token: float
    per_context_token: float = 0.0
    """What each token of context adds to the cost of an output token."""
    overhead: float | None = None
    """Split off from the prompt costs by HELM's denoising."""
    held_out_error: float | None = None
    """The mean relative error on prompt lengths that were left out of the fit, one at a time."""
    error_band: tuple[float, float] | None = None
    """What 95% of those held-out requests took, as a multiple of the prediction."""
    contention: float | None = None
    """The mean time over the fastest, among requests of one size. 1 means an undisturbed server."""
    longest_output: int | None = None

    def predict(self, prompt_tokens: int, output_tokens: int) -> float:
        check_count("prompt_tokens", prompt_tokens, 0)
        check_count("output_tokens", output_tokens, 0)
        steps = max(output_tokens - 1, 0)
        step = self.per_output_token + self.per_context_token * (prompt_tokens + output_tokens / 2)
        return self._prompt_cost(prompt_tokens) + steps * step + (self.overhead or 0.0)

    def interval(self, prompt_tokens: int, output_tokens: int) -> tuple[float, float] | None:
        """Where 95% of such requests should fall. None outside the measured sizes, or with too few data."""
        measured = min(self.prompt_costs) <= prompt_tokens <= max(self.prompt_costs)
        if self.error_band is None or not measured or output_tokens > (self.longest_output or 0):
            return None
        seconds = self.predict(prompt_tokens, output_tokens)
        return seconds * self.error_band[0], seconds * self.error_band[1]

    @property
    def per_prompt_token(self) -> float | None:
        """The slope of a straight line through the prompt costs."""
        sizes = list(self.prompt_costs)
        return linear_regression(sizes, list(self.prompt_costs.values())).slope if len(sizes) > 1 else None

    def _prompt_cost(self, tokens: int) -> float:
        sizes, costs = sorted(self.prompt_costs), self.prompt_costs
        above = sizes[min(bisect_left(sizes, tokens), len(sizes) - 1)]
        if self.method == "helm":  # it scales the next size up, and does not interpolate
            return costs[above] * tokens / above
        if sizes[0] < tokens < above:
            below = sizes[sizes.index(above) - 1]
            return costs[below] + (costs[above] - costs[below]) * (tokens - below) / (above - below)
        return max(0.0, costs[above] + max(self.per_prompt_token or 0.0, 0.0) * (tokens - above))

    def __str__(self) -> str:
        rows = [[str(size), milliseconds(cost)] for size, cost in sorted(self.prompt_costs.items())]
        return "\n".join(chain(self._notes(), [""], aligned([["prompt tokens", "cost (ms)"], *rows])))

    def _notes(self) -> Iterator[str]:
        context = f", and {self.per_context_token * 1e6:.3g} ms more for each 1,000 of context"
        yield f"{self.method} fit: {milliseconds(self.per_output_token)} ms for each output token" + (
            context * bool(self.per_context_token)
        )
        if self.overhead is not None:
            yield f"overhead: {milliseconds(self.overhead)} ms"
        if self.held_out_error is not None:
            yield f"error on prompt lengths left out of the fit: {self.held_out_error:.1%}"
        if self.contention is not None:
            yield f"contention: requests took {self.contention:.2f} times the fastest of their size"
