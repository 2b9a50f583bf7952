"""Measures records again in another tokenizer's tokens."""

from typing import Any

from attrs import evolve, fields

from llmperf_sdk._plan.counting import PromptCounter
from llmperf_sdk._protocols import Tokenizer
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._results.tokens import share_out, time_per_token


def recounted(record: RequestRecord, tokenizer: Tokenizer, count_prompt: PromptCounter) -> RequestRecord:
    """A count whose text was not kept becomes None: the old one is on another scale."""
    has_prompt = record.prompt is not None or record.messages is not None
    prompt = count_prompt(record.prompt, record.messages) if has_prompt else None
    calls = [part for call in record.tool_calls for part in (call.name, call.arguments)]
    shown = [record.reasoning or "", record.text or "", *calls]
    counts = [len(tokenizer.encode(text)) if text else 0 for text in shown]
    output = sum(counts) if record.text is not None else None

    shares, tpot = [], None
    if output is not None and record.chunk_times:
        chars = record.chunk_chars if any(record.chunk_chars) else None
        first = len(tokenizer.encode("".join(shown)[: chars[0]])) if chars else 1
        shares = share_out(output, chars or [1] * len(record.chunk_times), first)
        tpot = time_per_token(record.chunk_times, shares) if record.status == "ok" else None
    elif output and output > 1 and record.ttft is not None and record.latency is not None:
        tpot = (record.latency - record.ttft) / (output - 1)  # another tool's: one token came first
    return evolve(
        record,
        prompt_tokens=prompt,
        prompt_counted_by=None if prompt is None else "tokenizer",
        output_tokens=output,
        output_counted_by=None if output is None else "tokenizer",
        reasoning_tokens=counts[0] or None,
        chunk_tokens=shares,
        tpot=tpot,
    )


def without_counts(summary: Summary) -> Summary:
    counted: dict[str, Any] = {
        f.name: f.default for f in fields(Summary) if "tokens" in f.name or f.name == "tpot"
    }
    return evolve(summary, **counted)
