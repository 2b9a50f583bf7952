import csv
import json
import re
import sys

import attrs
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from command_line import llmperf
from fakes import Numbered, Steady, virtual_run
from peers import peer_files
from report import subjects
from report.subjects import record, result

import llmperf_sdk as lp
from llmperf_sdk import export
from llmperf_sdk.types import ToolCall

FORMULAS = ["=cmd()", "+1", "-1", "@SUM(A1)", " \t=1", "\r=1", "\uff1d1", "'quoted"]
PLAIN = ["", 'a "b", c', "two\r\nlines\n", "日本語 🙂", "1-1", subjects.HOSTILE]


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def as_csv(subject, folder):
    export.write(subject, folder / "out.csv")
    return csv_rows(folder / "out.csv")


@pytest.mark.parametrize("kind", subjects.KINDS)
def test_every_format_holds_the_same_table(kind, tmp_path):
    table = export.to_arrow(subject := subjects.KINDS[kind]())
    for suffix in ("parquet", "arrow"):
        export.write(subject, tmp_path / f"out.{suffix}")
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist()
    assert pa.ipc.open_file(tmp_path / "out.arrow").read_all().equals(table)
    texts = {field.name for field in table.schema if field.type == pa.string()}
    for row, expected in zip(as_csv(subject, tmp_path), table.to_pylist(), strict=True):
        read = {k: None if not v else v if k in texts else json.loads(v) for k, v in row.items()}
        assert read == expected


def test_a_row_has_every_field_of_its_record():
    fields = {"prompt_ids": (2**70,), "tool_calls": (ToolCall("f", "{}"),), "due_at": 1.5, "text": "=1"}
    (row,) = export.to_arrow(result([record(0, 2, [0.1, 1 / 3], **fields)])).to_pylist()
    assert set(row) >= set(attrs.fields_dict(lp.RequestRecord))
    assert (row["latency"], row["chunk_times"], row["text"], row["error"]) == (
        1 / 3,
        [0.1, 1 / 3],
        "=1",
        None,
    )
    assert (row["send_lag"], row["ttft_from_due"]) == (0.5, 0.6)
    assert json.loads(row["tool_calls"]) == [{"name": "f", "arguments": "{}"}]
    assert json.loads(row["prompt_ids"]) == [2**70]


def test_the_measured_rows_give_the_summary():
    backend = Steady(0.1, 0.1, slow={1: 0.5, 30: 9})
    run = virtual_run(backend, Numbered(), lp.Concurrency(4, ramp=1), requests=60, timeout=1)
    rows = export.to_arrow(run).to_pylist()
    times = [row["ttft"] for row in rows if row["measured"]]
    assert (len(rows), rows[1]["measured"], rows[30]["measured"]) == (60, False, False)
    assert (len(times), max(times)) == (run.summary.ttft.count, run.summary.ttft.max)


def test_rows_keep_their_order_and_derived_columns_across_batches():
    records = [record(n, n + n / 100, [0.1], due_at=n, text="x" * 2**20) for n in reversed(range(10))]
    table = export.to_arrow(result(records))
    assert table["index"].num_chunks > 1
    assert table["index"].to_pylist() == list(range(10))
    assert table["send_lag"].to_pylist() == pytest.approx([n / 100 for n in range(10)])


def test_column_types_do_not_depend_on_the_values(tmp_path):
    assert export.to_arrow(result([])).schema == export.to_arrow(subjects.hostile()).schema
    assert export.to_arrow(result([])).schema.field("ttft").type == pa.float64()
    assert as_csv(result([]), tmp_path) == []


def test_rows_say_which_cell_trial_or_pair_they_are_of():
    last = export.to_arrow(subjects.sweep()).to_pylist()[-1]
    assert [last[f"cell_{name}"] for name in ("target", "prompt_tokens", "concurrency")] == ["small", 100, 2]
    levels = export.to_arrow(subjects.capacity())["trial_level"].to_pylist()
    assert levels == [level for level in (1, 4, 2, 3) for _ in range(12 * level)]
    row = {row["metric"]: row for row in export.to_arrow(subjects.comparison()).to_pylist()}["ttft.p50"]
    assert (row["candidate_name"], row["ratio"], row["verdict"]) == ("new", pytest.approx(1.5), "worse")
    assert row["interval_low"] < 1.5 < row["interval_high"]


def test_a_spreadsheet_gets_no_formula_and_the_text_can_be_restored(tmp_path):
    records = [record(n, -1, [1], text=text, label=text) for n, text in enumerate(FORMULAS + PLAIN)]
    rows = as_csv(result(records), tmp_path)
    for column in ("text", "label"):
        assert [row[column] for row in rows] == ["'" + text for text in FORMULAS] + PLAIN
    assert rows[0]["sent_at"] == "-1.0"


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet", "arrow"])
def test_an_existing_file_is_kept_unless_asked(suffix, tmp_path):
    (path := tmp_path / f"out.{suffix}").write_bytes(b"mine")
    with pytest.raises(lp.ConfigError, match="exists already"):
        export.write(subjects.run(), path)
    assert path.read_bytes() == b"mine"
    export.write(subjects.run(), path, overwrite=True)
    assert (b"ttft" in path.read_bytes(), list(tmp_path.iterdir())) == (True, [path])


def test_what_cannot_be_written_names_the_cause_and_leaves_no_file(tmp_path, monkeypatch):
    summary = lp.load_result(source := peer_files.write(tmp_path, peer_files.vllm_summary()))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for subject, name, cause in [
        (subjects.run(), "out.xlsx", "choose from: .arrow, .csv, .json, .parquet"),
        (subjects.run(), "out.parquet", "pip install 'llmperf-sdk[arrow]'"),
        (subjects.run(), "nowhere/out.csv", "No such file or directory"),
        (summary, "out.csv", "only a summary"),
        ([subjects.run()], "out.csv", "not a list"),
    ]:
        with pytest.raises(lp.LLMPerfError, match=re.escape(cause)):
            export.write(subject, tmp_path / name)
    assert list(tmp_path.iterdir()) == [source]
    assert len(as_csv(subjects.run(), tmp_path)) == 80


def test_the_command_exports_a_sweeps_folder(simulated, tmp_path):
    target = lp.Target(lp.get_backend("openai", url=simulated.url), lp.get_tokenizer("simulated"))
    lp.sweep({"=a": target}, prompt_tokens=32, output_tokens=[1, 2], requests=2, out=tmp_path / "grid")
    assert llmperf("report", "grid", "--out", "grid.CSV", cwd=tmp_path).returncode == 0
    rows = csv_rows(tmp_path / "grid.CSV")
    assert sorted((row["cell_target"], row["output_tokens"]) for row in rows) == [("'=a", n) for n in "1122"]
