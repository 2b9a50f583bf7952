"""Finds the backend and the path that a URL needs."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._registry import discover as installed
from llmperf_sdk._registry import get_backend
from llmperf_sdk.http._asking import Asker
from llmperf_sdk.http._backend import HTTPBackend
from llmperf_sdk.http._endpoint import parse_url
from llmperf_sdk.http._server_info import Route

USUAL_BACKEND = "openai"
ACCESS_OPTIONS = ("api_key", "auth", "headers", "verify", "cert", "proxy", "http2", "client")


class NoRoute(ConfigError):
    """The server answers, but not as any backend knows."""


class Found(NamedTuple):
    backend: str
    urls: list[str]
    apis: list[str]


def find_route(urls: list[str], backend: str | None, options: Mapping[str, Any], asker: Asker) -> Found:
    """Ask each backend in turn whether the first URL is its service. One that is named needs no proof."""
    access = {name: options[name] for name in ACCESS_OPTIONS if name in options}
    for name in [backend] if backend else _candidates():
        asking = get_backend(name, url=urls[0], **(options if backend else access))
        route = asker.ask(asking, type(asking).find_route) if isinstance(asking, HTTPBackend) else None
        if route and route.better_backend and not backend and not options.keys() & {"api", "server"}:
            return find_route(urls, route.better_backend, options, asker)
        if route or backend:
            route = route or Route()
            return Found(name, [_with_path(url, route.path) for url in urls], list(route.apis))
    answers = "; ".join(f"{request}: {why or 'another form'}" for request, why in asker.sent.items())
    remedy = "Give an API key" if "HTTP 401" in answers or "HTTP 403" in answers else "Check the URL"
    raise NoRoute(f"no known service answers there ({answers}). {remedy}, or name the backend and the model")


def _candidates() -> Iterator[str]:
    yield USUAL_BACKEND  # before the other plugins are loaded
    for name, factory in sorted(installed().factories["backend"].items()):
        if name != USUAL_BACKEND and "find_route" in getattr(factory, "__dict__", ()):
            yield name


def _with_path(url: str, path: str) -> str:
    parsed = parse_url(url)
    return str(parsed.copy_with(path=parsed.path.rstrip("/") + path)) if path else url
