"""HELM's global prefix, which goes before every prompt and is no part of the prompt's length."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from attrs import evolve

import llmperf_sdk as lp

_TEXTS = {"nlg": "[NLG] "}


class Prefixed:
    """A backend that adds the prefix, and is otherwise the one that it wraps."""

    def __init__(self, backend: Any, prefix: str) -> None:
        if prefix not in _TEXTS:
            raise lp.ConfigError(f"unknown global_prefix {prefix!r}; choose from: {', '.join(_TEXTS)}")
        self._backend, self._prefix = backend, prefix

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def describe(self) -> dict[str, object]:
        own = self._backend.describe() if hasattr(self._backend, "describe") else {}
        name = getattr(self._backend, "name", type(self._backend).__name__)
        return {"name": name, **own, "global_prefix": self._prefix}

    def prepare(self, request: lp.Request) -> object:
        return self._backend.prepare(self._prefixed(request)) if hasattr(self._backend, "prepare") else None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[lp.Backend]:
        async with AsyncExitStack() as stack:
            serving = self._backend
            if callable(getattr(type(serving), "session", None)):
                serving = await stack.enter_async_context(serving.session())
            elif isinstance(serving, AbstractAsyncContextManager):
                await stack.enter_async_context(serving)
            yield Prefixed(serving, self._prefix)

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        await self._backend.generate(self._prefixed(request), reply)

    def _prefixed(self, request: lp.Request) -> lp.Request:
        return evolve(request, prompt=f"{_TEXTS[self._prefix]}{request.prompt}")
