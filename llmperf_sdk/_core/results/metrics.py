"""The table of metrics, which is the fields of ``Summary``.

Summaries, printed tables, objectives, comparisons and exports all follow it.
"""

import html
from collections.abc import Callable, Iterable
from typing import Any, Literal

from attrs import Factory, asdict, field, fields, frozen

from llmperf_sdk._core.results import rates
from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk._core.results.distribution import Distribution
from llmperf_sdk._core.results.listing import listing


@frozen(kw_only=True)
class RequestMetric:
    """A metric that has a value for each request, and is summarized as a ``Distribution``."""

    unit: Literal["seconds", "tokens"] = "seconds"
    values: Callable[[Columns], FloatArray] | None = None
    """Computes each request's value. Without it, the record has a field of the metric's name."""
    over: Literal["succeeded", "measured", "all", "chunks", "sessions"] = "succeeded"
    """The measured requests that succeeded, all measured ones, those of the ramp too, gaps, or sessions."""
    bounded_by: tuple[Literal["cut", "unsent"], ...] = ()
    """The requests whose lack makes it a lower bound: timed out or cancelled ones, and dropped ones."""
    printed: bool = True
    compared: bool = False
    objective: Literal["as measured", "with waits"] | None = None
    """How an objective limits it, if one can. "with waits" adds the waits for a timetable and for retries."""
    per_token: bool = False
    """It depends on how tokens are counted, although its unit is seconds."""


@frozen(kw_only=True)
class RateMetric:
    """A metric that is an amount for each second of the window."""

    work: Callable[[rates.Traffic], rates.Work]
    unit: Literal["requests", "inputs", "tokens"]
    compared: bool = False


def _per_request(**traits: Any) -> Any:
    return field(default=Distribution(), metadata={"metric": RequestMetric(**traits)})


def _rate(work: Callable[[rates.Traffic], rates.Work], **traits: Any) -> Any:
    return field(default=None, metadata={"metric": RateMetric(work=work, **traits)})


@frozen
class Outcome:
    """How a run fared against one objective. It is met only on evidence."""

    objective: str
    value: float | None
    met: bool | None
    """None if the run cannot tell."""
    reason: str | None = None
    """Why the run cannot tell."""


