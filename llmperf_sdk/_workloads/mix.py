"""Several workloads at once."""

from collections.abc import Iterator, Mapping
from random import Random

from attrs import evolve

from llmperf_sdk._core.abilities import describe, source_files_of
from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_seed
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Context, Workload
from llmperf_sdk._core.request import Request


class Mix:
    """A workload that draws each request from one of several others, and labels it with that one's name.

    ``weights`` are by name, and 1 where left out. The mix ends when any part does, since its shares would
    change otherwise.
    """

    def __init__(
        self,
        workloads: Mapping[str, Workload],
        *,
        weights: Mapping[str, float] | None = None,
        seed: int | None = None,
    ) -> None:
        named = isinstance(workloads, Mapping) and all(isinstance(name, str) for name in workloads)
        if not (named and workloads and all(isinstance(part, Workload) for part in workloads.values())):
            raise ConfigError('a mix takes names and workloads, like {"chat": Synthetic(...), "rag": ...}')
        if not isinstance(weights, Mapping | None):
            raise ConfigError('weights must map names to numbers, like {"chat": 3, "rag": 1}')
        for name, weight in (weights or {}).items():
            check_choice("workload", name, workloads)
            check_amount(f"the weight of {name}", weight)
        check_seed(seed)
        self._parts = dict(workloads)
        self._weights = [(weights or {}).get(name, 1) for name in workloads]
        self.seed = seed
        self.finite = any(getattr(part, "finite", False) for part in workloads.values())
        self.generates_prompts = all(
            getattr(part, "generates_prompts", False) and getattr(part, "seed", None) is None
            for part in workloads.values()
        )
        self.mask = mask_of(*workloads.values())
        self.source_files = source_files_of(*workloads.values())
        tokenizers = (getattr(part, "tokenizer", None) for part in workloads.values())
        self.tokenizer = next((tokenizer for tokenizer in tokenizers if tokenizer is not None), None)

    def describe(self) -> dict[str, object]:
        """Return each part's weight, seed and options, for a result's settings."""
        parts = {
            name: {"weight": weight, "seed": getattr(part, "seed", None), **describe(part)}
            for (name, part), weight in zip(self._parts.items(), self._weights, strict=True)
        }
        counts = {part.get("count") for part in parts.values()}
        return {"parts": parts, "count": counts.pop() if len(counts) == 1 else None}

    def requests(self, context: Context) -> Iterator[Request]:
        """Yield requests from the parts, drawn by weight, until one part ends."""
        random = Random(f"{context.seed if self.seed is None else self.seed} mix")
        streams = {
            name: iter(part.requests(_context_for(part, context, random.getrandbits(48))))
            for name, part in self._parts.items()
        }
        # Each part raises its errors now, and not when a rare draw first reaches it.
        upcoming = {name: next(stream, None) for name, stream in streams.items()}
        for first in filter(None, upcoming.values()):
            context.check(first)
        while request := upcoming[name := random.choices(list(streams), self._weights)[0]]:
            later = [evolve(turn, label=None) for turn in request.follow_ups]  # they take the first turn's
            yield evolve(request, label=name, follow_ups=later or ())
            upcoming[name] = next(streams[name], None)


def _context_for(part: Workload, context: Context, seed: int) -> Context:
    own = getattr(part, "tokenizer", None)
    return evolve(context, seed=seed, tokenizer=context.tokenizer if own is None else own)
