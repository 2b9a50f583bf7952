"""The requests that a backend is checked with, all made from the one that the caller gives."""

from attrs import evolve

from llmperf_sdk._core.request import Request

# It has fewer words than its limit, so that a backend that echoes the prompt stays within the limit.
DEFAULT_REQUEST = Request("Count to twenty: one, two,", output_tokens=6)
FILLER = "The old teacher found a letter near the river and read it to her class. " * 5
_OTHER_PROMPT = "Name some colours: red, green, blue, yellow,"


def with_limit(request: Request, times: int) -> Request:
    """Return the request with its output limit multiplied."""
    return evolve(request, output_tokens=request.output_tokens and request.output_tokens * times)


def with_longer_prompt(request: Request) -> Request:
    """Return the request with ``FILLER`` before its last text, or with its token ids twice."""
    request = evolve(request, prompt_tokens=None, prefix_chars=None)
    if isinstance(request.prompt, str):
        return evolve(request, prompt=FILLER + request.prompt)
    if request.messages is None:
        return evolve(request, prompt=list(request.prompt or ()) * 2)
    *earlier, last = request.messages
    content = last.get("content") or ""
    longer = FILLER + content if isinstance(content, str) else [{"type": "text", "text": FILLER}, *content]
    return evolve(request, messages=[*earlier, {**last, "content": longer}])


def with_text(request: Request, *texts: str) -> Request:
    """Return the request with another prompt: a chat if it is one, or if there are several texts."""
    request = evolve(request, prompt_tokens=None, prefix_chars=None)
    if request.messages is None and len(texts) == 1:
        return evolve(request, prompt=texts[0])
    turns = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]
    return evolve(request, prompt=None, messages=turns)


def unrelated(request: Request) -> Request:
    """Return a request that differs in its words, its prompt's length and its limit."""
    request = evolve(request, output_tokens=request.output_tokens and request.output_tokens + 2)
    if isinstance(request.prompt, str | None):
        return with_text(request, _OTHER_PROMPT)
    return evolve(request, prompt=[*reversed(request.prompt), request.prompt[0]], prompt_tokens=None)
