"""A probe's experiments. Each is sized by what the earlier ones found, and by its share of the time."""

import math
from collections.abc import Sequence
from statistics import median

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._model.batching import Batcher, Job
from llmperf_sdk._model.costs import Limits, StepCosts
from llmperf_sdk._model.misfits import misfit_of
from llmperf_sdk._model.observations import Crowd
from llmperf_sdk._model.traits import Caching, Reach
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.driver import Steps
from llmperf_sdk._studies.probe_runs import ProbeRuns, Shape, failure_of

_GROWTH = 4
_SMALLEST_BUDGET = 32
_STEADY_STEPS = 16
_INJECTIONS = 24
_ROOM_FOR_A_TURN = 64
_BURST, _BLOCKING_SECONDS = 32, 0.08
_LEAST_PROMPT = 16
MOST_CHECKED = 400


class Unsuitable(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Experiments:
    costs: StepCosts

    def __init__(self, runs: ProbeRuns, seconds: float, longest: int, most_streams: int) -> None:
        self._runs, self._seconds, self._longest, self._most_streams = runs, seconds, longest, most_streams
        self.limits, self.caching, self.reach = Limits(), Caching(), Reach()
        self.shortest = 0
        """The shortest prompt that the chat template leaves room for."""
        self.context_tokens: float = math.inf
        self._held_at = 0
        """The most tokens that the wave would have had with one more stream than the limit."""

    def all(self) -> Steps[None]:
        yield from self._lone_requests()
        yield from self._prefix_cache()
        yield from self._waves()
        if self.reach.streams > 1:
            yield from self._injections()
            yield from self._full_cache()
            if self._held_at > (self.limits.kv_tokens or math.inf):  # memory may have held that wave back
                self.limits = evolve(self.limits, max_batch=None)
            yield from self._bursts()
        self._refuse_misfit()
        self.costs = self._runs.seen.costs(self.limits.step_tokens, thoroughly=True) or self.costs

    def seconds_for(self, shapes: Sequence[Shape], at_most: int | None = None) -> float:
        """Return how long these requests would take, by what is known so far."""
        batcher, end = (
            Batcher(self.costs, evolve(self.limits, max_batch=at_most or self.limits.max_batch)),
            0.0,
        )
        batcher.waiting += (Job(max(s.prompt_tokens, self.shortest), s.output_tokens, s.at) for s in shapes)
        while batcher.waiting or batcher.running:
            end = batcher.begin_step().end
            batcher.end_step()
        return end

    def _lone_requests(self) -> Steps[None]:
        """Time prompts of rising length, and the steps after each."""
        first = yield from self._runs.in_turn("a warm-up", [Shape("warm-up", 0, 2)], keep=False)
        self._require(first)
        self.shortest = tokens = first.records[0].prompt_tokens or 0
        result = yield from self._runs.in_turn("short prompts", [Shape("lone", 0, _STEADY_STEPS)] * 3)
        self._require(result)
        self._refuse_misfit(is_final=False)
        cached = [record.cached_tokens or 0 for record in result.records]
        self.caching = Caching(template_tokens=min(cached))
        self._take(result)
        longest = int(min(self._longest, self.context_tokens * 0.7))
        seconds = result.summary.ttft.min or 0
        while tokens < longest:
            # Until two lengths are known, all of the last time is taken to grow with the prompt.
            grown = seconds * (min(_GROWTH * tokens, longest) / tokens)
            if tokens > self.shortest and grown > 0.025 * self._seconds:
                break
            longer = min(_GROWTH * tokens, longest)
            result = yield from self._runs.in_turn(f"prompts of {longer:,}", [Shape("lone", longer, 6)] * 2)
            if result.summary.error_rate or any(
                f.code == "prompt_count_differs" for f in data_of(result).voiding_findings
            ):
                self.context_tokens = min(self.context_tokens, tokens / 0.7)
                break
            self._take(result)
            tokens, seconds = longer, result.summary.ttft.min or 0

    def _prefix_cache(self) -> Steps[None]:
        """Send a conversation of two turns. The second finds the first's prompt, and perhaps its reply."""
        tokens = max(self.shortest, min(self.reach.prompt_tokens - _ROOM_FOR_A_TURN, 1024))
        if tokens + _ROOM_FOR_A_TURN > self._longest:
            return
        result = yield from self._runs.in_turn(
            "a conversation", [Shape("first", tokens, 24, has_turn=True)], keep=False
        )
        if result.summary.succeeded == 2:
            first, turn = result.records
            has_cache = (first.ttft or 0) - (turn.ttft or 0) > self.costs.of_prefill(tokens) / 3
            if turn.cached_tokens is not None:
                has_cache = turn.cached_tokens > self.caching.template_tokens
            keeps_replies = turn.cached_tokens is None or turn.cached_tokens > tokens
            self.caching = evolve(
                self.caching, has_prefix_cache=has_cache, keeps_replies=has_cache and keeps_replies
            )

    def _waves(self) -> Steps[None]:
        """Send ever more short requests at once. They end one by one, which shows every size of batch."""
        size, left = 1, 0.45 * self._seconds
        while shapes := self._next_wave(size, left):
            size, left = len(shapes), left - self._worst_seconds(shapes)
            result = yield from self._runs.at_their_times(f"{size} at once", shapes)
            if result.summary.error_rate:
                return
            self._take(result)
            crowd = self._runs.seen.latest_crowd()
            if crowd.preempted_at:
                self.limits = evolve(self.limits, kv_tokens=crowd.preempted_at + crowd.streams)
                return
            if crowd.was_held and crowd.streams < size:
                self.limits = evolve(self.limits, max_batch=crowd.streams)
                self._held_at = (crowd.streams + 1) * (self.shortest + shapes[-1].output_tokens)
                return

    def _next_wave(self, last_size: int, seconds: float) -> list[Shape]:
        """Return a larger wave that fits the time and the context, or none."""
        largest = min(self._most_streams, max(6, _GROWTH * last_size))
        for size in (size for size in (largest, largest // 2) if size > last_size):
            least = _STEADY_STEPS + math.ceil(size * self.shortest / 128)
            spread = min(4 * size, 96) if self.costs.of_streams(1) * 100 < self._seconds / 8 else 2 * size
            shapes = [Shape("wave", 0, least + number * spread // size) for number in range(size)]
            if (
                self._worst_seconds(shapes) <= seconds
                and least + spread + self.shortest <= self.context_tokens
            ):
                return shapes
        return []

    def _worst_seconds(self, wave: Sequence[Shape]) -> float:
        """Return the time to set aside: if the limit is just above the last wave, it takes several rounds."""
        return 2 * self.seconds_for(wave) if self.reach.streams > 1 else 0.0

    def _injections(self) -> Steps[None]:
        """Send single prompts into one running stream, whose gaps show how the server fits them in."""
        yield from self._inject(self.shortest, _INJECTIONS, 0.06)
        tokens, longest = self.shortest, self.reach.prompt_tokens
        while tokens < min(longest, 6 * (self.limits.step_tokens or longest)):
            tokens = min(longest, _GROWTH * tokens)
            yield from self._inject(tokens, 3, 0.06)

    def _inject(self, tokens: int, most: int, share: float) -> Steps[None]:
        step = self.costs.of_decoding(1, self.shortest)
        chunks = math.ceil(tokens / (self.limits.step_tokens or max(_SMALLEST_BUDGET, tokens / _GROWTH - 1)))
        prefill = (
            self.costs.overhead + self.costs.of_prefill(tokens) + chunks * (step + self.costs.prefill_step)
        )
        every = 1.15 * prefill + 3 * step
        steps_each = math.ceil((every + step / 2 - self.costs.of_prefill(tokens)) / step) + 1
        times = min(most, max(2, int(share * self._seconds / every)))
        times = int(min(times, (self.context_tokens - self.shortest - 2 * _STEADY_STEPS) // steps_each))
        start = self.seconds_for([Shape("stream", 0, 6)])
        # Their moments within a step are spread evenly, so that the mean wait for one is half of it.
        moments = [start + n * (every + step / 2) + (n * 0.618 % 1) * step for n in range(times)]
        if not moments or moments[-1] + every > self._runs.seconds_left() - 0.25 * self._seconds:
            return
        shapes = [
            Shape("stream", 0, 8 + times * steps_each),
            *(Shape("injected", tokens, 1, at) for at in moments),
        ]
        result = yield from self._runs.at_their_times(f"prompts of {tokens:,} into a stream", shapes)
        if not result.summary.error_rate:
            seen = self._runs.seen
            budget = seen.step_tokens
            self.limits = evolve(self.limits, step_tokens=budget, mixes_prefill=seen.mixes_prefill)
            self._take(result)

    def _full_cache(self) -> Steps[None]:
        """Send as many long requests as there are seats, until some have to wait or are paused."""
        size, tokens = self.reach.streams, self.shortest
        while self.limits.kv_tokens is None:
            longer = self._affordable(size, min(self.reach.prompt_tokens, _GROWTH * 2 * tokens))
            if longer < 1.5 * tokens or not (crowd := (yield from self._crowd(size, tokens := longer))):
                return
            if crowd.was_held and not crowd.preempted_at:  # fill it with smaller requests, which then grow
                finer = max(self.shortest, int((crowd.tokens + tokens) * 1.05 / size))
                if self._affordable(size, finer) == finer and (
                    again := (yield from self._crowd(size, finer))
                ):
                    crowd, tokens = (
                        (again, finer) if again.was_held or again.preempted_at else (crowd, tokens)
                    )
            if crowd.preempted_at:
                self.limits = evolve(self.limits, kv_tokens=crowd.preempted_at + crowd.streams)
            elif crowd.was_held and crowd.streams < size:
                whole = tokens + self._outputs(size, tokens)
                self.limits = evolve(
                    self.limits, kv_tokens=int((crowd.streams + 0.5) * whole), reserves_output=True
                )

    def _bursts(self) -> Steps[None]:
        """Queue prompts behind a long one. A budget that no stream has shown then ends them in groups."""
        size, longest = min(self.reach.streams - 1, _BURST), self.reach.prompt_tokens
        tokens, seconds = 2 * self.shortest, 0.0
        blocker = min(longest, math.ceil(_BLOCKING_SECONDS / max(self.costs.of_prefill(1024) / 1024, 1e-9)))
        while not self.limits.step_tokens and size >= 7 and tokens <= longest:
            first = Shape("blocker", max(blocker, tokens), 1)
            shapes = [first, *[Shape("burst", tokens, 1, self.costs.overhead + 0.002)] * size]
            seconds += (needed := self.seconds_for(shapes))
            has_time = (
                seconds < 0.15 * self._seconds and needed < self._runs.seconds_left() - 0.2 * self._seconds
            )
            if not has_time or first.prompt_tokens + size * tokens > (self.limits.kv_tokens or math.inf):
                return
            result = yield from self._runs.at_their_times(f"a burst of prompts of {tokens:,}", shapes)
            if result.summary.error_rate:
                return
            self.limits = evolve(self.limits, step_tokens=self._runs.seen.latest_budget())
            tokens = tokens * (3 if size >= 24 else 2)

    def _outputs(self, size: int, tokens: int) -> int:
        """Return a length that outlasts the others' prefill, and by which the batch outgrows any gap."""
        prefill_steps = size * tokens / self.limits.step_tokens if self.limits.step_tokens else 4
        return _STEADY_STEPS + math.ceil(1.1 * prefill_steps + 1.5 * tokens / size)

    def _affordable(self, size: int, tokens: int) -> int:
        left = self._runs.seconds_left() - 0.25 * self._seconds
        while tokens > self.shortest:
            outputs = self._outputs(size, tokens)
            fits = tokens + outputs < self.context_tokens
            if fits and self.seconds_for([Shape("", tokens, outputs)] * size) < 0.45 * left:
                return tokens
            tokens = int(tokens * 0.75)
        return 0

    def _crowd(self, size: int, tokens: int) -> Steps[Crowd | None]:
        shapes = [Shape("crowd", tokens, self._outputs(size, tokens))] * size
        result = yield from self._runs.at_their_times(f"{size} prompts of {tokens:,} at once", shapes)
        if result.summary.error_rate:
            return None
        self._take(result)
        return self._runs.seen.latest_crowd()

    def _take(self, result: Result) -> None:
        """Fit the costs again, with the run that was kept last."""
        seen = self._runs.seen
        if not (seen.timeline and (costs := seen.costs(self.limits.step_tokens))):
            raise Unsuitable(_NO_STEPS)
        crowd, self.costs = seen.latest_crowd(), costs
        self.reach = Reach(
            prompt_tokens=max(self.reach.prompt_tokens, int(result.summary.prompt_tokens.max or 0)),
            streams=max(self.reach.streams, crowd.streams),
            kv_tokens=max(self.reach.kv_tokens, crowd.tokens),
        )

    def _require(self, result: Result) -> None:
        if result.summary.error_rate:
            raise ConfigError(f"the probe cannot begin: {failure_of(result).message}")
        if unfit := [f for f in result.findings if f.code in ("unknown_counts", "no_output")]:
            raise Unsuitable(unfit[0])
        if (
            median(
                (record.output_tokens or 0) / (record.requested_output_tokens or 1)
                for record in result.records
            )
            < 1
        ):
            raise Unsuitable(next((f for f in result.findings if f.code == "short_outputs"), _NO_STEPS))

    def _refuse_misfit(self, *, is_final: bool = True) -> None:
        misfit = misfit_of(self._runs.seen.timeline, self._runs.kept)
        if misfit and (is_final or misfit.code in ("no_token_times", "tokens_bunched")):
            raise Unsuitable(misfit)


_NO_STEPS = Finding(
    "no_token_times",
    "No step that only decoded was seen.",
    "Probe a server that streams, and forces the output length.",
)


def most_spent(longest: int, most_streams: int) -> dict[str, int]:
    """Return bounds on a probe's traffic, which hold on a server so fast that time never limits it."""
    lengths = math.ceil(math.log(longest / _LEAST_PROMPT, _GROWTH))
    crowds = math.ceil(math.log(longest / _LEAST_PROMPT, 2 * _GROWTH)) + 2
    waves = most_streams * 7 // 3 + 6
    singles = 6 + _INJECTIONS + 6 * (lengths + 1)
    return {
        "requests": singles + waves + crowds * most_streams + 2 * lengths * (_BURST + 1) + MOST_CHECKED,
        "prompt_tokens": longest * (12 + 4 * most_streams + 2 * (_BURST + lengths))
        + 4 * _LEAST_PROMPT * (singles + waves)
        + 1600 * MOST_CHECKED,
    }
