import csv
import json
from collections import defaultdict
from random import Random
from statistics import fmean

import pytest
from fakes import near

import llmperf_sdk as lp
from llmperf_sdk import readers, types

PUBLISHED_AS = {
    "ai21_j1_grande": "ai21/j1-grande",
    "ai21_j1_jumbo": "ai21/j1-jumbo",
    "ai21_j1_large": "ai21/j1-large",
    "anthropic": "anthropic/stanford-online-all-v4-s3",
    "bloom": "together/bloom",
    "gpt_neox_20b": "together/gpt-neox-20b",
    "gptj_6b": "together/gpt-j-6b",
    "mt_nlg": "microsoft/TNLGv2_530B",
    "openai_ada": "openai/ada",
    "openai_davinci": "openai/davinci",
    "opt_66b": "together/opt-66b",
    "yalm": "together/yalm",
}
PROMPTS, OUTPUTS = (1, 128, 256, 512, 1024, 1536), (1, 2, 8, 32, 64)


def truth(p, o):
    """Token by token: each one after the first pays for the context before it."""
    return 0.03 + 2e-4 * p + sum(0.01 + 3e-6 * (p + made) for made in range(1, o))


def grid(seconds=truth, prompts=PROMPTS, outputs=OUTPUTS, repeats=1):
    return [(p, o, seconds(p, o)) for p in prompts for o in outputs for _ in range(repeats)]


def held_out_error(rows, method):
    seen = sorted({p for p, _, _ in rows})[::2]
    model = lp.fit_runtime([row for row in rows if row[0] in seen], method=method)
    return fmean(abs(model.predict(p, o) - seconds) / seconds for p, o, seconds in rows if p not in seen)


@pytest.fixture(scope="module")
def a100(shared):
    models = defaultdict(list)
    with open(shared / "data/helm/a100_runtimes.csv", newline="") as file:
        for model, p, o, seconds in list(csv.reader(file))[1:]:
            models[model].append((int(p), int(o), float(seconds) * (3 if model == "mt_nlg" else 1)))
    return models


def test_helms_method_gives_every_published_parameter(a100, shared):
    published = json.loads((shared / "data/helm/inference_idealized_runtimes.json").read_text())
    compared = 0
    for logged, name in PUBLISHED_AS.items():
        model, entry = lp.fit_runtime(a100[logged], method="helm"), published[name]
        assert {str(p): cost for p, cost in model.prompt_costs.items()} == entry["runtime_for_prompt_tokens"]
        assert (model.per_output_token, model.overhead) == (entry["runtime_per_output_token"], None)
        compared += len(model.prompt_costs)
    assert (compared, len(PUBLISHED_AS)) == (324, 12)


def test_the_published_estimate_example(a100):
    assert lp.fit_runtime(a100["openai_davinci"], method="helm").predict(500, 10) == near(0.902828125)


def test_the_default_method_halves_helms_error_on_published_times(a100):
    ours, helms = (fmean(held_out_error(r, m) for r in a100.values()) for m in ("interpolated", "helm"))
    assert ours <= helms / 2


def test_the_default_method_halves_helms_error_on_a_known_curve():
    rows = grid(lambda p, o: truth(p, o) + 2e-8 * p * p, prompts=range(1, 1700, 200))
    assert held_out_error(rows, "interpolated") <= held_out_error(rows, "helm") / 2


def test_helms_method_rounds_slope_and_intercept_apart_and_floors_at_the_shortest_prompt():
    lines = {1: 0.0204, 10: 0.5004, 20: 0.3004, 30: 0.0054}
    model = lp.fit_runtime(grid(lambda p, o: lines[p] + 0.0104 * o, prompts=lines), method="helm")
    assert model.prompt_costs == {1: 0.03, 10: 0.51, 20: 0.31, 30: 0.03}
    assert model.per_output_token == 0.01


@pytest.mark.parametrize(
    ("p", "o", "seconds"),
    [(100, 1, 0.2), (50, 1, 0.1), (101, 3, 0.101 + 0.04), (800, 0, 0.8), (0, 11, 0.2)],
)
def test_helms_estimate_scales_the_next_size_up(p, o, seconds):
    model = lp.RuntimeModel(method="helm", prompt_costs={400: 0.4, 100: 0.2}, per_output_token=0.02)
    assert model.predict(p, o) == near(seconds)


