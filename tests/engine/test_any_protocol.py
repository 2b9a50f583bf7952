"""What a backend of any protocol can report, and the engine's last word on it."""

import asyncio
import socket
import time

import anyio
import httpx
import pytest
from fakes import Calls, Numbered, Steady, Words, codes, in_virtual_time, near, play, virtual_run

import llmperf_sdk as lp


def one(generate, run=virtual_run, **options):
    return run(Calls(generate), Numbered(1), lp.Concurrency(1), **options).records[0]


def test_what_is_reported_inside_an_event_is_one_chunk():
    async def generate(request, reply):
        for total, texts in ((1, ["a"]), (4, [" b", " c", " d"])):
            await anyio.sleep(0.03)
            with reply.event():
                for text in texts:
                    reply.text(text)
                reply.usage(output_tokens=total)
        reply.finish("length")

    record = one(generate)
    assert (record.chunk_times, record.chunk_tokens, record.tpot) == (near((0.03, 0.06)), (1, 3), near(0.01))


def test_an_event_may_carry_the_time_at_which_it_came_in():
    stamps = []

    async def generate(request, reply):
        stamps.extend([time.perf_counter(), time.perf_counter() + 0.02])
        await anyio.sleep(0.1)
        for at in (*stamps, stamps[0]):
            with reply.event(at):
                reply.text("a")
        reply.finish("stop")

    first, second, out_of_order = one(generate, lp.run).chunk_times
    assert second - first == near(stamps[1] - stamps[0]) and first >= 0 and out_of_order == second


@pytest.mark.parametrize("at", [time.time, lambda: 0.0, lambda: "now"])
def test_a_time_from_another_clock_fails_the_request(at):
    async def generate(request, reply):
        with reply.event(at()):
            reply.text("a")
        reply.finish("stop")

    record = one(generate, lp.run)
    assert (record.error_kind, record.chunk_times) == ("adapter", ()) and "at must be" in record.error


def test_output_with_no_text_has_a_latency():
    result = play((40, "output", None), (45, "finish", "stop"), stream=False, tokenizer=Words())
    record = result.records[0]
    assert (record.status, record.latency, record.ttft, record.tpot) == ("ok", near(0.04), None, None)
    assert codes(result) <= {"too_few_samples", "short_window"}


@pytest.mark.parametrize(
    ("failure", "kind", "attempts", "limited"),
    [
        ({}, "server", 1, False),
        ({"kind": "protocol"}, "protocol", 1, False),
        ({"kind": "truncated"}, "truncated", 2, False),
        ({"http_status": 400}, "http", 1, False),
        ({"kind": "http", "http_status": 502}, "http", 2, False),
        ({"http_status": 429}, "http", 2, True),
        ({"kind": "http", "http_status": 503, "retry_after": 7}, "http", 2, True),
        ({"kind": "busy"}, "adapter", 1, False),
        ({"retry_after": -1}, "adapter", 1, False),
    ],
)
def test_a_typed_failure_acts_as_over_http(failure, kind, attempts, limited):
    async def generate(request, reply):
        reply.fail("busy", **failure)

    record = one(generate, retries=1)
    assert (record.error_kind, record.attempts, record.rate_limited) == (kind, attempts, limited)
    assert record.http_status == failure.get("http_status")
    if failure.get("retry_after") == 7:
        assert (record.retry_after, record.retry_time) == (7, near(7))


def test_a_connection_error_is_retried_and_stops_a_hopeless_run():
    async def generate(request, reply):
        raise ConnectionRefusedError("nobody there")

    assert one(generate, retries=2).attempts == 3
    result = virtual_run(Calls(generate), Numbered(), lp.Concurrency(1), requests=1000)
    assert result.summary.errors == {"connection": 100} and "stopped_early" in codes(result)


def test_a_client_librarys_own_error_for_a_connection_is_one_too_and_a_bug_is_not():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))

        async def generate(request, reply):
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                await client.get(f"http://127.0.0.1:{unused.getsockname()[1]}")

        assert one(generate, lp.run).error_kind == "connection"

    async def mistaken(request, reply):
        try:
            raise ConnectionError
        except ConnectionError as error:
            error.misspelt  # noqa: B018

    assert one(mistaken).error_kind == "adapter"


def test_only_the_first_sending_counts():
    steps = (
        (5, "sent", None),
        (15, "text", "a"),
        (50, "sent", None),
        (65, "text", "b"),
        (65, "finish", "stop"),
    )
    assert play(*steps).records[0].chunk_times == near((0.01, 0.06))
    assert play(*steps[1:]).records[0].chunk_times == near((0.015, 0.065))


async def _blocks(reply):
    time.sleep(0.15)


async def _waits_for_a_thread(reply):
    await anyio.to_thread.run_sync(time.sleep, 0.15)


async def _swallows(reply):
    try:
        await anyio.sleep(9)
    except BaseException:
        return


async def _blames_the_server(reply):
    await _swallows(reply)
    reply.fail("cancelled", http_status=503)


@pytest.mark.parametrize("wait", [_blocks, _waits_for_a_thread, _swallows, _blames_the_server])
def test_nothing_after_the_timeout_changes_the_outcome(wait):
    async def generate(request, reply):
        reply.text("a")
        await wait(reply)
        reply.text("b")
        reply.finish("stop")

    record = one(generate, lp.run, timeout=0.1, retries=1)
    assert (record.status, record.error_kind, record.latency, record.attempts) == (
        "failed",
        "timeout",
        None,
        1,
    )


def test_a_swallowed_cancellation_is_no_success():
    async def generate(request, reply):
        reply.text("a")
        await _swallows(reply)
        reply.finish("stop")

    with lp.start(Calls(generate), Numbered(), lp.Concurrency(1), requests=5) as job:
        while not job.progress.in_flight:
            time.sleep(0.01)
    assert [record.status for record in job.result().records] == ["cancelled"]


def test_reports_after_the_request_has_ended_are_ignored():
    replies = []

    async def generate(request, reply):
        for earlier in replies:
            with earlier.event():
                earlier.text("late")
            earlier.note(late=1)
            earlier.fail("late")
        replies.append(reply)
        reply.text("a")
        reply.finish("stop")

    records = virtual_run(Calls(generate), Numbered(3), lp.Concurrency(1)).records
    assert [(r.text, r.error, r.extra) for r in records] == [("a", None, {})] * 3


class Pooled(Steady):
    async def __aenter__(self):
        self.session = object()

    async def __aexit__(self, *error):
        pass


def test_a_client_that_is_kept_as_session_is_no_method():
    backend = Pooled()
    assert [virtual_run(backend, Numbered(1), lp.Concurrency(1)).summary.succeeded for _ in "ab"] == [1, 1]


def test_two_runs_cannot_enter_one_backend():
    async def main():
        backend = Pooled()
        runs = (lp.arun(backend, Numbered(3), lp.Concurrency(1)) for _ in "ab")
        return await asyncio.gather(*runs, return_exceptions=True)

    first, second = asyncio.run(main())
    assert first.summary.succeeded == 3
    assert isinstance(second, lp.ConfigError) and "session()" in str(second)


def test_an_unknown_form_is_refused():
    with pytest.raises(lp.ConfigError, match="unknown form"):
        in_virtual_time(
            lambda: lp.arun(Calls(Steady().generate, form="messages"), Numbered(1), lp.Concurrency(1))
        )
