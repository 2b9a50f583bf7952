"""Reads a few series from a server's Prometheus page."""

import re
import ssl
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

import httpx

from llmperf_sdk._errors import LLMPerfError
from llmperf_sdk.http._endpoint import connect_failure, proxy_for, shown
from llmperf_sdk.http._framing import check_size

_SECONDS = 3.0
_SHARES = ("kv_cache_usage", "cache_hit_rate")


class MetricsPage:
    def __init__(
        self, url: httpx.URL, headers: Mapping[str, str], tls: ssl.SSLContext | None, names: Mapping[str, str]
    ) -> None:
        self._url = url
        self._headers = headers
        self._names = names
        self._pool = httpx.HTTPTransport(tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), proxy=proxy_for(url))
        # The pages are long, and a full parser would hold the GIL for tens of milliseconds.
        wanted = "|".join(map(re.escape, names))
        self._series = re.compile(rf'\n({wanted})(?:\{{(?:[^"}}\n]|"(?:[^"\\\n]|\\.)*+")*+\}})?[ \t]+(\S+)')

    def __str__(self) -> str:
        return shown(self._url)

    def close(self) -> None:
        self._pool.close()

    def read(self) -> dict[str, float]:
        """Blocks. Several engines have several series: counts add up, and shares are averaged."""
        values = defaultdict(list)
        for name, text in self._series.findall(f"\n{self._fetch()}"):
            if (value := _number(text)) is not None:
                values[self._names[name]].append(value)
        if not values:
            raise LLMPerfError(f"{self} has none of the metrics that this backend knows")
        return {name: (fmean if name in _SHARES else sum)(found) for name, found in values.items()}

    def _fetch(self) -> str:
        timeout = {"timeout": httpx.Timeout(_SECONDS).as_dict()}
        body = bytearray()
        try:
            response = self._pool.handle_request(
                httpx.Request("GET", self._url, headers=self._headers, extensions=timeout)
            )
            try:
                for data in response.iter_bytes():
                    body += data
                    check_size(len(body))
            finally:
                response.close()
        except httpx.TransportError as error:
            raise LLMPerfError(connect_failure(error, self._url)[1]) from None
        if not response.is_success:
            raise LLMPerfError(f"{self} answered HTTP {response.status_code}")
        return body.decode(errors="replace")


def _number(text: str) -> float | None:
    """None for NaN, and for what is no count or share: the other series are still good."""
    try:
        return value if 0 <= (value := float(text)) < 2**64 else None
    except ValueError:
        return None
