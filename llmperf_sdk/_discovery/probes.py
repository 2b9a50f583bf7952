"""Sends single short requests, to learn whether a route works and how the server counts."""

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Concurrency
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.counting import PROBE_OUTPUT_TOKENS
from llmperf_sdk._result import Result
from llmperf_sdk._run.functions import run
from llmperf_sdk._workloads.amend import Repeated
from llmperf_sdk.http._asking import LOADING, NotReady

_SECONDS = 300  # the first request may load the model


class Refused(ConfigError):
    """The route does not take the request, and another may."""


class Prober:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.also_sent: list[str] = []
        self._results: dict[str, Result] = {}

    @property
    def sent(self) -> list[str]:
        generations = ["a short generation, to learn how the server answers and counts"] * len(self._results)
        lookups = [each for result in self._results.values() for each in result.settings.setup_requests]
        return [*lookups, *generations, *self.also_sent]

    def request(self, text: str) -> Request:
        task = getattr(self.backend, "task", "generate")
        if task == "rerank":
            return Request("Hello", documents=[text])
        # Only the Responses API has a minimum, and on a slow server each token takes a while.
        is_brief = "responses" not in str(getattr(self.backend, "path", str)())
        return Request(
            text, output_tokens=(2 if is_brief else PROBE_OUTPUT_TOKENS) if task == "generate" else None
        )

    def result(self, text: str) -> Result:
        """Return the run of one request. Each text is sent once."""
        if text not in self._results:
            workload = Repeated(self.request(text))
            result = run(self.backend, workload, Concurrency(1), requests=1, timeout=_SECONDS)
            if (record := result.records[0]).status != "ok" and not record.server_prompt_tokens:
                message = f"a first request to {result.settings.backend.get('url')} failed: {record.error}"
                if record.http_status in LOADING or record.error_kind == "connection":
                    raise NotReady(message)
                raise (ConfigError if record.http_status in (None, 401, 403, 429) else Refused)(message)
            self._results[text] = result
        return self._results[text]

    def count(self, text: str) -> int | None:
        """Return the server's count of a prompt, if it gives one."""
        return self.result(text).records[0].server_prompt_tokens
