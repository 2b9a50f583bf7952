"""Stands in for a model's tokenizer, fitted to the server's counts of a few prompts."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._core.request import Message
from llmperf_sdk._prompts.counting import message_text

APPROXIMATE = "approximate"


@frozen
class ApproximateTokenizer:
    base: Tokenizer
    added: int
    """The tokens that the server adds to every prompt."""
    server_scale: float
    """The server's tokens for each of ours. Prompts are written that much shorter."""
    name = APPROXIMATE

    def encode(self, text: str) -> Sequence[int]:
        return self.base.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self.base.decode(ids)

    def encode_prompt(self, text: str) -> Sequence[int]:
        return [*[0] * self.added, *self.encode(text)]

    def encode_chat(self, messages: Sequence[Message], **options: Any) -> Sequence[int]:
        return [*[0] * self.added, *(n for message in messages for n in self.encode(message_text(message)))]

    def describe(self) -> dict[str, object]:
        return {"base": self.base.name, "added": self.added, "server_scale": self.server_scale}
