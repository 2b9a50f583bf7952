"""The workload of the user's own prompts."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain, repeat
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any

from attrs import evolve

from llmperf_sdk._errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._plan.counting import COUNTS, Count, PromptCounter, check_tokenizer, counter_for
from llmperf_sdk._plan.lengths import Length, as_lengths, described, draw
from llmperf_sdk._plan.recorded.fields import columns_for
from llmperf_sdk._plan.recorded.files import checked_path, file_rows
from llmperf_sdk._plan.recorded.iterables import repeatable
from llmperf_sdk._plan.recorded.rows import Row, RowReader
from llmperf_sdk._protocols import Context, Finding, Request, Tokenizer
from llmperf_sdk._protocols.request import prompt_json

_PROBES = [Request(text, output_tokens=1) for text in ("Count these words", "Now count a few more of them")]
_SETTINGS = ("output_tokens", "temperature", "top_p", "top_k", "seed", "tools", "at")
# Servers write these into the prompt, or change its template by them.
_ALTER_PROMPT = frozenset(
    "add_generation_prompt add_special_tokens chat_template chat_template_kwargs continue_final_message "
    "documents functions messages prompt reasoning_effort response_format suffix system tools "
    "truncate_prompt_tokens".split()
)


class Dataset:
    """The user's own prompts, in their order. A run that needs more than there are starts over.

    Args:
        source: a file of text lines, JSON, JSON Lines or CSV, or an iterable of texts, dicts, message lists
            or requests.
        tokenizer: counts each prompt, and the recorded replies that give output lengths.
        output_tokens: a length, a list to draw from, or ``Lengths``, for rows that state none.
        column: the key or column that holds the prompt. Unknown ones are then ignored.
        count: what a prompt's length includes, as for ``Synthetic``.
        multi_turn: send a conversation's later user messages too, each after the model's real reply.
        think_time: seconds from a reply to the next turn.
        seed: for drawing output lengths. Without one, each run draws one and records it.
    """

    finite = True

    def __init__(
        self,
        source: str | PathLike[str] | Iterable[Any],
        tokenizer: Tokenizer | None = None,
        *,
        output_tokens: Length | None = None,
        column: str | None = None,
        count: Count = "model",
        multi_turn: bool = False,
        think_time: float = 0,
        seed: int | None = None,
    ) -> None:
        check_choice("count", count, COUNTS)
        check_amount("think_time", think_time, zero=True)
        if tokenizer is not None:
            check_tokenizer(tokenizer)
        elif count == "server":
            raise ConfigError('count="server" needs a tokenizer')
        if seed is not None:
            check_count("seed", seed, 0)
        if not isinstance(column, str | None) or column == "":
            raise ConfigError(f"column must be the name of a column, not {column!r}")
        self.tokenizer, self.seed = tokenizer, seed
        self._source = checked_path(source) if isinstance(source, str | PathLike) else repeatable(source)
        self._name = str(self._source) if isinstance(self._source, Path) else f"the {type(source).__name__}"
        self._lengths = None if output_tokens is None else as_lengths("output_tokens", output_tokens)
        self._column, self._count = column, count
        self._multi_turn, self._think_time = multi_turn, think_time

    def describe(self) -> dict[str, object]:
        optional = {
            "output_tokens": self._lengths and described(self._lengths),
            "column": self._column,
            "multi_turn": self._multi_turn,
            "think_time": self._think_time,
        }
        return {"source": self._name, "count": self._count, **{k: v for k, v in optional.items() if v}}

    def requests(self, context: Context) -> Iterator[Request]:
        if isinstance(self._source, Path | Sized):
            for _ in self._rows(context, check=True):
                pass
        counter = None
        if self.tokenizer is not None:
            counter = counter_for(self.tokenizer, self._count, context, _PROBES)
        random = Random(f"{context.seed if self.seed is None else self.seed} lengths")
        check = not isinstance(self._source, Path | Sized)
        while True:
            for row in self._rows(context, check=check):
                request = self._with_lengths(row, random)
                if counter and (tokens := self._prompt_tokens(request, counter)) is not None:
                    request = evolve(request, prompt_tokens=tokens)
                yield request
            if not context.bounded:
                return
            check = False

    def _rows(self, context: Context, *, check: bool) -> Iterator[Row]:
        in_file = isinstance(self._source, Path)
        reader = RowReader(
            column=self._column,
            strict=in_file,
            multi_turn=self._multi_turn,
            think_time=self._think_time,
            form=context.form,
        )
        unit = "line" if in_file else "row"
        kinds: set[object] = set()
        kept = skipped = first_skipped = 0
        for number, value in self._numbered():
            try:
                if (row := reader.read(value)) and check:
                    self._check(row, context, kinds)
            except ConfigError as error:
                raise ConfigError(f"{self._name}, {unit} {number}: {error}") from None
            if row:
                kept += 1
                yield row
                continue
            skipped, first_skipped = skipped + 1, first_skipped or number
            # A run may end before a generator does, so its count cannot be waited for.
            if check and skipped == 1 and not isinstance(self._source, Path | Sized):
                context.report(self._skipped("Some", f"{unit} {number}"))
        if not kept:
            cause = f", {unit} {first_skipped}: no row has a user turn" if skipped else " has no rows"
            raise ConfigError(f"{self._name}{cause}, so there is nothing to send")
        if check and skipped and isinstance(self._source, Path | Sized):
            context.report(self._skipped(f"{skipped:,} of {kept + skipped:,}", f"{unit} {first_skipped}"))

    def _numbered(self) -> Iterator[tuple[int, Any]]:
        if isinstance(self._source, Path):
            return file_rows(self._source, columns_for(self._column), text_lines=self._column is None)
        return enumerate(self._source, 1)

    def _skipped(self, how_many: str, first: str) -> Finding:
        return Finding(
            "rows_skipped",
            f"{how_many} rows of {self._name} have no user turn and were skipped, the first at {first}.",
            "Remove those rows, or give each a user message.",
        )

    def _check(self, row: Row, context: Context, kinds: set[object]) -> None:
        turns = [row.request, *row.request.follow_ups]
        for turn in turns:
            prompt_json(turn)
        if (kind := (len(turns) > 1, frozenset(map(_kind, turns)))) not in kinds:
            kinds.add(kind)
            context.check(self._with_lengths(row, Random(0), measure=False))

    def _with_lengths(self, row: Row, random: Random, *, measure: bool = True) -> Request:
        def fill(turn: Request, reply: str | None) -> Request:
            if turn.output_tokens is None and self._lengths:
                return evolve(turn, output_tokens=draw(self._lengths, random))
            if turn.output_tokens is None and reply and self.tokenizer is not None:
                return evolve(turn, output_tokens=max(1, len(self.tokenizer.encode(reply))) if measure else 1)
            return turn

        first, *later = map(fill, [row.request, *row.request.follow_ups], chain(row.replies, repeat(None)))
        return evolve(first, follow_ups=later or ()) if first.follow_ups != () else first

    def _prompt_tokens(self, request: Request, counter: PromptCounter) -> int | None:
        """None where the count could be wrong."""
        if request.tools or not _ALTER_PROMPT.isdisjoint(request.extra_body or ()):
            return None
        # What the server adds was measured for a single message.
        if request.messages and (self._count == "server" or not _is_plain(request)):
            return None
        try:
            return counter(request.prompt, request.messages)
        except ConfigError:  # the template refuses these messages; the server's answer goes on the record
            return None


def _is_plain(request: Request) -> bool:
    return all(len(m) == 2 and isinstance(m.get("content"), str) for m in request.messages or ())


def _kind(turn: Request) -> object:
    """Equal for requests that a backend would accept or refuse alike."""
    settings = tuple(getattr(turn, name) is None for name in _SETTINGS)
    return type(turn.prompt), _is_plain(turn), settings, len(turn.stop), frozenset(turn.extra_body or ())
