"""A simulated LLM server that needs no network, key or model, and a proof of exact prompts for tokenizers."""

from llmperf_sdk.testing._cases import prompt_cases
from llmperf_sdk.testing._exactness import check_exact_prompts
from llmperf_sdk.testing._launcher import SimulatedServer
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer

__all__ = ["SimulatedServer", "SimulatedTokenizer", "check_exact_prompts", "prompt_cases"]
