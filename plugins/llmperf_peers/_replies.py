"""Measures an HTTP reply that another tool kept, with the backend that a live run would use."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import attrs
import msgspec

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
from llmperf_peers._records import failure, without_url_secrets
from llmperf_sdk import readers

Reads = Sequence[tuple[float, str]]
"""What arrived, each piece with its seconds from the sending of the request."""

_UNKNOWN_FORM = "the reply has no known form"
_SEVERAL_CHOICES = "a reply in it has several choices, whose times and counts cannot be told apart"
_STREAM = re.compile(r"\s*(data|event|id|retry|error)?:")
_FORM_KEY = re.compile(r'"(choices|text_output|token|generated_text|error|detail|message)"\s*:')
_BACKEND_BY_KEY = {"text_output": "triton", "token": "tgi", "generated_text": "tgi"}
_DECODE_ONLY = {"url": "http://127.0.0.1", "model": "unknown", "api_key": ""}  # nothing is sent
_DEFAULT_RECORD = lp.RequestRecord(index=0, status="dropped")
# These fields come from the other tool's file, or stay unknown.
_NOT_FROM_THE_REPLY = ("index", "sent_at", "ended_at", "prompt", "http_status")


class _Choice(msgspec.Struct):
    index: int | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None


class _OneChoice(OpenAIBackend):
    """Marks a reply that has several choices. A live run never asks for one."""

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        is_done = super().read_event(data, reply)
        if not is_done:
            _note_choices(data, reply)
        return is_done

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        super().read_body(data, reply)
        _note_choices(data, reply)


def _note_choices(data: bytes, reply: lp.Reply) -> None:
    if any(choice.index for choice in msgspec.json.decode(data, type=_Event).choices or ()):
        reply.note(several_choices=True)


@cache
def _backend(name: str) -> lp.Backend:
    if name == "openai":
        return _OneChoice(**_DECODE_ONLY)  # type: ignore[arg-type]
    return lp.get_backend(name, **_DECODE_ONLY, **({"server": "tensorrt-llm"} if name == "triton" else {}))


def is_stream(reads: Reads) -> bool:
    return bool(_STREAM.match("".join(text for _, text in reads)))


def measure(reads: Reads) -> dict[str, Any]:
    """Return the fields of a reply's record."""
    whole = "".join(text for _, text in reads).strip()
    if not whole:
        return failure("no reply was kept")
    if whole.startswith("[") and whole.endswith("]"):  # TGI's root route wraps its reply in a list
        reads = [(reads[-1][0], whole[1:-1])]
    key = _FORM_KEY.search(whole)
    if key is None and whole.removeprefix("data:").lstrip().startswith("{") and whole.endswith(("}", "]")):
        return failure(_UNKNOWN_FORM, kind="protocol")
    backend = _backend(_BACKEND_BY_KEY.get(key[1] if key else "", "openai"))
    record = readers.decode_reply(backend, list(_with_event_ends(reads)) if is_stream(reads) else reads)
    if record.extra:
        raise ValueError(_SEVERAL_CHOICES)
    record = attrs.evolve(record, error=record.error and without_url_secrets(record.error))
    fields = attrs.asdict(
        record, recurse=False, filter=lambda f, value: value != getattr(_DEFAULT_RECORD, f.name)
    )
    return {name: value for name, value in fields.items() if name not in _NOT_FROM_THE_REPLY}


def _with_event_ends(reads: Reads) -> Iterator[tuple[float, str]]:
    """Put back the line ends that some versions of perf_analyzer drop from each read."""
    line = ""
    for at, text in reads:
        if line and not line.startswith("data:") and text.startswith("data:"):
            line, text = "", f"\n{text}"
        lines = (line + text).replace("\r", "\n").split("\n")
        line = lines[-1]
        last = next((each for each in reversed(lines) if each), "")
        if not text.endswith("\n\n") and _is_whole_event(last):
            line, text = "", f"{text}\n\n"
        yield at, text


def _is_whole_event(line: str) -> bool:
    name, _, data = line.partition(":")
    if name != "data" or not data.endswith(("}", "[DONE]")):
        return False
    try:
        return data.strip() == "[DONE]" or bool(msgspec.json.decode(data, type=msgspec.Raw))
    except ValueError:
        return False


def check_supported_api(records: Sequence[dict[str, Any]]) -> None:
    """Refuse replies of another API, such as embeddings, which would pass for a run of failures."""
    if any(r.get("error") == _UNKNOWN_FORM for r in records) and all(r["status"] != "ok" for r in records):
        raise ValueError("its replies are not in the chat, completions or generate form")
