"""Whatever a server does, every request is accounted for, and no broken reply counts as a success."""

import asyncio
import gc
import os
import socket
import threading
import warnings
from contextlib import contextmanager

import pytest
from fakes import Numbered, codes
from faulty import BROKEN, SOUND, TEXT, FaultyServer
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import DONE, HOLD, Listed, chat, delta, stream, whole
from virtual_loop import on_fast_clock

import llmperf_sdk as lp

GOOD = stream(*chat("a"))
TIMEOUT = 0.25


@contextmanager
def nothing_left():
    def holdings():
        return set(threading.enumerate()), len(os.listdir("/dev/fd"))

    gc.collect()
    threads, descriptors = holdings()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)  # a socket that only the collector closed
        yield
        gc.collect(1)
    assert holdings()[0] <= threads
    assert holdings()[1] <= descriptors
    assert [str(warning.message) for warning in caught] == []


def run_on_asyncio(*plan, **options):
    async def main():
        result = await lp.arun(*plan, **options)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return result

    return asyncio.run(main())


def check(result, server, due):
    summary = result.summary
    assert summary.succeeded + summary.failed + summary.cancelled + summary.dropped == due
    assert [record.index for record in result.records] == list(range(due))
    for record in result.records:
        fates = server.fates[record.prompt]
        if record.status == "ok":
            assert (fates[-1] in SOUND, record.text) == (True, TEXT), fates
            assert record.output_tokens in (4, None)  # the time may run out between the end and the counts
        elif record.status == "failed":
            assert record.error
            assert (record.latency, record.error_kind in ("adapter", "client")) == (None, False)
            assert record.error_kind == "timeout" or fates[-1] in BROKEN, (fates, record.error)
    assert summary.latency.count == summary.succeeded


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    faults=st.sets(st.sampled_from(sorted(BROKEN)), min_size=1),
    share=st.sampled_from([0.3, 0.1, 1]),
    load=st.sampled_from([lp.Concurrency(16), lp.Rate(300), lp.Rate(400, max_concurrency=12)]),
    https=st.booleans(),
    retries=st.sampled_from([0, 2]),
)
@pytest.mark.parametrize("transport", ["tuned", "httpx"])
def test_any_mix_of_faults(transport, ca, ca_file, seed, faults, share, load, https, retries):
    with nothing_left(), FaultyServer(seed, faults, share, tls=ca if https else None) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", transport=transport, verify=ca_file)
        result = run_on_asyncio(backend, Numbered(), load, requests=32, timeout=TIMEOUT, retries=retries)
    check(result, server, 32)


def test_every_fault_at_once(link, tmp_path):
    with nothing_left(), FaultyServer(1, BROKEN, 0.8, tls=link.tls) as link.server:
        options = {"requests": 160, "timeout": 1, "out": tmp_path / "out"}
        result = run_on_asyncio(link.backend(), Numbered(), lp.Concurrency(48), **options)
    check(result, link.server, 160)
    assert {fate for fates in link.server.fates.values() for fate in fates} == {*BROKEN, *SOUND}
    assert 4 in {record.output_tokens for record in result.records if record.status == "ok"}
    assert lp.load_result(tmp_path / "out") == result


def test_a_timetable_that_stalls_is_accounted_for(plain):
    with FaultyServer(0, ["stall after headers"], 1) as plain.server:
        load = lp.Rate(100, arrivals="constant", max_concurrency=2)
        result = lp.run(plain.backend(), Numbered(), load, duration=0.3, timeout=0.4)
    check(result, plain.server, 30)
    assert (result.summary.errors, result.summary.dropped) == ({"timeout": 2}, 28)


def test_a_server_that_dies_mid_run_stops_the_run(link):
    server = link.serve(*[GOOD] * 20, stream(delta("a"), lambda: killer.start(), HOLD), stream(HOLD))
    killer = threading.Thread(target=server.stop)
    result = on_fast_clock(lp.arun(link.backend(), Numbered(), lp.Concurrency(1), duration=3600), speed=30)
    killer.join()
    assert [record.status for record in result.records[:21]] == ["ok"] * 20 + ["failed"]
    assert (result.summary.succeeded, result.records[20].error_kind) == (20, "truncated")
    assert result.findings[0].code == "stopped_early"
    assert "refused" in result.findings[0].message


@pytest.mark.parametrize("limit", [{"duration": 3600}, {"requests": 10**6}])
def test_a_dead_server_stops_the_run_with_the_reason(transport, limit):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        backend = lp.get_backend("openai", url=url, model="m", transport=transport)
        result = lp.run(backend, Numbered(), lp.Concurrency(4), **limit)
    assert 100 <= result.summary.failed == len(result.records) < 104
    assert (result.findings[0].code, "Connection refused" in result.findings[0].message) == (
        "stopped_early",
        True,
    )


def test_a_wrong_key_stops_the_run_with_the_reason(plain):
    plain.serve(whole({"error": "bad key"}, 401))
    result = lp.run(plain.backend(), Numbered(), lp.Rate(1000), duration=3600)
    assert (result.findings[0].code, "HTTP 401: bad key" in result.findings[0].message) == (
        "stopped_early",
        True,
    )


@pytest.mark.parametrize("status", [429, 500])
def test_a_storm_is_measured_to_its_end(plain, status):
    """Overload is what a benchmark is there to find."""
    plain.serve(*[whole(b"", status)] * 150, GOOD)
    result = lp.run(plain.backend(), Listed(count=160), lp.Concurrency(4))
    assert (result.summary.errors, result.summary.succeeded) == ({"http": 150}, 10)
    assert "stopped_early" not in codes(result)


def test_a_handshake_that_times_out_leaves_no_socket(transport):
    with nothing_left(), socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        backend = lp.get_backend("openai", url=url, model="m", transport=transport, verify=False)
        result = run_on_asyncio(backend, Listed(count=8), lp.Concurrency(4), timeout=0.1)
    assert result.summary.errors == {"timeout": 8}


def test_an_empty_reply_is_no_success_when_its_time_runs_out(plain):
    assert plain.record(stream(DONE, HOLD), timeout=0.05).status == "failed"


def test_a_reply_whose_counts_come_too_late_is_whole_and_uncounted(plain):
    record = plain.record(stream(delta("a"), delta("b"), delta(finish="length"), HOLD), timeout=1)
    assert (record.status, record.text, record.output_tokens, record.tpot) == ("ok", "ab", None, None)
