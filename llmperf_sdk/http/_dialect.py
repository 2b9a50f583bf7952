"""What differs between HTTP services: how a request is worded, and how a reply is read. It does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from llmperf_sdk._core.protocols import Form, Task
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request
from llmperf_sdk.http._framing import Framing
from llmperf_sdk.http._reads import PlainEvents
from llmperf_sdk.http._refusals import OVERLOAD
from llmperf_sdk.http._server_info import Asking, Route, ServerInfo


class Dialect(ABC):
    """The part of ``HTTPBackend`` that a service's adapter overrides."""

    name: ClassVar[str]
    form: Form = "text"
    task: Task = "generate"
    """For "embed" and "rerank", report the result with ``reply.output``, and do not stream."""
    context_tokens: int | None = None
    """The most tokens in one request. Set it from a look-up that tells."""
    framing: ClassVar[Literal["sse", "ndjson"] | type[Framing]] = "sse"
    """How a streamed body is cut into events: "sse", "ndjson", or a class that fits ``Framing``."""
    ends_with_body: bool = False
    """For a service with no end marker: a body that is complete is a proper end."""
    supports: frozenset[str] = frozenset()
    """What a request may carry beyond a text prompt and ``output_tokens``: other fields of ``Request`` by
    name, "token_ids", and kinds of constraint. Anything else is refused before any traffic. A backend
    that keeps a request with ``is_repeat`` from the server's cache lists that too."""
    metric_names: ClassVar[Mapping[str, str]] = {}
    """The service's Prometheus series, each with the field of a server sample that it fills."""
    repeating_labels: ClassVar[tuple[str, ...]] = ()
    """Prometheus labels whose series repeat one figure or divide a total, and so must not be added up."""
    overload_statuses: ClassVar[tuple[int, ...]] = (429, 529)
    routes: ClassVar[tuple[str, ...]] = ()
    """The paths that a URL may already end in, the longest first."""
    models_path: str | None = None
    default_url: str | None = None
    url_variable: str | None = None
    key_variable: str | None = None

    model: str | None
    stream: bool
    keep_headers: tuple[str, ...]

    @property
    def url_hint(self) -> str:
        """What to add to an error that a wrong path would explain."""
        return ""

    @abstractmethod
    def path(self) -> str:
        """Return what follows the base URL, such as "/completions"."""

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any] | bytes:
        """Return the JSON body, or bytes to send as they are, with a content-type from ``headers``.

        Fields that are None are left out, and ``extra_body`` is added afterwards.
        """

    @abstractmethod
    def read_event(self, data: bytes, reply: Reply) -> bool | None:
        """Report what one event holds, and return True at the end marker.

        Raise ValueError for an event that is malformed. Any other exception blames the adapter.
        """

    def plain_events(self, events: Sequence[bytes], reply: Reply) -> PlainEvents | None:
        """Return the first of these events that hold only text, which ``read_event`` is then spared.

        It is optional, for speed, and reports nothing itself. It is not used for a subclass that replaces
        ``read_event`` alone.
        """
        return None

    def request_url(self, request: Request) -> str | None:
        """Return this request's own path or full URL, or None for ``path()``. It gets the same headers."""
        return None

    def request_headers(self, request: Request) -> Mapping[str, str]:
        """Return the headers to add to this request alone."""
        return {}

    def read_body(self, data: bytes, reply: Reply) -> bool | None:
        """Report a reply that was not streamed."""
        return self.read_event(data, reply)

    def read_headers(self, headers: Mapping[str, str], reply: Reply) -> None:
        """Report what the response's headers hold. Their names are in lower case."""
        return None

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        """Return the service's own headers, authentication included."""
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    def model_names(self, listing: Any) -> list[str]:
        """Return the models in the JSON that ``models_path`` gives."""
        return [model["id"] for model in (listing["data"] if isinstance(listing, dict) else listing)]

    def error_message(self, error: Any) -> str:
        """Return the message in a JSON error."""
        while isinstance(error, dict) and (
            inner := error.get("message") or error.get("error") or error.get("detail")
        ):
            error = inner
        return error if isinstance(error, str) else msgspec.json.encode(error).decode()

    def is_overload(self, error: Any) -> bool:
        """Tell whether a JSON error turns the request away for load."""
        return bool(OVERLOAD.search(msgspec.json.encode(error).decode()))

    def refuses_for_load(self, status: int, headers: Mapping[str, str]) -> bool:
        """Tell whether a refusal's head says that it is for load. By default, ``overload_statuses`` do."""
        return status in self.overload_statuses

    def lookups(self) -> Mapping[str, Callable[[Any], None]]:
        """Return the paths that an option needs read before a run, each with a function for its JSON."""
        return {}

    def optional_lookups(self) -> Mapping[str, Callable[[Any], None]]:
        """Return paths as ``lookups`` does. If one fails or stalls, its function gets None."""
        return {}

    def find_route(self) -> Asking[Route | None]:
        """For ``discover``: return how to reach this service at the URL, or None if it is another.

        Yield each path to GET, from the URL without its /v1. The answer's JSON comes back, or None.
        """
        yield from ()
        return None

    def read_server_info(self) -> Asking[ServerInfo]:
        """For ``discover``: ask as ``find_route`` does, once the model has answered a request."""
        yield from ()
        return ServerInfo()
