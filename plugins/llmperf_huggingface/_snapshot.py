"""Keeps what AutoTokenizer built from a commit on the hub, since importing transformers takes over a second.

It is not the repository's tokenizer.json: transformers rebuilds the pipeline for many classes of model.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from llmperf_huggingface._template import render

_FORMAT = 1
_LIBRARIES = ("transformers", "tokenizers", "jinja2")
_OPTIONAL_FILES = {
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
}
_METHODS = ("decode", "_decode", "apply_chat_template", "get_chat_template")
_TEXT = " The 12345 quick foxes can't jump;  naïve 東京 🙂\n\tdef f(x): return x**2 "
_CHATS = (["user"], ["system", "user"], ["user", "assistant", "user"])


class Facts(msgspec.Struct, frozen=True):
    vocab_size: int
    special_tokens: set[str]
    special_ids: set[int]
    chat_template: Any
    template_names: dict[str, Any]


class Snapshot(msgspec.Struct, frozen=True):
    pipeline: str
    facts: Facts


class Place(msgspec.Struct, frozen=True):
    name: str
    downloads: Path
    """The hub client's folder for the commit, which is named after it."""
    path: Path


def facts_of(library: Any) -> Facts:
    added = (token.content for token in library.added_tokens_decoder.values() if token.special)
    specials = {*library.all_special_tokens, *added}
    ids = set(library.all_special_ids)
    return Facts(len(library), specials, ids, library.chat_template, dict(library.special_tokens_map))


def locate(name: str, revision: str | None) -> Place | None:
    """The commit that the name means now, and the place for its snapshot. It asks the hub unless offline."""
    try:
        from huggingface_hub import cached_assets_path, hf_hub_download

        downloads = Path(hf_hub_download(name, "tokenizer_config.json", revision=revision)).parent
        key = repr((_FORMAT, name, downloads.name, [*map(metadata.version, _LIBRARIES)]))
        folder = cached_assets_path("llmperf_sdk", "tokenizers")
    except Exception:  # transformers will say what is wrong, or do without
        return None
    return Place(name, downloads, folder / hashlib.sha256(key.encode()).hexdigest())


def load(path: Path) -> tuple[Any, Facts] | None:
    try:
        snapshot = msgspec.msgpack.decode(path.read_bytes(), type=Snapshot)
        return _rebuild(snapshot.pipeline), snapshot.facts
    except Exception:  # absent, damaged, or empty since the tokenizer needs transformers
        return None


def save(place: Place, library: Any, facts: Facts) -> None:
    """Only a copy that is shown to behave as the original is kept. An empty file saves trying again."""
    path = place.path
    with suppress(OSError):
        if (path.exists() and not path.stat().st_size) or not _is_complete(place):
            return
        try:
            data = _faithful_copy(library, facts)
        except Exception:  # parts written in Python cannot be serialized
            data = b""
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(data)
        os.replace(draft, path)


def _is_complete(place: Place) -> bool:
    """transformers does without a file that it fails to fetch, and a copy would make that last."""
    from huggingface_hub import list_repo_files

    try:
        names = list_repo_files(place.name, revision=place.downloads.name)
    except Exception:
        return False
    return all((place.downloads / name).exists() for name in _OPTIONAL_FILES.intersection(names))


def _rebuild(pipeline: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(pipeline)


def _faithful_copy(library: Any, facts: Facts) -> bytes:
    from transformers import PreTrainedTokenizerFast

    if any(getattr(type(library), name) is not getattr(PreTrainedTokenizerFast, name) for name in _METHODS):
        return b""
    original = library.backend_tokenizer
    copy = _rebuild(pipeline := original.to_str())
    text = _TEXT + _TEXT.join(sorted(facts.special_tokens))
    if copy.to_str() != pipeline or copy.encode(text).ids != original.encode(text).ids:
        return b""
    for roles in _CHATS if facts.chat_template else ():
        chat = [{"role": role, "content": _TEXT} for role in roles]
        ours = render(facts.chat_template, chat, facts.template_names)
        if ours is None and roles != ["user"]:  # transformers will be asked
            continue
        if ours != library.apply_chat_template(chat, add_generation_prompt=True, tokenize=False):
            return b""
    return msgspec.msgpack.encode(Snapshot(pipeline, facts))
