"""Counting an agent's calls against its limits, over all replicas."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.tables import admissions

WINDOW_SECONDS = 60
_PATIENCE_SECONDS = 2.0


class CallLimits(NamedTuple):
    per_minute: int | None
    concurrent: int | None


class LimitExceeded(NamedTuple):
    is_rate_limit: bool  # or else too many are running
    retry_after: float = 1  # until another call may fit


class AdmissionRequest(NamedTuple):
    call_id: str
    limits: CallLimits
    replica: str | None  # with one, the call counts as running until it has ended or that replica has gone


class RateLimitStore:
    def __init__(self, database: Engine) -> None:
        self._database = database

    def admit(
        self, agent: str, applicants: Sequence[AdmissionRequest], ended: Collection[str]
    ) -> list[LimitExceeded | None]:
        """For each applicant, why it is refused, if it is."""
        column, verdicts, rows = admissions.c, list[LimitExceeded | None](), list[dict[str, object]]()
        own, is_running = column.agent == agent, column.running_on.is_not(None)
        with self._database.writing(f"limits of {agent}", _PATIENCE_SECONDS) as connection:
            earliest = (now := time.time()) - WINDOW_SECONDS
            if ended:
                connection.execute(admissions.update().where(column.call.in_(ended)).values(running_on=None))
            if not applicants:
                return []
            connection.execute(admissions.delete().where(own, column.started <= earliest, ~is_running))
            is_recent = column.started > earliest
            numbers = sa.func.count().filter(is_recent), sa.func.min(column.started).filter(is_recent)
            recent, oldest, running = connection.execute(
                sa.select(*numbers, sa.func.count(column.running_on)).where(own)
            ).one()
            for call, limits, replica in applicants:
                if limits.per_minute and recent >= limits.per_minute:
                    verdicts.append(LimitExceeded(True, min((oldest or now) - earliest, WINDOW_SECONDS)))
                elif limits.concurrent and running >= limits.concurrent:
                    verdicts.append(LimitExceeded(False))
                else:
                    verdicts.append(None)
                    rows.append({"call": call, "agent": agent, "started": now, "running_on": replica})
                    recent, running = recent + 1, running + bool(replica)
            if rows:
                connection.execute(admissions.insert(), rows)
        return verdicts
