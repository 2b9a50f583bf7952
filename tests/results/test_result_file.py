import anyio
import pytest
from fakes import Calls, Numbered, Steady, codes, play, virtual_run

import llmperf_sdk as lp

ODD = "\ufeff\0 \r\n\u2028\u2029\x85 日本 \U0001f600"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "a.jsonl"
    options = {"duration": 0.2, "warmup": 1, "timeout": 0.05, "objectives": ["ttft <= 1s"], "out": path}
    load = lp.Rate(100, arrivals="constant", max_concurrency=1)
    return virtual_run(Steady(slow={3: 9}), Numbered(), load, **options), path.read_bytes()


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "a").write_bytes(data)
        return lp.load_result(tmp_path / "a")

    return load


def test_loads_back_equal(saved, load):
    result, data = saved
    loaded = load(data)
    assert {record.status for record in loaded.records} == {"ok", "failed", "dropped"}
    assert (loaded, loaded.summary, loaded.findings) == (result, result.summary, result.findings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r", "\n\n"])
def test_other_encodings_and_line_ends(saved, load, encoding, line_end):
    assert load(saved[1].decode().replace("\n", line_end).encode(encoding)) == saved[0]


def test_records_are_on_disk_while_the_run_goes_on(tmp_path):
    async def generate(request, reply):
        while len(lp.load_result(tmp_path / "a").records) < int(request.prompt):
            await anyio.sleep(0.01)
        reply.finish()

    result = lp.run(Calls(generate), Numbered(3), lp.Concurrency(1), timeout=30, out=tmp_path / "a")
    assert result.summary.succeeded == 3


def test_odd_unicode_survives(tmp_path):
    call = (2, "tool_call", None, {"name": "f", "arguments": ODD})
    result = play((1, "reasoning", ODD), call, (3, "text", ODD), (3, "finish", "stop"))
    result.save(tmp_path / "a")
    loaded = lp.load_result(tmp_path / "a")
    assert (loaded, loaded.records[0].text) == (result, ODD)


def test_never_overwrites_silently(saved, tmp_path):
    path, backend = tmp_path / "a", Steady()
    path.write_text("mine")
    with pytest.raises(lp.ConfigError, match="exists already"):
        saved[0].save(path)
    with pytest.raises(lp.ConfigError, match="exists already"):
        lp.run(backend, Numbered(1), lp.Concurrency(1), out=path)
    assert (path.read_text(), backend.prompts) == ("mine", [])
    saved[0].save(path, overwrite=True)
    assert (lp.load_result(path), list(tmp_path.iterdir())) == (saved[0], [path])


@pytest.mark.parametrize("tail", [b"", b'{"record":{"ind', '{"record":{"text":"日'.encode()[:-1], b"\0" * 9])
def test_a_torn_last_line_loses_only_itself(saved, load, tail):
    result = load(b"".join(saved[1].splitlines(keepends=True)[:4]) + tail)
    assert result.records == saved[0].records[:2]
    assert "unfinished_file" in codes(result)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b'{"a": 1}\n', "not a result"),
        (lambda data: b"\x1f\x8b\x08\x00\xff\xfe", "not a result"),
        (lambda data: data[:60], "inside its first line"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "version 2.*upgrade"),
        (lambda data: data.replace(b'{"warmup":{', b"{"), "line 2"),
        (lambda data: data.replace(b'"ok"', b'"fine"'), "line 2.*status"),
        (lambda data: data.replace(b" word", b"\xff"), "line 2.*UTF-8"),
        (lambda data: data.replace(b'"chunk_tokens":[1,1]', b'"chunk_tokens":[1]'), "line 2.*differ"),
        (lambda data: data.replace(b'"index":1,', b'"index":0,'), "line 4.*twice"),
        (lambda data: data + data, "one run"),
    ],
)
def test_bad_files_give_clear_errors(saved, load, damage, message):
    with pytest.raises(lp.LLMPerfError, match=message):
        load(damage(saved[1]))


def test_a_missing_file_or_folder(saved, tmp_path):
    with pytest.raises(lp.LLMPerfError, match="cannot read"):
        lp.load_result(tmp_path / "a")
    with pytest.raises(lp.LLMPerfError, match="cannot write"):
        saved[0].save(tmp_path / "a" / "b")
