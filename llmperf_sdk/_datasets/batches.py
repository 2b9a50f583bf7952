"""Joins a dataset's rows into batches, for embeddings."""

from collections.abc import Iterator
from itertools import islice

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._datasets.rows import DatasetRow


def in_batches(rows: Iterator[DatasetRow], size: int) -> Iterator[DatasetRow]:
    """Yield a row for each ``size`` rows, with the settings of the first. The last batch may be smaller."""
    if size == 1:
        yield from rows
    while requests := [row.request for row in islice(rows, size)]:
        texts = [text for request in requests for text in (request.prompt, *request.documents)]
        if not all(isinstance(text, str) for text in texts):
            raise ConfigError("only rows of plain text can be sent in batches")
        yield DatasetRow(evolve(requests[0], documents=list(map(str, texts[1:])), prompt_tokens=None))
