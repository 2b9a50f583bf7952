"""What a tokenizer, workload or backend may offer beyond its protocol. All of it is optional.

Plain attributes, read where they exist:

- ``Backend.form`` ("text" or "chat") and ``Backend.task`` ("generate", "embed" or "rerank")
- ``Backend.stream`` and ``Backend.context_tokens``
- ``mask`` on any of the three: a ``Mask``, or a function that hides credentials in text
- ``Backend.with_defaults``, a function that gives a request with the backend's own settings filled in
- ``Backend.read_metrics``, a blocking function that gives the fields of a server sample
- ``Workload.tokenizer``, ``Workload.seed``, ``Workload.finite`` and ``Workload.source_files``
- ``Workload.generates_prompts``: another seed gives other prompts, so a study need not skip the used ones
- ``Tokenizer.server_scale``, on one that only estimates: the server's tokens for each of its own
- ``Tokenizer.special_tokens``, ``Tokenizer.special_ids`` and ``Tokenizer.vocab_size``
"""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeGuard, runtime_checkable

import msgspec

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import mask_of, masked_values
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.request import Message, Request
from llmperf_sdk._core.writing import Sources, joined_sources


@runtime_checkable
class EncodesPrompts(Protocol):
    def encode_prompt(self, text: str) -> Sequence[int]:
        """Return what the model sees of a plain prompt: the text with its special tokens, such as BOS."""


@runtime_checkable
class EncodesChats(Protocol):
    def encode_chat(self, messages: Sequence[Message], **options: Any) -> Sequence[int] | None:
        """Return what the model sees of a chat, up to the start of its reply, or None with no template.

        ``options`` are ``tools`` and the template's own, such as ``enable_thinking``, if a request has any.
        """


@runtime_checkable
class EncodesPairs(Protocol):
    def encode_pair(self, query: str, document: str) -> Sequence[int]:
        """Return what a reranker sees of a query and one document, with their special tokens."""


@runtime_checkable
class Prepares(Protocol):
    def prepare(self, request: Request) -> object:
        """Encode a request ahead of time, for ``reply.prepared``, or refuse it with ``ConfigError``."""


class OpensSessions(Protocol):
    def session(self) -> AbstractAsyncContextManager[Backend]:
        """Set up for one run, and yield the backend that serves it. Two runs may each hold a session."""


@runtime_checkable
class Describes(Protocol):
    def describe(self) -> Mapping[str, object]:
        """Return the settings to keep in a result: JSON values, and no credential."""


def opens_sessions(backend: object) -> TypeGuard[OpensSessions]:
    """Tell whether a backend has a ``session`` method. Many keep their client under that name."""
    found = inspect.getattr_static(backend, "session", None)
    return callable(found) or isinstance(found, classmethod)


def describe(part: object) -> dict[str, Any]:
    """Return a part's settings, as they will read back from a file, and without its credentials."""
    told = part.describe() if isinstance(part, Describes) else {}
    settings = {"name": getattr(part, "name", type(part).__name__), **told}
    try:
        plain = msgspec.json.decode(msgspec.json.encode(settings, enc_hook=lambda v: type(v).__name__))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the settings of {type(part).__name__} cannot be kept as JSON: {error}") from None
    return dict(masked_values(plain, mask_of(part), by_name=True))


def source_files_of(*workloads: object) -> Sources:
    """Return the files whose text these workloads copy, or None if any has text from elsewhere."""
    return joined_sources(getattr(workload, "source_files", None) for workload in workloads)
