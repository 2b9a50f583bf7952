"""Results are saved to and loaded from binary file objects."""

import gzip
import io
import json
from pathlib import Path

import pytest
from fakes import codes
from made_up import made_up

import llmperf_sdk as lp

RESULT = made_up([1, 2, 3], failed=1, workload={"name": "é"})


class Pipe(io.RawIOBase):
    """It cannot seek, and moves a few bytes at a time."""

    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += data[:7]
        return len(data[:7])

    def read(self, size):
        some, self.data = self.data[: min(size, 7)], self.data[min(size, 7) :]
        return some


def saved():
    RESULT.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_an_open_file_gets_what_a_path_gets(tmp_path, opener):
    RESULT.save(tmp_path / "plain")
    with opener(tmp_path / "other", "wb") as file:
        RESULT.save(file)
        assert not file.closed
    with opener(tmp_path / "other", "rb") as file:
        assert file.read() == (tmp_path / "plain").read_bytes()
        file.seek(0)
        assert (lp.load_result(file), file.closed) == (RESULT, False)


def test_a_stream_need_not_seek():
    RESULT.save(pipe := Pipe())
    assert lp.load_result(pipe) == RESULT


def test_a_stream_is_read_as_a_file_is():
    assert lp.load_result(io.BytesIO(saved().decode().encode("utf-16"))) == RESULT
    assert "unfinished_file" in codes(lp.load_result(io.BytesIO(saved()[:-9])))
    with pytest.raises(lp.LLMPerfError, match="the BytesIO, line 2"):
        lp.load_result(io.BytesIO(saved().replace(b'"ok"', b'"odd"', 1)))
    for path in Path(__file__).with_name("version1").glob("*.jsonl"):
        assert lp.load_result(io.BytesIO(path.read_bytes())) == lp.load_result(path)


def test_another_tools_file_opens_from_a_stream():
    run = {"backend": "vllm", "model_id": "m", "num_prompts": 4, "duration": 2.0, "completed": 4}
    run |= {
        "request_throughput": 2.0,
        "output_throughput": 20.0,
        "total_input_tokens": 8,
        "total_output_tokens": 40,
    }
    assert lp.load_result(io.BytesIO(json.dumps(run).encode())).value("requests_per_second") == 2


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (io.StringIO("text"), 'text mode; open it with "rb"'),
        (io.BytesIO(), r"seek\(0\)"),
        (io.BytesIO(b"other"), "^the BytesIO is not a result"),
        (gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(b"cut")[:-5])), "cannot read the GzipFile"),
        (b"bytes", "a path or a binary file object"),
    ],
)
def test_what_cannot_be_loaded_says_why(file, message):
    with pytest.raises(lp.LLMPerfError, match=message):
        lp.load_result(file)


def test_what_cannot_be_saved_says_why():
    class Full:
        def write(self, data):
            if data:
                raise OSError(28, "No space left")

    (closed := io.BytesIO()).close()
    for file, message in [(io.StringIO(), "text mode"), (closed, "closed"), (Full(), "No space")]:
        with pytest.raises(lp.LLMPerfError, match=message):
            RESULT.save(file)
    with pytest.raises(lp.ConfigError, match="would not open"):
        made_up([1], objectives=("nonsense",)).save(untouched := io.BytesIO())
    assert untouched.getvalue() == b""
