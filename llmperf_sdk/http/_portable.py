"""The httpx transport: for proxies, HTTP/2, Trio, Windows, and a client that the caller supplies."""

import ssl
from collections.abc import Mapping
from typing import Any, cast

import anyio
import httpx
import msgspec

from llmperf_sdk._errors import ConfigError, explain
from llmperf_sdk.http._endpoint import connect_failure, parse_url, shown
from llmperf_sdk.http._exchange import LINGER, Exchange
from llmperf_sdk.http._framing import check_size

_SETUP_SECONDS = 30
_NETWORK_ERRORS = (httpx.TransportError, OSError)


class PortableTransport:
    def __init__(
        self,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None,
        proxy: str | None,
        http2: bool,
        client: httpx.AsyncClient | None,
    ) -> None:
        self._headers = headers
        self._tls = tls
        self._proxy = proxy
        self._http2 = http2
        self._supplied = client
        # A pool for each stream: a shared one takes quadratic time, which would read as the server's.
        self._idle: list[httpx.AsyncHTTPTransport] = []

    def aim(self, url: httpx.URL) -> None:
        self._url = url
        if not self._supplied:  # the first pool imports a good deal, and refuses a bad proxy
            self._idle.append(self._new_pool())

    def describe(self) -> dict[str, object]:
        proxy = (
            {"proxy": shown(parse_url(f"http://{self._proxy.partition('://')[2]}"))} if self._proxy else {}
        )
        return {"transport": "httpx", "timestamps": "process", "http2": self._http2, **proxy}

    async def close(self) -> None:
        with anyio.move_on_after(5, shield=True):
            while self._idle:
                await self._idle.pop().aclose()

    async def fetch_json(self, url: httpx.URL) -> Any:
        """A set-up request."""
        pool = self._take_pool()
        body = bytearray()
        try:
            with anyio.fail_after(_SETUP_SECONDS):
                response = await self._open(pool, "GET", url, None, {})
                try:
                    async for data in response.aiter_bytes():
                        body += data
                        check_size(len(body))
                finally:
                    await response.aclose()
            if not response.is_success:
                raise ConfigError(
                    f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
                )
            return msgspec.json.decode(body)
        except ConfigError:
            raise
        except TimeoutError:
            raise ConfigError(f"no answer came in {_SETUP_SECONDS} s") from None
        except _NETWORK_ERRORS as error:
            raise ConfigError(connect_failure(error, url)[1]) from None
        except (ValueError, httpx.DecodingError):
            raise ConfigError("the answer is not JSON") from None
        finally:
            self._idle += filter(None, [pool])

    async def send(self, body: bytes, exchange: Exchange) -> None:
        pool = self._take_pool()
        try:
            if response := await self._post(pool, body, exchange):
                try:
                    await self._read(response, exchange)
                finally:
                    with anyio.move_on_after(1, shield=True):
                        await response.aclose()
        finally:
            self._idle += filter(None, [pool])

    def _take_pool(self) -> httpx.AsyncHTTPTransport | None:
        return None if self._supplied else self._idle.pop() if self._idle else self._new_pool()

    def _new_pool(self) -> httpx.AsyncHTTPTransport:
        # Without a context httpx would load every root certificate, even for plain HTTP.
        self._tls = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
        try:
            return httpx.AsyncHTTPTransport(self._tls, http2=self._http2, limits=limits, proxy=self._proxy)
        except (ValueError, httpx.InvalidURL, ImportError) as error:
            cause = error if isinstance(error, ImportError) else "it is not a proxy's URL"
            raise ConfigError(f"the proxy in the environment cannot be used: {cause}") from None

    async def _open(
        self,
        pool: httpx.AsyncHTTPTransport | None,
        method: str,
        url: httpx.URL,
        body: bytes | None,
        extensions: dict[str, Any],
    ) -> httpx.Response:
        parts: dict[str, Any] = {"headers": self._headers, "content": body, "extensions": extensions}
        if pool:  # straight to the pool: a client would log the URL, query and all
            return await pool.handle_async_request(httpx.Request(method, url, **parts))
        assert self._supplied
        request = self._supplied.build_request(method, url, timeout=None, **parts)
        if self._supplied.params:  # httpx puts them in place of the URL's own query
            request.url = request.url.copy_merge_params(url.params)
        return await self._supplied.send(request, stream=True, follow_redirects=False)

    async def _post(
        self, pool: httpx.AsyncHTTPTransport | None, body: bytes, exchange: Exchange
    ) -> httpx.Response | None:
        transcript, now = exchange.transcript, exchange.transcript.clock.now
        connecting_since: float | None = None
        reused = False
        unused: Any = None

        async def trace(step: str, info: Mapping[str, Any]) -> None:
            nonlocal connecting_since, reused, unused
            if step.endswith(("connect_tcp.started", "connect_unix_socket.started")):
                connecting_since, transcript.sent = now(), None
            elif step.endswith("connect_tcp.complete"):
                unused = info["return_value"]
            elif step.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
                transcript.sent, reused, unused = now(), connecting_since is None, None
                if connecting_since is not None:
                    transcript.connect_time = transcript.sent - connecting_since

        while True:
            transcript.sent = now()  # stands if the caller's client does not trace
            try:
                return await self._open(pool, "POST", self._url, body, {"trace": trace})
            except _NETWORK_ERRORS as error:
                if transcript.sent is None or isinstance(error, httpx.ConnectError):
                    transcript.sent = None
                    transcript.fail(*connect_failure(error, self._url))
                elif reused and not transcript.reconnected and _found_closed(error):
                    transcript.reconnected = True
                    continue
                elif isinstance(error, httpx.RemoteProtocolError) and not _found_closed(error):
                    transcript.fail("protocol", f"the reply is not valid HTTP: {error}")
                else:
                    exchange.end(now(), f"the connection closed before any reply ({explain(error)})")
                return None
            finally:
                if unused and pool:  # httpx leaves the socket open if a handshake is cancelled
                    with anyio.move_on_after(1, shield=True):
                        await unused.aclose()

    async def _read(self, response: httpx.Response, exchange: Exchange) -> None:
        clock = exchange.transcript.clock
        exchange.head(response.status_code, dict(response.headers))
        broken = None
        with anyio.CancelScope() as lingering:
            try:
                reads = aiter(cast(httpx.AsyncByteStream, response.stream))
                while not exchange.over and (data := await anext(reads, None)) is not None:
                    now = clock.now()
                    exchange.feed(data, now, clock.blind_since(now))
                if exchange.over:
                    exchange.end(clock.now())
                    lingering.deadline = anyio.current_time() + LINGER
                    async for _ in reads:  # only a body read to its end leaves the connection reusable
                        pass
            except _NETWORK_ERRORS as error:
                broken = f"the connection broke during the reply ({explain(error)})"
        if not lingering.cancel_called:
            exchange.end(clock.now(), broken)


def _found_closed(error: Exception) -> bool:
    gone = isinstance(error, httpx.RemoteProtocolError) and "disconnected" in str(error).lower()
    return gone or isinstance(error, httpx.ReadError | httpx.WriteError)
