"""By default the streams of a closed loop start one by one, over about one request's time."""

from itertools import pairwise

import pytest
from fakes import Numbered, Steady, codes, virtual_run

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
