import csv
import gzip
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from fakes import codes
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

ROWS = [{"prompt": "Hello, wörld; 你好", "max_tokens": 1200}, {"prompt": 'Two\n"lines"', "max_tokens": 8}]
EXPECTED = [lp.Request(row["prompt"], output_tokens=row["max_tokens"]) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
TABLE = '"Hello, wörld; 你好"{0}1200\n\n{0}\n"Two\n""lines"""{0}8\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(lp.Dataset(tmp_path / name, **options).requests(lp.Context(form="chat")))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f"\n{LINES}\n\n"),
        ("a.json", LINES),
        ("a.txt", json.dumps(ROWS)),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("a.csv", "prompt,max_tokens\n" + TABLE.format(",")),
        ("a.csv", 'Prompt\n"exported today\n\nQUESTION;Output Length\n' + TABLE.format(";")),
        ("a.txt", "Text\tmaxNewTokens\n" + TABLE.format("\t")),
        ("a.csv", "prompt, max_tokens,,\n" + TABLE.format(", ").replace("1200", '"1,200"')),
    ],
)
def test_files_as_people_save_them(read, name, content, line_end, encoding):
    assert read(name, content.replace("\n", line_end).encode(encoding)) == EXPECTED


def test_prose_is_not_taken_for_a_table_or_json(read):
    lines = ["[INST] Read the text, question, and answer", "{name} is here", "Question", '"Quoted", he said']
    assert [request.prompt for request in read("a.txt", "\n\n".join(lines))] == lines


def test_a_single_column_keeps_its_commas(read):
    assert [request.prompt for request in read("a.csv", 'prompt\na, b\n"c\nd"\n')] == ["a, b", "c\nd"]


def test_a_long_cell_leaves_the_global_limit_alone(read):
    limit, cell = csv.field_size_limit(), "many words\n" * 100_000
    assert read("a.csv", f'prompt,id\n"{cell}",1\n')[0].prompt == cell
    assert csv.field_size_limit() == limit


def test_cells_hold_json(read):
    [request] = read("a.csv", 'messages;stop;Temperature\n[{"role":"user","content":"a"}];["x","y"];0,7\n')
    assert request == lp.Request("a", stop=["x", "y"], temperature=0.7)


def test_each_line_may_be_a_list_of_messages(read):
    assert read("a.jsonl", '[{"role": "user", "content": "a"}]\n' * 2) == [lp.Request("a")] * 2


def test_column_picks_the_prompt_and_ignores_the_rest(read):
    content = "Article,question,score,max_tokens\na,b,c,3\n"
    assert read("a.csv", content, column="article") == [lp.Request("a", output_tokens=3)]


@settings(max_examples=30)
@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=4), st.integers(0, 60))
def test_rows_across_the_read_buffer(tmp_path_factory, prompts, short_of_edge):
    prompts = ["x" * (2**18 - short_of_edge), *prompts]
    path = tmp_path_factory.mktemp("rows") / "a.json"
    path.write_text(json.dumps([{"prompt": prompt, "seed": None} for prompt in prompts]))
    assert [request.prompt for request in lp.Dataset(path).requests(lp.Context())] == prompts


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("a.jsonl", LINES + '{"prompt": "a", "max_token": 3}', "line 3: unknown key.*'max_tokens'.*column="),
        ("a.jsonl", LINES + '{"prompt": "a",}', "line 3: .*trailing comma"),
        ("a.jsonl", '{"prompt": "a"},\n{"prompt": "b"}', "line 1: .*trailing comma"),
        ("a.json", '[\n{"prompt": "a"},\n]', "line 2: .*trailing comma"),
        ("a.json", '[\n{"prompt": "a"}', "line 2: .*closing ]"),
        ("a.jsonl", '{"prompt": "a"\n{"prompt": "b"}', "line 1: this is not valid JSON"),
        ("a.jsonl", "title\n" + LINES, "line 1: this is not valid JSON"),
        ("a.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1: .*twice"),
        ("a.jsonl", '{"prompt": "a", "text": "b"}', "line 1: both.*column="),
        ("a.jsonl", LINES + '{"prompt": "\\ud800"}', "line 3: .*Unicode"),
        ("a.jsonl", LINES + '{"prompt": "a", "max_tokens": 0}', "line 3: output_tokens"),
        ("a.jsonl", LINES + "7", "line 3: a row must be"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "line 1: a message needs"),
        ("a.jsonl", '\n{"conversations": []}', "line 2: no row has a user turn"),
        ("a.jsonl", '{"url": "/v1/embeddings", "body": {"input": "a"}}', "line 1: .*generates no text"),
        ("a.csv", "prompt,weight\na,1\n", "line 2: unknown key or column 'weight'"),
        ("a.csv", "article,summary\na,b\n", "line 1: .*column="),
        ("a.csv", 'prompt,id\n"a\nb",1\nc, d,2\n', "line 4: .*3 cells"),
        ("a.csv", 'prompt,id\na,1\n"b,2\nc,3\n', "line 3: a quoted cell"),
        ("a.csv", "prompt,max_tokens\na,1.000\n", "line 2: .*may mean 1 or 1000"),
        ("a.csv", "prompt,max_tokens\n,4\n", "line 2: this row has no prompt"),
        ("a.csv", "prompt,id\n", "has no rows"),
        ("a.txt", "a\ncafé\n".encode("latin-1"), "line 2: .*UTF-8"),
        ("a.txt", "", "is empty"),
        ("a.jsonl", gzip.compress(b"{}", mtime=0)[:-4], "gzip file that is damaged"),
        ("a.parquet", b"PAR1\x15\x04", "Parquet"),
        ("a.xlsx", b"PK\x03\x04", "spreadsheet"),
    ],
)
def test_a_fault_comes_before_the_first_request(tmp_path, name, content, error):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(lp.ConfigError, match=f"{name}.*{error}"):
        next(lp.Dataset(tmp_path / name).requests(lp.Context()))


