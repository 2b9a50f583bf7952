"""Small files in the other tools' forms. Their times are round, so that expected values can be read off."""

import json

EPOCH = 1_700_000_000
MS = 1_000_000
DONE = "data: [DONE]\n\n"
BODY = {"model": "m", "messages": [{"role": "user", "content": "one two three"}], "stream": True}


class Words:
    name = "words"

    def encode(self, text):
        return [len(word) for word in text.split()]

    def decode(self, ids):
        return " ".join("x" * size for size in ids)


def ns(ms):
    return EPOCH * 1000 * MS + ms * MS


def sse(value):
    return f"data: {json.dumps(value)}\n\n"


def delta(content=None, finish=None, **more):
    return sse({"id": "r1", "choices": [{"delta": {"content": content, **more}, "finish_reason": finish}]})


def usage(prompt, output, **more):
    return sse({"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": output, **more}})


STREAM = {
    10: delta(role="assistant"),
    100: delta("a"),
    120: delta(" b"),
    160: delta(" c"),
    170: delta(finish="length"),
    200: DONE,
}


def genai_request(reads, at=0, output="response", **inputs):
    return {
        "timestamp": ns(at),
        "request_inputs": inputs or {"payload": json.dumps(BODY)},
        "response_timestamps": [ns(at + ms) for ms in reads],
        "response_outputs": [{output: read} for read in reads.values()],
    }


def genai_export(*requests, kind="openai", mode="concurrency", value=1):
    experiment = {"experiment": {"mode": mode, "value": value}, "requests": list(requests)}
    return {"experiments": [experiment], "version": "0.0.0", "service_kind": kind}


def stats(mean, unit="ms", **more):
    return {"unit": unit, "avg": mean, **more}


def genai_summary():
    """Return a summary of ten requests in five seconds, two of them with no text."""
    return {
        "request_throughput": stats(2.0, "requests/sec"),
        "request_latency": stats(400.0, p50=390.0),
        "request_count": stats(10.0, "count"),
        "time_to_first_token": stats(100.0),
        "inter_token_latency": stats(10.0),
        "output_token_throughput": stats(48.0, "tokens/sec"),
        "output_sequence_length": stats(30.0, "tokens"),
        "input_config": {"perf_analyzer": {"stimulus": {"request_rate": 2.5}}, "tokenizer": {"name": "t"}},
    }


def aiperf_metadata(at=0, **more):
    return {
        "request_start_ns": ns(at),
        "request_end_ns": ns(at + 200),
        "benchmark_phase": "profiling",
        **more,
    }


def aiperf_record(at=0, without=(), **metadata):
    metrics = {
        "request_latency": (160, "ms"),
        "time_to_first_token": (100, "ms"),
        "inter_chunk_latency": ([20, 40], "ms"),
        "inter_token_latency": (30, "ms"),
        "input_sequence_length": (3, "tokens"),
        "output_sequence_length": (3, "tokens"),
        "usage_prompt_tokens": (11, "tokens"),
    }
    return {
        "metadata": aiperf_metadata(at, **metadata),
        "metrics": {name: {"value": v, "unit": u} for name, (v, u) in metrics.items() if name not in without},
    }


def aiperf_raw(reads, **more):
    responses = [
        {"perf_ns": (5 + ms) * MS, "packets": [{"name": "data", "value": read[6:].strip()}]}
        for ms, read in reads.items()
    ]
    line = {"metadata": aiperf_metadata(), "start_perf_ns": 5 * MS, "status": 200, "payload": BODY}
    return line | {"request_headers": {"Authorization": "Bearer hunter2"}, "responses": responses, **more}


def aiperf_summary():
    return {
        "aiperf_version": "0.13.0",
        "request_count": stats(8, "requests"),
        "error_request_count": stats(2, "requests"),
        "request_throughput": stats(1.9, "requests/sec"),
        "benchmark_duration": stats(4, "sec"),
        "request_latency": stats(400.0, p99=450.0),
        "output_sequence_length": stats(30, "tokens"),
        "error_summary": [{"error_details": {"code": 429, "message": "slow down"}, "count": 2}],
        "input_config": {
            "endpoint": {"urls": ["http://user:hunter2@host/?key=hunter2"], "type": "chat"},
            "phases": [{"name": "warmup", "concurrency": 1}, {"name": "profiling", "rate": 2.0}],
            "tokenizer": {"name": "t"},
        },
    }


def guidellm_request(at=0.0, error=None, tokens=3):
    moments = {"targeted_start": -0.005, "request_start": 0, "request_end": 0.2}
    moments |= {"first_token_iteration": 0.1, "last_token_iteration": 0.16}
    timings = {name: EPOCH + at + moment for name, moment in moments.items()}
    return {
        "request_args": json.dumps({"headers": {"Authorization": "Bearer hunter2"}, "body": BODY}),
        "output": "a b c",
        "info": {"timings": timings | {"request_iterations": 5}, "error": error},
        "input_metrics": {"total_tokens": 11},
        "output_metrics": {"total_tokens": tokens},
    }


def guidellm_benchmark(successful, errored=(), incomplete=(), start=0.0, **strategy):
    requests = {"successful": successful, "errored": errored, "incomplete": incomplete}
    return {
        "config": {
            "strategy": strategy or {"type_": "synchronous"},
            "backend": {"model": "m", "api_key": "hunter2"},
        },
        "metrics": {"request_totals": {status: len(group) for status, group in requests.items()}},
        "requests": requests,
        "start_time": EPOCH + start,
        "end_time": EPOCH + 10,
    }


