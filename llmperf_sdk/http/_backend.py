"""The base of HTTP backends. It joins a dialect to the user's options, and to a run's connections."""

import copy
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Literal, Self

import attrs
import httpx

from llmperf_sdk._core.backend_sessions import inner_session
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.mask import HIDDEN, Mask, is_credential_name, masked_values, path_id
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._access import Access
from llmperf_sdk.http._body import UNSET, encode, fields_set, merged_with
from llmperf_sdk.http._bulk import reads_in_bulk
from llmperf_sdk.http._decoder import ResponseDecoder
from llmperf_sdk.http._dialect import Dialect
from llmperf_sdk.http._httpx_transport import Get
from llmperf_sdk.http._lookups import Lookups, ask_for_model
from llmperf_sdk.http._message import Destination, HTTPMessage, addressed, own_destination
from llmperf_sdk.http._prometheus import POWER_SERIES, WantedSeries, page_urls, selectors
from llmperf_sdk.http._provider import locate
from llmperf_sdk.http._server_info import ServerInfo
from llmperf_sdk.http._session import Connections
from llmperf_sdk.http._signed import send_signed
from llmperf_sdk.http._unlogged import as_ours

_FEWEST_IN_BULK = 16  # a shorter reply is decoded sooner event by event


class HTTPBackend(Dialect):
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

    mask: Mask
    """Knows every credential in the options, in ``headers()`` and in the URL. Add any other to it."""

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
        for option, value, kind, wanted in (
            ("stream", stream, bool, "True or False"),
            ("metrics", metrics, bool | str | list | tuple, "True, a URL or a list of those"),
            ("server_info", server_info, ServerInfo | None, "what discover gives"),
            ("url", url, str | httpx.URL | None, "text"),
            ("model", model, str | None, "text"),
            ("api_key", api_key, str | None, "text"),
        ):
            if not isinstance(value, kind):
                raise ConfigError(f"{option} must be {wanted}, not {type(value).__name__}")
        if not (isinstance(self.framing, type) and hasattr(self.framing, "feed")):
            check_choice("framing (or give a class with a feed method)", self.framing, ("sse", "ndjson"))
        self.keep_headers = endpoint.names_to_keep(keep_headers)
        if session_header is not None:
            (session_header,) = endpoint.clean_headers({str(session_header): "id"})
        self._session_header, self._run_id = session_header, secrets.token_hex(8)
        self._why_no_model: str | None = None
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
        self._metrics_urls = page_urls(metrics, self._url, self._wanted_series, self.name)
        urls = [self._url, *self._metrics_urls]
        self._server_info = server_info
        if server_info and server_info.context_tokens:
            self.context_tokens = server_info.context_tokens
        self._credentials = mask = Mask(key)
        mask.add_headers(endpoint.credential_headers(self._headers))
        mask.add_fields(extra_body)
        for address in urls:
            mask.add_url(str(address), model=model)
        self._access = Access(
            urls,
            mask,
            auth=auth,
            transport=transport,
            verify=verify,
            cert=cert,
            proxy=proxy,
            http2=http2,
            client=client,
        )
        if not hasattr(self, "mask"):  # a subclass may have its own, which then applies on top
            self.mask = mask
        self.url = mask.url(str(self._url))
        """The base URL, without its credentials."""
        self.metrics_pages = tuple(mask.url(str(page)) for page in self._metrics_urls)
        """The same for the pages of metrics."""
        self.read_metrics: Callable[[], Mapping[str, Any]] | None = None
        self._body_is_checked = self._reads_in_bulk = False
        self._connections: Connections | None = None
        self._setup_requests = server_info.setup_requests if server_info else ()
        self._destinations: dict[str, Destination] = {}
        self._copied_from: dict[str, object] = {}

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
            **(self._connections.describe() if self._connections else {}),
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
        return vars(self) | {"_for_model": {}}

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
            self._access.check_reachable(url)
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

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        """Yield a copy with connections of its own, so that runs can share a backend."""
        session = copy.copy(self)
        session._copied_from, session._run_id = dict(vars(self)), secrets.token_hex(8)
        session._reads_in_bulk = reads_in_bulk(self)
        uses_tuned = self._access.uses_tuned_transport()
        async with AsyncExitStack() as stack:
            connections = Connections(self._access, stack, session._note)
            await session._look_up(connections.get)
            session._check_named_route()
            if self._metrics_urls:
                session.read_metrics = connections.open_pages(
                    self._metrics_urls, self._headers, self._wanted_series
                )
            if uses_tuned:
                await connections.use_tuned_transport()
            else:
                connections.warm_up(session._default_destination())
            session._connections = connections
            yield session

    async def generate(self, request: Request, reply: Reply) -> None:
        """Send a request, and report its reply."""
        if self._connections is None:
            return await self._generate_for_wrapper(request, reply)
        body = reply.prepared if isinstance(reply.prepared, bytes) else self.prepare(request)
        destination, transport = own_destination(body), self._connections.transport
        if signer := self._connections.signer:
            new_decoder = partial(decoder_for, self, reply)
            destination = destination or self._default_destination()
            return await send_signed(signer, transport, destination, body, new_decoder)
        decoder = decoder_for(self, reply)
        if destination:
            decoder.note_sent(destination.url, destination.headers)
        try:
            await transport.send(destination or self._default_destination(), body, decoder)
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

    def _url_of(self, path: str) -> httpx.URL:
        """Return the address of a route. The dialect may have put a key in it."""
        url = endpoint.join(self._url, path)
        self._credentials.add_url(str(url), model=self.model)
        return url


def decoder_for(backend: HTTPBackend, reply: Reply) -> ResponseDecoder:
    is_short = (reply.request.output_tokens or _FEWEST_IN_BULK) < _FEWEST_IN_BULK
    read_plain = backend.plain_events if backend._reads_in_bulk and not is_short else None
    return ResponseDecoder(backend, backend._credentials, reply, read_plain)
