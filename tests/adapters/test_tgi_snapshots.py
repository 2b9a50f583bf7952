import json

import pytest
from tgi_stand_in import PREFILL, TEXT, TOKENS

import llmperf_sdk as lp
from llmperf_sdk import types

DETAILS = {"finish_reason": "eos_token", "generated_tokens": 8, "prefill": PREFILL, "tokens": TOKENS}
NATIVE = {"details": DETAILS | {"best_of_sequences": None}, "generated_text": TEXT}
USAGE = {"prompt_tokens": 4, "completion_tokens": 2}


def item(*choices, usage=None):
    return {"choices": choices, "model": "m", "usage": usage}


def choice(reason=None, index=0, **fields):
    return {"index": index, "finish_reason": reason, **fields}


def call(name, arguments):
    return {"index": 0, "function": {"name": name, "arguments": arguments}}


def outline(result):
    return [(r.text, r.finish_reason, r.prompt_tokens, r.output_tokens) for r in result.records]


@pytest.fixture
def load(tmp_path):
    def load(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (tmp_path / "snapshot").write_text(text, encoding=encoding)
        return lp.load_result(tmp_path / "snapshot")

    return load


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (NATIVE, [(TEXT, "stop", 2, 8)]),
        ([NATIVE | {"details": DETAILS | {"prefill": []}}] * 2, [(TEXT, "stop", None, 8)] * 2),
        ({"generated_text": "a", "details": None}, [("a", None, None, None)]),
        ([item(choice("length", message={"content": "a"}), usage=USAGE)] * 2, [("a", "length", 4, 2)] * 2),
        (item(choice("stop", delta={"content": ""})), [("", "stop", None, None)]),
        (
            [item(choice(delta={"content": "a"})), item(choice("stop", delta={})), item(usage=USAGE)] * 2,
            [("a", "stop", 4, 2)] * 2,
        ),
        (
            item(choice("length", 1, text="b"), choice("eos_token", 0, text="a"), usage=USAGE),
            [("a", "stop", None, None), ("b", "length", None, None)],
        ),
        (
            [
                item(choice("", 1, text="b")),
                item(choice("length", 0, text="a")),
                item(choice("length", 1, text="c"), usage=USAGE),
            ],
            [("a", "length", None, None), ("bc", "length", 4, 2)],
        ),
    ],
)
def test_shapes(load, tmp_path, content, expected):
    result = load(content)
    assert outline(result) == expected
    assert {(r.sent_at, r.ttft, r.latency, r.tpot) for r in result.records} == {(None,) * 4}
    assert "tgi" in str(result)
    result.save(tmp_path / "saved.jsonl")
    assert lp.load_result(tmp_path / "saved.jsonl").records == result.records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_token_detail(load, encoding):
    (record,) = load(NATIVE, encoding).records
    assert record.prompt_detail == tuple(types.Token(**token) for token in PREFILL)
    assert record.output_detail == tuple(types.Token(**token) for token in TOKENS)


def test_chat_logprobs(load):
    logprobs = {"content": [{"token": "a", "logprob": -1}]}
    (record,) = load(item(choice("stop", message={"content": "a"}, logprobs=logprobs))).records
    assert record.output_detail == (types.Token(text="a", logprob=-1),)


@pytest.mark.parametrize(
    "content",
    [
        item(choice("stop", message={"content": None, "tool_calls": [call("f", {"a": 1})]})),
        [item(choice(delta={"tool_calls": [call(*part)]})) for part in [("f", '{"a"'), (None, ":1}")]],
        [item(choice(delta={"tool_calls": call(*part)})) for part in [("f", '{"a"'), ("f", ":1}")]],
    ],
)
def test_tool_calls(load, content):
    assert load(content).records[0].tool_calls == (types.ToolCall("f", '{"a":1}'),)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[]\n", "no replies"),
        (item(), "no replies"),
        (json.dumps([NATIVE])[:-40], "TGI snapshot, but is broken"),
        ([NATIVE, {"details": DETAILS}], r"generated_text.*\[1\]"),
        (NATIVE | {"details": DETAILS | {"generated_tokens": -1}}, "generated_tokens"),
        (item(choice("stop")), "no text, message or delta"),
        ({"id": 1, "choices": ["a", "b"]}, "is not a result of"),
        ({"date": "today", "generated_texts": ["a"]}, "is not a result of"),
    ],
)
def test_other_files_give_a_clear_error(load, content, words):
    with pytest.raises(lp.LLMPerfError, match=words):
        load(content)


def assert_only_changed_copies_differ(load, text):
    assert lp.check_consistency(load(text))
    for field, value, what in (("id", 99, "token"), ("logprob", -7.0, "token logprob")):
        changed = json.loads(text)
        changed[2]["details"]["tokens"][3][field] = value
        (difference,) = lp.check_consistency(load(changed)).differences
        assert (difference.reply, difference.what, difference.position) == (2, what, 3)


def test_consistency(load):
    assert_only_changed_copies_differ(load, json.dumps([NATIVE] * 4))


def test_the_oldest_grammar_load_snapshot(load, shared):
    path = shared / "data/tgi/snapshots/test_flash_llama_grammar_load.2024-02.json"
    assert outline(lp.load_result(path)) == [("123456@gmail.com", "length", 9, 10)] * 4
    assert lp.check_consistency(lp.load_result(path)).largest_drift
    assert_only_changed_copies_differ(load, path.read_text(encoding="utf-8"))


def test_the_makers_other_snapshots(shared):
    paths = (shared / "data/tgi/snapshots").glob("*.json")
    results = {path.stem: lp.load_result(path) for path in paths if path.stat().st_size > 4}
    assert all(map(str, results.values()))
    assert outline(results["test_chat_openai_usage"]) == [("OK!", "stop", 39, 3)]
    at_once, streamed = (results[f"test_flash_llama_completion_many_prompts{end}"] for end in ("", "_stream"))
    assert [r.text for r in at_once.records] == [r.text for r in streamed.records]
    assert [r.output_tokens for r in streamed.records] == [10] * 4
