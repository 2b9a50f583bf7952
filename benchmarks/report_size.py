"""The size of the report of a million requests, which must stay under 10 MB. About two minutes.

python benchmarks/report_size.py [requests]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import llmperf_sdk as lp
from llmperf_sdk.report import write_html
from llmperf_sdk.types import ServerSample, Settings

LIMIT = 10**7
RATE = 100


def records(size: int) -> Iterator[lp.RequestRecord]:
    """Times and lengths all vary, so that no plot is small by luck. One request in a hundred fails."""
    random = np.random.default_rng(0)
    for index, sent_at in enumerate(np.cumsum(random.exponential(1 / RATE, size)).tolist()):
        if index % 100 == 99:
            failure = {"error": "HTTP 503", "error_kind": "http", "ended_at": sent_at + 0.01}
            yield lp.RequestRecord(index=index, status="failed", sent_at=sent_at, **failure)
            continue
        prompt, tokens = int(random.integers(16, 8192)), int(random.integers(2, 32))
        times = (prompt * 4e-5 + np.cumsum(random.lognormal(-4, 0.5, tokens))).tolist()
        yield lp.RequestRecord(
            index=index,
            status="ok",
            sent_at=sent_at,
            ended_at=sent_at + times[-1],
            ttft=times[0],
            latency=times[-1],
            tpot=(times[-1] - times[0]) / (tokens - 1),
            chunk_times=times,
            chunk_tokens=[1] * tokens,
            prompt_tokens=prompt,
            output_tokens=tokens,
        )


def main(size: int) -> None:
    figures = np.random.default_rng(1).random((2 * size // RATE, 3)).tolist()
    samples = tuple(
        ServerSample(at=n / 2, running=round(64 * a), waiting=round(8 * b), kv_cache_usage=c)
        for n, (a, b, c) in enumerate(figures)
    )
    result = lp.Result(settings=Settings(), records=records(size), server_metrics=samples)
    began = time.perf_counter()
    assert result.summary.succeeded and result.findings
    summarized = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        write_html(result, path := Path(folder, "report.html"))
        written, length = time.perf_counter(), path.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{size:,} requests: {length / 1e6:.2f} MB, written in {written - summarized:.1f} s")
    print(f"after {summarized - began:.1f} s to summarize; the process peaked at {peak:,.0f} MiB")
    if length >= LIMIT:
        raise SystemExit(f"over the limit of {LIMIT / 1e6:g} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10**6)
