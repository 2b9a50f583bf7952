"""The simulated server's routes, in OpenAI's and vLLM's formats, without I/O."""

import time
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec

from llmperf_sdk._errors import explain
from llmperf_sdk.testing._batching import Batcher, Job

MODEL = "simulated"
_WORDS = (" the", " sun", " is", " up", " and", " we", " go", " to", " work", " in", " a", " new", " city")
_Count = Annotated[int, msgspec.Meta(ge=1)]


class Refusal(Exception):
    """A request that gets an error reply."""

    def __init__(self, status: int, message: str) -> None:
        kind = "not_found_error" if status == 404 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": status}}


class _Part(msgspec.Struct):
    text: str


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None

    def flatten(self) -> dict[str, str]:
        text = "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        return {"role": self.role, "content": text or ""}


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


def parse(data: bytes) -> Body:
    try:
        body = msgspec.json.decode(data, type=Body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, f"bad request body: {error}") from None
    if body.model not in (None, MODEL):
        raise Refusal(404, f"The model `{body.model}` does not exist; this server has `{MODEL}`.")
    return body


class Api:
    def __init__(self, batcher: Batcher, tokenizer: Any, context_tokens: int) -> None:
        self.batcher, self.tokenizer, self.context_tokens = batcher, tokenizer, context_tokens
        # Words that are one token for this tokenizer, so that a client's own count agrees with `usage`.
        one_more = len(tokenizer.encode("a")) + 1
        self.words = [word for word in _WORDS if len(tokenizer.encode("a" + word)) == one_more] or ["a"]

    def models(self) -> object:
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "llmperf"}
        return {"object": "list", "data": [model | {"max_model_len": self.context_tokens}]}

    def tokenize(self, body: Body) -> object:
        tokens = list(self._encode(body, chat=body.messages is not None))
        return {"count": len(tokens), "max_model_len": self.context_tokens, "tokens": tokens}

    def metrics(self) -> str:
        batcher = self.batcher
        held = sum(len(job.prompt) + job.generated for job in batcher.running)
        values = {
            "num_requests_running": len(batcher.running),
            "num_requests_waiting": len(batcher.waiting),
            "kv_cache_usage_perc": min(1, held / max(batcher.cache.capacity_tokens, self.context_tokens)),
            "prefix_cache_queries_total": batcher.prompt_tokens,
            "prefix_cache_hits_total": batcher.cached_tokens,
            "prompt_tokens_total": batcher.prompt_tokens,
            "generation_tokens_total": batcher.generated_tokens,
        }
        return "".join(
            f"# TYPE vllm:{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
            f'vllm:{name}{{model_name="{MODEL}"}} {float(value)}\n'
            for name, value in values.items()
        )

    def submit(self, body: Body, chat: bool, arrived: float, write: Callable[[bytes, bool], None]) -> Job:
        """Queue a generation. `write` gets each piece of the reply's body, and whether it is the last."""
        prompt = self._encode(body, chat)
        output_tokens = body.max_completion_tokens or body.max_tokens or 16
        if not prompt:
            raise Refusal(400, "the prompt is empty")
        if len(prompt) + output_tokens > self.context_tokens:
            limit = f"This model's maximum context length is {self.context_tokens} tokens"
            raise Refusal(400, f"{limit}; you asked for {len(prompt)} in and {output_tokens} out.")
        reply = _Reply(body, chat, self.words)

        def on_token(job: Job) -> None:
            if body.stream:
                write(reply.events(job), job.done)
            elif job.done:
                write(reply.whole(job), True)

        job = Job(prompt, output_tokens, arrived, on_token)
        self.batcher.waiting.append(job)
        return job

    def _encode(self, body: Body, chat: bool) -> Sequence[int]:
        encode: Callable[[str], Sequence[int]] = self.tokenizer.encode
        if body.add_special_tokens:
            encode = getattr(self.tokenizer, "encode_prompt", encode)
        try:
            if chat and body.messages:
                messages = [message.flatten() for message in body.messages]
                ids = getattr(self.tokenizer, "encode_chat", lambda _: None)(messages)
                return ids or encode("\n".join(message["content"] for message in messages))
            if not chat and body.prompt is not None:
                return encode(body.prompt) if isinstance(body.prompt, str) else body.prompt
        except Exception as error:  # chat templates refuse some conversations
            raise Refusal(400, f"the tokenizer refused the prompt: {explain(error)}") from None
        raise Refusal(400, f"`{'messages' if chat else 'prompt'}` is required")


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

    def whole(self, job: Job) -> bytes:
        text = "".join(self.words[index % len(self.words)] for index in range(job.generated))
        output = {"message": {"role": "assistant", "content": text}} if self.chat else {"text": text}
        return self._json(choices=[{"index": 0, **output, "finish_reason": "length"}], usage=_usage(job))

    def events(self, job: Job) -> bytes:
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


def _usage(job: Job) -> object:
    return {
        "prompt_tokens": len(job.prompt),
        "completion_tokens": job.generated,
        "total_tokens": len(job.prompt) + job.generated,
        "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
    }
