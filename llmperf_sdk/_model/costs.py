"""What a batching server's steps cost, and what limits them."""

from bisect import bisect_left
from itertools import pairwise

from attrs import evolve, frozen


@frozen(kw_only=True)
class StepCosts:
    """A step's time is that of its decoding plus that of its prefill. All are seconds."""

    overhead: float = 0.0
    """From a request's sending until it can join a step."""
    decode: tuple[tuple[float, float], ...]
    """Numbers of streams, each with its step's time. Others lie on the line through the nearest two."""
    per_context_token: float = 0.0
    """What each token in the decoding streams' contexts adds."""
    per_prefill_token: float = 0.0
    per_attended_token: float = 0.0
    """What each pair of a prefilled token and an earlier one adds."""
    prefill_step: float = 0.0
    """The fixed time of a step that only prefills."""
    mixed_step: float = 0.0
    """What any prefill adds to a step that decodes."""
    free_tokens: float = 0.0
    """So many of a step's tokens, its streams' included, cost no prefill time, as it waits for memory."""

    def __attrs_post_init__(self) -> None:
        streams = [n for n, _ in self.decode]
        if len(streams) < 2 or not all(0 < a < b < 1e18 for a, b in pairwise(streams)):
            raise ValueError("decode needs at least two rising numbers of streams")
        times = [self.overhead, self.per_context_token, self.per_prefill_token, self.per_attended_token]
        times += [
            self.prefill_step,
            self.mixed_step,
            self.free_tokens,
            *(seconds for _, seconds in self.decode),
        ]
        if not all(0 <= seconds < 1e18 for seconds in times):
            raise ValueError("a cost is negative or not finite")

    def of_streams(self, streams: float) -> float:
        """Return a decoding step's time, without its contexts."""
        right = min(max(bisect_left(self.decode, (streams,)), 1), len(self.decode) - 1)
        (fewer, shorter), (more, longer) = self.decode[right - 1 : right + 1]
        return max(0.0, shorter + (longer - shorter) * (streams - fewer) / (more - fewer))

    def of_decoding(self, streams: float, context_tokens: float) -> float:
        return self.of_streams(streams) + self.per_context_token * context_tokens

    def of_prefill(self, tokens: float, after: float = 0) -> float:
        """Return the time for so many tokens of a prompt, which follow ``after`` others."""
        return tokens * (self.per_prefill_token + self.per_attended_token * (after + tokens / 2))

    def of_any_prefill(self, tokens: float, streams: int) -> float:
        """Return what a step adds to its prompts' times, for having so many of their tokens."""
        free = min(tokens, max(0.0, self.free_tokens - streams))
        return (self.mixed_step if streams else self.prefill_step) - free * self.per_prefill_token


def with_decoding_scaled(costs: StepCosts, factor: float) -> StepCosts:
    decode = tuple((streams, seconds * factor) for streams, seconds in costs.decode)
    return evolve(costs, decode=decode, per_context_token=costs.per_context_token * factor)


@frozen(kw_only=True)
class Limits:
    """The scheduler's limits and habits. None is no limit."""

    max_batch: int | None = None
    step_tokens: int | None = None
    kv_tokens: int | None = None
    mixes_prefill: bool = True
    """Prompts share their steps with the streams. Otherwise they come first, and the streams wait."""
    reserves_output: bool = False
    """A request is admitted only if its whole output fits too, and so none is ever preempted."""

    def __attrs_post_init__(self) -> None:
        if any(
            limit is not None and limit < 1 for limit in (self.max_batch, self.step_tokens, self.kv_tokens)
        ):
            raise ValueError("a limit is below 1")
