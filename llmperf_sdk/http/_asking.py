"""Sends the look-ups that a backend asks for, with its own credentials, TLS and proxy."""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._backend import HTTPBackend
from llmperf_sdk.http._httpx_transport import json_in
from llmperf_sdk.http._prometheus import page_urls
from llmperf_sdk.http._server_info import Asking
from llmperf_sdk.http._session import Connections

T = TypeVar("T")
LOADING = (502, 503, 504)
_SECONDS = 5


class NotReady(ConfigError):
    """The server cannot be reached, or is still loading."""


class Asker:
    def __init__(self) -> None:
        self.sent: dict[str, str] = {}
        """Each request, with why it gave no answer, if it gave none."""

    def ask(self, backend: HTTPBackend, questions: Callable[[HTTPBackend], Asking[T]]) -> T:
        """Answer a backend's questions, blocking. The first must reach the server."""
        with anyio.from_thread.start_blocking_portal() as portal:  # the caller may be inside an event loop
            return portal.call(self._ask, backend, questions(backend))

    async def _ask(self, backend: HTTPBackend, questions: Asking[T]) -> T:
        root, _ = endpoint.without_route(backend._url, ["/v1"])
        answer, is_first = None, True
        async with AsyncExitStack() as stack:
            get = Connections(backend._access, stack).get
            while True:
                try:
                    url = endpoint.join(root, path := questions.send(answer))
                except StopIteration as end:
                    found: T = end.value
                    return found
                answer, response, why = None, None, f"no answer came in {_SECONDS} s"
                try:
                    with anyio.move_on_after(_SECONDS):
                        answer, why = json_in(response := await get(url, backend._headers)), ""
                except ConfigError as error:
                    why = backend.mask(str(error))
                self.sent[f"GET {path}"] = why
                if is_first and (response is None or response.status_code in LOADING):
                    raise NotReady(f"{backend.url} is not ready: {why}")
                is_first = False


def has_metrics(backend: HTTPBackend) -> bool:
    """Tell whether a backend's page of metrics can be read."""

    async def read() -> bool:
        async with AsyncExitStack() as stack:
            wanted = backend._wanted_series
            urls = page_urls(True, backend._url, wanted, backend.name)
            read_page = Connections(backend._access, stack).open_pages(urls, backend._headers, wanted)
            return len(await anyio.to_thread.run_sync(read_page)) > 1

    with suppress(LLMPerfError), anyio.from_thread.start_blocking_portal() as portal:
        return portal.call(read)
    return False
