"""Every container gives the rows that were put in it, and what holds no rows is refused by name."""

import bz2
import csv
import gzip
import io
import json
import sys
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

PROMPTS = [["prompt", "max_tokens"], ["Café, s'il vous plaît", 8], ["Two\nlines", None]]
REQUESTS = [lp.Request("Café, s'il vous plaît", output_tokens=8), lp.Request("Two\nlines")]
TRACE = [["timestamp", "prompt_tokens", "output_tokens"], [10, 20, 2], [11.125, 30, 3]]
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:abab\nsize 5000\n"


def as_csv(table):
    csv.writer(text := io.StringIO()).writerows(table)
    return text.getvalue().encode()


def as_jsonl(table):
    return "\n".join(json.dumps(dict(zip(table[0], row, strict=True))) for row in table[1:]).encode()


def as_xlsx(table=None, **sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in (sheets or {"Data": table}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(table, **options):
    if isinstance(table, list):
        table = pa.table({name: values for name, *values in zip(*table, strict=True)})
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def as_zip(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, "Why?")
    return file.getvalue()


def as_tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, *tokenizer, kind=lp.Dataset, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(kind(tmp_path / name, *tokenizer, **options).requests(lp.Context(form="chat")))

    return read


@pytest.fixture
def times(read):
    def times(content, **options):
        return [r.at for r in read("trace", content, SimulatedTokenizer(), kind=lp.Trace, **options)]

    return times


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("write", [as_csv, as_jsonl, as_xlsx, as_parquet])
def test_every_container_gives_the_same_rows(read, times, write, pack):
    assert read("data", pack(write(PROMPTS))) == REQUESTS
    assert times(pack(write(TRACE))) == [0, 1.125]


def test_a_packed_file_keeps_the_meaning_of_its_name(read):
    assert read("a.txt.gz", gzip.compress("Why?\r\n".encode("utf-16"))) == [lp.Request("Why?")]
    with pytest.raises(lp.ConfigError, match="no header"):
        read("a.csv.gz", gzip.compress(b"utterance\nWhy?\n"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_legacy_encoding_is_named(read, pack):
    content = pack(as_csv(PROMPTS).decode().encode("cp1252"))
    with pytest.raises(lp.ConfigError, match=r"line 2: .*encoding= \(--encoding\)"):
        read("a.csv", content)
    assert read("a.csv", content, encoding="cp1252") == REQUESTS
    with pytest.raises(lp.ConfigError, match="unknown encoding 'zip'"):
        read("a.csv", content, encoding="zip")


def test_a_workbook_as_people_lay_it_out(read):
    rows = [
        ["My prompts"],
        [],
        [None, "Prompt", "Max Tokens"],
        [None, 1984, 8],
        [],
        [None, "a_x000D_\nb", 4.0],
    ]
    book = as_xlsx(Notes=[["Read me"]], Data=[*rows, [None, "Total", 12]])
    assert read("a.xlsx", book) == [lp.Request("1984", output_tokens=8), lp.Request("a\nb", output_tokens=4)]


def test_a_sheet_is_never_guessed(read):
    book = as_xlsx(Old=[["prompt"], ["a"]], New=[["prompt"], ["b"]])
    with pytest.raises(lp.ConfigError, match=r"'Old', 'New'.*sheet="):
        read("a.xlsx", book)
    assert read("a.xlsx", book, sheet="New") == [lp.Request("b")]


def test_typed_times(times):
    start, gap = datetime(2023, 11, 16, 23, 59, 59), timedelta(seconds=1.5)
    for pair in [(start, start + gap), (gap, 2 * gap)]:
        table = [TRACE[0], *([moment, 20, 2] for moment in pair)]
        assert times(as_xlsx(table)) == times(as_parquet(table)) == [0, 1.5]
    nanoseconds = pa.array([10**18 + 1, 10**18 + 1_500_000_002], pa.timestamp("ns", UTC))
    assert times(as_parquet(pa.table([nanoseconds, [20, 20], [2, 2]], names=TRACE[0]))) == [0, 1.5]


def test_parquet_adds_no_keys_to_nested_values(read):
    rows = [{"prompt": "a", "extra_body": {"min_p": 0.5}}, {"prompt": "b", "extra_body": {"n": 1}}]
    assert read("a.parquet", as_parquet(pa.Table.from_pylist(rows))) == [lp.Request(**row) for row in rows]


def test_parquet_names_its_extra(read, monkeypatch):
    content = as_parquet(PROMPTS)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(lp.ConfigError, match=r"llmperf-sdk\[arrow\]"):
        read("a.parquet", content)


def test_parquet_that_repeats_a_long_value_past_the_limit(read):
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 5000), ["a" * 2**20])
    content = as_parquet(pa.table({"prompt": ["a"] * 5000, "notes": repeated}), store_schema=False)
    with pytest.raises(lp.ConfigError, match="over the limit once unpacked"):
        read("a.parquet", content)


def test_missing_values_as_r_writes_them(read):
    content = (
        '"","prompt","system","label","max_tokens","stop"\n"1","NA",NA,NA,NA,NA\n"2","a",NA,"NA",1e+05,NA\n'
    )
    assert read("a.csv", content) == [lp.Request("NA"), lp.Request("a", label="NA", output_tokens=100_000)]
    assert read("a.csv", "prompt,label,top_p\na,NA,#N/A\n") == [lp.Request("a", label="NA")]


@pytest.mark.parametrize("length", ["1.2e3", "1.20E+03", '"1,2E+03"', "1.200000000000000000e+03"])
def test_exponents(read, length):
    assert read("a.csv", f"prompt,max_tokens\na,{length}\n")[0].output_tokens == 1200


@pytest.mark.parametrize(
    "content",
    [
        "prompt,max_tokens\na,8\nb,1200\nTotal,1208\n",
        'prompt,max_tokens\na,8\nb,"1,200"\nGrand total:,"1,208"\nAverage,604\nMax,1200\n',
        "id;prompt;max_tokens\n1;a;8\n2;b;1200\nSumme;;1208\n",
        "id,prompt,max_tokens\n1,a,8\n2,b,1200\n3,TOTAL,1208\n",
    ],
)
def test_a_total_row_is_left_out(read, content):
    assert read("a.csv", content) == [lp.Request("a", output_tokens=8), lp.Request("b", output_tokens=1200)]


def test_a_trace_s_total_row_is_left_out(times):
    assert times(as_csv([*TRACE, ["Total", 50, 5]])) == [0, 1.125]


@pytest.mark.parametrize("write", [as_csv, as_jsonl, as_xlsx])
@pytest.mark.parametrize(
    ("prompt", "length"),
    [
        ("Total", 5),
        ("Total these numbers for me", 16),
        ("Fix this:\n```python\nx = 1\n```", 8),
        ("| a | b |\n|---|---|\n| 1 | 2 |", 8),
        ("<html><body>Hi</body></html>", 8),
    ],
)
def test_a_prompt_that_resembles_markup_or_a_total_is_sent(read, write, prompt, length):
    table = [["id", "prompt", "max_tokens"], [1, "a", 8], [2, "b", 8], [3, prompt, length]]
    assert read("data", write(table))[2:] == [lp.Request(prompt, output_tokens=length)]


@pytest.mark.parametrize(
    "first",
    [
        "<s>[INST] Why? [/INST]",
        "<html> is what kind of tag?",
        "Total",
        "What does ```x``` do in |a|b|?",
        "version control: what is it?",
        "translate: hello",
        "# Write a function",
        "Hello, world",
    ],
)
def test_lines_that_resemble_markup_are_sent(read, first):
    assert [request.prompt for request in read("a.txt", f"{first}\nYes, why?\n")] == [first, "Yes, why?"]


REFUSED = [
    *((name, LFS, "Git LFS pointer") for name in ("a.txt", "a.csv", "a.json", "a.parquet", "a.jsonl.gz")),
    ("a.txt", "# mine\nprompts:\n  - Why?\n", "YAML"),
    ("a.txt", "- prompt: Why?\n- prompt: How?\n", "YAML"),
    ("a.yml", "- Why?\n- How?\n", "YAML"),
    ("a.txt", '[[prompts]]\ntext = "Why?"\n', "TOML"),
    ("a.txt", "{\\rtf1\\ansi\nWhy?}\n", "RTF"),
    ("a.xls", "<html>\n<table><tr><td>Why?</td></tr></table>", "HTML"),
    ("a.txt", "<prompts>\n<p>Why?</p>\n</prompts>\n", "XML"),
    ("a.txt", "%PDF-1.4\n1 0 obj\n", "PDF"),
    ("a.txt", "['Why?',\n 'How?']\n", "Python list"),
    ("a.txt", '// exported\n{"prompt": "Why?"}\n', "JSON under a comment"),
    ("a.json", 'Here it is:\n[{\n"input": "",\n"instruction": "Why?"\n}]\n', "line 1: .*not valid JSON"),
    ("a.txt", 'Here it is:\n[\n"Why?"\n]\n', "line 2: .*bracket of JSON"),
    ("a.docx", as_zip("word/document.xml"), "Word"),
    ("a.zip", as_zip("a.txt"), "zip archive"),
    ("a.tgz", as_tar(), "tar"),
    ("a.bz2", bz2.compress(b"Why?"), "bzip2"),
    ("a.parquet", "Entry not found", "named as Parquet"),
    ("a.md", "| prompt |\n|---|\n| Why? |\n", "line 1: .*table"),
    ("a.txt", "||prompt||\n|Why?|\n", "line 1: .*wiki table"),
    ("a.txt", "<tr><td>Why?</td></tr>\n<tr><td>How?</td></tr>\n", "HTML"),
    ("a.txt", "prompt: Why?\nmax_tokens: 8\n", "YAML"),
    ("a.txt", "id | prompt\n:-- | ---\n1 | Why?\n", "line 2: .*table"),
    ("a.txt", "┌──────┐\n│ Why? │\n└──────┘\n", "line 1: .*table"),
    ("a.md", "# Prompts\nWhy?\n", "line 1: .*heading"),
    ("a.jsonl", '```json\n{"prompt": "Why?"}\n```\n', "code fence"),
    ("a.csv", "Here it is:\n```csv\nprompt\nWhy?\n```\n", "line 5: .*code fence"),
    ("a.txt", "id\tutterance\n1\tWhy?\n2\tHow?\n", "column="),
    ("a.txt", "utterance,lang\nWhy?,en\n", "column="),
    ("a.txt", "1\tWhy?\n2\tHow?\n", "no header"),
    ("a.csv", "prompt,max_tokens\na,8\nTotal,8\n", "line 3: .*total row"),
    ("a.csv", "prompt,max_tokens\na,8\nb,9\nTotal,20\n", "line 4: .*total row"),
    ("a.csv", "prompt,max_tokens\na,8\nb,9\nGrand total:,\n", "line 4: .*total row"),
    ("a.csv", "prompt,max_tokens\nTotal,17\na,8\nb,9\n", "line 2: .*total row"),
    ("a.csv", "prompt,max_tokens\nNA,8\n", "line 2: .*NA"),
    ("a.csv", "prompt\n#NAME?\n", "line 2: .*spreadsheet's error"),
    ("a.csv", "input,output\n128,16\n", "line 2: .*lengths"),
    ("a.csv", "prompt,max_tokens\na,1.25e1\n", "line 2: .*whole number"),
    ("a.xlsx", as_xlsx([["prompt", "max_tokens"], ["a", "=2*4"]]), "row 2: a formula"),
    ("a.xlsx", as_xlsx([["prompt", "max_tokens"], ["a", 1.125]]), "row 2: .*whole number"),
    ("a.xlsx", as_xlsx([["prompt"], ["a", "b"]]), "row 2: .*no name"),
    ("a.parquet", as_parquet(PROMPTS)[:-20], "cut off"),
]


@pytest.mark.parametrize(("name", "content", "error"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_is_no_prompt_is_refused_by_name(read, name, content, error):
    with pytest.raises(lp.ConfigError, match=f"{name}[ ,:].*{error}"):
        read(name, content)