def test_a_last_row_that_the_backend_refuses_stops_the_run(tmp_path, simulated):
    chat = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    (tmp_path / "a.jsonl").write_text('{"prompt": "a"}\n' * 50 + json.dumps({"messages": chat}))
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model, api="completions")
    with pytest.raises(lp.ConfigError, match=r"a\.jsonl, line 51"):
        lp.run(backend, lp.Dataset(tmp_path / "a.jsonl", output_tokens=1), lp.Concurrency(1), requests=1)


@pytest.mark.parametrize("count", ["model", "server"])
def test_a_run_starts_over_and_says_so(tmp_path, simulated, count):
    (tmp_path / "a.txt").write_text("One prompt\nAnd another one\n")
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    dataset = lp.Dataset(tmp_path / "a.txt", SimulatedTokenizer(), output_tokens=2, count=count)
    result = lp.run(backend, dataset, lp.Concurrency(1), requests=5)
    assert [record.prompt_tokens for record in result.records] == [11, 12, 11, 12, 11]
    assert "repeated_prompts" in codes(result)


@pytest.mark.parametrize(
    ("name", "head", "row", "tail"),
    [
        ("a.json", "[", '"{}",', '"a"]'),
        ("a.jsonl", "", '{{"text": "{}"}}\n', ""),
        ("a.csv", "text\n", "{}\n", ""),
    ],
)
def test_files_are_streamed(tmp_path, name, head, row, tail):
    (tmp_path / name).write_text(head + row.format("x" * 20_000) * 1000 + tail)
    tracemalloc.start()
    try:
        next(lp.Dataset(tmp_path / name).requests(lp.Context()))
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def prompts_command(*arguments, **environment):
    command = [sys.executable, "-m", "llmperf_sdk", "prompts", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout


def test_the_locale_does_not_matter(tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{LINES}\n\n", encoding="utf-8-sig")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    written = prompts_command("--dataset", tmp_path / "a.jsonl", **ascii_only)
    assert [json.loads(line)["prompt"] for line in written.splitlines()] == [row["prompt"] for row in ROWS]


def test_written_prompts_read_back(read, tmp_path):
    chat = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    rows = [
        {"prompt": [1, 2, 3], "prompt_tokens": 3, "at": 0.0, "intended_cached_tokens": 0, "label": "x"},
        {"messages": chat, "output_tokens": 4, "follow_ups": [{"prompt": "c", "think_time": 0.5}]},
        {"prompt": "d", "temperature": 0.0, "top_p": 1.0, "top_k": -1, "seed": 0, "stop": ["\n"]},
        {"prompt": "e", "tools": [{"type": "function"}], "extra_body": {"n": None}},
    ]
    expected = [lp.Request(**row | {"follow_ups": ()}) for row in rows]
    later = [lp.Request("c", think_time=0.5)]
    expected[1] = lp.Request(messages=chat, output_tokens=4, follow_ups=later)
    assert read("a.json", json.dumps(rows)) == expected
    assert read("b.jsonl", prompts_command("--dataset", tmp_path / "a.json")) == expected
