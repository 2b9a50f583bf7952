import gzip
import json
from collections import deque

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Queue, Steady, virtual_run
from made_up import ideal, made_up

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, assert_not_worse


@pytest.mark.parametrize(
    ("candidate", "rule", "decision"),
    [
        (made_up(ideal(scale=1.3)), "ttft.p50", "worse"),
        (made_up(ideal(scale=1.3)), "ttft.p50 > 10%", "worse"),
        (made_up(ideal(scale=1.3)), "ttft.p50 > 30%", "inconclusive"),
        (made_up(ideal(scale=1.3)), "ttft.p50>50%", "passed"),
        (made_up(ideal(scale=1.3)), "requests_per_second < -10%", "worse"),
        (made_up(ideal(scale=0.7)), "requests_per_second worse", "passed"),
        (made_up(ideal(scale=0.97)), "ttft.p50", "passed"),  # no verdict, but surely not 5% worse
        (made_up(ideal(scale=1.03)), "ttft.p50", "inconclusive"),
        (made_up(ideal(scale=0.5), failed=50), "ttft.p50", "unusable"),
        (made_up(ideal(scale=0.5), load={"rate": 2}), "ttft.p50", "unusable"),
        (made_up(ideal()), "ttft_from_due.p50", "unusable"),
    ],
)
def test_decisions(candidate, rule, decision):
    gate = lp.compare(made_up(ideal()), candidate).gate(rule)
    assert (gate.decision, bool(gate), bool(gate.reasons)) == (
        decision,
        decision == "passed",
        decision != "passed",
    )


def gate(baseline, candidate, rule, load, **options):
    runs = (virtual_run(backend, Numbered(), load, **options) for backend in (baseline, candidate))
    return lp.compare(*runs).gate(rule).decision


@pytest.mark.parametrize("rule", ["requests_per_second", "output_tokens_per_second", "chunk_gap.p50"])
def test_three_far_slower_requests_are_worse_by_every_metric(rule):
    assert gate(Steady(), Steady(0.1, 0.1), rule, lp.Concurrency(1), requests=3) == "worse"


def test_a_candidate_that_the_rate_overloads_is_worse():
    load = lp.Rate(80, arrivals="constant")
    assert gate(Queue(2, 0.02), Queue(2, 0.06), "ttft.p50", load, requests=100) == "worse"


def test_shorter_replies_pass_no_gate_under_load():
    assert gate(Steady(tokens=8), Steady(tokens=2), "ttft.p50", lp.Concurrency(4), requests=40) == "unusable"


def test_requests_that_needed_a_retry_count_against_the_candidate():
    tried = set()

    async def generate(request, reply):
        if request.prompt in tried:
            return await Steady().generate(request, reply)
        tried.add(request.prompt)
        raise ConnectionResetError

    assert (
        gate(Steady(), Calls(generate), "ttft.p50", lp.Concurrency(4), requests=40, retries=1) == "unusable"
    )


def test_the_assertion_says_why_and_can_ignore_a_caution():
    comparison = lp.compare(made_up(ideal()), made_up(ideal(scale=1.03), load={"rate": 2}))
    with pytest.raises(AssertionError, match=r"(?s)gate: unusable.*load_differs.*ttft.p50 \(ms\)"):
        assert_not_worse(comparison, "ttft.p50")
    with pytest.raises(AssertionError, match="gate: inconclusive"):
        assert_not_worse(comparison, "ttft.p50", ignore=["load_differs"])
    assert_not_worse(comparison, "ttft.p50", ignore=["load_differs", "inconclusive"])


@pytest.mark.parametrize(
    "rules", [[], ["ttft"], ["ttft.p50 < 10%"], ["ttft.p50 > 10"], ["output_tokens.mean"]]
)
def test_bad_rules_are_refused(rules):
    with pytest.raises(lp.ConfigError, match=r"rule|unknown metric|gain"):
        lp.compare(made_up(ideal(20)), made_up(ideal(20))).gate(*rules)


def test_names_stay_text():
    hostile = "a|b <img src=x> [x](http://e.test) @team #1 \x1b[31m\n# big"
    comparison = lp.compare(made_up(ideal()), made_up(ideal(), failed=99), names=["old", hostile])
    markdown = comparison.to_markdown(comparison.gate("ttft.p50"))
    for live in ("a|b", " <img", "[x]", "http://", "@team", "#1", "\x1b", "\n# big"):
        assert live not in markdown
    assert "\x1b" not in f"{comparison}{comparison.gate('ttft.p50')}"


def test_the_command_has_an_exit_code_for_each_decision(tmp_path):
    runs = {"base": (1, 0), "worse": (1.3, 0), "unsure": (1.03, 0), "broken": (1, 90), "good": (0.7, 0)}
    for name, (scale, failed) in runs.items():
        made_up(ideal(scale=scale), failed=failed).save(tmp_path / name)
    for name, code in {"good": 0, "worse": 4, "unsure": 5, "broken": 6, "absent": 2}.items():
        done = llmperf(
            "compare", "base", name, "--fail-if", "ttft.p50", "--markdown", f"{name}.md", cwd=tmp_path
        )
        assert done.returncode == code
    assert "| ttft.p50 (ms) | 500.0 | 650.0 | 1.300 |" in (tmp_path / "worse.md").read_text()
    done = llmperf("compare", "base,unsure", "wors[e],goo?", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["pairs"][0]["candidate"]) == (0, "wors[e],goo?")


