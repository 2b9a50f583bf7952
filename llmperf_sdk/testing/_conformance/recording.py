"""Keeps one real HTTP reply, and plays it, or a damaged copy, back to the backend."""

import copy
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import anyio.lowlevel
import httpx

from llmperf_sdk._core.request import Request
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.http_requests import leaves
from llmperf_sdk.testing._conformance.observer import Observer
from llmperf_sdk.testing._conformance.trial import Trial


class Recording:
    """Sends a request once, and keeps the bytes of its reply."""

    def __init__(self, backend: HTTPBackend, request: Request, credentials: Credentials) -> None:
        self._backend, self._request, self._credentials = backend, request, credentials
        recorder = _RecordingTransport(backend)
        (self.original,) = self._observer(recorder).run(request)
        self.headers, self.body = recorder.headers, recorder.body
        self.is_sse = backend.stream and backend.framing == "sse" and self.body.lstrip()[:1] not in b"{["
        self.events = [self.body]
        """The body, cut after each event if the framing is one of the SDK's."""
        if backend.stream and backend.framing in ("sse", "ndjson"):
            ending = rb"(?:\r\n|\n){2}" if backend.framing == "sse" else rb"\n"
            self.events = re.findall(rb".*?\S.*?%b|.+" % ending, self.body, re.DOTALL)
        self.fields = (
            [self._fields_of(event) for event in self.events] if isinstance(backend.framing, str) else []
        )
        """For each event, the values in its JSON by their paths."""

    def replay(
        self, reads: Sequence[bytes], status: int = 200, *, broken: bool = False, streams: int = 1
    ) -> list[Trial]:
        """Deliver these reads as the reply. Several streams take turns, one read at a time."""
        opened: list[_Reads] = []

        def respond(request: httpx.Request) -> httpx.Response:
            opened.append(_Reads(reads, broken=broken, takes_turns=streams > 1))
            return httpx.Response(status, headers=self.headers, stream=opened[-1])

        trials = [
            Trial(self._request, position=lambda: opened[-1].delivered if opened else 0)
            for _ in range(streams)
        ]
        return self._observer(httpx.MockTransport(respond)).run(*trials, at_once=True)

    def _fields_of(self, event: bytes) -> dict[str, object]:
        data = b"\n".join(re.findall(rb"^data:(.*)", event, re.MULTILINE)) if self.is_sse else event
        with suppress(ValueError):
            if isinstance(value := json.loads(data), dict | list):
                return dict(leaves(value, ""))
        return {}

    def _observer(self, transport: httpx.AsyncBaseTransport) -> Observer:
        rerouted = copy.copy(self._backend)
        rerouted._access = access = copy.copy(rerouted._access)
        access.client, access.transport = httpx.AsyncClient(transport=transport), "httpx"
        rerouted._metrics_urls = []
        rerouted.lookups = dict  # type: ignore[method-assign]
        if isinstance(transport, httpx.MockTransport):  # it has only the one reply to give
            rerouted.optional_lookups = dict  # type: ignore[method-assign]
        return Observer(rerouted, self._credentials)


class _RecordingTransport(httpx.AsyncBaseTransport):
    def __init__(self, backend: HTTPBackend) -> None:
        self._tls = backend._access.tls or False
        self.headers = httpx.Headers()
        self.body = b""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        async with httpx.AsyncHTTPTransport(self._tls) as transport:
            response = await transport.handle_async_request(request)
            self.headers, self.body = response.headers, await response.aread()
        self.headers.pop("content-encoding", None)
        return httpx.Response(response.status_code, headers=self.headers, stream=_Reads([self.body]))


class _Reads(httpx.AsyncByteStream):
    def __init__(self, reads: Sequence[bytes], *, broken: bool = False, takes_turns: bool = False) -> None:
        self._reads, self._broken, self._takes_turns = reads, broken, takes_turns
        self.delivered = 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for data in filter(None, self._reads):
            if self._takes_turns:
                await anyio.lowlevel.checkpoint()
            self.delivered += len(data)
            yield data
        if self._broken:
            raise httpx.ReadError("the connection was reset")
