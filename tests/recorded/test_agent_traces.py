import json
import tracemalloc
from collections import Counter
from itertools import combinations, islice

import pytest
from agent_traces import (
    AGENT,
    MESSAGES,
    MOONCAKE,
    SPANS,
    TOKENIZER,
    Model,
    as_otlp,
    call,
    chat,
    ids_of,
    in_common,
    model_call,
    replayed,
    round_of,
    saved,
    sends,
    span,
    subagent,
    weka,
)
from fakes import Queue, codes, near, virtual_run, virtual_search
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer

OPENING, CLOSING = 4, 5  # of the simulated chat template


def test_a_replay_keeps_the_recorded_times(tmp_path):
    path = saved(tmp_path, [AGENT])
    assert sends(replayed(path)) == {1: 0, 2: 5, 3: 8, 4: 6, 5: 14, 6: 30}
    assert sends(replayed(path, lp.Replay(2), seconds=0.5)) == {1: 0, 2: 2.5, 3: 4, 4: 3, 5: 7, 6: 15}


def test_a_slow_server_delays_what_waits_for_it_and_no_pause_counts_twice(tmp_path):
    # Each leaves the recorded gap after its last awaited reply: 3 and 4 s to the subagents, then 1, 4 and 4.
    assert sends(replayed(saved(tmp_path, [AGENT]), seconds=10)) == {1: 0, 2: 13, 4: 14, 3: 24, 5: 38, 6: 52}


def test_a_closed_loop_keeps_only_the_pauses(tmp_path):
    result = replayed(saved(tmp_path, [AGENT]), lp.Concurrency(1))
    assert sends(result) == {1: 0, 2: 4, 4: 5, 3: 6, 5: 11, 6: 16}
    assert result.summary.session_time.count == 1
    assert result.summary.session_time.max == near(17)
    assert "concurrency_not_reached" not in codes(result)


def test_a_subagent_is_a_conversation_with_a_parent(tmp_path):
    result = replayed(saved(tmp_path, [AGENT]))
    places = {r.requested_output_tokens: (r.conversation, r.turn, r.parent) for r in result.records}
    assert places == {
        1: (0, 1, None),
        5: (0, 2, None),
        6: (0, 3, None),
        2: (1, 1, 0),
        3: (1, 2, 0),
        4: (2, 1, 0),
    }
    for key in ("is_subagent", "is_first_turn"):
        assert {kind: part.succeeded for kind, part in result.summary_by(key).items()} == {False: 3, True: 3}
    assert "is_subagent" in str(result)


def test_a_subagent_in_the_background_is_not_waited_for(tmp_path):
    def session(duration_ms):
        inner = subagent(
            2, call(2, 40, 2, [9, 8], api_time=1), duration_ms=duration_ms
        )  # on the session's clock
        return [weka(call(0, 40, 1, [1, 2], api_time=1), inner, call(5, 40, 3, [1, 3], api_time=1))]

    assert sends(replayed(saved(tmp_path, session(1000)), seconds=10))[3] == 23
    assert sends(replayed(saved(tmp_path, session(None)), seconds=10))[3] == 14


def test_concurrency_runs_copies_that_share_nothing(tmp_path):
    result = replayed(saved(tmp_path, [AGENT]), lp.Concurrency(3))
    assert Counter(r.prompt_tokens for r in result.records) == {70: 3, 40: 6, 60: 3, 100: 3, 120: 3}
    firsts = [ids_of(r) for r in result.records if r.requested_output_tokens == 1]
    assert all(in_common(*pair) < OPENING + 3 for pair in combinations(firsts, 2))
    assert len(replayed(tmp_path / "trace.jsonl", lp.Concurrency(2), run={"requests": 50}).records) == 50


def test_a_study_joins_its_first_sessions_midway(tmp_path):
    turns = [call(10 * n, 40 + 16 * n, 1, range(2 + n), api_time=1, think_time=9) for n in range(30)]
    trace = lp.Trace(saved(tmp_path, [weka(*turns)]), TOKENIZER, seed=1)
    search = virtual_search(
        Model(), trace, ["latency.p50 <= 2s"], by="concurrency", start=8, highest=8, duration=25
    )
    result = search.trials[0].result
    assert search.capacity == 8
    assert max(record.turn for record in result.records) > 10
    assert all(r.prompt_tokens == 24 + 16 * r.turn for r in result.records)
    assert not result.summary.session_time.count


