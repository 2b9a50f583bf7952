"""Reads Qwen-Bailian's traces, in which each row names the request that it follows."""

import pickle
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._traces import columns
from llmperf_sdk._traces.disk import as_key, scratch_database
from llmperf_sdk._traces.source import Source, naming
from llmperf_sdk._traces.steps import Session, Step

_BLOCK_TOKENS = 16
_FIND_ROOTS = """
    CREATE TABLE placed AS WITH RECURSIVE tree(id, root, depth) AS (
        SELECT id, rowid, 0 FROM chats WHERE parent IS NULL
        UNION ALL SELECT chats.id, root, depth + 1 FROM chats JOIN tree ON chats.parent = tree.id
    ) SELECT * FROM tree"""
_ORPHAN = "SELECT parent, step FROM chats WHERE parent NOT IN (SELECT id FROM chats) AND parent IS NOT NULL"
_IN_A_CYCLE = "SELECT parent, step FROM chats WHERE id NOT IN (SELECT id FROM placed)"
_BY_ROOT = "SELECT root, id, parent, step FROM placed JOIN chats USING (id) ORDER BY root, depth"


def sessions(source: Source) -> Iterator[Session]:
    with scratch_database() as database:
        _store(source, database)
        database.execute("CREATE INDEX by_parent ON chats (parent)")
        database.execute(_FIND_ROOTS)
        for query, fault in ((_ORPHAN, "is missing from the trace"), (_IN_A_CYCLE, "leads into a cycle")):
            for parent, step in database.execute(f"{query} ORDER BY rowid LIMIT 1"):
                name = parent.decode(errors="replace")
                raise ConfigError(f"{pickle.loads(step).where}: its parent, chat {name:.60}, {fault}")
        for _, rows in groupby(database.execute(_BY_ROOT), itemgetter(0)):
            steps: dict[bytes, Step] = {}
            for _, chat, parent, stored in rows:
                steps[chat] = step = pickle.loads(stored)
                step.waits_for = [] if parent is None else [steps[parent]]
                if parent is not None and step.start < steps[parent].start:
                    raise ConfigError(f"{step.where}: its time is before its parent's")
            yield sorted(steps.values(), key=lambda step: step.start)


def _store(source: Source, database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE chats (id UNIQUE, parent, step)")
    for where, row in source.rows():
        with naming(where):
            _, keys = columns.layout(tuple(row), source.names)
            for field in ("chat_id", "timestamp"):
                if columns.value_of(row, keys, field) is None:
                    raise ConfigError(f"this row of a Qwen-Bailian trace has no {field}")
            step = columns.step_of(where, row, keys, source.block_tokens or _BLOCK_TOKENS)
            step.start = source.seconds(
                row[keys["timestamp"]], columns.unit_in_name(keys["timestamp"]) or "s"
            )
            step.has_images |= row.get("type") == "image"
            chat, parent = _id(row[keys["chat_id"]]), _id(columns.value_of(row, keys, "parent_chat_id"))
            stored = chat, None if parent in (b"None", b"-1") else parent, pickle.dumps(step)
            try:
                database.execute("INSERT INTO chats VALUES (?, ?, ?)", stored)
            except sqlite3.IntegrityError:
                raise ConfigError(
                    f"an earlier row has the chat_id {row[keys['chat_id']]!r:.60} too"
                ) from None


def _id(value: object) -> bytes:
    return as_key(value).strip().removesuffix(b".0")  # pandas writes a column with gaps as decimals
