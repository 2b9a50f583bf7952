"""The workload of the user's own prompts."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, repeat
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count, check_seed
from llmperf_sdk._core.protocols import Context, Finding, Tokenizer, in_round
from llmperf_sdk._core.request import REQUEST_FIELDS, Message, Request, prompt_json
from llmperf_sdk._datasets.agentic import conversations, is_message_row
from llmperf_sdk._datasets.batches import in_batches
from llmperf_sdk._datasets.content import content_id
from llmperf_sdk._datasets.fields import columns_for
from llmperf_sdk._datasets.files import RowFile
from llmperf_sdk._datasets.iterables import repeatable
from llmperf_sdk._datasets.layouts import has_input
from llmperf_sdk._datasets.rows import DatasetRow, RowReader
from llmperf_sdk._datasets.values import plain_name
from llmperf_sdk._prompts.batches import MAX_BATCH
from llmperf_sdk._prompts.counting import (
    COUNTS,
    PROBE_OUTPUT_TOKENS,
    Count,
    OptionsNotTaken,
    PromptCounter,
    check_tokenizer,
    counter_for,
    template_options,
)
from llmperf_sdk._prompts.lengths import Length, as_lengths, described, draw

_PROBES = [
    Request(text, output_tokens=PROBE_OUTPUT_TOKENS)
    for text in (
        "Count these words",
        "Now count some more: 1234567 unforeseeably miscellaneous CamelCase words",
    )
]
# Servers write these into the prompt, in ways that a chat template does not show.
_ALTER_PROMPT = frozenset(
    "add_special_tokens functions messages prompt response_format suffix system "
    "truncate_prompt_tokens".split()
)


class Dataset:
    """A workload of your own prompts, in their order. A run that needs more than there are starts over.

    A row that is sent again is kept from the server's cache, where the backend has a way.

    Args:
        source: a file of text lines, JSON, JSON Lines, CSV, .xlsx or Parquet, which may be gzipped, or an
            iterable of texts, dicts, message lists or requests.
        tokenizer: counts each prompt, and the recorded replies that give output lengths.
        output_tokens: a length, a list to draw from, or ``Lengths``, for rows that state none.
        column: the key or column that holds the prompt. Unknown keys and columns are then ignored.
        count: what a prompt's length includes, as for ``Synthetic``.
        multi_turn: send a conversation's later user messages too, each after the model's real reply.
        think_time: seconds from a reply to the next turn.
        batch_size: for embeddings, the rows to send in each request.
        seed: for drawing output lengths. Without one, each run draws one and records it.
        encoding: the file's encoding, such as "cp1252", if it is not UTF-8 or UTF-16.
        sheet: the sheet to read, if several in a workbook hold prompts.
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
        batch_size: int = 1,
        seed: int | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        check_choice("count", count, COUNTS)
        check_amount("think_time", think_time, zero=True)
        check_count("batch_size", batch_size, maximum=MAX_BATCH)
        if tokenizer is not None:
            check_tokenizer(tokenizer)
        elif count == "server":
            raise ConfigError('count="server" needs a tokenizer')
        check_seed(seed)
        if not isinstance(column, str | None) or column == "":
            raise ConfigError(f"column must be the name of a column, not {column!r}")
        self.tokenizer, self.seed = tokenizer, seed
        is_file = isinstance(source, str | PathLike)
        if not is_file and (encoding, sheet) != (None, None):
            raise ConfigError("encoding and sheet go with a file, not with rows held in Python")
        self._file = RowFile(source, encoding=encoding, sheet=sheet) if is_file else None
        self._source = self._file.path if self._file else repeatable(source)
        self._name = str(self._source) if isinstance(self._source, Path) else f"the {type(source).__name__}"
        self.source_files = (self._source.resolve(),) if isinstance(self._source, Path) else None
        self._lengths = None if output_tokens is None else as_lengths("output_tokens", output_tokens)
        self._column, self._count = column, count
        self._multi_turn, self._think_time, self._batch_size = multi_turn, think_time, batch_size

    def describe(self) -> dict[str, object]:
        """Return the source and the options that a result's settings keep."""
        optional = {
            "content": content_id(self._source),
            "output_tokens": self._lengths and described(self._lengths),
            "column": self._column,
            "multi_turn": self._multi_turn,
            "think_time": self._think_time,
            "batch_size": self._batch_size if self._batch_size > 1 else None,
            **(self._file.describe() if self._file else {}),
        }
        return {"source": self._name, "count": self._count, **{k: v for k, v in optional.items() if v}}

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        """Yield a request for each row, starting over if the run stops by count or time.

        A file or a list is checked whole before the first request, and other iterables as they are read.
        """
        if self._batch_size > 1 and context.task != "embed":
            raise ConfigError("a dataset's batch_size needs a backend for embeddings")
        if isinstance(self._source, Path | Sized):
            for _ in self._rows(context, check=True):
                pass
        counter = None
        if self.tokenizer is not None:
            counter = counter_for(self.tokenizer, self._count, context, _probes(context))
        random = Random(f"{context.seed if self.seed is None else self.seed} lengths")
        check = not isinstance(self._source, Path | Sized)
        numbers = itertools.count()
        for round_number in itertools.count() if context.bounded else [0]:
            for row in in_batches(self._rows(context, check=check and not round_number), self._batch_size):
                request = self._with_lengths(row, random)  # for every row, so that all workers draw alike
                if next(numbers) not in context.share:
                    continue
                if counter and (tokens := self._prompt_tokens(request, counter, context)) is not None:
                    request = evolve(request, prompt_tokens=tokens)
                yield in_round(request, context, round_number)

    def _rows(self, context: Context, *, check: bool) -> Iterator[DatasetRow]:
        in_file = isinstance(self._source, Path)
        reader = RowReader(
            column=self._column,
            strict=in_file,
            multi_turn=self._multi_turn,
            think_time=self._think_time,
            form=context.form,
        )
        unit = self._file.unit if self._file else "row"
        may_drop_input = check and plain_name(self._column) == "instruction"
        kinds: set[object] = set()
        kept = skipped = first_skipped = 0
        for number, value in self._numbered():
            try:
                if (row := reader.read(value)) and check:
                    self._check(row, context, kinds)
            except ConfigError as error:
                raise ConfigError(f"{self._name}, {unit} {number}: {error}") from None
            if may_drop_input and isinstance(value, Mapping) and has_input(value):
                may_drop_input = False
                context.report(self._input_left_out(f"{unit} {number}"))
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
        if self._file:
            rows = self._file.rows(columns_for(self._column), text_lines=self._column is None)
        else:
            assert not isinstance(self._source, Path)
            rows = enumerate(self._source, 1)
        first = list(itertools.islice(rows, 1))
        if first and self._column is None and is_message_row(first[0][1]):
            place = f"{self._name}, {self._file.unit if self._file else 'row'}"
            return conversations(chain(first, rows), place, self._think_time)
        return chain(first, rows)

    def _input_left_out(self, first: str) -> Finding:
        return Finding(
            "input_left_out",
            f"Instructions of {self._name} are sent without their input or context, the first at {first}.",
            "Leave out column= (--column) to send both.",
        )

    def _skipped(self, how_many: str, first: str) -> Finding:
        return Finding(
            "rows_skipped",
            f"{how_many} rows of {self._name} have no user turn and were skipped, the first at {first}.",
            "Remove those rows, or give each a user message.",
        )

    def _check(self, row: DatasetRow, context: Context, kinds: set[object]) -> None:
        turns = [row.request, *row.request.follow_ups]
        for turn in turns:
            prompt_json(turn)
        kind = (len(turns) > 1, frozenset(map(_kind, turns)))
        if kind not in kinds:
            kinds.add(kind)
            context.check(self._with_lengths(row, Random(0), measure=False))

    def _with_lengths(self, row: DatasetRow, random: Random, *, measure: bool = True) -> Request:
        def fill(turn: Request, reply: str | None) -> Request:
            if turn.output_tokens is None and self._lengths:
                return evolve(turn, output_tokens=draw(self._lengths, random))
            if turn.output_tokens is None and reply and self.tokenizer is not None:
                reply_tokens = len(self.tokenizer.encode(reply)) if measure else 1
                return evolve(turn, output_tokens=max(1, reply_tokens))
            return turn

        first, *later = map(fill, [row.request, *row.request.follow_ups], chain(row.replies, repeat(None)))
        return evolve(first, follow_ups=later or ()) if first.follow_ups != () else first

    def _prompt_tokens(self, row: Request, counter: PromptCounter, context: Context) -> int | None:
        """Return the prompt's length in tokens, or None where the count could be wrong."""
        request = context.as_sent(row)
        has_images = any(map(_has_other_parts, request.messages or ()))
        if has_images or not _ALTER_PROMPT.isdisjoint(request.extra_body or ()):
            return None
        if not counter.knows_template and (template_options(row) or not _is_plain(request)):
            return None
        # What the server adds was measured for a single message, with no options of its own.
        if self._count == "server" and (request.messages or template_options(row)):
            return None
        try:
            return counter(request)
        except OptionsNotTaken as error:
            context.report(
                Finding("template_unknown", f"Prompts went uncounted: {error}.", "Mend the tokenizer.")
            )
        except ConfigError:  # the template refuses these messages; the server's answer goes on the record
            pass
        return None


def _probes(context: Context) -> list[Request]:
    if context.task == "rerank":
        return [Request("Which words?", documents=[str(probe.prompt)]) for probe in _PROBES]
    return _PROBES


def _has_other_parts(message: Message) -> bool:
    parts = message.get("content")
    return isinstance(parts, list | tuple) and any(
        not isinstance(p, Mapping) or p.get("type") != "text" for p in parts
    )


def _is_plain(request: Request) -> bool:
    return all(len(m) == 2 and isinstance(m.get("content"), str) for m in request.messages or ())


def _kind(turn: Request) -> object:
    """Return a key that is equal for requests that a backend would accept or refuse alike."""
    settings = tuple(getattr(turn, name) is None for name in REQUEST_FIELDS)
    return type(turn.prompt), _is_plain(turn), settings, len(turn.stop), frozenset(turn.extra_body or ())
