"""A whole HTTP request, encoded ahead of its due time."""

from collections.abc import Callable, Mapping

import httpx

from llmperf_sdk.http._endpoint import origin


class Destination:
    """Where a request goes, and with which headers."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self.url, self.origin, self.headers = url, origin(url), headers
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in {"host": url.netloc.decode(), **headers}.items()
        )
        self.head = b"POST %b HTTP/1.1\r\n%bcontent-length: " % (url.raw_path, lines.encode())
        """The request's first bytes, up to the length of its body."""


class HTTPMessage(bytes):
    """What ``HTTPBackend.prepare`` returns: the body, with the ``url`` and ``headers`` to send it with."""

    _own: Destination | None
    _default: Callable[[], Destination]  # a backend may know its path only once a session has begun

    @property
    def _destination(self) -> Destination:
        return self._own or self._default()

    @property
    def url(self) -> str:
        """The full URL, with any credential in it."""
        return str(self._destination.url)

    @property
    def headers(self) -> Mapping[str, str]:
        """All headers, credentials included, with their names in lower case."""
        return dict(self._destination.headers)


def addressed(body: bytes, own: Destination | None, default: Callable[[], Destination]) -> HTTPMessage:
    message = HTTPMessage(body)
    message._own, message._default = own, default
    return message


def own_destination(body: bytes) -> Destination | None:
    """Return where a message goes, unless that is wherever the backend that sends it points."""
    return body._own if isinstance(body, HTTPMessage) else None


def with_body(head: httpx.Response, body: bytes) -> httpx.Response:
    """Return a whole response of a streamed one's head and its body, which is already decompressed."""
    headers = [pair for pair in head.headers.raw if pair[0].lower() != b"content-encoding"]
    return httpx.Response(head.status_code, headers=headers, content=body)
