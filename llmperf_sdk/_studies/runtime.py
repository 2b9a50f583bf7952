"""A model of how long one request takes, by its prompt and output lengths."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from statistics import linear_regression
from typing import Literal

from attrs import field, frozen

from llmperf_sdk._core.errors import check_count
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds


@frozen(kw_only=True, repr=False)
class RuntimeModel:
    """Predicts a request's latency: its prompt's cost, plus a cost for each output token after the first.

    All times are seconds. ``fit_runtime`` makes one.
    """

    method: Literal["interpolated", "helm"]
    """How it was fitted."""
    prompt_costs: dict[int, float] = field(hash=False)
    """Seconds to the first token, for each measured prompt length."""
    per_output_token: float
    """Seconds for each output token after the first."""
    per_context_token: float = 0.0
    """Seconds that each token of context adds to the cost of an output token."""
    overhead: float | None = None
    """Fixed seconds for each request, which HELM's denoising splits off from the prompt costs."""
    held_out_error: float | None = None
    """The mean relative error on prompt lengths that were left out of the fit, one at a time."""
    error_band: tuple[float, float] | None = None
    """The range of 95% of the held-out latencies, as multiples of the prediction."""
    contention: float | None = None
    """The mean latency divided by the fastest, among requests of one size. 1 means an undisturbed server."""
    longest_output: int | None = None
    """The longest output that was measured, in tokens."""
    findings: tuple[Finding, ...] = field(default=(), eq=False)
    """The findings of the cells that it was fitted to."""

    def predict(self, prompt_tokens: int, output_tokens: int) -> float:
        """Return the predicted latency of a request with these lengths, in seconds."""
        check_count("prompt_tokens", prompt_tokens, 0)
        check_count("output_tokens", output_tokens, 0)
        steps = max(output_tokens - 1, 0)
        step = self.per_output_token + self.per_context_token * (prompt_tokens + output_tokens / 2)
        return self._prompt_cost(prompt_tokens) + steps * step + (self.overhead or 0.0)

    def interval(self, prompt_tokens: int, output_tokens: int) -> tuple[float, float] | None:
        """Return the range, in seconds, in which 95% of such requests should fall.

        It is None outside the measured sizes, or with too few data.
        """
        measured = min(self.prompt_costs) <= prompt_tokens <= max(self.prompt_costs)
        if self.error_band is None or not measured or output_tokens > (self.longest_output or 0):
            return None
        seconds = self.predict(prompt_tokens, output_tokens)
        return seconds * self.error_band[0], seconds * self.error_band[1]

    @property
    def per_prompt_token(self) -> float | None:
        """Seconds for each prompt token: the slope of a straight line through the prompt costs."""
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
        return "\n".join(
            chain(self._notes(), [""], aligned(self._rows()), finding_lines(self._grave_findings()))
        )

    def __repr__(self) -> str:
        return f"<RuntimeModel of {len(self.prompt_costs)} prompt lengths: {next(self._notes())}>"

    def _repr_html_(self) -> str:
        fit, *notes = self._notes()
        return section(fit, notes, [self._rows()], (), self._grave_findings())

    _repr_pretty_ = pretty

    def _rows(self) -> list[list[str]]:
        rows = [[str(size), milliseconds(cost)] for size, cost in sorted(self.prompt_costs.items())]
        return [["prompt tokens", "cost (ms)"], *rows]

    def _grave_findings(self) -> list[Finding]:
        # A fit uses mean or fastest latencies, so what bears only on percentiles or rates does not matter.
        return [found for found in self.findings if found.code not in ("too_few_samples", "short_window")]

    def _notes(self) -> Iterator[str]:
        fit = f"{self.method} fit: {milliseconds(self.per_output_token)} ms for each output token"
        if self.per_context_token:
            fit += f", and {self.per_context_token * 1e6:.3g} ms more for each 1,000 of context"
        yield fit
        if self.overhead is not None:
            yield f"overhead: {milliseconds(self.overhead)} ms"
        if self.held_out_error is not None:
            yield f"error on prompt lengths left out of the fit: {self.held_out_error:.1%}"
        if self.contention is not None:
            yield f"contention: requests took {self.contention:.2f} times the fastest of their size"
