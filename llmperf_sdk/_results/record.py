"""What is kept of a run: its settings, and one record for each request that was due."""

from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

from attrs import Factory, field, frozen

from llmperf_sdk._protocols.constraint import Conformance
from llmperf_sdk._protocols.reply import ErrorKind, Token

Status = Literal["ok", "failed", "cancelled", "dropped"]
CountedBy = Literal["server", "tokenizer"]


def _packed(code: str, values: Iterable[Any]) -> Sequence[Any]:
    """An array takes a quarter of a tuple's memory, and there is a value for each token of each request."""
    return array(code, values)


def _series(code: str) -> Any:
    return field(default=(), converter=partial(_packed, code), repr=False, hash=False)


@frozen
class ToolCall:
    """``arguments`` is the text that the model wrote, which should be JSON."""

    name: str
    arguments: str


@frozen(kw_only=True)
class RequestRecord:
    """One request. Times are seconds, and what is unknown is None.

    Fields that end in ``_at`` count from the start of the run; the other times count from ``sent_at``.
    """

    index: int
    """The order in which requests fell due. Warm-up requests have their own numbering."""
    status: Status
    error: str | None = None
    error_kind: ErrorKind | None = None
    http_status: int | None = None
    rate_limited: bool = False
    """The server turned it away for load: a rate limit, or overload."""
    retry_after: float | None = None
    """How long the server then asked us to wait."""
    attempts: int = 1
    """More with ``retries``. The record's times and outcome are the last attempt's."""
    earlier_errors: tuple[str, ...] = ()
    retry_time: float | None = None
    """From the start of the first attempt to the start of the last."""
    worker: int | None = None
    """From 0, in a run of several processes."""

    label: str | None = None
    stage: int | None = None
    """From 1, under ``Stages`` or a ``Ramp``."""
    conversation: int | None = None
    turn: int | None = None
    """From 1, in a conversation of several."""
    think_time: float | None = None

    due_at: float | None = None
    """None in a closed loop, which has no timetable."""
    sent_at: float | None = None
    """None if no byte was written."""
    ended_at: float | None = None
    """The end of the stream, which may be well after the last output."""
    connect_time: float | None = None
    """None on a reused connection."""
    reconnected: bool = False
    """A reused connection proved closed before any reply, and the request went out on a new one."""
    client_lag: float = 0.0
    """After a stall of this process: the most by which this record's output times may be late."""

    ttft: float | None = None
    time_to_answer: float | None = None
    """To the first output that is not reasoning."""
    latency: float | None = None
    tpot: float | None = None
    chunk_times: Sequence[float] = _series("d")
    chunk_chars: Sequence[int] = _series("I")
    chunk_tokens: Sequence[int] = _series("I")
    """Hidden reasoning is in the first chunk, and invisible tokens after the last output are in none."""

    server_queue_time: float | None = None
    server_prefill_time: float | None = None
    server_decode_time: float | None = None
    server_total_time: float | None = None
    """These four are the server's own account."""

    prompt_tokens: int | None = None
    output_tokens: int | None = None
    prompt_counted_by: CountedBy | None = None
    output_counted_by: CountedBy | None = None
    requested_prompt_tokens: int | None = None
    requested_output_tokens: int | None = None
    server_prompt_tokens: int | None = None
    server_output_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of the prompt that the server says it had cached."""
    intended_cached_tokens: int | None = None
    """The part that the workload shared with earlier requests on purpose."""
    reasoning_tokens: int | None = None
    """The part of the output that was reasoning."""

    prompt: str | None = field(default=None, repr=False)
    prompt_ids: tuple[int, ...] = field(default=(), repr=False)
    messages: tuple[dict[str, Any], ...] | None = field(default=None, repr=False, hash=False)
    repeated_prompt: bool = False
    """Another request of this run had the same prompt."""
    text: str | None = field(default=None, repr=False)
    reasoning: str | None = field(default=None, repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    response_id: str | None = None
    prompt_detail: tuple[Token, ...] = field(default=(), repr=False)
    output_detail: tuple[Token, ...] = field(default=(), repr=False)
    conformance: Conformance | None = None
    """For a constrained request that succeeded."""

    @property
    def send_lag(self) -> float | None:
        if self.due_at is None or self.sent_at is None:
            return None
        return self.sent_at - (self.retry_time or 0.0) - self.due_at

    @property
    def ttft_from_due(self) -> float | None:
        return self._from_due(self.ttft)

    @property
    def latency_from_due(self) -> float | None:
        return self._from_due(self.latency)

    def _from_due(self, from_sent: float | None) -> float | None:
        lag = self.send_lag
        return None if from_sent is None or lag is None else lag + (self.retry_time or 0.0) + from_sent


@frozen(kw_only=True)
class ServerSample:
    """The server's own metrics at one moment of the run. What it does not publish is None."""

    at: float
    waiting: float | None = None
    running: float | None = None
    kv_cache_usage: float | None = None
    """From 0 to 1."""
    cache_hit_rate: float | None = None
    cache_hits: float | None = None
    cache_queries: float | None = None
    """These two count tokens since the server started."""


@frozen(kw_only=True)
class Settings:
    """How a run was set up. It holds no credential."""

    backend: dict[str, Any] = Factory(dict)
    """As the backend describes itself. For HTTP: ``url``, ``model``, ``transport`` and more."""
    workload: dict[str, Any] = Factory(dict)
    load: dict[str, Any] = Factory(dict)
    tokenizer: dict[str, Any] | None = None
    recounted: Literal["text", "model"] | None = None
    """How prompts were counted, if every count was made again with ``tokenizer``."""
    tool: str | None = None
    """The other tool that measured the run."""
    seed: int | None = None
    requests: int | None = None
    duration: float | None = None
    warmup: int = 0
    retries: int = 0
    workers: tuple[dict[str, Any], ...] = ()
    """For each of several processes: its host, and its clock's offset and uncertainty in seconds."""
    timeout: float | None = None
    objectives: tuple[str, ...] = ()
    prices: dict[str, float] = Factory(dict)
    setup_requests: tuple[str, ...] = ()
    """Every request that was sent apart from the measured and warm-up ones."""
    started: str | None = None
    """The start of the run, in ISO 8601."""
    versions: dict[str, str] = Factory(dict)
