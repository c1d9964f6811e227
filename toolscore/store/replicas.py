"""The gateways that share the database. One counts as running for as long as it has a row."""

from typing import NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.database import PLACES
from toolscore.store.tables import admissions, places, replicas

LOCK_TIMEOUT_SECONDS = 2.0


class Replica(NamedTuple):
    """One running gateway. The fields are the columns of the `replicas` table."""

    id: str
    url: str
    disk: str
    fingerprints: str
    is_draining: bool = False
    beat: int = 0  # a heartbeat: a counter and not a time, so that no clocks need to agree


class ReplicaStore:
    """Stores which replicas are running."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def list_all(self) -> list[Replica]:
        with self._database.reading() as connection:
            return read_replicas(connection)

    def announce(self, replica: Replica) -> None:
        """Write a replica's row. If another replica has taken it for dead and removed the row, this restores it."""
        with self._database.writing(f"replica {replica.id}", LOCK_TIMEOUT_SECONDS) as connection:
            values = replica._asdict()
            if not connection.execute(replicas.update().where(replicas.c.id == replica.id).values(values)).rowcount:
                connection.execute(replicas.insert().values(values))

    def forget(self, replica: str) -> None:
        """Remove a replica, and free the workspaces and the running calls that it had."""
        served_by_it = places.c.replica == replica
        with self._database.writing(PLACES, LOCK_TIMEOUT_SECONDS) as connection:
            connection.execute(replicas.delete().where(replicas.c.id == replica))
            connection.execute(places.delete().where(served_by_it & places.c.disk.is_(None)))
            connection.execute(places.update().where(served_by_it).values(replica=None, is_running=False))
            connection.execute(admissions.update().where(admissions.c.running_on == replica).values(running_on=None))


def read_replicas(connection: sa.Connection) -> list[Replica]:
    return [Replica(*row) for row in connection.execute(replicas.select().order_by(replicas.c.id))]
