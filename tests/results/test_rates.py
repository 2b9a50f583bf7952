"""Rates against arithmetic: a closed loop obeys Little's law, and a healthy server keeps up with a rate."""

from statistics import fmean

import anyio
import pytest
from fakes import Numbered, Queue, Steady, Talks, codes, virtual_run, virtual_search
from other_server import Engine, OtherServer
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


@pytest.mark.parametrize(("streams", "prompt", "output"), [(8, 2000, 32), (16, 512, 64)])
def test_a_server_that_speeds_up_as_it_fills_and_drains_has_its_steady_figures(streams, prompt, output):
    engine, workload = Engine(noise=0), Numbered(prompt_tokens=prompt, output_tokens=output)
    result = virtual_run(OtherServer(engine), workload, lp.Concurrency(streams), requests=4 * streams)
    # A round has a step for each token and one to join in, each stream's prompt, and each one's tokens.
    steps = (output + 1) * engine.step
    each = (output - 1) * (engine.seconds(1, prompt + output / 2, 0) - engine.step) + prompt * 1.5e-4
    latency, summary = steps + streams * each, result.summary
    assert (summary.requests_per_second, summary.latency.mean) == approx(
        (streams / latency, latency), rel=0.015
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


class Cycling:
    """Its replies have these lengths in turn, at 20 ms a token, of which ``shown`` come as they are made."""

    def __init__(self, lengths, *, shown=None, slots=10**6):
        self.lengths, self.shown, self.slots = lengths, shown, anyio.Semaphore(slots)
        self.stream = shown != 0

    async def generate(self, request, reply):
        tokens = self.lengths[int(request.prompt) % len(self.lengths)]
        shown = tokens if self.shown is None else self.shown
        async with self.slots:
            await anyio.sleep(0.02 * (tokens - shown))
            for _ in range(shown):
                await anyio.sleep(0.02)
                reply.text(" word")
        reply.text(" word" * tokens * (not shown))
        reply.finish("length", output_tokens=tokens, reasoning_tokens=tokens - shown if shown else 0)


@pytest.mark.parametrize("shown", [None, 5, 0])
@pytest.mark.parametrize("lengths", [[10, 50, 90], [10] * 9 + [160]])
@pytest.mark.parametrize("in_stage", [False, True])
def test_a_rate_is_sustained_whatever_the_lengths_and_however_they_show(shown, lengths, in_stage):
    load, backend = lp.Rate(30, arrivals="constant"), Cycling(lengths, shown=shown)
    result = virtual_run(backend, Numbered(), lp.Stages([(load, 5)]) if in_stage else load, duration=5)
    summary = result.summary_by("stage")[1] if in_stage else result.summary
    assert both_rates(summary) == approx((30, 30 * fmean(lengths)), rel=0.03)
    assert codes(result) == {"too_few_samples"}


def test_an_overloaded_server_that_does_not_stream_is_credited_with_its_work():
    backend = Cycling([10, 50, 90], shown=0, slots=4)
    result = virtual_run(backend, Numbered(), lp.Rate(10, arrivals="constant"), duration=6)
    assert result.summary.output_tokens_per_second == approx(4 / 0.02, rel=0.03)


def test_a_stage_of_a_closed_loop_leaves_out_its_change_of_level():
    load = lp.Stages([(lp.Concurrency(streams), 4) for streams in (32, 4, 32)])
    stages = virtual_run(Steady(0.1, 0.1, 10), Numbered(output_tokens=10), load).summary_by("stage")
    assert [stage.requests_per_second for stage in stages.values()] == approx([32, 4, 32], rel=0.01)


@pytest.mark.parametrize("levels", [[20], [20, 20], [10, 50], [50, 10], [10, 20, 40]])
@pytest.mark.parametrize("is_closed_loop", [False, True])
def test_a_whole_run_in_stages_leaves_out_the_first_filling(levels, is_closed_loop):
    loads = [lp.Concurrency(n) if is_closed_loop else lp.Rate(n, arrivals="constant") for n in levels]
    backend = Steady(0.1, 0.1, 10)  # a request takes a second, so n streams finish n a second
    result = virtual_run(backend, Numbered(output_tokens=10), lp.Stages([(load, 8) for load in loads]))
    assert both_rates(result.summary) == approx((fmean(levels), 10 * fmean(levels)), rel=0.03)


def test_few_requests_at_a_rate_lose_none_to_the_edges():
    result = virtual_run(Steady(), Numbered(), lp.Rate(1, arrivals="constant"), requests=5)
    assert result.summary.requests_per_second == approx(1)


def test_conversations_at_a_rate_count_once_they_overlap_as_usual():
    talks, load = Talks(turns=4, think_time=1), lp.Rate(5, arrivals="constant")
    assert virtual_run(Queue(99, 0.1), talks, load, duration=8).summary.requests_per_second == approx(
        20, rel=0.03
    )
    assert "short_window" in codes(virtual_run(Queue(99, 0.1), talks, load, duration=4))


def steady_tpot(engine, rate, prompt, output):
    """Solves a step's length: it has its streams' tokens, and the prompts that arrive meanwhile."""
    for_a_stream = engine.seconds(1, prompt + output / 2, 0) - engine.step
    return engine.step / (1 - rate * ((output - 1) * for_a_stream + prompt * 1.5e-4))


def test_a_batching_server_that_is_still_filling_meets_no_objective():
    load, workload = lp.Rate(11, arrivals="constant"), Numbered(prompt_tokens=100, output_tokens=64)
    tpot = steady_tpot(Engine(), 11, 100, 64)
    short, long = (
        virtual_run(
            OtherServer(Engine(noise=0)),
            workload,
            load,
            duration=seconds,
            objectives=[f"tpot.p50 <= {0.9 * tpot}"],
        )
        for seconds in (10, 50)
    )
    assert (short.summary.objectives_met, "short_window" in codes(short)) == (None, True)
    assert (long.summary.objectives_met, codes(long)) == (False, {"too_few_samples"})
    assert long.summary.tpot.p50 == approx(tpot, rel=0.03)


def test_a_search_lets_a_batching_server_settle_before_it_judges():
    engine, workload = Engine(noise=0, seats=512), Numbered(prompt_tokens=100, output_tokens=64)
    options = {"arrivals": "constant", "start": 12.5, "highest": 12.5, "max_runs": 2}
    found = virtual_search(OtherServer(engine), workload, ["tpot.p50 <= 100ms"], **options)
    assert steady_tpot(engine, 12.5, 100, 64) > 0.1
    assert [trial.verdict for trial in found.trials] == ["unknown", "missed"]


def test_a_long_warm_up_settles_a_batching_server():
    load, workload = lp.Rate(11, arrivals="constant"), Numbered(prompt_tokens=100, output_tokens=64)
    result = virtual_run(OtherServer(Engine(noise=0)), workload, load, duration=10, warmup=300)
    assert codes(result) == {"too_few_samples"}


def test_a_search_of_short_trials_finds_the_highest_rate_that_they_can_judge():
    engine, workload = Engine(noise=0), Numbered(prompt_tokens=100, output_tokens=64)
    options = {"arrivals": "constant", "start": 3, "duration": 12, "precision": 0.2}
    found = virtual_search(OtherServer(engine), workload, ["tpot.p50 <= 100ms"], **options)
    assert found.stopped_by == "unknown"
    assert found.capacity > 8
    assert steady_tpot(engine, found.capacity, 100, 64) <= 0.1
