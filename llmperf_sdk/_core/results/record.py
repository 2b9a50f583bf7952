"""What is kept of a run: its settings, and one record for each request that was due."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from attrs import Factory, field, frozen
from msgspec import Meta

from llmperf_sdk._core.constraint import Conformance
from llmperf_sdk._core.reply_log import MAX_COUNT, ErrorKind, Token

Status = Literal["ok", "failed", "cancelled", "dropped"]
CountedBy = Literal["server", "tokenizer", "workload"]
Note = str | bool | int | float
# The limits are checked when a file is read, so that its numbers fit the columns.
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
UInt32 = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


def _as_tuple(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(values)


@frozen
class ToolCall:
    """A tool call in a reply. ``arguments`` is the text that the model wrote, which should be JSON."""

    name: str
    arguments: str


@frozen(kw_only=True, slots=False)  # with slots, making one takes twice as long
class RequestRecord:
    """What happened to one request. Times are seconds, and what is unknown is None.

    Fields that end in ``_at`` count from the start of the run; the other times count from ``sent_at``.
    """

    index: Int64
    """The order in which requests fell due. Warm-up requests have their own numbering."""
    status: Status
    """"ok": it ended properly. "cancelled": in flight at an interrupt. "dropped": due, but never sent."""
    error: str | None = None
    """Why it failed, without credentials or the prompt."""
    error_kind: ErrorKind | None = None
    """The kind of failure."""
    http_status: Int64 | None = None
    """The response's HTTP status."""
    rate_limited: bool = False
    """The server turned it away for load: a rate limit, or overload."""
    retry_after: float | None = None
    """Seconds that the server then asked us to wait."""
    attempts: Int64 = 1
    """How often it was sent. The record's times and outcome are the last attempt's."""
    earlier_errors: tuple[str, ...] = ()
    """The errors of the attempts before the last."""
    retry_time: float | None = None
    """From the start of the first attempt to the start of the last."""
    worker: Int64 | None = None
    """The worker that sent it, from 0."""

    model: str | None = None
    """The model that the request named, if not the backend's."""
    label: str | None = None
    """The request's label, such as its part of a mix."""
    stage: Int64 | None = None
    """The stage in which it fell due, from 1, under ``Stages`` or a ``Ramp``."""
    in_ramp: bool = False
    """It left while the streams were still being started, under the default ramp."""
    conversation: Int64 | None = None
    """The conversation's number, which all its turns share."""
    turn: Int64 | None = None
    """Its turn in the conversation, from 1."""
    parent: Int64 | None = None
    """For a subagent, whose turns are a conversation of their own: the conversation that started it."""
    think_time: float | None = None
    """The pause before a later turn."""
    ends_session: bool = False
    """With it, all turns of its conversation and of the subagents have succeeded."""
    session_time: float | None = None
    """If it ends a session that ran from its start: from the first sending to the last output."""

    due_at: float | None = None
    """When it was due. None in a closed loop, which has no timetable."""
    sent_at: float | None = None
    """When its first byte was about to be written. None if none was."""
    ended_at: float | None = None
    """When the stream ended, which may be well after the last output."""
    connect_time: float | None = None
    """The time for TCP and TLS. None on a reused connection."""
    reconnected: bool = False
    """A reused connection proved closed before any reply, and the request went out on a new one."""
    client_lag: float = 0.0
    """After a stall of this process: the most by which this record's output times may be late."""

    ttft: float | None = None
    """Time to first token: from sending to the first output. None when not streaming."""
    time_to_answer: float | None = None
    """From sending to the first output that is not reasoning."""
    latency: float | None = None
    """From sending to the last output, for a request that succeeded."""
    tpot: float | None = None
    """Time per output token: from the first arrival to the last, over the tokens made in between."""
    chunk_times: tuple[float, ...] = field(default=(), converter=_as_tuple, repr=False)
    """When each chunk of output arrived."""
    chunk_chars: tuple[UInt32, ...] = field(default=(), converter=_as_tuple, repr=False)
    """The characters in each chunk."""
    chunk_tokens: tuple[UInt32, ...] = field(default=(), converter=_as_tuple, repr=False)
    """The tokens in each chunk. Hidden reasoning is in the first, and an invisible end token in none."""

    server_queue_time: float | None = None
    """The time in the server's queue, by its own account."""
    server_prefill_time: float | None = None
    """The time on the prompt, by the server's own account."""
    server_decode_time: float | None = None
    """The time on the output, by the server's own account."""
    server_total_time: float | None = None
    """The whole time, by the server's own account."""

    prompt_tokens: Int64 | None = None
    """The prompt's length: the server's count, or else the tokenizer's."""
    output_tokens: Int64 | None = None
    """The output's length: the server's count, or else the tokenizer's."""
    prompt_counted_by: CountedBy | None = None
    """Who counted ``prompt_tokens``."""
    output_counted_by: CountedBy | None = None
    """Who counted ``output_tokens``."""
    requested_prompt_tokens: Int64 | None = None
    """The prompt length that the workload meant."""
    requested_output_tokens: Int64 | None = None
    """The output length that was asked for."""
    server_prompt_tokens: Int64 | None = None
    """The server's count of the prompt. Recounting keeps it."""
    server_output_tokens: Int64 | None = None
    """The server's count of the output. Recounting keeps it."""
    cached_tokens: Int64 | None = None
    """The part of the prompt that the server says it had cached."""
    intended_cached_tokens: Int64 | None = None
    """The part that the workload shared with earlier requests on purpose."""
    reasoning_tokens: Int64 | None = None
    """The part of the output that was reasoning."""
    inputs: Int64 | None = None
    """How many texts were embedded, or documents ranked."""
    images: Int64 | None = None
    """How many images the prompt had."""
    image_tokens: Int64 | None = None
    """Their part of the prompt: the server's count, less the known length of the text."""

    prompt: str | None = field(default=None, repr=False)
    """The prompt, if it was text."""
    prompt_ids: tuple[int, ...] = field(default=(), repr=False)
    """The prompt, if it was token ids."""
    messages: tuple[dict[str, Any], ...] | None = field(default=None, repr=False, hash=False)
    """The prompt, if it was a chat. An image's data is replaced by its hash."""
    repeated_prompt: bool = False
    """An earlier request of this run had the same prompt, and nothing kept this one from the cache."""
    text: str | None = field(default=None, repr=False)
    """The answer."""
    reasoning: str | None = field(default=None, repr=False)
    """The reasoning that was shown."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tool calls in the reply."""
    finish_reason: str | None = None
    """Why the reply ended, such as "length" or "stop"."""
    response_id: str | None = None
    """The server's id for the reply."""
    prompt_detail: tuple[Token, ...] = field(default=(), repr=False)
    """The prompt's tokens, with ``token_detail``."""
    output_detail: tuple[Token, ...] = field(default=(), repr=False)
    """The output's tokens, with ``token_detail``."""
    conformance: Conformance | None = None
    """Whether a constrained request that succeeded met its constraint."""
    extra: dict[str, Note] = field(factory=dict, hash=False)
    """What the backend noted with ``reply.note``."""

    @property
    def send_lag(self) -> float | None:
        """From the due time to sending."""
        if self.due_at is None or self.sent_at is None:
            return None
        return self.sent_at - (self.retry_time or 0.0) - self.due_at

    @property
    def ttft_from_due(self) -> float | None:
        """From the due time to the first output."""
        return self._from_due(self.ttft)

    @property
    def latency_from_due(self) -> float | None:
        """From the due time to the last output."""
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
    preemptions: float | None = None
    """How often requests were put back for lack of memory, since the server started."""
    draft_tokens: float | None = None
    accepted_tokens: float | None = None
    """These two count speculation's guesses since the server started."""
    acceptance_rate: float | None = None
    """The share of recent guesses that were kept."""
    power: float | None = None
    """Watts, of all ``gpus`` together."""
    gpus: float | None = None
    series: dict[str, float] = field(factory=dict, hash=False)
    """Those that ``metric_series`` named, each under its name and labels."""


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
    predicted: bool = False
    """Nothing was measured: a model of the server made the records."""
    seed: int | None = None
    requests: int | None = None
    duration: float | None = None
    warmup: int = 0
    retries: int = 0
    workers: tuple[dict[str, Any], ...] = ()
    """For each of several processes: its host, and its clock's offset and uncertainty in seconds."""
    timeout: float | None = None
    max_cost: float | None = None
    objectives: tuple[str, ...] = ()
    prices: dict[str, float] = Factory(dict)
    tags: dict[str, Note] = Factory(dict)
    """The caller's own facts about the run, such as a commit."""
    setup_requests: tuple[str, ...] = ()
    """Every request that was sent apart from the measured and warm-up ones."""
    started: str | None = None
    """The start of the run, in ISO 8601."""
    versions: dict[str, str] = Factory(dict)