@settings(max_examples=40)
@given(st.data(), st.sampled_from([1, 3, 16, 64, 100]), st.booleans())
def test_lengths_and_shared_prefixes_are_exact(tmp_path_factory, data, size, hashes_the_rest):
    ids = st.lists(st.integers(0, 2), min_size=-(-10 // size), max_size=max(4, 20 // size))
    rows = data.draw(st.lists(st.tuples(ids, st.integers(0, size - 1)), min_size=2, max_size=6))
    calls = [
        call(n, size * len(blocks) + rest, 1, [*blocks, 50 + n] if rest and hashes_the_rest else blocks)
        for n, (blocks, rest) in enumerate(rows)
    ]
    records = replayed(saved(tmp_path_factory.mktemp("t"), [weka(*calls, block_size=size)]), seed=0).records
    seen = list(map(ids_of, records))
    assert list(map(len, seen)) == [each["in"] for each in calls]
    for (a, one), (b, other) in combinations(zip(rows, seen, strict=True), 2):
        implied = size * in_common(a[0], b[0])
        if OPENING <= implied < min(len(one), len(other)) - CLOSING:
            assert in_common(one, other) == implied


def test_prefixes_are_exact_under_a_real_template(tmp_path, from_hub):
    tokenizer, judge = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    calls = [call(n, 16 * (4 + n) + 11, 1, [*range(3 + n), 100 + n]) for n in range(60)]
    # In real time: a loop in virtual time never rests, and would starve a tokenizer that releases the GIL.
    trace = lp.Trace(saved(tmp_path, [weka(*calls)]), tokenizer)
    result = lp.run(Model(0.001, tokenizer), trace, lp.Replay(speed=1000))
    seen = [
        judge.apply_chat_template(
            [{"role": "user", "content": r.prompt}], add_generation_prompt=True, return_dict=False
        )
        for r in result.records
    ]
    assert list(map(len, seen)) == [each["in"] for each in calls]
    assert [in_common(*seen[n : n + 2]) for n in range(59)] == [16 * (3 + n) for n in range(59)]


@pytest.mark.parametrize("text", ["random", "file"])
def test_other_text_shares_its_prefix_too(tmp_path, text):
    (corpus := tmp_path / "words.txt").write_text(
        "Déjà vu, said the 3 <s> unforeseeably long-winded cats. " * 99
    )
    path = saved(tmp_path, [weka(call(0, 70, 1, range(4)), call(1, 90, 1, [0, 1, 2, 7, 8]))])
    one, other = map(ids_of, replayed(path, text=corpus if text == "file" else text).records)
    assert (len(one), len(other), in_common(one, other)) == (70, 90, 48)


def test_bailian_follows_parents_and_counts_a_hit_by_the_whole_chain(tmp_path):
    rows = [
        chat(2, 0, 3.5, 70, 3, [1, 2, 3, 4, 5]),
        chat(0, -1, 0.5, 40, 1, [1, 2, 9]),
        chat(1, -1, 1.0, 60, 2, [7, 2, 3, 8]),
        chat(3, 0, 3.5, 50, 4, [1, 2, 3, 6]),
    ]
    result = replayed(saved(tmp_path, rows))
    assert sends(result) == {1: 0, 2: 0.5, 3: 3, 4: 3}
    assert {r.requested_output_tokens: r.intended_cached_tokens for r in result.records} == {
        1: 0,
        2: 0,
        3: 32,
        4: 48,
    }
    assert sends(replayed(tmp_path / "trace.jsonl", seconds=5)) == {1: 0, 2: 0.5, 3: 5, 4: 5}


def test_mooncake_sessions_wait_their_delays(tmp_path):
    result = replayed(saved(tmp_path, MOONCAKE))
    assert sends(result) == {1: 0, 2: 0.5, 3: 1.4}
    assert [record.prompt_tokens for record in result.records] == [600, 100, 200]
    assert "turns_share_nothing" in codes(result)


def test_rows_that_hold_only_what_a_turn_adds_can_get_their_history(tmp_path):
    result = replayed(saved(tmp_path, MOONCAKE), add_history=True)
    first, _, later = result.records
    assert (later.prompt_tokens, later.intended_cached_tokens) == (801, 600)
    assert in_common(ids_of(first), ids_of(later)) == 600 - CLOSING
    assert "turns_share_nothing" not in codes(result)


def test_tracelab_shares_each_rounds_prefix_and_joins_days(tmp_path):
    rows = [
        round_of("a", 0, 100, 60, 1, 0, 4),
        round_of("b", 0, 50, 0, 4, 0, 1, day=20),
        round_of("a", 2, 200, 41, 3, 20, 22),
        round_of("a", 1, 150, 77, 2, 10, 11),
    ]
    result = replayed(saved(tmp_path, rows), seed=0)
    assert sends(result) == {1: 0, 2: 10, 3: 20, 4: 22}
    one, two, three, _ = map(ids_of, result.records)
    assert (in_common(one, two), in_common(two, three)) == (77, 41)
    assert sends(replayed(tmp_path / "trace.jsonl", lp.Concurrency(1)))[3] == 17


@pytest.mark.parametrize("rows", [SPANS, [{"trace_id": "t", "spans": SPANS}], as_otlp(SPANS)])
def test_spans_in_each_layout(tmp_path, rows):
    result = replayed(saved(tmp_path, rows), seconds=10)
    assert sends(result) == {1: 0, 2: 11, 3: 23}
    assert [(r.prompt_tokens, r.parent) for r in result.records] == [(40, None), (50, 0), (90, None)]


def test_spans_share_the_messages_that_they_repeat(tmp_path):
    said = [
        {"role": role, "parts": [{"type": "text", "content": "x" * 50}]}
        for role in ("user", "assistant", "user")
    ]
    rows = [
        model_call("a", 0, 1, 60, 1, input__messages=json.dumps(said[:1])),
        model_call("b", 2, 3, 150, 2, input__messages=said),
    ]
    first, second = replayed(saved(tmp_path, rows)).records
    assert (second.intended_cached_tokens, in_common(ids_of(first), ids_of(second))) == (60, 60 - CLOSING)


def test_spans_without_lengths_send_their_messages_and_keep_the_file_private(tmp_path):
    said = [{"role": "user", "content": "Why?"}]
    rows = [
        span(n, 0, 1, operation__name="chat", input__messages=said, output__text="It is so") for n in "ab"
    ]
    (path := saved(tmp_path, rows)).chmod(0o600)
    result = replayed(path, run={"out": tmp_path / "run.jsonl"})
    assert [(list(r.messages), r.requested_output_tokens, r.sent_at) for r in result.records] == [
        (said, 3, 0)
    ] * 2
    assert (tmp_path / "run.jsonl").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ([chat(0, -1, 0, 20, 1, []), chat(1, 7, 1, 20, 1, [])], "line 2: its parent, chat 7, is missing"),
        ([chat(0, -1, 0, 20, 1, []), chat(1, 2, 1, 20, 1, []), chat(2, 1, 1, 20, 1, [])], "line 2: .*cycle"),
        ([chat(0, 0, 0, 20, 1, [])], "line 1: .*cycle"),
        ([chat(0, -1, 0, 20, 1, []), chat(0, -1, 1, 20, 1, [])], "line 2: an earlier row has the chat_id 0"),
        ([chat(0, -1, 5, 20, 1, []), chat(1, 0, 1, 20, 1, [])], "line 2: its time is before its parent's"),
        ([model_call("a", 0, 1, 20, 1, "b"), model_call("b", 0, 1, 20, 1, "a")], "line 1: .*cycle"),
        ([SPANS[0], model_call("a", 0, 1, 20, 1, "gone")], "line 2: its parent, span gone, is missing"),
        ([span("a", 0, 1, operation__name="chat")], "line 1: .*neither the lengths"),
        (
            [weka(call(0, 20, 1, [1]), subagent(1, {"t": 0, "in": 20}))],
            "line 1, request 2, request 1: .*`out`",
        ),
        ([weka(call(0, 200, 1, [1]))], "line 1, request 1: 1 hash_ids do not fit"),
        ([round_of("a", 0, 20, 0, 1, 0, 1)] * 2, "line 2: .*round 0 twice"),
        ([MOONCAKE[0], MOONCAKE[2] | {"delay": -1}], "line 2: delay"),
        ([MOONCAKE[2], MOONCAKE[2] | {"session_id": "b"}], "line 1: this session has no time"),
        ([{"conversation": 1, "size": 2}], "line 1: .*no prompt_tokens.*Weka"),
    ],
)
def test_a_fault_names_its_row(tmp_path, rows, error):
    with pytest.raises(lp.ConfigError, match=f"trace.jsonl, {error}"):
        replayed(saved(tmp_path, rows))


