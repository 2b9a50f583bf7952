"""What a plugin can add beside the core: its own messages, forks and joins, notes, and a worker's share."""

import json

import anyio
import numpy as np
import pytest
from fakes import Calls, Numbered, Steady, codes, near, virtual_run
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend

ONE = lp.Concurrency(1)
KEY = "tok-5f0c1e7a9b3d4c2e"


class Routed(OpenAIBackend):
    """Sends a request where its label says, with its prompt in a header."""

    def request_url(self, request):
        return request.label

    def request_headers(self, request):
        return {"X-Session-Token": request.prompt} if request.prompt != "plain" else {}


@pytest.mark.parametrize("transport", ["tuned", "httpx"])
def test_each_request_has_its_own_url_and_headers(transport):
    with Server(stream(*chat("a"))) as first, Server(stream(*chat("b"))) as second:
        there = f"{second.origin}/there?x=1"
        requests = [("plain", None), ("1", "/other"), ("2", there), ("3", None), ("4", there)]
        workload = Listed(*(lp.Request(prompt, label=label) for prompt, label in requests))
        backend = Routed(url=first.url, model="m", api_key=KEY, transport=transport)
        result = lp.run(backend, workload, ONE)
    assert [record.text for record in result.records] == list("aabab")
    assert [
        (seen.path, seen.headers.get("x-session-token")) for seen in first.requests + second.requests
    ] == [
        ("/v1/chat/completions", None),
        ("/v1/other", "1"),
        ("/v1/chat/completions", "3"),
        ("/there?x=1", "2"),
        ("/there?x=1", "4"),
    ]
    assert second.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert (first.connections, second.connections) == (1, 1)


def test_prepare_gives_the_whole_message_and_refuses_a_change_of_scheme():
    backend = Routed(url="https://127.0.0.1:1/v1", model="m")
    message = backend.prepare(lp.Request("hi", label="/x"))
    assert (message.url, message.headers["x-session-token"]) == ("https://127.0.0.1:1/v1/x", "hi")
    assert json.loads(message)["model"] == "m"
    with pytest.raises(lp.ConfigError, match="needs the scheme"):
        backend.prepare(lp.Request("hi", label="http://127.0.0.1:1/v1"))


def test_a_credential_in_one_requests_header_is_masked():
    class Signed(OpenAIBackend):
        def request_headers(self, request):
            return {"x-token": KEY}

    with Server(whole({"error": f"bad {KEY}"}, 403), stream(*chat(KEY[:9], KEY[9:]))) as server:
        refused, echoed = lp.run(Signed(url=server.url, model="m"), Numbered(2), ONE).records
    assert (refused.error, echoed.text) == ("HTTP 403: bad ***", "***")


def agent(*, failing=None):
    """Turn 1 forks into 2 and 3, and 4 joins them. A prompt's last word is the seconds that it takes."""

    async def generate(request, reply):
        await anyio.sleep(seconds := int(request.prompt.split()[-1]))
        if seconds != failing:
            reply.text("ok")
            reply.finish("stop")

    turns = [
        lp.Request("tool 2", think_time=0.5),
        lp.Request("subagent 5", waits_for=[1], send_history=False),
        lp.Request("end 3", waits_for=[2, 3], think_time=1),
    ]
    first = lp.Request("plan 1", follow_ups=turns)
    return virtual_run(Calls(generate), Listed(first, lp.Request("next 1")), ONE).records


def test_turns_fork_and_join_within_one_stream():
    records = sorted(agent(), key=lambda record: record.turn or 9)
    assert [record.sent_at for record in records] == near([0, 1.5, 1, 7, 10])
    assert [record.prompt for record in records[2:4]] == ["subagent 5", "plan 1ok\n\ntool 2ok\n\nend 3"]


def test_a_join_is_not_sent_after_a_branch_failed():
    outcomes = {record.turn: record.status for record in agent(failing=2)}
    assert outcomes == {1: "ok", 2: "failed", 3: "ok", None: "ok"}


@pytest.mark.parametrize("waits_for", [[2], [3], [-1], "1"])
def test_a_turn_can_wait_only_for_earlier_ones(waits_for):
    with pytest.raises(lp.ConfigError, match="wait"):
        lp.Request("a", follow_ups=[lp.Request("b", waits_for=waits_for)])


def noting(notes):
    async def generate(request, reply):
        number = int(request.prompt)
        await anyio.sleep(0.1 if number % 2 else 0.3)
        reply.text("a")
        reply.note(**notes(number))
        reply.finish("stop")

    return Calls(generate)


def test_notes_are_kept_and_summarized_like_fields(tmp_path):
    backend = noting(lambda n: {"replica": "ba"[n % 2], "cost": np.float32(n)})
    result = virtual_run(backend, Numbered(6), ONE, out=tmp_path / "run.jsonl")
    assert lp.load_result(tmp_path / "run.jsonl").records[3].extra == {"replica": "a", "cost": 3.0}
    assert (list(result.summary.extra), result.summary.extra["cost"].mean) == (["cost"], 2.5)
    by_replica = result.summary_by("replica")
    assert {name: part.ttft.max for name, part in by_replica.items()} == near({"a": 0.1, "b": 0.3})
    by_function = result.summary_by(lambda record: (record.index < 2, "x"))
    assert {name: part.succeeded for name, part in by_function.items()} == {(False, "x"): 4, (True, "x"): 2}
    with pytest.raises(lp.ConfigError, match="did you mean 'replica'"):
        result.summary_by("replicas")


@pytest.mark.parametrize("bad", [object(), float("nan"), "x" * 1001, 2**64, None])
def test_a_bad_note_costs_no_record_and_is_reported_once(bad):
    result = virtual_run(noting(lambda n: {"bad": bad, "good": n}), Numbered(3), ONE)
    assert [record.extra for record in result.records] == [{"good": n} for n in range(3)]
    assert [finding.code for finding in result.findings].count("bad_note") == 1


class OwnShare:
    finite = True

    @lp.Context.uses_share
    def requests(self, context):
        for number in range(6):
            if number in context.share:
                yield lp.Request(str(number), label=f"{context.share.first} of {context.share.step}")


class Reversed(OwnShare):
    def requests(self, context):
        return reversed([*super().requests(context)])


def test_only_a_marked_method_is_told_its_workers_share():
    marked, unmarked = (lp.run(Steady(), w, lp.Concurrency(2), workers=2) for w in (OwnShare(), Reversed()))
    assert [(r.prompt, r.label) for r in marked.records] == [(str(n), f"{n % 2} of 2") for n in range(6)]
    assert [(r.prompt, r.label) for r in unmarked.records] == [(str(n), "0 of 1") for n in range(5, -1, -1)]
    assert "workload_ended" not in codes(marked)
