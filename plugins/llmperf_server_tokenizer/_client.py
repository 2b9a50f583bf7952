"""Posts JSON to one server, and words its failures without any credential."""

import base64
import json
import os
import re
import ssl
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

import llmperf_sdk as lp
from llmperf_sdk.http import unlogged

T = TypeVar("T")
Verify = bool | str | os.PathLike[str] | ssl.SSLContext
NO_ROUTE = (404, 405, 501)
# How a kept connection fails when the server has just closed it.
_STALE = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)


class Refused(lp.LLMPerfError):
    """The server answered with an error."""

    status = 0


class Client:
    """Threads may share it. It keeps its connections open."""

    def __init__(
        self, url: str, api_key: str | None, headers: Mapping[str, str], verify: Verify, timeout: float
    ) -> None:
        parsed = _parse(url)
        path = parsed.path.rstrip("/").removesuffix("/tokenize").removesuffix("/v1")
        self.root = str(parsed.copy_with(userinfo=b"", query=None, fragment=None, path=path))
        self._query = f"?{parsed.query.decode()}" if parsed.query else ""
        sent = _headers(parsed, api_key, headers)
        values = [*sent.values(), parsed.password or parsed.username, *parsed.params.values()]
        secrets = {part for value in values for part in (value, *re.split("[ ;=]", value)) if len(part) > 2}
        spellings = {form for s in secrets for form in (s, quote(s, safe=""), json.dumps(s)[1:-1])}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._http = httpx.Client(headers=sent, verify=_tls(verify), timeout=timeout)
        weakref.finalize(self, self._http.close)
        self._arguments = url, api_key, dict(headers), verify, timeout

    def __reduce__(self) -> tuple[object, ...]:
        """For workers: a copy opens connections of its own."""
        return type(self), self._arguments

    @unlogged()
    def post(self, route: str, body: Mapping[str, object], read: Callable[[Any], T]) -> T:
        """``read`` takes what is wanted from the answer, and may fail on one of another shape."""
        where = self.root + route
        try:
            try:
                response = self._http.post(where + self._query, json=body)
            except _STALE:
                response = self._http.post(where + self._query, json=body)
        except httpx.HTTPError as error:
            cause = self._masked(f"{type(error).__name__}: {error}")
            raise lp.LLMPerfError(f"the tokenizer got no answer from {where} ({cause})") from None
        if not response.is_success:
            remedy = ". Check api_key" if response.status_code in (401, 403) else ""
            refusal = Refused(
                f"{where} answered {response.status_code}: {self._masked(response.text)}{remedy}"
            )
            refusal.status = response.status_code
            raise refusal
        try:
            return read(response.json())
        except (LookupError, TypeError, ValueError):
            raise lp.LLMPerfError(
                f"the tokenizer cannot read the answer of {where}: {self._masked(response.text)}"
            ) from None

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:300]


def _parse(url: str) -> httpx.URL:
    """The error does not quote the URL, which may hold a credential."""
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
