"""The simulated server's routes, in OpenAI's and vLLM's formats, without I/O."""

import base64
import io
import math
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Annotated, Any, Literal

import msgspec

from llmperf_sdk._core.errors import explain
from llmperf_sdk._prompts.counting import takes_options
from llmperf_sdk.testing._generations import Generation, Generations

MODEL = "simulated"
_WORDS = (" the", " sun", " is", " up", " and", " we", " go", " to", " work", " in", " a", " new", " city")
_PATCH_PIXELS = 32
_Count = Annotated[int, msgspec.Meta(ge=1)]


class ErrorResponse(Exception):
    """Raised to answer a request with an HTTP error."""

    def __init__(self, status: int, message: str) -> None:
        kind = "not_found_error" if status == 404 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": status}}


class _Image(msgspec.Struct):
    url: str


class _Part(msgspec.Struct):
    text: str = ""
    image_url: _Image | None = None


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None

    def flatten(self) -> dict[str, str]:
        text = "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        return {"role": self.role, "content": text or ""}

    def image_tokens(self) -> Iterator[int]:
        """Yield a token for each patch of each image."""
        for part in self.content if isinstance(self.content, list) else ():
            if part.image_url:
                from PIL import Image

                data = base64.b64decode(part.image_url.url.partition(";base64,")[2])
                across, down = (math.ceil(side / _PATCH_PIXELS) for side in Image.open(io.BytesIO(data)).size)
                yield from repeat(zlib.crc32(data), across * down)


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Body(msgspec.Struct):
    model: str | None = None
    prompt: str | list[int] | None = None
    messages: list[_Message] | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    add_special_tokens: bool = True
    cache_salt: str | None = None
    tools: list[Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    input: str | list[str] | None = None
    query: str | None = None
    documents: list[str] | None = None


class Api:
    def __init__(
        self, generations: Generations, tokenizer: Any, context_tokens: int, adapters: Sequence[str]
    ) -> None:
        self.names = [MODEL, *adapters]
        self.generations, self.tokenizer, self.context_tokens = generations, tokenizer, context_tokens
        # Words that are one token for this tokenizer, so that a client's own count agrees with `usage`.
        one_more = len(tokenizer.encode("a")) + 1
        self.words = [word for word in _WORDS if len(tokenizer.encode("a" + word)) == one_more] or ["a"]

    def parse(self, data: bytes) -> Body:
        try:
            body = msgspec.json.decode(data, type=Body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ErrorResponse(400, f"bad request body: {error}") from None
        if body.model not in (None, *self.names):
            raise ErrorResponse(404, f"The model `{body.model}` does not exist; this server has `{MODEL}`.")
        return body

    def models(self) -> object:
        model = {"object": "model", "created": 0, "owned_by": "llmperf", "max_model_len": self.context_tokens}
        return {"object": "list", "data": [{"id": name, **model} for name in self.names]}

    def tokenize(self, body: Body) -> object:
        tokens = list(self._encode(body, chat=body.messages is not None))
        return {"count": len(tokens), "max_model_len": self.context_tokens, "tokens": tokens}

    def metrics(self) -> str:
        batcher, totals = self.generations.batcher, self.generations.totals
        room = batcher.limits.kv_tokens or max(self.generations.cache.capacity_tokens, self.context_tokens)
        values = {
            "num_requests_running": batcher.running,
            "num_requests_waiting": len(batcher.waiting),
            "num_preemptions_total": batcher.preemptions,
            "kv_cache_usage_perc": min(1, batcher.held_tokens / room),
            "prefix_cache_queries_total": totals["prompt"],
            "prefix_cache_hits_total": totals["cached"],
            "prompt_tokens_total": totals["prompt"],
            "generation_tokens_total": totals["generated"],
        }
        return "".join(
            f"# TYPE vllm:{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
            f'vllm:{name}{{model_name="{MODEL}"}} {float(value)}\n'
            for name, value in values.items()
        )

    def submit(
        self, body: Body, chat: bool, arrived: float, write: Callable[[bytes, bool], None]
    ) -> Generation:
        """Queue a generation. `write` gets each piece of the reply's body, and whether it is the last."""
        prompt = self._encode(body, chat)
        output_tokens = body.max_completion_tokens or body.max_tokens or 16
        self._check_fits(prompt, output_tokens)
        reply = _Reply(body, chat, self.words)

        def on_token(job: Generation) -> None:
            if body.stream:
                write(reply.events(job), job.done)
            elif job.done:
                write(reply.whole(job), True)

        salt = f"{body.model or MODEL} {body.cache_salt}"
        return self.generations.submit(str(reply.head["id"]), prompt, output_tokens, arrived, salt, on_token)

    def submit_batch(
        self, body: Body, ranks: bool, arrived: float, write: Callable[[bytes, bool], None]
    ) -> Generation:
        """Queue texts to embed, or documents to rank. Together they take one place and one prefill."""
        texts = body.documents if ranks else [body.input] if isinstance(body.input, str) else body.input
        if not texts or (ranks and body.query is None):
            raise ErrorResponse(400, f"{'`query` and `documents` are' if ranks else '`input` is'} required")
        encode = getattr(self.tokenizer, "encode_prompt", self.tokenizer.encode)
        pair = getattr(self.tokenizer, "encode_pair", lambda *both: [n for one in both for n in encode(one)])
        inputs = [pair(body.query, text) if ranks else encode(text) for text in texts]
        for ids in inputs:
            self._check_fits(ids, 0)
        prompt = [token for ids in inputs for token in ids]
        name, item = ("results", {"relevance_score": 0.5}) if ranks else ("data", {"embedding": [0.5] * 4})
        usage = {"prompt_tokens": len(prompt), "total_tokens": len(prompt)}
        answer = msgspec.json.encode(
            {name: [{"index": n, **item} for n in range(len(texts))], "usage": usage}
        )
        name = uuid.uuid4().hex
        return self.generations.submit(name, prompt, 1, arrived, name, lambda job: write(answer, True))

    def _check_fits(self, prompt: Sequence[int], output_tokens: int) -> None:
        if not prompt:
            raise ErrorResponse(400, "the prompt is empty")
        if len(prompt) + output_tokens > self.context_tokens:
            limit = f"This model's maximum context length is {self.context_tokens} tokens"
            raise ErrorResponse(400, f"{limit}; you asked for {len(prompt)} in and {output_tokens} out.")

    def _encode(self, body: Body, chat: bool) -> Sequence[int]:
        encode: Callable[[str], Sequence[int]] = self.tokenizer.encode
        if body.add_special_tokens:
            encode = getattr(self.tokenizer, "encode_prompt", encode)
        try:
            if chat and body.messages:
                messages = [message.flatten() for message in body.messages]
                encode_chat = getattr(self.tokenizer, "encode_chat", lambda _: None)
                options = ({"tools": body.tools} if body.tools else {}) | (body.chat_template_kwargs or {})
                ids = encode_chat(messages, **options if takes_options(encode_chat, options) else {})
                ids = ids or encode("\n".join(message["content"] for message in messages))
                return [*ids, *(token for message in body.messages for token in message.image_tokens())]
            if not chat and body.prompt is not None:
                return encode(body.prompt) if isinstance(body.prompt, str) else body.prompt
        except Exception as error:  # chat templates refuse some conversations
            raise ErrorResponse(400, f"the tokenizer refused the prompt: {explain(error)}") from None
        raise ErrorResponse(400, f"`{'messages' if chat else 'prompt'}` is required")


class _Reply:
    def __init__(self, body: Body, chat: bool, words: Sequence[str]) -> None:
        self.chat, self.words = chat, words
        self.include_usage = body.stream_options is not None and body.stream_options.include_usage
        chat_kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self.head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_kind if chat else "text_completion",
            "created": int(time.time()),
            "model": MODEL,
        }

    def whole(self, job: Generation) -> bytes:
        text = "".join(self.words[index % len(self.words)] for index in range(job.generated))
        output = {"message": {"role": "assistant", "content": text}} if self.chat else {"text": text}
        return self._json(choices=[{"index": 0, **output, "finish_reason": "length"}], usage=_usage(job))

    def events(self, job: Generation) -> bytes:
        text = self.words[(job.generated - 1) % len(self.words)]
        role = {"role": "assistant"} if job.generated == 1 else {}
        output = {"delta": {**role, "content": text}} if self.chat else {"text": text}
        reason = "length" if job.done else None
        events = [self._json(choices=[{"index": 0, **output, "finish_reason": reason}])]
        if job.done:
            if self.include_usage:
                events.append(self._json(choices=[], usage=_usage(job)))
            events.append(b"[DONE]")
        return b"".join(b"data: %b\n\n" % event for event in events)

    def _json(self, **fields: object) -> bytes:
        return msgspec.json.encode(self.head | fields)


def _usage(generation: Generation) -> object:
    job = generation.job
    return {
        "prompt_tokens": job.prompt_tokens,
        "completion_tokens": generation.generated,
        "total_tokens": job.prompt_tokens + generation.generated,
        "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
    }
