"""A backend for llama.cpp's native /completion route, a tokenizer and a workload."""

import json
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import llmperf_sdk as lp
from llmperf_sdk.http import HTTPBackend


class NativeLlama(HTTPBackend):
    name = "native-llama"
    supports = frozenset({"temperature", "stop"})  # anything else is refused before any traffic

    def path(self) -> str:
        return "/completion"

    def body(self, request: lp.Request) -> dict[str, Any]:
        asked = {"prompt": request.prompt, "n_predict": request.output_tokens, "ignore_eos": True}
        return asked | {"stream": self.stream, "temperature": request.temperature, "stop": request.stop}

    def read_event(self, data: bytes, reply: lp.Reply) -> None:
        event = json.loads(data)  # a ValueError marks the event as malformed
        if "error" in event:
            return reply.fail(self.error_message(event))
        if event["content"]:
            reply.text(event["content"])
        if event["stop"]:
            reason = "length" if event["stop_type"] == "limit" else "stop"
            reply.finish(
                reason, prompt_tokens=event["tokens_evaluated"], output_tokens=event["tokens_predicted"]
            )


class Bytes:
    name = "bytes"

    def encode(self, text: str) -> Sequence[int]:
        return list(text.encode())

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(ids).decode(errors="replace")


class Sums:
    def requests(self, context: lp.Context) -> Iterator[lp.Request]:
        random = Random(context.seed)
        while True:
            yield lp.Request(f"{random.randrange(10**6)} + {random.randrange(10**6)} =", output_tokens=8)


@lp.hookimpl
def llmperf_backends() -> dict[str, type]:
    return {"native-llama": NativeLlama}


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, type]:
    return {"bytes": Bytes}


@lp.hookimpl
def llmperf_workloads() -> dict[str, type]:
    return {"sums": Sums}
