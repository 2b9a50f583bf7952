"""What a run takes out of its errors: every part's credentials, and the prompt that a server echoed."""

from llmperf_sdk._core.mask import Mask, include
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.privacy import prompt_texts


class Redactor:
    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._in_every_prompt: list[object] = []

    def add_settings(self, *settings: object) -> None:
        """Take note of prompt text that requests do not carry, such as a backend's ``extra_body``."""
        self._in_every_prompt += prompt_texts(settings)

    def mask_for(self, request: Request | None) -> Mask:
        """Return the run's mask, with any credential that only this request carries."""
        if request is None or not (request.extra_body or request.headers):
            return self.mask
        own = Mask()
        own.add_fields(request.extra_body)
        own.add_headers({str(name): str(value) for name, value in (request.headers or {}).items()})
        include(own, self)
        return own

    def error(self, message: str, request: Request | None) -> str:
        prompt = [*self._in_every_prompt]
        if request:
            prompt += [request.prompt, request.messages, request.tools, *request.documents]
            prompt += prompt_texts(request.extra_body, in_body=True)
        return self.mask_for(request)(message, prompt=prompt)
