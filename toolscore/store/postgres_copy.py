"""Copying a home's SQLite files into an empty PostgreSQL database."""

from collections.abc import Mapping
from contextlib import closing
from importlib import import_module

import sqlalchemy as sa

from toolscore.common.errors import Failure, UsageError
from toolscore.common.sql.engine import Engine
from toolscore.store import tables
from toolscore.store.database import FILE_NAME, RECORDS, open_database
from toolscore.store.home import Home
from toolscore.store.payload_files import PayloadFiles

ROWS_AT_ONCE = 200
BYTES_AT_ONCE = 16 * 2**20
_REPLICA_STATE_TABLES = (tables.replicas, tables.places, tables.admissions)


def copy_home(home: Home, url: str, workspaces: list[str]) -> dict[str, int]:
    """Copy everything in one transaction. Returns how many rows each table got."""
    if not (home.path / FILE_NAME).exists():
        raise UsageError(f"There is no store in {home.path}. Name the home to copy, or set TOOLSCORE_HOME to it.")
    places = [{"owner": each, "disk": home.identity(), "is_running": False} for each in workspaces]
    memory = import_module("toolscore_servers.memory.store")
    memory_file = home.path / "memory.db"
    with closing(open_database(home, url)) as target, closing(open_database(home, None)) as source:
        wanted = {table: source for table in tables.metadata.sorted_tables if table not in _REPLICA_STATE_TABLES}
        memory.MemoryStore(memory_file, url).database.close()  # opening it creates its tables
        with closing(memory.MemoryStore(memory_file).database) as memories:
            return _copy({**wanted, memory.memories: memories}, target, places, PayloadFiles(source, home))


def _copy(
    sources: Mapping[sa.Table, Engine], target: Engine, places: list[dict[str, object]], files: PayloadFiles
) -> dict[str, int]:
    with target.writing(RECORDS) as connection:
        if any(connection.execute(table.select().limit(1)).first() for table in (*sources, tables.places)):
            raise Failure(f"The database {target.name} is not empty, so nothing was copied. Copy into a new database.")
        counts = {table.name: _copy_rows(table, source, connection, files) for table, source in sources.items()}
        if places:  # without these, a replica on another home would start the workspaces empty
            connection.execute(tables.places.insert(), places)
        for numbered in ("calls", "audit"):
            connection.exec_driver_sql(
                f"SELECT setval(pg_get_serial_sequence('{numbered}', 'position'), max(position)) FROM {numbered}"
            )
    return counts


def _copy_rows(table: sa.Table, source: Engine, target: sa.Connection, files: PayloadFiles) -> int:
    rows: list[dict[str, object]] = []
    total = size = 0
    with source.reading() as connection:
        for row in connection.execute(table.select()):
            values = row._asdict()
            if table is tables.payloads and row.is_in_file:
                values |= _payloads_in_file(files, row.call)
            rows.append(values)
            total += 1
            size += sum(len(each) for each in values.values() if isinstance(each, bytes))
            if len(rows) == ROWS_AT_ONCE or size > BYTES_AT_ONCE:
                target.execute(table.insert(), rows)
                rows = []
                size = 0
    if rows:
        target.execute(table.insert(), rows)
    return total


def _payloads_in_file(files: PayloadFiles, call: str) -> dict[str, object]:
    if (found := files.read(call)) is None:
        raise Failure(
            f"The payloads of the call {call} are missing from {files.folder}, so nothing was copied. "
            "Stop any gateway on this home, or restore that folder from your backup."
        )
    return {**found, "is_in_file": None}
