"""How a backend reaches its server: auth, TLS, proxy and the choice of client."""

import ssl
from collections.abc import Sequence
from typing import Any, Literal

import httpx

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.mask import Mask, include_mask
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._auth import AuthMask, check_auth
from llmperf_sdk.http._tuned_transport import why_not_tuned


class Access:
    def __init__(
        self,
        urls: Sequence[httpx.URL],
        credentials: Mask,
        *,
        auth: httpx.Auth | None,
        transport: Literal["auto", "tuned", "httpx"],
        verify: endpoint.Verify,
        cert: endpoint.Cert,
        proxy: str | None,
        http2: bool,
        client: httpx.AsyncClient | None,
    ) -> None:
        """Check the options, and add their credentials to the mask. The first URL is the server's."""
        check_choice("transport", transport, ("auto", "tuned", "httpx"))
        if not isinstance(http2, bool):
            raise ConfigError(f"http2 must be True or False, not {type(http2).__name__}")
        if not isinstance(client, httpx.AsyncClient | None):
            raise ConfigError(f"client must be an httpx.AsyncClient, not {type(client).__name__}")
        if proxy is not None and client is not None:
            raise ConfigError("give the proxy to your own client, which sends the requests")
        check_auth(auth, client)
        self.url, self._credentials = urls[0], credentials
        self.auth, self.auth_mask = auth, AuthMask(auth)
        if auth is not None:
            include_mask(credentials, self.auth_mask)
        if client is not None:
            _add_clients_credentials(credentials, client)
        self.transport, self.http2, self.client = transport, http2, client
        self.proxy = proxy if proxy is None else endpoint.proxy_for(str(self.url), proxy)
        self._trust = (verify, cert) if any(url.scheme == "https" for url in urls) else None
        self.tls: ssl.SSLContext | None = self._trust and endpoint.tls_context(*self._trust)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the SSL context, which cannot be pickled. Each worker builds its own."""
        return vars(self) | {"tls": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.tls = self._trust and endpoint.tls_context(*self._trust)

    def proxy_for(self, url: httpx.URL) -> str | None:
        proxy = endpoint.proxy_for(str(url), self.proxy)
        self._credentials.add_url(proxy or "")
        return proxy

    def proxy_for_requests(self) -> str | None:
        """Return the server's proxy. The user's own client sees to its own."""
        return None if self.client else self.proxy_for(self.url)

    def uses_tuned_transport(self) -> bool:
        """Tell whether the tuned transport is wanted and can run here. If it must and cannot, raise."""
        has_proxy = bool(self.proxy_for_requests())
        obstacle = why_not_tuned(proxy=has_proxy, http2=self.http2, client=bool(self.client))
        if obstacle and self.transport == "tuned":
            raise ConfigError(f'transport="tuned" does not work with {obstacle}; use "auto" or "httpx"')
        return not obstacle and self.transport != "httpx"

    def check_reachable(self, url: httpx.URL) -> None:
        """Refuse another host that the server's connections would reach in the wrong way."""
        if url.scheme != self.url.scheme or self.proxy_for(url) != self.proxy_for(self.url):
            own, shown = (self._credentials.url(str(each)) for each in (self.url, url))
            raise ConfigError(f"a request's URL needs the scheme and the proxy of {own}, unlike {shown}")


def _add_clients_credentials(mask: Mask, client: httpx.AsyncClient) -> None:
    mask.add_headers(endpoint.credential_headers(client.headers))
    mask.add(*(cookie.value for cookie in client.cookies.jar))
    for name, value in client.params.multi_items():
        mask.add_headers({name: value})
