"""Wraps sentencepiece, which is imported on first use."""

import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import llmperf_sdk as lp


class SentencePieceTokenizer:
    """Loads a SentencePiece model file. It has no chat template, and does not say if prompts get BOS or EOS.

    Args:
        bos: whether a prompt starts with BOS. By default it does, if the vocabulary has one.
        eos: whether a prompt ends with EOS, as T5's do.
    """

    def __init__(self, path: str, *, bos: bool | None = None, eos: bool = False) -> None:
        from sentencepiece import SentencePieceProcessor

        self.name = f"sentencepiece:{path}"
        self._model = model = SentencePieceProcessor()
        try:
            raw = Path(path).expanduser().read_bytes()
            model.LoadFromSerializedProto(raw)
        except OSError as error:
            raise lp.ConfigError(f"cannot read {path}: {error.strerror}") from None
        except (RuntimeError, ValueError):
            raise lp.ConfigError(f"{path} is not a SentencePiece model, such as tokenizer.model") from None
        self._fingerprint = hashlib.sha256(raw).hexdigest()[:16]
        self._bos = _added("bos", model.bos_id() >= 0 if bos is None else bos, model.bos_id())
        self._eos = _added("eos", eos, model.eos_id())
        self.vocab_size: int = model.vocab_size()
        self.special_ids = {n for n in range(self.vocab_size) if model.IsControl(n) or model.IsUnknown(n)}
        self.special_tokens: set[str] = {model.IdToPiece(n) for n in self.special_ids}

    def encode(self, text: str) -> Sequence[int]:
        ids: list[int] = self._model.Encode(text)
        return ids

    def encode_prompt(self, text: str) -> Sequence[int]:
        return [*self._bos, *self.encode(text), *self._eos]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._model.Decode([int(token) for token in ids]))

    def describe(self) -> dict[str, object]:
        return {
            "bos": bool(self._bos),
            "eos": bool(self._eos),
            "vocab_size": self.vocab_size,
            "fingerprint": self._fingerprint,
            "library": f"sentencepiece {metadata.version('sentencepiece')}",
        }

    def __repr__(self) -> str:
        return f"<tokenizer {self.name}>"


def _added(option: str, wanted: object, token: int) -> list[int]:
    if not isinstance(wanted, bool):
        raise lp.ConfigError(f"{option} must be True or False, not {wanted!r}")
    if wanted and token < 0:
        raise lp.ConfigError(f"{option} is set, but this vocabulary has no {option.upper()} token")
    return [token] if wanted else []
