"""What either database offers, and the choice between them."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.sqlite import BUSY_SECONDS, Sqlite


class Engine(Protocol):
    """Whatever goes wrong with the database is an `Outage`."""

    name: str  # for messages, so with no password
    is_shared: bool  # with other machines

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def writing(self, topic: str, timeout: float = BUSY_SECONDS) -> AbstractContextManager[sa.Connection]:
        """A transaction. Those on one topic take turns, so what one has read stays true until it ends."""

    def close(self) -> None: ...


def open_engine(url: str | None, path: Path, *pragmas: str) -> Engine:
    """PostgreSQL if there is a `url`, and else the SQLite file."""
    if not url:
        return Sqlite(path, pragmas)
    try:
        from toolscore.common.sql.postgres import Postgres
    except ImportError:
        raise Failure(
            "TOOLSCORE_DATABASE_URL needs the postgres extra. In ToolScore's folder: pip install '.[postgres]'"
        ) from None
    return Postgres(url)
