"""Signs requests with AWS's Signature Version 4, which botocore computes."""

import importlib.util
from collections.abc import Generator, Mapping
from typing import Any

import httpx

import llmperf_sdk as lp

_KEYS = {"access_key", "secret_key"}


class SigV4(httpx.Auth):
    """Signs with given keys, with botocore's credentials, or else with those that botocore finds."""

    def __init__(self, region: str, credentials: Any, profile: str | None) -> None:
        if importlib.util.find_spec("botocore") is None:
            raise lp.ConfigError(
                "signing for AWS needs the aws extra: pip install 'llmperf-sdk[aws]'; or give api_key"
            )
        if isinstance(credentials, Mapping):
            is_text = all(isinstance(value, str | None) for value in credentials.values())
            if not (is_text and credentials.keys() - {"token"} == _KEYS and all(map(credentials.get, _KEYS))):
                raise lp.ConfigError("credentials must have access_key and secret_key, and may have token")
            from botocore.credentials import Credentials

            credentials = Credentials(**credentials)
        elif credentials is not None and not hasattr(credentials, "get_frozen_credentials"):
            raise lp.ConfigError(
                "credentials must be botocore's, or a mapping with access_key and secret_key"
            )
        self._region, self._given, self._profile = region, credentials, profile
        self._found: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": None}  # each worker finds and refreshes its own

    def check(self) -> None:
        """Find the credentials, or raise ConfigError. It may block."""
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        try:
            self._found = self._found or self._given or Session(profile=self._profile).get_credentials()
        except BotoCoreError as error:
            raise lp.ConfigError(f"cannot get AWS credentials: {error}") from None
        if self._found is None:
            raise lp.ConfigError("no AWS credentials were found; give api_key, credentials or profile")

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        self.check()
        # Other headers may be changed on the way.
        kept = {
            n: v for n, v in request.headers.items() if n in ("host", "content-type") or n.startswith("x-amz")
        }
        signed = AWSRequest(request.method, str(request.url), kept, request.content)
        SigV4Auth(self._found.get_frozen_credentials(), "bedrock", self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        yield request
