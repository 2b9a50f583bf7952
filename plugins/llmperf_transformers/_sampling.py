"""Chooses tokens. transformers' own sampling would draw from torch's global random state."""

from importlib import import_module
from typing import Any

import llmperf_sdk as lp

_DEFAULT_TOP_K = 50  # generate()'s, where the model's config has none
_OTHER_WARPERS = {
    "min_p": "MinPLogitsWarper",
    "typical_p": "TypicalLogitsWarper",
    "epsilon_cutoff": "EpsilonLogitsWarper",
    "eta_cutoff": "EtaLogitsWarper",
}


class Sampler:
    """Chooses each token. Settings that the request leaves unset come from the model's generation config."""

    def __init__(self, request: lp.Request, config: Any, device: Any) -> None:
        self._torch, transformers = import_module("torch"), import_module("transformers")
        asked = {name: getattr(request, name) for name in ("temperature", "top_k", "top_p")}
        temperature, top_k, top_p = (getattr(config, n) if v is None else v for n, v in asked.items())
        self._warpers: list[Any] = []
        self._generator = None
        if temperature == 0 or not (config.do_sample or any(v is not None for v in asked.values())):
            return
        self._generator = self._torch.Generator(device)
        if request.seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(request.seed % 2**64)
        if temperature is not None:
            self._warpers.append(transformers.TemperatureLogitsWarper(float(temperature)))
        if (top_k := _DEFAULT_TOP_K if top_k is None else top_k) > 0:
            self._warpers.append(transformers.TopKLogitsWarper(top_k))
        if top_p is not None and top_p < 1:
            self._warpers.append(transformers.TopPLogitsWarper(top_p))
        for name, warper in _OTHER_WARPERS.items():
            if 0 < (value := getattr(config, name, None) or 0) < 1:
                self._warpers.append(getattr(transformers, warper)(value))

    def choose(self, ids: Any, scores: Any) -> int:
        if self._generator is None:
            return int(scores.argmax())
        for warp in self._warpers:
            scores = warp(ids, scores)
        return int(self._torch.multinomial(scores.softmax(-1), 1, generator=self._generator))