def guidellm_report(*benchmarks):
    return {"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": list(benchmarks)}


def vllm_summary(**more):
    return {
        "backend": "openai",
        "model_id": "m",
        "num_prompts": 3,
        "request_rate": "inf",
        "max_concurrency": 2,
        "duration": 2.0,
        "completed": 2,
        "total_input_tokens": 20,
        "total_output_tokens": 10,
        "mean_ttft_ms": 150.0,
        "median_ttft_ms": 150.0,
        "p99_ttft_ms": 199.0,
        "p99.9_ttft_ms": 199.9,
    } | more


def vllm_detailed(**more):
    lists = {
        "input_lens": [10, 10, 10],
        "output_lens": [3, 0, 7],
        "ttfts": [0.1, 0.0, 0.2],
        "itls": [[0.02, 0.04], [], [0.3, 0.3]],
        "generated_texts": ["a b c", "", "a b c d e f g"],
        "errors": ["", "Too Many Requests", ""],
        "start_times": [5000.0, 5000.5, 5001.1],
        "latencies": [0.17, 0.0, 0.9],
    }
    return vllm_summary(**lists | more)


def ray_responses():
    good = {"error_code": None, "error_msg": "", "inter_token_latency_s": 0.1, "ttft_s": 0.6}
    good |= {"end_to_end_latency_s": 1.1, "number_output_tokens": 11, "number_input_tokens": 50}
    return [
        good,
        good | {"error_code": 429, "ttft_s": 0, "end_to_end_latency_s": 0, "number_output_tokens": 1},
    ]


def ray_summary():
    return {
        "model": "m",
        "num_concurrent_requests": 5,
        "results_inter_token_latency_s_mean": 0.1,
        "results_ttft_s_quantiles_p50": 0.6,
        "results_ttft_s_stddev": float("nan"),
        "results_number_output_tokens_mean": 11.0,
        "results_number_output_tokens_min": "11",
        "results_number_errors": 3,
        "results_error_code_frequency": "{429.0: 2, -1.0: 1}",
        "results_num_completed_requests": 1,
        "results_num_completed_requests_per_min": 30.0,
    }


def sglang_summary(**more):
    return {
        "backend": "sglang",
        "dataset_name": "random",
        "request_rate": float("inf"),
        "max_concurrency": 2,
        "server_info": {"model_path": "m", "api_key": "hunter2"},
        "duration": 2.0,
        "completed": 2,
        "total_input_tokens": 20,
        "total_output_tokens": 10,
        "total_output_tokens_retokenized": 10,
        "median_e2e_latency_ms": 480.0,
        "median_ttft_ms": 150.0,
        "median_tpot_ms": 65.0,
        "median_itl_ms": 40.0,
        "accept_length": None,
    } | more


def sglang_detailed(**more):
    lists = {
        "input_lens": [10, 10, 10],
        "output_lens": [3, 0, 7],
        "ttfts": [0.1, 0.0, 0.2],
        "itls": [[0.02, 0.04], [], [0.1, 0.1, 0.1, 0.15, 0.15]],
        "generated_texts": ["a b c", "", "a b c d e f g"],
        "errors": ["", 'Too Many Requests: {\n"error": "slow down"\n}', ""],
    }
    return sglang_summary(**lists | more)


def inference_perf_summary(**successes):
    def spread(mean):
        return {"mean": mean, "min": mean / 2, "median": mean, "p99.9": mean * 2, "max": mean * 2}

    latency = {
        "request_latency": spread(0.5),
        "time_to_first_token": spread(0.1),
        "time_per_output_token": spread(0.02),
        "inter_token_latency": spread(0.021),
    }
    good = {"count": 8, "latency": latency, "throughput": {"requests_per_sec": 2.0}}
    return {
        "load_summary": {"count": 10, "requested_rate": 2.5},
        "successes": good | {"prompt_len": spread(50), "output_len": spread(20)} | successes,
        "failures": {"count": 2, "request_latency": None},
    }


def inference_perf_request(info=None, **more):
    """Return a request that was sent at 500 s, by default in the layout of version 0.7."""
    reply = {"output_tokens": 3, "chunk_times": [500.1, 500.12, 500.16]}
    return {
        "start_time": 500.0,
        "end_time": 500.2,
        "request": json.dumps(BODY),
        "response": "",
        "info": info or {"request_metrics": {"text": {"input_tokens": 11}}, "response_metrics": reply},
        "error": None,
    } | more


EVERY_FORM = {
    "genai-perf export": genai_export(genai_request(STREAM), genai_request({5: delta("a")}, at=300)),
    "genai-perf ids": genai_export(
        genai_request({10: 1, 20: [2, 3]}, output="output_ids", input_ids=[4, 5]), kind="triton_c_api"
    ),
    "genai-perf summary": genai_summary(),
    "aiperf records": aiperf_record(),
    "aiperf raw": aiperf_raw(STREAM),
    "aiperf summary": aiperf_summary(),
    "guidellm report": guidellm_report(
        guidellm_benchmark([guidellm_request()], [guidellm_request(1, "bad")])
    ),
    "vllm-bench summary": vllm_summary(),
    "vllm-bench detailed": vllm_detailed(),
    "sglang summary": sglang_summary(),
    "sglang detailed": sglang_detailed(),
    "inference-perf summary": inference_perf_summary(),
    "inference-perf requests": [inference_perf_request()],
    "ray-llmperf responses": ray_responses(),
    "ray-llmperf summary": ray_summary(),
}


def write(folder, *values):
    path = folder / "result.txt"
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def codes(result):
    return [finding.code for finding in result.findings]
