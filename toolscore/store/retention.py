"""Deleting the records of each manifest, by its own limits.

The records are calls, trajectories and the metadata of runs. Over the limit on size, the agents that take the most room
lose their oldest records, so that one agent's flood does not push out the history of the others.
"""

import heapq
import math
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.batches import RecordSource, save_source
from toolscore.store.database import RECORDS
from toolscore.store.payload_files import PayloadFiles
from toolscore.store.searches import forget_old_searches
from toolscore.store.tables import (
    call_sizes,
    calls,
    evidence,
    payloads,
    run_toolsets,
    runs,
    sources,
    toolsets,
    trajectories,
)
from toolscore.store.tasks import forget_old_tasks
from toolscore.store.trajectories import delete_trajectory

CALLS_AT_ONCE = 2000  # so that no other writer waits long
RUNS_AT_ONCE = 100
AGENTS_AT_ONCE = 20
RUN_BYTES = 200  # about what a run takes besides its metadata
SWEEP_SECONDS = 3600
EMPTIED_RUN_SECONDS = 30 * 86400  # an empty run is kept so that an export can say what became of it
EVIDENCE_SECONDS = 90 * 86400  # older evidence has decayed to no weight

# Every kind of record in the same shape.
_CALLS = sa.select(
    *(calls.c.source, calls.c.agent, calls.c.run, calls.c.size, calls.c.started.label("moment")),
    *(calls.c.position, calls.c.id),
).subquery()
_TRAJECTORIES = sa.select(
    *(trajectories.c.source, trajectories.c.agent, trajectories.c.run, trajectories.c.size),
    trajectories.c.updated.label("moment"),
).subquery()
_METADATA = (
    sa.select(
        *(runs.c.source, runs.c.agent, runs.c.label.label("run")),
        *((sa.func.length(runs.c.details) + RUN_BYTES).label("size"), runs.c.last_used.label("moment")),
    )
    .where(runs.c.details.is_not(None))
    .subquery()
)
_AT_ONCE = {_CALLS: CALLS_AT_ONCE, _TRAJECTORIES: RUNS_AT_ONCE, _METADATA: RUNS_AT_ONCE}


class Retention:
    """Deletes the records that are too old or take too much room, with the rows and files that depend on them."""

    def __init__(self, database: Engine, payload_files: PayloadFiles) -> None:
        self._database = database
        self._payload_files = payload_files
        self._sweep_at = 0.0

    def trim(self, own: RecordSource, timeout: float) -> bool:
        """Delete one batch of records for each manifest. Returns whether there is more to delete.

        `own` is the caller's manifest. Its limits are stored first, because they may have just been edited.
        """
        now = time.time()
        in_files: list[str] = []
        has_more = False
        with self._database.writing(RECORDS, timeout) as connection:
            save_source(connection, own)
            for source in connection.execute(sources.select()).all():
                earliest = now - source.max_age
                batch = _Batch(connection, source.id)
                batch.add_older_than(earliest)
                batch.add_excess(source.max_size, since=earliest)
                in_files += batch.delete()
                has_more = has_more or batch.is_full
                _delete_old_runs_tasks_and_searches(connection, source.id, earliest)
            connection.execute(evidence.delete().where(evidence.c.updated < now - EVIDENCE_SECONDS))
        self._payload_files.delete(in_files)
        if time.monotonic() > self._sweep_at:
            self._payload_files.sweep(timeout)
            self._sweep_at = time.monotonic() + SWEEP_SECONDS
        return has_more


class _Candidate(NamedTuple):
    row: Any
    kind: sa.Subquery


