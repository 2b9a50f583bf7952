"""Several workloads at once."""

from collections.abc import Iterator, Mapping
from random import Random

from attrs import evolve

from llmperf_sdk._errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._protocols import Context, Request, Workload
from llmperf_sdk._protocols.abilities import describe


class Mix:
    """Draws each request from one of several workloads, and labels it with that workload's name.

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
            raise ConfigError('weights go by name, like {"chat": 3, "rag": 1}')
        for name, weight in (weights or {}).items():
            check_choice("workload", name, workloads)
            check_amount(f"the weight of {name}", weight)
        if seed is not None:
            check_count("seed", seed, 0)
        self._parts = dict(workloads)
        self._weights = [(weights or {}).get(name, 1) for name in workloads]
        self.seed = seed
        self.finite = any(getattr(part, "finite", False) for part in workloads.values())
        tokenizers = (getattr(part, "tokenizer", None) for part in workloads.values())
        self.tokenizer = next((tokenizer for tokenizer in tokenizers if tokenizer is not None), None)

    def describe(self) -> dict[str, object]:
        parts = {
            name: {"weight": weight, "seed": getattr(part, "seed", None), **describe(part)}
            for (name, part), weight in zip(self._parts.items(), self._weights, strict=True)
        }
        counts = {part.get("count") for part in parts.values()}
        return {"parts": parts, "count": counts.pop() if len(counts) == 1 else None}

    def requests(self, context: Context) -> Iterator[Request]:
        random = Random(f"{context.seed if self.seed is None else self.seed} mix")
        streams = {
            name: iter(part.requests(evolve(context, seed=random.getrandbits(48))))
            for name, part in self._parts.items()
        }
        # Each part shows its faults now, and not when a rare draw first reaches it.
        upcoming = {name: next(stream, None) for name, stream in streams.items()}
        for first in filter(None, upcoming.values()):
            context.check(first)
        while request := upcoming[name := random.choices(list(streams), self._weights)[0]]:
            yield evolve(request, label=name)
            upcoming[name] = next(streams[name], None)
