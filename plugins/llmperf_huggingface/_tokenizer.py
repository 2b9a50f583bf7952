"""Wraps transformers' AutoTokenizer, which is imported only when it is needed."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import llmperf_sdk as lp
from llmperf_huggingface import _snapshot
from llmperf_huggingface._template import render

_FINGERPRINTED = "The 12345 quick brown foxes can't jump;  naïve 東京 🙂\n\tdef f(x): return x**2"


class HuggingFaceTokenizer:
    """A hub id, a model's folder, or a tokenizer.json.

    Args:
        revision: a branch, tag or commit on the hub.
        trust_remote_code: run the Python code that comes with the model. Off unless asked for.
    """

    def __init__(self, name: str, *, revision: str | None = None, trust_remote_code: bool = False) -> None:
        if not isinstance(trust_remote_code, bool):
            raise lp.ConfigError(f"trust_remote_code must be True or False, not {trust_remote_code!r}")
        self.name = name
        self._revision = revision
        self._trust_remote_code = trust_remote_code
        on_hub = not trust_remote_code and not _is_path(name)
        place = _snapshot.locate(name, revision) if on_hub else None
        self._commit = place.downloads.name if place else revision
        kept = _snapshot.load(place.path) if place else None
        self._from_snapshot = kept is not None
        self._fast, self._facts = kept or self._build(place)
        self.vocab_size = self._facts.vocab_size
        self.special_tokens = self._facts.special_tokens
        self.special_ids = self._facts.special_ids
        if not self.encode(_FINGERPRINTED) or self.vocab_size <= len(self.special_tokens) + 1:
            raise lp.ConfigError(f"{name} has no vocabulary; it needs tokenizer.json or the vocabulary files")

    def encode(self, text: str) -> Sequence[int]:
        return self._encode(text, special=False)

    def encode_prompt(self, text: str) -> Sequence[int]:
        return self._encode(text, special=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> Sequence[int] | None:
        if not (template := self._facts.chat_template):
            return None
        text = render(template, messages, self._facts.template_names) if self._from_snapshot else None
        return self.encode(text or self._render(messages))  # the template writes its own special tokens

    def decode(self, ids: Sequence[int]) -> str:
        if self._from_snapshot:
            return str(self._fast.decode(list(ids), skip_special_tokens=False))
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def describe(self) -> dict[str, object]:
        return {"revision": self._revision, "vocab_size": self.vocab_size, **self._identity}

    def __repr__(self) -> str:
        return f"<tokenizer {self.name}>"

    @cached_property
    def _tokenizer(self) -> Any:
        return _load(self.name, self._commit, self._trust_remote_code)

    def _build(self, place: _snapshot.Place | None) -> tuple[Any, _snapshot.Facts]:
        fast = getattr(self._tokenizer, "backend_tokenizer", None)
        if fast is not None:  # a saved limit would cap every count
            fast.no_truncation()
            fast.no_padding()
        facts = _snapshot.facts_of(self._tokenizer)
        if place:
            _snapshot.save(place, self._tokenizer, facts)
        return fast, facts

    def _render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        apply = self._tokenizer.apply_chat_template
        try:
            return str(apply(list(messages), add_generation_prompt=True, tokenize=False))
        except Exception as error:
            raise lp.ConfigError(
                f"the chat template of {self.name} refuses these messages: {error}"
            ) from error

    def _encode(self, text: str, *, special: bool) -> list[int]:
        if self._fast is None:
            return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))
        # The batch call skips the offsets, and lets go of the GIL.
        ids: list[int] = self._fast.encode_batch_fast([text], add_special_tokens=special)[0].ids
        return ids

    @cached_property
    def _identity(self) -> dict[str, str]:
        # A name can come to mean other files, and the same files can have many names.
        behaviour = self.vocab_size, list(self.encode_prompt(_FINGERPRINTED)), self._facts.chat_template
        fingerprint = hashlib.sha256(repr(behaviour).encode()).hexdigest()[:16]
        return {"fingerprint": fingerprint, "library": f"transformers {metadata.version('transformers')}"}


def _not_about_torch(record: logging.LogRecord) -> bool:
    return "PyTorch" not in record.getMessage()


def _is_path(name: str) -> bool:
    path = Path(name).expanduser()
    return path.exists() or name.startswith((".", "~")) or path.is_absolute() or name.count("/") > 1


def _load(name: str, revision: str | None, trust_remote_code: bool) -> Any:
    path = Path(name).expanduser()
    if not path.exists() and _is_path(name):
        raise lp.ConfigError(f"cannot load the tokenizer {name}: there is no such folder or file")
    logger = logging.getLogger("transformers")
    logger.addFilter(_not_about_torch)
    try:
        from transformers import AutoTokenizer, PreTrainedTokenizerFast
    finally:
        logger.removeFilter(_not_about_torch)
    try:
        if path.is_file() and not (path.name == "tokenizer.json" and _is_model_folder(path.parent)):
            return PreTrainedTokenizerFast(tokenizer_file=str(path))
        source = str(path.parent if path.is_file() else path) if path.exists() else name
        return AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=trust_remote_code)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if "trust_remote_code" in str(error):
            cause, remedy = "it comes with code of its own", "If you trust that code, set trust_remote_code"
        elif path.exists():
            remedy = "Give the folder that holds tokenizer.json and tokenizer_config.json"
        else:
            remedy = "Check the hub id and your access to it (HF_TOKEN), or give a local folder"
        raise lp.ConfigError(f"cannot load the tokenizer {name}: {cause}. {remedy}") from error


def _is_model_folder(folder: Path) -> bool:
    return (folder / "tokenizer_config.json").exists()
