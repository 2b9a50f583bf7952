import csv
import json
from decimal import Decimal
from itertools import takewhile

import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
PLAIN = "timestamp,prompt_tokens,output_tokens\n"


@pytest.fixture
def read(tmp_path):
    def read(content, findings=None, **options):
        (tmp_path / "trace").write_text(content, encoding="utf-8")
        context = lp.Context(form="chat", report=([] if findings is None else findings).append)
        return lp.Trace(tmp_path / "trace", TOKENIZER, **options).requests(context)

    return read


def azure(*times):
    return AZURE + "".join(f'"{time}",20,2\n' for time in times)


def mooncake(*rows):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return "\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows)


def shared_start(a, b):
    return next(index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


def seen_by_model(request):
    return TOKENIZER.encode_chat([{"role": "user", "content": request.prompt}])


@pytest.mark.parametrize(
    "times",
    [
        ("2023-11-16 23:59:59.5000000", "2023-11-17 00:00:01"),
        ("2023-11-16T23:59:59.5+00:00", "2023-11-17T02:00:01+02:00"),
        ("11/16/2023 11:59:59.5 PM", "11/17/2023 12:00:01 AM"),
        ("12.11.2023 23:59:59,5", "13.11.2023 00:00:01"),
        ("01/02/2024 10:00:00", "01/02/2024 10:00:01.5"),
        ("Nov 16, 2023 23:59:59.5 UTC", "17 November 2023 00:00:01 UTC"),
    ],
)
def test_date_spellings(read, times):
    assert [request.at for request in read(azure(*times))] == [0, 1.5]


@pytest.mark.parametrize("time", ["1,118.25", "1.118,25", "1\u00a0118,25", "1118,25", "1.11825e+03"])
def test_number_spellings(read, time):
    assert [request.at for request in read(f'{PLAIN}0,20,2\n"{time}",20,2\n')] == [0, 1118.25]


def test_a_later_row_settles_the_order_of_day_and_month(read):
    times = [f"{day}/12/2023 00:00:00" for day in (11, 12, 13)]
    assert [request.at / 86400 for request in read(azure(*times))] == [0, 1, 2]


def test_burstgpt_is_read_by_name_and_skips_failed_requests(read):
    content = (
        "Timestamp;Session ID;Elapsed time;Model;Request tokens;Response tokens;Total tokens;Log Type\n"
        "19440110;;3;GPT-4;30;5;35;API log\n19440111;;3;GPT-4;30;0;30;API log\n"
        "19440112,5;s;3;ChatGPT;40;6;46;Conversation log\n19440113;;3;GPT-4;900;1;901;API log\n"
    )
    findings = []
    requests = list(read(content, findings, max_prompt_tokens=100))
    assert [(r.at, len(seen_by_model(r)), r.output_tokens) for r in requests] == [(0, 30, 5), (2.5, 40, 6)]
    assert [finding.code for finding in findings] == ["rows_skipped"]
    assert "2 of 4" in findings[0].message


def test_hash_ids_become_shared_prefixes(read):
    content = mooncake((500, 1100, 1, [0, 1, 2]), (2000, 1200, 1, [0, 1, 3]), (2000, 600, 1, [4, 5]))
    requests = list(read(content))
    first, second, third = tokens = [seen_by_model(request) for request in requests]
    assert list(map(len, tokens)) == [1100, 1200, 600]
    assert [(r.at, r.intended_cached_tokens) for r in requests] == [(0, 0), (1.5, 1024), (1.5, 0)]
    assert 1024 <= shared_start(first, second) < 1024 + 9
    assert shared_start(first, third) < 9


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (azure("01/02/2024 10:00:00", "02/02/2024 10:00:00"), "line 3: .*02/02/2024.*ambiguous"),
        (azure("15:46.7"), "line 2: .*15:46.7.*spreadsheet"),
        (azure("11/16/2023 18:15"), "line 2: .*spreadsheet"),
        (azure("45246.76"), "line 2: .*spreadsheet"),
        (azure("2023-11-16 10:00:00Z", "2023-11-16 10:00:01"), "line 3: .*zone"),
        (azure("2023-13-45 10:00:00"), "line 2: cannot read"),
        (PLAIN + "1.94E+07,20,2\n", "line 2: .*spreadsheet"),
        (PLAIN + "20231116181546,20,2\n", "line 2: .*seconds.*time_unit="),
        (PLAIN + "5,20,2\n7,20,2\n6,20,2\n", "line 4: .*'6'.*sort"),
        (PLAIN + "5,1.000,2\n", "line 2: .*may mean 1 or 1000"),
        (PLAIN + '"1,500",20,2\n', "line 2: .*may mean 1.5 or 1500"),
        (PLAIN + "5,20,-2\n", "line 2: output_tokens"),
        (PLAIN + "5,20,0\n", "line 2: every row is skipped"),
        (PLAIN + "5,20,2\n6,9,2\n", 'line 3: .*count="text".*min_prompt_tokens=10'),
        (mooncake((0, 64, 1, [1, 2, 3, 4])), "line 1: .*block of 512"),
        ("timestamp,input_length,output_length\n1,20,2\n", "line 2: .*seconds or .*milliseconds"),
        (azure("01/02 10:00:00"), "line 2: cannot read"),
        ("when,size\n1,2\n", "line 1: .*Mooncake, Azure or BurstGPT"),
    ],
)
def test_a_fault_comes_before_the_first_request(read, content, error):
    with pytest.raises(lp.ConfigError, match=f"trace, {error}"):
        next(read(content))