def test_a_folder_of_sessions(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps(AGENT, indent=1))
    result = replayed(tmp_path)
    assert result.summary.succeeded == 12
    assert [r.intended_cached_tokens for r in result.records if r.requested_output_tokens == 1] == [0, 0]


GROWING = weka(*(call(3 * n, 320 + 160 * n, 10 + 10 * n, range(20 + 10 * n), api_time=1) for n in range(4)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"prompt_scale": 0.25, "output_scale": 0.1},
            [(0, 80, 1, 0), (3, 120, 2, 80), (6, 160, 3, 120), (9, 200, 4, 160)],
        ),
        (
            {"clip_prompt_tokens": 500, "clip_output_tokens": 25},
            [(0, 320, 10, 0), (3, 480, 20, 320), (6, 500, 25, 340), (9, 500, 25, 340)],
        ),
        ({"max_idle": 1, "max_prompt_tokens": 640}, [(0, 320, 10, 0), (2, 480, 20, 320), (4, 640, 30, 480)]),
        ({"span": (3, 9)}, [(0, 480, 20, 0), (3, 640, 30, 480)]),
    ],
)
def test_fitting(tmp_path, options, expected):
    records = replayed(saved(tmp_path, [GROWING]), **options).records
    assert [
        (round(r.sent_at), r.prompt_tokens, r.output_tokens, r.intended_cached_tokens) for r in records
    ] == expected


