"""Small traces in each agent format, and ways to look at what they send."""

import json
from itertools import takewhile

import anyio
from fakes import virtual_run

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()


def saved(folder, rows, name="trace.jsonl"):
    (path := folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


class Model:
    """Takes a fixed time for each reply, and counts prompts as a chat server would."""

    form = "chat"

    def __init__(self, seconds=1.0, tokenizer=TOKENIZER):
        self.seconds, self.tokenizer = seconds, tokenizer

    async def generate(self, request, reply):
        await anyio.sleep(self.seconds)
        reply.text(" a")
        tokens = len(ids_of(request, self.tokenizer))
        reply.finish("length", prompt_tokens=tokens, output_tokens=request.output_tokens)


def ids_of(sent, tokenizer=TOKENIZER):
    return list(tokenizer.encode_chat(sent.messages or [{"role": "user", "content": sent.prompt}]))


def in_common(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def replayed(path, load=None, *, seconds=1.0, run=None, **options):
    trace = lp.Trace(path, TOKENIZER, **options)
    return virtual_run(Model(seconds), trace, load or lp.Replay(), **run or {})


def sends(result):
    """Return when each request left, by its output length, which the fixtures use as a name."""
    return {record.requested_output_tokens: round(record.sent_at, 3) for record in result.records}


def call(t, tokens, out, ids, **more):
    return {"t": t, "type": "n", "in": tokens, "out": out, "hash_ids": list(ids), **more}


def weka(*requests, block_size=16):
    return {"id": "s", "block_size": block_size, "hash_id_scope": "local", "requests": list(requests)}


def subagent(t, *requests, duration_ms=1000):
    return {"type": "subagent", "t": t, "duration_ms": duration_ms, "requests": list(requests)}


AGENT = weka(
    call(0, 70, 1, range(4), api_time=2, think_time=0),
    subagent(5, call(0, 40, 2, [20, 21], api_time=2), call(3, 60, 3, [20, 21, 22], api_time=2, think_time=1)),
    subagent(6, call(0, 40, 4, [20, 30], api_time=20)),
    call(14, 100, 5, range(6), api_time=2, think_time=12),
    call(30, 120, 6, range(7), api_time=2, think_time=14),
)
"""The first subagent ends at 10, before its parent's second request. The other ends at 26, after it."""


def chat(chat_id, parent, at, tokens, out, ids):
    lengths = {"input_length": tokens, "output_length": out, "hash_ids": list(ids)}
    return {
        "chat_id": chat_id,
        "parent_chat_id": parent,
        "timestamp": at,
        "type": "text",
        "turn": 1,
        **lengths,
    }


def span(name, start, end, parent=None, **attributes):
    facts = {f"gen_ai.{key.replace('__', '.')}": value for key, value in attributes.items()}
    times = {
        edge: f"2026-02-25T10:00:{seconds:06.3f}"
        for edge, seconds in (("start_time", start), ("end_time", end))
    }
    return {"trace_id": "t", "span_id": name, "parent_span_id": parent, **times, "attributes": facts}


def model_call(name, start, end, tokens, out, parent=None, **more):
    return span(
        name,
        start,
        end,
        parent,
        operation__name="chat",
        usage__input_tokens=tokens,
        usage__output_tokens=out,
        **more,
    )


def round_of(session, index, tokens, prefix, out, began, ended, day=1):
    events = [("tool_result", began), ("text", ended)]
    return {
        "session_id": session,
        "round_index": index,
        "input_tokens_total": tokens,
        "prefix_tokens": prefix,
        "output_tokens": out,
        "timing_events": [
            {"event_type": kind, "timestamp": f"2026-06-{day:02}T05:40:{at:02}Z"} for kind, at in events
        ],
    }


MOONCAKE = [
    {"session_id": "a", "timestamp": 0.0, "input_length": 600, "output_length": 1, "hash_ids": [0, 1]},
    {"session_id": "b", "timestamp": 500.0, "input_length": 100, "output_length": 2},
    {"session_id": "a", "delay": 400.0, "input_length": 200, "output_length": 3, "hash_ids": [2]},
]


SPANS = [
    span("root", 0, 20, operation__name="invoke_agent"),
    model_call("a", 0, 2, 40, 1, "root"),
    span("helper", 3, 9, "root", operation__name="invoke_agent"),
    model_call("b", 3, 8, 50, 2, "helper"),
    span("tool", 3, 4, "root", operation__name="execute_tool"),
    model_call("c", 10, 12, 90, 3, "root", usage__cache_read__input_tokens=0),
]


def as_otlp(spans):
    def converted(one):
        times = {
            f"{e}TimeUnixNano": str(int(1.77e18 + float(one[f"{e}_time"][-6:]) * 1e9))
            for e in ("start", "end")
        }
        pairs = [
            {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": str(value)}}
            for key, value in one["attributes"].items()
        ]
        return {
            "traceId": "t",
            "spanId": one["span_id"],
            "parentSpanId": one["parent_span_id"] or "",
            **times,
            "attributes": pairs,
        }

    return [{"resourceSpans": [{"scopeSpans": [{"spans": list(map(converted, spans))}]}]}]


MESSAGES = [
    {
        "turn": 1,
        "role": "user",
        "content": "Fix it",
        "system": "Be brief",
        "tools": [{"type": "function", "function": {"name": "run"}}],
    },
    {
        "turn": 2,
        "role": "assistant",
        "reasoning_content": "Look first",
        "tool_calls": [{"id": "c", "function": {"name": "run", "arguments": "ls"}}],
    },
    {
        "turn": 3,
        "role": "tool",
        "tool_results": [{"tool_call_id": "c", "content": "a.py"}],
        "delay_seconds": 2.5,
    },
    {"turn": 4, "role": "assistant", "content": "Done"},
]
