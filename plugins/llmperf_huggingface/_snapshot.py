"""Caches what AutoTokenizer built from a commit or a folder, since importing transformers is slow.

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

from llmperf_huggingface._pipeline import Pipeline, pack, rebuild
from llmperf_huggingface._template import render

_FORMAT = 3
_LIBRARIES = ("transformers", "tokenizers", "jinja2")
_OPTIONAL_FILES = {
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
}
# Weights, documents and our own results. Any other file may be one that some class of tokenizer reads.
_NOT_THE_TOKENIZERS = (
    ".safetensors .bin .pt .pth .gguf .onnx .onnx_data .h5 .msgpack .ot .md .jsonl .html .log".split()
)
_MAX_FILES, _MAX_BYTES = 256, 256 * 2**20
_METHODS = ("decode", "_decode", "apply_chat_template", "get_chat_template")
_TEXT = " The 12345 quick foxes can't jump;  naïve 東京 🙂\n\tdef f(x): return x**2 "
_CHATS = (["user"], ["system", "user"], ["user", "assistant", "user"])


class Metadata(msgspec.Struct, frozen=True):
    vocab_size: int
    special_tokens: set[str]
    special_ids: set[int]
    chat_template: Any
    template_names: dict[str, Any]
    wants_parts: bool
    encodes_chats_itself: bool
    """Mistral's own class has no template, and makes a chat's ids directly."""


class Snapshot(msgspec.Struct, frozen=True):
    pipeline: Pipeline
    facts: Metadata


class CacheEntry(msgspec.Struct, frozen=True):
    name: str
    downloads: Path | None
    """The hub client's folder for the commit, which is named after it. None for a local tokenizer."""
    path: Path


def metadata_of(library: Any, template: Any, *, wants_parts: bool) -> Metadata:
    is_mistrals = type(library).__name__.startswith("MistralCommon")
    added = () if is_mistrals else library.added_tokens_decoder.values()
    return Metadata(
        vocab_size=len(library),
        special_tokens={*library.all_special_tokens, *(token.content for token in added if token.special)},
        special_ids=set(library.all_special_ids),
        chat_template=template,
        template_names=dict(library.special_tokens_map),
        wants_parts=wants_parts,
        encodes_chats_itself=is_mistrals,
    )


def locate(name: str, revision: str | None, token: str | bool | None) -> CacheEntry | None:
    """Return the cache entry for the commit that the name now refers to. It asks the hub unless offline."""
    try:
        from huggingface_hub import hf_hub_download

        config = hf_hub_download(name, "tokenizer_config.json", revision=revision, token=token)
        downloads = Path(config).parent
        return CacheEntry(name, downloads, _path_for(name, downloads.name))
    except Exception:  # transformers will say what is wrong, or do without
        return None


def locate_local(path: Path) -> CacheEntry | None:
    """Return the cache entry for the content of a tokenizer's folder or file, whatever its name and age."""
    folder = path if path.is_dir() else path.parent
    try:
        is_alone = path.is_file() and not (folder / "tokenizer_config.json").exists()
        beside = [] if is_alone else [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
        files = {file for file in beside if file.suffix not in _NOT_THE_TOKENIZERS and file.is_file()}
        files |= {path} - {folder}
        if len(files) > _MAX_FILES or sum(file.stat().st_size for file in files) > _MAX_BYTES:
            return None
        content = [(str(file.relative_to(folder)), _digest_of(file)) for file in sorted(files)]
        return CacheEntry(str(path), None, _path_for(path.is_file() and path.name, content))
    except Exception:  # transformers will say what is wrong
        return None


def _digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _path_for(*source: object) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    key = repr((_FORMAT, *source, [*map(metadata.version, _LIBRARIES)]))
    folder = Path(HF_ASSETS_CACHE).expanduser() / "llmperf_sdk" / "tokenizers" / "default"
    return folder / hashlib.sha256(key.encode(errors="replace")).hexdigest()


def load(path: Path) -> tuple[Any, Metadata] | None:
    """Return the cached tokenizer and its metadata, or None if there is no usable copy."""
    try:
        snapshot = msgspec.msgpack.decode(path.read_bytes(), type=Snapshot)
        return rebuild(snapshot.pipeline), snapshot.facts
    except Exception:  # absent, damaged, or empty since the tokenizer needs transformers
        return None


def save(entry: CacheEntry, library: Any, facts: Metadata, token: str | bool | None) -> None:
    """Cache a copy if it behaves as the original does. If not, write an empty file to avoid retrying."""
    path = entry.path
    with suppress(OSError):
        if (path.exists() and not path.stat().st_size) or not _is_complete(entry, token):
            return
        try:
            data = _verified_copy(library, facts)
        except Exception:  # parts written in Python cannot be serialized
            data = b""
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(0o600)  # the tokenizer may be private
        temporary.write_bytes(data)
        os.replace(temporary, path)


def _is_complete(entry: CacheEntry, token: str | bool | None) -> bool:
    """Tell whether all of the repository's optional files were downloaded.

    transformers does without a file that it fails to fetch, and caching would make that permanent.
    """
    if entry.downloads is None:  # then what matters is that no file changed while it was loaded
        return locate_local(Path(entry.name)) == entry
    from huggingface_hub import list_repo_files

    try:
        names = list_repo_files(entry.name, revision=entry.downloads.name, token=token)
    except Exception:
        return False
    return all((entry.downloads / name).exists() for name in _OPTIONAL_FILES.intersection(names))


def _verified_copy(library: Any, facts: Metadata) -> bytes:
    """Return the serialized tokenizer, or no bytes if the copy behaves differently."""
    from transformers import PreTrainedTokenizerFast

    if any(getattr(type(library), name) is not getattr(PreTrainedTokenizerFast, name) for name in _METHODS):
        return b""
    original = library.backend_tokenizer
    pipeline = pack(original)
    text = _TEXT + _TEXT.join(sorted(facts.special_tokens))
    if not pipeline or rebuild(pipeline).encode(text).ids != original.encode(text).ids:
        return b""
    for roles in _CHATS if facts.chat_template and not facts.wants_parts else ():
        chat = [{"role": role, "content": _TEXT} for role in roles]
        ours = render(facts.chat_template, chat, facts.template_names)
        if ours is None and roles != ["user"]:  # transformers will be asked
            continue
        if ours != library.apply_chat_template(
            chat, chat_template=facts.chat_template, add_generation_prompt=True, tokenize=False
        ):
            return b""
    return msgspec.msgpack.encode(Snapshot(pipeline, facts))