def decision(baseline, candidate, rule):
    return lp.compare(baseline, candidate).gate(rule).decision


def test_a_candidate_that_did_less_work_does_not_pass():
    full, short = (
        virtual_run(Steady(tokens=n, reason="stop"), Numbered(), lp.Concurrency(1), requests=30)
        for n in (10, 5)
    )
    assert (decision(full, full, "latency.p50"), decision(full, short, "latency.p50")) == (
        "passed",
        "unusable",
    )


@pytest.mark.parametrize(
    ("context", "share", "expected"), [(1000, 1, "passed"), (512, 1, "unusable"), (1000, 0.85, "unusable")]
)
def test_the_same_prompts_show_less_work_however_much_they_differ(context, share, expected):
    def measured(context, share):
        async def generate(request, reply):
            number = int(request.prompt)
            await anyio.sleep(0.1)
            reply.text(" w")
            lengths = {
                "prompt_tokens": min(20 * number + 1, context),
                "output_tokens": round(share * 1.12**number),
            }
            reply.finish("stop", **lengths)

        return virtual_run(Calls(generate), Numbered(40), lp.Concurrency(1))

    assert decision(measured(1000, 1), measured(context, share), "latency.p50") == expected


def test_an_error_rate_over_a_point_higher_does_not_pass():
    assert decision(made_up(ideal(60)), made_up(ideal(60, scale=0.5), failed=1), "ttft.p50") == "unusable"


def test_runs_that_are_plainly_apart_are_worse_however_few_their_requests():
    assert decision(made_up([1, 1.1, 1.05]), made_up([5, 5.2, 5.1]), "ttft.p99") == "worse"


def test_a_bare_rule_does_not_fail_on_a_change_inside_the_margin():
    assert decision(made_up(ideal(4000)), made_up(ideal(4000, scale=1.04)), "tpot.p50") != "worse"


def test_a_dataset_is_known_by_its_content(tmp_path):
    def measured(name, first):
        (tmp_path / name).write_text("\n".join(map(str, range(first, first + 30))))
        return virtual_run(Steady(), lp.Dataset(tmp_path / name), lp.Concurrency(1))

    baseline, moved, changed = measured("a.txt", 0), measured("b.txt", 0), measured("a.txt", 1000)
    assert [decision(baseline, other, "ttft.p50") == "unusable" for other in (moved, changed)] == [
        False,
        True,
    ]


def test_the_text_of_generated_prompts_is_known_by_its_content(tmp_path):
    class OneWord:
        async def generate(self, request, reply):
            await anyio.sleep(0.01)
            reply.text(" word")
            reply.finish("length", output_tokens=1)

    def measured(name, text):
        (tmp_path / name).write_text(text * 50)
        workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=16, output_tokens=1, text=tmp_path / name)
        return virtual_run(OneWord(), workload, lp.Concurrency(1), requests=30)

    baseline, moved = measured("a.txt", "one two three "), measured("b.txt", "one two three ")
    changed = measured("a.txt", "four five six ")
    assert [decision(baseline, other, "ttft.p50") for other in (moved, changed)] == ["passed", "unusable"]


def test_a_dataset_is_the_same_however_it_was_packed(tmp_path):
    text = "\n".join(map(str, range(30))).encode()
    for number, data in enumerate([text, gzip.compress(text, mtime=1), gzip.compress(text, 1, mtime=2)]):
        (tmp_path / str(number)).write_bytes(data)
    plain, *packed = (virtual_run(Steady(), lp.Dataset(p), lp.Concurrency(1)) for p in tmp_path.iterdir())
    assert [decision(plain, other, "ttft.p50") for other in packed] == ["passed", "passed"]


def test_rows_in_any_container_are_known_by_their_content():
    def rows(first):
        return deque({"text": str(n), "image": object()} for n in range(first, first + 30))

    baseline, same, changed = (
        virtual_run(Steady(), lp.Dataset(rows(first), column="text"), lp.Concurrency(1))
        for first in (0, 0, 1000)
    )
    assert [decision(baseline, other, "ttft.p50") for other in (same, changed)] == ["passed", "unusable"]


@pytest.mark.parametrize("other", [("latency.p90 <= 0.9",), ("ttft.p90 <= 2",), ()])
def test_goodput_has_no_verdict_under_unlike_objectives(other):
    comparison = lp.compare(
        made_up(ideal(), objectives=("latency.p90 <= 2",)), made_up(ideal(), objectives=other)
    )
    found = comparison["goodput"]
    assert (found.ratio, found.interval, found.verdict) == (None, None, None)
    (row,) = (line for line in str(comparison).splitlines() if line.startswith("goodput"))
    assert row.endswith("-  the runs have different objectives")
    assert comparison.gate("goodput", ignore="objectives_differ").decision == "unusable"
    assert comparison.gate("ttft.p50 > 20%").decision == "passed"


def test_objectives_that_count_the_same_requests_are_alike():
    old = made_up(ideal(), objectives=("latency.p90 <= 9", "ttft.p90 <= 5"))
    new = made_up(ideal(scale=2), objectives=("ttft.p99 <= 5", "error_rate <= 1%", "latency <= 9"))
    assert lp.compare(old, new).gate("goodput").decision == "worse"
