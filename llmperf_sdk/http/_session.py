"""Opens and holds one run's connections: for its requests, its look-ups and its pages of metrics."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import httpx

from llmperf_sdk._core.results.server_samples import join_pages
from llmperf_sdk.http import _endpoint as endpoint
from llmperf_sdk.http._access import Access
from llmperf_sdk.http._auth import Signer
from llmperf_sdk.http._httpx_transport import Get, HttpxTransport
from llmperf_sdk.http._message import Destination
from llmperf_sdk.http._prometheus import MetricsPage, WantedSeries
from llmperf_sdk.http._signed import BlockingGet, signing, signing_from_thread
from llmperf_sdk.http._tuned_transport import TunedTransport
from llmperf_sdk.http._unlogged import unlogged

ReadMetrics = Callable[[], Mapping[str, Any]]


class Connections:
    def __init__(
        self, access: Access, stack: AsyncExitStack, note: Callable[[str], None] = lambda request: None
    ) -> None:
        """``stack`` closes them. ``note`` is told of the set-up requests that they send by themselves."""
        self._access, self._stack, self._note = access, stack, note
        self._httpx = HttpxTransport(access.tls, access.proxy_for_requests(), access.http2, access.client)
        stack.enter_context(unlogged())
        stack.push_async_callback(self._httpx.close)
        self.transport: TunedTransport | HttpxTransport = self._httpx
        self.signer: Signer | None = None
        self.get: Get = self._httpx.get
        if access.auth:
            self.signer = Signer(access.auth, access.auth_mask, access.tls, access.proxy, note)
            self.get = signing(self.signer, self.get)

    def describe(self) -> Mapping[str, object]:
        return self.transport.describe()

    async def use_tuned_transport(self) -> None:
        self.transport = tuned = TunedTransport(self._access.tls)
        self._stack.push_async_callback(tuned.close)
        await tuned.check_timestamps()

    def warm_up(self, destination: Destination) -> None:
        self._httpx.warm_up(destination)

    def open_pages(
        self, urls: Sequence[httpx.URL], headers: Mapping[str, str], wanted: WantedSeries
    ) -> ReadMetrics:
        """Return a blocking reader of these pages of metrics. ``headers`` are the server's."""
        readers = [self._open_page(url, headers, wanted) for url in urls]
        return lambda: join_pages([read() for read in readers])

    def _open_page(self, url: httpx.URL, headers: Mapping[str, str], wanted: WantedSeries) -> ReadMetrics:
        """Credentials go only to the host that they were given for."""
        same_host = endpoint.origin(url) == endpoint.origin(self._access.url)
        headers = {**(headers if same_host else {}), **endpoint.basic_auth(url)}
        address, proxy = url.copy_with(userinfo=b""), self._access.proxy_for(url)
        page = MetricsPage(address, headers, self._access.tls, proxy, wanted)
        self._stack.callback(page.close)
        get: BlockingGet = unlogged()(page.get)  # it runs in a thread
        self._note(f"GET {page}, twice a second")
        return partial(page.read, signing_from_thread(self.signer, get) if self.signer and same_host else get)
