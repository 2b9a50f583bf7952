"""For plugins that add an HTTP service: subclass ``HTTPBackend`` with the service's dialect."""

from llmperf_sdk.http._backend import HTTPBackend
from llmperf_sdk.http._unlogged import unlogged

__all__ = ["HTTPBackend", "unlogged"]
