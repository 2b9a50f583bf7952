"""How to give each load generator the same work, and where it reports its TTFT.

Settings are a tool's defaults, except to describe the work and to keep it from reaching anything but the
server. Each runs in an empty folder. aiperf, inference-perf and genai-perf make 100 prompts by default and
reuse them, which favours them: guidellm and llmperf make one for each request.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import peers_install

import llmperf_sdk as lp

MODEL, TOKENIZER = "metronome", "openai-community/gpt2"
PROMPT_TOKENS, OUTPUT_TOKENS = 128, 64


class Job(NamedTuple):
    url: str  # without /v1
    streams: int
    requests: int
    folder: Path


class Reported(NamedTuple):
    requests: int
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Tool:
    name: str
    arguments: Callable[[Job], str]
    read: Callable[[Path], Reported]
    requirements: tuple[str, ...] = ()
    """The last one is the tool."""
    python_minor: int = 11
    percentile_method: str = "linear"
    """NumPy's name for the tool's own, so that a difference of definition is not counted as error."""

    @property
    def version(self) -> str:
        return self.requirements[-1].split("==")[1] if self.requirements else version("llmperf-sdk")

    def install(self, python: str | None) -> Path:
        """Returns the program."""
        if not self.requirements:
            return Path(sys.executable).with_name(self.name)
        bin_folder = peers_install.venv(self.name, self.requirements, self.python_minor, python)
        if self.name == "genai-perf":
            peers_install.perf_analyzer(bin_folder)
        return bin_folder / self.name


def load(folder: Path, name: str) -> dict:
    paths = list(folder.rglob(name))
    if len(paths) != 1:
        raise RuntimeError(f"wrote {len(paths)} files named {name}")
    return json.loads(paths[0].read_bytes())


def llmperf(job: Job) -> str:
    return f"""run --url {job.url}/v1 --model {MODEL} --api chat --tokenizer {TOKENIZER}
        --prompt-tokens {PROMPT_TOKENS} --output-tokens {OUTPUT_TOKENS}
        --concurrency {job.streams} --requests {job.requests} --ramp 0 --warmup 0 --server none
        --out run.jsonl"""


def read_llmperf(folder: Path) -> Reported:
    ttft = lp.load_result(folder / "run.jsonl").summary.ttft
    return Reported(ttft.count, ttft.p50 * 1000, ttft.p99 * 1000)


def nvidia(job: Job) -> str:
    return f"""profile --url {job.url} --model {MODEL} --endpoint-type chat --streaming
        --tokenizer {TOKENIZER} --synthetic-input-tokens-mean {PROMPT_TOKENS}
        --synthetic-input-tokens-stddev 0 --output-tokens-mean {OUTPUT_TOKENS} --output-tokens-stddev 0
        --concurrency {job.streams} --request-count {job.requests}"""


def aiperf(job: Job) -> str:
    return f"{nvidia(job)} --no-gpu-telemetry --no-server-metrics"


def genai_perf(job: Job) -> str:
    # By default it asks a fixed port for GPU telemetry. Here it gets a 404 and gives up.
    return f"{nvidia(job)} --server-metrics-url {job.url}/metrics"


def read_nvidia(report: dict) -> Reported:
    ttft = report["time_to_first_token"]
    if ttft["unit"] != "ms":
        raise RuntimeError(f"reported TTFT in {ttft['unit']}")
    return Reported(round(report["request_count"]["avg"]), ttft["p50"], ttft["p99"])


def read_aiperf(folder: Path) -> Reported:
    return read_nvidia(load(folder, "profile_export_aiperf.json"))


def read_genai_perf(folder: Path) -> Reported:
    return read_nvidia(load(folder, "profile_export_genai_perf.json"))


def guidellm(job: Job) -> str:
    return f"""run
        --backend kind=openai_http,target={job.url},model={MODEL},request_format=/v1/chat/completions
        --tokenizer kind=huggingface_auto,model={TOKENIZER}
        --data kind=synthetic_text,prompt_tokens={PROMPT_TOKENS},output_tokens={OUTPUT_TOKENS}
        --profile kind=concurrent,streams={job.streams} --constraint kind=max_requests,count={job.requests}
        --output kind=json,path=benchmarks.json --disable-progress"""


def read_guidellm(folder: Path) -> Reported:
    (benchmark,) = load(folder, "benchmarks.json")["benchmarks"]
    ttft = benchmark["metrics"]["time_to_first_token_ms"]["successful"]
    return Reported(ttft["count"], ttft["percentiles"]["p50"], ttft["percentiles"]["p99"])


def inference_perf(job: Job) -> str:
    # Of its generators only this one sends chat with a set output length, and only with `multimodal`
    # present. Left empty, that adds no media, and with a prefix of 0 tokens nothing is shared.
    lengths = {"system_prompt_len": 0, "question_len": PROMPT_TOKENS, "output_len": OUTPUT_TOKENS}
    stage = {"concurrency_level": job.streams, "num_requests": job.requests}
    config = {
        "server": {"type": "vllm", "base_url": job.url, "model_name": MODEL},
        "api": {"type": "chat", "streaming": True},
        "tokenizer": {"pretrained_model_name_or_path": TOKENIZER},
        "data": {"type": "shared_prefix", "shared_prefix": lengths, "multimodal": {}},
        "load": {"type": "concurrent", "stages": [stage]},
    }
    (job.folder / "config.yml").write_text(json.dumps(config))
    return "--config_file config.yml"


def read_inference_perf(folder: Path) -> Reported:
    successes = load(folder, "summary_lifecycle_metrics.json")["successes"]
    ttft = successes["latency"]["time_to_first_token"]
    return Reported(successes["count"], ttft["median"] * 1000, ttft["p99"] * 1000)


TOOLS = {
    tool.name: tool
    for tool in (
        Tool("llmperf", llmperf, read_llmperf),
        Tool("genai-perf", genai_perf, read_genai_perf, ("genai-perf==0.0.16",)),
        Tool("inference-perf", inference_perf, read_inference_perf, ("inference-perf==0.7.0",), 12),
        Tool("aiperf", aiperf, read_aiperf, ("aiperf==0.13.0",)),
        Tool(
            "guidellm",
            guidellm,
            read_guidellm,
            # torch first: where pip is set up to find its CPU build, that saves several GB.
            ("torch==2.13.0", "guidellm[recommended]==0.8.1"),
            percentile_method="inverted_cdf",
        ),
    )
}
