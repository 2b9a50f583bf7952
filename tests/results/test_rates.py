"""Rates against arithmetic: a closed loop obeys Little's law, and a healthy server keeps up with a rate."""

import anyio
import pytest
from fakes import Numbered, Queue, Steady, codes, virtual_run
from pytest import approx

import llmperf_sdk as lp


def both_rates(summary):
    return summary.requests_per_second, summary.output_tokens_per_second


class Slots(Queue):
    """Makes eight tokens in a request's seconds, and shows them "as made", "at the end" or "never"."""

    def __init__(self, slots, seconds, shown):
        super().__init__(slots, seconds)
        self.shown = shown

    async def generate(self, request, reply):
        async with self.limiter:
            for _ in range(8):
                await anyio.sleep(self.seconds / 8)
                if self.shown == "as made":
                    reply.text(" word")
        if self.shown == "at the end":
            reply.text(" word" * 8)
        reply.finish("length", output_tokens=8)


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
    assert both_rates(result.summary) == approx((50, 50), rel=0.03)
    assert "short_window" not in codes(result)


@pytest.mark.parametrize("shown", ["as made", "at the end", "never"])
@pytest.mark.parametrize("warmup", [0, 60])
@pytest.mark.parametrize(
    "load", [lp.Concurrency(60), lp.Concurrency(60, ramp=0), lp.Rate(100), lp.Rate(100, max_concurrency=60)]
)
def test_waiting_in_a_queue_is_no_throughput(load, warmup, shown):
    result = virtual_run(Slots(2, 0.04, shown), Numbered(), load, duration=4, warmup=warmup)
    assert both_rates(result.summary) == approx((50, 400), rel=0.02)


@pytest.mark.parametrize("shown", ["as made", "at the end", "never"])
def test_a_stage_is_credited_with_the_backlog_that_it_served(shown):
    load = lp.Stages([(lp.Rate(rate, arrivals="constant"), 3) for rate in (150, 40, 10)])
    stages = virtual_run(Slots(2, 0.04, shown), Numbered(), load).summary_by("stage")
    assert [both_rates(stage) for stage in stages.values()] == [approx((50, 400), rel=0.02)] * 3
