from collections import Counter
from itertools import islice

import numpy as np
import pytest
from fakes import Numbered, codes

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()


def synthetic(prompt_tokens=20, output_tokens=1, **options):
    return lp.Synthetic(TOKENIZER, prompt_tokens=prompt_tokens, output_tokens=output_tokens, **options)


def take(workload, n, **context):
    return list(islice(workload.requests(lp.Context(**context)), n))


def lengths(shape):
    return np.array([request.output_tokens for request in take(synthetic(4, shape), 3000)])


def test_uniform_lengths_include_both_ends():
    assert set(lengths(lp.Lengths.uniform(3, 7))) == {3, 4, 5, 6, 7}


def test_a_list_is_drawn_evenly():
    drawn = lengths([8, 8, 8, 100])
    assert set(drawn) == {8, 100}
    assert (drawn == 8).mean() == pytest.approx(0.75, abs=0.03)


def test_normal_and_lognormal_lengths_have_their_parameters():
    normal, lognormal = lengths(lp.Lengths.normal(500, 50)), lengths(lp.Lengths.lognormal(400, 0.8))
    assert (normal.mean(), normal.std()) == pytest.approx((500, 50), abs=3)
    assert (np.median(lognormal), np.log(lognormal).std()) == pytest.approx((400, 0.8), rel=0.06)


def test_limits_redraw_and_do_not_pile_up():
    drawn = lengths(lp.Lengths.normal(100, 50, min=90, max=109))
    assert (drawn.min(), drawn.max()) == (90, 109)
    assert (drawn == 90).mean() < 0.08


def test_drawn_prompt_lengths_are_exact_and_leave_room_for_the_template():
    requests = take(synthetic(lp.Lengths.normal(12, 10)), 300, form="chat")
    seen = [len(TOKENIZER.encode_chat([{"role": "user", "content": r.prompt}])) for r in requests]
    assert seen == [request.prompt_tokens for request in requests]
    assert min(seen) == 10


def test_a_named_length_that_is_too_short_is_refused_at_once():
    with pytest.raises(lp.ConfigError, match="at least 10"):
        take(synthetic([5, *[100] * 999]), 1, form="chat")


def test_shared_prefixes_show_beside_what_the_server_cached(simulated):
    workload = synthetic(400, prefix_tokens=300, prefixes=3)
    result = lp.run(lp.get_backend("openai", url=simulated.url), workload, lp.Concurrency(1), requests=40)
    assert len({tuple(TOKENIZER.encode(record.prompt)[:300]) for record in result.records}) == 3
    assert len({tuple(TOKENIZER.encode(record.prompt)[:302]) for record in result.records}) == 40
    seen = Counter((r.prompt_tokens, r.intended_cached_tokens, r.cached_tokens) for r in result.records)
    assert seen == {(400, 0, 0): 3, (400, 300, 304): 37}  # the template's four tokens come first
    assert not codes(result) & {"cache_hits", "cache_misses"}
    assert "intended_cached_tokens" in str(result)


def test_a_cache_that_is_off_is_a_finding_when_sharing_was_meant():
    with SimulatedServer(cache_tokens=0, overhead=0) as server:
        backend = lp.get_backend("openai", url=server.url)
        result = lp.run(backend, synthetic(100, prefix_tokens=60), lp.Concurrency(1), requests=5)
    assert "cache_misses" in codes(result)


def test_a_mix_follows_its_weights_and_keeps_its_parts_apart():
    requests = take(lp.Mix({"a": synthetic(), "b": synthetic()}, weights={"a": 3}), 2000)
    assert Counter(request.label for request in requests)["a"] == pytest.approx(1500, abs=60)
    assert len({tuple(request.prompt.split()[:4]) for request in requests}) == 2000


def test_a_mix_is_summarized_by_label(simulated):
    mix = lp.Mix({"short": synthetic(20, 2), "<long>": synthetic(200, 6)}, seed=1)
    result = lp.run(lp.get_backend("openai", url=simulated.url), mix, lp.Concurrency(2), requests=40)
    parts = result.summary_by("label")
    assert {name: (s.prompt_tokens.mean, s.output_tokens.mean) for name, s in parts.items()} == {
        "short": (20, 2),
        "<long>": (200, 6),
    }
    total = sum(summary.output_tokens_per_second for summary in parts.values())
    assert total == pytest.approx(result.summary.output_tokens_per_second)
    assert "&lt;long&gt;" in result._repr_html_()


def test_a_mix_ends_with_its_first_part():
    mix = lp.Mix({"few": Numbered(3), "endless": synthetic()})
    assert mix.finite
    assert [request.prompt for request in take(mix, 999) if request.label == "few"] == ["0", "1", "2"]


def test_a_rare_part_shows_its_fault_at_once():
    with pytest.raises(lp.ConfigError, match="no room"):
        take(lp.Mix({"a": synthetic(), "rare": synthetic(3)}, weights={"rare": 1e-9}), 1, form="chat")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lp.Lengths.uniform(9, 3), "at least 9"),
        (lambda: lp.Lengths.lognormal(100, 50), "deviation of the logarithm"),
        (lambda: take(synthetic(lp.Lengths.normal(10, 1, min=500)), 1), "hardly ever"),
        (lambda: synthetic([]), "prompt_tokens must be"),
        (lambda: synthetic(text="prosa"), "text files that exist"),
        (lambda: synthetic(prefixes=3), "goes with prefix_tokens"),
        (lambda: take(synthetic(prefix_tokens=20), 1), "the prefix"),
        (lambda: take(synthetic(token_ids=True), 1, form="chat"), "plain prompts"),
        (lambda: lp.Mix({"a": synthetic()}, weights={"b": 1}), "unknown workload 'b'"),
        (lambda: lp.Mix([synthetic()]), "names and workloads"),
    ],
)
def test_bad_options_name_their_cause(make, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        make()
