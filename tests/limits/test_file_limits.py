"""Past each limit of docs/limits.md comes a refusal that names it, within 512 MiB."""

import gzip
import io
import json
import zipfile

import pytest
from capped import needs_caps, outcomes

pytestmark = needs_caps

SETUP = """
from typer.main import get_command
from llmperf_sdk._cli import app
def cli(words): get_command(app).main(words.split(), standalone_mode=False)
def rows(workload): return list(workload.requests(lp.Context()))
def dataset(path): return rows(lp.Dataset(path))
def trace(path): return rows(lp.Trace(path, lp.get_tokenizer("simulated")))
def mix(path): cli(f"prompts --tokenizer simulated --mix {path}")
def sweep(path): cli(f"sweep --dry-run {path}")
def models(path): from llmperf_helm._cli import _read_models; _read_models(Path(path))
def folder(path): return lp.load_sweep(Path(path).parent)
def search(path): return lp.load_capacity(Path(path).parent)
from pathlib import Path
result, entries, parameters = lp.load_result, helm.read_entries, helm.read_parameters
"""
MIB, GIB = 2**20, 2**30
HEADER = '{"format":"llmperf_sdk.result","version":1,"settings":{}}\n'
VLLM = '{"model_id":"m","num_prompts":1,"a":'
TGI = '{"generated_text":"a","b":'
DEEP, JUST_TOO_DEEP = "[" * 200_000, "[" * 100 + "]" * 100
NESTED, LONG = "nested too deeply", "67,108,864 characters at most"
PADDING = "one line\n" * 10_000
UNPACKED = "256 MiB or 100 times its size"


def packed_workbook():
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/workbook.xml", "w") as member,
    ):
        for _ in range(257):
            member.write(b" " * MIB)
    return file.getvalue()


# The reader, the file's start, the size to which a hole extends it, and what the refusal says.
CASES = {
    "a huge result": ("result", HEADER, 257 * GIB, "limit of 256 GiB"),
    "a huge dataset": ("dataset", PADDING, 257 * GIB, "limit of 256 GiB"),
    "a huge result of vLLM": ("result", VLLM, 5 * GIB, "limit of 4 GiB"),
    "a huge TGI snapshot": ("result", TGI, GIB, "limit of 64 MiB"),
    "huge HELM parameters": ("parameters", "{", 2 * GIB, "limit of 1 GiB"),
    "huge HELM entries": ("entries", "entries", 2 * MIB, "limit of 1 MiB"),
    "a huge plan": ("folder", "{", GIB, "limit of 64 MiB"),
    "a huge search": ("search", "{", GIB, "limit of 64 MiB"),
    "an endless line in a result": ("result", HEADER, 8 * GIB, LONG),
    "an endless line in a dataset": ("dataset", PADDING, 8 * GIB, LONG),
    "an endless line in a trace": ("trace", "time,prompt_tokens,output_tokens\n", 8 * GIB, LONG),
    "an endless JSON row": ("dataset", lambda: '{"prompt":"' + "a" * 65 * MIB, 0, LONG),
    "an endless cell": ("dataset", lambda: 'prompt,label\n"' + ("a" * MIB + "\n") * 17, 0, "16,777,216"),
    "a deep record": ("result", HEADER + '{"record":' + DEEP, 0, NESTED),
    "a header just too deep": ("result", HEADER.replace("{}", JUST_TOO_DEEP), 0, NESTED),
    "a deep result of vLLM": ("result", VLLM + DEEP, 0, NESTED),
    "a deep TGI snapshot": ("result", TGI + DEEP, 0, NESTED),
    "deep HELM parameters": ("parameters", DEEP, 0, NESTED),
    "deep HELM entries": ("entries", "a: {b: " + DEEP, 0, "recursion"),
    "a deep plan": ("folder", DEEP, 0, NESTED),
    "a deep search": ("search", DEEP, 0, NESTED),
    "a deep row": ("dataset", '{"prompt":' + DEEP, 0, NESTED),
    "a row just too deep": ("dataset", f'{{"prompt":"a","tools":{JUST_TOO_DEEP}}}', 0, NESTED),
    "a deep cell": ("dataset", "prompt,tools\na," + DEEP, 0, NESTED),
    "a million digits": ("dataset", '{"prompt":"a","seed":' + "9" * MIB + "}", 0, "4300 digits"),
    "a prompt without end": ("trace", f"time,prompt_tokens,output_tokens\n0,{10**20},1", 0, "100,000,000"),
    "a reply without end": ("dataset", f"prompt,max_tokens\na,{10**20}", 0, "100,000,000"),
    "a key twice among many": (
        "dataset",
        "{" + "".join(f'"{n}":1,' for n in range(200_000)) + '"7":1}',
        0,
        "'7' comes twice",
    ),
    "quotes that never close": ("entries", '"' + '\\"' * 300_000, 0, "not a run name"),
    "a packed dataset": ("dataset", lambda: gzip.compress(b"a\n" * MIB) * 2000, 0, UNPACKED),
    "a packed trace": ("trace", lambda: gzip.compress(b"\n" * MIB) * 2000, 0, UNPACKED),
    "an endless packed line": ("dataset", lambda: gzip.compress(b"a" * MIB) * 65, 0, LONG),
    "a packed workbook": ("dataset", packed_workbook, 0, "256 MiB once unpacked"),
    "a packed result": ("result", gzip.compress(HEADER.encode()), 0, "not a result"),
}
for reader in ("mix", "sweep", "models"):
    CASES |= {
        f"huge TOML for {reader}": (reader, "[a]\n", 2 * MIB, "limit of 1 MiB"),
        f"deep TOML for {reader}": (reader, "[a]\nb = " + DEEP, 0, NESTED),
        f"an endless TOML key for {reader}": (reader, "a." * 200_000 + "a = 1", 0, NESTED),
        f"long TOML digits for {reader}": (reader, "a = " + "9" * 9000, 0, "4300 digits"),
    }
