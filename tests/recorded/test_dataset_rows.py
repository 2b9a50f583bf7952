from itertools import count, islice

import numpy as np
import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
SYSTEM, USER = {"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi there"}
SPEECH = [("gpt", "Welcome"), ("human", "Hi there"), ("gpt", "a b c"), ("human", "More"), ("chatgpt", "d e")]
SHAREGPT = {"id": "x", "conversations": [{"from": who, "value": text} for who, text in SPEECH]}


def made(dataset, limit=None, form="chat", **context):
    return list(islice(dataset.requests(lp.Context(form=form, **context)), limit))


def test_every_kind_of_item():
    items = ["Hi there", {"Text": "Hi there", "score": 3}, [USER], lp.Request("Hi there")]
    expected = lp.Request("Hi there", output_tokens=4, prompt_tokens=11)
    assert made(lp.Dataset(items, TOKENIZER, output_tokens=4)) == [expected] * 4


def test_a_row_s_own_length_wins_and_draws_follow_the_seed():
    dataset = lp.Dataset(
        [{"prompt": "a", "output_len": 99}, *"bcdefg"], output_tokens=lp.Lengths.uniform(1, 50)
    )
    assert made(dataset)[0].output_tokens == 99
    assert made(dataset, seed=1) == made(dataset, seed=1) != made(dataset, seed=2)


def test_sharegpt_gives_its_first_exchange():
    [request] = made(lp.Dataset([SHAREGPT], TOKENIZER), form="text")
    assert request == lp.Request("Hi there", output_tokens=3, prompt_tokens=2)


def test_multi_turn():
    [request] = made(lp.Dataset([SHAREGPT | {"top_k": 5}], TOKENIZER, multi_turn=True, think_time=2))
    assert (request.prompt, request.think_time) == ("Hi there", 0)
    assert list(request.follow_ups) == [lp.Request("More", output_tokens=2, think_time=2, top_k=5)]


def test_a_history_is_sent_without_its_last_reply():
    history = [SYSTEM, USER, {"role": "assistant", "content": "a"}, USER]
    [request] = made(lp.Dataset([[*history, {"role": "assistant", "content": "b c"}]], TOKENIZER))
    assert (request.messages, request.output_tokens) == (history, 2)
    assert request.prompt_tokens == len(TOKENIZER.encode_chat(history))


def test_a_system_prompt_suits_the_backend():
    dataset = lp.Dataset([{"prompt": "Hi there", "system": "Be brief"}])
    assert made(dataset)[0].messages == [SYSTEM, USER]
    assert made(dataset, form="text")[0].prompt == "Be brief\n\nHi there"


def test_an_openai_batch_row():
    body = {
        "model": "m",
        "stream": False,
        "messages": [USER],
        "max_completion_tokens": 9,
        "top_p": 0.5,
        "n": 1,
    }
    row = {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body}
    assert made(lp.Dataset([row])) == [
        lp.Request("Hi there", output_tokens=9, top_p=0.5, extra_body={"n": 1})
    ]


def test_no_count_where_it_could_be_wrong():
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    assert [request.prompt_tokens for request in made(lp.Dataset([image], TOKENIZER))] == [None]


def test_rows_without_a_user_turn_are_reported():
    findings = []
    assert len(made(lp.Dataset(["a", {"conversations": []}, [SYSTEM]]), report=findings.append)) == 1
    assert [finding.code for finding in findings] == ["rows_skipped"]
    assert "2 of 3" in findings[0].message


def test_one_example_of_each_kind_is_checked():
    checked = []
    made(lp.Dataset(["a", "b", [SYSTEM, USER], {"prompt": "c", "top_k": 1}, "d"]), 1, check=checked.append)
    assert [request.prompt for request in checked] == ["a", None, "c"]


def test_a_generator_serves_again_and_may_be_endless():
    dataset = lp.Dataset(text for text in "ab")
    assert [request.prompt for request in made(dataset, 5, bounded=True)] == list("ababa")
    assert [request.prompt for request in made(dataset)] == list("ab")
    assert len(made(lp.Dataset(map(str, count())), 3)) == 3


def test_a_generator_that_failed_does_not_pass_for_complete():
    dataset = lp.Dataset(str(1 / n) for n in (1, 0))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            made(dataset)


def test_a_data_frame_gives_its_rows():
    class Frame:
        columns = ("prompt", "max_tokens")

        def __iter__(self):
            return iter(self.columns)

        def to_dict(self, orient):
            return [{"prompt": "a", "max_tokens": np.float64(3)}, {"prompt": "b", "max_tokens": np.nan}]

    assert made(lp.Dataset(Frame())) == [lp.Request("a", output_tokens=3), lp.Request("b")]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (["a", {"prompt": "b", "temprature": 1}], "row 2: .*'temperature'"),
        ([{"article": "a"}], "row 1: .*column="),
        ({"train": ["a"]}, "not a mapping"),
        ([], "no rows"),
        (7, "a path or an iterable"),
        ("no such file", "cannot read"),
    ],
)
def test_faults(source, error):
    with pytest.raises(lp.ConfigError, match=error):
        made(lp.Dataset(source), 1)
