"""Posts JSON to one server, and reports failures with credentials masked."""

import base64
import os
import ssl
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import httpx

import llmperf_sdk as lp
from llmperf_sdk.http import proxy_for, unlogged

T = TypeVar("T")
Verify = bool | str | os.PathLike[str] | ssl.SSLContext
NO_ROUTE = (404, 405, 501)
_READ_CHARS, _QUOTED_CHARS = 100_000, 300
# How a kept connection fails when the server has just closed it.
_STALE_CONNECTION_ERRORS = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)


class HTTPStatusError(lp.LLMPerfError):
    """The server answered with an error."""

    status = 0


class Client:
    """An HTTP client that keeps its connections open. Threads may share it."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        headers: Mapping[str, str],
        verify: Verify,
        proxy: str | None,
        timeout: float,
    ) -> None:
        parsed = _parse(url)
        path = parsed.path.rstrip("/").removesuffix("/tokenize").removesuffix("/v1")
        self._root = str(parsed.copy_with(userinfo=b"", query=None, fragment=None, path=path))
        self._query = f"?{parsed.query.decode()}" if parsed.query else ""
        sent = _headers(parsed, api_key, headers)
        self.mask = lp.Mask()
        self.mask.add_headers(sent)
        self.mask.add_url(str(parsed))
        self.root = self.mask.url(self._root)
        """The server's address, to show."""
        self.mask.add_url((via := proxy_for(self._root, proxy)) or "")
        tls = _tls(verify)
        try:
            transport = httpx.HTTPTransport(verify=tls, proxy=via)
        except (ValueError, httpx.InvalidURL, ImportError):
            raise lp.ConfigError("the proxy cannot be used: it is not an HTTP proxy's URL") from None
        self._http = httpx.Client(headers=sent, transport=transport, timeout=timeout)
        weakref.finalize(self, self._http.close)
        self._arguments = url, api_key, dict(headers), verify, proxy, timeout

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the arguments, so that a worker's copy opens connections of its own."""
        return type(self), self._arguments

    @unlogged()
    def post(self, route: str, body: Mapping[str, object], read: Callable[[Any], T]) -> T:
        """Post the body, and return ``read`` of the JSON answer. ``read`` may raise on another shape."""
        where, url = self.root + route, self._root + route + self._query
        try:
            try:
                response = self._http.post(url, json=body)
            except _STALE_CONNECTION_ERRORS:
                response = self._http.post(url, json=body)
        except httpx.HTTPError as error:
            cause = self.mask(f"{type(error).__name__}: {error}")
            raise lp.LLMPerfError(f"the tokenizer got no answer from {where} ({cause})") from None
        if not response.is_success:
            remedy = ". Check api_key" if response.status_code in (401, 403) else ""
            excerpt = self._quoted(response.text, body)
            failure = HTTPStatusError(f"{where} answered {response.status_code}: {excerpt}{remedy}")
            failure.status = response.status_code
            raise failure
        try:
            return read(response.json())
        except (LookupError, TypeError, ValueError):
            raise lp.LLMPerfError(
                f"the tokenizer cannot read the answer of {where}: {self._quoted(response.text, body)}"
            ) from None

    def _quoted(self, answer: str, body: Mapping[str, object]) -> str:
        prompt = [value for name, value in body.items() if name != "model"]
        return " ".join(self.mask(answer[:_READ_CHARS], prompt=prompt).split())[:_QUOTED_CHARS]


def _parse(url: str) -> httpx.URL:
    """Return the parsed URL. The error does not quote it, since it may hold a credential."""
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 65536:
            return parsed
    except (httpx.InvalidURL, ValueError):
        pass
    raise lp.ConfigError("the server tokenizer needs a URL, as in server:http://127.0.0.1:8000")


def _headers(url: httpx.URL, api_key: str | None, given: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping) or not isinstance(api_key, str | None):
        raise lp.ConfigError("headers must be a mapping of names to text, and api_key must be text")
    headers = {}
    if api_key:
        headers["authorization"] = f"Bearer {api_key.strip()}"
    elif url.userinfo:
        headers["authorization"] = (
            "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        )
    headers |= {str(name).lower(): str(value).strip() for name, value in given.items()}
    if not all(text.isascii() and text.isprintable() for header in headers.items() for text in header):
        raise lp.ConfigError("api_key and headers must be printable ASCII text on one line")
    return headers


def _tls(verify: Verify) -> bool | ssl.SSLContext:
    if isinstance(verify, bool | ssl.SSLContext):
        return verify
    try:
        if os.path.isdir(verify):
            return ssl.create_default_context(capath=os.fspath(verify))
        return ssl.create_default_context(cafile=os.fspath(verify))
    except (OSError, TypeError) as error:
        raise lp.ConfigError(f"verify: cannot load certificates from {verify}: {error}") from None
