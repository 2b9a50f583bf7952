"""The backend for any HTTP service. A subclass supplies the dialect, and does no I/O."""

import copy
import os
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar, Literal, Self

import attrs
import httpx
import msgspec

from llmperf_sdk._errors import ConfigError, check_choice
from llmperf_sdk._protocols import Form, Reply, Request
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._exchange import Exchange
from llmperf_sdk.http._portable import PortableTransport
from llmperf_sdk.http._prometheus import MetricsPage
from llmperf_sdk.http._secrets import Mask, masked, secrets_in
from llmperf_sdk.http._tuned import TunedTransport, why_not_tuned
from llmperf_sdk.http._unlogged import unlogged

_SETTINGS = ("temperature", "top_p", "top_k", "seed", "stop")
_OPTIONAL = (*_SETTINGS, "messages", "tools")
_optional_fields = attrgetter(*_OPTIONAL)
_NONE_SET = _optional_fields(Request(""))
_UNSET = (None, ())
_MAX_MODELS_SHOWN = 12
_OVERLOAD = re.compile(r'overloaded|rate[ _]limit|too many requests|"(?:code|status)":"?429\b', re.IGNORECASE)


class HTTPBackend(ABC):
    """Subclasses set ``name``, and write ``path``, ``body`` and ``read_event``. The rest is optional.

    Args:
        url: the service's base URL. Its path and query are kept.
        model: if None, the server is asked, and must have only one.
        api_key: if None, the provider's environment variable, for the provider's own host only.
        headers: added to every request.
        stream: without it there is no first token, only latency.
        temperature, top_p, top_k, seed, stop, extra_body: defaults for requests that do not set them.
        transport: "tuned", "httpx", or "auto" for the tuned one wherever it can run.
        verify: True, False, a CA file or folder, or an SSL context.
        cert: a client certificate: one PEM file that holds its key too, or (certificate, key) files.
        http2: offer HTTP/2, through httpx.
        client: an httpx client to send through. The caller closes it.
        metrics: read the server's Prometheus page during runs: True for /metrics on its host, or a URL.
    """

    name: ClassVar[str]
    form: Form = "text"
    framing: ClassVar[Literal["sse", "ndjson"]] = "sse"
    ends_with_body: bool = False
    """For a service with no end marker: a body that is complete is a proper end."""
    supports: frozenset[str] = frozenset()
    """What a request may carry beyond a text prompt and ``output_tokens``: other fields of ``Request`` by
    name, "token_ids", and kinds of constraint. Anything else is refused before any traffic."""
    metric_names: ClassVar[Mapping[str, str]] = {}
    """The service's Prometheus series, each with the field of a server sample that it fills."""
    models_path: str | None = None
    default_url: str | None = None
    url_variable: str | None = None
    key_variable: str | None = None

    def __init__(
        self,
        *,
        url: str | None = None,
        model: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = True,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        transport: Literal["auto", "tuned", "httpx"] = "auto",
        verify: endpoint.Verify = True,
        cert: endpoint.Cert = None,
        http2: bool = False,
        client: httpx.AsyncClient | None = None,
        metrics: bool | str = False,
    ) -> None:
        check_choice("transport", transport, ("auto", "tuned", "httpx"))
        for option, value, kind, wanted in (
            ("stream", stream, bool, "True or False"),
            ("http2", http2, bool, "True or False"),
            ("metrics", metrics, bool | str, "True or a URL"),
            ("url", url, str | httpx.URL | None, "text"),
            ("model", model, str | None, "text"),
            ("api_key", api_key, str | None, "text"),
            ("client", client, httpx.AsyncClient | None, "an httpx.AsyncClient"),
        ):
            if not isinstance(value, kind):
                raise ConfigError(f"{option} must be {wanted}, not {type(value).__name__}")
        self.model = model
        self.stream = stream
        self._defaults = Request(
            "", temperature=temperature, top_p=top_p, top_k=top_k, seed=seed, stop=stop, extra_body=extra_body
        )
        self._refuse_unsupported(self._defaults)
        self._default_settings = {
            name: value for name in _SETTINGS if (value := getattr(self._defaults, name)) not in _UNSET
        }
        self._url, key = self._locate(url, api_key)
        self.url = endpoint.shown(self._url)
        """The base URL, without its credentials."""
        given = endpoint.clean_headers(headers or {}) | endpoint.basic_auth(self._url)
        self._headers = {
            "user-agent": "llmperf_sdk",
            "accept": "*/*",
            "accept-encoding": "identity",  # compression would make the server hold tokens back
            "content-type": "application/json",
            **endpoint.clean_headers(self.headers(key)),
            **given,
        }
        if metrics and not self.metric_names:
            raise ConfigError(f"the {self.name} backend knows no server metrics")
        self._metrics_url = endpoint.parse_url(metrics) if metrics and isinstance(metrics, str) else None
        if metrics is True:
            self._metrics_url = self._url.copy_with(raw_path=b"/metrics")
        urls = [self._url, *filter(None, [self._metrics_url])]
        self.mask = Mask(
            [key, *secrets_in(extra_body)],
            [*given.items(), *chain.from_iterable(map(endpoint.suspects_in, urls)), *_from_client(client)],
        )
        self.read_metrics: Callable[[], Mapping[str, float]] | None = None
        self._wanted_transport, self._http2, self._client = transport, http2, client
        self._trust = (verify, cert) if any(url.scheme == "https" for url in urls) else None
        self._tls: ssl.SSLContext | None = self._trust and endpoint.tls_context(*self._trust)
        self._transport: TunedTransport | PortableTransport | None = None
        self._setup_requests: tuple[str, ...] = ()

    @abstractmethod
    def path(self) -> str:
        """What follows the base URL, such as "/completions"."""

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]:
        """The JSON body. Fields whose value is None are left out, and ``extra_body`` is added afterwards."""

    @abstractmethod
    def read_event(self, data: bytes, reply: Reply) -> bool | None:
        """Report what one event holds, and return True at the end marker.

        Raise ValueError for an event that is malformed. Any other exception blames the adapter.
        """

    def read_body(self, data: bytes, reply: Reply) -> bool | None:
        """Report a reply that was not streamed."""
        return self.read_event(data, reply)

    def read_headers(self, headers: Mapping[str, str], reply: Reply) -> None:
        """Report what the response's headers hold. Their names are in lower case."""
        return None

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        """The service's own headers, authentication included."""
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    def model_names(self, listing: Any) -> list[str]:
        """The models in the JSON that ``models_path`` gives."""
        return [model["id"] for model in (listing["data"] if isinstance(listing, dict) else listing)]

    def error_message(self, error: Any) -> str:
        """The words in a JSON error."""
        while isinstance(error, dict) and (
            inner := error.get("message") or error.get("error") or error.get("detail")
        ):
            error = inner
        return error if isinstance(error, str) else msgspec.json.encode(error).decode()

    def is_overload(self, error: Any) -> bool:
        """Whether a JSON error turns the request away for load. HTTP 429 and 529 always do."""
        return bool(_OVERLOAD.search(msgspec.json.encode(error).decode()))

    def lookups(self) -> Mapping[str, Callable[[Any], None]]:
        """Paths to GET before a run, each with the function that takes its JSON. Only if an option asks."""
        return {}

    def describe(self) -> dict[str, object]:
        """The settings to keep in a result. A subclass adds its own."""
        defaults = self._default_settings | {"extra_body": self._defaults.extra_body}
        return {
            "url": self.url,
            "model": self.model,
            "stream": self.stream,
            **{name: masked(value, self.mask) for name, value in defaults.items() if value is not None},
            **(self._transport.describe() if self._transport else {}),
            "setup_requests": self._setup_requests,
        }

    def __repr__(self) -> str:
        return f"<{self.name} backend for {self.model!r} at {self.url}>"

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """For workers. An SSL context cannot be pickled, so each builds its own."""
        return vars(self) | {"_tls": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tls = self._trust and endpoint.tls_context(*self._trust)

    def prepare(self, request: Request) -> bytes:
        self._refuse_unsupported(request)
        if self._default_settings:
            unset = {n: value for n, value in self._default_settings.items() if getattr(request, n) in _UNSET}
            request = attrs.evolve(request, **unset)
        body = self.body(request)
        for extra in filter(None, (self._defaults.extra_body, request.extra_body)):
            body = _merged(body, extra)
        body = {name: value for name, value in body.items() if value is not None}
        if body.get("n") not in (None, 1):
            raise ConfigError("n must be 1: servers differ in whether their counts cover one choice or all")
        try:
            return msgspec.json.encode(body, enc_hook=dict)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the request's body is not JSON: {error}") from None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        """A copy with connections of its own, so that runs can share a backend."""
        session = copy.copy(self)
        proxy = None if self._client else endpoint.proxy_for(self._url)
        session.mask = self.mask.extended(endpoint.suspects_in_proxy(proxy))
        portable = PortableTransport(self._headers, self._tls, proxy, self._http2, self._client)
        obstacle = why_not_tuned(proxy=bool(proxy), http2=self._http2, client=bool(self._client))
        if obstacle and self._wanted_transport == "tuned":
            raise ConfigError(f'transport="tuned" does not work with {obstacle}; use "auto" or "httpx"')
        async with AsyncExitStack() as stack:
            stack.enter_context(unlogged())
            stack.push_async_callback(portable.close)
            if self.model is None and self.models_path is not None:
                await session._look_up(
                    portable, self.models_path, session._take_only_model, "no model was named"
                )
            for path, take in session.lookups().items():
                await session._look_up(portable, path, take, "an option needs the server's word")
            if self._metrics_url:
                page = self._metrics_page(self._metrics_url)
                stack.callback(page.close)
                session.read_metrics = unlogged()(page.read)  # it runs in a thread
                session._setup_requests += (f"GET {page}, twice a second",)
            session._transport = portable
            if not obstacle and self._wanted_transport != "httpx":
                session._transport = TunedTransport(self._headers, self._tls)
                stack.push_async_callback(session._transport.close)
            session._transport.aim(endpoint.join(self._url, session.path()))
            yield session

    async def generate(self, request: Request, reply: Reply) -> None:
        if self._transport is None:  # called by another backend that wraps this one
            async with self.session() as session:
                return await session.generate(request, reply)
        body = reply.prepared if isinstance(reply.prepared, bytes) else self.prepare(request)
        exchange = Exchange(self, reply)
        try:
            await self._transport.send(body, exchange)
        except BaseException:
            exchange.settle()
            raise

    def _locate(self, url: str | None, api_key: str | None) -> tuple[httpx.URL, str | None]:
        """A key from the environment goes to its provider's address, and nowhere else."""
        homes = [endpoint.parse_url(self.default_url)] if self.default_url else []
        if configured := os.environ.get(self.url_variable or ""):
            try:
                homes.insert(0, endpoint.parse_url(configured))
            except ConfigError as error:
                if not url:
                    raise ConfigError(f"{self.url_variable}: {error}") from None
        if not url and not homes:
            raise ConfigError(f"the {self.name} backend needs a url")
        address = endpoint.parse_url(url) if url else homes[0]
        if api_key is None and endpoint.origin(address) in map(endpoint.origin, homes):
            api_key = os.environ.get(self.key_variable or "")
        if api_key and not (api_key.strip().isascii() and api_key.strip().isprintable()):
            raise ConfigError("the API key must be printable ASCII text on one line")
        return address, api_key and api_key.strip()

    def _refuse_unsupported(self, request: Request) -> None:
        used = []
        if (values := _optional_fields(request)) != _NONE_SET:
            used += [name for name, value in zip(_OPTIONAL, values, strict=True) if value not in _UNSET]
        if request.prompt is not None and not isinstance(request.prompt, str):
            used.append("token_ids")
        if request.token_detail:
            used.append("token_detail")
        if request.constraint:
            used.append(request.constraint.kind)
        if used and (refused := [name for name in used if name not in self.supports]):
            raise ConfigError(f"the {self.name} backend, as it is set up, cannot send {' or '.join(refused)}")

    async def _look_up(
        self, transport: PortableTransport, path: str, take: Callable[[Any], None], why: str
    ) -> None:
        url = endpoint.join(self._url, path)
        self._setup_requests += (f"GET {path}",)
        failed = f"{why}, and asking {endpoint.shown(url)} failed"
        remedy = "Check the URL and the API key" + ", or name the model" * (path == self.models_path)
        try:
            answer = await transport.fetch_json(url)
        except ConfigError as error:
            raise ConfigError(self.mask(f"{failed}: {error}. {remedy}")) from None
        try:
            take(answer)
        except (AttributeError, LookupError, TypeError):
            raise ConfigError(
                f"{failed}: the answer has another form than this service's. {remedy}"
            ) from None

    def _take_only_model(self, listing: Any) -> None:
        names = list(map(str, self.model_names(listing)))
        if len(names) != 1:
            shown = ", ".join([*names[:_MAX_MODELS_SHOWN], *["..."] * (len(names) > _MAX_MODELS_SHOWN)])
            raise ConfigError(f"name the model: the server has {len(names)}: {shown}".removesuffix(": "))
        self.model = names[0]

    def _metrics_page(self, url: httpx.URL) -> MetricsPage:
        """Our credentials go only to the host that they were given for."""
        same_host = endpoint.origin(url) == endpoint.origin(self._url)
        headers = (self._headers if same_host else {}) | endpoint.basic_auth(url)
        return MetricsPage(url.copy_with(userinfo=b""), headers, self._tls, self.metric_names)


def _merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge, so that one option can be added beside the dialect's own."""
    merged = dict(body)
    for name, value in extra.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = _merged(merged[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None}


def _from_client(client: httpx.AsyncClient | None) -> list[tuple[str, str]]:
    if client is None:
        return []
    ordinary = ("accept", "accept-encoding", "connection", "user-agent")
    headers = [(name, value) for name, value in client.headers.items() if name not in ordinary]
    cookies = [("cookie", cookie.value or "") for cookie in client.cookies.jar]
    return [*headers, *cookies, *client.params.multi_items()]
