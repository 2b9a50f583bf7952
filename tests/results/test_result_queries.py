"""value, filter and summary_by."""

import io
import math
import pickle

import anyio
import numpy as np
import pytest
from attrs import evolve
from fakes import Calls, Numbered, Queue, Steady, Words, codes, near, virtual_run
from made_up import lognormal, made_up

import llmperf_sdk as lp
from llmperf_sdk import readers

LATENCIES = lognormal(1000)


def noted(*notes, latencies=None):
    plain = made_up([1] * len(notes) if latencies is None else latencies)
    records = [evolve(record, extra=extra) for record, extra in zip(plain.records, notes, strict=True)]
    return readers.imported("other", records=records)


def reloaded(result):
    result.save(file := io.BytesIO())
    return lp.load_result(io.BytesIO(file.getvalue()))


def why_unknown(result, name):
    with pytest.raises(lp.LLMPerfError, match="is unknown: ") as caught:
        result.value(name)
    assert not isinstance(caught.value, lp.ConfigError)
    return str(caught.value)


async def two_replicas(request, reply):
    is_slow = int(request.prompt) % 4 == 0
    reply.note(replica="slow" if is_slow else "fast")
    for _ in range(3):
        await anyio.sleep(0.03 if is_slow else 0.01)
        reply.text(" word")
    reply.finish("length", output_tokens=3)


def on(replica):
    return lambda record: record.extra["replica"] == replica


@pytest.fixture(scope="module")
def large():
    return noted(*({"gpu.cost": 3 * float(x)} for x in LATENCIES), latencies=LATENCIES)


@pytest.fixture(scope="module", params=[lp.Concurrency(8), lp.Rate(100, arrivals="constant")], ids=str)
def whole(request):
    options = {"warmup": 8, "prices": {"hour": 4}, "objectives": ["ttft.p50 <= 20ms", "goodput >= 70"]}
    return virtual_run(Calls(two_replicas), Numbered(), request.param, requests=120, **options)


@pytest.mark.parametrize("percent", [0.1, 25, 50, 99, 99.5, 99.9])
def test_any_percentile_is_numpys(large, percent):
    expected = np.percentile(LATENCIES, percent)
    names = ("latency", "ttft", "chunk_gap", "extra.gpu.cost")
    values = [large.value(f"{name}.p{percent}") for name in names]
    assert values == near([expected, expected / 2, expected / 2, 3 * expected])


def test_values_agree_with_the_summary_and_objectives(large):
    (outcome,) = large.reassess(objectives=["latency.p99 <= 9"]).summary.objectives
    assert (
        large.value("latency.p99")
        == large.value("latency.p99.0")
        == large.summary.latency.p99
        == outcome.value
    )
    expected = {
        "latency.mean": LATENCIES.mean(),
        "latency.median": np.median(LATENCIES),
        "latency.count": 1000,
        "extra.gpu.cost.max": 3 * LATENCIES.max(),
        "requests_per_second": 1000 / LATENCIES.sum(),
        "succeeded": 1000,
        "errors.timeout": 0,
    }
    values = {name: large.value(name) for name in expected}
    assert (values, set(map(type, values.values()))) == (near(expected), {float})


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ttft.p99.99", "needs 10,000 values, and there are 1,000"),
        ("ttft.p0.01", "needs 10,000 values"),
        ("send_lag.p50", "no request has a send_lag"),
        ("cost_per_request", "no prices"),
        ("attainment", "no objective"),
        ("prompt_tokens_per_second", "not counted"),
    ],
)
def test_an_unknown_value_says_why(large, name, reason):
    assert reason in why_unknown(large, name)


def test_a_tail_that_timeouts_cut_is_unknown():
    result = made_up(LATENCIES, failed=5, error_kind="timeout")
    assert all("lower bound" in why_unknown(result, f"latency.{s}") for s in ("p99.9", "max", "mean"))
    assert result.value("latency.p40") == near(np.percentile(LATENCIES, 40))
    assert "succeeded" in why_unknown(made_up([], failed=3), "ttft.p50")
    assert "noted a number" in why_unknown(noted({"cost": "high"}), "extra.cost.p50")


def test_a_voided_value_is_unknown():
    result = virtual_run(Steady(reason="stop"), Numbered(output_tokens=200), lp.Concurrency(1), requests=20)
    assert "short_outputs" in why_unknown(result, "latency.p50")
    assert result.value("ttft.p50") == near(0.01)
    assert "short_outputs" in why_unknown(result.reassess(objectives=["latency <= 1"]), "attainment")


