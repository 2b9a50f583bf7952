"""Lengths hold with today's chat templates, and a tokenizer that cannot give them is refused."""

import json
import shutil
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from random import Random

import jinja2
import pytest
from fakes import Numbered, Steady
from scripted import DONE, Server, delta, stream, usage, whole
from tokenizers import Tokenizer
from trained_tokenizers import trained

import llmperf_sdk as lp
from llmperf_sdk.testing import PromptCase, SimulatedTokenizer, check_exact_prompts, check_workload

TOOLS = [{"type": "function", "function": {"name": "f", "description": "Does it.", "parameters": {}}}]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.description }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }} CONTENT<|im_end|>{% endfor %}"
    "<|im_start|>assistant{% if enable_thinking is false %} No thinking.{% endif %}"
)
READS_TEXT = TEMPLATE.replace("CONTENT", "{{ m.content }}")
READS_PARTS = TEMPLATE.replace("CONTENT", "{% for part in m.content %}{{ part.text }}{% endfor %}")


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    trained("byte-bpe", folder := tmp_path_factory.mktemp("trained"))
    return Tokenizer.from_file(str(folder / "byte-bpe" / "tokenizer.json"))


def model_folder(folder, vocabulary, files):
    vocabulary.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_config.json": json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"})}
    for name, text in (config | files).items():
        (folder / name).write_text(text, encoding="utf-8")
    return lp.get_tokenizer(folder)


def counts_by_server(count, workload, **options):
    def answer(request):
        return stream(delta("a", finish="length"), usage(1, count(request.json)), DONE)

    with Server(answer) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", **options)
        return lp.run(backend, workload, lp.Concurrency(1), requests=3).records


def rendering(vocabulary):
    def count(body):
        options = {"tools": body.get("tools"), **body.get("chat_template_kwargs", {})}
        return len(
            vocabulary.encode(jinja2.Template(READS_TEXT).render(messages=body["messages"], **options))
        )

    return count


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": READS_TEXT},
        {"chat_template.jinja": READS_PARTS},
        {"chat_template.json": json.dumps({"chat_template": READS_TEXT})},
    ],
    ids=["text", "parts", "processor"],
)
@pytest.mark.parametrize(
    ("amended", "options"),
    [({}, {}), ({"tools": TOOLS}, {"extra_body": NO_THINKING}), ({"extra_body": NO_THINKING}, {})],
)
def test_a_length_is_all_that_the_model_sees(vocabulary, tmp_path, files, amended, options):
    tokenizer = model_folder(tmp_path, vocabulary, files)
    generated = lp.amend(lp.Synthetic(tokenizer, prompt_tokens=90, output_tokens=1), **amended)
    records = counts_by_server(rendering(vocabulary), generated, **options)
    assert [record.server_prompt_tokens for record in records] == [90] * 3
    own = lp.amend(lp.Dataset(["Hi", "How now?", "Bye"], tokenizer, output_tokens=1), **amended)
    records = counts_by_server(rendering(vocabulary), own, **options)
    assert [r.requested_prompt_tokens for r in records] == [r.server_prompt_tokens for r in records]


def test_vllms_own_form_of_a_tool_is_what_is_counted():
    tokenizer, bare = SimulatedTokenizer(), {"function": {"name": "f"}, "type": "function"}
    shown = {"type": "function", "function": {"name": "f", "description": None, "parameters": None}}
    workload = lp.amend(lp.Synthetic(tokenizer, prompt_tokens=90, output_tokens=1), tools=[bare])
    records = counts_by_server(
        lambda body: len(tokenizer.encode_chat(body["messages"], tools=[shown])), workload, server="vllm"
    )
    assert [record.server_prompt_tokens for record in records] == [90] * 3


def test_a_plugin_without_keywords_is_told_so():
    class Older(SimulatedTokenizer):
        def encode_chat(self, messages):
            return super().encode_chat(messages)

    workload = lp.amend(lp.Synthetic(Older(), prompt_tokens=90, output_tokens=1), tools=TOOLS)
    with pytest.raises(lp.ConfigError, match=r"have tools.*encode_chat takes no such keywords"):
        next(iter(workload.requests(lp.Context(form="chat"))))


def test_saved_dropout_and_truncation_are_turned_off(vocabulary, tmp_path):
    training = Tokenizer.from_str(vocabulary.to_str())
    training.model.dropout = 0.1
    training.enable_truncation(16)
    tokenizer = model_folder(tmp_path, training, {})
    assert {len(vocabulary.encode(lp.exact_prompt(tokenizer, 200, seed=seed))) for seed in range(9)} == {200}


class Truncates(SimulatedTokenizer):
    def encode(self, text):
        return super().encode(text)[:64]


