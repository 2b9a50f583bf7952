"""Measures records again in another tokenizer's tokens."""

from typing import Any, Literal

from attrs import evolve, fields_dict

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._core.results.metrics import TOKEN_FIGURES, Summary
from llmperf_sdk._core.results.output import OutputCounts, count_output, counted_by, log_of, text_counter
from llmperf_sdk._core.results.placement import CountText
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import as_records
from llmperf_sdk._prompts.counting import PromptCounter


def recount(run: RunData, tokenizer: Tokenizer, count: Literal["text", "model"]) -> RunData:
    """Return the run with every count made again. One whose text was not kept becomes None."""
    count_prompt = PromptCounter(tokenizer, run.settings.backend.get("form", "text"), bare=count == "text")
    count_text = text_counter(tokenizer)
    records, warmups = (
        as_records(_recounted(record, count_prompt, count_text) for record in part)
        for part in (run.records, run.warmup_records)
    )
    ending = run.ending
    if ending.reported:
        unknown: dict[str, Any] = {name: fields_dict(Summary)[name].default for name in TOKEN_FIGURES}
        ending = evolve(ending, reported=evolve(ending.reported, **unknown))
    if whole := ending.part_of:  # what the old counts lacked is now for the part's own records to show
        findings = tuple(f for f in whole.findings if f.code not in ("unknown_counts", "tpot_unknown"))
        ending = evolve(ending, part_of=evolve(whole, findings=findings))
    settings = evolve(run.settings, tokenizer=describe(tokenizer), recounted=count)
    return evolve(run, settings=settings, records=records, warmup_records=warmups, ending=ending)


def _recounted(record: RequestRecord, count_prompt: PromptCounter, count_text: CountText) -> RequestRecord:
    if record.inputs is not None:  # only its first text was kept, and it has no output
        return evolve(record, prompt_tokens=None, prompt_counted_by=None)
    has_prompt = (record.prompt is not None or record.messages is not None) and not record.images
    prompt_tokens = count_prompt.count(record.prompt, record.messages) if has_prompt else None
    counts = OutputCounts(
        output_tokens=None, output_counted_by=None, reasoning_tokens=None, chunk_tokens=(), tpot=None
    )
    if record.text is not None:
        counts = count_output(log_of(record), count_text, ok=record.status == "ok")
    later_tokens = (counts["output_tokens"] or 0) - 1
    if not record.chunk_times and later_tokens > 0 and record.ttft is not None and record.latency is not None:
        counts["tpot"] = (record.latency - record.ttft) / later_tokens  # another tool's: one token came first
    return evolve(
        record, prompt_tokens=prompt_tokens, prompt_counted_by=counted_by(None, prompt_tokens), **counts
    )
