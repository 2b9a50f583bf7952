"""By default the streams of a closed loop start one by one, over about one request's time."""

from itertools import cycle, pairwise

import anyio
import pytest
from fakes import Calls, Numbered, Steady, codes, virtual_run
from other_server import Engine, OtherServer

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def gaps_between_sends(records):
    return [after - before for before, after in pairwise(sorted(record.sent_at for record in records))]


@pytest.mark.parametrize("limit", [{"requests": 96}, {"duration": 5}, {}])
@pytest.mark.parametrize("tokens", [1, 100])
def test_sends_are_spread_evenly(limit, tokens):
    backend = Steady(1 / tokens, 1 / tokens, tokens)
    result = virtual_run(
        backend, Numbered(None if limit else 96, output_tokens=tokens), lp.Concurrency(16), **limit
    )
    assert max(gaps_between_sends(result.records[-40:])) < 4 / 16
    assert (result.summary.concurrency, codes(result)) == (pytest.approx(16), {"too_few_samples"})


def test_a_long_wait_that_holds_up_no_other_reply_is_part_of_the_spread():
    result = virtual_run(Steady(1, 0.001, 10), Numbered(output_tokens=10), lp.Concurrency(16), requests=96)
    assert max(gaps_between_sends(result.records[-40:])) < 2 / 16


def lone_prompt_step(engine, streams, prompt):
    """What a step takes with all streams and one prompt in it. A second prompt would nearly double it."""
    return engine.seconds(streams, streams * prompt, prompt)


@pytest.mark.parametrize("scheduling", [{}, {"prefill_first": True}])
@pytest.mark.parametrize(("streams", "prompt", "output"), [(16, 2000, 64), (6, 35_000, 32)])
def test_prompts_do_not_meet_although_each_stream_slows_the_server(scheduling, streams, prompt, output):
    engine, workload = Engine(**scheduling), Numbered(prompt_tokens=prompt, output_tokens=output)
    result = virtual_run(OtherServer(engine), workload, lp.Concurrency(streams), requests=4 * streams)
    assert result.summary.ttft.p50 < 1.2 * lone_prompt_step(engine, streams, prompt)


def test_a_short_first_request_does_not_hurry_the_start():
    engine, lengths = Engine(), cycle([4, 4, 128, 128])
    requests = [lp.Request(str(n), prompt_tokens=2000, output_tokens=next(lengths)) for n in range(96)]
    result = virtual_run(OtherServer(engine), lp.Dataset(requests), lp.Concurrency(16))
    assert result.summary.ttft.p50 < 1.2 * lone_prompt_step(engine, 16, 2000)


def test_streams_do_not_pile_up_at_a_server_that_is_still_loading():
    steady, first_sent = Steady(0.01, 0.01, 100), []

    async def generate(request, reply):
        first_sent.append(anyio.current_time())
        await anyio.sleep_until(first_sent[0] + 30)
        await steady.generate(request, reply)

    result = virtual_run(Calls(generate), Numbered(output_tokens=100), lp.Concurrency(16), requests=96)
    assert max(gaps_between_sends(result.records[-40:])) < 4 / 16


@pytest.mark.parametrize("failing", [{0}, {3}])
def test_a_quick_failure_does_not_pass_for_the_time_of_a_request(failing):
    steady = Steady(0.01, 0.01, 100)

    async def generate(request, reply):
        if int(request.prompt) in failing:
            raise ConnectionResetError
        await steady.generate(request, reply)

    result = virtual_run(Calls(generate), Numbered(output_tokens=100), lp.Concurrency(16), requests=96)
    assert max(gaps_between_sends(result.records[-40:])) < 4 / 16


def test_all_streams_start_although_no_request_is_answered():
    backend = Steady(ttft=100)
    result = virtual_run(backend, Numbered(), lp.Concurrency(16), requests=64, timeout=1)
    assert (backend.most_open, result.summary.failed) == (16, 64)


@pytest.mark.parametrize(("load", "requests"), [(lp.Concurrency(16, ramp=0), 96), (lp.Concurrency(16), 32)])
def test_a_burst_is_sent_if_asked_for_or_if_the_run_is_short(load, requests):
    result = virtual_run(Steady(), Numbered(), load, requests=requests)
    assert ({record.sent_at for record in result.records[:16]}, result.summary.ttft.count) == ({0}, requests)


def test_the_ramp_is_not_measured_and_takes_nothing_from_the_duration():
    result = virtual_run(Steady(0.1, 0.1, 10), Numbered(output_tokens=10), lp.Concurrency(8), duration=4)
    assert result.summary.window_start == max(record.sent_at for record in result.records if record.in_ramp)
    assert (result.summary.window, result.summary.ttft.count) == (pytest.approx(4), pytest.approx(32, abs=1))


def test_many_streams_join_a_stage_one_by_one():
    stages = lp.Stages([(lp.Concurrency(1), 0.5), (lp.Concurrency(16), 2)])
    result = virtual_run(Steady(0.1, 0.1), Numbered(output_tokens=2), stages)
    assert max(gaps_between_sends(result.records[-40:])) < 3 * 0.2 / 16


def test_workers_stagger_too(simulated):
    backend = lp.get_backend("openai", url=simulated.url)
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=32, output_tokens=20)
    result = lp.run(backend, workload, lp.Concurrency(8), requests=40, workers=2)
    assert result.summary.succeeded == 40
    assert {record.worker for record in result.records if record.in_ramp} == {0, 1}
    assert 16 <= result.summary.ttft.count < 40
