"""The workload that replays the timing and lengths of real traffic."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import takewhile
from os import PathLike

from llmperf_sdk._errors import ConfigError, check_choice, check_count
from llmperf_sdk._plan.counting import COUNTS, Count, check_tokenizer
from llmperf_sdk._plan.recorded.arrivals import BLOCK_TOKENS, Arrival, arrivals
from llmperf_sdk._plan.recorded.files import checked_path
from llmperf_sdk._plan.recorded.times import Timeline
from llmperf_sdk._plan.sources import Text, source_of
from llmperf_sdk._plan.writer import PromptWriter
from llmperf_sdk._protocols import Context, Finding, Request, Tokenizer

_CACHED_BLOCKS = 1024


class Trace:
    """A Mooncake, Azure or BurstGPT trace, with generated prompts of the recorded lengths.

    The load ``Replay`` sends each at its recorded time. The trace is never repeated.

    Args:
        path: also a table of timestamp (in seconds), prompt_tokens and output_tokens.
        count: what a prompt's length includes, as for ``Synthetic``.
        seed: without one, each run draws one and records it.
        text: "prose", "random" words of the vocabulary, or text files to take slices of.
        min_prompt_tokens: skip rows with shorter prompts.
        max_prompt_tokens: skip rows with longer prompts.
    """

    finite = True

    def __init__(
        self,
        path: str | PathLike[str],
        tokenizer: Tokenizer,
        *,
        count: Count = "model",
        seed: int | None = None,
        text: Text = "prose",
        min_prompt_tokens: int | None = None,
        max_prompt_tokens: int | None = None,
    ) -> None:
        check_tokenizer(tokenizer)
        check_choice("count", count, COUNTS)
        if seed is not None:
            check_count("seed", seed, 0)
        if min_prompt_tokens is not None:
            check_count("min_prompt_tokens", min_prompt_tokens, 0)
        if max_prompt_tokens is not None:
            check_count("max_prompt_tokens", max_prompt_tokens, min_prompt_tokens or 1)
        self.tokenizer, self.seed = tokenizer, seed
        self._path, self._count, self._source = checked_path(path), count, source_of(text)
        self._min, self._max = min_prompt_tokens, max_prompt_tokens

    def describe(self) -> dict[str, object]:
        limits = {"min_prompt_tokens": self._min, "max_prompt_tokens": self._max}
        return {
            "source": str(self._path),
            "count": self._count,
            "text": self._source.name,
            **{name: limit for name, limit in limits.items() if limit},
        }

    def requests(self, context: Context) -> Iterator[Request]:
        orders, shortest = self._survey(context)
        seed = context.seed if self.seed is None else self.seed
        writer = PromptWriter(self.tokenizer, self._count, context, seed, source=self._source)
        if shortest.prompt_tokens <= writer.overhead:
            raise ConfigError(
                f"{self._path}, line {shortest.line}: a prompt of {shortest.prompt_tokens} tokens has no "
                f"room for text, since special tokens and the chat template take {writer.overhead}. Use "
                f'count="text", or skip such rows with min_prompt_tokens={writer.overhead + 1}'
            )
        block = lru_cache(_CACHED_BLOCKS)(partial(writer.texts.block, BLOCK_TOKENS))
        seen: set[int] = set()
        for number, row in enumerate(filter(self._wanted, arrivals(self._path, Timeline(orders)))):
            blocks = row.blocks or ()
            shared = BLOCK_TOKENS * len(list(takewhile(seen.__contains__, blocks)))
            seen.update(blocks)
            lead = [piece for hash_id in blocks for piece in block(hash_id)]
            yield Request(
                **writer.fields(row.prompt_tokens, number, lead=lead),
                output_tokens=row.output_tokens,
                at=row.at,
                intended_cached_tokens=min(shared, row.prompt_tokens) if blocks else None,
            )

    def _wanted(self, row: Arrival) -> bool:
        return row.output_tokens > 0 and (self._min or 1) <= row.prompt_tokens <= (self._max or math.inf)

    def _survey(self, context: Context) -> tuple[list[str], Arrival]:
        """Checks the whole file. Gives the order in which to read its dates, and its shortest prompt."""
        timeline, shortest = Timeline(), None
        rows = empty = outside = with_images = first_skipped = 0
        for row in arrivals(self._path, timeline):
            rows += 1
            if self._wanted(row):
                with_images += row.has_images
                if shortest is None or row.prompt_tokens < shortest.prompt_tokens:
                    shortest = row
                continue
            first_skipped = first_skipped or row.line
            if row.prompt_tokens and row.output_tokens:
                outside += 1
            else:
                empty += 1
        if doubt := timeline.doubt():
            raise ConfigError(f"{self._path}, {doubt}")
        causes = {"with zero tokens": empty, "outside min_prompt_tokens and max_prompt_tokens": outside}
        why = " and ".join(f"{n:,} {cause}" for cause, n in causes.items() if n)
        if shortest is None:
            cause = f", line {first_skipped}: every row is skipped ({why})" if rows else " has no rows"
            raise ConfigError(f"{self._path}{cause}, so there is nothing to send")
        if why:
            message = (
                f"{empty + outside:,} of {rows:,} rows of {self._path} were skipped ({why}), the first at "
                f"line {first_skipped}, so the load is lighter than the trace's."
            )
            remedy = "Widen the limits, if any. Zero tokens mark a request that failed when it was recorded."
            context.report(Finding("rows_skipped", message, remedy))
        if with_images:
            message = f"{with_images:,} rows of {self._path} had images, and are sent as text alone."
            context.report(Finding("images_left_out", message, "Read the result as one for text traffic."))
        return timeline.orders[:1], shortest
