"""HELM's 35-cell grid against llama.cpp, and each fit's error on sizes that it did not see.

It needs `make servers`.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import fmean

import llmperf_helm as helm
import llmperf_sdk as lp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from real import servers

GRID = "synthetic_efficiency:num_prompt_tokens=default_sweep,num_output_tokens=default_sweep"
UNSEEN = [
    f"synthetic_efficiency:num_prompt_tokens={prompt},num_output_tokens={output}"
    for prompt in (128, 384, 768, 1280)
    for output in (6, 48)
]


def main(requests: int, threads: int) -> None:
    began = time.monotonic()
    with servers.llama_cpp(slots=1, threads=threads, context_tokens=2048) as url:
        options = {"model": servers.MODEL_NAME, "api": "completions", "server": "llama.cpp", "cache": False}
        target = lp.Target(lp.get_backend("openai", url=url, **options), lp.get_tokenizer(servers.MODEL_ID))
        helm.run(UNSEEN[0], {"warm-up": target}, requests=1)
        # One sweep, so that drift falls on the seen and the unseen sizes alike.
        sweep = helm.run([GRID, *UNSEEN], {"smol": target}, requests=requests)
    print(sweep)
    if any(cell.error or cell.result.summary.failed for cell in sweep):
        sys.exit("some requests failed")
    grid = [cell for cell in sweep if cell.prompt_tokens in helm.PRESET["prompt_tokens"]]
    unseen = [cell for cell in sweep if cell.prompt_tokens not in helm.PRESET["prompt_tokens"]]
    for method in ("interpolated", "helm"):
        model = lp.fit_runtime(grid, method=method)
        errors = [
            abs(model.predict(cell.prompt_tokens, cell.output_tokens) / cell.result.summary.latency.mean - 1)
            for cell in unseen
        ]
        print(f"\n{model}\n")
        print(f"error on {len(errors)} unseen sizes: mean {fmean(errors):.1%}, worst {max(errors):.1%}")
    print(f"\n{len(grid)} cells, {requests} requests in each, {time.monotonic() - began:.0f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1, help="in each cell; HELM has 10")
    parser.add_argument("--threads", type=int, default=2)
    main(**vars(parser.parse_args()))
