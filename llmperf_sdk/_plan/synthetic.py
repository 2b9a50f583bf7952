"""The workload of generated prompts."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from random import Random

from llmperf_sdk._errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._plan.counting import COUNTS, Count, check_tokenizer
from llmperf_sdk._plan.lengths import Length, as_lengths, check_length, described, drawer, least
from llmperf_sdk._plan.sources import Text, source_of
from llmperf_sdk._plan.writer import PromptWriter
from llmperf_sdk._protocols import Context, Request, Tokenizer


class Synthetic:
    """Endless prompts of exact lengths, no two with the same opening unless sharing is asked for.

    Args:
        prompt_tokens: a length, a list to draw from, or ``Lengths``. It is the total: the system prompt and
            the prefix are part of it.
        output_tokens: the same, for the reply.
        count: what the length includes. "model" is what the model sees, with special tokens and chat
            template; "text" is the bare text; "server" asks the server what it adds.
        seed: without one, each run draws one and records it.
        text: "prose", "random" words of the vocabulary, or text files to take slices of.
        system: a system prompt. A backend without chat gets it in front of the prompt.
        prefix_tokens: start each prompt with a shared text of this length.
        prefixes: how many different shared texts there are.
        token_ids: send ids in place of text.
        turns: requests in each conversation. Later ones carry the model's real replies.
        turn_tokens: the bare length of each later message. By default, as much text as the first has.
        think_time: seconds from a reply to the next turn.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        prompt_tokens: Length,
        output_tokens: Length,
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
    ) -> None:
        check_tokenizer(tokenizer)
        check_choice("count", count, COUNTS)
        if seed is not None:
            check_count("seed", seed, 0)
        check_count("prefix_tokens", prefix_tokens, 0)
        check_length(prefix_tokens)
        check_count("prefixes", prefixes)
        check_count("turns", turns)
        check_amount("think_time", think_time, zero=True)
        rules = {
            "system must be text": isinstance(system, str | None),
            "prefixes goes with prefix_tokens": prefixes == 1 or prefix_tokens,
            "turn_tokens and think_time go with turns": turns > 1 or not (turn_tokens or think_time),
            "a conversation cannot be sent as token ids": turns == 1 or not token_ids,
        }
        if faults := [fault for fault, holds in rules.items() if not holds]:
            raise ConfigError("; ".join(faults))
        self.tokenizer, self.seed = tokenizer, seed
        self._prompt_tokens = as_lengths("prompt_tokens", prompt_tokens)
        self._output_tokens = as_lengths("output_tokens", output_tokens)
        self._turn_tokens = None if turn_tokens is None else as_lengths("turn_tokens", turn_tokens)
        self._count, self._source, self._system, self._token_ids = (
            count,
            source_of(text),
            system or None,
            token_ids,
        )
        self._prefix_tokens, self._prefixes = prefix_tokens, prefixes
        self._turns, self._think_time = turns, think_time

    def describe(self) -> dict[str, object]:
        optional = {
            "system": self._system,
            "prefix_tokens": self._prefix_tokens,
            "prefixes": self._prefix_tokens and self._prefixes,
            "token_ids": self._token_ids,
            "turns": self._turns > 1 and self._turns,
            "turn_tokens": self._turn_tokens and described(self._turn_tokens),
            "think_time": self._think_time,
        }
        return {
            "prompt_tokens": described(self._prompt_tokens),
            "output_tokens": described(self._output_tokens),
            "count": self._count,
            "text": self._source.name,
            **{name: value for name, value in optional.items() if value},
        }

    def requests(self, context: Context) -> Iterator[Request]:
        return self._share(context, 0, 1)

    def _share(self, context: Context, first: int, step: int) -> Iterator[Request]:
        """Every ``step``-th of ``requests``, from number ``first``. The others' prompts are not written."""
        seed = context.seed if self.seed is None else self.seed
        writer = PromptWriter(
            self.tokenizer,
            self._count,
            context,
            seed,
            source=self._source,
            system=self._system,
            token_ids=self._token_ids,
        )
        if (shortest := least(self._prompt_tokens)) is not None:
            writer.check_room(shortest, self._prefix_tokens)
        taken = writer.overhead + self._prefix_tokens
        system_tokens = len(self.tokenizer.encode(self._system)) if self._system else 0
        random = Random(f"{seed} lengths")
        prompt_length = drawer(self._prompt_tokens, random, taken + 1)
        output_length = drawer(self._output_tokens, random)
        turn_length = self._turn_tokens and drawer(self._turn_tokens, random)
        prefix_tokens, turns = self._prefix_tokens, range(1, self._turns)
        prefix_of = cache(lambda n: writer.texts.bare(prefix_tokens, n, "prefix") if prefix_tokens else "")
        groups: set[int] = set()
        for number in count():
            # Every share makes every draw, so that all agree.
            tokens, output_tokens = prompt_length(), output_length()
            group = random.randrange(self._prefixes) if self._prefixes > 1 else 0
            later = []
            for turn in turns:
                length = turn_length() if turn_length else tokens - taken
                later.append((number * self._turns + turn, length, output_length()))
            if number == first:
                first += step
                shared = (system_tokens if number else 0) + (prefix_tokens if group in groups else 0)
                yield Request(
                    **writer.fields(tokens, number, prefix=prefix_of(group), prefix_tokens=prefix_tokens),
                    output_tokens=output_tokens,
                    intended_cached_tokens=shared if self._system or prefix_tokens else None,
                    follow_ups=[self._later_turn(writer, *turn) for turn in later] if later else (),
                )
            groups.add(group)

    def _later_turn(self, writer: PromptWriter, number: int, tokens: int, output_tokens: int) -> Request:
        text = writer.texts.bare(tokens, number, "turn")
        return Request(text, output_tokens=output_tokens, think_time=self._think_time)
