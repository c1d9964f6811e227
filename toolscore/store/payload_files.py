"""The payloads of very large calls, as files beside SQLite, which would write each byte twice.

A file is written and synced before its call is committed, and deleted after its call is. So a crash can leave a file
without a call, which `sweep` deletes, but never a call without its file.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import sqlalchemy as sa

from toolscore.common.errors import Outage
from toolscore.common.sql.engine import Engine
from toolscore.store.database import RECORDS
from toolscore.store.home import Home
from toolscore.store.record import Record
from toolscore.store.tables import payloads

MIN_BYTES = 256 * 2**10  # below this, syncing a file of its own costs more than it saves
FIELDS = ("arguments", "result", "whole")  # a file has a line for each, which is empty if the call has none
_FOLDER, _SUFFIX = "payloads", ".jsonl"


class PayloadFiles:
    """Keeps one file in the home for each very large call."""

    def __init__(self, database: Engine, home: Home) -> None:
        self._database = database
        self._home = home
        self.folder = home.path / _FOLDER

    def takes(self, record: Record) -> bool:
        return record.size > MIN_BYTES and not self._database.is_shared  # replicas share no disk

    def write(self, records: Sequence[Record]) -> None:
        """Call this while holding the records' lock, so that no sweep takes the new files for orphans."""
        if not records:
            return
        self._home.folder(_FOLDER)
        try:
            for record in records:
                self._write(record)
            self._sync_folder()
        except OSError as error:
            self.delete(record.id for record in records)
            raise Outage(f"The store cannot write to {self.folder}: {error.strerror}. Check the disk.") from error

    def read(self, call: str, fields: Sequence[str] = FIELDS) -> dict[str, bytes | None] | None:
        """`fields` is the start of `FIELDS`. Returns None if the file is gone or cut short."""
        try:
            with (self.folder / (call + _SUFFIX)).open("rb", buffering=MIN_BYTES) as file:
                lines = list(itertools.islice(file, len(fields)))
        except FileNotFoundError:
            return None
        if len(lines) < len(fields) or not lines[-1].endswith(b"\n"):
            return None
        return {field: line[:-1] or None for field, line in zip(fields, lines, strict=True)}

    def delete(self, calls: Iterable[str]) -> None:
        for call in calls:
            with suppress(OSError):  # Windows refuses while it is being read. The next sweep tries again.
                (self.folder / (call + _SUFFIX)).unlink()

    def sweep(self, timeout: float) -> None:
        """Delete the files that belong to no stored call."""
        found = {path.stem for path in self.folder.glob(f"*{_SUFFIX}")}
        if not found or self._database.is_shared:  # The home's SQLite file may still refer to them.
            return
        with self._database.reading() as connection:
            orphans = found - _calls_in_files(connection)
        if orphans:
            with self._database.writing(RECORDS, timeout) as connection:  # another gateway may have been storing them
                self.delete(orphans - _calls_in_files(connection))

    def _write(self, record: Record) -> None:
        path = self.folder / (record.id + _SUFFIX)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for field in FIELDS:
                file.write(getattr(record, field) or b"")
                file.write(b"\n")
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "linux":  # It is seldom read, and reusing its pages is far cheaper than taking new ones.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _sync_folder(self) -> None:
        if sys.platform != "win32":  # which cannot open a folder
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _calls_in_files(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(payloads.c.call).where(payloads.c.is_in_file)))
