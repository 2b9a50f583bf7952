import json

import pytest
from attrs import evolve
from command_line import llmperf
from fakes import codes, virtual_run
from jsonschema import validate
from other_server import Engine, OtherServer, true_shares, workload

import llmperf_sdk as lp
from llmperf_sdk import export, report, testing

SCHEDULERS = {
    "chunked": {"budget": 256},
    "prefill first": {"prefill_first": True, "budget": 512},
    "roofline": {"budget": 512, "roofline": True},
    "reserving": {"reserve": True},
}
SITUATIONS = {
    "light load": ({}, (200, 30), lp.Rate(2), 12),
    "too few slots": ({"seats": 4}, (200, 20), lp.Concurrency(12), 48),
    "long prompts": ({}, (2000, 20), lp.Concurrency(6), 24),
    "a full cache": ({"memory": 800}, (30, 60), lp.Concurrency(16), 64),
}


def measure(situation, scheduler="chunked", **options):
    limits, lengths, load, requests = SITUATIONS[situation]
    server = OtherServer(Engine(**limits, **SCHEDULERS[scheduler]))
    return server, virtual_run(server, workload(*lengths), load, requests=requests, **options)


def assert_true_shares(explanation, result, truth):
    records = [result.records[int(index)] for index in explanation.indexes]
    slowest = sorted(records, key=lambda record: record.latency)[-max(2, round(len(records) / 10)) :]
    assert sum(explanation.shares.values()) == pytest.approx(1)
    assert explanation.shares == pytest.approx(true_shares(truth, records), abs=0.07)
    assert explanation.slowest == pytest.approx(true_shares(truth, slowest), abs=0.07)
    assert list(sum(explanation.seconds.values())) == pytest.approx([record.latency for record in records])


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("situation", SITUATIONS)
def test_shares_are_true_on_another_scheduler(situation, scheduler):
    server, result = measure(situation, scheduler)
    assert_true_shares(lp.explain(result), result, server.truth)


class Serial(Engine):
    """Gains nothing from a batch, as on one CPU thread."""

    def seconds(self, streams, context, prefill):
        return 0.001 + streams * 0.02 + prefill * 0.005


@pytest.mark.parametrize(
    ("limits", "lengths", "streams", "seed"),
    [
        pytest.param({"seats": 3}, (40, 16), 6, 9, id="some always wait beside the full batch"),
        *(
            pytest.param({"budget": 32}, (200, 10), 8, seed, id=f"prompts fill nearly every step {seed}")
            for seed in range(3)
        ),
    ],
)
def test_shares_are_true_when_few_steps_show_plain_decoding(limits, lengths, streams, seed):
    server = OtherServer(Serial(**limits))
    result = virtual_run(server, workload(*lengths, seed), lp.Concurrency(streams), requests=4 * streams)
    assert_true_shares(lp.explain(result), result, server.truth)


@pytest.mark.heavy
def test_shares_agree_with_the_simulators_log(tmp_path):
    limits = {"max_batch": 8, "step_tokens": 128, "kv_tokens": 1000, "decode_per_token": 0.01}
    with testing.SimulatedServer(noise=0.03, log=tmp_path / "log", **limits) as server:
        backend = lp.get_backend("openai", url=server.url, metrics=True)
        result = lp.run(backend, workload(100, 40), lp.Concurrency(10), requests=40)
    truth = {row["id"]: row for row in map(json.loads, (tmp_path / "log").read_text().splitlines())}
    explanation = lp.explain(result)
    records = [result.records[int(index)] for index in explanation.indexes]
    assert result.summary.preemptions > 0
    assert explanation.shares == pytest.approx(true_shares(truth, records), abs=0.07)


@pytest.mark.parametrize(
    ("situation", "answer", "advice"),
    [
        ("light load", "decoding, as a lone request would", "Load is not the main cause"),
        ("too few slots", "queueing, with never more than 4 running", "Raise the limit on sequences"),
        ("long prompts", "other requests' prompts", "prompts|budget"),
        ("a full cache", "KV cache full|paused", "Give the KV cache more memory"),
    ],
)
def test_the_answer_names_the_cause_and_a_setting(situation, answer, advice):
    explanation = lp.explain(measure(situation)[1])
    assert any(words in explanation.answer for words in answer.split("|"))
    assert any(words in explanation.advice for words in advice.split("|"))