class Drops(SimulatedTokenizer):
    random = Random(0)

    def encode(self, text):
        return [id for token in super().encode(text) for id in [token] * (1 + (self.random.random() < 0.01))]


class GivesAMapping(SimulatedTokenizer):
    def encode_chat(self, messages, **options):
        return {"input_ids": super().encode_chat(messages), "attention_mask": []}


class GivesABatch(SimulatedTokenizer):
    def encode_chat(self, messages, **options):
        return [super().encode_chat(messages)]


class LosesTheText(SimulatedTokenizer):
    def encode_chat(self, messages, **options):
        return self.encode("<assistant>")


BROKEN = {
    Truncates: "however long the text grows",
    Drops: "different tokens each time",
    GivesAMapping: "one sequence of token ids",
    GivesABatch: "one sequence of token ids",
    LosesTheText: "however long the text grows",
}
CASE = PromptCase(tokens=200, form="chat")


@pytest.mark.parametrize(("kind", "cause"), BROKEN.items())
def test_a_count_that_does_not_follow_the_text_is_refused_and_caught_by_the_kit(kind, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        workload = lp.Synthetic(kind(), prompt_tokens=200, output_tokens=1)
        next(iter(workload.requests(lp.Context(form="chat"))))
    with pytest.raises(AssertionError):
        check_exact_prompts(kind(), CASE)


def test_the_kit_catches_a_tokenizer_that_ignores_tools():
    class Ignores(SimulatedTokenizer):
        def encode_chat(self, messages, **options):
            return super().encode_chat(messages)

    check_exact_prompts(Ignores(), CASE, judge=SimulatedTokenizer())
    with pytest.raises(AssertionError):
        check_exact_prompts(
            Ignores(), PromptCase(tokens=200, form="chat", tools=TOOLS), judge=SimulatedTokenizer()
        )


@pytest.mark.parametrize("seed", range(5))
def test_a_server_with_another_vocabulary_is_refused(from_hub, seed):
    theirs, ours = from_hub("google/flan-t5-small")[1], from_hub("openai-community/gpt2")[0]
    workload = lp.Synthetic(ours, prompt_tokens=500, output_tokens=1, count="server", seed=seed)
    with pytest.raises(lp.ConfigError, match="does not count text as the tokenizer"):
        workload_context = lp.Context(count_on_server=lambda probe: len(theirs.encode(probe.prompt)))
        list(islice(workload.requests(workload_context), 1))


def test_a_probe_leaves_a_reasoning_model_room_to_think():
    tokenizer = SimulatedTokenizer()

    def answer(request):
        if request.json["max_tokens"] < 1000:
            return whole({"error": {"message": "max_tokens was reached before any answer"}}, 400)
        return stream(
            delta("a", finish="stop"), usage(1, len(tokenizer.encode_chat(request.json["messages"]))), DONE
        )

    workload = lp.Synthetic(tokenizer, prompt_tokens=90, output_tokens=2000, count="server")
    with Server(answer) as server:
        result = lp.run(
            lp.get_backend("openai", url=server.url, model="m"), workload, lp.Concurrency(1), requests=1
        )
    assert result.records[0].server_prompt_tokens == 90


@pytest.mark.parametrize(
    ("tokenizer", "expected"), [(SimulatedTokenizer(), (1, "tokenizer")), (None, (512, "workload"))]
)
def test_a_claimed_length_is_not_labelled_as_counted(tokenizer, expected):
    workload = Numbered(1, tokenizer=tokenizer, prompt_tokens=512)
    (record,) = lp.run(Steady(), workload, lp.Concurrency(1)).records
    assert (record.prompt_tokens, record.prompt_counted_by) == expected


def test_the_kit_catches_a_false_claim():
    with pytest.raises(AssertionError, match="prompt_tokens is 512"):
        check_workload(Numbered(1, tokenizer=SimulatedTokenizer(), prompt_tokens=512))


@pytest.mark.heavy
def test_mistrals_own_tokenizer_class(tmp_path):
    from transformers import AutoTokenizer

    if not (found := find_spec("mistral_common")):
        pytest.skip("needs mistral-common")
    shutil.copy(Path(found.origin).parent / "data" / "tekken_240911.json", tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}', encoding="utf-8")
    judge = AutoTokenizer.from_pretrained(tmp_path)
    workload = lp.amend(
        lp.Synthetic(lp.get_tokenizer(tmp_path), prompt_tokens=120, output_tokens=1), tools=TOOLS
    )
    chats = [
        [{"role": "user", "content": r.prompt}] for r in islice(workload.requests(lp.Context(form="chat")), 5)
    ]
    assert {len(judge.apply_chat_template(chat, tools=TOOLS, return_dict=False)) for chat in chats} == {120}
