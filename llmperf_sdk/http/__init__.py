"""For plugins that add an HTTP service: subclass ``HTTPBackend`` with the service's dialect."""

from llmperf_sdk.http._backend import HTTPBackend
from llmperf_sdk.http._endpoint import proxy_for
from llmperf_sdk.http._framing import Framing
from llmperf_sdk.http._message import HTTPMessage
from llmperf_sdk.http._reads import PlainEvents
from llmperf_sdk.http._server_info import Asking, Route, ServerInfo
from llmperf_sdk.http._unlogged import unlogged

__all__ = [
    "Asking",
    "Framing",
    "HTTPBackend",
    "HTTPMessage",
    "PlainEvents",
    "Route",
    "ServerInfo",
    "proxy_for",
    "unlogged",
]