def test_fitting_single_requests_with_columns_of_their_own(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "Sent (ms),n_in,n_out\n0,30,1\n1000,30,2\n90000,30,3\n91000,30,4\n"
    )
    columns = {"timestamp": "Sent (ms)", "prompt_tokens": "n_in", "output_tokens": "n_out"}
    assert sends(replayed(path, columns=columns, max_idle=2, span=(0.5, 91))) == {2: 0, 3: 2}


def test_any_block_size_can_be_named(tmp_path):
    rows = [
        {"timestamp": n, "input_length": 70, "output_length": 1, "hash_ids": [1, 2, 3 + n]} for n in range(2)
    ]
    assert in_common(*map(ids_of, replayed(saved(tmp_path, rows), block_tokens=32).records)) == 64


def test_a_few_rows_too_short_for_the_template_are_skipped(tmp_path):
    path = saved(
        tmp_path, [weka(*(call(10 * n, 3 if n == 1 else 30, 1 + n, [], api_time=1) for n in range(3)))]
    )
    result = replayed(path, lp.Concurrency(1))
    assert sends(result) == {1: 0, 3: 20}
    assert "1 too short" in next(f.message for f in result.findings if f.code == "rows_skipped")


def test_rows_beyond_the_context_are_reported_before_any_traffic(tmp_path):
    path = saved(tmp_path, [GROWING])
    with SimulatedServer(context_tokens=600, decode_per_token=0) as server:
        backend = lp.get_backend("openai", url=server.url)
        with pytest.raises(
            lp.ConfigError, match=r"request 3: it needs 670 tokens.* 600\. 2 of 4 rows.*clip_prompt"
        ):
            lp.run(backend, lp.Trace(path, TOKENIZER), lp.Replay(1000))
        result = lp.run(backend, lp.Trace(path, TOKENIZER, clip_prompt_tokens=500), lp.Replay(1000))
    assert result.summary.succeeded == 4


@pytest.mark.parametrize("duration", [None, 1])
def test_a_search_by_speed(tmp_path, duration):
    rows = [
        {"timestamp": n / 50, "prompt_tokens": 12, "output_tokens": 1} for n in range(40 if duration else 150)
    ]
    trace = lp.Trace(saved(tmp_path, rows), TOKENIZER)
    options = {"by": "speed", "duration": duration, "max_runs": 12, "out": tmp_path / "search"}
    search = virtual_search(Queue(1, 0.004), trace, ["latency.p90 <= 5ms"], **options)
    assert 4.7 < search.capacity <= 5.02  # 50 requests a second, and the server takes 250
    assert lp.load_capacity(tmp_path / "search").capacity == search.capacity
    assert "speed" in str(search)


