"""The transports inside someone else's process: its event loop, its stalls and its clock."""

import asyncio
import os
import sys
import threading
import time

import httpx
import pytest
import trio
import uvloop
from scripted import HOLD, Listed, Server, chat, delta, stream

import llmperf_sdk as lp

GOOD = stream(*chat("a", "b"))
ENDING = chat("a")[1:]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's stamps and /proc")
on_both_loops = pytest.mark.parametrize("host", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


def measure(backend, count=1):
    return lp.arun(backend, Listed(count=count), lp.Concurrency(count), timeout=30)


@on_both_loops
def test_two_runs_share_a_backend_and_a_loop(link, host):
    link.serve(GOOD)

    async def main(backend):
        return await asyncio.gather(measure(backend, 2), measure(backend, 3))

    assert [result.summary.succeeded for result in host(main(link.backend()))] == [2, 3]


def test_trio_gets_httpx(serve, ca, ca_file):
    options = {"url": serve(GOOD, tls=ca).url, "model": "m", "verify": ca_file}
    result = trio.run(measure, lp.get_backend("openai", **options))
    assert (result.records[0].text, result.settings.backend["transport"]) == ("ab", "httpx")
    with pytest.raises(lp.ConfigError, match="Trio"):
        trio.run(measure, lp.get_backend("openai", transport="tuned", **options))


def test_a_supplied_client_is_used_and_left_open(serve):
    server = serve(GOOD)

    async def main():
        async with httpx.AsyncClient(headers={"x-team": "blue"}, params={"region": "eu"}) as client:
            url = f"{server.url}?version=1"
            return await measure(
                lp.get_backend("openai", url=url, model="m", client=client)
            ), client.is_closed

    result, closed = asyncio.run(main())
    assert (result.records[0].text, closed, server.requests[0].headers["x-team"]) == ("ab", False, "blue")
    assert dict(httpx.URL(server.requests[0].path).params) == {"version": "1", "region": "eu"}


@linux_only
@on_both_loops
@pytest.mark.parametrize("cancelled", [False, True])
def test_nothing_is_left_behind(transport, host, cancelled, ca, ca_file):
    async def once():
        with Server(stream(delta("a"), HOLD) if cancelled else GOOD, tls=ca) as server:
            backend = lp.get_backend("openai", url=server.url, model="m", transport=transport, verify=ca_file)
            task = asyncio.ensure_future(measure(backend, 4))
            while cancelled and len(server.requests) < 4 and not task.done():
                await asyncio.sleep(0.005)
            if cancelled:
                task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() if cancelled else task.result().summary.succeeded == 4
        await asyncio.sleep(0.02)  # a loop closes its sockets on a later turn
        ours = [thread for thread in threading.enumerate() if "llmperf" in thread.name]
        return len(os.listdir("/proc/self/fd")), len(ours), len(asyncio.all_tasks())

    async def main():
        return await once(), await once()  # the loop opens some descriptors of its own on first use

    before, after = host(main())
    assert after[0] <= before[0]
    assert after[1:] == (0, 1)


def run_with_stall(link, *during):
    """The loop is blocked while the server plays these steps, and for a while after."""
    blocked, written, resumed = threading.Event(), threading.Event(), threading.Event()
    steps = lambda: blocked.wait(20), 0.02, *during, written.set, lambda: resumed.wait(20), 0.05
    server = link.serve(stream(0.05, delta("a"), *steps, *ENDING))

    async def main():
        task = asyncio.ensure_future(measure(link.backend()))
        while not (task.done() or (server.requests and len(server.requests[0].writes) == 2)):
            await asyncio.sleep(0.005)
        for _ in range(10):
            await asyncio.sleep(0.002)
        blocked.set()
        written.wait(20)
        time.sleep(0.15)
        for _ in range(10):
            await asyncio.sleep(0.002)
        resumed.set()
        return await task

    return asyncio.run(main()), server.requests[0].writes


def stall_is_reported(link, *during):
    result = run_with_stall(link, *during)[0]
    return result.records[0].client_lag >= 0.05 and "client_lag" in [f.code for f in result.findings]


@linux_only
@pytest.mark.parametrize("transport", ["tuned"])
def test_a_stall_leaves_kernel_stamps_true(link):
    result, (_, first, second, *_) = run_with_stall(link, delta("b"))
    record = result.records[0]
    gap = record.chunk_times[1] - record.chunk_times[0]
    assert second[0] - first[1] - 0.05 <= gap <= second[1] - first[0] + 0.05
    assert record.client_lag == 0


@pytest.mark.parametrize("transport", ["httpx"])
def test_without_kernel_stamps_any_stall_is_reported(link):
    assert stall_is_reported(link, delta("b"))


@pytest.mark.parametrize("later", [delta("c"), b": ping\n\n", b":"], ids=["token", "comment", "fragment"])
def test_a_stall_that_merges_packets_is_reported(plain, later):
    assert stall_is_reported(plain, delta("b"), 0.06, later)


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_wall_clock_corrupts_nothing(plain, monkeypatch, step):
    def set_clock():
        monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + step * 10**9)

    began = time.perf_counter()
    record = plain.record(stream(0.02, delta("a"), 0.02, set_clock, delta("b"), 0.02, delta("c"), *ENDING))
    assert 0.02 <= record.ttft <= record.chunk_times[1] <= record.latency
    assert 0.06 <= record.latency <= time.perf_counter() - began


def test_a_rate_out_of_reach_is_reported(plain):
    plain.serve(GOOD)
    load = lp.Rate(500_000, arrivals="constant", max_concurrency=16)
    result = lp.run(plain.backend(), Listed(count=500), load)
    assert result.summary.succeeded == 500
    assert result.summary.send_lag.max > 0.005
    assert {"send_lag", "rate_not_reached"} & {finding.code for finding in result.findings}
