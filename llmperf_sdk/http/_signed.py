"""Sends a backend's requests through a ``Signer``: generations, look-ups and readings of the metrics."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread
import httpx

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, explain
from llmperf_sdk.http._auth import Signer, credentials_added
from llmperf_sdk.http._decoder import ResponseDecoder
from llmperf_sdk.http._endpoint import clean_headers
from llmperf_sdk.http._httpx_transport import Get, HttpxTransport
from llmperf_sdk.http._message import Destination
from llmperf_sdk.http._tuned_transport import TunedTransport

BlockingGet = Callable[[httpx.URL, Mapping[str, str]], httpx.Response]


async def send_signed(
    signer: Signer,
    transport: TunedTransport | HttpxTransport,
    destination: Destination,
    body: bytes,
    new_decoder: Callable[[], ResponseDecoder],
) -> None:
    """Sign a request as it leaves. Its times count from the sending, and so leave out any refresh."""
    request = httpx.Request("POST", destination.url, headers=destination.headers, content=bytes(body))
    unsigned, decoder = dict(request.headers), new_decoder()

    async def send(signed: httpx.Request) -> httpx.Response | None:
        nonlocal decoder
        if decoder.over:
            decoder.take_back()
            decoder = new_decoder()
        headers = _headers_of(signed)
        decoder.note_sent(signed.url, headers, credentials_added(signed, unsigned, destination.url))
        try:
            await transport.send(Destination(signed.url, headers), signed.read(), decoder)
        finally:
            decoder.settle()
        return decoder.as_response()

    await signer.exchange(request, send)


def signing(
    signer: Signer, get: Get
) -> Callable[[httpx.URL, Mapping[str, str]], Coroutine[Any, Any, httpx.Response]]:
    async def signed_get(url: httpx.URL, headers: Mapping[str, str]) -> httpx.Response:
        request = httpx.Request("GET", url, headers=headers)
        try:
            response = await signer.exchange(request, lambda signed: get(signed.url, _headers_of(signed)))
        except LLMPerfError:
            raise
        except Exception as error:
            raise ConfigError(f"the auth raised {explain(error)}") from error
        if response is None:
            raise ConfigError("the auth did not send the request")
        return response

    return signed_get


def signing_from_thread(signer: Signer, get: BlockingGet) -> BlockingGet:
    """Return a blocking ``get`` for another thread, whose requests this thread's event loop signs."""
    loop = anyio.lowlevel.current_token()
    signed_get = signing(signer, lambda url, headers: anyio.to_thread.run_sync(get, url, headers))
    return lambda url, headers: anyio.from_thread.run(signed_get, url, headers, token=loop)


def _headers_of(request: httpx.Request) -> dict[str, str]:
    return clean_headers({n: value for n, value in request.headers.items() if n != "content-length"})
