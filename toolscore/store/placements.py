"""Which replica serves each workspace, and which home's disk has its files."""

import random
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.database import PLACES
from toolscore.store.home import Home
from toolscore.store.replicas import LOCK_TIMEOUT_SECONDS, Replica, read_replicas
from toolscore.store.tables import places


class WorkspacePlacements:
    """The `places` table. A disk is identified by the identity of the home folder on it."""

    def __init__(self, database: Engine, home: Home) -> None:
        self._database = database
        self._home = home

    @cached_property
    def disk(self) -> str:
        return self._home.identity()

    def assign(self, owner: str, requester: Replica) -> Replica:
        """Choose the replica that serves a workspace.

        The one that serves it already keeps it if it can. Otherwise one with its files gets it, or else the requester.
        """
        with self._database.reading() as connection:
            if serving := _candidates(connection, owner)[0]:
                return serving
        with self._database.writing(PLACES, LOCK_TIMEOUT_SECONDS) as connection:
            serving, eligible = _candidates(connection, owner)
            if serving is None:
                serving = requester if requester.id in eligible or not eligible else random.choice([*eligible.values()])
                _set(connection, owner, replica=serving.id)
            return serving

    def claim(self, owner: str, *, is_running: bool) -> bool:
        """Record that a workspace's files are on this disk. Returns False if they are on another, where they stay."""
        with self._database.writing(PLACES, LOCK_TIMEOUT_SECONDS) as connection:
            row = _row(connection, owner)
            if row and row.disk not in (None, self.disk):
                return False
            _set(connection, owner, disk=self.disk, is_running=is_running)
            return True

    def adopt(self, owners: Iterable[str]) -> None:
        """Claim the workspaces that no disk has. Each takes the lock anew, because every replica needs it."""
        for owner in set(owners) - self.on_disks().keys():
            self.claim(owner, is_running=False)

    def release(self, owner: str) -> None:
        with self._database.writing(PLACES, LOCK_TIMEOUT_SECONDS) as connection:
            connection.execute(places.update().where(places.c.owner == owner).values(disk=None, is_running=False))

    def on_disks(self, owner: str | None = None) -> dict[str, bool]:
        """Each workspace that has files somewhere, or only this one, and whether it is running."""
        query = places.select().where(places.c.disk.is_not(None), places.c.owner == owner if owner else sa.true())
        with self._database.reading() as connection:
            return {row.owner: row.is_running for row in connection.execute(query)}


def _candidates(connection: sa.Connection, owner: str) -> tuple[Replica | None, dict[str, Replica]]:
    """The replica that serves a workspace and may go on doing so, and all that may serve it, by id."""
    row = _row(connection, owner)
    available = [each for each in read_replicas(connection) if not each.is_draining]
    with_files = [each for each in available if row and each.disk == row.disk]
    eligible = {each.id: each for each in with_files or available}
    serving = eligible.get(row.replica) if row else None
    return serving, eligible


def _row(connection: sa.Connection, owner: str) -> Any:
    return connection.execute(places.select().where(places.c.owner == owner)).first()


def _set(connection: sa.Connection, owner: str, **values: object) -> None:
    if not connection.execute(places.update().where(places.c.owner == owner).values(values)).rowcount:
        connection.execute(places.insert().values({"owner": owner, "is_running": False, **values}))
