"""Keeps a study within ``max_cost``, by giving each of its runs only what the earlier ones left."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from llmperf_sdk._core.engine.budget import limit_reached
from llmperf_sdk._core.errors import LLMPerfError
from llmperf_sdk._core.results.columns import fill_nan
from llmperf_sdk._core.results.prices import token_cost
from llmperf_sdk._result import Result, data_of


class CostLimitReached(LLMPerfError):
    """Ends a study whose next run has no money, or whose last was cut short for that."""

    def __init__(self, max_cost: float) -> None:
        self.finding = limit_reached(max_cost)
        super().__init__(f"{self.finding.message} {self.finding.remedy}")


class Spending:
    def __init__(self) -> None:
        self._spent = 0.0

    def add(self, result: Result) -> None:
        """Count a run, also one that an earlier call left in the study's folder."""
        data, prices = data_of(result), result.settings.prices
        parts = (data.records.columns, data.warmup_records.columns) if prices else ()
        if "hour" in prices:
            self._spent += prices["hour"] / 3600 * max(np.nanmax(part.ended_at, initial=0) for part in parts)
        elif data.ending.spent is not None:
            self._spent += data.ending.spent
        else:
            for part in parts:
                prompt, output = (
                    fill_nan(tokens, 0).sum() for tokens in (part.prompt_tokens, part.output_tokens)
                )
                self._spent += token_cost(prices, prompt, output)

    def within_limit(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return a run's options, with what is left as its ``max_cost``."""
        if (max_cost := options.get("max_cost")) is None:
            return dict(options)
        if self._spent >= max_cost:
            raise CostLimitReached(max_cost)
        return {**options, "max_cost": float(max_cost - self._spent)}


def ran_out_of_money(result: Result) -> bool:
    return any(finding.code == "max_cost_reached" for finding in data_of(result).ending.findings)
