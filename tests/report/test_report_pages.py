"""The words of a page, and the commands that write one."""

import html
import json
import re
import subprocess
import sys

import pytest
from attrs import evolve
from command_line import llmperf
from made_up import ideal, made_up
from markdown_it import MarkdownIt
from peers import peer_files
from report import subjects
from report.subjects import HOSTILE, MARKUP

import llmperf_sdk as lp
from llmperf_sdk.report import figures, write_html
from llmperf_sdk.types import Capacity, Trial


class Page:
    def __init__(self, path):
        self.body = path.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
        self.text = html.unescape(re.sub(r"(\s*<[^>]*>\s*)+", " ", self.body))
        self.verdict = html.unescape(re.search("<h1>(.*)</h1>", self.body)[1])
        self.tone = re.search(r'<header class="card (\w+)', self.body)[1]
        self.plots = self.body.count("<figure")


@pytest.fixture
def page(tmp_path):
    def page(subject):
        write_html(subject, tmp_path / "page.html", overwrite=True)
        return Page(tmp_path / "page.html")

    return page


@pytest.mark.parametrize(
    ("kind", "verdict", "tone", "detail"),
    [
        ("result", "Missed 1 of 1 objective", "bad", "Missed: ttft.p90 ≤ 250 ms (it was 300 ms)"),
        ("comparison", "new is worse on 8 metrics", "bad", "Request latency, p50 +50.0% worse"),
        (
            "sweep",
            "Measured 8 of 9 cells, and 2 missed an objective",
            "unsure",
            "missed ttft.p50 was 200 ms, over 150 ms",
        ),
        (
            "frontier",
            "small at concurrency 2 gives the most tokens a second for a GPU within the objectives: "
            "104.8, at 90.9 for a user",
            "unsure",
            "Prices: big at 4 an hour; small at 4 an hour",
        ),
        ("capacity", "Capacity: 3 streams; it missed at 4", "good", "first token, p50 120.0 ms"),
    ],
)
def test_a_page_opens_with_its_verdict_and_findings(page, kind, verdict, tone, detail):
    found = page(subjects.KINDS[kind]())
    assert (found.verdict, found.tone) == (verdict, tone)
    assert detail in found.text
    places = [found.body.index(part) for part in ("<h1>", "too_few_samples", "<figure")]
    assert places == sorted(places)


def test_a_sizing_opens_with_what_to_take(page):
    found = page(subjects.sizing())
    assert found.verdict == "For 12 streams, take 6 replicas of small, at 12.00 an hour."
    assert "Its last trial: ttft.p50 was 800 ms, over 150 ms" in found.text
    assert "<= 0.15" not in found.text
    assert page(subjects.sizing(None)).verdict == "big has the highest capacity: 3 streams."


def test_a_sizing_whose_searches_have_not_begun_has_a_page(page):
    found = page(lp.size({"a": Capacity(by="rate", trials=(), stopped_by="unfinished")}, rate=5))
    assert (found.verdict, found.tone, found.plots) == (
        "No target was shown to meet the objectives.",
        "unsure",
        0,
    )


def test_a_history_opens_with_what_changed(page):
    found = page(past := subjects.history())
    assert ("at commit=c7" in found.verdict, found.tone) == (True, "bad")
    assert "8: commit=c7 latency.p50 999.7 ms 1,200 ms +20.1%" in found.text
    assert "cost of a million output tokens" in found.text
    flat = page(past[:7])
    assert (flat.verdict.startswith("No lasting change"), flat.tone) == (True, "plain")
    failed = page(lp.history([made_up([], failed=3, started="2026-01-01T00:00:00+00:00")]))
    assert (failed.tone, failed.plots) == ("plain", 0)


def test_under_a_timetable_an_objective_says_that_it_counts_the_wait(page):
    late = subjects.result([subjects.record(0, 1, [0.1], due_at=0.5)], objectives=("ttft <= 200ms",))
    assert "Missed: ttft ≤ 200 ms (it was 600 ms, from the due time)" in page(late).text


