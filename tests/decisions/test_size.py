"""Queues of known capacity, in virtual time: each slot serves 40 requests a second."""

import json
from functools import partial

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Queue, Words, codes, in_virtual_time, virtual_search
from jsonschema import validate

import llmperf_sdk as lp
from llmperf_sdk import export

GOAL = ["ttft.p90 <= 30ms"]
QUICK = {"duration": 1, "arrivals": "constant"}


def target(slots, seconds=0.025, **options):
    return lp.Target(Queue(slots, seconds), Words(), **options)


def size(targets, rate=200, **options):
    return in_virtual_time(partial(lp.asize, targets, Numbered(), GOAL, rate=rate, **QUICK | options))


def three():
    return {
        "small": target(1, prices={"hour": 2}),
        "large": target(3, gpus=2, prices={"hour": 5}),
        "slow": target(8, 0.05, prices={"hour": 1}),
    }


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizing")
    return size(three(), 220, out=folder), folder


def test_replicas_and_cost_follow_from_the_known_capacities(sized):
    plan, _ = sized
    assert [(each.replicas, each.gpus, each.cost_per_hour) for each in plan] == [
        (6, 6, 12),
        (2, 4, 10),
        (None, None, None),
    ]
    assert plan["large"].capacity == pytest.approx(120, rel=0.05)
    assert plan["large"].headroom == pytest.approx(240 / 220 - 1, abs=0.06)
    assert (plan.best.target, "too_close" in codes(plan)) == ("large", False)
    assert str(plan).startswith("For 220 requests/s, take 2 replicas of large, at 10.00 an hour.")
    assert "split evenly" in str(plan)
    assert list(plan.to_pandas().replicas[:2]) == [6, 2]
    validate(plan.to_dict(), export.json_schema())


def test_a_saved_sizing_opens_and_serves_another_rate(sized):
    plan, folder = sized
    assert lp.load_sizing(folder) == plan
    assert lp.load_sizing(folder, rate=30).best.target == "small"
    assert json.loads(llmperf("show", folder, "--rate", 30, "--json").stdout)["best"] == "small"


def test_the_same_call_resumes_and_sends_nothing_more(sized):
    plan, folder = sized
    targets = three()
    assert size(targets, 220, out=folder) == plan
    assert [each.backend.runs for each in targets.values()] == [0, 0, 0]
    with pytest.raises(lp.ConfigError, match="duration was 1"):
        size(targets, 220, out=folder, duration=2)


def test_saved_searches_stand_side_by_side(sized):
    _, folder = sized
    small, large = folder / "search-01", folder / "search-02"
    plan = lp.size({"a": lp.load_capacity(small), "b": lp.load_capacity(large)}, rate=220)
    assert (plan.best.target, plan["a"].cost_per_hour) == ("b", 12)
    assert llmperf("compare", small, large).stdout.startswith(f"{large} has the highest capacity")
    assert "6" in llmperf("show", f"{small},{large}", "--rate", 220).stdout.splitlines()[3].split()
    assert "a request" in llmperf("show", small).stdout


def test_unlike_searches_get_no_winner(sized):
    other = virtual_search(Queue(1, 0.025), Numbered(), ["ttft.p90 <= 1"], max_runs=2, **QUICK)
    plan = lp.size({"a": sized[0]["small"].search, "b": other}, rate=10)
    assert (plan.best, plan.findings[0].code) == (None, "objectives_differ")


def test_equal_targets_cannot_be_told_apart():
    plan = size({"a": target(1), "b": target(1)}, 100, start=36, max_runs=3)
    assert (plan.best.replicas, plan.findings[0].code) == (3, "too_close")


def test_a_capacity_that_was_not_reached_is_a_lower_bound():
    plan = size({"a": target(50, prices={"hour": 1}), "b": target(50)}, 100, start=40, highest=40)
    assert (plan.best.target, plan["a"].replicas_interval) == ("a", (1, 3))
    assert {"lower_bound", "unpriced"} <= set(codes(plan))


def test_token_prices_give_the_cost_of_an_hour_at_the_rate():
    async def generate(request, reply):
        reply.text("a")
        reply.finish("length", prompt_tokens=100, output_tokens=10)

    hosted = lp.Target(Calls(generate), Words(), prices={"input": 1, "output": 5})
    plan = size({"hosted": hosted}, 20, start=40, highest=40)
    assert plan.best.cost_per_hour == pytest.approx(20 * 3600 * (100 * 1 + 10 * 5) / 1e6)


def test_a_broken_target_does_not_cost_the_others():
    async def generate(request, reply):
        await anyio.sleep(0.01)
        reply.fail("out of order")

    plan = size({"broken": lp.Target(Calls(generate), Words()), "good": target(1)}, 100)
    assert (plan.best.target, plan["broken"].replicas, plan.findings[0].code) == (
        "good",
        None,
        "not_measured",
    )
    assert "out of order" in plan.findings[0].message


def test_none_will_do():
    plan = size({"slow": target(1, 0.05)})
    assert (plan.best, str(plan).splitlines()[0]) == (
        None,
        "No target met the objectives at any load that was tried.",
    )


def test_repeats_try_each_level_several_times():
    found = virtual_search(Queue(3, 0.025), Numbered(), GOAL, by="concurrency", duration=0.5, repeats=2)
    levels = [trial.level for trial in found.trials]
    assert (found.capacity, levels[::2]) == (3, levels[1::2])


@pytest.mark.parametrize(
    ("targets", "options", "cause"),
    [
        ({}, {}, "targets must be names"),
        ({"a": "url"}, {}, "targets must be names"),
        ({"a": target(1)}, {"rate": 0}, "rate must be a number above 0"),
        ({"a": target(1)}, {"precison": 1}, "precision"),
    ],
)
def test_bad_input(targets, options, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        size(targets, **options)