def test_denoising_takes_the_fastest_and_splits_off_the_overhead():
    fastest = grid(lambda p, o: {1: 0.25, 500: 0.35}[p] + 0.02 * (o - 1), prompts=(1, 500))
    rows = [(p, o, seconds * slowdown) for p, o, seconds in fastest for slowdown in (2, 1, 1.5)]
    model = lp.fit_runtime(rows, method="helm", denoise=True)
    assert (model.prompt_costs, model.per_output_token, model.overhead) == ({1: 0.02, 500: 0.12}, 0.02, 0.23)
    assert (model.predict(500, 11), model.contention) == near((0.55, 1.5))
    assert lp.fit_runtime(rows, denoise=True).predict(500, 11) == near(0.55)
    assert lp.fit_runtime(rows).predict(500, 11) == near(0.55 * 1.5)


@pytest.mark.parametrize("size", [(1, 1), (300, 5), (1500, 50), (4000, 500)])
def test_the_default_method_recovers_costs_that_grow_with_context(size):
    model = lp.fit_runtime(grid())
    assert (model.per_output_token, model.per_context_token) == pytest.approx((0.01, 3e-6))
    assert model.per_prompt_token == pytest.approx(2e-4)
    assert model.predict(*size) == pytest.approx(truth(*size))
    assert (model.held_out_error, model.contention) == (near(0), None)


def test_scattered_sizes_fit_too():
    random = Random(0)
    sizes = [(random.randint(10, 2000), random.randint(1, 100)) for _ in range(60)]
    model = lp.fit_runtime((p, o, truth(p, o)) for p, o in sizes)
    assert model.predict(700, 30) == pytest.approx(truth(700, 30), rel=0.01)


def test_intervals_hold_most_new_requests_and_stay_inside_what_was_measured():
    random = Random(1)

    def noisy(p, o):
        return truth(p, o) * random.lognormvariate(0, 0.1)

    model = lp.fit_runtime(grid(noisy, repeats=20))
    fresh = [(model.interval(p, o), s) for p, o, s in grid(noisy, (200, 700, 1300), (4, 40), repeats=200)]
    assert 0.9 < fmean(low <= seconds <= high for (low, high), seconds in fresh) < 0.99
    assert (model.interval(1537, 8), model.interval(256, 65)) == (None, None)


def test_few_data_give_no_interval_and_no_error():
    assert lp.fit_runtime(grid(prompts=(1, 100, 200))).interval(150, 8) is None
    assert lp.fit_runtime(grid(prompts=(1, 200))).held_out_error is None


def cell(output_tokens, *replies, target="a"):
    records = [
        lp.RequestRecord(index=n, status=status, output_tokens=got, output_counted_by="server", latency=took)
        for n, (status, got, took) in enumerate(replies)
    ]
    place = {"target": target, "prompt_tokens": 10, "output_tokens": output_tokens, "concurrency": 1}
    return types.Cell(index=0, **place, result=readers.imported("test", records=records))


def test_only_whole_replies_count():
    cells = [cell(1, ("ok", 1, 0.1)), cell(11, ("ok", 11, 0.6), ("ok", 3, 0.2), ("failed", 11, 0.01))]
    assert lp.fit_runtime(cells, denoise=True).per_output_token == near(0.05)


@pytest.mark.parametrize(
    ("cells", "method", "cause"),
    [
        (grid(), "hlem", "did you mean 'helm'"),
        ("grid", "helm", "give a sweep"),
        ([], "helm", "two output lengths"),
        (grid(outputs=[8]), "interpolated", "two output lengths"),
        ([(1, 1)], "helm", "not a triple"),
        ([(1, 1, "0.5")], "helm", "not a triple"),
        ([(1, 1, True)], "helm", "not a triple"),
        ([(1.5, 1, 0.5)], "helm", "prompt_tokens"),
        ([(1, 0, 0.5)], "helm", "output_tokens"),
        ([(1, 1, float("nan"))], "helm", "seconds"),
        ([(1, 1, -1)], "helm", "seconds"),
        ([*grid(), (7, 1, 0.1)], "helm", "7 has one"),
        ([(10, 1, 0.1), (20, 2, 0.2)], "interpolated", "vary each"),
        (grid(lambda p, o: 1 - o / 100), "interpolated", "less time"),
        (grid(lambda p, o: 1 - o / 100), "helm", "less time"),
        ([cell(1), cell(2, target="b")], "helm", "several targets"),
    ],
)
def test_bad_input_names_its_cause(cells, method, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        lp.fit_runtime(cells, method=method)
