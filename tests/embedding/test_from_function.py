"""Any callable as a backend."""

import threading
import time

import anyio
import pytest
from fakes import Numbered, Words, near, virtual_run

import llmperf_sdk as lp


def one(answer, **options):
    return lp.run(
        lp.from_function(answer), Numbered(1, tokenizer=Words()), lp.Concurrency(1), **options
    ).records[0]


def test_an_async_generator_is_timed_piece_by_piece():
    async def answer(request):
        for pause, piece in ((0.1, None), (0.1, "one"), (0.01, ""), (0.04, " two"), (0.05, " three")):
            await anyio.sleep(pause)
            yield piece

    result = virtual_run(lp.from_function(answer), Numbered(1, tokenizer=Words()), lp.Concurrency(1))
    record = result.records[0]
    assert (record.ttft, record.latency, record.tpot) == near((0.2, 0.3, 0.05))
    assert (record.text, record.output_tokens, result.settings.backend["name"]) == (
        "one two three",
        3,
        "answer",
    )


def test_a_blocking_generator_has_a_thread_for_each_of_100_streams_and_is_timed_there():
    everyone, spans = threading.Barrier(100, timeout=30), {}

    def answer(request):
        called = time.perf_counter()
        everyone.wait()
        before = time.perf_counter()
        yield "a"
        spans[request.prompt] = before - called, time.perf_counter() - before
        time.sleep(0.05)
        yield " b"

    result = lp.run(lp.from_function(answer), Numbered(100), lp.Concurrency(100, ramp=0))
    assert result.summary.succeeded == 100
    for record in result.records:
        waited = spans[record.prompt][0]
        assert waited <= record.ttft and record.latency - record.ttft >= 0.05
    assert sorted(r.ttft - sum(spans[r.prompt]) for r in result.records)[50] < 0.001


async def _pieces():
    yield "a"
    yield " b"


async def _opens_a_stream(request):
    return _pieces()


async def _opens_a_blocking_stream(request):
    return iter(["a", " b"])


async def _whole(request):
    return "a b"


@pytest.mark.parametrize(
    ("answer", "streams"),
    [
        (lambda request: ["a", " b"], True),
        (lambda request: _pieces(), True),
        (_opens_a_stream, True),
        (_opens_a_blocking_stream, True),
        (lambda request: "a b", False),
        (_whole, False),
        (lambda request: _whole(request), False),
    ],
)
def test_any_shape_of_function_works_and_a_whole_reply_has_no_first_token(answer, streams):
    record = one(answer)
    assert (record.status, record.text, record.ttft is not None) == ("ok", "a b", streams)
    assert record.latency > 0


def _breaks(request):
    yield "a"
    raise ConnectionResetError("gone")


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (_breaks, "connection", "gone"),
        (lambda request: [{"text": "a"}], "adapter", "yielded dict"),
        (lambda request: None, "adapter", "returned NoneType"),
        (lambda request: [], "server", "no output"),
    ],
)
def test_failures_say_what_happened(answer, kind, words):
    record = one(answer)
    assert (record.status, record.error_kind) == ("failed", kind) and words in record.error


def test_a_blocking_generator_times_out_and_is_closed():
    release, closed = threading.Event(), threading.Event()

    def answer(request):
        try:
            yield "a"
            release.wait(30)
            while True:
                yield "late"
        finally:
            closed.set()

    record = one(answer, timeout=0.3)
    release.set()
    assert (record.error_kind, record.text) == ("timeout", "a") and closed.wait(30)


def test_it_travels_to_workers():
    backend = lp.from_function(lambda request: [request.prompt])
    result = lp.run(backend, Numbered(4), lp.Concurrency(2), workers=2)
    assert [record.text for record in result.records] == ["0", "1", "2", "3"]
