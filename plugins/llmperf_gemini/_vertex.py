"""Gemini as Vertex AI hosts it, with OAuth tokens that expire."""

import importlib.util
import os
import re
from collections.abc import AsyncIterator, Generator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio.to_thread
import httpx

import llmperf_sdk as lp
from llmperf_gemini._backend import GeminiBackend

_OWN_URL = re.compile(r"https://([a-z0-9-]+-)?aiplatform\.googleapis\.com(/v1\w*)?/?")
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class VertexBackend(GeminiBackend):
    """Sends requests to Gemini on Vertex AI.

    Without ``access_token``, ``credentials``, ``auth`` or ``api_key``, Google's own hosts get a token of the
    application's default credentials.

    Args:
        project: if None, GOOGLE_CLOUD_PROJECT.
        location: if None, GOOGLE_CLOUD_LOCATION, or else "global".
        credentials: google-auth's. Their token is renewed as it expires.
        access_token: an OAuth token, for a run that is shorter than its life.
    """

    name = "vertex"
    url_variable = "GOOGLE_VERTEX_BASE_URL"
    _version = "/v1beta1"

    def __init__(
        self,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        access_token: str | None = None,
        **options: Any,
    ) -> None:
        self._project = project or os.environ.get("GOOGLE_CLOUD_PROJECT")
        self._location = location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        if not self._project and not str(options.get("model")).startswith("projects/"):
            raise lp.ConfigError("the vertex backend needs a project, or GOOGLE_CLOUD_PROJECT")
        if not re.fullmatch(r"[a-z0-9-]+", str(self._location)):  # it becomes a part of the host's name
            raise lp.ConfigError(
                f'location must be a region such as "us-central1", not {self._location!r:.40}'
            )
        ways = sum(
            way is not None
            for way in (options.get("api_key"), options.get("auth"), credentials, access_token)
        )
        if ways > 1:
            raise lp.ConfigError("give only one of access_token, credentials, auth and api_key")
        prefix = "" if self._location == "global" else f"{self._location}-"
        self.default_url = f"https://{prefix}aiplatform.googleapis.com"
        url = options.get("url") or os.environ.get(self.url_variable) or self.default_url
        renews = credentials is not None or (not ways and _OWN_URL.fullmatch(str(url)))
        self._oauth, self._is_token = _OAuth(credentials) if renews else None, access_token is not None
        if self._oauth or self._is_token:
            options |= {"auth": self._oauth, "api_key": access_token}
        super().__init__(**options)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        if self._oauth:  # missing credentials are one error now, and not a failure of every request
            await anyio.to_thread.run_sync(self._oauth.headers, abandon_on_cancel=True)
        async with super().session() as session:
            yield session

    def describe(self) -> dict[str, object]:
        return {"project": self._project, "location": self._location, **super().describe()}

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        return {"authorization": f"Bearer {api_key}"} if self._is_token else super().headers(api_key)

    def _resource(self, model: str) -> str:
        if model.startswith("projects/"):
            return model
        if not model.startswith(("publishers/", "endpoints/")):
            model = f"publishers/google/models/{model.removeprefix('models/')}"
        return f"projects/{self._project}/locations/{self._location}/{model}"


class _OAuth(httpx.Auth):
    def __init__(self, credentials: Any) -> None:
        if not (importlib.util.find_spec("google") and importlib.util.find_spec("google.auth")):
            raise lp.ConfigError(
                "Google's credentials need the google extra: pip install 'llmperf-sdk[google]'"
            )
        if credentials is not None and not hasattr(credentials, "before_request"):
            raise lp.ConfigError("credentials must be google-auth's; give a bare token as access_token")
        self._source = credentials

    def headers(self) -> dict[str, str]:
        """Return the headers that authenticate, after renewing the token if it is due. It may block."""
        import google.auth
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        try:
            self._source = self._source or google.auth.default(scopes=[_SCOPE])[0]
            self._source.before_request(Request(), "POST", "", headers)
        except GoogleAuthError as error:
            raise lp.ConfigError(f"cannot get a token from Google's credentials: {error}") from None
        return headers

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers.update(self.headers())
        yield request
