"""Several replicas as one backend. Requests go round them in turn, and a conversation stays on one."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple, Self

from llmperf_sdk._core.abilities import Prepares, describe
from llmperf_sdk._core.backend_sessions import opened
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.server_samples import join_pages

MAX_URLS = 1024
_AS_THE_FIRST = ("name", "form", "task", "stream", "model", "with_defaults", "metrics_pages")


class _Routed(NamedTuple):
    replica: int
    prepared: object


def fleet_of(make: Callable[..., Backend], options: Mapping[str, Any]) -> Backend:
    """Return a backend for each of ``options["url"]``, joined into one."""
    urls = options["url"]
    if not 0 < len(urls) <= MAX_URLS or len(set(map(str, urls))) < len(urls) or None in urls:
        raise ConfigError(f"a list as url must hold from 1 to {MAX_URLS:,} different addresses")
    # A page of metrics that is named is one page, and must not be added up for each replica.
    others, pages = dict(options), options.get("metrics")
    if pages and pages is not True:
        others["metrics"] = isinstance(pages, list | tuple) and True in pages
        if not others["metrics"]:
            others.pop("metric_series", None)
    others.pop("server_info", None)
    replicas = [make(**{**(others if number else options), "url": url}) for number, url in enumerate(urls)]
    return Fleet(replicas) if replicas[1:] else replicas[0]


class Fleet:
    def __init__(self, replicas: Sequence[Backend]) -> None:
        self._replicas, self._lone_requests = replicas, 0
        self._urls = [str(describe(each).get("url", number)) for number, each in enumerate(replicas)]
        if len(set(self._urls)) < len(replicas):  # they differ only in what is masked
            self._urls = [f"{url} #{number}" for number, url in enumerate(self._urls, 1)]
        self.mask = mask_of(*replicas)
        vars(self).update(
            {name: getattr(replicas[0], name) for name in _AS_THE_FIRST if hasattr(replicas[0], name)}
        )
        self.supports = frozenset.intersection(
            *(frozenset(getattr(each, "supports", ())) for each in replicas)
        )
        limits = (getattr(each, "context_tokens", None) for each in replicas)
        self.context_tokens = min(filter(None, limits), default=None)
        self._readers = [read for each in replicas if (read := getattr(each, "read_metrics", None))]
        self.read_metrics = self._read_metrics if self._readers else None

    def describe(self) -> dict[str, object]:
        each = list(map(describe, self._replicas))
        setup = [
            f"{request}, at {url}"
            for url, own in zip(self._urls, each, strict=True)
            for request in own.get("setup_requests", ())
        ]
        paths = (
            {"path_id": " ".join(str(own.get("path_id")) for own in each)}
            if any("path_id" in own for own in each)
            else {}
        )
        return each[0] | paths | {"url": ", ".join(self._urls), "urls": self._urls, "setup_requests": setup}

    def __repr__(self) -> str:
        return f"<backend for {', '.join(self._urls)}>"

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            sessions = [await stack.enter_async_context(opened(replica)) for replica in self._replicas]
            if len(models := {str(getattr(session, "model", None)) for session in sessions}) > 1:
                raise ConfigError(f"the URLs serve different models ({', '.join(sorted(models))}); name one")
            yield type(self)(sessions)

    def prepare(self, request: Request) -> _Routed:
        if (number := request.session) is None:
            number, self._lone_requests = self._lone_requests, self._lone_requests + 1
        replica = self._replicas[index := number % len(self._replicas)]
        return _Routed(index, replica.prepare(request) if isinstance(replica, Prepares) else None)

    async def generate(self, request: Request, reply: Reply) -> None:
        index, reply.prepared = (
            reply.prepared if isinstance(reply.prepared, _Routed) else self.prepare(request)
        )
        reply.note(url=self._urls[index])
        await self._replicas[index].generate(request, reply)

    def _read_metrics(self) -> Mapping[str, Any]:
        return join_pages([read() for read in self._readers])
