"""The loaded model. Everything here blocks, so none of it runs on the event loop."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from attrs import frozen

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_transformers._sampling import Sampler
from llmperf_transformers._text import TextStream


@frozen
class Step:
    """One generated token."""

    text: str
    detail: types.Token | None
    finish_reason: str | None


class _StopGeneration(Exception):
    """Breaks out of transformers' generation loop."""


class Model:
    def __init__(self, name: str, device: str, dtype: str, **source: Any) -> None:
        self._torch, transformers = import_module("torch"), import_module("transformers")
        self._processors = transformers.LogitsProcessorList
        version = tuple(map(int, transformers.__version__.split(".")[:2]))
        precision = {"dtype" if version >= (4, 56) else "torch_dtype": dtype}
        with _without_progress_bars(transformers.utils.logging):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
            model = transformers.AutoModelForCausalLM.from_pretrained(name, **precision, **source)
        self._model = model.to(device)
        eos_ids = model.generation_config.eos_token_id
        self._eos_ids: list[int] = [eos_ids] if isinstance(eos_ids, int) else list(eos_ids or ())
        self._special = {*self._tokenizer.all_special_ids, *self._eos_ids}
        self._special |= {id for id, token in self._tokenizer.added_tokens_decoder.items() if token.special}
        self.context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.lock = threading.Lock()
        """Held while generating, since two runs may share the model."""

    def describe(self) -> dict[str, object]:
        return {
            "device": str(self._model.device),
            "dtype": str(self._model.dtype).removeprefix("torch."),
            "threads": self._torch.get_num_threads(),
            "torch": str(self._torch.__version__),
        }

    def encode(self, request: lp.Request, *, chat: bool) -> list[int]:
        prompt = request.prompt
        if chat:
            messages = list(map(dict, request.messages or [{"role": "user", "content": prompt}]))
            try:
                prompt = self._tokenizer.apply_chat_template(
                    messages, add_generation_prompt=True, tokenize=False
                )
            except Exception as error:  # a template can raise anything
                raise lp.ConfigError(
                    f'cannot apply the chat template ({error}); try api="completions"'
                ) from error
        if isinstance(prompt, str):
            prompt = self._tokenizer.encode(prompt, add_special_tokens=not chat, verbose=False)
        ids, size = list(prompt or ()), self._model.get_input_embeddings().num_embeddings
        if not ids or min(ids) < 0 or max(ids) >= size:
            raise lp.ConfigError(f"a prompt needs at least one token, and ids from 0 to {size - 1}")
        return ids

    def detail(self, token: int, logprob: float | None = None) -> types.Token:
        text = self._tokenizer.decode([token], clean_up_tokenization_spaces=False)
        return types.Token(token, text, logprob, token in self._special)

    def generate(
        self, request: lp.Request, prompt: list[int], limit: int, emit: Callable[[Step], bool]
    ) -> None:
        """Generate up to ``limit`` tokens. ``emit`` gets each one, and returns whether to go on."""
        sampler = Sampler(request, self._model.generation_config, self._model.device)
        stream = TextStream(self._decode, prompt, request.stop)

        def choose(ids: Any, scores: Any) -> Any:
            logprobs = scores.log_softmax(-1) if request.token_detail else None
            if request.output_tokens:
                scores[:, self._eos_ids] = -math.inf
            token = sampler.choose(ids, scores)
            ended, full = token in self._eos_ids, ids.shape[1] - len(prompt) + 1 >= limit
            text = stream.add(token, last=ended or full)
            reason = None
            if ended or stream.stopped:
                reason = "stop"
            elif full:
                reason = "length"
            detail = None if logprobs is None else self.detail(token, float(logprobs[0, token]))
            if not emit(Step(text, detail, reason)) or reason:
                raise _StopGeneration
            scores.fill_(-math.inf)[0, token] = 0  # leaves greedy search no other choice
            return scores

        inputs = self._torch.tensor([prompt], device=self._model.device)
        with suppress(_StopGeneration):
            self._model.generate(
                inputs,
                attention_mask=self._torch.ones_like(inputs),
                logits_processor=self._processors([choose]),
                max_new_tokens=limit,
                do_sample=False,
                num_beams=1,
                pad_token_id=0,  # unused with one sequence, but its absence is logged
            )

    def _decode(self, ids: Sequence[int]) -> str:
        shown = [token for token in ids if token not in self._special]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))


@contextmanager
def _without_progress_bars(logging: Any) -> Iterator[None]:
    if not hasattr(logging, "set_tqdm_hook"):  # the older switch also resets the hub client's settings
        yield
        return
    before = logging.set_tqdm_hook(lambda make, args, options: make(*args, **{**options, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)