@pytest.mark.parametrize(
    ("server", "code"),
    [
        (OtherServer(Engine(), Engine()), "not_in_steps"),
        (OtherServer(Engine(tenant_rate=4)), "other_tenants"),
        (OtherServer(Engine(tenant_rate=0.3, tenant_prompts=(2000, 4000), budget=256)), "other_tenants"),
        (OtherServer(Engine(guesses=3)), "tokens_bunched"),
        (OtherServer(Engine(), buffer=4), "tokens_bunched"),
        (OtherServer(Engine(), jitter=0.015), "not_in_steps"),
        (OtherServer(Engine(), stream=False), "no_token_times"),
    ],
    ids=["replicas", "tenants", "tenants' long prompts", "speculation", "proxy", "jitter", "no streaming"],
)
def test_evidence_that_does_not_suit_the_model_is_unexplained(server, code):
    explanation = lp.explain(virtual_run(server, workload(200, 30), lp.Concurrency(6), requests=24))
    assert (explanation.shares["unexplained"], explanation.findings[0].code) == (1, code)
    assert explanation.findings[0].message in explanation.answer


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_slow_spells_are_unexplained_and_the_queue_is_still_seen(scheduler):
    server = OtherServer(Engine(seats=4, slow_spells=1.6, **SCHEDULERS[scheduler]))
    result = virtual_run(server, workload(300, 60), lp.Concurrency(8), requests=48)
    explanation = lp.explain(result)
    truth = true_shares(server.truth, [result.records[int(index)] for index in explanation.indexes])
    assert explanation.findings[0].code == "speed_varies"
    assert "never more than 4 running" in explanation.answer
    for cause in ("queue", "prefill", "others_prefill"):
        assert explanation.shares[cause] == pytest.approx(truth[cause], abs=0.03)
    assert 0.05 < explanation.shares["unexplained"] < 0.15  # the spells add a fifth to the decoding


def test_the_servers_own_times_are_used_where_steps_cannot_be():
    result = virtual_run(OtherServer(Engine(guesses=3)), workload(200, 30), lp.Concurrency(2), requests=8)
    told = [evolve(r, server_queue_time=r.ttft / 4, server_prefill_time=r.ttft / 2) for r in result.records]
    explanation = lp.explain(evolve(result, records=told))
    records = [told[int(index)] for index in explanation.indexes]
    before = sum(r.ttft for r in records) / sum(r.latency for r in records)
    assert (explanation.shares["queue"], explanation.shares["prefill"]) == pytest.approx(
        (before / 4, before / 2)
    )


def test_a_batch_of_one_size_does_not_show_what_a_lone_request_takes():
    equal = lp.Synthetic(testing.SimulatedTokenizer(), prompt_tokens=50, output_tokens=30)
    explanation = lp.explain(
        virtual_run(OtherServer(Engine()), equal, lp.Concurrency(16, ramp=0), requests=16)
    )
    assert ("never_alone" in codes(explanation), explanation.cause) == (True, "unexplained")


def test_a_missed_objective_comes_with_its_explanation(tmp_path):
    _, result = measure("too few slots", objectives=["ttft.p50 <= 100ms"], out=tmp_path / "a.jsonl")
    with pytest.raises(AssertionError, match="never more than 4"):
        testing.assert_objectives(result)
    assert "llmperf explain" in str(result)
    printed = json.loads(llmperf("explain", tmp_path / "a.jsonl", "--json").stdout)
    validate(printed, export.json_schema())
    drawn = {bar.name: bar.x[0] / 100 for bar in report.figures(result)["causes"].data}
    assert drawn["queue"] == pytest.approx(printed["shares"]["queue"])


def test_the_run_command_says_why_it_missed(simulated):
    flags = "--tokenizer", "simulated", "--requests", 3, "--objective", "latency<=1ms"
    done = llmperf("run", "--url", simulated.url, *flags)
    assert (done.returncode, "\nWhy: " in done.stdout) == (4, True)


def test_there_must_be_something_to_explain():
    _, result = measure("light load")
    with pytest.raises(lp.ConfigError, match="nothing to explain"):
        lp.explain(result.filter(lambda record: False))
