"""The flags that constrain replies."""

from pathlib import Path
from typing import Annotated

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel
from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.reading import read_text
from llmperf_sdk._parsing.json_file import read_json

flag = panel("Constraint")


@frozen
class ConstraintFlags:
    regex: Annotated[str | None, flag("Constrain replies to match this regular expression.")] = None
    json_schema: Annotated[
        Path | None, flag("Constrain replies to the JSON Schema in this file (structured output).")
    ] = None
    choice: Annotated[list[str] | None, flag("Constrain replies to one of the texts given. Repeatable.")] = (
        None
    )
    grammar: Annotated[Path | None, flag("Constrain replies to the GBNF grammar in this file.")] = None

    def build(self) -> Constraint | None:
        schema = read_json(self.json_schema) if self.json_schema else None
        grammar = read_text(self.grammar) if self.grammar else None
        kinds = given(regex=self.regex, json_schema=schema, choice=self.choice or None, grammar=grammar)
        return Constraint(**kinds) if kinds else None
