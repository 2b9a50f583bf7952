import json

import pytest
from command_line import llmperf
from made_up import ideal, made_up

import llmperf_sdk as lp
from llmperf_sdk.testing import assert_not_worse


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
