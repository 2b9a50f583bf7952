import json
from functools import cache

import pytest
from command_line import llmperf
from fakes import Calls, codes, virtual_run, virtual_search
from jsonschema import validate
from other_server import TOKENIZER, Engine, OtherServer, errors, probe, workload
from scripted import Server, chat, stream

import llmperf_sdk as lp
from llmperf_sdk import export, report
from llmperf_sdk.testing import SimulatedServer

ENGINES = {
    "chunked": {"seats": 12, "budget": 256, "memory": 9000},
    "prefill first": {"seats": 16, "budget": 512, "prefill_first": True},
    "roofline": {"seats": 10, "budget": 512, "roofline": True},
    "reserving": {"memory": 9000, "reserve": True},
}
BOUNDS = {"max_seconds": 90, "max_prompt_tokens": 2048, "max_concurrency": 24}


@cache
def probed(name):
    server, runs = OtherServer(Engine(**ENGINES[name])), []
    model = probe(server, progress=lambda what, result: runs.append(result), **BOUNDS)
    return model, server, runs


def assert_close(predicted, measured):
    for figure, error in errors(predicted, measured).items():
        assert abs(error) < (0.15 if figure.startswith("ttft") else 0.05), figure


@pytest.mark.parametrize("name", ENGINES)
def test_the_limits_are_found_and_others_are_none(name):
    model, engine = probed(name)[0], ENGINES[name]
    assert (model.max_batch, model.step_tokens) == (engine.get("seats"), engine.get("budget"))
    assert model.kv_tokens == (pytest.approx(9000, rel=0.05) if "memory" in engine else None)
    assert max(map(abs, model.errors.values())) < 0.15


def test_it_keeps_to_its_bounds_and_to_its_dry_run():
    _, server, runs = probed("reserving")
    assert server.most_open <= 24
    assert server.longest <= 2048
    assert sum(max(record.ended_at for record in run.records) for run in runs) < 90
    with Server(stream(*chat("a")), lists_models=True) as unused:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in BOUNDS.items()]
        budget = json.loads(llmperf("probe", "--url", unused.url, *flags, "--dry-run", "--json").stdout)
    assert unused.connections == 0
    assert sum(len(run.records) for run in runs) <= budget["requests"]
    assert sum(record.prompt_tokens for run in runs for record in run.records) <= budget["prompt_tokens"]


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize(("lengths", "load"), [((600, 60), lp.Rate(2.5)), ((300, 30), lp.Concurrency(6))])
def test_predictions_hold_on_other_workloads(name, lengths, load):
    model, server, _ = probed(name)
    unseen = workload(*lengths)
    assert_close(model.predict(unseen, load, requests=80), virtual_run(server, unseen, load, requests=80))


@pytest.mark.parametrize(
    ("load", "options", "turns"),
    [
        (lp.Rate(5, max_concurrency=3), {"duration": 4, "warmup": 3}, 1),
        (lp.Stages([(lp.Rate(3), 2), lp.Ramp(lp.Rate(3), lp.Rate(9), 2, stages=2)]), {}, 1),
        (lp.Rate(1), {"requests": 12}, 3),
        (lp.Concurrency(4), {"requests": 20, "warmup": 4}, 1),
    ],
)
def test_a_seed_gives_the_requests_and_times_of_a_run(load, options, turns):
    model, server, _ = probed("chunked")
    unseen = workload(100, 20, turns=turns)
    predicted, measured = model.predict(unseen, load, **options), virtual_run(server, unseen, load, **options)

    def planned(result):
        firsts = [r for r in (*result.warmup_records, *result.records) if (r.turn or 1) == 1]
        return [
            (r.requested_prompt_tokens, r.requested_output_tokens, r.stage, r.due_at and round(r.due_at, 6))
            for r in firsts
        ]

    assert planned(predicted) == planned(measured)
    assert len(predicted.records) == len(measured.records)
    assert predicted.summary.requests_per_second == pytest.approx(
        measured.summary.requests_per_second, rel=0.05
    )


def test_a_prediction_is_marked_wherever_it_goes(tmp_path):
    model, server, _ = probed("chunked")
    options = workload(100, 20), lp.Rate(5)
    model.predict(*options, requests=20).save(tmp_path / "a.jsonl")
    result = lp.load_result(tmp_path / "a.jsonl")
    comparison = lp.compare(virtual_run(server, *options, requests=20), result)
    report.write_html(result, tmp_path / "a.html")
    assert (result.predicted, result.to_dict()["settings"]["predicted"]) == (True, True)
    assert str(result).startswith("PREDICTED")
    assert "Predicted, not measured" in (tmp_path / "a.html").read_text()
    assert set(result.to_pandas()["extra.source"]) == {"predicted"}
    assert "a model of the server predicts" in " ".join(str(comparison).split())
    assert comparison["latency.p50"].ratio == pytest.approx(1, abs=0.05)


