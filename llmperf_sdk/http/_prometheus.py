"""Reads a few series from a Prometheus page."""

import math
import re
import ssl
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import httpx
from attrs import frozen

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.mask import Mask
from llmperf_sdk._core.results.server_samples import combine
from llmperf_sdk.http._endpoint import connect_failure, parse_url, refusing_bad_proxy
from llmperf_sdk.http._framing import check_size
from llmperf_sdk.http._message import with_body

POWER_SERIES = ("DCGM_FI_DEV_POWER_USAGE", "nvidia_smi_power_draw_watts", "gpu_power_usage")
_GPU_LABELS = ("UUID", "uuid", "gpu", "gpu_id", "Hostname", "hostname")  # the rest repeat a GPU for each pod
_SECONDS = 3.0
_MAX_NAMED_SERIES = 256
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*+)"')
_SELECTOR = re.compile(rf"([A-Za-z_:][\w:]*)(?:\{{((?:\s*{_LABEL.pattern}\s*,?)*)\s*\}})?", re.ASCII)


@frozen
class Selector:
    """A series' name, and labels that it must have."""

    name: str
    labels: frozenset[tuple[str, str]]

    def __str__(self) -> str:
        labels = ",".join(f'{name}="{value}"' for name, value in sorted(self.labels))
        return f"{self.name}{{{labels}}}" if labels else self.name

    def matches(self, name: str, labels: Iterable[tuple[str, str]]) -> bool:
        return name == self.name and self.labels <= set(labels)


def selectors(option: str, texts: str | Iterable[str]) -> tuple[Selector, ...]:
    found = []
    for text in texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]:
        if not (match := isinstance(text, str) and _SELECTOR.fullmatch(text)):
            raise ConfigError(f'{option} takes names such as up or up{{gpu="0"}}, not {text!r:.80}')
        found.append(Selector(match[1], frozenset(_LABEL.findall(match[2] or ""))))
    return tuple(found)


@frozen
class WantedSeries:
    fields: Mapping[str, str]
    """The service's own series, each with the field of a server sample that it fills."""
    repeating_labels: Collection[str]
    named: tuple[Selector, ...]
    power: tuple[Selector, ...]


def page_urls(
    metrics: bool | str | Sequence[bool | str], server: httpx.URL, wanted: WantedSeries, backend: str
) -> list[httpx.URL]:
    """Return the pages that the option ``metrics`` names. True is the server's own, as is naming series."""
    metrics = metrics or bool(wanted.named)
    pages = [page for page in ([metrics] if isinstance(metrics, bool | str) else metrics) if page]
    if True in pages and not (wanted.fields or wanted.named):
        raise ConfigError(f"the {backend} backend knows no server metrics; name some in metric_series")
    own = server.copy_with(raw_path=b"/metrics")
    return list(dict.fromkeys(own if page is True else parse_url(page) for page in pages))


class MetricsPage:
    def __init__(
        self,
        url: httpx.URL,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None,
        proxy: str | None,
        wanted: WantedSeries,
    ) -> None:
        self._url, self._headers, self._wanted = url, headers, wanted
        with refusing_bad_proxy():
            self._pool = httpx.HTTPTransport(tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), proxy=proxy)
        every = {*wanted.fields, *(selector.name for selector in (*wanted.named, *wanted.power))}
        # The pages are long, and a full parser would hold the GIL for tens of milliseconds.
        names = "|".join(map(re.escape, every))
        self._series = re.compile(
            rf'\n[ \t]*+({names})(?:[ \t]*+(\{{(?:[^"}}\n]|"(?:[^"\\\n]|\\.)*+")*+\}})[ \t]*+|[ \t]++)(\S+)'
        )
        families = "|".join({re.split("[:_]", name)[0] for name in wanted.fields})
        self._own_series = re.compile(rf"^[ \t]*+(?:{families})[:_]", re.MULTILINE)

    def __str__(self) -> str:
        return Mask().url(str(self._url))

    def close(self) -> None:
        self._pool.close()

    def read(self, get: Callable[[httpx.URL, Mapping[str, str]], httpx.Response]) -> dict[str, Any]:
        """Fetch the fields of a server sample, blocking."""
        if not (response := get(self._url, self._headers)).is_success:
            raise LLMPerfError(f"{self} answered HTTP {response.status_code}")
        page = response.content.decode(errors="replace")
        fields, series = self._parse(page)
        # A server that has had no request may not have set its gauges yet.
        if not (fields or self._wanted.named or self._own_series.search(page)) and page.strip():
            raise LLMPerfError(f"{self} has none of the metrics that this backend knows")
        if len(series) > _MAX_NAMED_SERIES:
            raise LLMPerfError(f"metric_series matches over {_MAX_NAMED_SERIES} series of {self}; add labels")
        return {**fields, "series": series}

    def _parse(self, page: str) -> tuple[dict[str, float], dict[str, float]]:
        wanted, series = self._wanted, {}
        by_field = defaultdict[str, dict[object, float]](dict)
        for name, label_text, text in self._series.findall(f"\n{page}"):
            if (value := _number(text)) is None:
                continue
            labels = _LABEL.findall(label_text)
            if any(selector.matches(name, labels) for selector in wanted.named):
                series[name + label_text] = value
            if any(selector.matches(name, labels) for selector in wanted.power):
                field, source = "power", [pair for pair in labels if pair[0] in _GPU_LABELS] or labels
            else:
                field = wanted.fields.get(name, "")
                source = [name, *(pair for pair in labels if pair[0] not in wanted.repeating_labels)]
            if field and 0 <= value < 2**64:
                by_field[field][tuple(source)] = max(value, by_field[field].get(tuple(source), 0))
        gpus = {"gpus": float(len(by_field["power"]))} if "power" in by_field else {}
        return {field: combine(field, found.values()) for field, found in by_field.items()} | gpus, series

    def get(self, url: httpx.URL, headers: Mapping[str, str]) -> httpx.Response:
        timeout = {"timeout": httpx.Timeout(_SECONDS).as_dict()}
        body = bytearray()
        try:
            response = self._pool.handle_request(
                httpx.Request("GET", url, headers=headers, extensions=timeout)
            )
            try:
                for data in response.iter_bytes():
                    body += data
                    check_size(len(body))
            finally:
                response.close()
        except httpx.TransportError as error:
            raise LLMPerfError(connect_failure(error, self._url)[1]) from None
        return with_body(response, bytes(body))


def _number(text: str) -> float | None:
    """Return a value, or None for NaN and the like, which leaves the other series usable."""
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
