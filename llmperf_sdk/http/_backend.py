"""The base of HTTP backends. A subclass supplies the dialect, and does no I/O."""

import copy
import re
import secrets
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, ClassVar, Literal, Self, cast

import attrs
import httpx
import msgspec

from llmperf_sdk._core.backend_sessions import inner_session
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.mask import HIDDEN, Mask, include_mask, is_credential_name, masked_values, path_id
from llmperf_sdk._core.protocols import Form, Task
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.server_samples import join_pages
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._auth import AuthMask, Signer, check_auth
from llmperf_sdk.http._body import UNSET, encode, fields_set, merged_with
from llmperf_sdk.http._bulk import reads_in_bulk
from llmperf_sdk.http._decoder import ResponseDecoder
from llmperf_sdk.http._framing import Framing
from llmperf_sdk.http._httpx_transport import Get, HttpxTransport
from llmperf_sdk.http._lookups import Lookups, ask_for_model
from llmperf_sdk.http._message import Destination, HTTPMessage, addressed, own_destination
from llmperf_sdk.http._prometheus import POWER_SERIES, MetricsPage, WantedSeries, selectors
from llmperf_sdk.http._provider import locate
from llmperf_sdk.http._reads import PlainEvents
from llmperf_sdk.http._refusals import OVERLOAD
from llmperf_sdk.http._server_info import Asking, Route, ServerInfo
from llmperf_sdk.http._signed import BlockingGet, send_signed, signing, signing_from_thread
from llmperf_sdk.http._tuned_transport import TunedTransport, why_not_tuned
from llmperf_sdk.http._unlogged import as_ours, unlogged

_FEWEST_IN_BULK = 16  # a shorter reply is decoded sooner event by event


