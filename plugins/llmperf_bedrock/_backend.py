"""The backend for ConverseStream and Converse."""

import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import quote

import anyio.to_thread

import llmperf_sdk as lp
from llmperf_bedrock import _events
from llmperf_bedrock._framing import EventStream
from llmperf_bedrock._messages import add_cache_points, translate
from llmperf_bedrock._signing import SigV4
from llmperf_sdk.http import HTTPBackend

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+"
_OWN_URL = re.compile(
    rf"https://bedrock-runtime(?:-fips)?\.({_REGION})\.(?:amazonaws\.com(?:\.cn)?|api\.aws)/?"
)
_CACHING_MODELS = re.compile(r"anthropic\.claude|amazon\.nova")
_KEY_VARIABLES = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "token": "AWS_SESSION_TOKEN",
}


class BedrockBackend(HTTPBackend):
    """Sends requests to Amazon Bedrock, which has no way to force the output length.

    Without ``api_key``, ``auth``, ``credentials`` or ``profile``, AWS's own hosts get the bearer key in the
    environment, or else a signature by the credentials that botocore finds.

    Args:
        region: if None, the URL's, or AWS_REGION, or AWS_DEFAULT_REGION.
        credentials: botocore's, or a mapping with access_key, secret_key and perhaps token.
        profile: the name of a profile in AWS's configuration.
        cache_marks: mark what requests share on purpose. By default, for Claude and Nova: others refuse it.
    """

    name = "bedrock"
    form = "chat"
    framing = EventStream
    supports = frozenset(["temperature", "top_p", "stop", "messages", "tools", "json_schema"])
    url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"

    def __init__(
        self,
        *,
        region: str | None = None,
        credentials: Any = None,
        profile: str | None = None,
        cache_marks: bool | None = None,
        **options: Any,
    ) -> None:
        url = options.get("url") or os.environ.get(self.url_variable)
        own = _OWN_URL.fullmatch(str(url))
        region = region or (
            own[1] if own else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        )
        if not isinstance(cache_marks, bool | None):
            raise lp.ConfigError(f"cache_marks must be True or False, not {cache_marks!r}")
        if not options.get("model"):
            raise lp.ConfigError("the bedrock backend needs a model: its id, or an ARN")
        ways = [options.get("api_key"), options.get("auth"), credentials, profile]
        if sum(way is not None for way in ways) > 1:
            raise lp.ConfigError("give only one of api_key, auth, credentials and profile")
        signs = credentials is not None or profile is not None
        if all(way is None for way in ways) and not os.environ.get(self.key_variable):
            signs = bool(own or not url)
            if not signs and url == os.environ.get(self.url_variable) and os.environ.get("AWS_ACCESS_KEY_ID"):
                signs, credentials = True, {key: os.environ.get(name) for key, name in _KEY_VARIABLES.items()}
        if (signs or not url) and not re.fullmatch(_REGION, str(region)):
            raise lp.ConfigError(
                f'the bedrock backend needs a region, such as "us-east-1", not {region!r:.40}'
            )
        self._region, self._cache_marks = region, cache_marks
        self._signing = SigV4(str(region), credentials, profile) if signs else None
        if own or not url:
            self.default_url = str(url or f"https://bedrock-runtime.{region}.amazonaws.com")
        if signs:
            options |= {"auth": self._signing, "api_key": ""}
        super().__init__(**options)
        self.mask.add_fields(credentials if isinstance(credentials, Mapping) else None)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        if self._signing:  # missing credentials are one error now, and not a failure of every request
            await anyio.to_thread.run_sync(self._signing.check, abandon_on_cancel=True)
        async with super().session() as session:
            yield session

    def describe(self) -> dict[str, object]:
        marks = {} if self._cache_marks is None else {"cache_marks": self._cache_marks}
        return {"region": self._region, **marks, **super().describe()}

    def path(self) -> str:
        return f"/model/{quote(str(self.model), safe='')}/{'converse-stream' if self.stream else 'converse'}"

    def body(self, request: lp.Request) -> dict[str, Any]:
        settings = {
            "maxTokens": request.output_tokens,
            "temperature": request.temperature,
            "topP": request.top_p,
            "stopSequences": request.stop or None,
        }
        body = translate(request) | {"inferenceConfig": {n: v for n, v in settings.items() if v is not None}}
        if _CACHING_MODELS.search(str(self.model)) if self._cache_marks is None else self._cache_marks:
            add_cache_points(body, request)
        if request.constraint:
            schema = {"jsonSchema": {"name": "reply", "schema": json.dumps(request.constraint.json_schema)}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": schema}}
        return body

    def refuses_for_load(self, status: int, headers: Mapping[str, str]) -> bool:
        return status == 429 and not headers.get("x-amzn-errortype", "").startswith("ModelNotReady")

    def error_message(self, error: Any) -> str:
        return super().error_message(error.get("Message", error) if isinstance(error, dict) else error)

    def read_headers(self, headers: Mapping[str, str], reply: lp.Reply) -> None:
        reply.response_id = headers.get("x-amzn-requestid")

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        return _events.read_event(data, reply)

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        _events.read_body(data, reply)
