"""Computes what a run costs, in whatever currency the prices are."""

import math
from collections.abc import Mapping

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice
from llmperf_sdk._core.results.columns import Columns, fill_nan

Prices = Mapping[str, float]
"""For a million tokens: "input", "output" and optionally "cached". Or else for the deployment: "hour"."""


def check_prices(prices: object) -> None:
    if not isinstance(prices, Mapping):
        raise ConfigError('prices are a mapping, like {"input": 0.5, "output": 1.5} or {"hour": 4}')
    for name, price in prices.items():
        check_choice("price", name, ("input", "output", "cached", "hour"))
        check_amount(f"the {name} price", price, zero=True)
    if prices and set(prices) != {"hour"} and set(prices) - {"cached"} != {"input", "output"}:
        raise ConfigError(
            "give the prices of both input and output, or else the price of an hour alone. For embeddings "
            "and reranking, the price of output is 0"
        )


def token_cost(prices: Prices, prompt: float, output: float, cached: float = 0) -> float:
    """Return the price of these tokens. ``cached`` is a part of ``prompt``."""
    of_input = prices.get("input", 0)
    of_prompt = (prompt - cached) * of_input + cached * prices.get("cached", of_input)
    return (of_prompt + output * prices.get("output", 0)) / 1e6


def costs(
    prices: Prices, ok: Columns, per_second: float | None, tokens_per_second: float | None
) -> tuple[float | None, float | None]:
    """Return the cost of one successful request, and of a million output tokens with their prompts."""
    if "hour" in prices:
        second = prices["hour"] / 3600
        return (
            second / per_second if per_second else None,
            second * 1e6 / tokens_per_second if tokens_per_second else None,
        )
    # A bill follows the server's counts, whatever the run was recounted with.
    prompts = fill_nan(ok.server_prompt_tokens, ok.prompt_tokens)
    prompt, billed = float(prompts.sum()), float(fill_nan(ok.server_output_tokens, ok.output_tokens).sum())
    if not prices or not ok or math.isnan(prompt + billed):
        return None, None
    cached = float(fill_nan(ok.cached_tokens, 0).clip(max=prompts).sum())
    output = float(ok.output_tokens.sum())
    total = token_cost(prices, prompt, billed, cached)
    return total / len(ok), total * 1e6 / output if output > 0 else None
