"""Tells when the evidence does not suit the model of one batching server."""

from collections.abc import Iterator, Sequence

import numpy as np

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import Columns, fill_nan
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._model.timeline import MOST_NOISE, MOST_STRAY, Timeline

_MOST_TOKENS_AN_ARRIVAL = 1.3
_LEAST_TOGETHER = 0.7
_SLACK_SECONDS = 1.0  # a page of metrics may be this old


def misfit_of(timeline: Timeline | None, runs: Sequence[RunData]) -> Finding | None:
    """Return why the steps cannot be trusted, if they cannot."""
    return next(_misfits(timeline, runs), None)


def drift_of(timeline: Timeline | None) -> Finding | None:
    """Return a finding if the steps can be trusted, but their speed changed as time went on."""
    if not (timeline and (decoding := timeline.decoding) and decoding.drift.any()):
        return None
    lost = decoding.drift.sum() / decoding.expected.sum()
    return Finding(
        "speed_varies",
        f"The server ran slower in spells, which took {lost:.0%} of the decoding, as happens on a shared or "
        "throttled host, or with other tenants.",
        "Measure on a host that nothing else uses.",
    )


def _misfits(timeline: Timeline | None, runs: Sequence[RunData]) -> Iterator[Finding]:
    is_whole = any(f.code == "not_streamed" for run in runs for f in run.findings)
    if timeline is None or is_whole or any(run.settings.backend.get("stream") is False for run in runs):
        yield Finding(
            "no_token_times",
            "Replies were not streamed, or their tokens have no times, so the server's steps cannot be seen.",
            "Measure again with streaming, and past any proxy that holds replies back.",
        )
        return
    steps = timeline.steps
    if any(len(set(run.records.columns.notes().get("url", ()))) > 1 for run in runs):
        yield Finding(
            "not_in_steps",
            "Requests went to several replicas, each with steps of its own.",
            'Take one at a time: name one URL, or filter the result by record.extra["url"].',
        )
    if steps.tokens_a_chunk > _MOST_TOKENS_AN_ARRIVAL:
        yield Finding(
            "tokens_bunched",
            f"Tokens arrived {steps.tokens_a_chunk:.1f} at a time, as with speculation or a buffering proxy.",
            "Measure past the proxy, or with speculation off and a stream interval of 1.",
        )
    if steps.together < _LEAST_TOGETHER or steps.tokens_an_arrival > _MOST_TOKENS_AN_ARRIVAL:
        yield Finding(
            "not_in_steps",
            "The streams did not get their tokens together, step by step, as happens with several replicas, "
            "a buffering proxy or jitter on the network.",
            "Measure one replica directly, from close by.",
        )
    if timeline.decoding and timeline.decoding.noise > MOST_NOISE:
        yield Finding(
            "steps_irregular",
            f"Like steps differed by {timeline.decoding.noise:.0%}, as happens with jitter on the network, a "
            "buffering proxy or other tenants.",
            "Measure from close by, on a server that nothing else uses.",
        )
    if any(map(_metrics_show_others, runs)):
        yield _other_tenants("The server's metrics show more requests than this run had in flight")
    if timeline.stray_share > MOST_STRAY:
        stalls = (
            f"Stalls that this run's prompts do not explain took {timeline.stray_share:.0%} of the decoding"
        )
        yield _other_tenants(f"{stalls}, as happens with other tenants, a busy host or a buffering proxy")


def _other_tenants(evidence: str) -> Finding:
    return Finding("other_tenants", f"{evidence}.", "Measure a server that nothing else uses, with no proxy.")


def _metrics_show_others(run: RunData) -> bool:
    samples = [sample for sample in run.server_metrics if sample.running is not None]
    if len(samples) < 2 or run.ending.part_of:
        return False
    theirs = np.array([(sample.running or 0) + (sample.waiting or 0) for sample in samples])
    ours = _in_flight([run.records.columns, run.warmup_records.columns], np.array([s.at for s in samples]))
    return bool(np.mean(theirs > ours) > 0.5)


def _in_flight(parts: Sequence[Columns], moments: FloatArray) -> FloatArray:
    """Return the most requests that were in flight shortly before each moment."""
    sent = np.sort(np.concatenate([fill_nan(part.sent_at, np.inf) for part in parts]))
    ended = np.sort(np.concatenate([fill_nan(part.ended_at, np.inf) for part in parts]))
    around = moments[:, None] + np.linspace(-_SLACK_SECONDS, 0, 21)
    return np.asarray((np.searchsorted(sent, around) - np.searchsorted(ended, around)).max(axis=1))