class HTTPBackend(ABC):
    """Sends requests to an HTTP service. A subclass sets ``name``, and writes the three abstract methods.

    Args:
        url: the service's base URL. Its path and query are kept.
        model: if None, the server is asked, and must have only one.
        api_key: if None, the provider's environment variable, for the provider's own host only.
        auth: an ``httpx.Auth`` for credentials that expire. It signs each request as it leaves.
        headers: added to every request.
        keep_headers: response headers to keep in ``record.extra``, as text under their lower-case names.
        session_header: a header that holds an id for each conversation, by which a router keeps it together.
        stream: without it there is no first token, only latency.
        temperature, top_p, top_k, seed, stop, extra_body: defaults for requests that do not set them.
        transport: "tuned", "httpx", or "auto" for the tuned one wherever it can run.
        verify: True, False, a CA file or folder, or an SSL context.
        cert: a client certificate: one PEM file that holds its key too, or (certificate, key) files.
        proxy: a proxy's URL. If None, the environment's, but never for a server on this machine.
        http2: offer HTTP/2, through httpx.
        client: an httpx client to send through. The caller closes it.
        metrics: Prometheus pages to read during runs: True for /metrics on the server's host, a URL, or a
            list of those.
        metric_series: more series to keep from those pages, such as 'up' or 'up{gpu="0"}'.
        power_series: the series that give the GPUs' watts, if not all that the usual exporters list.
        server_info: what ``discover`` learnt of the server, to keep in results.
    """

    name: ClassVar[str]
    mask: Mask
    """Knows every credential in the options, in ``headers()`` and in the URL. Add any other to it."""
    form: Form = "text"
    task: Task = "generate"
    """For "embed" and "rerank", report the result with ``reply.output``, and do not stream."""
    context_tokens: int | None = None
    """The most tokens in one request. Set it from a look-up that tells."""
    framing: ClassVar[Literal["sse", "ndjson"] | type[Framing]] = "sse"
    """How a streamed body is cut into events: "sse", "ndjson", or a class that fits ``Framing``."""
    ends_with_body: bool = False
    """For a service with no end marker: a body that is complete is a proper end."""
    supports: frozenset[str] = frozenset()
    """What a request may carry beyond a text prompt and ``output_tokens``: other fields of ``Request`` by
    name, "token_ids", and kinds of constraint. Anything else is refused before any traffic. A backend
    that keeps a request with ``is_repeat`` from the server's cache lists that too."""
    metric_names: ClassVar[Mapping[str, str]] = {}
    """The service's Prometheus series, each with the field of a server sample that it fills."""
    repeating_labels: ClassVar[tuple[str, ...]] = ()
    """Prometheus labels whose series repeat one figure or divide a total, and so must not be added up."""
    overload_statuses: ClassVar[tuple[int, ...]] = (429, 529)
    routes: ClassVar[tuple[str, ...]] = ()
    """The paths that a URL may already end in, the longest first."""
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
        auth: httpx.Auth | None = None,
        headers: Mapping[str, str] | None = None,
        keep_headers: str | Iterable[str] = (),
        session_header: str | None = None,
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
        proxy: str | None = None,
        http2: bool = False,
        client: httpx.AsyncClient | None = None,
        metrics: bool | str | Sequence[bool | str] = False,
        metric_series: str | Iterable[str] = (),
        power_series: str | Iterable[str] = POWER_SERIES,
        server_info: ServerInfo | None = None,
    ) -> None:
        check_choice("transport", transport, ("auto", "tuned", "httpx"))
        for option, value, kind, wanted in (
            ("stream", stream, bool, "True or False"),
            ("http2", http2, bool, "True or False"),
            ("metrics", metrics, bool | str | list | tuple, "True, a URL or a list of those"),
            ("server_info", server_info, ServerInfo | None, "what discover gives"),
            ("url", url, str | httpx.URL | None, "text"),
            ("model", model, str | None, "text"),
            ("api_key", api_key, str | None, "text"),
            ("client", client, httpx.AsyncClient | None, "an httpx.AsyncClient"),
        ):
            if not isinstance(value, kind):
                raise ConfigError(f"{option} must be {wanted}, not {type(value).__name__}")
        if proxy is not None and client is not None:
            raise ConfigError("give the proxy to your own client, which sends the requests")
        check_auth(auth, client)
        if not (isinstance(self.framing, type) and hasattr(self.framing, "feed")):
            check_choice("framing (or give a class with a feed method)", self.framing, ("sse", "ndjson"))
        self.keep_headers = endpoint.names_to_keep(keep_headers)
        if session_header is not None:
            (session_header,) = endpoint.clean_headers({str(session_header): "id"})
        self._session_header, self._run_id = session_header, secrets.token_hex(8)
        self._why_no_model: str | None = None
        self._auth, self._signer = auth, cast(Signer | None, None)
        self.model = model
        self.stream = stream
        self._defaults = Request(
            "", temperature=temperature, top_p=top_p, top_k=top_k, seed=seed, stop=stop, extra_body=extra_body
        )
        self._refuse_unsupported(self._defaults)
        self._default_settings = {name: getattr(self._defaults, name) for name in fields_set(self._defaults)}
        self._url, key = locate(self, url, api_key)
        self._url, self._named_route = endpoint.without_route(self._url, self.routes)
        self._for_model: dict[str, Self] = {}
        given = endpoint.clean_headers(headers or {}) | endpoint.basic_auth(self._url)
        self._headers = {
            "user-agent": "llmperf_sdk",
            "accept": "*/*",
            "accept-encoding": "identity",  # compression would make the server hold tokens back
            "content-type": "application/json",
            **endpoint.clean_headers(self.headers(key)),
            **given,
        }
        self._wanted_series = WantedSeries(
            self.metric_names,
            self.repeating_labels,
            selectors("metric_series", metric_series),
            selectors("power_series", power_series),
        )
        self._metrics_urls = self._pages_in(metrics or bool(self._wanted_series.named))
        urls = [self._url, *self._metrics_urls]
        self._server_info = server_info
        if server_info and server_info.context_tokens:
            self.context_tokens = server_info.context_tokens
        self._credentials = mask = Mask(key)
        mask.add_headers(endpoint.credential_headers(self._headers))
        mask.add_fields(extra_body)
        self._auth_mask = AuthMask(auth)
        if auth is not None:
            include_mask(mask, self._auth_mask)
        for address in urls:
            mask.add_url(str(address), model=model)
        if client is not None:
            _add_clients_credentials(mask, client)
        if not hasattr(self, "mask"):  # a subclass may have its own, which then applies on top
            self.mask = mask
        self.url = mask.url(str(self._url))
        """The base URL, without its credentials."""
        self.metrics_pages = tuple(mask.url(str(page)) for page in self._metrics_urls)
        """The same for the pages of metrics."""
        self.read_metrics: Callable[[], Mapping[str, Any]] | None = None
        self._wanted_transport, self._http2, self._client = transport, http2, client
        self._proxy = proxy if proxy is None else endpoint.proxy_for(str(self._url), proxy)
        self._body_is_checked = self._reads_in_bulk = False
        self._trust = (verify, cert) if any(url.scheme == "https" for url in urls) else None
        self._tls: ssl.SSLContext | None = self._trust and endpoint.tls_context(*self._trust)
        self._transport: TunedTransport | HttpxTransport | None = None
        self._setup_requests = server_info.setup_requests if server_info else ()
        self._destinations: dict[str, Destination] = {}
        self._copied_from: dict[str, object] = {}

    @abstractmethod
    def path(self) -> str:
        """Return what follows the base URL, such as "/completions"."""

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any] | bytes:
        """Return the JSON body, or bytes to send as they are, with a content-type from ``headers``.

        Fields that are None are left out, and ``extra_body`` is added afterwards.
        """

    @abstractmethod
    def read_event(self, data: bytes, reply: Reply) -> bool | None:
        """Report what one event holds, and return True at the end marker.

        Raise ValueError for an event that is malformed. Any other exception blames the adapter.
        """

    def plain_events(self, events: Sequence[bytes], reply: Reply) -> PlainEvents | None:
        """Return the first of these events that hold only text, which ``read_event`` is then spared.

        It is optional, for speed, and reports nothing itself. It is not used for a subclass that replaces
        ``read_event`` alone.
        """
        return None

    def request_url(self, request: Request) -> str | None:
        """Return this request's own path or full URL, or None for ``path()``. It gets the same headers."""
        return None

    def request_headers(self, request: Request) -> Mapping[str, str]:
        """Return the headers to add to this request alone."""
        return {}

    def read_body(self, data: bytes, reply: Reply) -> bool | None:
        """Report a reply that was not streamed."""
        return self.read_event(data, reply)

    def read_headers(self, headers: Mapping[str, str], reply: Reply) -> None:
        """Report what the response's headers hold. Their names are in lower case."""
        return None

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        """Return the service's own headers, authentication included."""
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    def model_names(self, listing: Any) -> list[str]:
        """Return the models in the JSON that ``models_path`` gives."""
        return [model["id"] for model in (listing["data"] if isinstance(listing, dict) else listing)]

    def error_message(self, error: Any) -> str:
        """Return the message in a JSON error."""
        while isinstance(error, dict) and (
            inner := error.get("message") or error.get("error") or error.get("detail")
        ):
            error = inner
        return error if isinstance(error, str) else msgspec.json.encode(error).decode()

    def is_overload(self, error: Any) -> bool:
        """Tell whether a JSON error turns the request away for load."""
        return bool(OVERLOAD.search(msgspec.json.encode(error).decode()))

    def refuses_for_load(self, status: int, headers: Mapping[str, str]) -> bool:
        """Tell whether a refusal's head says that it is for load. By default, ``overload_statuses`` do."""
        return status in self.overload_statuses

    def lookups(self) -> Mapping[str, Callable[[Any], None]]:
        """Return the paths that an option needs read before a run, each with a function for its JSON."""
        return {}

    def optional_lookups(self) -> Mapping[str, Callable[[Any], None]]:
        """Return paths as ``lookups`` does. If one fails or stalls, its function gets None."""
        return {}

    def find_route(self) -> Asking[Route | None]:
        """For ``discover``: return how to reach this service at the URL, or None if it is another.

        Yield each path to GET, from the URL without its /v1. The answer's JSON comes back, or None.
        """
        yield from ()
        return None

    def read_server_info(self) -> Asking[ServerInfo]:
        """For ``discover``: ask as ``find_route`` does, once the model has answered a request."""
        yield from ()
        return ServerInfo()

    def describe(self) -> dict[str, object]:
        """Return the settings to keep in a result. A subclass adds its own."""
        defaults = self._default_settings | {"extra_body": self._defaults.extra_body}
        given = {name: value for name, value in defaults.items() if value is not None}
        return {
            "url": self.url,
            **({"path_id": path_id(str(self._url))} if HIDDEN in self.url.partition("?")[0] else {}),
            "model": self.model,
            "stream": self.stream,
            **({"session_header": self._session_header} if self._session_header else {}),
            **masked_values(given, self._credentials, by_name=True),
            **(self._transport.describe() if self._transport else {}),
            **({"metric_series": list(map(str, named))} if (named := self._wanted_series.named) else {}),
            **({"server_info": self._server_info.describe()} if self._server_info else {}),
            "setup_requests": self._setup_requests,
        }

    @property
    def url_hint(self) -> str:
        """What to add to an error that a wrong path would explain."""
        lacks_version = self.models_path == "/models" and not re.search(r"/v\d", self._url.path)
        return (
            f"; the URL may need to be {self.url.partition('?')[0].rstrip('/')}/v1" if lacks_version else ""
        )

    def __repr__(self) -> str:
        return f"<{self.name} backend for {self.model!r} at {self.url}>"

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _for_model={})
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the SSL context, which cannot be pickled. Each worker builds its own."""
        return vars(self) | {"_tls": None, "_for_model": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tls = self._trust and endpoint.tls_context(*self._trust)

    def prepare(self, request: Request) -> HTTPMessage:
        """Return the whole message for a request, or refuse it with ``ConfigError``. It sends nothing."""
        if request.model in (None, self.model):
            if self._why_no_model:
                raise ConfigError(self._why_no_model)
            body, destination = self._encode_body(request), self._destination_for(request)
        else:
            twin = self._twin_for(request)
            body, destination = (
                twin._encode_body(request),
                twin._destination_for(request) or twin._default_destination(),
            )
        return addressed(body, destination, self._default_destination)

    def _twin_for(self, request: Request) -> Self:
        """Return a copy for the request's own model. So any dialect that reads ``self.model`` sends it."""
        if (model := str(request.model)) not in self._for_model:
            twin = copy.copy(self)
            twin.model = model
            has_same_path = self.model and twin.path() == self.path() and twin.request_url(request) is None
            if has_same_path and twin.body(request) == self.body(attrs.evolve(request, model=None)):
                raise ConfigError(f"the {self.name} backend, as it is set up, cannot send a request's model")
            self._for_model[model] = twin
        return self._for_model[model]

    def with_defaults(self, request: Request) -> Request:
        """Return a request with the backend's settings filled in, and its ``extra_body`` joined to them."""
        request = self._with_default_settings(request)
        if not self._defaults.extra_body:
            return request
        return attrs.evolve(
            request, extra_body=merged_with(self._defaults.extra_body, request.extra_body or {})
        )

    def _with_default_settings(self, request: Request) -> Request:
        unset = {n: value for n, value in self._default_settings.items() if getattr(request, n) == UNSET[n]}
        return attrs.evolve(request, **unset) if unset else request

    def _encode_body(self, request: Request) -> bytes:
        self._refuse_unsupported(request)
        if self._default_settings:
            request = self._with_default_settings(request)
        body = self.body(request)
        if not (self._body_is_checked or isinstance(body, bytes)):  # a dialect may authenticate in the body
            self._credentials.add_fields({name: body[name] for name in filter(is_credential_name, body)})
            self._body_is_checked = True
        return encode(body, self._defaults.extra_body, request.extra_body)

    def _destination_for(self, request: Request) -> Destination | None:
        """Return where this request alone goes, or None if it goes where the others do."""
        route, headers = self.request_url(request), self.request_headers(request)
        if route is None and not (headers or request.headers or self._session_header):
            return None
        all_headers = self._headers | endpoint.clean_headers(headers)
        if self._session_header:
            own = secrets.token_hex(8) if request.session is None else request.session
            all_headers[self._session_header] = f"{self._run_id}-{own}"
        if "host" in (own_headers := endpoint.clean_headers(request.headers or {})):
            raise ConfigError("a request cannot set the header host; give it to the backend")
        all_headers |= own_headers
        if route is None:
            url = self._default_destination().url
        elif "://" in route.partition("?")[0]:
            url = endpoint.parse_url(route)
            self._check_reachable(url)
            url, all_headers = url.copy_with(userinfo=b""), all_headers | endpoint.basic_auth(url)
        else:
            url = endpoint.join(self._url, route)
        return Destination(url, all_headers)

    def _default_destination(self) -> Destination:
        if (path := self.path()) not in self._destinations:
            self._destinations[path] = Destination(self._url_of(path), self._headers)
        return self._destinations[path]

    def _check_named_route(self) -> None:
        if self._named_route and self._named_route != endpoint.route_of(
            path := self.path().partition("?")[0], self.routes
        ):
            raise ConfigError(
                f"the URL ends in {self._named_route}, but these options send to {path}; set api to match, "
                f"or use {self.url} as the URL"
            )

    def _check_reachable(self, url: httpx.URL) -> None:
        """Refuse another host that this backend's connections would reach in the wrong way."""
        if url.scheme != self._url.scheme or self._proxy_for(url) != self._proxy_for(self._url):
            shown = self._credentials.url(str(url))
            raise ConfigError(f"a request's URL needs the scheme and the proxy of {self.url}, unlike {shown}")

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        """Yield a copy with connections of its own, so that runs can share a backend."""
        session = copy.copy(self)
        session._copied_from, session._run_id = dict(vars(self)), secrets.token_hex(8)
        session._reads_in_bulk = reads_in_bulk(self, HTTPBackend)
        proxy = None if self._client else self._proxy_for(self._url)
        obstacle = why_not_tuned(proxy=bool(proxy), http2=self._http2, client=bool(self._client))
        if obstacle and self._wanted_transport == "tuned":
            raise ConfigError(f'transport="tuned" does not work with {obstacle}; use "auto" or "httpx"')
        async with AsyncExitStack() as stack:
            fallback, get = session._open_httpx(stack)
            await session._look_up(get)
            session._check_named_route()
            if readers := [session._open_page(url, stack) for url in self._metrics_urls]:
                session.read_metrics = lambda: join_pages([read() for read in readers])
            session._transport = fallback
            if not obstacle and self._wanted_transport != "httpx":
                session._transport = tuned = TunedTransport(self._tls)
                stack.push_async_callback(tuned.close)
                await tuned.check_timestamps()
            else:
                fallback.warm_up(session._default_destination())
            yield session

    def _open_httpx(self, stack: AsyncExitStack) -> tuple[HttpxTransport, Get]:
        """Return the httpx transport, and the function for set-up requests."""
        proxy = None if self._client else self._proxy_for(self._url)
        transport = HttpxTransport(self._tls, proxy, self._http2, self._client)
        stack.enter_context(unlogged())
        stack.push_async_callback(transport.close)
        if not self._auth:
            return transport, transport.get
        self._signer = Signer(self._auth, self._auth_mask, self._tls, self._proxy, self._note)
        return transport, signing(self._signer, transport.get)

    async def generate(self, request: Request, reply: Reply) -> None:
        """Send a request, and report its reply."""
        if self._transport is None:
            return await self._generate_for_wrapper(request, reply)
        body = reply.prepared if isinstance(reply.prepared, bytes) else self.prepare(request)
        destination = own_destination(body)
        if self._signer:
            new_decoder = partial(decoder_for, self, reply)
            destination = destination or self._default_destination()
            return await send_signed(self._signer, self._transport, destination, body, new_decoder)
        decoder = decoder_for(self, reply)
        if destination:
            decoder.note_sent(destination.url, destination.headers)
        try:
            await self._transport.send(destination or self._default_destination(), body, decoder)
        except BaseException:
            decoder.settle()
            raise

    async def _generate_for_wrapper(self, request: Request, reply: Reply) -> None:
        """Send for another backend that wraps this one, through a session that the run keeps."""
        async with inner_session(self) as session:
            session._catch_up_with(self)
            with as_ours():
                await HTTPBackend.generate(session, request, reply)

    def _catch_up_with(self, original: Self) -> None:
        """Take over what was set on a backend since this session was copied from it, such as a new token."""
        copied = self._copied_from
        if changed := {n: v for n, v in vars(original).items() if n not in copied or copied[n] is not v}:
            vars(self).update(changed, _for_model={})
            copied.update(changed)

    def _note(self, setup_request: str) -> None:
        self._setup_requests += (self._credentials(setup_request),)

    def _refuse_unsupported(self, request: Request) -> None:
        used = fields_set(request)
        if request.prompt is not None and not isinstance(request.prompt, str):
            used.append("token_ids")
        if request.constraint:
            used.append(request.constraint.kind)
        if used and (refused := [name for name in used if name not in self.supports]):
            raise ConfigError(f"the {self.name} backend, as it is set up, cannot send {' or '.join(refused)}")

    async def _look_up(self, get: Get) -> None:
        def get_path(path: str) -> Awaitable[httpx.Response]:
            self._note(f"GET {path}")
            return get(self._url_of(path), self._headers)

        await Lookups(self, get_path, self._url_of, self._credentials).run(self._take_models)

    def _take_models(self, names: list[str]) -> None:
        if len(names) == 1:
            self.model = names[0]
        else:  # each request may yet name its own
            self._why_no_model = ask_for_model(names)

    def _pages_in(self, metrics: bool | str | Sequence[bool | str]) -> list[httpx.URL]:
        pages = [page for page in ([metrics] if isinstance(metrics, bool | str) else metrics) if page]
        if True in pages and not (self.metric_names or self._wanted_series.named):
            raise ConfigError(f"the {self.name} backend knows no server metrics; name some in metric_series")
        own = self._url.copy_with(raw_path=b"/metrics")
        return list(dict.fromkeys(own if page is True else endpoint.parse_url(page) for page in pages))

    def _open_page(self, url: httpx.URL, stack: AsyncExitStack) -> Callable[[], Mapping[str, Any]]:
        """Return a reader of a page of metrics. Credentials go only to the host that they were given for."""
        same_host = endpoint.origin(url) == endpoint.origin(self._url)
        headers = (self._headers if same_host else {}) | endpoint.basic_auth(url)
        address, proxy = url.copy_with(userinfo=b""), self._proxy_for(url)
        page = MetricsPage(address, headers, self._tls, proxy, self._wanted_series)
        stack.callback(page.close)
        get: BlockingGet = unlogged()(page.get)  # it runs in a thread
        self._note(f"GET {page}, twice a second")
        return partial(
            page.read, signing_from_thread(self._signer, get) if self._signer and same_host else get
        )

    def _proxy_for(self, url: httpx.URL) -> str | None:
        proxy = endpoint.proxy_for(str(url), self._proxy)
        self._credentials.add_url(proxy or "")
        return proxy

    def _url_of(self, path: str) -> httpx.URL:
        """Return the address of a route. The dialect may have put a key in it."""
        url = endpoint.join(self._url, path)
        self._credentials.add_url(str(url), model=self.model)
        return url


def decoder_for(backend: HTTPBackend, reply: Reply) -> ResponseDecoder:
    is_short = (reply.request.output_tokens or _FEWEST_IN_BULK) < _FEWEST_IN_BULK
    read_plain = backend.plain_events if backend._reads_in_bulk and not is_short else None
    return ResponseDecoder(backend, backend._credentials, reply, read_plain)


def _add_clients_credentials(mask: Mask, client: httpx.AsyncClient) -> None:
    mask.add_headers(endpoint.credential_headers(client.headers))
    mask.add(*(cookie.value for cookie in client.cookies.jar))
    for name, value in client.params.multi_items():
        mask.add_headers({name: value})
