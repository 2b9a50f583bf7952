"""Rates against arithmetic: a closed loop obeys Little's law, and a healthy server keeps up with a rate."""

import pytest
from fakes import Numbered, Queue, Steady, codes, virtual_run
from pytest import approx

import llmperf_sdk as lp


@pytest.mark.parametrize("load", [lp.Concurrency(1), lp.Concurrency(8), lp.Concurrency(8, ramp=0)])
@pytest.mark.parametrize("seconds", [0.31, 0.35, 0.39, 1.05])
def test_a_closed_loop_obeys_littles_law_wherever_the_window_ends(load, seconds):
    backend = Steady(0.06, 0.01, 5, prompt_tokens=20)
    options = {"objectives": ["ttft <= 1"], "prices": {"hour": 3600}}
    summary = virtual_run(backend, Numbered(), load, duration=seconds, **options).summary
    rate = load.streams / 0.1
    rates = (summary.requests_per_second, summary.goodput, summary.output_tokens_per_second)
    assert rates == approx((rate, rate, 5 * rate), rel=0.01)
    assert (summary.prompt_tokens_per_second, summary.cost_per_request) == approx(
        (20 * rate, 1 / rate), rel=0.01
    )


@pytest.mark.parametrize("latencies", [3, 4.5, 10])
def test_a_rate_that_the_server_keeps_up_with_is_the_throughput(latencies):
    load = lp.Rate(100, arrivals="constant")
    result = virtual_run(Steady(0.1, 0.1, 4), Numbered(), load, duration=0.4 * latencies)
    rates = (result.summary.requests_per_second, result.summary.output_tokens_per_second)
    assert (rates, codes(result)) == (approx((100, 400), rel=0.03), {"too_few_samples"})


@pytest.mark.parametrize("rate", [60, 100, 200])
@pytest.mark.parametrize("warmup_seconds", [0, 1, 3])
@pytest.mark.parametrize("seconds", [1, 2, 5])
def test_a_backlog_from_the_warm_up_leaves_the_throughput_as_it_is(rate, warmup_seconds, seconds):
    load = lp.Rate(rate, arrivals="constant")
    result = virtual_run(Queue(2, 0.04), Numbered(), load, duration=seconds, warmup=warmup_seconds * rate)
    summary = result.summary
    assert (summary.requests_per_second, summary.output_tokens_per_second) == approx((50, 50), rel=0.03)
    assert "short_window" not in codes(result)
