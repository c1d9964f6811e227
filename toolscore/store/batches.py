"""Writing a batch of encoded records, and updating their runs and scores, in one transaction."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store import tables
from toolscore.store.database import RECORDS
from toolscore.store.payload_files import PayloadFiles
from toolscore.store.record import Record

# The key is a tool's version and an agent. Only `registry/scores` interprets the bytes.
EvidenceRows: TypeAlias = dict[tuple[str, str], bytes]
Fold: TypeAlias = Callable[[EvidenceRows, Sequence[Record]], EvidenceRows]

MAX_INLINE_BYTES = 4096  # a larger call's arguments and result go in the `payloads` table
_ROWS_AT_ONCE = 512
_PLAIN_COLUMNS = (
    *("id", "started", "agent", "workspace", "run", "route", "parent", "server", "tool"),
    *(
        "seconds",
        "attempts",
        "fallback",
        "error",
        "raised",
        "size",
        "checkpoint",
        "shape",
        "unknown_arguments",
        "tokens",
    ),
)
_CALL_COLUMNS = (*_PLAIN_COLUMNS, "source", "outcome", "arguments", "result")
_plain_values = attrgetter(*_PLAIN_COLUMNS)

_RUN_COLUMNS = ("agent", "label", "source", "automatic_in", "started", "last_used", "calls", "trimmed")
_ADD_TO_RUN = (
    "ON CONFLICT (agent, label) DO UPDATE SET calls = runs.calls + excluded.calls, last_used = excluded.last_used, "
    "source = excluded.source"
)
_REPLACE_LIMITS = "ON CONFLICT (id) DO UPDATE SET max_age = excluded.max_age, max_size = excluded.max_size"
_ADD_TO_SIZE = "ON CONFLICT (source, agent) DO UPDATE SET size = call_sizes.size + excluded.size"
_REPLACE_EVIDENCE = "ON CONFLICT (version, agent) DO UPDATE SET updated = excluded.updated, content = excluded.content"


class RecordSource(msgspec.Struct, frozen=True):
    """A manifest that records calls, with its retention limits."""

    id: str
    paths: list[str]
    max_age: float
    max_size: int


class Batch(msgspec.Struct):
    """Records that are stored together. The spool writes this to disk, so its fields must not change."""

    source: RecordSource
    records: list[Record]
    toolsets: dict[str, bytes]


class BatchStore:
    """Saves batches, and reads the evidence that the scores are computed from."""

    def __init__(self, database: Engine, payload_files: PayloadFiles) -> None:
        self._database = database
        self._payload_files = payload_files

    def save(self, batch: Batch, fold: Fold, timeout: float, *, is_repeat: bool = False) -> EvidenceRows:
        """Store a batch, and return the evidence that changed.

        Set `is_repeat` on a retry, because an attempt that seemed to fail may have been stored all the same.
        """
        source = batch.source
        records = batch.records
        with self._database.writing(RECORDS, timeout) as connection:
            if is_repeat:
                records = _not_stored(connection, source.id, records)
            _add_calls(connection, source.id, records, self._payload_files)
            _add_to_runs(connection, source.id, records)
            _add_toolsets(connection, batch)
            save_source(connection, source)
            return _fold_evidence(connection, [each for each in records if each.version], fold)

    def evidence_since(self, moment: float) -> EvidenceRows:
        with self._database.reading() as connection:
            rows = connection.execute(tables.evidence.select().where(tables.evidence.c.updated >= moment))
            return {(row.version, row.agent): row.content for row in rows}


def save_source(connection: sa.Connection, source: RecordSource) -> None:
    """Store a manifest's current limits."""
    row = (source.id, json.dumps(source.paths), source.max_age, source.max_size)
    _insert(connection, "sources", ("id", "paths", "max_age", "max_size"), [row], _REPLACE_LIMITS)


def _not_stored(connection: sa.Connection, source: str, records: list[Record]) -> list[Record]:
    calls = tables.calls.c
    starts = [each.started for each in records]
    meanwhile = sa.select(calls.id).where(calls.source == source, calls.started.between(min(starts), max(starts)))
    stored = set(connection.execute(meanwhile).scalars())
    return [each for each in records if each.id not in stored]


