"""The limits that a server states at /info."""

from operator import index
from typing import Any, Self

from attrs import frozen

import llmperf_sdk as lp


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
        for name, needed, limit in (
            ("max_input_tokens", prompt, self.input_tokens),
            # TGI itself checks only the first 1024 output tokens, and cuts the reply short later.
            ("max_total_tokens", prompt + (request.output_tokens or 1), self.total_tokens),
            ("max_stop_sequences", len(request.stop), self.stop_sequences),
            ("max_best_of", best_of, self.best_of),
        ):
            if needed > limit:
                raise lp.ConfigError(f"the server's {name} is {limit}, and a request needs {needed}")
