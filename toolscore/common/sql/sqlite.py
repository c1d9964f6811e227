"""The SQLite engine."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from toolscore.common.errors import Outage

BUSY_SECONDS = 10.0


class Sqlite:
    """An `Engine` for a SQLite file that several processes may use at once."""

    is_shared = False

    def __init__(self, path: Path, pragmas: Sequence[str] = (), *, create: bool = True) -> None:
        """Without `create`, no file or folder is ever made, and the file must have been opened with it before."""

        def set_up(connection: sqlite3.Connection, record: object) -> None:
            for each in pragmas:
                connection.execute(f"PRAGMA {each}")

        self.name = str(path)
        # The driver's own transactions would leave table changes outside them, so we begin our own.
        settings = {"timeout": BUSY_SECONDS, "isolation_level": None}
        url = sa.URL.create("sqlite", database=self.name)
        if not create:
            url = sa.URL.create("sqlite", database=path.absolute().as_uri(), query={"mode": "rw", "uri": "true"})
        # Each connection in use keeps its own pages and statements, so the same one should serve where it can.
        self._engine = sa.create_engine(url, connect_args=settings, max_overflow=-1, pool_use_lifo=True)
        sa.event.listen(self._engine, "connect", set_up)
        if create:
            self._create(path)

    def _create(self, path: Path) -> None:
        locks = path.with_name("locks")
        locks.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(locks / path.stem):  # Changing the journal mode ignores SQLite's busy timeout.
            # We create the file to set its mode, but only if it is absent: closing any descriptor of an open
            # database drops this process's locks on it.
            if not path.exists():
                path.touch(0o600)
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            reason = str(getattr(error, "orig", error))
            advice = (
                "Close the program that holds it."
                if "locked" in reason
                else "Check the disk, restore the file from a backup, or set TOOLSCORE_HOME to another folder."
            )
            raise Outage(f"The store {self.name} cannot be used: {reason}. {advice}") from error

    @contextmanager
    def writing(self, topic: str, timeout: float = BUSY_SECONDS) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()
