"""The workload of generated prompts."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from random import Random

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count, check_seed
from llmperf_sdk._core.protocols import Context, Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.batches import MAX_BATCH, batch_fields
from llmperf_sdk._prompts.counting import COUNTS, Count, check_tokenizer
from llmperf_sdk._prompts.images import MAX_IMAGES, ImageSize, as_size, with_images
from llmperf_sdk._prompts.lengths import (
    Length,
    as_lengths,
    check_length,
    described,
    draw,
    length_sampler,
    minimum_of,
)
from llmperf_sdk._prompts.sources import Text, source_of
from llmperf_sdk._prompts.writer import PromptWriter

_MAX_TURNS = 10_000
_QUERY_TOKENS = 16


class Synthetic:
    """A workload of endless prompts of exact lengths. No two start alike unless sharing is asked for.

    Args:
        prompt_tokens: a length, a list to draw from, or ``Lengths``. It is the total: the system prompt and
            the prefix are part of it.
        output_tokens: the same, for the reply. Embeddings and reranking need none.
        count: what the length includes. "model" is what the model sees, with special tokens and chat
            template; "text" is the bare text; "server" asks the server what it adds.
        seed: decides the prompts and lengths. Without one, each run draws one and records it.
        text: the source of words: "prose", "random" words of the vocabulary, or text files to take slices of.
        system: a system prompt. A backend without chat gets it in front of the prompt.
        prefix_tokens: start each prompt with a shared text of this length.
        prefixes: how many different shared texts there are.
        token_ids: send ids in place of text.
        turns: requests in each conversation. Later ones carry the model's real replies.
        turn_tokens: the tokens in each later message's text. By default, as much text as the first has.
        think_time: seconds from a reply to the next turn.
        images: how many images follow the text, whose length is ``prompt_tokens``. No two are alike.
        image_size: their side in pixels, or their width and height.
        batch_size: the texts to embed in each request, or the documents to rank. Each has ``prompt_tokens``.
        query_tokens: for reranking, the query's part of each length. By default 16, or less for short ones.
    """

    generates_prompts = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        prompt_tokens: Length,
        output_tokens: Length | None = None,
        count: Count = "model",
        seed: int | None = None,
        text: Text = "prose",
        system: str | None = None,
        prefix_tokens: int = 0,
        prefixes: int = 1,
        token_ids: bool = False,
        turns: int = 1,
        turn_tokens: Length | None = None,
        think_time: float = 0,
        images: int = 0,
        image_size: ImageSize = 512,
        batch_size: int = 1,
        query_tokens: int | None = None,
    ) -> None:
        check_tokenizer(tokenizer)
        check_choice("count", count, COUNTS)
        check_seed(seed)
        check_count("prefix_tokens", prefix_tokens, 0)
        check_length(prefix_tokens)
        check_count("prefixes", prefixes)
        check_count("turns", turns, maximum=_MAX_TURNS)
        check_amount("think_time", think_time, zero=True)
        check_count("images", images, 0, MAX_IMAGES)
        check_count("batch_size", batch_size, maximum=MAX_BATCH)
        if query_tokens is not None:
            check_count("query_tokens", query_tokens)
        rules = {
            "image_size goes with images": images or image_size == 512,
            "system must be text": isinstance(system, str | None),
            "prefixes goes with prefix_tokens": prefixes == 1 or prefix_tokens,
            "turn_tokens and think_time need turns of 2 or more": turns > 1
            or not (turn_tokens or think_time),
            "a conversation cannot be sent as token ids": turns == 1 or not token_ids,
        }
        if faults := [fault for fault, holds in rules.items() if not holds]:
            raise ConfigError("; ".join(faults))
        self.tokenizer, self.seed = tokenizer, seed
        self._prompt_tokens = as_lengths("prompt_tokens", prompt_tokens)
        self._output_tokens = None if output_tokens is None else as_lengths("output_tokens", output_tokens)
        self._turn_tokens = None if turn_tokens is None else as_lengths("turn_tokens", turn_tokens)
        self._count, self._source = count, source_of(text)
        self._system, self._token_ids = system or None, token_ids
        self._prefix_tokens, self._prefixes = prefix_tokens, prefixes
        self._turns, self._think_time = turns, think_time
        self._images, self._image_size = images, as_size(image_size)
        self._batch_size, self._query_tokens = batch_size, query_tokens
        self.source_files = None if system else self._source.files

    def describe(self) -> dict[str, object]:
        """Return the options that a result's settings keep."""
        optional = {
            "content": self._source.content,
            "system": self._system,
            "prefix_tokens": self._prefix_tokens,
            "prefixes": self._prefixes if self._prefix_tokens else None,
            "token_ids": self._token_ids,
            "turns": self._turns if self._turns > 1 else None,
            "turn_tokens": self._turn_tokens and described(self._turn_tokens),
            "think_time": self._think_time,
            "images": self._images,
            "image_size": self._images and list(self._image_size),
            "batch_size": self._batch_size if self._batch_size > 1 else None,
            "query_tokens": self._query_tokens,
        }
        return {
            "prompt_tokens": described(self._prompt_tokens),
            "output_tokens": self._output_tokens and described(self._output_tokens),
            "count": self._count,
            "text": self._source.name,
            **{name: value for name, value in optional.items() if value},
        }

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        """Yield requests without end."""
        self._check_suits(context)
        seed = context.seed if self.seed is None else self.seed
        usual_tokens, query_tokens = draw(self._prompt_tokens, Random(0)), 0
        if context.task == "rerank":
            room = minimum_of(self._prompt_tokens) or usual_tokens
            query_tokens = self._query_tokens or max(1, min(_QUERY_TOKENS, room // 4))
        writer = PromptWriter(
            self.tokenizer,
            self._count,
            context,
            seed,
            source=self._source,
            system=self._system,
            token_ids=self._token_ids,
            usual_tokens=usual_tokens,
            has_prefix=bool(self._prefix_tokens),
            query_tokens=query_tokens,
        )
        if (shortest := minimum_of(self._prompt_tokens)) is not None:
            writer.check_room(shortest, self._prefix_tokens)
        taken = writer.overhead + self._prefix_tokens
        system_tokens = len(self.tokenizer.encode(self._system)) if self._system else 0
        opening_tokens = system_tokens + max(writer.tool_tokens, 0)
        random = Random(f"{seed} lengths")
        prompt_length = length_sampler(self._prompt_tokens, random, taken + 1)
        if query_tokens or self._batch_size > 1:
            for number in count():
                lengths = [prompt_length() for _ in range(self._batch_size)]
                if number in context.share:
                    yield Request(**batch_fields(writer, lengths, number, query_tokens))
        output_length = length_sampler(self._output_tokens or as_lengths("output_tokens", 1), random)
        turn_length = self._turn_tokens and length_sampler(self._turn_tokens, random)
        prefix_tokens, turns = self._prefix_tokens, range(1, self._turns)
        prefix_of = cache(lambda n: writer.texts.bare(prefix_tokens, n, "prefix") if prefix_tokens else "")
        groups: set[int] = set()
        for number in count():
            # Each worker draws for every request, not only its own, so that all workers agree.
            tokens, output_tokens = prompt_length(), output_length()
            group = random.randrange(self._prefixes) if self._prefixes > 1 else 0
            later = []
            for turn in turns:
                length = turn_length() if turn_length else tokens - taken
                later.append((number * self._turns + turn, length, output_length()))
            if number in context.share:
                shared = (opening_tokens if number else 0) + (prefix_tokens if group in groups else 0)
                fields = writer.fields(tokens, number, prefix=prefix_of(group), prefix_tokens=prefix_tokens)
                if self._images:
                    fields = with_images(
                        fields, self._images, self._image_size, Random(f"{seed} image {number}")
                    )
                yield Request(
                    **fields,
                    output_tokens=output_tokens,
                    intended_cached_tokens=shared if opening_tokens or prefix_tokens else None,
                    follow_ups=[self._later_turn(writer, context, *turn) for turn in later] if later else (),
                    cache_salt=context.cache_salt,
                )
            groups.add(group)

    def _check_suits(self, context: Context) -> None:
        generates, is_batched = context.task == "generate", self._batch_size > 1 or context.task == "rerank"
        rules = {
            "give output_tokens, the length of each reply": self._output_tokens or not generates,
            "batch_size needs a backend for embeddings or reranking": self._batch_size == 1 or not generates,
            "query_tokens needs a backend for reranking": not self._query_tokens or context.task == "rerank",
            "images need a backend that sends chat": not self._images or context.form == "chat",
            "embeddings and reranking have no turns": self._turns == 1 or generates,
            "batches take no prefix_tokens or token_ids": not (
                is_batched and (self._prefix_tokens or self._token_ids)
            ),
            "reranking takes no system prompt": not (self._system and context.task == "rerank"),
        }
        if faults := [fault for fault, holds in rules.items() if not holds]:
            raise ConfigError("; ".join(faults))

    def _later_turn(
        self, writer: PromptWriter, context: Context, number: int, tokens: int, output_tokens: int
    ) -> Request:
        text = writer.texts.bare(tokens, number, "turn")
        return Request(
            text, output_tokens=output_tokens, think_time=self._think_time, cache_salt=context.cache_salt
        )