def test_what_the_probe_did_not_reach_is_no_figure():
    result = probed("prefill first")[0].predict(workload(8000, 10), lp.Rate(0.1), requests=10)
    with pytest.raises(lp.LLMPerfError, match="far_beyond_probe"):
        result.value("ttft.p50")


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        (OtherServer(Engine(), Engine(step=0.021)), "several replicas"),
        (OtherServer(Engine(tenant_rate=3)), "other tenants"),
        (OtherServer(Engine(guesses=3)), "speculation"),
        (OtherServer(Engine(), buffer=4), "buffering proxy"),
        (OtherServer(Engine(), jitter=0.03), "jitter"),
        (OtherServer(Engine(), stream=False), "not streamed"),
    ],
    ids=["replicas", "tenants", "speculation", "proxy", "jitter", "no streaming"],
)
def test_a_server_that_does_not_suit_the_model_is_not_predicted(server, reason):
    model = probe(server, max_seconds=30, max_prompt_tokens=256, max_concurrency=8)
    assert (model.can_predict, model.max_batch) == (False, None)
    with pytest.raises(lp.LLMPerfError, match=reason):
        model.predict(workload(100, 20), lp.Rate(1), requests=10)


def test_a_server_with_slow_spells_shows_its_limits_and_is_not_predicted():
    model = probe(OtherServer(Engine(seats=5, budget=256, slow_spells=1.6)), **BOUNDS)
    assert (model.max_batch, model.step_tokens, codes(model)) == (5, 256, {"speed_varies"})
    with pytest.raises(lp.LLMPerfError, match="slower in spells"):
        model.predict(workload(100, 20), lp.Rate(1), requests=10)


def test_a_slow_server_gets_a_smaller_wave_and_still_shows_its_slots():
    model = probe(OtherServer(Engine(seats=8, step=0.45)), max_prompt_tokens=256, max_concurrency=24)
    assert model.max_batch == 8


def test_prompts_that_are_slower_beside_a_stream_are_no_strangers():
    model = probe(OtherServer(Engine(seats=2, budget=64, mixed_prefill=20)), **BOUNDS)
    assert (model.max_batch, codes(model) & {"other_tenants", "steps_irregular"}) == (2, set())


def test_a_model_whose_check_is_a_fifth_too_fast_does_not_predict():
    model = probe(OtherServer(Engine(seats=4, budget=128, mixed_prefill=3.3)), **BOUNDS)
    assert model.errors["latency.p50"] < -0.1
    assert (model.max_batch, model.can_predict, codes(model)) == (4, False, {"model_misfit"})


def test_a_probe_that_runs_out_of_time_says_so():
    model = probe(OtherServer(Engine(step=0.5)), max_seconds=5)
    assert (model.can_predict, codes(model)) == (False, {"probe_unfinished"})


def test_a_server_that_fails_is_an_error():
    async def generate(request, reply):
        reply.fail("out of order")

    with pytest.raises(lp.ConfigError, match="out of order"):
        probe(Calls(generate))


@pytest.mark.parametrize(
    "options", [{"by": "concurrency"}, pytest.param({"arrivals": "constant"}, marks=pytest.mark.heavy)]
)
def test_a_search_that_starts_from_the_model_needs_three_runs(options):
    model, server, _ = probed("chunked")
    equal = lp.Synthetic(TOKENIZER, prompt_tokens=100, output_tokens=10)
    arguments = server, equal, ["latency.p50 <= 450ms"]
    before = server.runs
    quick = virtual_search(*arguments, model=model, duration=5, **options)
    assert server.runs - before <= 3
    assert quick.capacity == pytest.approx(
        virtual_search(*arguments, duration=5, **options).capacity, rel=0.05
    )


def test_a_saved_model_predicts_the_same_and_a_bad_file_names_its_fault(tmp_path):
    model, path = probed("chunked")[0], tmp_path / "model.json"
    model.save(path)
    validate(model.to_dict(), export.json_schema())
    assert lp.load_model(path) == model
    flags = "--prompt-tokens", 200, "--output-tokens", 10, "--requests", 5, "--json"
    lone = json.loads(llmperf("predict", path, *flags).stdout)["summary"]["latency"]["p50"]
    assert lone == pytest.approx(0.002 + 0.02 + 200 * 1.5e-4 + 9 * 0.02083, rel=0.03)
    text = path.read_text()
    for old, new, cause in [
        ('"version": 1', '"version": 2', "upgrade"),
        ('"max_batch": 12', '"max_batch": 0', "below 1"),
        ("1.0,", "NaN,", "rising numbers"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(lp.LLMPerfError, match=cause):
            lp.load_model(path)


@pytest.mark.heavy
def test_the_commands_on_the_simulator(tmp_path):
    limits = {"max_batch": 12, "step_tokens": 256, "kv_tokens": 9000, "decode_per_token": 0.01}
    with SimulatedServer(noise=0.03, **limits) as server:
        flags = "--max-seconds", 40, "--max-prompt-tokens", 2048, "--out", tmp_path / "model.json"
        assert llmperf("probe", "--url", server.url, *flags).returncode == 0
        model, unseen = lp.load_model(tmp_path / "model.json"), workload(900, 40, prefix_tokens=300)
        measured = lp.run(lp.get_backend("openai", url=server.url), unseen, lp.Rate(6), requests=80)
    assert (model.max_batch, model.step_tokens, model.kv_tokens) == (12, 256, pytest.approx(9000, rel=0.05))
    assert_close(model.predict(unseen, lp.Rate(6), requests=80), measured)
