"""Reads OpenTelemetry's GenAI spans. A trace is a session, and an agent inside another is a subagent."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.request import Message, Request, count_images, prompt_json
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._datasets.conversations import recorded_reply
from llmperf_sdk._datasets.values import token_count
from llmperf_sdk._traces.disk import grouped
from llmperf_sdk._traces.otel_messages import instructions_in, messages_in, tools_in
from llmperf_sdk._traces.otel_spans import Span, spans
from llmperf_sdk._traces.source import Source, naming
from llmperf_sdk._traces.steps import Session, Step, link_by_time

_MODEL_CALLS = ("chat", "generate", "generate_content", "text_completion")


def sessions(source: Source, count_text: Callable[[str], int]) -> Iterator[Session]:
    for trace in grouped(spans(source)):
        by_id = {span.id: span for span in trace}  # an exporter that retries writes a span twice
        above = _ancestors(by_id)
        calls = sorted(filter(_is_model_call, by_id.values()), key=lambda span: span.start)
        wrappers = {
            span.id for call in calls for span in above[call.id]
        }  # a framework's span around a client's
        calls = [call for call in calls if call.id not in wrappers]
        if not calls:
            continue
        agents = {
            call.id: [s.id for s in above[call.id] if _operation(s) == "invoke_agent"] for call in calls
        }
        main = agents[calls[0].id][:1]
        steps, prefixes = [], _Prefixes()
        parents: dict[str, str | None] = {}
        for call in calls:
            chain = [agent for agent in agents[call.id] if agent not in main]
            parents |= zip(chain, [None, *chain], strict=False)
            with naming(call.where):
                steps.append(step := _step(call, count_text, prefixes))
            step.subagent = chain[-1] if chain else None
        yield link_by_time(steps, parents, set())


def _ancestors(by_id: Mapping[str, Span]) -> dict[str, list[Span]]:
    """Return the agents and model calls above each span, the outermost first."""
    # An export of model calls alone lacks all their parents. One that has its root should be whole.
    is_whole = any(span.parent is None for span in by_id.values())
    above: dict[str, list[Span]] = {}
    for span in by_id.values():
        path: dict[str, Span] = {}
        while span.id not in above:
            if span.id in path:
                raise ConfigError(f"{span.where}: its parents lead back to it, in a cycle")
            path[span.id] = span
            if span.parent is not None and span.parent in by_id:
                span = by_id[span.parent]
            elif span.parent is not None and is_whole:
                raise ConfigError(
                    f"{span.where}: its parent, span {span.parent:.60}, is missing from the trace"
                )
            else:
                above[span.id] = []
        for inner in reversed(path.values()):
            if inner.id not in above:
                outer = by_id[inner.parent or ""]
                matters = _is_model_call(outer) or _operation(outer) == "invoke_agent"
                above[inner.id] = [*above[outer.id], outer] if matters else above[outer.id]
    return above


def _operation(span: Span) -> object:
    return span.attributes.get("operation.name")


def _is_model_call(span: Span) -> bool:
    has_output = any(name in span.attributes for name in ("usage.output_tokens", "usage.completion_tokens"))
    return (
        _operation(span) in _MODEL_CALLS
        if _operation(span)
        else has_output or "input.messages" in span.attributes
    )


def _count(span: Span, *names: str) -> int | None:
    name = next((name for name in names if span.attributes.get(name) is not None), None)
    return None if name is None else max(0, token_count(f"gen_ai.{name}", span.attributes[name]))


def _step(span: Span, count_text: Callable[[str], int], prefixes: "_Prefixes") -> Step:
    facts = span.attributes
    chat, output = (
        messages_in(facts, "input.messages"),
        _count(span, "usage.output_tokens", "usage.completion_tokens"),
    )
    chat = chat and [*instructions_in(facts), *chat]
    if output is None:
        reply = facts.get("output.text") or "".join(
            map(recorded_reply, messages_in(facts, "output.messages"))
        )
        output = count_text(fix_surrogates(str(reply))) or _count(span, "request.max_tokens")
    prompt = _count(span, "usage.input_tokens", "usage.prompt_tokens")
    if not span.has_failed and (output is None or (prompt is None and not chat)):
        raise ConfigError(
            "this model call has neither the lengths (gen_ai.usage) nor the texts of both its sides"
        )
    step = Step(span.where, span.start, prompt or 0, 0 if span.has_failed else output or 0)
    step.duration = span.end - span.start
    if chat and prompt is None:
        step.messages, step.tools = chat, tools_in(facts)
        step.prompt_tokens = count_text(
            prompt_json(Request(messages=chat)).decode()
        )  # about; it is counted later
    else:
        step.has_images = bool(chat) and count_images(Request(messages=chat)) > 0
    prefixes.share(step, chat, _count(span, "usage.cache_read.input_tokens", "usage.cache_read_input_tokens"))
    return step


class _Prefixes:
    """Works out what each prompt shares with earlier ones: by its messages, or else by its cache hits."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Step, int]] = {}
        self._steps: list[Step] = []

    def share(self, step: Step, chat: Sequence[Message], cached: int | None) -> None:
        texts = [json.dumps(message, sort_keys=True) for message in chat]
        openings = list(accumulate(texts, lambda before, text: hash((before, text)), initial=0))[1:]
        unknown = (self._steps[-1], cached) if self._steps and cached and not chat else (None, 0)
        earlier, shared = next((self._known[o] for o in reversed(openings) if o in self._known), unknown)
        step.continue_from(earlier, shared, len(self._steps))
        self._steps.append(step)
        # The tokens that are new are spread over the new messages by their characters.
        new = [
            (opening, len(text))
            for opening, text in zip(openings, texts, strict=True)
            if opening not in self._known
        ]
        characters, done = sum(size for _, size in new), 0
        for opening, size in new:
            done += size
            self._known[opening] = step, shared + max(0, step.prompt_tokens - shared) * done // characters
