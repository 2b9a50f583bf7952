"""Plain events are decoded many at a time, and must give the very record that ``read_event`` gives."""

from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import DONE, Listed, Server, chat, delta, sse, stream, usage

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk.http import PlainEvents
from llmperf_sdk.http._decoder import ResponseDecoder
from llmperf_sdk.http._reads import Reads

BACKEND = OpenAIBackend(url="http://127.0.0.1:1/v1", model="m")
CLOCK = Clock(now=lambda: 0.0)
texts = st.sampled_from(["a", " the", "é東🙂", "\n\ndata: ", "<think>", "</think>", "\u2028"])
counts = st.fixed_dictionaries(
    {"prompt_tokens": st.sampled_from([5, 5, 5, 6, 0]), "completion_tokens": st.integers(0, 9)},
    optional={
        "total_tokens": st.sampled_from([0, 6, 99]),
        "prompt_tokens_details": st.sampled_from([None, {"cached_tokens": 2}]),
        "reasoning_tokens": st.just(1),
    },
)
places = st.sampled_from(["content", "content", "reasoning", "reasoning_content", "text"])
ODD = [
    delta(""),
    delta(role="assistant"),
    delta("a", reasoning="b"),
    delta("a", finish="length"),
    delta("a", finish="abort"),
    delta(refusal="no"),
    delta("a", tool_calls=[{"function": {"name": "f", "arguments": "{"}}]),
    delta([{"text": "part"}]),
    usage(3),
    sse({"choices": [{"index": 1, "delta": {"content": "other"}}]}),
    sse({"choices": [{"delta": {"content": "a"}}, {"delta": {"content": "b"}}]}),
    sse({"choices": [{"message": {"content": "whole"}}]}),
    sse({"choices": [{"delta": {"content": "a"}}], "error": "broken"}),
    sse({"choices": [{"delta": {"content": "a"}}], "object": "error"}),
    sse({"choices": [{"delta": {"content": "a"}}], "timings": {"prompt_ms": 2}}),
    sse({"choices": [{"delta": {"content": "a"}}], "id": "late"}),
    b'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\n',
    b'data: {"choices":[{"delta":{"content":"a"}}]},{}\n\n',
    b'data: {"choices":\n\n',
    b"data: \n\n",
    b": ping\n\n",
    b"event: error\n",
    delta("a").replace(b"\n", b"\r\n"),
    DONE,
]


@st.composite
def streams(draw):
    """Runs of like events, as servers send them, with an odd one here and there."""
    events, identity = [], draw(st.sampled_from([{}, {"id": "r1"}]))
    for _ in range(draw(st.integers(1, 5))):
        place, running = draw(places), draw(st.none() | counts)
        for number, text in enumerate(draw(st.lists(texts, max_size=6))):
            choice = {"text": text} if place == "text" else {"delta": {place: text}}
            so_far = running and running | {"completion_tokens": running["completion_tokens"] + number}
            events.append(sse({**identity, "choices": [choice], "usage": so_far}))
        events += draw(st.lists(st.sampled_from(ODD), max_size=1))
    return events + draw(st.sampled_from([[], [DONE], [delta(finish="stop"), usage(7), DONE]]))


@st.composite
def batches(draw):
    events = draw(streams())
    body = b"".join(events)
    cuts = {end for end in accumulate(map(len, events)) if draw(st.integers(0, 3))}
    cuts |= draw(st.sets(st.integers(0, len(body)), max_size=2))
    found = [Reads()]
    for number, (start, end) in enumerate(pairwise(sorted({0, len(body), *cuts})), 1):
        if doubt := draw(st.sampled_from([None, None, (0.5, True), (number - 0.25, True), (0.5, False)])):
            found[-1].doubts[len(found[-1].data)] = doubt
        found[-1].data.append(body[start:end])
        found[-1].arrivals.append(float(number))
        if not draw(st.integers(0, 7)):
            found.append(Reads())
    return found


def decoded(every_batch, read_plain, **request):
    reply = lp.Reply(log := ReplyLog(CLOCK), lp.Request("p", **request))
    decoder = ResponseDecoder(BACKEND, lp.Mask(), reply, read_plain)
    decoder.head(200, {})
    for reads in every_batch:
        decoder.feed_all(reads)
    decoder.end(999.0)
    status = log.close()
    return (
        status,
        reply.response_id,
        vars(log) | {name: "".join(vars(log)[name]) for name in ("text", "reasoning")},
    )


@settings(max_examples=600)
@given(batches(), st.sampled_from([False, False, False, True]))
def test_any_stream_cut_anywhere_gives_the_same_reply(every_batch, token_detail):
    one_by_one = decoded(every_batch, None, token_detail=token_detail)
    assert decoded(every_batch, BACKEND.plain_events, token_detail=token_detail) == one_by_one


class Counting(OpenAIBackend):
    def __init__(self, **options):
        super().__init__(**options)
        self.alone = []

    def read_event(self, data, reply):
        self.alone.append(data)
        return super().read_event(data, reply)


class CountingWithBulk(Counting):
    plain_events = OpenAIBackend.plain_events


class BrokenBulk(Counting):
    def plain_events(self, events, reply):
        return PlainEvents([None] * len(events))


@pytest.mark.parametrize(
    ("kind", "sees_all"), [(Counting, True), (BrokenBulk, True), (CountingWithBulk, False)]
)
def test_read_event_sees_every_event_unless_the_same_class_reads_in_bulk(kind, sees_all):
    words = [f" w{number}" for number in range(60)]
    events = chat(*words)
    with Server(stream(*(step for event in events for step in (event, 0.003)))) as server:
        backend = kind(url=server.url, model="m")
        (record,) = lp.run(backend, Listed(), lp.Concurrency(1)).records
    assert (record.text, record.chunk_tokens) == ("".join(words), (1,) * 60)
    assert (len(backend.alone) == len(events)) is sees_all
