"""Looks at every step of a trace before any traffic, and reports those that cannot be sent."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Context, Finding
from llmperf_sdk._core.request import MAX_TOKENS
from llmperf_sdk._traces.fitting import Fit, lacks_history
from llmperf_sdk._traces.steps import Session, Step

_EMPTY, _OUTSIDE = "with zero tokens", "outside min_prompt_tokens and max_prompt_tokens"
_SHORT = "too short for the chat template"
_TO_FIT = "clip_prompt_tokens=, prompt_scale= or max_prompt_tokens= (--clip-prompt-tokens and so on)"


class Survey:
    def __init__(self, path: Path, fit: Fit, overhead: int) -> None:
        self._path, self._fit, self._overhead = path, fit, overhead
        self._skipped = Counter[str]()
        self._first_skipped: dict[str, Step] = {}
        self._rows = self._with_images = self._too_long = 0
        self._first_too_long = ""
        self._later_turns = Counter[bool]()
        self.sessions = self.longest = 0
        self.untimed: str | None = None
        """Where the first session without a time is."""

    def why_skipped(self, step: Step) -> str | None:
        if not (step.prompt_tokens and step.output_tokens):
            return _EMPTY
        if not self._fit.is_within_limits(step):
            return _OUTSIDE
        is_sent_as_it_is = step.messages is not None and not self._fit.changes_prompts
        return None if is_sent_as_it_is or self._length(step) > self._overhead else _SHORT

    def look_at(self, sessions: Iterable[Session], context: Context, *, may_lack_history: bool) -> None:
        """Go through the whole trace. Raise ConfigError if it cannot run, or report what is left out."""
        for session in sessions:
            kept = [step for step in session if self._count_in(step, context.context_tokens or MAX_TOKENS)]
            self.sessions += bool(kept)
            if kept and not session[0].is_timed:
                self.untimed = self.untimed or session[0].where
            if may_lack_history:
                self._later_turns.update(lacks_history(session))
        self._refuse(context)
        self._report(context)

    def _length(self, step: Step) -> int:
        return self._fit.prompt_tokens(step, self._overhead + 1)

    def _count_in(self, step: Step, context_tokens: int) -> bool:
        self._rows += 1
        if why := self.why_skipped(step):
            self._skipped[why] += 1
            self._first_skipped.setdefault(why, step)
            return False
        self._with_images += step.has_images
        self.longest = max(self.longest, length := self._length(step))
        if (needed := length + self._fit.output_tokens(step)) > context_tokens:
            self._too_long += 1
            self._first_too_long = self._first_too_long or f"{step.where}: it needs {needed:,} tokens"
        return True

    def _refuse(self, context: Context) -> None:
        sent = self._rows - self._skipped.total()
        if self._skipped[_SHORT] >= max(sent, 1):
            step = self._first_skipped[_SHORT]
            raise ConfigError(
                f"{step.where}: a prompt of {self._length(step)} tokens has no room for text, since special "
                f"tokens and the chat template take {self._overhead}, and half of the rows or more are so "
                f'short. Use count="text", or skip such rows with min_prompt_tokens={self._overhead + 1}'
            )
        if not self._rows:
            where = "in that span" if self._fit.span else "to a model"
            raise ConfigError(f"{self._path} has no requests {where}, so there is nothing to send")
        if not sent:
            raise ConfigError(
                f"{self._first}: every row is skipped ({self._why}), so there is nothing to send"
            )
        if self._too_long:
            raise ConfigError(
                f"{self._first_too_long}, and the context has {context.context_tokens or MAX_TOKENS:,}. "
                f"{self._too_long:,} of {sent:,} rows are too long; fit them with {_TO_FIT}"
            )

    @property
    def _first(self) -> str:
        return next(iter(self._first_skipped.values())).where

    @property
    def _why(self) -> str:
        return " and ".join(f"{rows:,} {cause}" for cause, rows in self._skipped.items())

    def _report(self, context: Context) -> None:
        if self._skipped:
            message = (
                f"{self._skipped.total():,} of {self._rows:,} rows were skipped ({self._why}), the first at "
                f"{self._first}, so the load is lighter than the trace's."
            )
            remedy = (
                'Widen the limits, if any; count="text" has room for any prompt. Zero tokens mark a request '
                "that failed when it was recorded."
            )
            context.report(Finding("rows_skipped", message, remedy))
        if self._with_images:
            message = f"{self._with_images:,} rows of {self._path} had images, and are sent as text alone."
            context.report(Finding("images_left_out", message, "Read the result as one for text traffic."))
        if 2 * self._later_turns[True] > self._later_turns.total():
            message = (
                f"Most later turns of {self._path} do not continue the one before. Each is sent as it is."
            )
            remedy = "If a row has only what its turn adds, as aiperf reads it, set add_history=True."
            context.report(Finding("turns_share_nothing", message, remedy))