def test_the_tiles_count_the_wait_as_the_header_does(page):
    text = page(subjects.waiting()).text
    assert "(it was 1,820 ms, from the due time)" in text
    assert "first token, p50 1,020 ms from the due time p90 1,820 ms Once sent: p50 20.0 ms" in text
    assert "Wait before sending, p50 1,000 ms" in text


def test_a_comparison_says_what_its_sides_are_and_holds_no_prompt(page):
    def side(url, commit, hour):
        backend = {"name": "openai", "url": url, "model": "m", "server": None, "system": f"Be {commit}."}
        settings = {"load": {"concurrency": 1}, "tags": {"commit": commit}, "prices": {"hour": hour}}
        return made_up([1] * 20, backend=backend, **settings)

    text = page(lp.compare(side("http://a", "abc", 3600), side("http://b", "def", 7200))).text
    assert "The sides differ in: server, prices, tags, backend.system." in text
    assert "server openai http://a openai http://b differs model m m load concurrency 1 concurrency 1" in text
    assert "tags commit=abc commit=def differs" in text
    assert "cost of a request 1.00 2.00" in text
    assert "Be abc" not in text


def test_a_search_names_each_rate_and_gives_the_reason_beside_the_verdict(page):
    priced = subjects.result(
        subjects.waiting().records, objectives=("ttft.p90<=500ms",), prices={"hour": 240}
    )
    trial = Trial(100, "missed", "ttft.p90 <= 0.5: 1.82", priced)
    text = page(Capacity(by="rate", trials=(trial,), stopped_by="budget")).text
    assert "offered requests/s completed requests/s output tokens/s cost of a million output tokens" in text
    assert "100 33.3 66.7 1,000.00 1,820 ms missed ttft.p90 was 1,820 ms, over 500 ms" in text
    assert "Prices: 240 an hour" in text


def test_a_cell_that_was_not_measured_says_why(page):
    assert "In 1 of 9 cells, at small, 999 in, 1 out, concurrency 1: too long" in page(subjects.sweep()).text


def test_where_everything_failed_each_kind_says_so_and_plots_no_time(page):
    failed = made_up([], failed=5, objectives=("ttft.p50 <= 1",))
    sweep, search = subjects.sweep(), subjects.capacity()
    verdicts = {
        "No request succeeded": failed,
        "candidate cannot be judged, but the runs may not be comparable": lp.compare(
            failed, made_up([], failed=3)
        ),
        "Measured 0 of 1 cell": evolve(sweep, cells=(evolve(sweep[0], result=failed, error="no"),)),
        "No load that was tried met the objectives; it missed at 4": evolve(
            search, trials=(evolve(search.trials[1], result=failed),)
        ),
    }
    for verdict, subject in verdicts.items():
        found = page(subject)
        assert (found.verdict, found.plots) == (verdict, 0)
        assert found.tone != "good"


def test_a_gain_with_more_failures_is_not_shown_as_good_news(page):
    old, fast = made_up(ideal()), ideal(scale=0.5)
    assert page(lp.compare(old, made_up(fast))).tone == "good"
    found = page(lp.compare(old, made_up(fast, failed=200)))
    assert (found.tone, found.verdict.endswith("but the runs may not be comparable")) == ("unsure", True)


def test_a_cut_file_is_not_shown_as_a_success(page, tmp_path):
    made_up([1] * 20).save(path := tmp_path / "run.jsonl")
    assert page(lp.load_result(path)).tone == "good"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:11]))
    found = page(lp.load_result(path))
    assert (found.verdict, found.tone) == (
        "10 of 10 requests succeeded, in a run that was cut short",
        "unsure",
    )


@pytest.mark.parametrize("make", ["genai_summary", "aiperf_summary", "vllm_summary", "ray_summary"])
def test_a_summary_alone_has_figures_but_no_plot_and_no_verdict(page, tmp_path, make):
    summary = lp.load_result(peer_files.write(tmp_path, getattr(peer_files, make)()))
    found = page(summary)
    assert found.verdict.startswith("Another tool's summary of")
    assert (found.plots, figures(summary)) == (0, {})
    assert "summary_only" in found.text
    assert f"{summary.summary.output_tokens_per_second:.1f}" in found.text
    assert "warmup" not in found.text  # the file does not say
    assert page(lp.compare(summary, summary)).verdict == "candidate cannot be judged"