@frozen(kw_only=True, repr=False)
class Summary:
    """A run's figures. Times are seconds, and what is unknown is None. Printing it lists them."""

    succeeded: int
    """Requests that ended properly."""
    failed: int = 0
    """Requests that ended with an error."""
    cancelled: int = 0
    """Requests that were in flight when the run was interrupted."""
    dropped: int = 0
    """Requests that fell due and were never sent."""
    errors: dict[str, int] = Factory(dict)
    """Failed requests, by kind of error."""
    error_rate: float | None = None
    """The share of requests that did not succeed."""
    rate_limited: int = 0
    """Requests that the server turned away for load."""
    retries: int = 0
    """Attempts beyond each request's first."""
    conformance: dict[str, int] = Factory(dict)
    """Constrained replies, by outcome: "conforms", "cut", "violates" or "unchecked"."""
    conforming_share: float | None = None
    """The share of constrained replies that conform."""

    ttft: Distribution = _per_request(bounded_by=("cut",), compared=True, objective="with waits")
    """Time to first token."""
    time_to_answer: Distribution = _per_request(bounded_by=("cut",), compared=True)
    """Time to the first output that is not reasoning."""
    tpot: Distribution = _per_request(
        bounded_by=("cut",), compared=True, objective="as measured", per_token=True
    )
    """Time per output token, after the first chunk."""
    chunk_gap: Distribution = _per_request(over="chunks", bounded_by=("cut",), compared=True)
    """The time between two chunks of a reply, pooled over requests. Others call it inter-token latency."""
    latency: Distribution = _per_request(bounded_by=("cut",), compared=True, objective="with waits")
    """Time to the last output."""
    session_time: Distribution = _per_request(over="sessions")
    """The whole time of each conversation that ran from start to end, with its subagents and pauses."""
    send_lag: Distribution = _per_request(over="measured", bounded_by=("unsent",))
    """How late requests left, under a timetable."""
    ttft_from_due: Distribution = _per_request(bounded_by=("cut", "unsent"), compared=True)
    """``ttft``, counted from the due time."""
    latency_from_due: Distribution = _per_request(bounded_by=("cut", "unsent"), compared=True)
    """``latency``, counted from the due time."""
    connect_time: Distribution = _per_request(over="all", printed=False)
    """The time for TCP and TLS, of the requests that opened a connection."""
    server_queue_time: Distribution = _per_request()
    """The time in the server's queue, by its own account."""
    server_prefill_time: Distribution = _per_request()
    """The time on the prompt, by the server's own account."""
    server_decode_time: Distribution = _per_request()
    """The time on the output, by the server's own account."""
    server_total_time: Distribution = _per_request()
    """The whole time, by the server's own account."""

    prompt_tokens: Distribution = _per_request(unit="tokens", compared=True)
    """Prompt lengths."""
    image_tokens: Distribution = _per_request(unit="tokens")
    """Prompt tokens that images took."""
    cached_tokens: Distribution = _per_request(unit="tokens")
    """Prompt tokens that the server had cached."""
    intended_cached_tokens: Distribution = _per_request(unit="tokens")
    """Prompt tokens that were shared on purpose."""
    output_tokens: Distribution = _per_request(unit="tokens", compared=True)
    """Output lengths."""
    reasoning_tokens: Distribution = _per_request(unit="tokens")
    """Output tokens that were reasoning."""
    extra: dict[str, Distribution] = Factory(dict)
    """The numbers that the backend noted with ``reply.note``, by name."""

    window: float | None = None
    """The length of the span that the rates are measured over."""
    window_start: float | None = None
    """When that span began."""
    output_tokens_per_second: float | None = _rate(rates.good_tokens, unit="tokens", compared=True)
    """Throughput: the output tokens of successful requests."""
    requests_per_second: float | None = _rate(rates.completions, unit="requests", compared=True)
    """Successful requests."""
    goodput: float | None = _rate(rates.good_completions, unit="requests", compared=True)
    """Requests a second that met every objective's ceiling. With none, every success does."""
    prompt_tokens_per_second: float | None = _rate(rates.prefilled_tokens, unit="tokens")
    """The prompt tokens of successful requests."""
    inputs_per_second: float | None = _rate(rates.inputs, unit="inputs", compared=True)
    """The texts that were embedded, or the documents that were ranked."""
    failed_output_tokens_per_second: float | None = _rate(rates.failed_tokens, unit="tokens")
    """The tokens of failed and cancelled requests, which the other rates leave out."""
    peak_output_tokens_per_second: float | None = None
    """Throughput in the best whole second."""
    concurrency: float | None = None
    """The mean number of requests in flight."""

    preemptions: float | None = None
    """How often the server put requests back for lack of memory, by its metrics, warm-up included."""
    speculative_acceptance: float | None = None
    """The share of speculation's guessed tokens that were kept, by the server's metrics."""
    power: float | None = None
    """The mean watts of the GPUs that an exporter lists."""
    joules_per_token: float | None = None
    """Their energy for each output token, with its part of the prompts."""

    objectives: tuple[Outcome, ...] = ()
    """Each objective's value, and whether it was met."""
    attainment: float | None = None
    """The share of requests that met every objective's ceiling. A failure is a miss."""
    cost_per_request: float | None = None
    """The cost of one successful request."""
    cost_per_million_tokens: float | None = None
    """The cost of a million output tokens, with their prompts."""

    @property
    def objectives_met(self) -> bool | None:
        """True if every objective was met, False if any was missed, and None if unknown or there are none."""
        return all_met(outcome.met for outcome in self.objectives)

    def __str__(self) -> str:
        verdicts = (f"{VERDICTS[outcome.met]}: {outcome.objective}" for outcome in self.objectives)
        return "\n".join([*verdicts, listing(asdict(self, recurse=False))])

    def __repr__(self) -> str:
        not_ok = self.failed + self.cancelled + self.dropped
        return f"<Summary of {self.succeeded + not_ok} requests, of which {self.succeeded} succeeded>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


VERDICTS = {True: "met", False: "missed", None: "unknown"}


def all_met(verdicts: Iterable[bool | None]) -> bool | None:
    """Return False if any verdict is, True if there are some and all are, and else None."""
    seen = set(verdicts)
    if False in seen:
        return False
    return True if seen == {True} else None


_ALL = {f.name: f.metadata["metric"] for f in fields(Summary) if f.metadata}
REQUEST_METRICS: dict[str, RequestMetric] = {n: m for n, m in _ALL.items() if isinstance(m, RequestMetric)}
RATE_METRICS: dict[str, RateMetric] = {n: m for n, m in _ALL.items() if isinstance(m, RateMetric)}
TOKEN_FIGURES = frozenset(
    [name for name, metric in _ALL.items() if metric.unit == "tokens"]
    + [name for name, metric in REQUEST_METRICS.items() if metric.per_token]
    + ["peak_output_tokens_per_second", "cost_per_million_tokens", "joules_per_token"]
)
"""The figures that depend on how tokens are counted."""


def values_of(name: str, records: Columns) -> FloatArray:
    """Return each record's value of a metric."""
    compute = REQUEST_METRICS[name].values
    return compute(records) if compute else np.asarray(getattr(records, name))
