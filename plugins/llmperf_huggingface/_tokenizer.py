"""Wraps transformers' AutoTokenizer, which is imported only when it is needed."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import llmperf_sdk as lp
from llmperf_huggingface import _snapshot
from llmperf_huggingface._conversation import for_template, wants_parts
from llmperf_huggingface._template import render

_PROCESSOR_TEMPLATE = "chat_template.json"
_OPEN_REPLY: dict[str, Any] = {"add_generation_prompt": True}
_FINGERPRINTED = "The 12345 quick brown foxes can't jump;  naïve 東京 🙂\n\tdef f(x): return x**2"


class HuggingFaceTokenizer:
    """Loads a Hugging Face tokenizer from a hub id, a model's folder, or a tokenizer.json.

    Args:
        revision: a branch, tag or commit on the hub.
        trust_remote_code: run the Python code that comes with the model. Off unless asked for.
        token: for the hub. If None, your account's, but not for a mirror that HF_ENDPOINT names.
    """

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        trust_remote_code: bool = False,
        token: str | None = None,
    ) -> None:
        if not isinstance(token, str | None):
            raise lp.ConfigError(f"token must be text, not {type(token).__name__}")
        if not isinstance(trust_remote_code, bool):
            raise lp.ConfigError(f"trust_remote_code must be True or False, not {trust_remote_code!r}")
        self.name = name
        self._revision = revision
        self._trust_remote_code = trust_remote_code
        self._token = token
        if trust_remote_code:
            entry = None
        elif _is_path(name):
            entry = _snapshot.locate_local(Path(name).expanduser())
        else:
            entry = _snapshot.locate(name, revision, _hub_token(token))
        self._commit = entry.downloads.name if entry and entry.downloads else revision
        cached = _snapshot.load(entry.path) if entry else None
        self._from_snapshot = cached is not None
        self._fast, self._metadata = cached or self._build(entry)
        self.vocab_size = self._metadata.vocab_size
        self.special_tokens = self._metadata.special_tokens
        self.special_ids = self._metadata.special_ids
        if not self.encode(_FINGERPRINTED) or self.vocab_size <= len(self.special_tokens) + 1:
            raise lp.ConfigError(f"{name} has no vocabulary; it needs tokenizer.json or the vocabulary files")

    def encode(self, text: str) -> Sequence[int]:
        return self._encode(text, special=False)

    def encode_prompt(self, text: str) -> Sequence[int]:
        return self._encode(text, special=True)

    def encode_pair(self, query: str, document: str) -> Sequence[int]:
        if self._fast is None:
            return list(self._tokenizer.encode(query, document, verbose=False))
        ids: list[int] = self._fast.encode_batch_fast([(query, document)])[0].ids
        return ids

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Sequence[int] | None:
        facts = self._metadata
        if not (facts.chat_template or facts.encodes_chats_itself or options.get("chat_template")):
            return None
        try:
            chat = for_template(messages, as_parts=facts.wants_parts)
            if facts.encodes_chats_itself:
                return list(
                    self._tokenizer.apply_chat_template(chat, return_dict=False, **_OPEN_REPLY | options)
                )
            is_quick = self._from_snapshot and not options
            text = render(facts.chat_template, chat, facts.template_names) if is_quick else None
            text = text or _apply_template(self._tokenizer, facts.chat_template, chat, **options)
        except lp.LLMPerfError:
            raise
        except Exception as error:
            raise lp.ConfigError(
                f"the chat template of {self.name} refuses these messages: {error}"
            ) from error
        return self.encode(text)  # the template writes its own special tokens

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
        return _load(self.name, self._commit, self._trust_remote_code, self._token)

    def _build(self, entry: _snapshot.CacheEntry | None) -> tuple[Any, _snapshot.Metadata]:
        fast = getattr(self._tokenizer, "backend_tokenizer", None)
        if fast is not None:  # a saved limit would cap every count
            fast.no_truncation()
            fast.no_padding()
            if getattr(fast.model, "dropout", None):  # it is for training, and would vary the counts
                fast.model.dropout = None
        template = self._processor_template() or getattr(self._tokenizer, "chat_template", None)
        as_parts = bool(template) and wants_parts(
            str(template), partial(_apply_template, self._tokenizer, template)
        )
        facts = _snapshot.metadata_of(self._tokenizer, template, wants_parts=as_parts)
        if entry:
            _snapshot.save(entry, self._tokenizer, facts, _hub_token(self._token))
        return fast, facts

    def _processor_template(self) -> str | None:
        """Return the template that a multimodal model keeps for its processor. vLLM prefers it."""
        from huggingface_hub import hf_hub_download

        from llmperf_sdk import readers

        path = Path(self.name).expanduser()
        file = (path if path.is_dir() else path.parent) / _PROCESSOR_TEMPLATE
        if not path.exists():
            try:
                token = _hub_token(self._token)
                file = Path(
                    hf_hub_download(self.name, _PROCESSOR_TEMPLATE, revision=self._commit, token=token)
                )
            except Exception:  # most models have none
                return None
        elif not file.is_file() or not _is_model_folder(file.parent):
            return None
        content = readers.read_json(file)
        if not isinstance(content, dict) or not isinstance(template := content.get("chat_template"), str):
            raise lp.ConfigError(f'{file} must hold an object with the template as "chat_template"')
        return template

    def _encode(self, text: str, *, special: bool) -> list[int]:
        if self._fast is None:
            return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))
        # The batch call skips the offsets, and releases the GIL.
        ids: list[int] = self._fast.encode_batch_fast([text], add_special_tokens=special)[0].ids
        return ids

    @cached_property
    def _identity(self) -> dict[str, str]:
        # A name can come to mean other files, and the same files can have many names.
        behaviour = self.vocab_size, list(self.encode_prompt(_FINGERPRINTED)), self._metadata.chat_template
        fingerprint = hashlib.sha256(repr(behaviour).encode()).hexdigest()[:16]
        return {"fingerprint": fingerprint, "library": f"transformers {metadata.version('transformers')}"}


def _apply_template(library: Any, template: Any, chat: Sequence[Mapping[str, Any]], **options: Any) -> str:
    # As in vLLM, a chat with tools takes the tokenizer's own template, if it has one.
    is_own = template == library.chat_template or (options.get("tools") and library.chat_template)
    chosen = {} if is_own else {"chat_template": template}
    return str(
        library.apply_chat_template(list(chat), **_OPEN_REPLY | chosen | options | {"tokenize": False})
    )


def _not_about_torch(record: logging.LogRecord) -> bool:
    return "PyTorch" not in record.getMessage()


def _hub_token(given: str | None) -> str | bool | None:
    """Return the hub client's ``token`` argument. With None it sends the account's, and with False none."""
    from huggingface_hub import constants

    hub = urlsplit(constants.ENDPOINT)
    is_official = hub.scheme == "https" and hub.hostname in ("huggingface.co", "hf.co")
    return given or (None if is_official else False)


def _is_path(name: str) -> bool:
    path = Path(name).expanduser()
    return path.exists() or name.startswith((".", "~")) or path.is_absolute() or name.count("/") > 1


def _load(name: str, revision: str | None, trust_remote_code: bool, token: str | None) -> Any:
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
        folder = path.parent if path.is_file() else path
        source = str(folder) if path.exists() else name
        return AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=trust_remote_code, token=_hub_token(token)
        )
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
