"""The flags that constrain replies."""

import json
from pathlib import Path
from typing import Annotated

from attrs import frozen

from llmperf_sdk._cli.flags import given, panel
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols.constraint import Constraint
from llmperf_sdk._textfile import read_text

flag = panel("Constraint")


@frozen
class ConstraintFlags:
    regex: Annotated[str | None, flag("Replies must match this.")] = None
    json_schema: Annotated[Path | None, flag("Replies must fit the schema in this file.")] = None
    choice: Annotated[list[str] | None, flag("Replies must be one of these. Repeatable.")] = None
    grammar: Annotated[Path | None, flag("Replies must follow the GBNF grammar in this file.")] = None

    def build(self) -> Constraint | None:
        text = read_text(self.json_schema) if self.json_schema else "null"
        try:
            schema = json.loads(text)
        except json.JSONDecodeError as error:
            raise ConfigError(f"{self.json_schema}, line {error.lineno}: {error.msg}") from None
        except ValueError as error:  # a number of thousands of digits
            raise ConfigError(f"{self.json_schema}: {error}") from None
        grammar = read_text(self.grammar) if self.grammar else None
        kinds = given(regex=self.regex, json_schema=schema, choice=self.choice or None, grammar=grammar)
        return Constraint(**kinds) if kinds else None
