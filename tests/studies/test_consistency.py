import json

import anyio
import pytest
from command_line import llmperf

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_sdk.testing import assert_consistent

TOKENS = [(5, " the", -0.5), (9, " sea", -2.0), (2, ".", -0.0001)]


class Batched:
    """Gives ``crowded`` when other requests are in flight."""

    def __init__(self, crowded=TOKENS, *, alone=TOKENS, reason="length", detail=True):
        self.alone, self.crowded, self.reason, self.detail = alone, crowded, reason, detail
        self.crowds, self.open = [], 0

    def prepare(self, request):
        assert request.temperature == 0
        if request.token_detail and not self.detail:
            raise lp.ConfigError("no detail")

    async def generate(self, request, reply):
        self.open += 1
        await anyio.sleep(0.05)
        self.crowds.append(self.open)
        crowded = len(self.crowds) > 1
        for token, text, logprob in self.crowded if crowded else self.alone:
            reply.text(text)
            reply.token(id=token, text=text, logprob=logprob)
        self.open -= 1
        if self.reason or not crowded:
            reply.finish(self.reason if crowded else "length")


def changed(position, token):
    return [*TOKENS[:position], token, *TOKENS[position + 1 :]]


def test_slight_drift_is_consistent_and_the_largest_is_named():
    backend = Batched([(5, " the", -0.51), (9, " sea", -2.1), (2, ".", -0.0005)])
    outcome = lp.check_consistency(backend, "hello", concurrency=6)
    assert outcome.consistent
    assert backend.crowds[:2] == [1, 6]
    drift = outcome.largest_drift
    assert (drift.position, drift.expected, drift.found) == (1, -2.0, -2.1)
    assert not lp.check_consistency(Batched(backend.crowded), "hello", tolerance=0.01)


@pytest.mark.parametrize(
    ("backend", "what", "position"),
    [
        (Batched(changed(1, (8, " sea", -2.0))), "token", 1),
        (Batched(TOKENS[:2]), "token", 2),
        (Batched(changed(0, (5, " the", -0.7))), "token logprob", 0),
        (Batched(changed(0, (5, " the", None))), "token logprob", 0),
        (Batched(changed(1, (9, " sky", -2.0)), detail=False), "text", 6),
        (Batched(reason="stop"), "finish reason", None),
        (Batched(reason=None), "status", None),
    ],
)
def test_the_first_difference_is_named(backend, what, position):
    outcome = lp.check_consistency(backend, "hello")
    assert [(d.reply, d.what, d.position) for d in outcome.differences] == [
        (n, what, position) for n in (1, 2, 3, 4)
    ]
    assert str(outcome).startswith("NOT consistent")
    assert ("tokens" in outcome.compared) == backend.detail


def test_a_snapshot_catches_a_server_that_changed_but_agrees_with_itself(tmp_path):
    path, other = tmp_path / "snapshot.jsonl", changed(1, (8, " sky", -2.0))
    with pytest.raises(AssertionError, match="no snapshot"):
        assert_consistent(Batched(), "hello", snapshot=path)
    assert_consistent(Batched(), "hello", snapshot=path, update=True)
    assert lp.load_result(path).records[0].output_detail[1] == types.Token(9, " sea", -2.0)
    assert_consistent(Batched(), "hello", snapshot=path, concurrency=2)
    assert_consistent(Batched(other, alone=other), "hello")
    with pytest.raises(AssertionError, match=r"token at 1.*sea.*sky"):
        assert_consistent(Batched(other, alone=other), "hello", snapshot=path)


def test_one_reply_alone_proves_nothing():
    lone = lp.check_consistency(Batched(), "hello").result
    with pytest.raises(lp.ConfigError, match="nothing to compare"):
        lp.check_consistency(lp.Result(settings=lone.settings, records=lone.records[:1]))


def test_the_command_tells_agreement_difference_and_failure_apart(simulated, tmp_path):
    check = ["check", "--url", simulated.url, "--output-tokens"]
    first = llmperf(*check, 4, "--out", tmp_path / "a")
    assert (first.returncode, first.stdout.split(":")[0]) == (0, "consistent")
    assert llmperf("check", tmp_path / "a").returncode == 0
    longer = llmperf(*check, 5, "--snapshot", tmp_path / "a", "--json")
    assert (longer.returncode, json.loads(longer.stdout)["consistent"]) == (4, False)
    assert llmperf(*check, 4, "--model", "nope").returncode == 1


def test_the_command_shows_that_a_server_ignores_a_constraint(simulated, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "object"}', encoding="utf-8-sig")
    flags = ["--tokenizer", "simulated", "--requests", 3, "--output-tokens", 4, "--constraint-cost", "--json"]
    printed = json.loads(
        llmperf("run", "--url", simulated.url, "--json-schema", tmp_path / "schema.json", *flags).stdout
    )
    assert printed["summary"]["conformance"] == {"violates": 3}
    assert printed["plain"]["summary"]["succeeded"] == 3
