"""The flags for the run options that every measuring command takes. They come from the options' table."""

import re
from typing import Annotated, Any

import attrs

from llmperf_sdk._cli.flags import given, pairs, panel
from llmperf_sdk._cli.plan import Plan
from llmperf_sdk._core.engine.options import OPTION_TYPES, OPTIONS, SHARED_OPTIONS

flag = panel("Each run")
COMMAND_DEFAULTS: dict[str, Any] = {"workers": "auto"}
"""Where a command differs from the library, which starts no process unasked."""


def _flag_for(name: str) -> Any:
    option = OPTIONS[name]
    default = COMMAND_DEFAULTS.get(name, option.default)
    given_as = str if name == "workers" else OPTION_TYPES[name]
    kind: Any = Annotated[
        given_as | None, flag(option.help, show_default=default is not None and str(default))
    ]
    return attrs.field(default=None, type=kind)  # None leaves the option to a plan file, or to its default


_FLAGS = {name: _flag_for(name) for name in SHARED_OPTIONS if name not in ("executor", "tags", "on_record")}
_RAY: Any = Annotated[str | None, flag("The address of a Ray cluster to run the workers on, or auto.")]
_TAG: Any = Annotated[
    list[str] | None, flag("A fact to keep with each run, as NAME=VALUE, such as commit=abc. Repeatable.")
]
_FLAGS |= {"ray": attrs.field(default=None, type=_RAY), "tag": attrs.field(default=None, type=_TAG)}


@attrs.frozen(these=_FLAGS)
class OptionFlags:
    def with_plan(self, plan: Plan) -> dict[str, Any]:
        """Return the command's defaults, under the plan's options, under the flags."""
        options = COMMAND_DEFAULTS | plan.options | self.options()
        if self.options().get("tags") and isinstance(planned := plan.options.get("tags"), dict):
            options["tags"] = planned | options["tags"]
        return options

    def options(self) -> dict[str, Any]:
        """Return the options that were given."""
        options = attrs.asdict(self)
        address, tags = options.pop("ray"), pairs("--tag", options.pop("tag"), "=")
        if re.fullmatch(r"-?[0-9]{1,9}", options["workers"] or ""):
            options["workers"] = int(options["workers"])
        return given(**options, tags=tags or None, executor=address and f"ray:{address}")
