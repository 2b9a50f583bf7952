"""Results with chosen latencies, as if one stream had measured them."""

from statistics import NormalDist

import numpy as np

import llmperf_sdk as lp
from llmperf_sdk.types import Settings


def lognormal(size=400, scale=1.0, *, seed=0, sigma=0.25, correlation=0.0):
    noise = np.random.default_rng(seed).normal(size=size)
    for n in range(1, size):
        noise[n] = correlation * noise[n - 1] + (1 - correlation**2) ** 0.5 * noise[n]
    return scale * np.exp(sigma * noise)


def ideal(size=400, scale=1.0, sigma=0.25):
    """The distribution's own quantiles, dealt out evenly: a sample with no luck in it."""
    values = [scale * np.exp(sigma * NormalDist().inv_cdf((n + 0.5) / size)) for n in range(size)]
    return [value for block in range(5) for value in values[block::5]]


def made_up(latencies, *, failed=0, error_kind="http", **settings):
    records, now = [], 0.0
    for index, latency in enumerate(map(float, latencies)):
        records.append(
            lp.RequestRecord(
                index=index,
                status="ok",
                sent_at=now,
                ended_at=(now := now + latency),
                ttft=latency / 2,
                latency=latency,
                tpot=latency / 2,
                chunk_times=[latency / 2, latency],
                chunk_tokens=[1, 1],
                output_tokens=2,
                output_counted_by="server",
            )
        )
    failures = (
        lp.RequestRecord(index=len(records) + n, status="failed", error="no", error_kind=error_kind)
        for n in range(failed)
    )
    return lp.Result(settings=Settings(**settings), records=(*records, *failures))
