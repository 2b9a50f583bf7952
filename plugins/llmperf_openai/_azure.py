"""OpenAI's API as Azure hosts it."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import llmperf_sdk as lp
from llmperf_openai._backend import OpenAIBackend

_KEY, _TOKEN = "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"


class AzureBackend(OpenAIBackend):
    """Sends requests to Azure OpenAI. ``url`` is the resource's endpoint, ``model`` the deployment's name.

    Args:
        api_version: if None, OPENAI_API_VERSION. With neither, the /openai/v1 routes, which need none.
        entra_token: a Microsoft Entra token, in place of ``api_key``.
    """

    name = "azure"
    metric_names = {}  # noqa: RUF012
    models_path = None
    default_url = None
    url_variable = "AZURE_OPENAI_ENDPOINT"

    def __init__(
        self,
        *,
        api_version: str | None = None,
        entra_token: str | None = None,
        api_key: str | None = None,
        **options: Any,
    ) -> None:
        if api_key is not None and entra_token is not None:
            raise lp.ConfigError("give either api_key or entra_token")
        if options.pop("server", None) is not None:
            raise lp.ConfigError("the azure backend takes no server option")
        if not isinstance(api_version, str | None):
            raise lp.ConfigError(f"api_version must be text, not {type(api_version).__name__}")
        self._version = os.environ.get("OPENAI_API_VERSION") if api_version is None else api_version
        self._entra = entra_token is not None or (api_key is None and not os.environ.get(_KEY))
        self.key_variable = _TOKEN if self._entra else _KEY
        super().__init__(server="openai", api_key=entra_token if self._entra else api_key, **options)
        if not self.model:
            raise lp.ConfigError("the azure backend needs the deployment's name as model")
        if "?" in self.url or "/deployments/" in self.url:
            raise lp.ConfigError(
                "url must be the endpoint alone, with no query; give the version as api_version"
            )

    def describe(self) -> dict[str, object]:
        return {**super().describe(), "server": None, "api_version": self._version or None}

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        return {"api-key": api_key} if api_key and not self._entra else super().headers(api_key)

    def path(self) -> str:
        written = self.url.rstrip("/")
        if written.endswith("/openai/v1"):
            return super().path()
        root = "" if written.endswith("/openai") else "/openai"
        if not self._version:
            return f"{root}/v1{super().path()}"
        deployment = "" if self._api == "responses" else f"/deployments/{quote(str(self.model), safe='')}"
        return f"{root}{deployment}{super().path()}?api-version={quote(self._version, safe='')}"