def _add_calls(connection: sa.Connection, source: str, records: list[Record], files: PayloadFiles) -> None:
    rows, large, in_files = [], [], []
    for each in records:
        arguments, result = each.arguments, each.result
        if each.size > MAX_INLINE_BYTES or each.whole:
            if files.takes(each):
                in_files.append(each)
            else:
                large.append((each.id, each.agent, arguments, result, each.whole))
            arguments = result = None
        rows.append((*_plain_values(each), source, str(each.outcome), arguments, result))
    files.write(in_files)
    _insert(connection, "calls", _CALL_COLUMNS, rows)
    _insert(connection, "payloads", ("call", "agent", "arguments", "result", "whole"), large)
    _insert(connection, "payloads", ("call", "agent", "is_in_file"), [(each.id, each.agent, True) for each in in_files])


def _add_to_runs(connection: sa.Connection, source: str, records: list[Record]) -> None:
    by_run: dict[tuple[str, str], list[Record]] = {}
    for each in records:
        by_run.setdefault((each.agent, each.run), []).append(each)
    rows = []
    sizes: Counter[str] = Counter()
    for key, own in by_run.items():
        first, last = own[0], own[-1]
        workspace = first.workspace if first.run_is_automatic else None
        rows.append((*key, source, workspace, first.started, last.started + last.seconds, len(own), 0))
        sizes[first.agent] += sum(each.size for each in own)
    _insert(connection, "runs", _RUN_COLUMNS, rows, _ADD_TO_RUN)
    added = [(source, agent, size) for agent, size in sizes.items()]
    _insert(connection, "call_sizes", ("source", "agent", "size"), added, _ADD_TO_SIZE)


def _add_toolsets(connection: sa.Connection, batch: Batch) -> None:
    uses = {(r.agent, r.run, r.toolset, r.parent is None): r.started for r in reversed(batch.records)}
    columns = ("agent", "run", "toolset", "is_direct", "first_used")
    _insert(connection, "run_toolsets", columns, [(*key, at) for key, at in uses.items()], "ON CONFLICT DO NOTHING")
    known = _select_in(connection, "SELECT digest FROM toolsets WHERE digest", batch.toolsets)
    new = batch.toolsets.keys() - {digest for (digest,) in known}
    _insert(connection, "toolsets", ("digest", "compressed"), [(digest, batch.toolsets[digest]) for digest in new])


def _fold_evidence(connection: sa.Connection, records: list[Record], fold: Fold) -> EvidenceRows:
    """The evidence is read inside the transaction, so that gateways which share the store lose none of it."""
    versions = {each.version or "" for each in records}
    rows = _select_in(connection, "SELECT version, agent, content FROM evidence WHERE version", versions)
    changed = fold({(version, agent): content for version, agent, content in rows}, records)
    now = time.time()
    written = [(*key, now, content) for key, content in changed.items()]
    _insert(connection, "evidence", ("version", "agent", "updated", "content"), written, _REPLACE_EVIDENCE)
    return changed


def _insert(
    connection: sa.Connection, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], on_conflict: str = ""
) -> None:
    """Insert many rows with each statement.

    The driver releases the GIL for every statement, and then has to wait for a busy event loop to get it back.
    """
    if rows and not on_conflict and connection.dialect.name == "postgresql":
        driver: Any = connection.connection.driver_connection
        with driver.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        return
    start = 0
    while start < len(rows):
        # Sizes are powers of two, so that only a few statements have to be compiled.
        size = min(2 ** ((len(rows) - start).bit_length() - 1), _ROWS_AT_ONCE)
        values = tuple(value for row in rows[start : start + size] for value in row)
        connection.exec_driver_sql(
            _insert_statement(table, tuple(columns), size, on_conflict, _placeholder(connection)), values
        )
        start += size


@lru_cache(maxsize=128)
def _insert_statement(table: str, columns: tuple[str, ...], rows: int, on_conflict: str, placeholder: str) -> str:
    values = ", ".join([_placeholders(len(columns), placeholder)] * rows)
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values} {on_conflict}"


def _select_in(connection: sa.Connection, query: str, wanted: Iterable[str]) -> list[Any]:
    keys = tuple(wanted)
    parts = (keys[start : start + _ROWS_AT_ONCE] for start in range(0, len(keys), _ROWS_AT_ONCE))
    placeholder = _placeholder(connection)
    return [
        row
        for part in parts
        for row in connection.exec_driver_sql(f"{query} IN {_placeholders(len(part), placeholder)}", part)
    ]


def _placeholder(connection: sa.Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def _placeholders(number: int, placeholder: str) -> str:
    return f"({', '.join([placeholder] * number)})"
