import pytest
from command_line import llmperf
from fakes import Numbered, Steady, near, virtual_run

import llmperf_sdk as lp


def outcomes(result, *objectives):
    return [(o.value, o.met) for o in result.reassess(objectives=objectives).summary.objectives]


@pytest.fixture(scope="module")
def one_slow_in_ten():
    backend = Steady(0.01, 0.01, slow={3: 0.11}, prompt_tokens=100, cached_tokens=40)
    return virtual_run(backend, Numbered(10), lp.Concurrency(1))


def test_objectives_are_typed_or_text_with_units(one_slow_in_ten):
    objectives = ["ttft.p50 <= 11ms", lp.Objective("ttft.p99", 0.1), "latency<=0.2s", "error_rate <= 0%"]
    assert outcomes(one_slow_in_ten, *objectives) == [
        (near(0.01), True),
        (near(0.101), False),
        (near(0.12), True),
        (0, True),
    ]
    judged = one_slow_in_ten.reassess(objectives=objectives)
    assert (judged.summary.attainment, judged.summary.objectives_met) == (0.9, False)
    assert "MISSED: ttft.p99 <= 0.1" in str(judged)


def test_a_missing_value_or_a_lower_bound_never_passes():
    one_token = virtual_run(Steady(tokens=1), Numbered(3), lp.Concurrency(1))
    assert outcomes(one_token, "tpot.p50 <= 10") == [(None, None)]
    cut = virtual_run(Steady(slow={0: 9}), Numbered(10), lp.Concurrency(1), timeout=0.1)
    assert outcomes(cut, "ttft.p50<=1", "ttft.p99<=1", "error_rate<=5%") == [
        (near(0.01), True),
        (near(0.01), None),
        (0.1, False),
    ]


def test_a_timetables_objectives_include_our_own_waiting():
    load = lp.Rate(100, arrivals="constant", max_concurrency=1)
    result = virtual_run(Steady(0.01, 0.01), Numbered(5), load)
    assert outcomes(result, "ttft.max <= 20ms") == [(near(0.05), False)]


def test_prices_by_the_token_and_by_the_hour(one_slow_in_ten):
    by_token = one_slow_in_ten.reassess(prices={"input": 2, "cached": 0.5, "output": 10}).summary
    assert by_token.cost_per_request == pytest.approx((60 * 2 + 40 * 0.5 + 2 * 10) / 1e6)
    assert by_token.cost_per_million_tokens == pytest.approx(80)
    by_hour = virtual_run(Steady(), Numbered(), lp.Concurrency(2), duration=1, prices={"hour": 36}).summary
    assert (by_hour.cost_per_request, by_hour.cost_per_million_tokens) == pytest.approx((0.0001, 50))
    uncounted = virtual_run(Steady(), Numbered(2), lp.Concurrency(1), prices={"input": 1, "output": 1})
    assert uncounted.summary.cost_per_request is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objectives": ["ttft.p98 <= 1"]}, "unknown statistic"),
        ({"objectives": ["ttft <= 5%"]}, "not measured in %"),
        ({"objectives": ["error_rate <= 5"]}, "share below 1"),
        ({"prices": {"input": 1, "output": 1, "hour": 1}}, "hour alone"),
        ({"prices": {"hours": 1}}, "did you mean 'hour'"),
    ],
)
def test_bad_ones_name_their_cause(one_slow_in_ten, options, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        one_slow_in_ten.reassess(**options)


def test_a_missed_objective_exits_4(simulated):
    run = ["run", "--url", simulated.url, "--tokenizer", "simulated", "--requests", 2, "--output-tokens", 2]
    assert [llmperf(*run, "--objective", f"ttft.p50<={limit}").returncode for limit in ("60s", "0.1ms")] == [
        0,
        4,
    ]
