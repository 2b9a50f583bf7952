"""Among many streams, the middle of each reply is read on a timer. Nothing about a record may change."""

import pytest
from scripted import CLOSE, HOLD, RESET, Listed, Server, chat, sse, stream

import llmperf_sdk as lp

STREAMS = 40
WORDS = [f" w{number}" for number in range(24)]


def paced(events):
    return [step for event in events for step in (0.015, event)]


def run(server, requests=STREAMS, **options):
    backend = lp.get_backend("openai", url=server.url, model="m")
    workload = Listed(*(lp.Request(f"prompt {n}", output_tokens=len(WORDS)) for n in range(requests)))
    return lp.run(backend, workload, lp.Concurrency(STREAMS, ramp=0), **options).records


def test_each_token_has_the_time_at_which_it_was_written():
    with Server(stream(*paced(chat(*WORDS)))) as server:
        records = run(server, 2 * STREAMS)
    assert server.connections == STREAMS
    writes = {seen.json["messages"][0]["content"]: seen.writes[1:] for seen in server.requests}
    for record in records:
        assert (record.text, record.chunk_tokens) == ("".join(WORDS), (1,) * len(WORDS))
        # One offset between the two clocks must put every token inside its own write.
        pairs = list(zip(record.chunk_times, writes[record.prompt], strict=False))
        earliest = max(before - time for time, (before, _) in pairs)
        latest = min(after - time for time, (_, after) in pairs)
        assert earliest <= latest + 0.005 + record.client_lag


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([CLOSE], "truncated"),
        ([RESET], "truncated"),
        ([sse({"error": "lost"}), HOLD], "server"),
        ([HOLD], "timeout"),
    ],
)
def test_a_failure_in_the_middle_is_noticed_and_keeps_what_came(ending, kind):
    with Server(stream(*paced(chat(*WORDS)[:12]), 0.05, *ending)) as server:
        records = run(server, timeout=2.5 if kind == "timeout" else 60)
    assert {(record.error_kind, record.text) for record in records} == {(kind, "".join(WORDS[:12]))}


def test_a_reply_that_ends_early_leaves_its_connection_fit_for_the_next():
    with Server(stream(*paced(chat(*WORDS[:10])))) as server:
        records = run(server, 2 * STREAMS)
    assert {(record.status, record.output_tokens) for record in records} == {("ok", 10)}
    assert server.connections == STREAMS
