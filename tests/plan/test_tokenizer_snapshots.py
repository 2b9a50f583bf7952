"""A tokenizer that is loaded a second time comes from a copy, which must not be told from the first."""

import os
import subprocess
import sys

import pytest

import llmperf_sdk as lp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "Naïve  東京 🙂 it's 12345\n\t<|im_end|></s> [SEP] x ."
USER = {"role": "user", "content": TEXT}
CHATS = [
    [USER],
    [{"role": "system", "content": "Be brief."}, USER, {"role": "assistant", "content": ""}, USER],
    [USER, {"role": "assistant", "content": "a", "reasoning": "b"}, {"role": "tool", "content": "c"}],
]


@pytest.fixture
def publish(from_hub, tmp_path, monkeypatch):
    """Puts a commit of "some/model" in an empty hub cache, with the hub out of reach."""
    from huggingface_hub import constants

    judge = from_hub(SMOL)[1]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    # transformers 4 keeps copies of both.
    monkeypatch.setattr("transformers.utils.hub._is_offline_mode", True, raising=False)
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(tmp_path / "hub"), raising=False)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *args, **options: ["chat_template.jinja"])
    repository = tmp_path / "hub" / "models--some--model"

    def publish(template, commit="a" * 40):
        judge.save_pretrained(folder := repository / "snapshots" / commit, save_raw_chat_template=True)
        (folder / "config.json").write_text('{"model_type": "llama"}')
        (folder / "chat_template.jinja").unlink()
        if template:
            (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        lp.get_tokenizer("some/model")
        return lp.get_tokenizer("some/model")

    return publish


@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_a_second_load_agrees_with_transformers(from_hub, name):
    first, judge = from_hub(name)
    again = lp.get_tokenizer(name)
    assert again.encode(TEXT) == judge.encode(TEXT, add_special_tokens=False)
    assert again.encode_prompt(TEXT) == (ids := judge.encode(TEXT))
    assert again.decode(ids) == judge.decode(ids, clean_up_tokenization_spaces=False)
    assert (again.vocab_size, again.special_ids) == (len(judge), set(judge.all_special_ids))
    assert again.describe() == first.describe()
    for chat in CHATS if judge.chat_template else ():
        seen = judge.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
        assert again.encode_chat(chat) == seen["input_ids"]


def test_a_later_process_does_without_transformers(publish, tmp_path):
    publish("{% set n = namespace(a=1) %}{% set n.a = 2 %}{{ eos_token }}{{ n.a }}{{ messages[0].content }}")
    code = """if True:
        import sys, llmperf_sdk as lp
        tokenizer = lp.get_tokenizer("some/model")
        assert tokenizer.decode(tokenizer.encode_chat([{"role": "user", "content": "a"}])) == "<|im_end|>2a"
        assert tokenizer.describe() and "transformers" not in sys.modules"""
    places = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ASSETS_CACHE": str(tmp_path / "assets")}
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | places | {"HF_HUB_OFFLINE": "1"}
    )


def test_a_new_commit_or_a_damaged_copy_is_loaded_anew(publish, tmp_path):
    publish("old")
    tokenizer = publish("new", "b" * 40)
    assert tokenizer.encode_chat([USER]) == tokenizer.encode("new")
    copies = [path for path in (tmp_path / "assets").rglob("*") if path.is_file()]
    assert len(copies) == 2
    for path in copies:
        path.write_bytes(path.read_bytes()[:999])
    assert lp.get_tokenizer("some/model").encode_chat([USER]) == tokenizer.encode("new")


def test_the_copy_of_a_folder_follows_its_content(publish, from_hub, tmp_path):
    from_hub(SMOL)[1].save_pretrained(folder := tmp_path / "folder", save_raw_chat_template=True)
    template = folder / "chat_template.jinja"
    times = template.stat().st_atime_ns, template.stat().st_mtime_ns
    for text in ("old", "old", "new", "new"):
        template.write_text(text)
        os.utime(template, ns=times)
        tokenizer = lp.get_tokenizer(str(folder))
        assert tokenizer.decode(tokenizer.encode_chat([USER])) == text
    assert len([path for path in (tmp_path / "assets").rglob("*") if path.is_file()]) == 2


def test_a_file_that_was_not_fetched_is_not_missed_for_good(publish):
    assert publish(None).encode_chat([USER]) is None
    assert publish("fetched").encode_chat([USER])


def test_what_only_transformers_can_render_is_left_to_it(publish):
    tokenizer = publish(
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        "{% if messages[1:] %}{{ '<é' | tojson }}{% endif %}."
    )
    assert tokenizer.decode(tokenizer.encode_chat([USER, USER])) == '"<é".'
    with pytest.raises(lp.ConfigError, match="no system role"):
        tokenizer.encode_chat(CHATS[1])
