"""The flags that choose a trace, and fit it to a server."""

from pathlib import Path
from typing import Annotated, Any

import attrs

from llmperf_sdk._cli.flags import given, numbers, pairs, panel

flag = panel("Trace")


@attrs.frozen(slots=False)
class TraceFlags:
    trace: Annotated[
        Path | None,
        flag(
            "Replay a trace: Weka, TraceLab, OpenTelemetry, Qwen-Bailian, Mooncake, Azure, BurstGPT or Vidur."
        ),
    ] = None
    prompt_scale: Annotated[float | None, flag("Multiply the trace's prompt lengths by this.")] = None
    output_scale: Annotated[float | None, flag("Multiply the trace's output lengths by this.")] = None
    clip_prompt_tokens: Annotated[int | None, flag("Cut longer prompts down to this many tokens.")] = None
    clip_output_tokens: Annotated[int | None, flag("Cut longer outputs down to this many tokens.")] = None
    min_prompt_tokens: Annotated[int | None, flag("Skip rows with shorter prompts.")] = None
    max_prompt_tokens: Annotated[int | None, flag("Skip rows with longer prompts.")] = None
    max_idle: Annotated[float | None, flag("The longest pause, in seconds.")] = None
    span: Annotated[
        str | None, flag("Send only the rows between two numbers of seconds from the start, such as 600,900.")
    ] = None
    midway: Annotated[
        bool | None,
        flag(
            "With --concurrency, begin the first sessions at a random turn. Studies do.",
            "--midway/--no-midway",
        ),
    ] = None
    add_history: Annotated[
        bool | None, flag("Later turns' rows have only what they add: send the history too.", "--add-history")
    ] = None
    trace_column: Annotated[
        list[str] | None,
        flag("The file's name for a field, as FIELD=NAME, such as timestamp=sent. Repeatable."),
    ] = None
    block_tokens: Annotated[
        int | None, flag("The tokens that a hash id stands for, if not the format's.")
    ] = None
    time_unit: Annotated[
        str | None, flag("The unit of the trace's times, if the file leaves it open: s, ms, us, ns or days.")
    ] = None

    def trace_options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in attrs.fields_dict(TraceFlags)}
        options["columns"] = pairs("--trace-column", options.pop("trace_column"), "=") or None
        options["span"] = None if self.span is None else tuple(numbers("--span", self.span))
        return given(**options)
