"""Well-known datasets open with no option. The simulated tokenizer counts a plain word as one token."""

import csv
import json

import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
ALPACA = {"instruction": "Sort", "input": "b a", "output": "a b"}
USER = {"role": "user", "content": "Hi"}


def made(path, findings=None, **options):
    context = lp.Context(form="chat", report=([] if findings is None else findings).append)
    return list(lp.Dataset(path, TOKENIZER, **options).requests(context))


@pytest.fixture
def read(tmp_path):
    def read(row, **options):
        (tmp_path / "a.jsonl").write_text(json.dumps(row))
        [request] = made(tmp_path / "a.jsonl", **options)
        return request

    return read


@pytest.mark.parametrize(
    ("row", "prompt", "length"),
    [
        (ALPACA, "Sort\n\nb a", 2),
        (ALPACA | {"input": ""}, "Sort", 2),
        (ALPACA | {"text": "### Instruction: Sort ### Response: a b"}, "Sort\n\nb a", 2),
        (ALPACA | {"max_tokens": 7}, "Sort\n\nb a", 7),
        ({"instruction": "Who", "context": "Ann sang", "response": "Ann"}, "Who\n\nAnn sang", 1),
        ({"question": "Hi", "answer": "a b c"}, "Hi", 3),
        ({"prompt": "Hi", "completion": "a b c"}, "Hi", 3),
        ({"prompt": [USER], "completion": [{"role": "assistant", "content": "a b c"}]}, "Hi", 3),
        ({"conversations": [{"role": "user", "value": "Hi"}, {"role": "gpt", "value": "a b"}]}, "Hi", 2),
        ({"conversations": [{"from": "human", "content": "Hi"}]}, "Hi", None),
        ({"question_id": 1, "turns": ["Hi", "More"], "reference": ["a", "b"]}, "Hi", None),
        ({"question_id": 1, "turns": [{"content": "Hi"}]}, "Hi", None),
    ],
)
def test_rows(read, row, prompt, length):
    request = read(row)
    assert (request.prompt, request.output_tokens, list(request.follow_ups)) == (prompt, length, [])


@pytest.mark.parametrize("column", [None, "turns"])
def test_later_turns(read, column):
    request = read({"turns": ["Hi", "More"]}, multi_turn=True, column=column)
    assert [turn.prompt for turn in (request, *request.follow_ups)] == ["Hi", "More"]


@pytest.mark.parametrize("role", ["User", " user ", "user.", "\uff55\uff53\uff45\uff52"])
def test_a_role_as_people_type_it(read, role):
    request = read({"messages": [USER, {"role": role, "content": "More"}]}, multi_turn=True)
    assert [turn.prompt for turn in request.follow_ups] == ["More"]


def test_alpaca_as_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("Instruction,Input,Output\nSort,b a,a b\nSing,,la\n")
    sent = [(request.prompt, request.output_tokens) for request in made(tmp_path / "a.csv")]
    assert sent == [("Sort\n\nb a", 2), ("Sing", 1)]


def test_an_input_that_column_leaves_out_is_reported(read):
    assert read(ALPACA, column="instruction", findings=(findings := [])).prompt == "Sort"
    assert [finding.code for finding in findings] == ["input_left_out"]


def test_keys_near_the_new_ones_stay_ignored_in_python_rows():
    rows = [{"prompt": "Hi", "turn": 1, "turns": 2, "answers": ["a"], "answer": 3}]
    assert [(request.prompt, request.output_tokens) for request in made(rows)] == [("Hi", None)]


def test_bfcl_s_own_layout(read):
    function = {"name": "f", "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}}}
    request = read({"id": "simple_0", "question": [[USER]], "function": [function]})
    parameters = {"type": "object", "properties": {"type": {"type": "number"}}}
    assert request.prompt == "Hi"
    assert request.tools == [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


def test_the_samples(shared):
    folder = shared / "data/datasets"

    def rows(name):
        return list(map(json.loads, (folder / name).read_text().splitlines()))

    sent = made(folder / "mt-bench-question.jsonl", multi_turn=True)
    assert [[r.prompt, r.follow_ups[0].prompt] for r in sent] == [
        row["turns"] for row in rows("mt-bench-question.jsonl")
    ]
    assert [(r.prompt, r.output_tokens) for r in made(folder / "gsm8k.jsonl")] == [
        (row["question"], len(TOKENIZER.encode(row["answer"]))) for row in rows("gsm8k.jsonl")
    ]
    assert [r.tools for r in made(folder / "bfcl-tools.jsonl")] == [
        r["tools"] for r in rows("bfcl-tools.jsonl")
    ]
    alpaca = json.loads((folder / "code-alpaca.json").read_text())
    for request, row in zip(made(folder / "code-alpaca.json"), alpaca, strict=True):
        assert request.prompt.startswith(row["instruction"]) and request.prompt.endswith(row["input"])
    _, *vidur = csv.reader((folder / "vidur-splitwise.csv").read_text().splitlines())
    sent = list(lp.Trace(folder / "vidur-splitwise.csv", TOKENIZER, count="text").requests(lp.Context()))
    assert [r.at for r in sent] == pytest.approx([float(row[0]) for row in vidur], abs=1e-6)
    assert [[str(r.prompt_tokens), str(r.output_tokens)] for r in sent] == [row[1:] for row in vidur]
