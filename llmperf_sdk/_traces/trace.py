"""The workload that replays the timing, lengths and shared prefixes of real traffic."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError, check_choice, check_seed
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.protocols import Context, Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.counting import COUNTS, Count, check_tokenizer
from llmperf_sdk._prompts.sources import Text, source_of
from llmperf_sdk._prompts.writer import PromptWriter
from llmperf_sdk._traces.disk import sorted_on_disk
from llmperf_sdk._traces.fitting import Fit, with_history
from llmperf_sdk._traces.formats import Format, format_of, holds_spans
from llmperf_sdk._traces.requests import RequestMaker
from llmperf_sdk._traces.source import Source
from llmperf_sdk._traces.steps import Session
from llmperf_sdk._traces.survey import Survey
from llmperf_sdk._traces.time_units import TimeUnit


class Trace:
    """A workload that replays recorded traffic, with generated prompts of its lengths and shared prefixes.

    ``Replay`` keeps the recorded times. Under other loads, a trace of sessions goes on with copies that share
    no cache, and ``Concurrency(n)`` keeps n sessions going. A trace of single requests never repeats.

    Args:
        path: a Weka, TraceLab, OpenTelemetry, Qwen-Bailian, Mooncake, Azure, BurstGPT or Vidur trace, a
            folder of such JSON files, or a table of timestamp (in seconds), prompt_tokens and output_tokens.
        count: what a prompt's length includes, as for ``Synthetic``.
        seed: decides the prompts' text. Without one, each run draws one and records it.
        text: the source of words, as for ``Synthetic``.
        min_prompt_tokens, max_prompt_tokens: skip rows whose recorded prompts are shorter or longer.
        prompt_scale, output_scale: multiply the lengths. Shared prefixes scale with them.
        clip_prompt_tokens, clip_output_tokens: cut longer ones down to this, after any scaling.
        max_idle: the longest pause in seconds, within a session and between sessions.
        span: send only the rows between these two numbers of seconds from the trace's start.
        midway: begin the first sessions of ``Concurrency`` at a random turn. By default, studies do.
        add_history: a later turn's row has only what it adds, so put the earlier turns and replies in front.
        columns: the file's own names for fields, such as ``{"timestamp": "sent"}``.
        block_tokens: the tokens that a hash id stands for, if not the format's.
        time_unit: the unit of times that are numbers: "s", "ms", "us", "ns" or "days". It is needed only
            where the file leaves it open.
        encoding: the file's encoding, such as "cp1252", if it is not UTF-8 or UTF-16.
        sheet: the sheet to read, if several in a workbook hold a trace.
    """

    finite = generates_prompts = True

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
        prompt_scale: float | None = None,
        output_scale: float | None = None,
        clip_prompt_tokens: int | None = None,
        clip_output_tokens: int | None = None,
        max_idle: float | None = None,
        span: tuple[float, float] | None = None,
        midway: bool | None = None,
        add_history: bool = False,
        columns: Mapping[str, str] | None = None,
        block_tokens: int | None = None,
        time_unit: TimeUnit | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        check_tokenizer(tokenizer)
        check_choice("count", count, COUNTS)
        check_seed(seed)
        if not (isinstance(midway, bool | None) and isinstance(add_history, bool)):
            raise ConfigError("midway and add_history must be True or False")
        self._fit = Fit(
            min_prompt_tokens=min_prompt_tokens,
            max_prompt_tokens=max_prompt_tokens,
            prompt_scale=prompt_scale,
            output_scale=output_scale,
            clip_prompt_tokens=clip_prompt_tokens,
            clip_output_tokens=clip_output_tokens,
            max_idle=max_idle,
            span=span,
            add_history=add_history,
        )
        self._source = Source(
            path,
            names=columns,
            block_tokens=block_tokens,
            time_unit=time_unit,
            encoding=encoding,
            sheet=sheet,
        )
        self.tokenizer, self.seed = tokenizer, seed
        self._count, self._text, self._midway = count, source_of(text), midway
        self.source_files = (*self._text.files, *self._files_with_text())

    def describe(self) -> dict[str, object]:
        """Return the path and the options that a result's settings keep."""
        midway = {} if self._midway is None else {"midway": self._midway}
        how = {"count": self._count, "text": self._text.name, **self._fit.describe(), **midway}
        return self._source.describe() | how

    @Context.uses_share
    def requests(self, context: Context) -> Iterator[Request]:
        """Check the whole file, then yield a request for each session, with its later turns."""
        kind = format_of(self._source, lambda text: len(self.tokenizer.encode(text)))
        if self._fit.add_history and not kind.may_lack_history:
            raise ConfigError(
                "add_history goes with Mooncake's format with sessions; others have whole prompts"
            )
        seed = context.seed if self.seed is None else self.seed
        with ExitStack() as files:
            sessions = self._sessions(kind, files)
            usual = next((self._fit.prompt_tokens(session[0], 1) for session in sessions), 0)
            writer = PromptWriter(
                self.tokenizer, self._count, context, seed, source=self._text, usual_tokens=usual
            )
            survey = Survey(self._source.path, self._fit, writer.overhead)
            survey.look_at(
                sessions, context, may_lack_history=kind.may_lack_history and not self._fit.add_history
            )
            if survey.untimed and survey.sessions > 1 and isinstance(context.load, Replay):
                raise ConfigError(
                    f"{survey.untimed}: this session has no time to replay; use Concurrency or Rate"
                )
            midway = context.is_trial if self._midway is None else self._midway
            yield from RequestMaker(context, seed, writer, self._fit, survey, midway=midway).requests(
                sessions, kind
            )

    def _sessions(self, kind: Format, files: ExitStack) -> Iterable[Session]:
        """Return the fitted sessions in the order of their starts. They can be read again and again."""

        def in_order(sessions: Iterable[Session]) -> Iterable[Session]:
            return _Again(files.enter_context(sorted_on_disk((each[0].start, each) for each in sessions)))

        fit, recorded = self._fit, kind.read()
        if kind.has_sessions:
            recorded = in_order(map(with_history, recorded) if fit.add_history else recorded)
        chosen = _Again(lambda: fit.in_span(recorded)) if fit.span else recorded
        ordered = in_order(chosen) if kind.has_sessions and fit.span else chosen
        return _Again(lambda: fit.on_the_runs_clock(ordered, has_sessions=kind.has_sessions))

    def _files_with_text(self) -> tuple[Path, ...]:
        """Return the trace's files if it may hold prompts, which a result then copies."""
        with suppress(ConfigError, StopIteration):  # the run says what is wrong with the file
            return self._source.paths if holds_spans(next(self._source.rows())[1]) else ()
        return ()


@frozen
class _Again:
    read: Callable[[], Iterator[Session]]

    def __iter__(self) -> Iterator[Session]:
        return self.read()
