"""The file readers that plugins share with the SDK."""

import math

import pytest

import llmperf_sdk as lp
from llmperf_sdk import readers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "file"
    path.write_text('{"é": "東",\n "b": [1]}\n\n2\n', encoding, newline=newline)
    assert list(readers.read_json_values(path)) == [{"é": "東", "b": [1]}, 2]
    path.write_text('[a]\nb = "東"\n', encoding, newline=newline)
    assert readers.read_toml(path) == {"a": {"b": "東"}}


def test_what_python_writes_is_read_and_half_a_character_is_replaced(tmp_path):
    (tmp_path / "a").write_text(
        r'{"a": Infinity, "b": ["\ud83d", "\ud83d\ude00", "\\ud83d"], "c": 1, "c": 1}'
    )
    assert readers.read_json(tmp_path / "a") == {"a": math.inf, "b": ["\ufffd", "😀", r"\ud83d"], "c": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"1 2", "more than one"),
        (b'{"a": 1, "a": 2}', "'a' comes twice"),
        (b'\n{"a": [1, tr', "cut off at line 2"),
        (b'{"a": 1,}', "trailing comma"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[\n" + b"1,\n" * 50_000 + b'"caf\xe9"]', "line 50002: .*UTF-8"),
        (b"1" * 200_001, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(lp.ConfigError, match=cause):
        readers.read_json(tmp_path / "a", limit=200_000)
