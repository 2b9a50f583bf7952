"""Prompts stay out of what is made to be shared, and their copies are as private as their source."""

import hashlib
import json

import pytest
from command_line import llmperf
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import export

TOKENIZER = lp.get_tokenizer("simulated")
PRIVATE = "Our discount floor is 41 percent, and nobody outside may know it."


@pytest.fixture(scope="module")
def backend():
    with Server(stream(*chat("a"))) as server:
        yield lp.get_backend("openai", url=server.url, model="m")


def run(backend, workload, **options):
    return lp.run(backend, workload, lp.Concurrency(1), requests=1, **options)


def with_system(text):
    return lp.Synthetic(TOKENIZER, prompt_tokens=100, output_tokens=1, system=text)


def test_a_system_prompt_shows_as_its_length_and_a_hash(backend):
    result = run(backend, lp.Mix({"system": with_system(PRIVATE)}))
    expected = f"{len(PRIVATE)} characters, sha256 {hashlib.sha256(PRIVATE.encode()).hexdigest()[:12]}"
    assert result.to_dict()["settings"]["workload"]["parts"]["system"]["system"] == expected
    assert result.settings.workload["parts"]["system"]["system"] == PRIVATE
    assert result.to_dict()["settings"]["versions"] == result.settings.versions


def test_a_changed_system_prompt_is_still_noticed(backend):
    comparison = lp.compare(
        *(run(backend, with_system(text)) for text in (PRIVATE, PRIVATE.replace("1", "2")))
    )
    assert "workload_differs" in comparison.to_markdown().replace("\\", "")
    assert "discount" not in f"{comparison} {comparison.to_markdown()} {comparison.to_dict()}"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (f"Bad input: {PRIVATE!r}", "Bad input: '[prompt].'"),
        ("input_value='Our discount f...ide may know it.', too long", "input_value='[prompt].', too long"),
        ('Flagged: "floor is 41 percent, and"!', 'Flagged: "[prompt]"!'),
        (
            "The load is 41 percent too high, and nobody knows",
            "The load is 41 percent too high, and nobody knows",
        ),
    ],
)
def test_an_error_keeps_the_servers_own_words(error, expected):
    with Server(whole({"error": error}, 400)) as server:
        result = run(lp.get_backend("openai", url=server.url, model="m"), Listed(lp.Request(PRIVATE)))
    assert result.records[0].error == f"HTTP 400: {expected}"


def test_an_older_files_echoes_are_taken_out_of_its_findings(tmp_path):
    error = f"HTTP 403: refused: {PRIVATE}"
    stopped = {"code": "stopped_early", "message": f"All were refused ({error}).", "remedy": "Mend that."}
    record = {"index": 0, "status": "failed", "error_kind": "http", "error": error, "prompt": PRIVATE}
    lines = [
        {"format": "llmperf_sdk.result", "version": 1, "settings": {}},
        {"record": record},
        {"end": {"findings": [stopped]}},
    ]
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = lp.load_result(tmp_path / "old.jsonl")
    assert ["refused: [prompt]" in finding.message for finding in result.findings] == [True, True]
    assert result.records[0].error == error


def mode_of(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(("source_mode", "copy_mode"), [(0o600, 0o600), (0o640, 0o600), (0o644, 0o644)])
def test_every_copy_of_a_dataset_is_as_private_as_it_is(backend, tmp_path, source_mode, copy_mode):
    (source := tmp_path / "rows.txt").write_text(PRIVATE)
    source.chmod(source_mode)
    (copies := tmp_path / "copies").mkdir()
    dataset = lp.Dataset(source)
    result = run(backend, lp.amend(lp.Mix({"a": dataset}), temperature=0), out=copies / "run.jsonl")
    result.recount(TOKENIZER).save(copies / "saved.jsonl")
    export.write(lp.load_result(copies / "run.jsonl"), copies / "table.csv")
    llmperf("prompts", "--dataset", source, "--out", copies / "prompts.jsonl")
    search = {"by": "concurrency", "highest": 1, "duration": 0.05, "out": copies / "search"}
    export.write(lp.find_capacity(backend, dataset, ["ttft.p50 <= 9"], **search), copies / "search.parquet")
    target = {"a": lp.Target(backend, TOKENIZER)}
    lp.sweep(target, prompt_tokens=32, output_tokens=1, requests=1, text=source, out=copies / "sweep")
    written = [path for path in copies.rglob("*") if path.suffix in (".jsonl", ".csv", ".parquet")]
    assert [mode_of(path) for path in written] == [copy_mode] * 7
    export.write(result, tmp_path / "summary.json")
    assert mode_of(tmp_path / "summary.json") == 0o644


def test_a_dataset_in_a_closed_folder_is_private_outside_it(backend, tmp_path):
    (closed := tmp_path / "closed").mkdir(0o700)
    (closed / "rows.txt").write_text(PRIVATE)
    result = run(backend, lp.Dataset(closed / "rows.txt"), out=tmp_path / "outside.jsonl")
    result.save(closed / "inside.jsonl")
    assert (mode_of(tmp_path / "outside.jsonl"), mode_of(closed / "inside.jsonl")) == (0o600, 0o644)


@pytest.mark.parametrize(
    ("workload", "mode"),
    [
        (lp.Dataset([PRIVATE]), 0o600),
        (with_system(PRIVATE), 0o600),
        (Listed(), 0o600),
        (with_system(None), 0o644),
    ],
)
def test_text_from_no_file_is_private_unless_it_was_generated(backend, tmp_path, workload, mode):
    run(backend, workload, out=tmp_path / "run.jsonl")
    assert mode_of(tmp_path / "run.jsonl") == mode


def test_overwriting_never_opens_a_file_up(backend, tmp_path):
    (tmp_path / "run.jsonl").touch(0o600)
    run(backend, with_system(None)).save(tmp_path / "run.jsonl", overwrite=True)
    assert mode_of(tmp_path / "run.jsonl") == 0o600
