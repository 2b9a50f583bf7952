"""Reasons not to trust a run. Each check looks at the records and gives a finding, or None."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from attrs import frozen

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.distribution import PERCENTILES, samples_needed
from llmperf_sdk._results.record import RequestRecord, Settings
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._results.window import Window

_REMEDY_BY_STATUS = {
    400: "Check the options against the server's message.",
    401: "Check the API key.",
    403: "Check the API key, and that it may use this model.",
    404: "Check the model's name, and the URL's path (it often ends in /v1).",
    405: "Check the URL's path (it often ends in /v1).",
    422: "Check the options against the server's message.",
    429: "Lower the load, or raise the service's rate limit.",
}
_REMEDY_BY_KIND = {
    "connection": "Check the URL, and that the server is running.",
    "timeout": "Lower the load, or raise the timeout.",
    "client": "This machine ran out of something: raise its limit (ulimit -n), or lower the load.",
    "adapter": "This is a fault in the backend's code, not in the server.",
    "protocol": "Check that the URL and the backend match the server's API.",
}


@frozen
class Evidence:
    settings: Settings
    records: Sequence[RequestRecord]
    summary: Summary
    window: Window | None

    @property
    def ok(self) -> list[RequestRecord]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def steady(self) -> Window | None:
        return None if self.window is None or self.window.whole_run else self.window


def _failures(run: Evidence) -> Finding | None:
    failed = [record for record in run.records if record.status == "failed"]
    if not failed:
        return None
    (kind, status), _ = Counter((r.error_kind, r.http_status) for r in failed).most_common(1)[0]
    example = next(r.error for r in failed if (r.error_kind, r.http_status) == (kind, status))
    if run.summary.rate_limited * 2 > len(failed):
        status = 429
    remedy = _REMEDY_BY_STATUS.get(status or 0) or _REMEDY_BY_KIND.get(kind or "", "See the server's log.")
    return Finding(
        "failures", f"{len(failed)} of {len(run.records)} requests failed. Most often: {example}", remedy
    )


def _cut_tail(run: Evidence) -> Finding | None:
    marked = run.summary.latency.lower_bounds
    if not marked:
        return None
    return Finding(
        "lower_bounds",
        f"Requests that timed out or were cancelled cut off the tail: latency's {', '.join(marked)} "
        "could be higher.",
        "Raise the timeout, or lower the load.",
    )


def _client_lag(run: Evidence) -> Finding | None:
    lags = [record.client_lag for record in run.records if record.client_lag]
    if len(lags) * 100 < max(len(run.records), 1):  # too few to move a 99th percentile
        return None
    return Finding(
        "client_lag",
        f"This process stalled while output arrived: the times of {len(lags)} of {len(run.records)} requests "
        f"may be late, by up to {max(lags) * 1000:.0f} ms.",
        "Give the client a core and an event loop of its own, use the tuned transport, or lower the load.",
    )


def _rate_not_reached(run: Evidence) -> Finding | None:
    lag, dropped = run.summary.send_lag, run.summary.dropped
    if not dropped and (lag.p99 or 0) <= max(0.01, (run.summary.latency.p50 or 0) / 100):
        return None
    sent = [record.sent_at for record in run.records if record.sent_at is not None]
    parts = [f"up to {lag.max * 1000:.0f} ms late"] if lag.max is not None else []
    if len(sent) > 1 and max(sent) > min(sent):
        parts.append(f"at {(len(sent) - 1) / (max(sent) - min(sent)):.4g} a second")
    return Finding(
        "rate_not_reached",
        f"Requests did not leave on time: {', '.join([*parts, f'and {dropped} never'])}.",
        "Raise max_concurrency if it is set; else the client or connecting is the limit. "
        "Read ttft_from_due and latency_from_due, which include the wait.",
    )


def _queue_growing(run: Evidence) -> Finding | None:
    """Latency rises at first in any run that starts empty. Overload keeps it rising."""
    if "rate" not in run.settings.load:
        return None
    waits = [(r.due_at or 0.0, (r.send_lag or 0.0) + r.latency) for r in run.ok if r.latency is not None]
    if (size := len(waits) // 3) < 5:
        return None
    thirds = [waits[:size], waits[size:-size], waits[-size:]]
    (_, middle_at, last_at), (first, middle, last) = (
        [median(w[n] for w in t) for t in thirds] for n in (0, 1)
    )
    # In steady overload the latency grows in step with time, so the last third is about 5/3 of the middle.
    if not (middle > 1.15 * first and last > 1.15 * middle and last - middle > 0.01 * (last_at - middle_at)):
        return None
    return Finding(
        "queue_growing",
        f"The median latency rose through the run ({first:.3g}, {middle:.3g}, {last:.3g} s by thirds), so it "
        "depends on how long the run was.",
        "The server does not keep up with this rate: lower it.",
    )


def _concurrency_not_reached(run: Evidence) -> Finding | None:
    asked, reached = run.settings.load.get("concurrency"), run.summary.concurrency
    if not asked or reached is None or not run.summary.succeeded:
        return None
    reached += _thinking(run)
    if reached >= 0.9 * asked or (not run.steady and _most_in_flight(run.records) >= asked):
        return None
    return Finding(
        "concurrency_not_reached",
        f"{reached:.1f} requests were in flight on average, not {asked}.",
        "Send more requests than the concurrency. If you do, the client or connecting is the limit.",
    )


def _thinking(run: Evidence) -> float:
    """The mean number of streams that were between two turns."""
    if not (window := run.window):
        return 0.0
    pauses = [(r.sent_at - r.think_time, r.sent_at) for r in run.records if r.think_time and r.sent_at]
    # A turn that the end of sending cut off has no record, but its stream was thinking all the same.
    longest = max((end - start for start, end in pauses), default=0.0)
    cut_off = run.settings.load["concurrency"] * longest / 2
    return float(sum(window.overlap(*pause) for pause in pauses) + cut_off) / window.length


def _most_in_flight(records: Sequence[RequestRecord]) -> int:
    starts = sorted(r.sent_at for r in records if r.sent_at is not None)
    ends = sorted(r.ended_at for r in records if r.sent_at is not None and r.ended_at is not None)
    return max((begun - bisect_left(ends, start) for begun, start in enumerate(starts, 1)), default=0)


def _lockstep(run: Evidence) -> Finding | None:
    streams, latency = run.settings.load.get("concurrency", 0), run.summary.latency.p50
    if streams < 8 or not run.steady or not latency:  # fewer streams coincide by chance
        return None
    sent = sorted(record.sent_at for record in run.records if record.sent_at is not None)[streams:]
    near = latency / 20
    crowds = [bisect_right(sent, moment + near) - bisect_left(sent, moment - near) for moment in sent]
    if not crowds or median(crowds) <= streams / 2:
        return None
    return Finding(
        "lockstep",
        "The streams moved in lockstep, so the server saw bursts of prompts and not a steady mix.",
        f"Spread the first sends over one latency (ramp={latency:.2g}), or vary the output length.",
    )


def _short_window(run: Evidence) -> Finding | None:
    if run.steady or run.settings.tool or not run.window or not run.summary.succeeded:
        return None
    return Finding(
        "short_window",
        "Sending lasted less than two median latencies, so throughput covers the whole run, "
        "its rise and drain included.",
        "Send more requests, or run for longer.",
    )


def _too_few_samples(run: Evidence) -> Finding | None:
    latency = run.summary.latency
    if not latency.too_few:
        return None
    needs = ", ".join(f"{name} needs {samples_needed(PERCENTILES[name])}" for name in latency.too_few)
    return Finding(
        "too_few_samples",
        f"{latency.count} samples are too few for some percentiles: {needs}.",
        "Send more requests, or read a lower percentile.",
    )


def _output_lengths(run: Evidence) -> Iterator[Finding]:
    # A tokenizer's count of generated text can differ from the model's own, so "length" is taken on trust.
    known = [
        (got, record.requested_output_tokens, record.server_output_tokens is not None, record)
        for record in run.ok
        if (got := record.server_output_tokens or record.output_tokens) is not None
        and record.requested_output_tokens
    ]
    short = [
        (got, asked, r.finish_reason)
        for got, asked, exact, r in known
        if got < asked and not r.conformance and (exact or r.finish_reason != "length")
    ]
    if short:
        got, asked, reason = min(short, key=lambda case: case[0] / case[1])
        yield Finding(
            "short_outputs",
            f"{len(short)} of {len(known)} outputs were shorter than asked, such as {got} tokens of {asked} "
            f"(finish reason: {reason}).",
            "The server ran out of context: shorten the request, or enlarge the context."
            if reason == "length"
            else 'Force the length: name the server (server="vllm", "sglang", "llama.cpp", ...), or set '
            "ignore_eos in extra_body, and use no stop sequences. Where that cannot be done, compare tpot.",
        )
    if long := [(got, asked) for got, asked, exact, _ in known if exact and got > asked]:
        yield Finding(
            "long_outputs",
            f"{len(long)} of {len(known)} outputs were longer than asked, such as {long[0][0]} tokens for "
            f"{long[0][1]}.",
            'The server ignored the limit. Name it (server="ollama", ...), to send the field it reads.',
        )


def _constraints(run: Evidence) -> Iterator[Finding]:
    counts = run.summary.conformance
    for outcome, code, what, remedy in (
        (
            "violates",
            "violated",
            "break it",
            "The server may ignore this kind: name the server, or use another.",
        ),
        ("cut", "cut", "were cut by a limit before they met it", "Ask for more output tokens."),
        ("unchecked", "unchecked", "could not be checked", "Simplify it, and use no outside references."),
    ):
        if outcome in counts:
            message = f"{counts[outcome]} of {sum(counts.values())} replies under a constraint {what}."
            yield Finding(f"constraint_{code}", message, remedy)


def _no_output(run: Evidence) -> Finding | None:
    empty = sum(record.latency is None and record.sent_at is not None for record in run.ok)
    if not empty:
        return None
    return Finding(
        "no_output",
        f"{empty} replies ended properly but showed no output, so they have no latency.",
        "Ask for more tokens: hidden reasoning or an immediate end token may have used them all.",
    )


def _not_streamed(run: Evidence) -> Finding | None:
    if run.settings.backend.get("stream") is False:
        return None
    at_once = sum(
        r.latency is not None
        and (r.ttft is None or (len(r.chunk_times) >= 4 and r.latency == r.ttft and not r.client_lag))
        for r in run.ok
    )
    if at_once * 2 <= run.summary.succeeded:
        return None
    return Finding(
        "not_streamed",
        f"{at_once} replies arrived all at once, so their first token and time per token say nothing.",
        "Turn off buffering in the server or in a proxy before it, or read latency alone.",
    )


def _unknown_counts(run: Evidence) -> Finding | None:
    unknown = sum(record.output_tokens is None for record in run.ok)
    if not unknown:
        return None
    return Finding(
        "unknown_counts",
        f"Neither the server nor a tokenizer counted the output of {unknown} replies, so tpot and token "
        "throughput are unknown.",
        "Give the workload a `tokenizer` attribute, or have the server report usage.",
    )


def _prompt_count(run: Evidence) -> Finding | None:
    pairs = [
        (record.requested_prompt_tokens, record.server_prompt_tokens)
        for record in run.ok
        if record.requested_prompt_tokens is not None and record.server_prompt_tokens is not None
    ]
    differing = [(asked, seen) for asked, seen in pairs if asked != seen]
    extra = [seen - asked for asked, seen in pairs]
    # A bare-text count leaves out the template, which adds about the same to every prompt.
    bare = run.settings.workload.get("count") == "text"
    if not differing or (bare and min(extra) >= 0 and max(extra) - min(extra) <= 2):
        return None
    asked, seen = max(differing, key=lambda pair: abs(pair[0] - pair[1]))
    return Finding(
        "prompt_count_differs",
        f"The server counted {len(differing)} of {len(pairs)} prompts differently, such as {seen} tokens "
        f"for {asked}.",
        'Use the model\'s own tokenizer, and count="server" to allow for what the server adds. '
        "A much lower count means that the server cut the prompt short.",
    )


def _cache(run: Evidence) -> Finding | None:
    known = [record for record in run.ok if record.cached_tokens is not None]
    if not (total := sum(record.server_prompt_tokens or record.prompt_tokens or 0 for record in known)):
        return None
    cached = sum(record.cached_tokens or 0 for record in known) / total
    intended = sum(record.intended_cached_tokens or 0 for record in known) / total
    seen = f"{cached:.0%} of prompt tokens came from the server's cache"
    if cached > intended + 0.05:
        return Finding(
            "cache_hits",
            f"{seen}, where {intended:.0%} were shared on purpose."
            if intended
            else f"{seen}, which shortens ttft.",
            "Use a new seed, or turn the cache off. A chat template's opening is shared by every prompt: "
            "longer prompts make it matter less.",
        )
    if cached < min(intended / 2, intended - 0.05):
        return Finding(
            "cache_misses",
            f"{seen}, although {intended:.0%} were shared on purpose.",
            "Check that the server's prefix cache is on and large enough, and the routing to replicas.",
        )
    return None


def _short_stages(run: Evidence) -> Finding | None:
    latencies = defaultdict(list)
    for record in run.ok:
        if record.latency is not None:
            latencies[record.stage].append(record.latency)
    short = [
        str(number)
        for number, stage in enumerate(run.settings.load.get("stages", ()), 1)
        if latencies[number] and stage["seconds"] < 2 * median(latencies[number])
    ]
    if not short:
        return None
    return Finding(
        "short_stages",
        f"Stage {', '.join(short)} lasted less than two median latencies, so the rates show earlier load.",
        "Make the stages longer.",
    )


def _repeated_prompts(run: Evidence) -> Finding | None:
    repeats = sum(record.repeated_prompt for record in run.records)
    if not repeats:
        return None
    return Finding(
        "repeated_prompts",
        f"{repeats} of {len(run.records)} prompts repeat another, so the server's cache may have answered.",
        "Supply more prompts or longer ones, send fewer requests, or turn the cache off.",
    )


_CHECKS: tuple[Callable[[Evidence], Finding | Iterator[Finding] | None], ...] = (
    _failures,
    _cut_tail,
    _client_lag,
    _rate_not_reached,
    _queue_growing,
    _concurrency_not_reached,
    _prompt_count,
    _constraints,
    _output_lengths,
    _no_output,
    _unknown_counts,
    _not_streamed,
    _cache,
    _repeated_prompts,
    _lockstep,
    _short_window,
    _short_stages,
    _too_few_samples,
)


def examine(run: Evidence) -> Iterator[Finding]:
    for check in _CHECKS:
        found = check(run)
        yield from [found] if isinstance(found, Finding) else found or ()
