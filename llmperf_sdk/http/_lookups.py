"""Reads what a backend must know of its server before a run: the model, and settings that options need."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import httpx
from attrs import frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import Mask
from llmperf_sdk.http._dialect import Dialect
from llmperf_sdk.http._httpx_transport import json_in

_MAX_MODELS_SHOWN = 12
_OPTIONAL_SECONDS = 1.5


@frozen
class Lookups:
    dialect: Dialect
    get: Callable[[str], Awaitable[httpx.Response]]
    url_of: Callable[[str], httpx.URL]
    mask: Mask

    async def run(self, take_models: Callable[[list[str]], None]) -> None:
        """Hand each answer to the dialect. The server's models are asked for only if it names none."""
        dialect, answers = self.dialect, {}

        def take_listing(listing: Any) -> None:
            if not (names := list(map(str, dialect.model_names(listing)))):
                raise ConfigError(ask_for_model(names))
            take_models(names)

        if dialect.model is None and (path := dialect.models_path) is not None:
            answers[path] = await self._require(path, take_listing, "no model was named")
        for path, take in dialect.lookups().items():
            answers[path] = await self._require(path, take, "an option needs the server's settings")
        for path, take in dialect.optional_lookups().items():
            if path not in answers:
                with anyio.move_on_after(_OPTIONAL_SECONDS), suppress(ConfigError):
                    answers[path] = json_in(await self.get(path))
            take(answers.get(path))

    async def _require(self, path: str, take: Callable[[Any], None], why: str) -> Any:
        failed = f"{why}, and asking {self.mask.url(str(self.url_of(path)))} failed"
        remedy = "Check the URL and the API key"
        if path == self.dialect.models_path:
            remedy += ", or name the model"
        try:
            answer = json_in(await self.get(path))
        except ConfigError as error:
            raise ConfigError(self.mask(f"{failed}: {error}{self.dialect.url_hint}. {remedy}")) from None
        try:
            take(answer)
        except (AttributeError, LookupError, TypeError):
            raise ConfigError(
                f"{failed}: the answer has another form than this service's. {remedy}"
            ) from None
        return answer


def ask_for_model(names: list[str]) -> str:
    """Return the error for a server that has no model, or several."""
    shown = names if len(names) <= _MAX_MODELS_SHOWN else [*names[:_MAX_MODELS_SHOWN], "..."]
    return f"name the model: the server has {len(names)}: {', '.join(shown)}".removesuffix(": ")
