"""Opening the database, and bringing it up to this version's tables."""

from pathlib import Path

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine, open_engine
from toolscore.store.home import Home
from toolscore.store.tables import REVISION

FILE_NAME = "toolscore.db"
MIGRATIONS = Path(__file__).with_name("migrations")
MIGRATION_SECONDS = 600  # how long to wait for another process's migration
# Large payloads cost a system call for each page. The page size applies only to a new file.
_PRAGMAS = ("page_size=65536", "wal_autocheckpoint=256", "journal_size_limit=33554432")

# Writes are serialized by named locks. These are the names that several modules share.
CONTROL = "control"
RECORDS = "records"
PLACES = "places"


def open_database(home: Home, url: str | None) -> Engine:
    database = open_engine(url, home.folder() / FILE_NAME, *_PRAGMAS)
    try:
        with database.reading() as connection:
            is_current = _is_current(database, connection)
        if not is_current:
            _migrate(database)
    except BaseException:
        database.close()
        raise
    return database


def _migrate(database: Engine) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with database.writing("migration", MIGRATION_SECONDS) as connection:
        if not _is_current(database, connection):  # another process may have migrated it meanwhile
            config.attributes["connection"] = connection
            command.upgrade(config, REVISION)


def _is_current(database: Engine, connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    revision = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or "")
    if len(revision) > len(REVISION):
        raise Failure(f"The database {database.name} is another program's. Give ToolScore one of its own.")
    if revision > REVISION:
        other = (
            "TOOLSCORE_DATABASE_URL to another database" if database.is_shared else "TOOLSCORE_HOME to another folder"
        )
        raise Failure(
            f"The store {database.name} was written by a newer ToolScore (format {revision}; this one knows "
            f"{REVISION}). Upgrade ToolScore, or set {other}."
        )
    return revision == REVISION
