import anyio
import pytest
from fakes import codes, near, virtual_run

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


class Talks:
    finite = True

    def __init__(self, size, think_time=0.5):
        self.size, self.think_time = size, think_time

    def requests(self, context):
        for n in range(self.size):
            later = [lp.Request(f"{n}{turn}", think_time=self.think_time) for turn in "bc"]
            yield lp.Request(f"{n}a", label="talk", follow_ups=later)


class Numbering:
    def __init__(self, form="chat", failing=None):
        self.form, self.failing, self.served = form, failing, 0

    async def generate(self, request, reply):
        self.served += 1
        number = self.served
        await anyio.sleep(0.1)
        reply.reasoning("hm")
        reply.text(f"<{number}>")
        if number != self.failing:
            reply.finish("length", output_tokens=2, reasoning_tokens=1, prompt_tokens=10 * number)


def test_each_turn_carries_the_real_replies_after_its_think_time():
    result = virtual_run(Numbering(), Talks(2), lp.Concurrency(1))
    assert [(m["role"], m["content"]) for m in result.records[2].messages] == [
        ("user", "0a"),
        ("assistant", "<1>"),
        ("user", "0b"),
        ("assistant", "<2>"),
        ("user", "0c"),
    ]
    assert [r.sent_at for r in result.records] == near([0, 0.6, 1.2, 1.3, 1.9, 2.5])
    assert [(r.conversation, r.turn) for r in result.records] == [(c, t) for c in (0, 1) for t in (1, 2, 3)]
    assert [r.intended_cached_tokens for r in result.records[:3]] == [None, 11, 21]
    assert {turn: s.prompt_tokens.mean for turn, s in result.summary_by("turn").items()} == {
        1: 25,
        2: 35,
        3: 45,
    }
    assert result.summary_by("label")["talk"].succeeded == 6
    assert "concurrency_not_reached" not in codes(result)


def test_a_backend_without_chat_gets_the_history_as_text():
    assert (
        virtual_run(Numbering("text"), Talks(1), lp.Concurrency(1)).records[2].prompt
        == "0a<1>\n\n0b<2>\n\n0c"
    )


def test_a_rate_starts_conversations_and_later_turns_fall_due_after_thinking():
    result = virtual_run(Numbering(), Talks(2), lp.Rate(4, arrivals="constant"))
    assert [r.due_at for r in result.records] == near([0, 0.25, 0.6, 0.85, 1.2, 1.45])


def test_a_failed_turn_ends_its_conversation():
    result = virtual_run(Numbering(failing=2), Talks(2), lp.Concurrency(1))
    assert [(r.turn, r.status) for r in result.records[:3]] == [(1, "ok"), (2, "failed"), (1, "ok")]


@pytest.mark.parametrize("limit", [{"requests": 2}, {"duration": 0.3}])
def test_the_end_of_a_run_does_not_wait_for_thinking(limit):
    # An hour of virtual heartbeats would run into the test's timeout.
    result = virtual_run(Numbering(), Talks(9, think_time=3600), lp.Concurrency(2, ramp=0.4), **limit)
    assert [record.turn for record in result.records] == [1, 1]


def test_a_later_turn_that_the_backend_refuses_stops_the_run_before_traffic(simulated):
    class Sampled(Talks):
        def requests(self, context):
            return [lp.Request("a", follow_ups=[lp.Request("b", top_k=5)])]

    with pytest.raises(lp.ConfigError, match="top_k"):
        lp.run(lp.get_backend("openai", url=simulated.url, model="m"), Sampled(1), lp.Concurrency(1))


def test_generated_conversations_grow_by_their_turns_and_hit_the_cache(simulated):
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=100, output_tokens=5, turns=3, turn_tokens=20)
    result = lp.run(lp.get_backend("openai", url=simulated.url), workload, lp.Concurrency(1), requests=6)
    # Each turn adds the reply, the message, and five tokens of template for each of them.
    assert [record.prompt_tokens for record in result.records] == [100, 135, 170] * 2
    assert [record.cached_tokens for record in result.records] == [0, 96, 128] * 2
    assert not codes(result) & {"cache_hits", "cache_misses", "prompt_count_differs"}
