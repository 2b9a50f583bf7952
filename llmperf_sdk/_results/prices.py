"""What a run costs, in whatever currency the prices are."""

import math
from collections.abc import Mapping

from llmperf_sdk._errors import ConfigError, check_amount, check_choice
from llmperf_sdk._results.columns import Columns, either

Prices = Mapping[str, float]
"""For a million tokens: "input", "output" and optionally "cached". Or else for the deployment: "hour"."""


def check_prices(prices: object) -> None:
    if not isinstance(prices, Mapping):
        raise ConfigError('prices are a mapping, like {"input": 0.5, "output": 1.5} or {"hour": 4}')
    for name, price in prices.items():
        check_choice("price", name, ("input", "output", "cached", "hour"))
        check_amount(f"the {name} price", price, zero=True)
    if prices and set(prices) != {"hour"} and set(prices) - {"cached"} != {"input", "output"}:
        raise ConfigError("give the prices of both input and output, or else the price of an hour alone")


def costs(
    prices: Prices, ok: Columns, per_second: float | None, tokens_per_second: float | None
) -> tuple[float | None, float | None]:
    """For one successful request, and for a million output tokens with their prompts' share."""
    if "hour" in prices:
        second = prices["hour"] / 3600
        return (
            second / per_second if per_second else None,
            second * 1e6 / tokens_per_second if tokens_per_second else None,
        )
    # A bill follows the server's counts, whatever the run was recounted with.
    prompt = float(either(ok.server_prompt_tokens, ok.prompt_tokens).sum())
    billed = float(either(ok.server_output_tokens, ok.output_tokens).sum())
    if not prices or not ok or math.isnan(prompt + billed):
        return None, None
    cached, output = float(either(ok.cached_tokens, 0).sum()), float(ok.output_tokens.sum())
    discount = prices["input"] - prices.get("cached", prices["input"])
    millionths = prompt * prices["input"] - cached * discount + billed * prices["output"]
    return millionths / 1e6 / len(ok), millionths / output if output > 0 else None
