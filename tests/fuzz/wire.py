"""Targets for what a server sends. Each gives its cases: a check, and an input to start from."""

import gzip
import json
from contextlib import suppress
from functools import partial
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import bedrock_stand_in as bedrock
import httpx
from scripted import DONE, chat, delta, sse, usage
from tgi_stand_in import PREFILL, TEXT, TOKENS

import llmperf_sdk as lp
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk.http._backend import decoder_for
from llmperf_sdk.http._framing import Lines, ServerSentEvents, WholeBody
from llmperf_sdk.http._prometheus import MetricsPage

_URL = "http://127.0.0.1:9"  # never connected to
_CLOCK = SimpleNamespace(now=lambda: 0.0, stalled_since=lambda stamp: None)


def _pieces(data):
    random = Random(data)
    cuts = sorted(random.choices(range(len(data) + 1), k=random.choice((1, 4, 40))))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)]) if start < end]


def _frames_alike(kind, data):
    def events(pieces):
        framing = kind()
        return [event for piece in pieces for event in framing.feed(piece)] + framing.close()

    data = data[:400]
    whole = events([data])
    assert events(_pieces(data)) == whole
    assert events(data[at : at + 1] for at in range(len(data))) == whole
    assert events(f"{part}\n\n".encode("latin-1") for part in data.decode("latin-1").split("\n\n")) == events(
        [data + b"\n\n"]
    )


def framing():
    odd = b'\xef\xbb\xbf: hi\r\n\r\nevent: error\rdata: a\rdata:b\r\rerror: c\n\n{"error":1}\n\ndata: \n\n'
    seeds = (odd, b"data: 1\n\ndata: 2\n\n", b"".join(chat("a", "é")))
    kinds = (Lines, ServerSentEvents, WholeBody)
    return [(partial(_frames_alike, kind), seed) for kind in kinds for seed in seeds]


def eventstream():
    backend = lp.get_backend("bedrock", url=_URL, model="m")

    def check(headers, data):
        """The checksums are mended, or no mutation would get past them."""
        payload, _, raw_headers = data.partition(b"\n")
        _decodes(backend, 200, b"\n" + bedrock.message(headers, payload, raw_headers))

    frames = bedrock.reply(bedrock.piece(text="a"), *bedrock.TOOL_CALL)
    payloads = {
        "contentBlockDelta": b'{"delta":{"toolUse":{"input":"{"},"text":"a"}}',
        "messageStop": b'{"stopReason":"end_turn"}',
    }
    payloads["metadata"] = b'{"usage":{"inputTokens":1,"outputTokens":2},"metrics":{"latencyMs":3}}'
    return [
        (partial(_decodes, backend, 200), b"\n" + b"".join([*frames[:-2], ending]))
        for ending in (b"".join(frames[-2:]), bedrock.exception("throttlingException", "a"))
    ] + [
        (partial(check, {":event-type": kind}), data + b"\n\x01i\x04abcd\x01s\x07\0\x01a")
        for kind, data in payloads.items()
    ]


def _decodes(backend, status, data):
    """The first line holds the headers."""
    top, _, body = data.partition(b"\n")
    pairs = (pair.partition("=") for pair in top.decode("latin-1").split(";"))
    headers = {name: value.strip('"') for name, _, value in pairs}

    def outcome(pieces):
        log = ReplyLog(_CLOCK)
        request = lp.Request("p", output_tokens=4, token_detail=len(data) % 3 > 0)
        decoder = decoder_for(backend, lp.Reply(log, request))
        decoder.head(status, headers)
        for number, piece in enumerate(pieces):
            decoder.feed(piece, 1.0 + number, 0.5 if number % 2 else None, exact=True)
        decoder.end(99.0, "it broke off" if len(data) % 7 == 0 else None)
        kind = log.failure and log.failure[0]
        assert kind != "adapter", log.failure
        return kind or (log.text, log.usage, log.finished, log.finish_reason)

    whole, cut = outcome(filter(None, [body])), outcome(_pieces(body))
    assert whole == cut or "content-encoding" in headers, (whole, cut)


