"""The backend that runs a model in this process, with no server."""

import copy
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Literal, Self

import anyio.to_thread
from attrs import frozen

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_transformers._model import Model
from llmperf_transformers._worker import Worker


@frozen
class _Prepared:
    prompt: list[int]
    limit: int
    detail: list[types.Token]


class TransformersBackend:
    """Runs a causal language model in this process. The first run loads it, and later ones reuse it.

    Args:
        model: a hub id or a folder.
        api: "chat" applies the model's template, and "completions" takes text or token ids as they are.
        device: as torch names it, such as "cuda:0".
        dtype: such as "float32". "auto" is what the model was saved in.
        revision: a branch, tag or commit on the hub.
        trust_remote_code: allow the model's repository to run its own code.
    """

    name = "transformers"

    def __init__(
        self,
        *,
        model: str | os.PathLike[str],
        api: Literal["chat", "completions"] = "chat",
        device: str = "cpu",
        dtype: str = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if api not in ("chat", "completions"):
            raise lp.ConfigError(f"unknown api {api!r}; choose from: chat, completions")
        if not isinstance(model, str | os.PathLike):
            raise lp.ConfigError(f"model must be a hub id or a folder, not {type(model).__name__}")
        if not isinstance(trust_remote_code, bool):  # the text "false" would count as consent
            raise lp.ConfigError("trust_remote_code must be True or False")
        if find_spec("torch") is None:
            raise lp.ConfigError(
                "the transformers backend needs torch: install llmperf_sdk with its extra, [transformers]"
            )
        self.model = os.fspath(model)
        self.form = "chat" if api == "chat" else "text"
        self._api, self._device, self._dtype = api, device, dtype
        self._source = {"revision": revision, "trust_remote_code": trust_remote_code}
        self._loading = threading.Lock()
        self._loaded: Model | None = None
        self._worker: Worker | None = None

    def describe(self) -> dict[str, object]:
        """Return the settings to save with a result, and the model's details once it is loaded."""
        asked = {"model": self.model, "api": self._api, "device": self._device, "dtype": self._dtype}
        return {**asked, **self._source, **(self._loaded.describe() if self._loaded else {})}

    def prepare(self, request: lp.Request) -> _Prepared:
        """Check and tokenize a request ahead of its sending. Load the model if that is still to do."""
        chat = self._api == "chat"
        unsupported = {
            "a constraint": request.constraint,
            "tools": request.tools,
            "another model": request.model not in (None, self.model),
            "a top_p over 1": (request.top_p or 0) > 1,
            "extra_body": request.extra_body,
            "messages": request.messages and not chat,
            "token_ids": chat and not isinstance(request.prompt, str | None),
        }
        if refused := " or ".join(filter(unsupported.get, unsupported)):
            raise lp.ConfigError(f"the transformers backend, as it is set up, cannot take {refused}")
        model = self._load()
        prompt = model.encode(request, chat=chat)
        limit = request.output_tokens or (model.context and max(model.context - len(prompt), 1))
        if not limit:
            raise lp.ConfigError("this model states no context length: set output_tokens")
        return _Prepared(prompt, limit, list(map(model.detail, prompt)) if request.token_detail else [])

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Self]:
        """Load the model, and yield a copy of this backend with a generation thread for one run."""
        model = await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
        session = copy.copy(self)
        session._worker = worker = Worker(model)
        try:
            yield session
        finally:
            await worker.close()

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        """Generate the output for one request, and report each token to ``reply``."""
        if self._worker is None:  # called by another backend that wraps this one
            async with lp.inner_session(self) as session:
                await session.generate(request, reply)
            return
        job = reply.prepared if isinstance(reply.prepared, _Prepared) else self.prepare(request)
        context = self._load().context
        if context and len(job.prompt) + job.limit > context:
            return reply.fail(
                f"{len(job.prompt)} prompt and {job.limit} output tokens "
                f"exceed the context of {context} tokens"
            )
        for token in job.detail:
            reply.token(id=token.id, text=token.text, special=token.special, in_prompt=True)
        reply.sent()
        await self._worker.serve(request, job.prompt, job.limit, reply)

    def _load(self) -> Model:
        with self._loading:
            if self._loaded is None:
                try:
                    self._loaded = Model(self.model, self._device, self._dtype, **self._source)
                except Exception as error:  # torch, the hub and the model each have their own types
                    raise lp.ConfigError(f"cannot load the model {self.model!r}: {error}") from error
            return self._loaded
