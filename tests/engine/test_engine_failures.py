import asyncio
import math
import threading
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio.testing
from fakes import Calls, Numbered, Steady, codes, near, play, virtual_run

import llmperf_sdk as lp

ONE = lp.Concurrency(1)


class Yields:
    def __init__(self, requests):
        self.requests = requests


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(3), asyncio.CancelledError(), OSError("\udc80")])
def test_an_adapter_that_raises_fails_that_request_alone(error):
    async def generate(request, reply):
        if request.prompt == "1":
            raise error
        reply.finish()

    records = lp.run(Calls(generate), Numbered(3), ONE).records
    assert [record.error_kind for record in records] == [None, "adapter", None]
    assert records[1].error.startswith(f"the adapter raised {type(error).__name__}")


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ((9, "text", "b"), "truncated"),
        ((9, "fail", "overloaded"), "server"),
        ((9, "text", b"b"), "adapter"),
        ((9, "finish", "length", {"output_tokens": -1}), "adapter"),
        ((9, "finish", "length", {"output_tokens": 2**40}), "adapter"),
    ],
)
def test_only_a_proper_end_is_a_success(last, kind):
    result = play((5, "text", "a"), last)
    assert (result.summary.errors, result.summary.ttft.count) == ({kind: 1}, 0)
    assert (result.records[0].latency, result.records[0].text[0]) == (None, "a")


def test_a_stalled_server_ends_at_the_timeout():
    result = virtual_run(Steady(math.inf), Numbered(2), ONE, timeout=0.05)
    assert [record.ended_at for record in result.records] == near([0.05, 0.1])
    assert (result.summary.errors, result.summary.latency.p50) == ({"timeout": 2}, None)


def test_a_timeout_on_asyncio_is_not_blamed_on_the_adapter():
    assert lp.run(Steady(1000), Numbered(2), ONE, timeout=0.02).summary.errors == {"timeout": 2}


def test_timeouts_make_the_tail_a_lower_bound():
    result = virtual_run(Steady(slow={3: math.inf}), Numbered(20), lp.Concurrency(20), timeout=0.05)
    assert set(result.summary.latency.lower_bounds) == {"mean", "max", "p95", "p99"}
    assert "lower_bounds" in codes(result)
    assert ">=20.0" in str(result)


def test_every_bad_option_is_named_before_traffic(tmp_path):
    backend, options = Steady(), {"requests": 0, "duration": math.nan, "warmup": -1, "timeout": "1"}
    with pytest.raises(lp.ConfigError) as caught:
        lp.run(backend, [], 4, objectives=7, progress=1, out=tmp_path / "a", **options)
    assert all(
        name in str(caught.value) for name in (*options, "workload", "load must", "objective", "progress")
    )
    assert (backend.prompts, list(tmp_path.iterdir())) == ([], [])
    with pytest.raises(lp.ConfigError, match=r"backend needs.*when to stop.*did you mean 'ttft'"):
        lp.run("openai", Numbered(), ONE, objectives="tft <= 1s")


@pytest.mark.parametrize(
    ("requests", "message"),
    [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: [], "no requests"), (lambda _: ["a"], "not str")],
)
def test_a_workload_that_fails_early_sends_nothing(requests, message, tmp_path):
    backend = Steady()
    with pytest.raises(lp.ConfigError, match=message):
        lp.run(backend, Yields(requests), ONE, requests=3, out=tmp_path / "a")
    assert (backend.prompts, list(tmp_path.iterdir())) == ([], [])


def test_a_workload_that_hangs_at_once_is_given_up():
    release = threading.Event()
    with pytest.raises(lp.ConfigError, match="no request for"):
        waiting = partial(lp.arun, Steady(), Yields(lambda _: [release.wait()]), ONE, requests=1)
        trio.run(waiting, clock=trio.testing.MockClock(rate=5000))
    release.set()


@pytest.mark.parametrize("hangs", [False, True])
def test_a_workload_that_fails_mid_run_keeps_the_records(hangs, tmp_path):
    release = threading.Event()

    def requests(context):
        yield lp.Request("0")
        release.wait()
        raise OSError("no file \udcff")

    async def generate(request, reply):
        reply.finish()
        if not hangs:
            release.set()

    options = {"requests": 3, "timeout": 0.05 if hangs else 60, "out": tmp_path / "a"}
    result = lp.run(Calls(generate), Yields(requests), ONE, **options)
    release.set()
    assert (result.summary.succeeded, result.findings[0].code) == (1, "stopped_early")
    assert ("no request for" if hangs else "OSError: no file") in result.findings[0].message
    assert lp.load_result(tmp_path / "a") == result


def test_a_backend_that_fails_to_close_keeps_the_result(tmp_path):
    @asynccontextmanager
    async def session():
        yield Steady()
        raise OSError("stuck")

    result = virtual_run(Calls(print, session=session), Numbered(2), ONE, out=tmp_path / "a")
    assert (result.summary.succeeded, result.findings[0].code) == (2, "close_failed")
    assert lp.load_result(tmp_path / "a") == result


def test_progress_ends_with_the_totals():
    seen = []
    lp.run(Steady(), Numbered(5), lp.Concurrency(2), warmup=2, progress=seen.append)
    assert (seen[-1].succeeded, seen[-1].failed, seen[-1].in_flight, seen[-1].warmed_up) == (3, 0, 0, 2)
    assert seen[-1].elapsed >= 0.06  # one stream sent at least three requests of 20 ms


def test_a_progress_callback_that_raises_costs_nothing():
    result = lp.run(Steady(), Numbered(2), ONE, progress=lambda progress: 1 / 0)
    assert (result.summary.succeeded, result.findings[0].code) == (2, "progress_failed")
