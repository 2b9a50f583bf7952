"""Opens the snapshot files of TGI's integration tests. They hold replies, with no requests and no times."""

import re
from pathlib import Path
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_sdk import readers, types
from llmperf_tgi import _snapshot_choices as choices
from llmperf_tgi._native import REASONS, Details, Token

_FIRST_KEY = re.compile(
    r'\s*(\[\s*)?\{\s*"(details|generated_text|choices|created|id|model|object|system_fingerprint|usage)"'
)
_MARK = re.compile(r'"generated_text"\s*:|"generated_tokens"\s*:|"choices"\s*:\s*\[\s*[{\]]')


class _Native(msgspec.Struct):
    generated_text: str
    details: Details | None = None


def read_snapshot(path: Path) -> lp.Result | None:
    """Return the replies in a snapshot as a result, or None if the file is not a snapshot."""
    if not path.is_file():
        return None
    opening = " ".join(readers.opening(path).split())
    if opening in ("[]", "[ ]"):
        raise lp.LLMPerfError(f"{path} is an empty list: it holds no replies")
    if not (_FIRST_KEY.match(opening) and _MARK.search(opening)):
        return None
    try:
        return _result(readers.read_json(path))
    except (msgspec.DecodeError, lp.ConfigError, RecursionError) as error:
        raise lp.LLMPerfError(f"{path} starts like a TGI snapshot, but is broken: {error}") from None


def _result(content: Any) -> lp.Result:
    items = content if isinstance(content, list) else [content]
    backend = {"name": "tgi"}
    if "choices" in items[0]:
        objects = msgspec.convert(items, list[choices.Item])
        replies = choices.replies(objects)
        if objects[0].model:
            backend["model"] = objects[0].model
    else:
        replies = list(map(_native, msgspec.convert(items, list[_Native])))
    if not replies:
        raise msgspec.ValidationError("it holds no replies")
    records = tuple(_record(index, **reply) for index, reply in enumerate(replies))
    return readers.imported("tgi", records=records, settings=types.Settings(backend=backend))


def _native(reply: _Native) -> dict[str, Any]:
    if (details := reply.details) is None:
        return {"text": reply.generated_text}
    return {
        "text": reply.generated_text,
        "reason": details.finish_reason,
        "prompt": len(details.prefill or ()) or None,
        "output": details.generated_tokens,
        "prompt_detail": _detail(details.prefill),
        "output_detail": _detail(details.tokens),
    }


def _detail(tokens: list[Token] | None) -> tuple[types.Token, ...]:
    return tuple(types.Token(token.id, token.text, token.logprob, token.special) for token in tokens or ())


def _record(
    index: int, reason: str | None = None, prompt: int | None = None, output: int | None = None, **fields: Any
) -> lp.RequestRecord:
    return lp.RequestRecord(
        index=index,
        status="ok",
        finish_reason=REASONS.get(reason, reason) if reason else None,
        prompt_tokens=prompt,
        server_prompt_tokens=prompt,
        prompt_counted_by=None if prompt is None else "server",
        output_tokens=output,
        server_output_tokens=output,
        output_counted_by=None if output is None else "server",
        **fields,
    )
