"""Opening the database, and bringing it up to this version's tables."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from toolscore.kit.errors import Failure
from toolscore.store.home import Home
from toolscore.store.tables import REVISION

BUSY_SECONDS = 10
MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    def __init__(self, home: Home) -> None:
        if os.environ.get("TOOLSCORE_DATABASE_URL"):
            raise Failure("This version of ToolScore keeps its store in SQLite. Unset TOOLSCORE_DATABASE_URL.")
        self.path = home.folder() / "toolscore.db"
        url = sa.URL.create("sqlite", database=str(self.path))
        # The driver's own transactions would leave table changes outside them, so we begin our own.
        self._engine = sa.create_engine(url, connect_args={"timeout": BUSY_SECONDS, "isolation_level": None})
        with FileLock(home.folder("locks") / "migration"):
            # Made by hand, for its mode, and only if absent: closing any descriptor of an open
            # database drops this process's locks on it.
            if not self.path.exists():
                self.path.touch(0o600)
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                current = _revision(connection)
            if current != REVISION:
                self._migrate(current)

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
            raise Failure(f"The store {self.path} cannot be used: {reason}. {advice}") from error

    @contextmanager
    def writing(self, patience: float = BUSY_SECONDS) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(patience * 1000)}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self, current: str | None) -> None:
        if current is not None and current > REVISION:
            raise Failure(
                f"The store {self.path} was written by a newer ToolScore (format {current}; this one knows "
                f"{REVISION}). Upgrade ToolScore, or set TOOLSCORE_HOME to another folder."
            )
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, REVISION)


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
