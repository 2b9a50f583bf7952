"""Wraps transformers' AutoTokenizer, which is imported on first use."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import llmperf_sdk as lp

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
        self._tokenizer = _load(name, revision, trust_remote_code)
        self._fast = getattr(self._tokenizer, "backend_tokenizer", None)
        if self._fast is not None:  # a saved limit would cap every count
            self._fast.no_truncation()
            self._fast.no_padding()
        self.vocab_size = len(self._tokenizer)
        added = self._tokenizer.added_tokens_decoder.values()
        self.special_tokens = {*self._tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        self.special_ids = set(self._tokenizer.all_special_ids)
        if not self.encode(_FINGERPRINTED) or self.vocab_size <= len(self.special_tokens) + 1:
            raise lp.ConfigError(f"{name} has no vocabulary; it needs tokenizer.json or the vocabulary files")

    def encode(self, text: str) -> Sequence[int]:
        return self._encode(text, special=False)

    def encode_prompt(self, text: str) -> Sequence[int]:
        return self._encode(text, special=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> Sequence[int] | None:
        if not self._tokenizer.chat_template:
            return None
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages), add_generation_prompt=True, tokenize=False
            )
        except Exception as error:
            raise lp.ConfigError(
                f"the chat template of {self.name} refuses these messages: {error}"
            ) from error
        return self.encode(text)  # the template writes its own special tokens

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def describe(self) -> dict[str, object]:
        return {"revision": self._revision, "vocab_size": self.vocab_size, **self._identity}

    def __repr__(self) -> str:
        return f"<tokenizer {self.name}>"

    def _encode(self, text: str, *, special: bool) -> list[int]:
        if self._fast is None:
            return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))
        # The batch call skips the offsets, and lets go of the GIL.
        ids: list[int] = self._fast.encode_batch_fast([text], add_special_tokens=special)[0].ids
        return ids

    @cached_property
    def _identity(self) -> dict[str, str]:
        import transformers

        # A name can come to mean other files, and the same files can have many names.
        behaviour = self.vocab_size, list(self.encode_prompt(_FINGERPRINTED)), self._tokenizer.chat_template
        fingerprint = hashlib.sha256(repr(behaviour).encode()).hexdigest()[:16]
        return {"fingerprint": fingerprint, "library": f"transformers {transformers.__version__}"}


def _not_about_torch(record: logging.LogRecord) -> bool:
    return "PyTorch" not in record.getMessage()


def _load(name: str, revision: str | None, trust_remote_code: bool) -> Any:
    path = Path(name).expanduser()
    if not path.exists() and (name.startswith((".", "~")) or path.is_absolute() or name.count("/") > 1):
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
