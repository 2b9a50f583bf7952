"""Takes a URL and a key from the options, or else from the provider's defaults and environment variables."""

import os
from typing import ClassVar, Protocol

import httpx

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk.http._endpoint import origin, parse_url


class Provider(Protocol):
    """The part of ``HTTPBackend`` that says where its service is."""

    name: ClassVar[str]
    default_url: str | None
    url_variable: str | None
    key_variable: str | None


def locate(provider: Provider, url: str | None, api_key: str | None) -> tuple[httpx.URL, str | None]:
    """Return the URL and the key. A key from the environment goes only to its provider's address."""
    homes = [parse_url(provider.default_url)] if provider.default_url else []
    if configured := os.environ.get(provider.url_variable or ""):
        try:
            homes.insert(0, parse_url(configured))
        except ConfigError as error:
            if not url:
                raise ConfigError(f"{provider.url_variable}: {error}") from None
    if url is not None and not str(url).strip():  # such as a shell variable that was not set
        raise ConfigError("url is empty; give the server's address, or leave url out for the provider's")
    if not url and not homes:
        raise ConfigError(f"the {provider.name} backend needs a url")
    address = parse_url(url) if url else homes[0]
    if api_key is None and origin(address) in map(origin, homes):
        api_key = os.environ.get(provider.key_variable or "")
    if api_key and not (api_key.strip().isascii() and api_key.strip().isprintable()):
        raise ConfigError("the API key must be printable ASCII text on one line")
    return address, api_key and api_key.strip()
