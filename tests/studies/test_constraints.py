import json

import anyio
import pytest
from fakes import Calls, Numbered, codes
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

PERSON = lp.Constraint(
    json_schema={"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
)
SUMS = lp.Constraint(
    grammar="""
    # a comment with "quotes"
    root ::= term (ws [-+] ws term)*
    term ::= [0-9]{1,3} | "(" root ")" | "\\u03c0" | a-name
    a-name ::= "x" [^\\n\\]]?
    ws   ::= " "?
    """
)


def answering(*replies):
    async def generate(request, reply):
        text, reason = replies[int(request.prompt)]
        reply.text(text)
        reply.finish(reason, output_tokens=1)

    return Calls(generate)


def fates(constraint, *replies):
    workload = lp.amend(Numbered(len(replies), output_tokens=9), constraint=constraint)
    return lp.run(answering(*replies), workload, lp.Concurrency(1))


@pytest.mark.parametrize(
    ("constraint", "conforming", "unfinished", "wrong"),
    [
        (lp.Constraint(regex=r"\d+@\w+\.com"), ["12@a.com"], ["12@a.c", "1"], ["12@a.com ", "x"]),
        (lp.Constraint(choice=["yes", "no.", "é"]), ["yes", "no."], ["ye", "\ufffd"], ["nox", "yesno."]),
        (
            PERSON,
            [' {"age": 3}\n'],
            ['{"age": [1, "a\\', "{"],
            ['{"age": "3"}', "Sure: {", "[1,", '{"age": NaN}'],
        ),
        (SUMS, ["1 + (22-π)", "xy"], ["1 +", "((1"], ["1234", "1  + 2", "x]", "1)"]),
    ],
    ids=["regex", "choice", "json_schema", "grammar"],
)
def test_replies_are_judged_and_a_cut_is_no_violation(constraint, conforming, unfinished, wrong):
    texts = [*conforming, *unfinished, *wrong]
    expected = ["conforms"] * len(conforming) + ["cut"] * len(unfinished) + ["violates"] * len(wrong)
    at_limit = fates(constraint, *((text, "length") for text in texts))
    assert [record.conformance for record in at_limit.records] == expected
    ended = fates(constraint, *((text, "stop") for text in texts))
    assert [record.conformance for record in ended.records] == [
        e.replace("cut", "violates") for e in expected
    ]
    assert ended.summary.conforming_share == len(conforming) / len(texts)
    assert {"constraint_cut", "constraint_violated"} <= codes(at_limit)
    assert "short_outputs" not in codes(ended)


values = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=15)
@given(st.lists(values, min_size=2, max_size=6), st.sampled_from([None, 1]))
def test_every_start_of_valid_json_is_cut(value, indent):
    text = json.dumps(value, indent=indent)
    result = fates(lp.Constraint(json_schema={}), *((text[:end], "length") for end in range(1, len(text))))
    assert result.summary.conformance == {"cut": len(text) - 1}


def test_what_cannot_be_checked_is_not_called_conforming():
    elsewhere = lp.Constraint(json_schema={"$ref": "urn:elsewhere"})
    assert fates(elsewhere, ("{}", "stop")).summary.conformance == {"unchecked": 1}
    assert "constraint_unchecked" in codes(fates(lp.Constraint(regex="(a|aa)+"), ("a" * 200 + "b", "stop")))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"regex": "a", "choice": ["a"]}, "exactly one"),
        ({"regex": "("}, "regex is not valid"),
        ({"choice": "yes"}, "list of texts"),
        ({"json_schema": {"type": "objekt"}}, "schema is not valid"),
        ({"grammar": 'start: "a"'}, "not GBNF at line 1"),
        ({"grammar": "root ::= item"}, "no rule named item"),
        ({"grammar": 'root ::= "a" | list\nlist ::= root "b"'}, "begins with itself"),
    ],
)
def test_a_bad_constraint_names_its_cause(options, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        lp.Constraint(**options)


def test_dataset_rows_carry_their_own_constraints(tmp_path):
    rows = [{"prompt": "0", "constraint": {"choice": ["a"]}}, {"prompt": "1", "constraint": {"regex": "a+"}}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = lp.run(
        answering(("aa", "stop"), ("aa", "stop")), lp.Dataset(tmp_path / "rows.jsonl"), lp.Concurrency(1)
    )
    assert [record.conformance for record in result.records] == ["violates", "conforms"]


class Compiling:
    def __init__(self):
        self.seen = []

    def prepare(self, request):
        if request.constraint and request.constraint.grammar:
            raise lp.ConfigError("no grammars")

    async def generate(self, request, reply):
        first_use = request.constraint and not any(earlier.constraint for earlier in self.seen)
        self.seen.append(request)
        await anyio.sleep(0.5 if first_use else 0)
        for _ in range(3):
            await anyio.sleep(0.03 if request.constraint else 0.001)
            reply.text("a")
        reply.finish("stop", output_tokens=3)


def test_the_cost_shows_the_first_use_apart_and_shares_no_prompts():
    backend = Compiling()
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=20, output_tokens=3, seed=1)
    cost = lp.constraint_cost(backend, workload, lp.Concurrency(2), lp.Constraint(regex="a+"), requests=6)
    assert [bool(request.constraint) for request in backend.seen] == [False] * (2 + 6) + [True] * (2 + 2 + 6)
    assert len({request.prompt for request in backend.seen}) == 18
    assert cost.first_use.ttft >= 0.5
    assert cost.compile_time == cost.first_use.ttft - cost.second_use.ttft
    assert cost.ratio() == cost.constrained.summary.tpot.p50 / cost.plain.summary.tpot.p50 > 1
    assert (cost.constrained.summary.conforming_share, cost.plain.summary.conforming_share) == (1, None)
    assert "100.0% meet the constraint" in str(cost)


def test_a_refused_constraint_is_refused_before_the_plain_run():
    backend = Compiling()
    with pytest.raises(lp.ConfigError, match="no grammars"):
        lp.constraint_cost(backend, Numbered(), lp.Concurrency(1), SUMS, requests=2)
    assert backend.seen == []