def test_the_azure_sample_is_read_once(shared):
    path = shared / "data/azure/AzureLLMInferenceTrace_conv.csv"
    _, *rows = csv.reader(path.read_text().splitlines())
    clocks = [map(Decimal, time.split()[1].split(":")) for time, _, _ in rows]
    seconds = [3600 * hour + 60 * minute + second for hour, minute, second in clocks]
    requests = list(lp.Trace(path, TOKENIZER, count="text").requests(lp.Context(bounded=True)))
    assert [r.at for r in requests] == pytest.approx([float(s - seconds[0]) for s in seconds], abs=1e-6)
    lengths = [[str(len(TOKENIZER.encode(r.prompt))), str(r.output_tokens)] for r in requests]
    assert lengths == [row[1:] for row in rows]


@pytest.mark.heavy
def test_the_mooncake_sample_hits_the_cache_as_its_ids_imply(shared):
    path = shared / "data/mooncake/conversation_trace.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()[:300]]
    seen, implied = set(), []
    for row in rows:
        blocks = len(list(takewhile(seen.__contains__, row["hash_ids"])))
        implied.append(min(512 * blocks, row["input_length"]))
        seen.update(row["hash_ids"])
    with SimulatedServer(overhead=0, prefill_per_token=0, decode_per_token=0) as server:
        backend = lp.get_backend("openai", url=server.url, model=server.model, stream=False)
        load = lp.Replay(speed=1000, max_concurrency=8)
        records = lp.run(backend, lp.Trace(path, TOKENIZER, seed=0), load, requests=300).records
    lengths = [row["input_length"] for row in rows]
    assert [record.prompt_tokens for record in records] == lengths
    assert [record.intended_cached_tokens for record in records] == implied
    assert abs(sum(record.cached_tokens for record in records) - sum(implied)) < 0.02 * sum(lengths)


def plain(*times, header=PLAIN):
    return header + "".join(f"{time},20,2\n" for time in times)


def with_ids(*times):
    return mooncake(*((time, 20, 2, []) for time in times))


@pytest.mark.parametrize(
    "content",
    [
        plain(1700000000, 1700000001.5),
        plain(1700000000000, 1700000001500),
        plain(1700000000000000, 1700000001500000),
        plain(1700000000000000000, 1700000001500000000),
        plain("1.7e+12", "1.7000000015E12"),
        plain("1.00E+01", "1.15E+01"),
        plain(100, 1600, header="Time (ms),prompt_tokens,output_tokens\n"),
        plain(0.0, 1.5, header="arrived_at,num_prefill_tokens,num_decode_tokens\n"),
        plain("900,0", "700,1.5", header="time_ms," + PLAIN),
        plain(1700000000000, 1700000001500, header="timestamp,input_length,output_length\n"),
        with_ids(1700000000000, 1700000001500),
    ],
)
def test_a_unit_that_the_file_settles(read, content):
    assert [request.at for request in read(content)] == [0, 1.5]


@pytest.mark.parametrize(
    ("content", "unit", "span"),
    [
        (with_ids(0, 0.25), "s", 0.25),
        (with_ids(0, 250.5), "ms", 0.2505),
        (with_ids(0.0, 2.0), "s", 2),
        (with_ids(1700000000, 1700000002), "s", 2),
        (plain(0, 2, header="timestamp,input_length,output_length\n"), "ms", 0.002),
        (plain(500_000_000_000, 502_000_000_000), "ns", 2),
        (plain(45246.5, 45246.75), "days", 6 * 3600),
        (plain(1700000000, 1700000000000), "ms", 1698300000),
    ],
)
def test_an_ambiguous_unit_needs_the_option(read, content, unit, span):
    with pytest.raises(lp.ConfigError, match=r"line \d: .*time_unit= \(--time-unit\)"):
        next(read(content))
    assert [request.at for request in read(content, time_unit=unit)] == [0, span]
