import pytest
from trained_tokenizers import trained

import llmperf_sdk as lp


def test_bos_and_eos_go_only_on_prompts(tmp_path):
    tokenizer, judge = trained("sentencepiece", tmp_path)
    ids = judge.encode("The map")
    for options, expected in [({}, [1, *ids]), ({"bos": False}, ids), ({"eos": True}, [1, *ids, 2])]:
        loaded = lp.get_tokenizer(tokenizer.name, **options)
        assert (loaded.encode("The map"), loaded.encode_prompt("The map")) == (ids, expected)
    assert tokenizer.decode(ids) == "The map"
    assert (tokenizer.special_tokens, tokenizer.special_ids) == ({"<unk>", "<s>", "</s>"}, {0, 1, 2})
    with pytest.raises(lp.ConfigError, match="bos must be True or False"):
        lp.get_tokenizer(tokenizer.name, bos="no")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (b"", "not a SentencePiece"), (b"{}", "not a SentencePiece")],
)
def test_a_bad_file_names_its_cause(tmp_path, capfd, content, cause):
    if content is not None:
        (tmp_path / "t.model").write_bytes(content)
    with pytest.raises(lp.ConfigError, match=cause):
        lp.get_tokenizer(f"sentencepiece:{tmp_path / 't.model'}")
    assert capfd.readouterr() == ("", "")