def _replies():
    """For each dialect: its options, the events of a stream, and a whole body."""
    counts = {"prompt_tokens": 5, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}}
    timings = {"timings": {"prompt_ms": 1.5, "predicted_ms": 3}, "metrics": {"queue_time_ms": 1}}
    entries = [{"token": "token_id:7", "id": 7, "logprob": -0.5}]
    calls = [{"index": 0, "function": {"name": "f", "arguments": "{}"}}]
    said = {"content": "a", "reasoning": "r", "tool_calls": calls, "token_id": 3}
    choice = {"index": 0, "finish_reason": "stop", "logprobs": {"content": entries}, "token_ids": [7]}
    answer = {"id": "r", "choices": [choice | {"message": said}], "usage": counts, **timings}
    parts = delta([{"text": "a"}, {"thinking": [{"text": "b"}]}], reasoning_details=[{"summary": "s"}])
    talk = [parts, delta(**said), sse({"choices": [choice | {"delta": said}], **timings}), usage(3), DONE]
    logprobs = {"tokens": ["a"], "token_logprobs": [-0.5], "token_ids": [7]}
    text = {"choices": [choice | {"text": "a", "logprobs": logprobs}], "token": TOKENS[0], "usage": counts}
    text["prompt"] = [{"text": "a", "logprobs": logprobs}]
    for name in ("openai", "together"):
        yield name, {"api": "chat"}, talk, answer
        yield name, {"api": "completions"}, [sse(text), DONE], text
    yield "tgi", {"api": "chat"}, talk, answer
    yield "azure", {}, talk, answer

    call = {"type": "function_call", "id": "c", "name": "f", "arguments": "{}"}
    output = [call, {"type": "message", "content": [{"text": "a", "logprobs": entries}]}]
    used = {"input_tokens": 5, "output_tokens": 3, "cache_read_input_tokens": 1}
    response = {"id": "r", "status": "completed", "output": output, "usage": used, **timings}
    events = [
        {"type": "response.output_text.delta", "delta": "a", "logprobs": entries},
        {"type": "response.output_item.added", "item": call, "output_index": 1},
        {"type": "response.function_call_arguments.delta", "delta": "{}", "item_id": "c"},
        {"type": "response.completed", "response": response, **timings},
    ]
    yield "openai", {"api": "responses"}, map(sse, events), response

    blocks = [{"type": "text", "text": "a"}, {"type": "tool_use", "name": "f", "input": {"a": 1}}]
    message = {"type": "message", "id": "m", "content": blocks, "stop_reason": "end_turn", "usage": used}
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 1, "content_block": blocks[1]},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "{}"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": used},
        {"type": "message_stop"},
    ]
    yield "anthropic", {}, map(sse, events), message

    details = {"finish_reason": "length", "generated_tokens": 2, "prefill": PREFILL, "tokens": TOKENS[:2]}
    last = {"index": 2, "token": TOKENS[1], "generated_text": TEXT, "details": details}
    yield "tgi", {}, [sse({"index": 1, "token": TOKENS[0]}), sse(last)], last

    end = {"done": True, "done_reason": "length", "prompt_eval_count": 5, "eval_count": 2}
    end |= {"total_duration": 9, "prompt_eval_duration": 2, "eval_duration": 3, "load_duration": 1}
    calls = [{"function": {"index": 0, "name": "f", "arguments": {"a": 1}}}]
    piece = {"response": "a", "thinking": "t", "message": {"content": "a", "tool_calls": calls}}
    piece["logprobs"] = entries
    for api in ("chat", "generate"):
        yield "ollama", {"api": api}, [f"{json.dumps(one)}\n".encode() for one in (piece, end)], piece | end

    parts = [{"text": "t", "thought": True}, {"text": "a"}, {"functionCall": {"name": "f", "args": {"a": 1}}}]
    whole = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "responseId": "r"}
    whole["usageMetadata"] = {"promptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 1}
    yield "gemini", {}, [sse(whole)], whole

    event = {"text_output": "a", "finish_reason": "length", "num_input_tokens": 3, "num_output_tokens": 1}
    moments = "arrival_time_ns first_scheduled_time_ns first_token_time_ns last_token_time_ns".split()
    event |= {name: 10 + number for number, name in enumerate(moments)}
    for server in ("vllm", "tensorrt-llm"):
        yield "triton", {"server": server}, [sse(event)] * 2, event


def dialects():
    top = b'openai-processing-ms="5";x-queue-time="1";x-total-time="7";x-prompt-tokens="5"\n'
    waits = b'retry-after="Wed, 21 Oct 2015 07:28:00 GMT";retry-after-ms="x";x-ratelimit-reset="1"\n'
    error = {"error": {"message": "overloaded", "code": 429}, "detail": [{"msg": "no"}]}
    cases = []
    for name, options, events, body in _replies():
        build = partial(lp.get_backend, name, url=_URL, model="m", api_key="secret-key", **options)
        streamed, events = build(), list(events)
        cases += [
            (partial(_decodes, streamed, 200), top + b"".join(events)),
            (partial(_decodes, streamed, 200), top + events[0] + sse(error)),
            (partial(_decodes, build(stream=False), 200), top + json.dumps(body).encode()),
            (partial(_decodes, streamed, 429), waits + json.dumps(error).encode()),
        ]
    vectors = {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 1}}
    converse = {"output": {"message": {"content": [{"text": "a"}]}}, "stopReason": "end_turn"}
    for name, options, body in [
        ("openai", {"api": "embeddings"}, vectors),
        ("openai", {"api": "rerank"}, [{"index": 0, "score": 1, "meta_info": {"prompt_tokens": 2}}]),
        ("tei", {}, [[0.5]]),
        ("bedrock", {}, converse),
    ]:
        backend = lp.get_backend(name, url=_URL, model="m", stream=False, **options)
        cases.append((partial(_decodes, backend, 200), top + json.dumps(body).encode()))
    return [*cases, (cases[0][0], b"content-encoding=gzip\n" + gzip.compress(b"".join(chat("a")), mtime=0))]


def prometheus():
    names = {"vllm:num_requests_waiting": "waiting", "vllm:kv_cache_usage_perc": "kv_cache_usage"}
    page = MetricsPage(httpx.URL(_URL), {}, None, None, names, ())

    def check(data):
        with suppress(lp.LLMPerfError):
            json.dumps(page.read(lambda url, headers: httpx.Response(200, content=data)), allow_nan=False)

    series = [f'{name}{{engine="{n}",model="a \\"}} b"}} 0.5 1700000000' for name in names for n in (0, 1)]
    return [(check, "\n".join(["# TYPE a gauge", *series, "vllm:num_requests_waiting 3\n"]).encode())]


TARGETS = {target.__name__: target for target in (framing, eventstream, dialects, prometheus)}
