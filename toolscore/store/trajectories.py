"""The trajectories of runs. The store does not interpret their content.

Each request to a model repeats most of the one before it. So a trajectory is a list of *entries*, which refer by
number to *parts*, such as messages, and each different part is stored once for the run.
"""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.batches import RecordSource, save_source
from toolscore.store.database import RECORDS
from toolscore.store.tables import runs, trajectories, trajectory_entries, trajectory_parts

_ROW_BYTES = 100  # about what a row takes besides its content
_DIGESTS_AT_ONCE = 500


class StoredTrajectory(NamedTuple):
    """A run's entries and parts, each by its number."""

    entries: dict[int, bytes]
    parts: dict[int, bytes]


class TrajectoryStore:
    """Stores trajectories, and counts their size among their manifest's records."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def put(
        self,
        source: RecordSource,
        agent: str,
        run: str,
        number: int,
        parts: Sequence[bytes],
        entry: Callable[[Mapping[bytes, int]], bytes],
        *,
        replaces_all: bool,
    ) -> int:
        """Store the entry of this number, which `entry` makes from the parts' numbers. Returns the bytes added."""
        by_digest = {hashlib.sha256(each).hexdigest()[:32]: each for each in parts}
        key = {"agent": agent, "run": run}
        with self._database.writing(RECORDS) as connection:
            earlier = connection.execute(trajectories.select().where(_of_run(trajectories, agent, run))).first()
            if earlier and replaces_all:
                delete_trajectory(connection, earlier)
                earlier = None
            numbers, added = _add_parts(connection, agent, run, by_digest)
            content = entry({by_digest[digest]: each for digest, each in numbers.items()})
            this_entry = _of_run(trajectory_entries, agent, run) & (trajectory_entries.c.number == number)
            replaced = connection.scalar(sa.select(sa.func.length(trajectory_entries.c.content)).where(this_entry))
            _upsert(connection, trajectory_entries, {**key, "number": number}, {"content": content})
            added += len(content) + (_ROW_BYTES if replaced is None else -replaced)
            size, now = added + (earlier.size if earlier else 0), time.time()
            _upsert(connection, trajectories, key, {"source": source.id, "updated": now, "size": size})
            save_source(connection, source)
            new_run = {"source": source.id, "started": now, "calls": 0, "trimmed": 0}
            _upsert(connection, runs, {"agent": agent, "label": run}, {"last_used": now}, new_run)
        return added

    def has(self, agent: str, run: str) -> bool:
        with self._database.reading() as connection:
            return bool(connection.execute(trajectories.select().where(_of_run(trajectories, agent, run))).first())

    def get(self, agent: str, run: str) -> StoredTrajectory:
        """It is empty if the run has none. One statement reads it, so that a write cannot come between its halves."""
        halves = [
            sa.select(sa.literal(half).label("half"), table.c.number, table.c.content).where(_of_run(table, agent, run))
            for half, table in enumerate((trajectory_entries, trajectory_parts))
        ]
        stored = StoredTrajectory({}, {})
        with self._database.reading() as connection:
            for half, number, content in connection.execute(sa.union_all(*halves)):
                stored[half][number] = content
        return stored


def delete_trajectory(connection: sa.Connection, trajectory: Any) -> None:
    for table in (trajectory_entries, trajectory_parts, trajectories):
        connection.execute(table.delete().where(_of_run(table, trajectory.agent, trajectory.run)))


def _add_parts(
    connection: sa.Connection, agent: str, run: str, by_digest: Mapping[str, bytes]
) -> tuple[dict[str, int], int]:
    """Returns the number of each part by its digest, and the size of those that are new."""
    columns, of_run, digests = trajectory_parts.c, _of_run(trajectory_parts, agent, run), list(by_digest)
    numbers: dict[str, int] = {}
    for start in range(0, len(digests), _DIGESTS_AT_ONCE):
        is_wanted = columns.digest.in_(digests[start : start + _DIGESTS_AT_ONCE])
        found = connection.execute(sa.select(columns.digest, columns.number).where(of_run, is_wanted))
        numbers |= {row.digest: row.number for row in found}
    last = connection.scalar(sa.select(sa.func.max(columns.number)).where(of_run)) or 0
    new = {digest: number for number, digest in enumerate((each for each in digests if each not in numbers), last + 1)}
    if new:
        rows = [{"number": number, "digest": digest, "content": by_digest[digest]} for digest, number in new.items()]
        connection.execute(trajectory_parts.insert().values(agent=agent, run=run), rows)
    return numbers | new, sum(len(by_digest[each]) + _ROW_BYTES for each in new)


def _upsert(
    connection: sa.Connection,
    table: sa.Table,
    key: Mapping[str, object],
    changes: Mapping[str, object],
    if_new: Mapping[str, object] = {},
) -> None:
    if not connection.execute(table.update().filter_by(**key).values(**changes)).rowcount:
        connection.execute(table.insert().values({**key, **changes, **if_new}))


def _of_run(table: sa.Table, agent: str, run: str) -> sa.ColumnElement[bool]:
    return (table.c.agent == agent) & (table.c.run == run)
