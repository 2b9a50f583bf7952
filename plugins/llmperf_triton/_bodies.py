"""Builds request bodies for each engine. Triton hands the fields to the model, so their names differ."""

import json
from typing import Any

import llmperf_sdk as lp


def tensorrt_llm(request: lp.Request) -> dict[str, Any]:
    if request.output_tokens is None:
        raise lp.ConfigError("TensorRT-LLM's ensemble needs output_tokens")
    top_k = request.top_k if (request.top_k or 0) > 0 else None
    top_p = request.top_p
    if request.temperature == 0:
        top_k, top_p = 1, None
    elif request.temperature and top_k is None and top_p is None:
        top_p = 1.0  # with neither, it decodes greedily at any temperature
    return {
        "max_tokens": request.output_tokens,
        "min_tokens": None if request.stop else request.output_tokens,
        "temperature": request.temperature or None,
        "top_k": top_k,
        "top_p": top_p,
        "seed": request.seed,
        "stop_words": request.stop or None,
        "return_perf_metrics": True,
        # The ensemble decodes each token alone, which loses spaces, so its text cannot be counted again.
        "return_num_input_tokens": True,
        "return_num_output_tokens": True,
    }


def vllm(request: lp.Request) -> dict[str, Any]:
    sampling = {
        "max_tokens": request.output_tokens,
        "ignore_eos": True if request.output_tokens else None,
        # A minimum would also override the stop sequences.
        "min_tokens": None if request.stop else request.output_tokens,
        "stop": request.stop or None,
        **{name: getattr(request, name) for name in ("temperature", "top_p", "top_k", "seed")},
    }
    return {
        # As text, because Triton's own "parameters" cannot hold a list.
        "sampling_parameters": json.dumps({k: v for k, v in sampling.items() if v is not None}),
        "return_finish_reason": True,
        "return_num_input_tokens": True,
        "return_num_output_tokens": True,
    }
