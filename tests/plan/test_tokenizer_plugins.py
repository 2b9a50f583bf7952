import base64
import json
import shutil

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

import llmperf_sdk as lp

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def gpt2_file(from_hub, tmp_path_factory):
    """gpt2's vocabulary in tiktoken's format, which is r50k_base."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible} | {chr(256 + n): byte for n, byte in enumerate(hidden)}
    vocabulary = sorted(from_hub(GPT2)[1].get_vocab().items(), key=lambda item: item[1])[:-1]
    path = tmp_path_factory.mktemp("tiktoken") / "gpt2.tiktoken"
    lines = (b"%b %d\n" % (base64.b64encode(bytes(map(byte_of.get, token))), n) for token, n in vocabulary)
    path.write_bytes(b"".join(lines))
    return path


@pytest.fixture(scope="module")
def from_file(gpt2_file):
    return lp.get_tokenizer(f"tiktoken:{gpt2_file}")


@given(text=st.text(st.sampled_from("ab T's 19\n.é東🙂"), max_size=40))
def test_a_vocabulary_file_agrees_with_the_same_tokenizer_in_transformers(from_hub, from_file, text):
    assert list(from_file.encode(text)) == from_hub(GPT2)[1].encode(text)
    assert from_file.decode(from_file.encode(text)) == text


def test_prompts_are_exact_under_tiktoken(from_hub, from_file):
    assert len(from_hub(GPT2)[1].encode(lp.exact_prompt(from_file, 777))) == 777


def test_an_unknown_vocabulary_needs_its_pattern(gpt2_file, tmp_path):
    small = tmp_path / "small.tiktoken"
    small.write_text("\r\n".join(gpt2_file.read_text().splitlines()[:2000]), encoding="utf-16")
    with pytest.raises(lp.ConfigError, match="set pattern"):
        lp.get_tokenizer(f"tiktoken:{small}")
    assert len(lp.get_tokenizer(f"tiktoken:{small}", pattern="cl100k_base").encode(" the of")) == 2
    assert len(lp.get_tokenizer(f"tiktoken:{small}", pattern="(?s).").encode(" the of")) == 7
    with pytest.raises(lp.ConfigError, match="must match all"):  # it would drop line ends
        lp.get_tokenizer(f"tiktoken:{small}", pattern=".")


def test_a_broken_vocabulary_names_its_line(tmp_path):
    (tmp_path / "bad").write_text("IQ== 0\nnot a token\n")
    with pytest.raises(lp.ConfigError, match="line 2"):
        lp.get_tokenizer(f"tiktoken:{tmp_path / 'bad'}")


@pytest.mark.parametrize("name", ["o200k_base", "gpt-4o"])
def test_encoding_and_model_names_reach_tiktokens_registry(monkeypatch, name):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"hi": 256}
    stand_in = tiktoken.Encoding("o200k_base", pat_str=r"\w+|.", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "o200k_base", stand_in)
    assert lp.get_tokenizer(f"tiktoken:{name}").encode("hi!") == [256, 33]


def test_a_folder_brings_its_template_but_not_its_truncation(from_hub, tmp_path):
    judge = from_hub(SMOL)[1]
    judge.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "tokenizer.json").read_text(encoding="utf-8"))
    saved["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    shutil.copy(tmp_path / "tokenizer.json", tmp_path / "alone.json")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    assert len(lp.get_tokenizer(tmp_path).encode_chat(messages)) == 37
    for path in (tmp_path, tmp_path / "alone.json"):
        assert len(lp.get_tokenizer(path).encode(messages[0]["content"])) == 7


def test_remote_code_runs_only_when_asked(from_hub, tmp_path):
    from_hub(GPT2)[1].save_pretrained(tmp_path)
    marker = tmp_path / "ran"
    (tmp_path / "own.py").write_text(
        f"open({str(marker)!r}, 'w').close()\n"
        "from transformers import PreTrainedTokenizerFast\nclass Own(PreTrainedTokenizerFast): pass\n"
    )
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(lp.ConfigError, match="trust_remote_code"):
        lp.get_tokenizer(tmp_path)
    assert not marker.exists()
    assert lp.get_tokenizer(tmp_path, trust_remote_code=True).encode("Hello") == [15496]
    assert marker.exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("./missing", "no such folder"),
        ("tiktoken:o200", "o200k_base"),
        ("tiktokn:o200k_base", "did you mean 'tiktoken'"),
        ("tiktoken", "missing a required argument"),
        (None, "hub id"),
    ],
)
def test_a_wrong_name_says_what_to_do(name, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        lp.get_tokenizer(name)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(lp.ConfigError, match=r"tokenizer\.json"):
        lp.get_tokenizer(tmp_path)
