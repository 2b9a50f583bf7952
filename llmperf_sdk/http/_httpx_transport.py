"""The httpx transport: for proxies, HTTP/2, Trio, Windows, and a client that the caller supplies."""

import ssl
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

import anyio
import httpx
import msgspec

from llmperf_sdk._core.errors import ConfigError, explain
from llmperf_sdk._core.mask import Mask
from llmperf_sdk.http._decoder import LINGER, ResponseDecoder
from llmperf_sdk.http._endpoint import Origin, connect_failure, origin, refusing_bad_proxy
from llmperf_sdk.http._framing import check_size
from llmperf_sdk.http._goaway import GoAwayFilter
from llmperf_sdk.http._message import Destination, with_body
from llmperf_sdk.http._unread import RESET_SECONDS, reset_follows

Get = Callable[[httpx.URL, Mapping[str, str]], Awaitable[httpx.Response]]
_SETUP_SECONDS = 30
_NETWORK_ERRORS = (httpx.TransportError, OSError)
_GOAWAY = "your httpx client gave up at the server's orderly HTTP/2 GOAWAY; pass http2=True and no client"


class HttpxTransport:
    def __init__(
        self,
        tls: ssl.SSLContext | None,
        proxy: str | None,
        http2: bool,
        client: httpx.AsyncClient | None,
    ) -> None:
        self._tls = tls
        self._proxy = proxy
        self._http2 = http2
        self._supplied = client
        # A pool for each stream: a shared one takes quadratic time, which would read as the server's.
        self._idle = defaultdict[Origin, list[httpx.AsyncHTTPTransport]](list)
        self._streams: dict[httpx.AsyncHTTPTransport | None, Any] = {}
        """Each pool's connection."""
        self._filters: dict[httpx.AsyncHTTPTransport | None, GoAwayFilter] = {}

    def warm_up(self, destination: Destination) -> None:
        """Make the first pool before the load starts. That imports a good deal, and refuses a bad proxy."""
        self._put_back(destination.origin, self._take_pool(destination.origin))

    def describe(self) -> dict[str, object]:
        proxy = {"proxy": Mask().url(self._proxy)} if self._proxy else {}
        return {"transport": "httpx", "timestamps": "process", "http2": self._http2, **proxy}

    async def close(self) -> None:
        with anyio.move_on_after(5, shield=True):
            for pools in self._idle.values():
                while pools:
                    await pools.pop().aclose()

    async def get(self, url: httpx.URL, headers: Mapping[str, str]) -> httpx.Response:
        """Send a set-up request, and return its whole response."""
        pool = self._take_pool(origin(url))
        body = bytearray()

        async def trace(step: str, info: Mapping[str, Any]) -> None:
            if step.endswith("connect_tcp.complete") and pool:
                self._streams[pool] = info["return_value"]

        try:
            with anyio.fail_after(_SETUP_SECONDS):
                response = await self._open(pool, "GET", url, headers, None, {"trace": trace})
                try:
                    async for data in response.aiter_bytes():
                        body += data
                        check_size(len(body))
                finally:
                    await response.aclose()
            return with_body(response, bytes(body))
        except TimeoutError:
            raise ConfigError(f"no answer came in {_SETUP_SECONDS} s") from None
        except _NETWORK_ERRORS as error:
            raise ConfigError(connect_failure(error, url)[1]) from None
        except (ValueError, httpx.DecodingError):
            raise ConfigError("the answer is not JSON") from None
        finally:
            with anyio.move_on_after(1, shield=True):
                if stream := self._streams.pop(
                    pool, None
                ):  # httpx leaves it open if a handshake is cancelled
                    await stream.aclose()
                if pool:
                    await pool.aclose()

    async def send(self, destination: Destination, body: bytes, decoder: ResponseDecoder) -> None:
        pool = self._take_pool(destination.origin)
        try:
            if response := await self._post(pool, destination, body, decoder):
                try:
                    await self._read(response, decoder)
                finally:
                    with anyio.move_on_after(1, shield=True):
                        await response.aclose()
        finally:
            if pool and pool in self._filters and self._filters[pool].is_closing:
                del self._filters[pool], self._streams[pool]
                with anyio.move_on_after(1, shield=True):
                    await pool.aclose()
            else:
                self._put_back(destination.origin, pool)

    def _take_pool(self, host: Origin) -> httpx.AsyncHTTPTransport | None:
        """Return an idle pool or a new one, or None if the caller's client sends the requests."""
        if self._supplied:
            return None
        return self._idle[host].pop() if self._idle[host] else self._new_pool()

    def _put_back(self, host: Origin, pool: httpx.AsyncHTTPTransport | None) -> None:
        if pool:
            self._idle[host].append(pool)

    def _new_pool(self) -> httpx.AsyncHTTPTransport:
        # Without a context httpx would load every root certificate, even for plain HTTP.
        self._tls = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
        with refusing_bad_proxy():
            return httpx.AsyncHTTPTransport(self._tls, http2=self._http2, limits=limits, proxy=self._proxy)

    async def _open(
        self,
        pool: httpx.AsyncHTTPTransport | None,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        body: bytes | None,
        extensions: dict[str, Any],
    ) -> httpx.Response:
        parts: dict[str, Any] = {"headers": headers, "content": body, "extensions": extensions}
        if pool:  # straight to the pool: a client would log the URL, query and all
            return await pool.handle_async_request(httpx.Request(method, url, **parts))
        assert self._supplied
        request = self._supplied.build_request(method, url, timeout=None, **parts)
        if self._supplied.params:  # httpx puts them in place of the URL's own query
            request.url = request.url.copy_merge_params(url.params)
        return await self._supplied.send(request, stream=True, follow_redirects=False)

    async def _post(
        self,
        pool: httpx.AsyncHTTPTransport | None,
        destination: Destination,
        body: bytes,
        decoder: ResponseDecoder,
    ) -> httpx.Response | None:
        log, now = decoder.log, decoder.log.clock.now
        connecting_since: float | None = None
        reused = was_reset = False
        unused: Any = None

        async def trace(step: str, info: Mapping[str, Any]) -> None:
            nonlocal connecting_since, reused, unused, was_reset
            if step.endswith(("connect_tcp.started", "connect_unix_socket.started")):
                connecting_since, log.sent = now(), None
            elif step.endswith("connect_tcp.complete"):
                unused = self._streams[pool] = info["return_value"]
            elif step.endswith("start_tls.complete") and pool and _speaks_http2(info["return_value"]):
                self._filters[pool] = GoAwayFilter(info["return_value"])
            elif (
                step.endswith("receive_response_headers.failed")
                and reused
                and _closed_in_order(info["exception"])
            ):
                was_reset = await self._reset_follows(pool, now() - (log.sent or 0))
            elif step.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
                log.sent, reused, unused = now(), connecting_since is None, None
                if "stream_id" in info and pool in self._filters:
                    self._filters[pool].stream_id = info["stream_id"]
                if connecting_since is not None:
                    log.connect_time = log.sent - connecting_since

        while True:
            log.sent = now()  # stands if the caller's client does not trace
            try:
                return await self._open(
                    pool, "POST", destination.url, destination.headers, bytes(body), {"trace": trace}
                )
            except _NETWORK_ERRORS as error:
                if log.sent is None or isinstance(error, httpx.ConnectError):
                    log.sent = None
                    log.fail(*connect_failure(error, destination.url))
                elif reused and not log.reconnected and (was_reset or _was_unread(error, now() - log.sent)):
                    log.reconnected = True
                    continue
                elif _is_orderly_goaway(error):
                    log.fail("client", _GOAWAY)
                elif isinstance(error, httpx.RemoteProtocolError) and not _found_closed(error):
                    log.fail("protocol", f"the reply is not valid HTTP: {error}")
                else:
                    decoder.end(now(), f"the connection closed before any reply ({explain(error)})")
                return None
            finally:
                if unused and pool:  # httpx leaves the socket open if a handshake is cancelled
                    with anyio.move_on_after(1, shield=True):
                        await unused.aclose()

    async def _reset_follows(self, pool: httpx.AsyncHTTPTransport | None, seconds_since_sent: float) -> bool:
        if pool and (sock := self._streams[pool].get_extra_info("socket")):
            return await reset_follows(sock)
        return seconds_since_sent < RESET_SECONDS  # the caller's client does not tell which socket it was

    async def _read(self, response: httpx.Response, decoder: ResponseDecoder) -> None:
        clock = decoder.log.clock
        if self._supplied:  # its authentication may have added to the request
            decoder.note_sent(response.request.url, response.request.headers)
        decoder.head(response.status_code, dict(response.headers))
        broken = None
        with anyio.CancelScope() as lingering:
            try:
                reads = aiter(cast(httpx.AsyncByteStream, response.stream))
                while not decoder.over and (data := await anext(reads, None)) is not None:
                    now = clock.now()
                    decoder.feed(data, now, clock.stalled_since(now))
                if decoder.over:
                    decoder.end(clock.now())
                    lingering.deadline = anyio.current_time() + LINGER
                    async for _ in reads:  # only a body read to its end leaves the connection reusable
                        pass
            except _NETWORK_ERRORS as error:
                broken = f"the connection broke during the reply ({explain(error)})"
                if _is_orderly_goaway(error):
                    decoder.log.cut("client", _GOAWAY)
        if not lingering.cancel_called:
            decoder.end(clock.now(), broken)


def json_in(response: httpx.Response) -> Any:
    """Return the answer to a set-up request, or raise ConfigError."""
    if not response.is_success:
        raise ConfigError(
            f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
        )
    try:
        return msgspec.json.decode(response.content)
    except ValueError:
        raise ConfigError("the answer is not JSON") from None


def _was_unread(error: Exception, seconds: float) -> bool:
    """Tell whether a request surely did not reach the server. A clean close may have come after it did."""
    return isinstance(error, httpx.WriteError) or (
        isinstance(error, httpx.ReadError) and seconds < RESET_SECONDS
    )


def _speaks_http2(stream: Any) -> bool:
    return bool(stream.get_extra_info("ssl_object").selected_alpn_protocol() == "h2")


def _is_orderly_goaway(error: BaseException) -> bool:
    return "ConnectionTerminated error_code:0," in str(error)


def _closed_in_order(error: BaseException) -> bool:
    return type(error).__name__ == "RemoteProtocolError" and "disconnected" in str(error).lower()


def _found_closed(error: Exception) -> bool:
    return _closed_in_order(error) or isinstance(error, httpx.ReadError | httpx.WriteError)
