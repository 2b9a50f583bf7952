"""Stores a tokenizer's pipeline in the form that loads soonest.

A BPE model loads from its two plain files in half the time and memory that its JSON takes.
"""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

_FILES = ("vocab.json", "merges.txt")


class _Bpe(msgspec.Struct, frozen=True):
    files: tuple[bytes, bytes]
    options: dict[str, Any]
    added_tokens: list[dict[str, Any]]


class Pipeline(msgspec.Struct, frozen=True):
    json: str
    bpe: _Bpe | None = None
    """With this, the JSON lacks the model and the added tokens."""


def pack(tokenizer: Any) -> Pipeline | None:
    """Return a form from which ``rebuild`` gives the very same tokenizer, or None if there is none."""
    whole = tokenizer.to_str()
    with suppress(Exception):  # another model, or tokens that the plain files cannot spell
        if rebuild(split := _split(whole)).to_str() == whole:
            return split
    return Pipeline(whole) if rebuild(Pipeline(whole)).to_str() == whole else None


def _split(whole: str) -> Pipeline:
    parts = msgspec.json.decode(whole)
    model, added = parts["model"], parts["added_tokens"]
    merges = "".join(f"{left} {right}\n" for left, right in model.pop("merges"))
    files = msgspec.json.encode(model.pop("vocab")), f"#version: 0.2\n{merges}".encode()
    options = {name: value for name, value in model.items() if name != "type" and value is not None}
    rest = parts | {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": []}
    tokens = [{name: value for name, value in token.items() if name != "id"} for token in added]
    return Pipeline(msgspec.json.encode(rest).decode(), _Bpe(files, options, tokens))


def rebuild(pipeline: Pipeline) -> Any:
    from tokenizers import AddedToken, Tokenizer, models

    tokenizer = Tokenizer.from_str(pipeline.json)
    if bpe := pipeline.bpe:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in _FILES]
            for path, content in zip(paths, bpe.files, strict=True):
                path.write_bytes(content)
            tokenizer.model = models.BPE.from_file(*map(str, paths), **bpe.options)
        tokenizer.add_tokens([AddedToken(**token) for token in bpe.added_tokens])
    return tokenizer