@pytest.mark.heavy
def test_memory_follows_the_sessions_in_flight(tmp_path):
    def peak(sessions):
        rows = [
            chat(n, n - sessions if n >= sessions else -1, n, 160, 1, range(10)) for n in range(2 * sessions)
        ]
        trace = lp.Trace(saved(tmp_path, rows), TOKENIZER)
        tracemalloc.start()
        assert all(len(request.follow_ups) == 1 for request in islice(trace.requests(lp.Context()), 5))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(6000) < 1.5 * peak(1500)


def test_workers_share_out_the_sessions(tmp_path, simulated):
    trace = lp.Trace(saved(tmp_path, [AGENT]), TOKENIZER, max_idle=0)
    result = lp.run(lp.get_backend("openai", url=simulated.url), trace, lp.Concurrency(2), workers=2)
    assert Counter(record.worker for record in result.records) == {0: 6, 1: 6}
    assert len({record.conversation for record in result.records}) == 6
    assert result.summary.session_time.count == 2


def test_mlperfs_conversations_carry_their_recorded_history(tmp_path):
    rows = [row | {"conversation_id": name} for name in "ab" for row in MESSAGES]
    result = virtual_run(Model(), lp.Dataset(saved(tmp_path, rows), TOKENIZER), lp.Concurrency(1))
    first, second, *_ = result.records
    assert sorted((r.conversation, r.turn, r.requested_output_tokens) for r in result.records) == [
        (0, 1, 4),
        (0, 2, 1),
        (1, 1, 4),
        (1, 2, 1),
    ]
    assert [message["role"] for message in second.messages] == ["system", "user", "assistant", "tool"]
    assert (second.sent_at, second.intended_cached_tokens) == (near(3.5), first.prompt_tokens)
    with pytest.raises(lp.ConfigError, match="line 3: turn 3 does not follow"):
        virtual_run(Model(), lp.Dataset(saved(tmp_path, [rows[0], rows[4], rows[2]])), lp.Concurrency(1))


def recorded_in(path):
    """Return each request's length and the hash ids of its whole blocks, read without the SDK."""
    if "weka" in path.name:
        entries = json.loads(path.read_text())["requests"]
        return [(r["in"], r["hash_ids"]) for entry in entries for r in entry.get("requests", [entry])]
    return [(json.loads(line)["input_tokens_total"], []) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def instant():
    with SimulatedServer(overhead=0, prefill_per_token=0, decode_per_token=0) as server:
        yield lp.get_backend("openai", url=server.url, stream=False)


@pytest.mark.parametrize("name", ["weka_trace_0291.json", "tracelab_rounds.jsonl"])
def test_the_samples_run_with_their_recorded_lengths(shared, instant, name):
    recorded = recorded_in(path := shared / "data/agents" / name)
    records = lp.run(instant, lp.Trace(path, TOKENIZER), lp.Replay(10_000)).records
    assert sorted(record.server_prompt_tokens for record in records) == sorted(
        tokens for tokens, _ in recorded
    )
    implied = sum(record.intended_cached_tokens for record in records)
    if "weka" in name:
        hits = (
            max(in_common(ids, other) for _, other in recorded[:n])
            for n, (_, ids) in enumerate(recorded)
            if n
        )
        assert implied == 64 * sum(hits)
    assert sum(record.cached_tokens for record in records) == pytest.approx(implied, rel=0.002)


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("agents/otel_fan_in.json", 4),
        ("agents/agentic-coding.jsonl", 6),
        ("azure/AzureLLMInferenceTrace_conv.csv", 290),
        ("datasets/vidur-splitwise.csv", 90),
    ],
)
def test_the_other_samples_run_as_they_are(shared, instant, name, requests):
    path, is_dataset = shared / "data" / name, "agentic" in name
    workload = (lp.Dataset if is_dataset else lp.Trace)(path, TOKENIZER)
    result = lp.run(instant, workload, lp.Concurrency(1) if is_dataset else lp.Replay(1000))
    assert result.summary.succeeded == len(result.records) >= requests
    assert not codes(result) & {"prompt_count_differs", "cache_hits", "cache_misses"}