class _Batch:
    """Chooses as many of one manifest's records as one transaction may delete, and deletes them."""

    def __init__(self, connection: sa.Connection, source: str) -> None:
        self._connection = connection
        self._source = source
        self._chosen: dict[sa.Subquery, list[Any]] = {kind: [] for kind in _AT_ONCE}
        self._freed: Counter[str] = Counter()  # by agent
        self.is_full = False

    def add_older_than(self, earliest: float) -> None:
        self._add_oldest(until=earliest)

    def add_excess(self, max_size: int, since: float) -> None:
        if self.is_full:
            return
        sizes = self._sizes() - self._freed
        share = largest_share(list(sizes.values()), max_size)
        over_share = [agent for agent, size in sizes.most_common() if size > share]
        for agent in over_share[:AGENTS_AT_ONCE]:
            if not self.is_full:
                self._add_oldest(agent=agent, since=since, size=sizes[agent] - share)
        self.is_full = self.is_full or len(over_share) > AGENTS_AT_ONCE

    def delete(self) -> list[str]:
        """Returns the ids of the calls whose payloads are in files."""
        for trajectory in self._chosen[_TRAJECTORIES]:
            delete_trajectory(self._connection, trajectory)
        for each in self._chosen[_METADATA]:
            _delete_metadata(self._connection, each.agent, each.run)
        return _delete_calls(self._connection, self._source, self._chosen[_CALLS]) if self._chosen[_CALLS] else []

    def _add(self, candidate: _Candidate) -> None:
        self._chosen[candidate.kind].append(candidate.row)
        self._freed[candidate.row.agent] += candidate.row.size
        self.is_full = len(self._chosen[candidate.kind]) == _AT_ONCE[candidate.kind]

    def _add_oldest(
        self, *, agent: str | None = None, since: float = 0, until: float = math.inf, size: float = math.inf
    ) -> None:
        """Add records of all kinds, oldest first, until they have this size or the batch is full.

        Rows are read only as they are needed. Each read waits for the GIL, while every other writer waits for us.
        """
        with ExitStack() as cursors:
            lists = []
            for kind, limit in _AT_ONCE.items():
                query = kind.select().where(
                    kind.c.source == self._source, kind.c.moment >= since, kind.c.moment < until
                )
                if agent is not None:
                    query = query.where(kind.c.agent == agent)
                query = query.order_by(kind.c.moment).limit(limit - len(self._chosen[kind]))
                rows = cursors.enter_context(self._connection.execute(query))
                lists.append(map(partial(_Candidate, kind=kind), rows))
            for candidate in heapq.merge(*lists, key=lambda each: each.row.moment):
                self._add(candidate)
                size -= candidate.row.size
                if size <= 0 or self.is_full:
                    break

    def _sizes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for kind in (call_sizes, _TRAJECTORIES, _METADATA):
            totals = sa.select(kind.c.agent, sa.func.sum(kind.c.size)).where(kind.c.source == self._source)
            for agent, size in self._connection.execute(totals.group_by(kind.c.agent)):
                sizes[agent] += int(size)
        return sizes


def largest_share(sizes: list[int], room: int) -> float:
    """The most that any agent may keep, if those that have less keep all of theirs."""
    for number, size in enumerate(sorted(sizes)):
        equal_share = room / (len(sizes) - number)
        if size > equal_share:
            return equal_share
        room -= size
    return float("inf")


def _delete_calls(connection: sa.Connection, source: str, expired: list[Any]) -> list[str]:
    theirs = payloads.c.call.in_([each.id for each in expired])
    in_files = list(connection.scalars(sa.select(payloads.c.call).where(theirs, payloads.c.is_in_file)))
    connection.execute(calls.delete().where(calls.c.position.in_([each.position for each in expired])))
    connection.execute(payloads.delete().where(theirs))
    freed: Counter[str] = Counter()
    for each in expired:
        freed[each.agent] += each.size
    for agent, size in freed.items():
        of_agent = call_sizes.update().filter_by(source=source, agent=agent)
        connection.execute(of_agent.values(size=call_sizes.c.size - size))
    _update_runs(connection, Counter((each.agent, each.run) for each in expired))
    return in_files


def _delete_metadata(connection: sa.Connection, agent: str, label: str) -> None:
    has_trajectory = sa.exists().where(trajectories.c.agent == agent, trajectories.c.run == label)
    connection.execute(runs.delete().filter_by(agent=agent, label=label, calls=0).where(~has_trajectory))
    connection.execute(runs.update().filter_by(agent=agent, label=label).values(details=None))


def _delete_old_runs_tasks_and_searches(connection: sa.Connection, source: str, earliest: float) -> None:
    forgotten = (runs.c.last_used < earliest - EMPTIED_RUN_SECONDS) & (runs.c.trimmed == runs.c.calls)
    connection.execute(runs.delete().where((runs.c.source == source) & forgotten))
    forget_old_tasks(connection, source, earliest)
    forget_old_searches(connection, source, earliest)


def _update_runs(connection: sa.Connection, losses: Counter[tuple[str, str]]) -> None:
    parameters = [{"whose": agent, "which": label, "lost": lost} for (agent, label), lost in losses.items()]
    agent, label = sa.bindparam("whose", type_=sa.Text), sa.bindparam("which", type_=sa.Text)
    this_run = (runs.c.agent == agent) & (runs.c.label == label)
    connection.execute(runs.update().where(this_run).values(trimmed=runs.c.trimmed + sa.bindparam("lost")), parameters)
    is_empty = sa.exists().where(this_run & (runs.c.trimmed == runs.c.calls))
    of_run = (run_toolsets.c.agent == agent) & (run_toolsets.c.run == label)
    if connection.execute(run_toolsets.delete().where(of_run & is_empty), parameters).rowcount:
        connection.execute(toolsets.delete().where(toolsets.c.digest.not_in(sa.select(run_toolsets.c.toolset))))
