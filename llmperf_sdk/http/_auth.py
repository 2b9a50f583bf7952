"""Signs requests with the caller's ``httpx.Auth``, and learns each credential that it makes."""

import re
import ssl
from collections.abc import Awaitable, Callable, Generator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import anyio
import anyio.to_thread
import httpx
import msgspec

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import Mask
from llmperf_sdk.http._endpoint import credential_headers, origin, proxy_for

Send: TypeAlias = Callable[[httpx.Request], Awaitable[httpx.Response | None]]
"""Sends a signed request. It returns the response, or None if there was none."""
_MAX_STEPS = 8
_TOKEN_SECONDS = 30
_RECENT_SIGNATURES = 64
_NO_SECRET = re.compile(r"date|time|^content-|-content-")


class AuthMask(Mask):
    """Hides every credential that was used twice, and the latest of those that were used once.

    A signature is new with each request, and keeping all would slow each record. A request's own are also
    taken out of its reply.
    """

    def __init__(self, auth: httpx.Auth | None) -> None:
        super().__init__()
        self.add_fields(getattr(auth, "__dict__", None))
        self._is_kept: set[str] = set()
        self._used_once: dict[str, Mask] = {}

    def learn(self, *values: str) -> None:
        for value in values:
            if value in self._is_kept:
                continue
            if self._used_once.pop(value, None):
                self._is_kept.add(value)
                self.add_headers({"authorization": value})
            else:
                self._used_once[value] = mask = Mask()
                mask.add_headers({"authorization": value})
            if len(self._used_once) > _RECENT_SIGNATURES:
                self._used_once.pop(
                    next(iter(self._used_once.copy())), None
                )  # runs in other threads may share it
            self._included = tuple(self._used_once.values())


class Signer:
    """Runs an auth's flow for each request of one session."""

    def __init__(
        self,
        auth: httpx.Auth,
        mask: AuthMask,
        tls: ssl.SSLContext | None,
        proxy: str | None,
        note: Callable[[str], None],
    ) -> None:
        """``note`` is told of each request that is sent only for the credentials' sake."""
        self._auth, self._tls, self._proxy, self._note = auth, tls, proxy, note
        self._mask = mask
        self._is_async = type(auth).async_auth_flow is not httpx.Auth.async_auth_flow
        # One at a time, as in an async client, so that many streams cause one refresh.
        self._one_thread = anyio.CapacityLimiter(1)

    async def exchange(self, request: httpx.Request, send: Send) -> httpx.Response | None:
        """Sign a request and send it. It goes again if the server refuses it and the auth has a new try."""
        unsigned, unsigned_url = dict(request.headers), request.url
        step = self._start_flow(request)
        wanted, response = await step(None), None
        for _ in range(_MAX_STEPS):
            if wanted is None:
                return response
            if (wanted.method, origin(wanted.url), wanted.url.path) != (
                request.method,
                origin(unsigned_url),
                unsigned_url.path,
            ):
                wanted = await step(await self._fetch_token(wanted))
                continue
            if response is not None:
                if not _refuses_credentials(response.status_code):
                    return response
                self._note(f"{request.method} {request.url.path}, again after HTTP {response.status_code}")
            self._mask.learn(*credentials_added(wanted, unsigned, unsigned_url))
            if (response := await send(wanted)) is None:
                return None
            response.request = wanted
            wanted = await step(response)
        return response

    def _start_flow(
        self, request: httpx.Request
    ) -> Callable[[httpx.Response | None], Awaitable[httpx.Request | None]]:
        """Return a function that gives the flow a response, and returns its next request or None."""
        if self._is_async:
            flow = self._auth.async_auth_flow(request)

            async def step(response: Any) -> httpx.Request | None:
                try:
                    return await flow.asend(response)
                except StopAsyncIteration:
                    return None

            return step
        # A blocking refresh on the event loop would delay every other stream's tokens.
        advance = partial(_advance, self._auth.sync_auth_flow(request))
        return lambda response: anyio.to_thread.run_sync(
            advance, response, abandon_on_cancel=True, limiter=self._one_thread
        )

    async def _fetch_token(self, request: httpx.Request) -> httpx.Response:
        """Send a request of the auth's own, as to a token endpoint."""

        def fetch() -> httpx.Response:
            proxy = proxy_for(str(request.url), self._proxy)
            with httpx.Client(verify=self._tls or True, proxy=proxy, trust_env=False) as client:
                request.extensions = {
                    "timeout": httpx.Timeout(_TOKEN_SECONDS).as_dict(),
                    **request.extensions,
                }
                return client.send(request)

        self._mask.add_headers(credential_headers(request.headers))
        self._note(f"{request.method} {Mask().url(str(request.url))}, for credentials")
        response = await anyio.to_thread.run_sync(fetch, abandon_on_cancel=True)
        with suppress(ValueError, RecursionError):
            self._mask.add_fields(msgspec.json.decode(response.content))
        return response


def _advance(
    flow: Generator[httpx.Request, Any, None], response: httpx.Response | None
) -> httpx.Request | None:
    try:
        return flow.send(response)
    except StopIteration:
        return None


def _refuses_credentials(status: int) -> bool:
    """Tell whether new credentials may help. Sending again after any other status would hide a failure."""
    return 400 <= status < 500 and status not in (408, 429)


def credentials_added(signed: httpx.Request, headers: Mapping[str, str], url: httpx.URL) -> list[str]:
    """Return the values that signing added to a request, apart from dates and checksums."""
    pairs = [(name, value) for name, value in signed.headers.items() if headers.get(name) != value]
    if signed.url != url:
        pairs += [pair for pair in signed.url.params.multi_items() if pair not in url.params.multi_items()]
    return [value for name, value in pairs if not _NO_SECRET.search(name.lower())]


def check_auth(auth: object, client: object) -> None:
    if not isinstance(auth, httpx.Auth | None):
        raise ConfigError(f"auth must be an httpx.Auth, such as httpx.BasicAuth, not {type(auth).__name__}")
    if auth is not None and client is not None:
        raise ConfigError("give the auth to your own client, which sends the requests")
