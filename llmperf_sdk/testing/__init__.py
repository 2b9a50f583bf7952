"""A simulated LLM server and its tokenizer, for demos and tests that need no network, key or model."""

from llmperf_sdk.testing._launcher import SimulatedServer
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer

__all__ = ["SimulatedServer", "SimulatedTokenizer"]
