"""What holds for every form: saved, saved another way, cut, damaged, or not theirs at all."""

import json
import subprocess
import sys

import peer_files as files
import pytest
from peer_files import EVERY_FORM

import llmperf_sdk as lp

every_form = pytest.mark.parametrize("form", EVERY_FORM)


@every_form
def test_survives_saving_and_holds_no_credential(opened, tmp_path, form):
    result = opened(EVERY_FORM[form])
    assert result.settings.tool == form.split()[0]
    result.save(tmp_path / "ours.jsonl")
    again = lp.load_result(tmp_path / "ours.jsonl")
    assert again == result
    assert (again.summary, again.findings) == (result.summary, result.findings)
    assert "hunter2" not in (tmp_path / "ours.jsonl").read_text()


@every_form
def test_reformatted_on_windows(opened, tmp_path, form):
    path = tmp_path / "other.dat"
    path.write_text(json.dumps(EVERY_FORM[form], indent=2, sort_keys=True), encoding="utf-16", newline="\r\n")
    assert lp.load_result(path) == opened(EVERY_FORM[form])


@every_form
def test_cut(tmp_path, form):
    text = json.dumps(EVERY_FORM[form])
    for missing in 1, 2, 5, 9, 14, 30:
        (tmp_path / "cut").write_text(f"{text}\n{text[:-missing]}")
        with pytest.raises(lp.LLMPerfError, match=f"of {form.split()[0]}, .* cut off at line 2"):
            lp.load_result(tmp_path / "cut")


@every_form
def test_deep_nesting(tmp_path, form):
    (tmp_path / "deep").write_text(json.dumps(EVERY_FORM[form]) + "[" * 200_000)
    with pytest.raises(lp.LLMPerfError, match="nested too deeply"):
        lp.load_result(tmp_path / "deep")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (files.vllm_detailed(ttfts=[0.1, 0.2]), "ttfts has 2"),
        (files.vllm_detailed(completed=3), "hold 2 successes"),
        (files.vllm_detailed(ttfts=[0.1, 0, float("nan")]), r"ttfts\[2\]"),
        (files.vllm_summary(mean_ttft_ms="1,5"), "mean_ttft_ms"),
        (files.vllm_detailed(start_times=[1.0, 1.7e9, 1.7e9]), "over 30 days"),
        (files.vllm_summary(duration=1e-300), "lasts only"),
        (files.vllm_summary(completed=9), "more successes than requests"),
        (files.vllm_summary(median_e2el=480.0), "median_e2el names no unit"),
        (files.vllm_summary(median_e2el=900.0, duration=1000, num_prompts=99, completed=99), "no unit"),
        (files.vllm_summary(median_itl=12.0, duration=3600), "median_itl names no unit"),
        (files.sglang_summary(backend="sglang-embedding"), "not of text generation"),
        (files.sglang_summary(median_ttft_ms=-1), "median_ttft_ms"),
        ({"load_summary": {}, "successes": {"count": 1}, "failures": {}}, "Prometheus"),
        ([files.inference_perf_request(end_time=1.0)], "request 1: its end_time is before"),
        ([files.inference_perf_request() | {"info": None}], "per_request_fields"),
        (files.aiperf_summary() | {"request_latency": files.stats(1, "min")}, "'min' is not a known unit"),
        (files.aiperf_record(request_start_ns="soon"), "record 1: .*request_start_ns"),
        (files.aiperf_record(benchmark_phase="warmup"), "no measured requests"),
        (files.genai_summary() | {"request_count": None}, "how many requests"),
        (files.guidellm_report({"config": {}}), "strategy"),
        ([files.ray_responses()[0] | {"ttft_s": 2.0}], "request 1 run backwards"),
        ([files.ray_responses()[0] | {"number_output_tokens": -1}], "number_output_tokens"),
    ],
)
def test_damaged(opened, value, cause):
    with pytest.raises(lp.LLMPerfError, match=f"cannot be read: .*{cause}"):
        opened(value)


def test_half_a_character_is_replaced(opened):
    text = "\ud83d \U0001f600 \\ud83d"
    streamed = files.genai_export(files.genai_request({1: files.delta(text, "stop")}))
    for value in streamed, files.vllm_detailed(generated_texts=[text, "", ""]):
        assert opened(value).records[0].text == "\ufffd \U0001f600 \\ud83d"


def test_not_json(tmp_path):
    (tmp_path / "bad").write_text(json.dumps(files.vllm_summary(), indent=1).replace("2.0", "2,0"))
    with pytest.raises(lp.LLMPerfError, match="line 7: this is not valid JSON"):
        lp.load_result(tmp_path / "bad")


@pytest.mark.parametrize("layout", ["```json\n{}\n```\n", "// Tuesday's run\n{}", "# Tuesday's run\n{}"])
def test_a_line_before_the_result_is_named(tmp_path, layout):
    (tmp_path / "pasted").write_text(layout.format(json.dumps(files.sglang_summary())))
    with pytest.raises(lp.LLMPerfError, match=r"of sglang, .* line 1: this is not valid JSON"):
        lp.load_result(tmp_path / "pasted")


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
def test_size_limit(tmp_path):
    path = files.write(tmp_path, files.vllm_summary())
    with path.open("r+b") as file:
        file.truncate(4 * 2**30 + 1)
    with pytest.raises(lp.LLMPerfError, match="over the limit of 4 GiB"):
        lp.load_result(path)
    path.unlink()


@pytest.mark.parametrize(
    "content",
    [
        b'{"experiments": [{"name": "a"}]}',
        b'{"benchmarks": [{"name": "BM_sort", "real_time": 3}]}',
        b'{"metadata": {}, "metrics": {}}\n',
        b'[{"error_code": 1}]',
        json.dumps({"prompt": json.dumps(files.vllm_summary())}).encode(),
        b"Metric,avg\nTime To First Token (ms),4\n",
        b"\x89PNG\r\n\x1a\n\x00\xff",
    ],
)
def test_foreign(tmp_path, content):
    (tmp_path / "profile_export.json").write_bytes(content)
    with pytest.raises(lp.LLMPerfError, match="is not a result of") as error:
        lp.load_result(tmp_path / "profile_export.json")
    assert "raised" not in str(error.value)


def test_listing_the_readers_imports_none():
    code = "import sys, llmperf_peers as p; p.llmperf_readers(); print(*sys.modules)"
    assert "llmperf_peers." not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("form", [form for form in EVERY_FORM if not isinstance(EVERY_FORM[form], list)])
def test_joined_into_an_array(opened, form):
    assert opened([EVERY_FORM[form]]) == opened(EVERY_FORM[form])
