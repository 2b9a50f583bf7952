"""A trace's files, with the options that say how to read them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from llmperf_sdk._core.errors import ConfigError, check_choice, check_count
from llmperf_sdk._core.request import MAX_TOKENS
from llmperf_sdk._datasets.content import content_id
from llmperf_sdk._datasets.files import RowFile
from llmperf_sdk._datasets.table import WantedColumns
from llmperf_sdk._datasets.values import decimal, plain_name
from llmperf_sdk._traces import columns
from llmperf_sdk._traces.time_units import PER_SECOND, epoch_unit

Tokens = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_IN_A_FOLDER = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


class Source:
    def __init__(
        self,
        path: str | PathLike[str],
        *,
        names: Mapping[str, str] | None,
        block_tokens: int | None,
        time_unit: str | None,
        encoding: str | None,
        sheet: str | None,
    ) -> None:
        if time_unit is not None:
            check_choice("time_unit", time_unit, PER_SECOND)
        if block_tokens is not None:
            check_count("block_tokens", block_tokens, maximum=MAX_TOKENS)
        self.names = columns.checked_names(names)
        self.block_tokens, self.time_unit = block_tokens, time_unit
        self._is_folder = isinstance(path, str | PathLike) and bool(str(path)) and Path(path).is_dir()
        paths = _files_in(Path(path)) if self._is_folder else [path]
        self._files = [RowFile(each, encoding=encoding, sheet=sheet) for each in paths]
        self.path = Path(path)

    def describe(self) -> dict[str, object]:
        contents = [str(content_id(file.path)) for file in self._files]
        content = (
            hashlib.sha256("".join(contents).encode()).hexdigest()[:16] if self._is_folder else contents[0]
        )
        options = {
            "columns": dict(self.names),
            "block_tokens": self.block_tokens,
            "time_unit": self.time_unit,
        }
        given = {name: value for name, value in options.items() if value}
        return {"source": str(self.path), "content": content, **given, **self._files[0].describe()}

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(file.path.resolve() for file in self._files)

    def rows(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield each row, after the words that say where it is."""
        fields = columns.FIELDS | {plain_name(name): field for field, name in self.names}
        wanted = WantedColumns(fields, "prompt_tokens", columns.EXPECTED)
        for file in self._files:
            place = f"{file.path}, {file.unit}"
            for number, row in file.rows(wanted, text_lines=False):
                if not isinstance(row, Mapping):
                    raise ConfigError(f"{place} {number}: a trace's row must be an object, not {row!r:.60}")
                yield f"{place} {number}", row

    def seconds(self, time: object, usual_unit: str) -> float:
        """Return a time in a format that has a usual unit. A date without a zone is UTC."""
        if isinstance(time, str) and ":" in time:
            with suppress(ValueError):
                time = datetime.fromisoformat(time.strip())
        if isinstance(time, datetime):
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        number = decimal("the time", time)
        return number / PER_SECOND[self.time_unit or epoch_unit(number) or usual_unit]


def _files_in(folder: Path) -> list[str | PathLike[str]]:
    try:
        paths = sorted(p for p in folder.iterdir() if p.name.endswith(_IN_A_FOLDER) and p.name[0] != ".")
    except OSError as error:
        raise ConfigError(f"cannot read {folder}: {error.strerror}") from None
    if not paths:
        raise ConfigError(f"the folder {folder} has no JSON files; name a trace's file")
    return list(paths)


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Have a fault in a row say where that is."""
    try:
        yield
    except (ConfigError, msgspec.ValidationError) as error:
        raise ConfigError(f"{where}: {error}") from None
    except UnicodeEncodeError:
        raise ConfigError(f"{where}: a name holds half of a character") from None
    except RecursionError:
        raise ConfigError(f"{where}: it is nested too deeply") from None
