from collections import Counter

import numpy as np
import pytest
from fakes import Numbered, Steady, codes, near, virtual_run

import llmperf_sdk as lp


def steady(per_second, **options):
    return lp.Rate(per_second, arrivals="constant", **options)


def dues(result):
    return [record.due_at for record in result.records]


def in_flight(result, moment):
    return sum(record.sent_at <= moment < record.ended_at for record in result.records)


@pytest.mark.parametrize("cv", [0.5, 2])
def test_gamma_arrivals_have_the_asked_mean_and_spread(cv):
    result = virtual_run(Steady(0, 0, 1), Numbered(), lp.Rate(1000, arrivals="gamma", cv=cv), requests=4000)
    gaps = np.diff(dues(result))
    assert gaps.mean() == pytest.approx(0.001, rel=0.1)
    assert gaps.std() / gaps.mean() == pytest.approx(cv, rel=0.1)


def test_each_stage_has_its_own_rate_and_summary(tmp_path):
    load = lp.Stages([(steady(10), 1), (steady(40), 0.5)])
    result = virtual_run(Steady(), Numbered(), load, warmup=3, out=tmp_path / "a")
    assert dues(result) == near([0.3 + n / 10 for n in range(10)] + [1.3 + n / 40 for n in range(20)])
    stages = result.summary_by("stage")
    assert [(n, s.succeeded, s.window, s.output_tokens_per_second) for n, s in stages.items()] == [
        (1, 10, near(1), near(20)),
        (2, 20, near(0.5), near(80)),
    ]
    assert result.summary.window == near(1.4)  # from the first arrival after the first reply
    assert lp.load_result(tmp_path / "a").summary_by("stage") == stages
    assert "2: rate 40" in str(result)
    assert "2: rate 40" in result._repr_html_()


def test_tokens_count_in_the_stage_where_they_arrive():
    result = virtual_run(Steady(0.15, 0.1, 10), Numbered(), lp.Stages([(steady(1), 0.5), (steady(1), 0.6)]))
    first, second = result.summary_by("stage").values()
    # The first request's tokens come at 0.15, 0.25, ... 1.05, and the second is due at 1.
    assert (first.output_tokens_per_second, second.output_tokens_per_second) == near((4 / 0.5, 6 / 0.6))
    assert "short_stages" in codes(result)


def test_streams_come_and_go_without_draining():
    load = lp.Stages(
        [(lp.Concurrency(2), 0.5), (lp.Concurrency(5), 0.5), (lp.Concurrency(1), 0.5), (steady(5), 1)]
    )
    backend = Steady(0.03, 0.04)
    result = virtual_run(backend, Numbered(), load)
    assert [in_flight(result, moment) for moment in (0.499, 0.501, 0.999, 1.1, 1.499)] == [2, 5, 5, 1, 1]
    assert backend.most_open == 5
    assert [record.due_at for record in result.records if record.stage == 4] == near(
        [1.5, 1.7, 1.9, 2.1, 2.3]
    )
    assert all(record.status == "ok" for record in result.records)


def test_a_rate_ramp_rises_evenly():
    result = virtual_run(Steady(), Numbered(), lp.Ramp(steady(10), steady(50), 2, stages=2))
    # By time t, the integral of the rate is 10 t + 10 t^2.
    assert [10 * t + 10 * t**2 for t in dues(result)] == near(list(range(60)))
    assert Counter(record.stage for record in result.records) == {1: 20, 2: 40}


@pytest.mark.parametrize("levels", [[1, 2, 3, 4], [4, 3, 2, 1]])
def test_a_concurrency_ramp_holds_each_level_equally_long(levels):
    ramp = lp.Ramp(lp.Concurrency(levels[0]), lp.Concurrency(levels[-1]), 1, stages=3)
    result = virtual_run(Steady(0.003, 0.004), Numbered(), ramp)
    assert [in_flight(result, start + late) for start in (0, 0.25, 0.5, 0.75) for late in (0.02, 0.2401)] == [
        level for level in levels for _ in range(2)
    ]
    assert list(result.summary_by("stage")) == [1, 2, 3]


@pytest.mark.parametrize(("limit", "requests"), [({"requests": 12}, 12), ({"duration": 1.25}, 15)])
def test_a_count_or_duration_ends_stages_early(limit, requests):
    result = virtual_run(Steady(), Numbered(), lp.Stages([(steady(10), 1), (steady(20), 60)]), **limit)
    assert len(result.records) == requests
    assert result.summary_by("stage")[2].window <= 0.2500001


class Timed:
    finite = True

    def __init__(self, *times):
        self.times = times

    def requests(self, context):
        return [lp.Request(str(n), at=at) for n, at in enumerate(self.times)]


def test_replay_keeps_a_traces_own_times_scaled():
    result = virtual_run(Steady(0.3), Timed(100, 100, 100.5, 103), lp.Replay(speed=2))
    assert dues(result) == near([0, 0, 0.25, 1.5])
    assert result.summary.send_lag.max == near(0)


def test_replay_waits_at_its_limit_and_drops_what_never_left():
    load = lp.Replay(max_concurrency=1)
    result = virtual_run(Steady(0.3, 0), Timed(0, 0, 0, 0.1, 9), load, duration=0.5)
    assert [(r.status, r.send_lag) for r in result.records] == [
        ("ok", near(0)),
        ("ok", near(0.3)),
        ("dropped", None),
        ("dropped", None),
    ]


def test_replay_needs_times():
    with pytest.raises(lp.ConfigError, match="Replay needs"):
        lp.run(Steady(), Numbered(3), lp.Replay())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lp.Rate(1, arrivals="gamma"), "go together"),
        (lambda: lp.Rate(1, cv=2), "go together"),
        (lambda: lp.Stages([]), "list of ramps"),
        (lambda: lp.Stages([steady(1)]), "list of ramps"),
        (lambda: lp.Stages([(steady(1), 0)]), "above 0"),
        (lambda: lp.Stages([(lp.Concurrency(2, ramp=1), 5)]), "no ramp of its own"),
        (lambda: lp.Ramp(steady(1), lp.Concurrency(2), 5), "differ only"),
        (lambda: lp.Replay(speed=0), "speed must be"),
    ],
)
def test_bad_shapes_name_their_cause(make, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        make()
