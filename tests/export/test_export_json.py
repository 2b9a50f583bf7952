import json
from pathlib import Path

import pytest
from command_line import llmperf
from jsonschema import Draft202012Validator
from made_up import made_up
from peers import peer_files
from report import subjects

import llmperf_sdk as lp
from llmperf_sdk import export
from llmperf_sdk.testing import SimulatedTokenizer

PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/schema.json").read_text(encoding="utf-8"))


def check(value):
    """Stricter than the published schema, which allows new keys: every key must be in it."""
    closed = {name: part | {"additionalProperties": False} for name, part in PUBLISHED["$defs"].items()}
    Draft202012Validator(PUBLISHED | {"$defs": closed}).validate(value)
    assert json.loads(json.dumps(value, allow_nan=False)) == value


def test_the_published_schema_is_current_and_rejects_what_is_wrong():
    # Older releases of msgspec leave docstrings indented.
    assert json.loads(json.dumps(export.json_schema()).replace("\\n    ", "\\n")) == PUBLISHED, (
        "run make schema"
    )
    Draft202012Validator.check_schema(PUBLISHED)
    wrong = subjects.run().to_dict()
    wrong["summary"]["ttft"]["p50"] = "fast"
    assert not any(map(Draft202012Validator(PUBLISHED).is_valid, (wrong, {"kind": "sweep"}, {})))


@pytest.mark.parametrize("kind", subjects.KINDS)
def test_each_kind_is_written_as_its_dict_and_fits_the_schema(kind, tmp_path):
    export.write(subject := subjects.KINDS[kind](), tmp_path / "out.json")
    check(written := json.loads((tmp_path / "out.json").read_text()))
    assert (written["kind"], written) == (kind.replace("frontier", "sweep"), subject.to_dict())


def test_times_are_seconds_and_the_unknown_is_null():
    summary = subjects.run().to_dict()["summary"]
    assert (summary["ttft"]["p50"], summary["send_lag"]["p50"]) == (0.1, None)
    assert subjects.capacity().to_dict()["bracket"] == [3, 4]


def test_a_real_run_fits_with_its_records_and_server_metrics(simulated):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model, metrics=True)
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=32, output_tokens=3)
    result = lp.run(backend, workload, lp.Rate(200), requests=4, warmup=1)
    check(whole := result.to_dict(records=True))
    assert [r["chunk_times"] for r in whole["records"]] == [list(r.chunk_times) for r in result.records]
    assert (len(whole["warmup_records"]), bool(whole["server_metrics"])) == (1, True)


def test_labels_failures_and_summaries_fit(tmp_path):
    summary = lp.load_result(peer_files.write(tmp_path, peer_files.vllm_summary()))
    for result in (subjects.hostile(), made_up([], failed=2), summary):
        check(result.to_dict(records=True))
        check(lp.compare(result, result).to_dict())
    assert subjects.HOSTILE in subjects.hostile().to_dict()["by_label"]


def test_the_commands_json_fits_with_its_gate(tmp_path):
    subjects.run().save(tmp_path / "a")
    check(
        printed := json.loads(
            llmperf("compare", "a", "a", "--fail-if=ttft.p50", "--json", cwd=tmp_path).stdout
        )
    )
    assert printed["gate"]["metrics"] == ["ttft.p50"]