def test_a_summary_gives_only_what_it_has():
    result = readers.imported(
        "other", summary={"succeeded": 500, "ttft": lp.Distribution(count=500, p50=0.2)}
    )
    assert result.value("ttft.p50") == 0.2
    for name in ("ttft.p75", "ttft.p90", "tpot.count", "goodput", "errors.http"):
        assert "summary" in why_unknown(result, name)
    with pytest.raises(lp.ConfigError, match="only a summary"):
        result.filter(bool)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("tttf.p50", "did you mean 'ttft'"),
        ("ttft", '"ttft.p50"'),
        ("ttft.meen", "did you mean 'mean'"),
        ("ttft.p999", "p99.9"),
        ("goodput.p50", "no statistic"),
        ("extra.gpu.cots.p99.9", "did you mean 'gpu.cost'"),
        ("extra.gpu.cost", '"extra.gpu.cost.p50"'),
        ("extra", "name a note"),
        (5, "named by text"),
    ],
)
def test_a_bad_name_gets_a_hint(large, name, hint):
    with pytest.raises(lp.ConfigError, match=hint):
        large.value(name)


def test_the_rates_of_parts_add_up(whole):
    slow, fast = (whole.filter(on(name)) for name in ("slow", "fast"))
    for rate in ("requests_per_second", "output_tokens_per_second", "goodput", "concurrency"):
        assert slow.value(rate) + fast.value(rate) == near(whole.value(rate))
    assert (slow.value("ttft.p50"), fast.value("ttft.p50"), slow.value("goodput")) == near((0.03, 0.01, 0))
    assert slow.summary == whole.summary_by("replica")["slow"]
    assert (slow.summary.window, codes(slow)) == (whole.summary.window, {"too_few_samples"})
    assert "a part of a run" in why_unknown(slow, "cost_per_request")
    assert "filtered: 30 of the run's 120 requests" in str(slow)


def test_a_part_is_not_held_to_the_runs_floor(whole):
    fast = whole.filter(on("fast"))
    assert [outcome.objective for outcome in fast.summary.objectives] == ["ttft.p50 <= 0.02"]
    assert fast.reassess(objectives=["requests_per_second >= 1000"]).summary.objectives_met is False


def test_a_part_is_the_same_however_it_is_reached(whole):
    late = whole.filter(on("slow")).filter(lambda record: record.index > 60)
    at_once = whole.filter(lambda record: on("slow")(record) and record.index > 60)
    for same in (at_once, reloaded(late), pickle.loads(pickle.dumps(late))):
        assert (same, same.summary, same.findings) == (late, late.summary, late.findings)
    assert whole.filter(bool).summary.requests_per_second == whole.summary.requests_per_second


def test_an_empty_part_did_nothing(whole):
    nothing = reloaded(whole.filter(lambda record: False))
    assert (nothing.value("requests_per_second"), nothing.summary.window) == (0, whole.summary.window)
    assert "0 succeeded" in str(nothing)


def test_what_voids_the_run_voids_its_parts():
    load, options = lp.Rate(120, arrivals="constant"), {"objectives": ["ttft.p50 <= 60"], "duration": 1}
    overloaded = virtual_run(Queue(2, 0.02), Numbered(), load, **options)
    early = reloaded(overloaded.filter(lambda record: record.index > 110))
    assert "queue_growing" in why_unknown(early, "ttft.p50")
    assert early.summary.objectives_met is None


def test_a_part_answers_for_its_own_failures():
    result = made_up([1] * 10, failed=2)
    parts = [
        result.filter(lambda record, status=status: record.status == status) for status in ("ok", "failed")
    ]
    assert ["failures" in codes(part) for part in parts] == [False, True]


def test_recounting_a_part_cures_its_unknown_counts():
    run = virtual_run(Steady(output_tokens=None), Numbered(), lp.Concurrency(1), requests=10)
    part = run.filter(lambda record: record.index % 2)
    assert "unknown_counts" in why_unknown(part, "output_tokens.mean")
    assert part.recount(Words()).value("output_tokens.mean") == 2


def test_a_part_is_not_gated_against_a_whole(whole):
    assert lp.compare(whole, whole.filter(on("fast"))).gate("requests_per_second").decision == "unusable"


@pytest.mark.parametrize("method", ["filter", "summary_by"])
def test_a_functions_error_names_the_record(method):
    with pytest.raises(KeyError) as caught:
        getattr(noted({"a": 1}, {}), method)(lambda record: record.extra["a"])
    assert "record 1," in caught.value.__notes__[0]


def test_groups_take_keys_of_any_kind():
    result = noted({"k": 10}, {"k": "b"}, {}, {"k": 9}, {"k": 9.0}, {"label": "x"})

    def sizes(key):
        return [(name, summary.succeeded) for name, summary in result.summary_by(key).items()]

    assert sizes("k") == sizes("extra.k") == [(9, 2), (10, 1), ("b", 1)]
    assert (sizes("label"), sizes("extra.label"), sizes("reconnected")) == ([], [("x", 1)], [(False, 6)])
    assert sizes(lambda record: (record.index < 2, "a")) == [((False, "a"), 4), ((True, "a"), 2)]
    assert sizes(lambda record: np.float64(1) if record.index else math.nan) == [(1, 5)]
    with pytest.raises(lp.ConfigError, match="a list is not"):
        result.summary_by(lambda record: [1])
    with pytest.raises(lp.ConfigError, match="mix True"):
        noted({"k": True}, {"k": 1}).summary_by("k")
