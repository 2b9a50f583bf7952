import math
import time

import anyio
import numpy as np
import pytest
from fakes import Calls, Numbered, Steady, codes, in_virtual_time, near, virtual_run
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp


def sends(records):
    return [record.sent_at for record in records]


@pytest.mark.parametrize("streams", [10, 128, 1000])
def test_no_hidden_cap_and_latency_stays_flat(streams):
    backend = Steady()
    summary = virtual_run(backend, Numbered(), lp.Concurrency(streams), requests=streams).summary
    assert backend.most_open == summary.succeeded == streams
    assert (summary.concurrency, summary.latency.min, summary.latency.max) == near((streams, 0.02, 0.02))


def test_a_slow_request_holds_only_its_own_slot():
    result = virtual_run(Steady(tokens=1, slow={0: 0.5}), Numbered(), lp.Concurrency(4), requests=10)
    assert sends(result.records) == near([0] * 4 + [0.01] * 3 + [0.02] * 3)
    assert result.records[0].send_lag is None


def test_ramp_spreads_first_sends_outside_the_window():
    result = virtual_run(Steady(0.1, tokens=1), Numbered(), lp.Concurrency(4, ramp=0.08), duration=0.3)
    assert sends(result.records[:5]) == near([0, 0.02, 0.04, 0.06, 0.1])
    summary = result.summary
    assert (summary.window_start, summary.window) == near((0.08, 0.3))
    assert (summary.succeeded, summary.ttft.count) == (16, 12)


def test_constant_rate_keeps_absolute_deadlines():
    result = virtual_run(Steady(0.005, tokens=1), Numbered(), lp.Rate(200, arrivals="constant"), duration=1)
    assert sends(result.records) == near([n / 200 for n in range(200)])
    assert (result.summary.send_lag.max, result.summary.requests_per_second) == near((0, 200))


def test_client_work_never_shifts_the_timetable():
    async def busy(request, reply):
        time.sleep(0.005)
        reply.sent()
        reply.finish()

    result = lp.run(Calls(busy), Numbered(), lp.Rate(5000, arrivals="constant"), requests=40)
    assert [record.due_at for record in result.records] == near([n / 5000 for n in range(40)])
    assert result.summary.send_lag.max > 0.19
    assert "rate_not_reached" in codes(result)


def test_poisson_gaps_are_exponential_and_follow_the_seed():
    def times(seed, requests):
        result = virtual_run(Steady(tokens=1), Numbered(seed=seed), lp.Rate(2000), requests=requests)
        return sends(result.records)

    first = times(1, 1000)
    gaps = np.sort(np.diff(first))
    distance = np.abs(1 - np.exp(-2000 * gaps) - np.arange(1, 1000) / 999).max()
    assert distance < 1.63 / math.sqrt(999)  # Kolmogorov-Smirnov at 1%
    assert times(1, 5) == near(first[:5])
    assert times(2, 5) != near(first[:5])


def test_due_requests_wait_at_the_limit_and_the_wait_shows():
    load = lp.Rate(100, arrivals="constant", max_concurrency=1)
    result = virtual_run(Steady(0.02), Numbered(), load, requests=4, objectives=["ttft <= 45ms"])
    assert [record.send_lag for record in result.records] == near([0, 0.02, 0.04, 0.06])
    assert [record.ttft_from_due for record in result.records] == near([0.02, 0.04, 0.06, 0.08])
    assert (result.summary.latency.max, result.summary.latency_from_due.max) == near((0.03, 0.09))
    assert (result.summary.requests_per_second, result.summary.goodput) == near((1 / 0.03, 1 / 0.06))


@pytest.mark.parametrize(("size", "requests", "dropped"), [(None, None, 7), (None, 5, 2), (5, None, 2)])
def test_requests_still_waiting_at_the_end_are_dropped(size, requests, dropped):
    load = lp.Rate(100, arrivals="constant", max_concurrency=1)
    result = virtual_run(Steady(0.03), Numbered(size), load, duration=0.1, requests=requests)
    assert [record.status for record in result.records] == ["ok"] * 3 + ["dropped"] * dropped
    assert (result.records[-1].sent_at, result.summary.dropped) == (None, dropped)
    assert "max" in result.summary.latency_from_due.lower_bounds
    assert codes(result) & {"rate_not_reached", "workload_ended"} == {"rate_not_reached"}


