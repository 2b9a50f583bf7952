import pytest
from fakes import Numbered, Words, near, play, scripted, virtual_run
from made_up import ideal, made_up

import llmperf_sdk as lp


class Letters:
    name = "letters"

    def encode(self, text):
        return [ord(char) for char in text if not char.isspace()]

    def decode(self, ids):
        return "".join(map(chr, ids))


STEPS = (
    (100, "reasoning", "hm"),
    (140, "text", " abc"),
    (180, "text", " defgh"),
    (180, "finish", "length", {"prompt_tokens": 7, "output_tokens": 3}),
)


def test_all_that_depends_on_counts_is_measured_again(tmp_path):
    result = play(*STEPS).reassess(prices={"input": 1e6, "output": 1e6})
    again = result.recount(Letters())
    (record,) = again.records
    assert (record.prompt_tokens, record.output_tokens, record.reasoning_tokens) == (1, 10, 2)
    assert (record.server_prompt_tokens, record.server_output_tokens) == (7, 3)
    assert (record.ttft, record.tpot) == (near(0.1), near(0.08 / 8))
    assert again.summary.output_tokens_per_second == near(10 / 0.18)
    assert again.summary.cost_per_request == result.summary.cost_per_request == near(10)
    assert (again.settings.tokenizer["name"], again.settings.recounted) == ("letters", "text")
    assert result.records[0].output_tokens == 3
    again.save(tmp_path / "a")
    assert lp.load_result(tmp_path / "a") == again


def test_a_result_keeps_its_counts_unless_a_tokenizer_is_named(from_hub, simulated):
    (smol, smol_judge), (t5, t5_judge) = map(
        from_hub, ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
    )
    prompt, reply = (lp.exact_prompt(smol, 256, seed=seed) for seed in (1, 2))
    workload = Numbered(tokenizer=smol)
    workload.requests = lambda context: [lp.Request(prompt)] * 2
    backend = scripted((10, "text", reply), (10, "finish", "length"))
    result = virtual_run(backend, workload, lp.Concurrency(1), requests=2)

    def lengths(**options):
        comparison = lp.compare(result, result, **options)
        return [comparison[f"{side}_tokens.mean"].candidate for side in ("prompt", "output")]

    assert lengths() == [256, 256]
    assert lengths(tokenizer=t5) == [
        len(t5_judge.encode(t, add_special_tokens=False)) for t in (prompt, reply)
    ]
    assert "recounted with google/flan-t5-small" in str(lp.compare(result, result, tokenizer=t5))

    chat = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    workload.requests = lambda context: [lp.Request(prompt, output_tokens=1)]
    messages = [{"role": "user", "content": prompt}]
    seen = smol_judge.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    recounted = lp.run(chat, workload, lp.Concurrency(1), requests=1).recount(smol, count="model")
    assert recounted.records[0].prompt_tokens == len(seen["input_ids"])


def test_runs_counted_differently_are_flagged_until_they_are_recounted():
    runs = [
        play(*STEPS[:3], (180, "finish", "length"), tokenizer=counter) for counter in (Words(), Letters())
    ]
    for options, flagged, ratio in (({}, True, 2 / 8), ({"tokenizer": Words()}, False, 1)):
        comparison = lp.compare(*runs, **options)
        assert ("counted_differently" in str(comparison)) == flagged
        assert comparison["tpot.p50"].ratio == pytest.approx(ratio)


def test_without_text_timings_still_compare():
    comparison = lp.compare(made_up(ideal()), made_up(ideal(scale=2)), tokenizer=Letters())
    assert comparison["ttft.p50"].verdict == "worse"
    for metric in ("tpot.p50", "output_tokens_per_second", "output_tokens.mean"):
        assert (comparison[metric].ratio, comparison[metric].reason) == (
            None,
            "baseline has no text to recount",
        )
