"""The interface that both databases implement, and the choice between them."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.sqlite import BUSY_SECONDS, Sqlite
from toolscore.common.text import how_to_add_extra


class Engine(Protocol):
    """Hands out connections to a database. Any database error is raised as an `Outage`."""

    name: str  # shown in messages, so it has no password
    is_shared: bool  # whether other machines may use it too

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def writing(self, topic: str, timeout: float = BUSY_SECONDS) -> AbstractContextManager[sa.Connection]:
        """Open a transaction. Those with the same `topic` are serialized, so what one has read stays true."""

    def close(self) -> None: ...


def open_engine(url: str | None, path: Path, *pragmas: str) -> Engine:
    """Open PostgreSQL if there is a `url`, and otherwise the SQLite file at `path`."""
    if not url:
        return Sqlite(path, pragmas)
    try:
        from toolscore.common.sql.postgres import Postgres
    except ImportError:
        raise Failure(f"TOOLSCORE_DATABASE_URL needs the postgres extra: {how_to_add_extra('postgres')}.") from None
    return Postgres(url)
