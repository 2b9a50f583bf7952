"""The limits that a server states at /info."""

from operator import index
from typing import Any, Self

from attrs import frozen

import llmperf_sdk as lp

_LEG_TOKENS = 1024


@frozen(kw_only=True)
class Limits:
    input_tokens: int
    total_tokens: int
    stop_sequences: int
    best_of: int

    @classmethod
    def from_info(cls, info: Any) -> Self:
        return cls(
            input_tokens=index(info.get("max_input_tokens") or info["max_input_length"]),
            total_tokens=index(info["max_total_tokens"]),
            stop_sequences=index(info["max_stop_sequences"]),
            best_of=index(info["max_best_of"]),
        )

    def check(self, request: lp.Request, best_of: int) -> None:
        prompt = request.prompt_tokens or 1  # the least that a prompt of unknown length can be
        output = request.output_tokens or 1
        if (
            output > _LEG_TOKENS
        ):  # each leg asks for a whole one again, and one that does not fit ends the reply
            output = -(-output // _LEG_TOKENS) * _LEG_TOKENS
        for name, needed, limit in (
            ("max_input_tokens", prompt, self.input_tokens),
            ("max_total_tokens", prompt + output, self.total_tokens),
            ("max_stop_sequences", len(request.stop), self.stop_sequences),
            ("max_best_of", best_of, self.best_of),
        ):
            if needed > limit:
                raise lp.ConfigError(f"the server's {name} is {limit}, and a request needs {needed}")
