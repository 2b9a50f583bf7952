"""What a tokenizer, workload or backend may offer beyond its protocol. All of it is optional.

Plain attributes, read where they exist:

- ``Backend.form`` ("text" or "chat") and ``Backend.stream``
- ``Backend.mask``, a function that hides credentials in any text before it is recorded
- ``Backend.read_metrics``, a blocking function that gives the fields of a server sample
- ``Workload.tokenizer``, ``Workload.seed`` and ``Workload.finite``
- ``Tokenizer.special_tokens``, ``Tokenizer.special_ids`` and ``Tokenizer.vocab_size``
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable

import msgspec

from llmperf_sdk._protocols import Backend
from llmperf_sdk._protocols.request import Message, Request


@runtime_checkable
class EncodesPrompts(Protocol):
    def encode_prompt(self, text: str) -> Sequence[int]:
        """What the model sees of a plain prompt: the text with its special tokens, such as BOS."""


@runtime_checkable
class EncodesChats(Protocol):
    def encode_chat(self, messages: Sequence[Message]) -> Sequence[int] | None:
        """What the model sees of a chat, up to the start of its reply. None if there is no template."""


@runtime_checkable
class Prepares(Protocol):
    def prepare(self, request: Request) -> object:
        """Encode a request ahead of time, for ``reply.prepared``, or refuse it with ``ConfigError``."""


@runtime_checkable
class OpensSessions(Protocol):
    def session(self) -> AbstractAsyncContextManager[Backend]:
        """Set up for one run, and give the backend that serves it. Two runs may each hold a session."""


@runtime_checkable
class Describes(Protocol):
    def describe(self) -> Mapping[str, object]:
        """The settings to keep in a result: JSON values, and no credential."""


def describe(part: object) -> dict[str, Any]:
    """A part's settings, as they will read back from a file."""
    told = part.describe() if isinstance(part, Describes) else {}
    settings = {"name": getattr(part, "name", type(part).__name__), **told}
    plain: dict[str, Any] = msgspec.json.decode(
        msgspec.json.encode(settings, enc_hook=lambda value: type(value).__name__)
    )
    return plain
