"""Turns a URL into a target."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, check_amount
from llmperf_sdk._core.mask import mask_for_options, masking_errors
from llmperf_sdk._core.protocols import Backend, Tokenizer
from llmperf_sdk._discovery.probes import Prober, Refused
from llmperf_sdk._discovery.routes import USUAL_BACKEND, Found, NoRoute, find_route
from llmperf_sdk._discovery.tokenizers import GREETING, choose_tokenizer
from llmperf_sdk._prompts.counting import check_tokenizer
from llmperf_sdk._registry import get_backend
from llmperf_sdk._target import Target
from llmperf_sdk.http._asking import Asker, NotReady, has_metrics
from llmperf_sdk.http._backend import HTTPBackend
from llmperf_sdk.http._server_info import ServerInfo

T = TypeVar("T")
_SECONDS_BETWEEN_TRIES = 0.5


def discover(
    url: str | Sequence[str],
    *,
    backend: str | None = None,
    tokenizer: Tokenizer | None = None,
    wait: float = 0,
    **options: Any,
) -> Target:
    """Find the route, the kind of server, its model, its limits, its metrics and a tokenizer, from a URL.

    It sends a few look-ups and short generations, which results list in ``setup_requests``. The tokenizer is
    the model's, if its name leads to one that counts as the server does; or else the server's own; or else
    an estimate. Print the target to see what was chosen.

    Args:
        backend, tokenizer: these, in place of the ones that would be found.
        wait: seconds to wait for a server that is still starting.
        options: those of the backend, such as ``model`` and ``api_key``.
    """
    if tokenizer is not None:
        check_tokenizer(tokenizer)
    with masking_errors(mask_for_options({"url": url, **options})):
        survey = _Survey(url, backend, options)
        prober, info = _when_ready(wait, survey.reach)
        chosen = tokenizer or choose_tokenizer(prober, info, survey.first_url, survey.options)
        return Target(survey.backend(prober, info), chosen, context_tokens=info.context_tokens)


def discover_backend(url: str | Sequence[str], backend: str | None, wait: float, **options: Any) -> Backend:
    """Return a URL's backend. Unless it waits, it generates nothing, and takes a strange URL as it is."""
    with masking_errors(mask_for_options({"url": url, **options})):
        survey = _Survey(url, backend, options)
        if wait:
            return survey.backend(*_when_ready(wait, survey.reach))
        try:
            found = find_route(survey.urls, backend, options, Asker())
        except (NoRoute, NotReady):
            found = Found(backend or USUAL_BACKEND, survey.urls, [])
        return _backend_at(found, options)


def _when_ready(wait: float, attempt: Callable[[], T]) -> T:
    check_amount("wait", wait, zero=True)
    deadline = time.monotonic() + wait
    while True:
        try:
            return attempt()
        except NotReady as error:
            if time.monotonic() >= deadline:
                remedy = f"It had {wait:g} s" if wait else "If it is still starting, wait for it (--wait)"
                raise ConfigError(f"{error}. {remedy}") from None
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _backend_at(found: Found, options: Mapping[str, Any]) -> Backend:
    return get_backend(found.backend, url=found.urls if found.urls[1:] else found.urls[0], **options)


class _Survey:
    def __init__(self, url: str | Sequence[str], backend: str | None, options: Mapping[str, Any]) -> None:
        self.urls = list(url) if isinstance(url, list | tuple) else [str(url)]
        if not self.urls:
            raise ConfigError("url must hold an address")
        self._backend, self.options, self._asker = backend, dict(options), Asker()

    @property
    def first_url(self) -> str:
        return self._found.urls[0]

    def reach(self) -> tuple[Prober, ServerInfo]:
        """Find a route that answers a request, at every URL, and then ask the server about itself."""
        try:
            self._found = find_route(self.urls, self._backend, self.options, self._asker)
        except NoRoute:
            if "model" not in self.options:
                raise
            self._found = Found(USUAL_BACKEND, self.urls, [])  # a gateway may list no models
        for url in reversed(self._found.urls):
            prober = self._first_to_answer(url)
        if model := prober.result(GREETING).settings.backend.get("model"):
            self.options["model"] = model
        asking = get_backend(self._found.backend, url=self.first_url, **self.options)
        if not isinstance(asking, HTTPBackend):
            return prober, ServerInfo()
        return prober, self._asker.ask(asking, type(asking).read_server_info)

    def _first_to_answer(self, url: str) -> Prober:
        refusals: list[ConfigError] = []
        for api in [None] if "api" in self.options or not self._found.apis else self._found.apis:
            options = self.options | ({"api": api} if api else {})
            try:
                prober = Prober(get_backend(self._found.backend, url=url, **options))
                prober.result(GREETING)
            except ConfigError as error:
                if not (isinstance(error, Refused) or refusals or "set api to match" in str(error)):
                    raise
                refusals.append(error)
            else:
                self.options = options
                return prober
        raise next((error for error in refusals if isinstance(error, Refused)), refusals[0])

    def backend(self, prober: Prober, info: ServerInfo) -> Backend:
        """Return the backend to measure, which keeps what was learnt and reads any metrics."""
        if not isinstance(prober.backend, HTTPBackend):
            return _backend_at(self._found, self.options)
        options, sent = dict(self.options), list(self._asker.sent)
        if "metrics" not in options and (info.kind or info.context_tokens):  # a provider tells neither
            options["metrics"] = has_metrics(prober.backend)
            sent += ["GET /metrics"] * bool(prober.backend.metric_names)
        sent += prober.sent
        return _backend_at(self._found, options | {"server_info": evolve(info, setup_requests=tuple(sent))})
