"""The default transport keeps its schedule. Client and server share a loop whose time is virtual."""

import asyncio
import re
from itertools import pairwise

import pytest
from fakes import Numbered
from scripted import DONE, delta
from virtual_loop import on_virtual_clock

import llmperf_sdk as lp

TTFT, GAP = 0.5, 0.25
LATENCY = TTFT + 2 * GAP


def near(expected):
    """Within the turns of the loop that the requests took."""
    return pytest.approx(expected, abs=0.002)


def measure(load, pauses=(TTFT, GAP, GAP), **options):
    """Gives the result, and when the server got each request, counted from the first."""
    arrivals = []

    async def serve(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                arrivals.append(asyncio.get_running_loop().time())
                events = [delta("a")] * (len(pauses) - 1) + [delta("c", finish="length") + DONE]
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % sum(map(len, events)))
                for pause, event in zip(pauses, events, strict=True):
                    await asyncio.sleep(pause)
                    writer.write(event)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            backend = lp.get_backend("openai", url=url, model="m")
            return await lp.arun(backend, Numbered(output_tokens=len(pauses)), load, **options)

    result = on_virtual_clock(main())
    assert result.settings.backend["transport"] == "tuned"
    return result, [at - arrivals[0] for at in arrivals]


def test_a_rate_reaches_the_server_on_its_timetable():
    result, arrivals = measure(lp.Rate(4, arrivals="constant"), duration=5)
    assert arrivals == near([n / 4 for n in range(20)])
    assert [(r.send_lag, *r.chunk_times) for r in result.records] == [near((0, 0.5, 0.75, 1.0))] * 20
    assert sum(r.connect_time is not None for r in result.records) == 5  # as many as were ever in flight


def test_streams_ramp_up_and_send_again_at_once():
    _, arrivals = measure(lp.Concurrency(4, ramp=0.8), requests=12)
    assert arrivals == near([wave * LATENCY + stream * 0.2 for wave in range(3) for stream in range(4)])


def test_a_request_over_the_limit_waits_and_the_wait_is_recorded():
    result, arrivals = measure(lp.Rate(10, arrivals="constant", max_concurrency=1), requests=3)
    assert arrivals == near([0, 1, 2])
    assert [record.send_lag for record in result.records] == near([0, 0.9, 1.8])


def test_a_timeout_ends_the_request_and_frees_the_stream():
    result, arrivals = measure(lp.Concurrency(1), requests=2, timeout=0.6)
    assert arrivals == near([0, 0.6])
    assert [(record.error_kind, record.text) for record in result.records] == [("timeout", "a")] * 2


def test_streams_join_evenly_although_the_transport_puts_off_decoding():
    _, arrivals = measure(lp.Concurrency(16), pauses=[0.005] * 64, requests=64)
    assert max(after - before for before, after in pairwise(arrivals[:16])) < 2 * 0.32 / 16