for name, constraint in {
    "one repeat": {"regex": "a{4000000000}"},
    "repeats of repeats": {"regex": "((a{999}){999}){999}"},
    "forty pluses": {"regex": "(" * 40 + "a" + ")+" * 40},
    "a grammar's repeats": {"grammar": 'root ::= ("ab"{9999}){9999}'},
}.items():
    CASES[name] = ("dataset", json.dumps({"prompt": "a", "constraint": constraint}), 0, "500,000 parts")
DEVICES = {"result": "regular file", "dataset": "regular file", "mix": "limit of 1 MiB"}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder, calls = tmp_path_factory.mktemp("limits"), {}
    for number, (name, (reader, start, size, _)) in enumerate(CASES.items()):
        path = folder / str(number) / {"folder": "sweep.json", "search": "capacity.json"}.get(reader, "file")
        path.parent.mkdir()
        start = start() if callable(start) else start
        with path.open("wb") as file:
            file.write(start if isinstance(start, bytes) else start.encode())
            file.truncate(size or None)
        calls[name] = f"{reader}({str(path.relative_to(folder))!r})"
    calls |= {reader: f"{reader}('/dev/zero')" for reader in DEVICES}
    found = dict(zip(calls, outcomes(list(calls.values()), SETUP, mebibytes=512, cwd=folder), strict=True))
    for path in folder.glob("*/*"):  # tools that copy or measure a folder may not see that they are holes
        path.unlink()
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused(refusals, name):
    assert refusals[name].startswith("refused: ")
    assert CASES[name][-1] in refusals[name]


@pytest.mark.parametrize("reader", DEVICES)
def test_a_file_without_end_is_refused(refusals, reader):
    assert refusals[reader].startswith("refused: ")
    assert DEVICES[reader] in refusals[reader]