def test_duration_stops_sending_then_drains():
    result = virtual_run(Steady(0.02), Numbered(), lp.Concurrency(1), duration=0.1)
    assert [record.ended_at for record in result.records] == near([0.03, 0.06, 0.09, 0.12])
    assert (result.summary.window, result.summary.latency.count) == near((0.1, 4))


@pytest.mark.parametrize("load", [lp.Concurrency(2), lp.Rate(100), lp.Rate(1000, max_concurrency=1)])
@pytest.mark.parametrize("options", [{}, {"requests": 9}, {"duration": 9}])
def test_a_finite_workload_ends_the_run(load, options):
    result = virtual_run(Steady(), Numbered(5), load, **options)
    assert [record.prompt for record in result.records] == list("01234")
    assert ("workload_ended" in codes(result)) == bool(options)


def test_a_workload_used_up_by_warm_up_says_so():
    result = virtual_run(Steady(), Numbered(2), lp.Concurrency(1), warmup=2)
    assert (result.records, codes(result)) == ((), {"workload_ended"})


def test_warm_up_hands_over_without_draining():
    result = virtual_run(Steady(0.02, tokens=1, slow={0: 0.05}), Numbered(4), lp.Concurrency(2), warmup=2)
    assert [(r.index, r.prompt) for r in result.warmup_records] == [(0, "0"), (1, "1")]
    assert [(r.index, r.prompt) for r in result.records] == [(0, "2"), (1, "3")]
    assert sends(result.records) == near([0.02, 0.04])
    assert result.summary.ttft.max == near(0.02)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    load=st.builds(lp.Concurrency, st.integers(1, 6), ramp=st.sampled_from([0, 0.02]))
    | st.builds(lp.Rate, st.just(300), max_concurrency=st.none() | st.integers(1, 3)),
    fates=st.lists(st.sampled_from(["ok", "raise", "cut", "hang"]), min_size=1, max_size=12),
    warmup=st.integers(0, 3),
    duration=st.sampled_from([None, 0.015]),
)
def test_one_record_for_each_request(load, fates, warmup, duration):
    fates, seen = ["ok"] * warmup + fates, []

    async def generate(request, reply):
        seen.append(request.prompt)
        fate = fates[int(request.prompt)]
        await anyio.sleep(math.inf if fate == "hang" else 0.007)
        if fate == "raise":
            raise OSError
        if fate == "ok":
            reply.finish()

    options = {"requests": len(fates) - warmup, "warmup": warmup, "duration": duration, "timeout": 0.02}
    result = virtual_run(Calls(generate), Numbered(), load, **options)
    sent = [r for r in (*result.warmup_records, *result.records) if r.status != "dropped"]
    kinds = {"ok": None, "raise": "adapter", "cut": "truncated", "hang": "timeout"}
    assert sorted(record.prompt for record in sent) == sorted(seen)
    assert all(record.error_kind == kinds[fates[int(record.prompt)]] for record in sent)
    assert [record.index for record in result.records] == list(range(len(result.records)))
    assert duration or len(sent) == len(fates)
    assert "workload_ended" not in codes(result)


def test_cancelling_accounts_for_requests_in_flight_and_waiting(tmp_path):
    async def generate(request, reply):
        await anyio.sleep(0.025)
        if request.prompt == "0":
            return reply.finish()
        scope.cancel()
        await anyio.sleep_forever()

    async def main():
        nonlocal scope
        with anyio.CancelScope() as scope:
            load = lp.Rate(50, arrivals="constant", max_concurrency=1)
            await lp.arun(Calls(generate), Numbered(), load, requests=9, out=tmp_path / "a")

    scope = None
    in_virtual_time(main)
    result = lp.load_result(tmp_path / "a")
    assert [record.status for record in result.records] == ["ok", "cancelled", "dropped"]
    assert result.findings[0].code == "interrupted"
