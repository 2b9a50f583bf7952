"""The generate and generate_stream routes."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import quote

import msgspec

import llmperf_sdk as lp
from llmperf_sdk.http import HTTPBackend
from llmperf_triton import _bodies

_BODIES = {"tensorrt-llm": _bodies.tensorrt_llm, "vllm": _bodies.vllm}
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _Event(msgspec.Struct, gc=False):
    text_output: str | None = None
    error: Any = None
    finish_reason: str | None = None
    num_input_tokens: _Count | None = None
    num_output_tokens: _Count | None = None
    arrival_time_ns: int = 0
    first_scheduled_time_ns: int = 0
    first_token_time_ns: int = 0
    last_token_time_ns: int = 0


_decode = msgspec.json.Decoder(_Event).decode


class _Counts:
    """Totals the ensemble's counts. If each is above the last, they are running totals already."""

    def __init__(self) -> None:
        self._sum = self._last = 0
        self._are_rising = True

    def add(self, count: int) -> int:
        self._are_rising &= count > self._last
        self._sum, self._last = self._sum + count, count
        return count if self._are_rising else self._sum


class TritonBackend(HTTPBackend):
    """Sends requests to Triton Inference Server. ``url`` is its root, ``model`` a name in its repository.

    Args:
        server: the engine behind that model: "tensorrt-llm" (its ensemble) or "vllm".
    """

    name = "triton"
    supports = frozenset(["temperature", "top_p", "top_k", "seed", "stop"])
    metric_names: ClassVar[Mapping[str, str]] = {"nv_inference_pending_request_count": "waiting"}

    def __init__(self, *, server: Literal["tensorrt-llm", "vllm"] | None = None, **options: Any) -> None:
        # No default: Triton silently ignores another engine's fields.
        if server is None or server not in tuple(_BODIES):
            raise lp.ConfigError(f"the triton backend needs a server, one of: {', '.join(_BODIES)}")
        self._server = server
        # vLLM ends with a finish reason, so a body that ends without one was cut.
        self.ends_with_body = server != "vllm"
        super().__init__(**options)
        if not self.model:
            raise lp.ConfigError('the triton backend needs a model, such as "ensemble" or "vllm_model"')

    def describe(self) -> dict[str, object]:
        return {"server": self._server, **super().describe()}

    def path(self) -> str:
        return f"/v2/models/{quote(str(self.model))}/{'generate_stream' if self.stream else 'generate'}"

    def body(self, request: lp.Request) -> dict[str, Any]:
        shared = {"text_input": request.prompt, "stream": self.stream, "exclude_input_in_output": True}
        return shared | _BODIES[self._server](request)

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        event = _decode(data)
        if event.error is not None:
            reply.fail(self.error_message(event.error))
            return True
        if event.text_output is None:
            raise ValueError("an event has no text_output")
        reply.text(event.text_output)
        if self._server == "vllm":
            return self._read_vllm(event, reply)
        reply.usage(prompt_tokens=event.num_input_tokens or None)
        if event.num_output_tokens:
            reply.state = reply.state or _Counts()
            reply.usage(output_tokens=reply.state.add(event.num_output_tokens))
        reply.timings(
            queue=_seconds(event.arrival_time_ns, event.first_scheduled_time_ns),
            prefill=_seconds(event.first_scheduled_time_ns, event.first_token_time_ns),
            decode=_seconds(event.first_token_time_ns, event.last_token_time_ns),
            total=_seconds(event.arrival_time_ns, event.last_token_time_ns),
        )
        return False

    def _read_vllm(self, event: _Event, reply: lp.Reply) -> bool:
        if event.num_output_tokens is not None:  # not a running total
            reply.state = (reply.state or 0) + event.num_output_tokens
        reply.usage(prompt_tokens=event.num_input_tokens, output_tokens=reply.state)
        if event.finish_reason in (None, "None"):  # Python's None, as text
            return False
        reply.finish(event.finish_reason)
        return True


def _seconds(start_ns: int, end_ns: int) -> float | None:
    """Return the seconds between two timestamps, or None. A moment that has not come yet is sent as 0."""
    return (end_ns - start_ns) / 1e9 if 0 < start_ns <= end_ns < 2**64 else None
