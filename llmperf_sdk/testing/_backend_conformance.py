"""Checks a backend against a live server. An HTTP backend then hears one real reply again, damaged."""

import copy
from collections.abc import AsyncIterator, Sequence

import httpx
from attrs import evolve

from llmperf_sdk._engine.run import run
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.amend import Repeated
from llmperf_sdk._plan.loads import Concurrency
from llmperf_sdk._protocols import Backend, Request
from llmperf_sdk._protocols.constraint import Constraint
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.result import Result
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing._conformance import check_description, require

_ERROR = b'{"type": "error", "error": {"type": "api_error", "message": "it broke"}}'


def _send(backend: Backend, request: Request, times: int = 1, timeout: float = 120) -> Result:
    return run(backend, Repeated(request), Concurrency(times), requests=times, timeout=timeout)


def check_backend(backend: Backend, request: Request | None = None) -> None:
    """Raise AssertionError, naming the fault, unless the backend conforms. It sends six small requests.

    The backend must reach a working server or a stand-in, which answers ``request`` with a few tokens.
    """
    require(isinstance(backend, Backend), "a backend needs async generate(request, reply)")
    request = request or Request("Count from one to twenty: one, two,", output_tokens=6)
    result = _send(backend, request, 3)
    for record in result.records:
        _check_success(record, request, streaming=getattr(backend, "stream", True))
    check_description(backend)

    stopped = _send(backend, request, timeout=1e-4).records[0]
    require(stopped.error_kind in (None, "timeout"), f"a timeout became another failure: {stopped.error}")
    _check_success(_send(backend, request).records[0], request, streaming=False)
    if isinstance(backend, HTTPBackend):
        named = copy.copy(backend)
        named.model = result.settings.backend["model"]
        _check_refusals(named, request)
        _check_damage(named, request)


def _check_success(record: RequestRecord, request: Request, *, streaming: bool) -> None:
    require(record.status == "ok", f"a plain request failed: {record.error}")
    require(record.latency is not None, "it reported no output")
    require(not streaming or record.ttft is not None, "it streams, but its reply came whole")
    if (counted := record.server_output_tokens) is not None:
        require(
            counted <= (request.output_tokens or counted), f"the limit was not sent: {counted} tokens came"
        )
        require(
            len(record.chunk_times) <= counted, "it reported more chunks than tokens: is text sent twice?"
        )
        at_limit = counted == request.output_tokens and record.finish_reason not in (None, "stop")
        require(
            not at_limit or record.finish_reason == "length", 'the limit\'s finish reason must be "length"'
        )
    cached, prompt = record.cached_tokens, record.server_prompt_tokens
    require(not cached or cached <= (prompt or cached), "cached tokens must be a part of the prompt's")


def _check_refusals(backend: HTTPBackend, request: Request) -> None:
    """What it accepts must reach the body: a setting that is dropped in silence gives wrong numbers."""
    settings = {
        "temperature": 0.5,
        "top_p": 0.5,
        "top_k": 5,
        "seed": 5,
        "stop": "###",
        "output_tokens": (request.output_tokens or 16) + 1,
        "constraint": Constraint(json_schema={"type": "object", "properties": {"a": {"type": "integer"}}}),
    }
    for name, value in settings.items():
        try:
            body = backend.prepare(evolve(request, **{name: value}))  # type: ignore[arg-type]
        except ConfigError:
            continue
        require(body != backend.prepare(request), f"{name} is neither sent nor refused")


def _check_damage(backend: HTTPBackend, request: Request) -> None:
    tape = _Tape(httpx.AsyncHTTPTransport(backend._tls or False))
    original = _send(_through(backend, tape), request).records[0]
    body = tape.body

    def replay(pieces: Sequence[bytes], status: int = 200, *, broken: bool = False) -> RequestRecord:
        response = httpx.Response(status, headers=tape.headers, stream=_Pieces(pieces, broken))
        return _send(_through(backend, httpx.MockTransport(lambda _: response)), request).records[0]

    bytewise = replay([body[at : at + 1] for at in range(len(body))])
    for name in ("status", "text", "reasoning", "output_tokens", "prompt_tokens", "finish_reason"):
        require(getattr(bytewise, name) == getattr(original, name), f"{name} depends on how bytes are cut")

    is_sse = backend.stream and backend.framing == "sse"
    ending = b"\n\n" if is_sse else b"\n"
    first_event = body.replace(b"\r\n", b"\n").partition(ending)[0] + ending if backend.stream else b""
    framed = b"data: %b\n\n" if is_sse else b"%b\n"
    damaged = {
        "a cut reply": replay([first_event or body[: len(body) // 2]], broken=backend.ends_with_body),
        "an error under HTTP 200": replay([first_event, framed % _ERROR]),
        "a malformed event": replay([first_event, framed % b"{not json", body[len(first_event) :]]),
        "an empty reply": replay([]),
        "an HTML page": replay([b"<html>Sign in</html>"]),
        "HTTP 500": replay([_ERROR], 500),
    }
    for damage, record in damaged.items():
        require(record.status == "failed", f"{damage} counted as a success")
        require(record.error_kind != "adapter", f"{damage} made the adapter raise: {record.error}")
    require(
        "it broke" in str(damaged["an error under HTTP 200"].error), "an error under HTTP 200 lost its words"
    )


def _through(backend: HTTPBackend, transport: httpx.AsyncBaseTransport) -> HTTPBackend:
    rerouted = copy.copy(backend)
    rerouted._client, rerouted._wanted_transport = httpx.AsyncClient(transport=transport), "httpx"
    rerouted._metrics_url = None
    rerouted.lookups = dict  # type: ignore[method-assign]
    return rerouted


class _Tape(httpx.AsyncBaseTransport):
    def __init__(self, inner: httpx.AsyncBaseTransport) -> None:
        self._inner = inner
        self.headers = httpx.Headers()
        self.body = b""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        async with self._inner:
            response = await self._inner.handle_async_request(request)
            self.headers, self.body = response.headers, await response.aread()
        self.headers.pop("content-encoding", None)
        return httpx.Response(response.status_code, headers=self.headers, stream=_Pieces([self.body], False))


class _Pieces(httpx.AsyncByteStream):
    def __init__(self, pieces: Sequence[bytes], broken: bool) -> None:
        self._pieces = pieces
        self._broken = broken

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in filter(None, self._pieces):
            yield piece
        if self._broken:
            raise httpx.ReadError("the connection was reset")