def test_another_tools_requests_give_the_plots_that_they_can(page, tmp_path):
    ray = lp.load_result(peer_files.write(tmp_path, peer_files.ray_responses()))
    assert "timeline" not in figures(ray)  # the file does not say when a request was sent
    assert figures(ray)["ttft_by_prompt"].data[0].y[0] == 600
    assert "from ray-llmperf" in page(ray).text


@pytest.mark.parametrize(
    "name",
    [
        "genai-perf/concurrency2/profile_export.json",
        "aiperf/profile_export.jsonl",
        "aiperf/profile_export_raw.jsonl",
        "llmperf/lepton_70b_individual.json",
        "guidellm/benchmarks.json",
    ],
)
def test_real_files_of_other_tools_make_a_page(page, shared, name):
    found = page(result := lp.load_result(shared / "data" / name, run=1))
    assert found.verdict.startswith(f"{result.summary.succeeded} of")
    assert found.plots >= 3


def test_an_existing_file_is_kept_unless_asked(tmp_path):
    (path := tmp_path / "report.html").write_text("mine")
    with pytest.raises(lp.ConfigError, match="exists already"):
        write_html(subjects.run(), path)
    assert path.read_text() == "mine"
    write_html(subjects.run(), path, overwrite=True)
    assert (Page(path).plots, list(tmp_path.iterdir())) == (8, [path])


def test_a_wrong_subject_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    with pytest.raises(lp.ConfigError, match="not a str"):
        write_html("run.jsonl", tmp_path / "report.html")
    for name in ("plotly", "plotly.offline", "plotly.graph_objects"):
        monkeypatch.setitem(sys.modules, name, None)
    for attempt in (figures, lambda subject: write_html(subject, tmp_path / "report.html")):
        with pytest.raises(lp.LLMPerfError, match=re.escape("pip install 'llmperf-sdk[report]'")):
            attempt(subjects.run())
    assert list(tmp_path.iterdir()) == []


def test_importing_loads_neither_plotly_nor_pyarrow():
    code = "import sys, llmperf_sdk._cli, llmperf_sdk.report, llmperf_sdk.export; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"plotly", "pyarrow", "llmperf_sdk.report"} == {"llmperf_sdk.report"}


def test_the_command_writes_a_page_once_and_the_terminal_gets_only_text(tmp_path):
    subjects.hostile().save(tmp_path / "run.jsonl")
    assert llmperf("report", "run.jsonl", cwd=tmp_path).stdout == "wrote report.html\n"
    assert Page(tmp_path / "report.html").verdict == "2 of 3 requests succeeded"
    again = llmperf("report", "run.jsonl", cwd=tmp_path)
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
    shown = llmperf("show", "run.jsonl", cwd=tmp_path).stdout
    assert ("\x1b" in shown, "\\x1b[31m" in shown, HOSTILE in shown) == (False, True, True)


def test_compare_writes_its_page_although_the_gate_fails(tmp_path):
    made_up(ideal()).save(tmp_path / "a")
    made_up(ideal(scale=2)).save(tmp_path / "b")
    done = llmperf("compare", "a", "b", "--html", "c.html", "--fail-if", "ttft.p50", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["gate"]["decision"]) == (4, "worse")
    assert Page(tmp_path / "c.html").verdict.startswith("b is worse")


def test_names_stay_text_in_markdown_and_the_terminal():
    comparison = lp.compare(subjects.hostile(), subjects.run(), names=[HOSTILE, MARKUP + "|[a](b)"])
    rendered = MarkdownIt("commonmark", {"html": True}).enable("table").render(comparison.to_markdown())
    assert not re.search("<(img|/?script|b|a)[ >]", rendered)
    assert html.escape(HOSTILE) in rendered
    for subject in (comparison, subjects.sweep(MARKUP)):
        assert ("\x1b" in str(subject), "\\x1b[31m" in str(subject)) == (False, True)
