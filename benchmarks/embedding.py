"""What a snapshot costs as a run grows, and the timing error of a blocking function at 100 streams.

python benchmarks/embedding.py
"""

import http.client
import json
import threading
import time
from urllib.parse import urlsplit

import numpy as np
from metronome import metronome

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def workload(output_tokens: int) -> lp.Workload:
    return lp.Synthetic(SimulatedTokenizer(), prompt_tokens=32, output_tokens=output_tokens)


def snapshots() -> None:
    with metronome(0, 0, keep_truth=False) as server:
        backend = lp.get_backend("openai", url=server.url, model="metronome", server=None)
        with lp.start(backend, workload(4), lp.Rate(2000, arrivals="constant"), duration=600) as job:
            for size in (10_000, 100_000):
                taking, summarizing = [], []
                while job.progress.succeeded < size:
                    time.sleep(1)
                    began = time.thread_time()
                    snapshot = job.snapshot()
                    taken = time.thread_time()
                    snapshot.summary  # noqa: B018
                    taking.append(taken - began)
                    summarizing.append(time.thread_time() - taken)
                cpu = [np.median(seconds[-3:]) * 1000 for seconds in (taking, summarizing)]
                print(
                    f"{size:7,} records: CPU for a snapshot {cpu[0]:.2f} ms, for its summary {cpu[1]:.0f} ms"
                )


def blocking_function() -> None:
    own, reply_ids = threading.local(), {}

    def answer(request: lp.Request):
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
        body = {"prompt": request.prompt, "max_tokens": request.output_tokens, "stream": True}
        own.connection.request("POST", "/v1/completions", json.dumps(body).encode())
        for line in own.connection.getresponse():
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                reply_ids[request.prompt] = event["id"]
                yield from (choice["text"] for choice in event["choices"])

    with metronome() as server:
        result = lp.run(lp.from_function(answer), workload(32), lp.Concurrency(100), requests=1000)
    if result.summary.error_rate:
        raise SystemExit(f"some requests failed:\n{result}")
    truth = [server.truth[reply_ids[record.prompt]] for record in result.records]
    true_ms = np.array([entry["first_ns"] - entry["arrived_ns"] for entry in truth]) / 1e6
    errors = np.array([record.ttft for record in result.records]) * 1000 - true_ms
    p50, p99 = np.percentile(errors, [50, 99])
    print(f"100 blocking streams: ttft error p50 {p50:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    snapshots()
    blocking_function()
